"""Where SciPy looks for special functions. It counts some of NumPy's among them."""

from gradmaker.ops.core import expm1 as expm1
from gradmaker.ops.core import log1p as log1p
from gradmaker.ops.namespace import cbrt as cbrt
from gradmaker.ops.namespace import exp2 as exp2
from gradmaker.ops.namespace import sinc as sinc
from gradmaker.special import *  # noqa: F403
