from tests.devices.fixtures import *  # noqa: F403
