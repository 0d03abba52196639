"""Modules and layers."""

# ruff: noqa: F403
import typing as _typing

from gradmaker.nn import (
    activations,
    containers,
    convolutions,
    functional,
    init,
    layers,
    losses,
    normalization,
    pooling,
    recurrent,
    resampling,
    stateless,
    transformer,
    utils,
)
from gradmaker.nn.activations import *
from gradmaker.nn.containers import *
from gradmaker.nn.convolutions import *
from gradmaker.nn.layers import *
from gradmaker.nn.losses import *
from gradmaker.nn.module import Module
from gradmaker.nn.normalization import *
from gradmaker.nn.parameter import Buffer, Parameter
from gradmaker.nn.pooling import *
from gradmaker.nn.recurrent import *
from gradmaker.nn.resampling import *
from gradmaker.nn.state import functional_call, stack_module_state
from gradmaker.nn.stateless import *
from gradmaker.nn.transformer import *
from gradmaker.ops import porting as _porting

__all__ = [
    "Buffer",
    "Module",
    "Parameter",
    "functional",
    "functional_call",
    "init",
    "stack_module_state",
    "utils",
]
__all__ += activations.__all__
__all__ += containers.__all__
__all__ += convolutions.__all__
__all__ += layers.__all__
__all__ += losses.__all__
__all__ += normalization.__all__
__all__ += pooling.__all__
__all__ += recurrent.__all__
__all__ += resampling.__all__
__all__ += stateless.__all__
__all__ += transformer.__all__

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        _porting.missing_from(__name__, name)
