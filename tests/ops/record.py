"""What the op table is made of."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import gradmaker as gm
from gradmaker.devices.dtypes import ALL, COMPLEXES, FLOATS, INEXACT, INTEGERS

assert gm.bfloat16 in ALL  # it joins the sets on first use, which must come before others are derived
BOOLEANS = frozenset({gm.bool})
REALS = ALL - COMPLEXES
NUMBERS = ALL - BOOLEANS
__all__ = ["ALL", "BOOLEANS", "COMPLEXES", "FLOATS", "INEXACT", "INTEGERS", "NUMBERS", "REALS"]

DTYPE = object()
"""Stands for the dtype under test, among the attributes of an op that has no inputs."""

LARGE = 4096
"""Samples of this many elements reach compiled kernels, and so are tried in fewer dtypes."""


class Data:
    """A random tensor of the dtype under test. Gradients are taken with respect to it."""

    def __init__(self, *shape: int, low: float = -3.0, high: float = 3.0) -> None:
        self.shape, self.low, self.high = shape, low, high

    def draw(self, dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
        if dtype in INEXACT:
            real, imag = rng.uniform(self.low, self.high, (2, *self.shape))
            return np.asarray(real + 1j * imag if dtype in COMPLEXES else real).astype(dtype)
        low = math.ceil(self.low if dtype.kind == "i" else max(self.low, 0))
        high = 1 if dtype == gm.bool else math.floor(self.high)
        return np.asarray(rng.integers(low, high, self.shape, endpoint=True)).astype(dtype)


def positive(*shape: int) -> Data:
    """Data that stays clear of 0 and of branch cuts."""
    return Data(*shape, low=0.5)


class Sample:
    """The arguments of one call. A NumPy array among them becomes a tensor that keeps its dtype."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs
        self.size = max((math.prod(arg.shape) for arg in args if isinstance(arg, Data)), default=0)


def same(dtype: np.dtype) -> np.dtype:
    return dtype


def floating(dtype: np.dtype) -> np.dtype:
    return dtype if dtype in INEXACT else gm.float32


def counting(dtype: np.dtype) -> np.dtype:
    return gm.int64 if dtype == gm.bool else dtype


def always(result: np.dtype) -> Callable[[np.dtype], np.dtype]:
    return lambda dtype: result


@dataclass(frozen=True)
class Record:
    """All that the generic tests need to know about an op, or about a function that is made of ops."""

    name: str  # a registered op's or a function's; a second record of one op adds "/" and a word
    function: Callable[..., Any]
    reference: Callable[..., Any]  # the same for NumPy arrays, whose floats have 64 bits
    samples: Sequence[Sample]  # the first is the most general
    dtypes: frozenset[np.dtype] = ALL  # any other must raise a TypeError
    result: Callable[[np.dtype], np.dtype] = same  # the result's dtype, given that of the data
    differentiable: bool = True  # False if a float result is a constant


def unary(data: Callable[..., Data] = Data) -> list[Sample]:
    """Samples for an elementwise op of one input."""
    return [Sample(data(3, 19)), Sample(data()), Sample(data(2, 0))]


def binary(x: Callable[..., Data] = Data, y: Callable[..., Data] = Data) -> list[Sample]:
    """Samples for an elementwise op of two inputs."""
    shapes = [((3, 19), (3, 19)), ((2, 1, 3), (4, 1)), ((), (3,)), ((), ()), ((0, 3), (1, 3))]
    return [*(Sample(x(*a), y(*b)) for a, b in shapes), Sample(x(4), True), Sample(True, y(4))]


def reductions(**kwargs: Any) -> list[Sample]:
    """Samples for an op that takes `axis` and `keepdims`."""
    return [
        Sample(Data(3, 19), axis=-1, **kwargs),
        Sample(Data(2, 3, 4), **kwargs),
        Sample(Data(2, 3, 4), axis=(2, 0), keepdims=True, **kwargs),
        Sample(Data(5, 3), axis=0, **kwargs),
        Sample(Data(0, 3), axis=1, **kwargs),
    ]
