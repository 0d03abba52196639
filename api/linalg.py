"""Linear algebra, with the names of NumPy and SciPy. A factorisation that fails raises `LinAlgError`."""

from gradmaker.ops.linalg import *  # noqa: F403
from gradmaker.ops.linalg import __all__ as __all__
