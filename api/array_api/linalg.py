"""The Array API's `linalg` extension."""

from gradmaker.linalg import *  # noqa: F403
