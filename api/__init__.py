"""gradmaker: automatic differentiation in which one grad maker an op gives everything else."""

# ruff: noqa: F403
import importlib as _importlib
import importlib.util as _importlib_util
import typing as _typing

from gradmaker import autograd as autograd
from gradmaker import cuda as cuda
from gradmaker import devices as _devices
from gradmaker import ops as ops
from gradmaker.autograd import Program as Program
from gradmaker.autograd import Tensor as Tensor
from gradmaker.autograd import TraceError as TraceError
from gradmaker.autograd import enable_grad as enable_grad
from gradmaker.autograd import no_grad as no_grad
from gradmaker.autograd.printing import set_printoptions as set_printoptions
from gradmaker.compiler import jit as jit
from gradmaker.devices.device import set_default_device as set_default_device
from gradmaker.devices.dtypes import get_default_dtype as get_default_dtype
from gradmaker.devices.dtypes import set_default_dtype as set_default_dtype
from gradmaker.ops import porting as _porting
from gradmaker.ops.core import *

device = _devices.as_device
_porting.explain_missing_from(autograd.__name__)

_SUBMODULES = (
    "amp",
    "array_api",
    "data",
    "debug",
    "distributed",
    "distributions",
    "fft",
    "linalg",
    "nn",
    "optim",
    "random",
    "special",
)
_ON_FIRST_USE = ("gradmaker.transforms", "gradmaker.ops.namespace", "gradmaker.training.checkpoints")
_LOADED = {*dir()} - {"compiler", "devices"}

if _typing.TYPE_CHECKING:
    from gradmaker import amp as amp
    from gradmaker import array_api as array_api
    from gradmaker import data as data
    from gradmaker import debug as debug
    from gradmaker import distributed as distributed
    from gradmaker import distributions as distributions
    from gradmaker import fft as fft
    from gradmaker import linalg as linalg
    from gradmaker import nn as nn
    from gradmaker import optim as optim
    from gradmaker import random as random
    from gradmaker import special as special
    from gradmaker.ops.namespace import *
    from gradmaker.training.checkpoints import *
    from gradmaker.transforms import *

    bfloat16: _devices.DType
else:

    def __getattr__(name: str) -> object:
        """What is loaded on first use, to keep the import quick."""
        if name == "__all__":
            return __dir__()
        if name in ("__array_api_version__", "__array_namespace_info__"):
            return getattr(__getattr__("array_api"), name)
        if name == "bfloat16":
            return _devices.as_dtype(name)
        if name in _SUBMODULES:
            return _importlib.import_module(f"gradmaker.{name}")
        # `from gradmaker import transforms` asks here first, perhaps while that is being imported.
        is_folder = name.startswith("_") or _importlib_util.find_spec(f"gradmaker.{name}")
        for module in () if is_folder else map(_importlib.import_module, _ON_FIRST_USE):
            if name in module.__all__:
                return globals().setdefault(name, getattr(module, name))
        _porting.missing_from(__name__, name)


def __dir__() -> list[str]:
    rest = [name for module in _ON_FIRST_USE for name in _importlib.import_module(module).__all__]
    return sorted(name for name in {*_LOADED, *_SUBMODULES, "bfloat16", *rest} if not name.startswith("_"))
