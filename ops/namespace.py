"""The rest of NumPy's functions. `gradmaker` loads them on first use, to keep its import quick."""

# ruff: noqa: F401, F403
import typing

from gradmaker.ops import distributions, fft, linalg, special
from gradmaker.ops.arranging import *
from gradmaker.ops.cumulative import *
from gradmaker.ops.curves import *
from gradmaker.ops.editing import *
from gradmaker.ops.grids import *
from gradmaker.ops.inspection import *
from gradmaker.ops.interop.interchange import *
from gradmaker.ops.interop.spellings import *
from gradmaker.ops.joining import *
from gradmaker.ops.logarithms import *
from gradmaker.ops.matrices import *
from gradmaker.ops.missing import *
from gradmaker.ops.padding import *
from gradmaker.ops.products import *
from gradmaker.ops.quantiles import *
from gradmaker.ops.rounding import *
from gradmaker.ops.searching import *
from gradmaker.ops.selection import *
from gradmaker.ops.signals import *
from gradmaker.ops.sorting import *
from gradmaker.ops.special.bessel import *
from gradmaker.ops.statistics import *
from gradmaker.ops.trigonometry import *

if not typing.TYPE_CHECKING:  # to a type checker, a list that it cannot read would hide every name
    __all__ = sorted(name for name, member in globals().items() if callable(member))
