"""The rest of NumPy's functions. `gradmaker` loads them on first use, to keep its import quick."""

# ruff: noqa: F401, F403
from gradmaker.ops import distributions, fft, linalg, special
from gradmaker.ops.arranging import *
from gradmaker.ops.cumulative import *
from gradmaker.ops.grids import *
from gradmaker.ops.logarithms import *
from gradmaker.ops.matrices import *
from gradmaker.ops.missing import *
from gradmaker.ops.padding import *
from gradmaker.ops.products import *
from gradmaker.ops.rounding import *
from gradmaker.ops.searching import *
from gradmaker.ops.signals import *
from gradmaker.ops.sorting import *
from gradmaker.ops.statistics import *
from gradmaker.ops.trigonometry import *

__all__ = [name for name, member in globals().items() if callable(member)]
