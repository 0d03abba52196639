"""3x3 convolutions with 16 multiplications for each 2x2 tile of the result, in place of 36.

This is Winograd's F(2, 3) along each axis: the tiles and the filters each become 16 sums and differences,
which meet in 16 matrix products over the channels. Larger tiles would save more, but with these an element
of the result reads only its own window, so zeros stay zero and a NaN spreads no further than it must.
But a tap that is 0 hides its element only by sums that cancel, so masked filters go the plain way.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, primitive
from gradmaker.autograd.tensor import local
from gradmaker.autograd.tracer import Tracer, outermost_level
from gradmaker.autograd.var import Var
from gradmaker.devices import CPU, Array
from gradmaker.ops.contraction import contract
from gradmaker.ops.families import Elementwise, Shape
from gradmaker.ops.movement import assemble, get_slice, moveaxis, stack_op
from gradmaker.ops.sliding import LANES, Margins, padded_shape, row_major, with_margins

FEWEST_TILES = 64
"""With fewer, summing the filters costs more than is saved."""

LEAST_WORK = 1 << 18
"""Tiles times channels in times channels out. With less, the gain would not repay the longer compile."""


def pays(x: Tensor, channels: int, size: Shape, padding: Margins, *steps: int) -> bool:
    """Whether to convolve `x` to so many channels this way. `steps` are the strides, dilations and groups."""
    if size != (3, 3) or max(steps) > 1 or x.device is not CPU or min(x.shape[1], channels) < LANES:
        return False
    tiles = x.shape[0] * math.prod((n - 2) // 2 for n in padded_shape(x.shape[2:], padding))
    return tiles >= FEWEST_TILES and tiles * x.shape[1] * channels >= LEAST_WORK


def is_masked(weight: Tensor) -> bool:
    """Whether filters that could go this way have some taps switched off, as in a causal convolution.

    A trace serves for any values, so there this asks whether they were made with a mask.
    """
    shape = weight.shape
    if shape[2:] != (3, 3) or shape[0] < LANES or shape[1] < LANES:
        return False
    data = local(weight)._data
    while type(data) is Var and isinstance(data.value, Tensor):  # under vmap or jvp
        data = data.value._data
    if type(data) is Var:
        return isinstance(level := outermost_level(), Tracer) and _comes_from_mask(data, level)
    if (
        type(data) is not np.ndarray
        or not data.size
        or np.count_nonzero(first := data[(0,) * (data.ndim - 2)]) == 9
    ):
        return False
    return any(not data[..., i, j].any() for i, j in np.argwhere(first == 0)) and bool(data.any())


def _comes_from_mask(filters: Var, tracer: Tracer) -> bool:
    """Whether two 3x3 operands were multiplied or chosen between. Scaling or casting may have followed."""
    for step in reversed(tracer.instructions):
        if filters in step.outputs:
            squares = [x for x in step.inputs if type(x) is Var and x.shape[-2:] == (3, 3)]
            if len(squares) != 1:
                return len(squares) > 1 and step.name in ("multiply", "where")
            (filters,) = squares
    return False


@primitive(Elementwise(computes=False))
def later(xp: Any, x: Array) -> Array:
    """`x`, as a new value that the compiler makes only after the op before it.

    What follows from it is then computed anew, and not kept from the forward pass.
    """
    return x


@later.grad_maker
def later_grad(grad: Tensor) -> Tensor:
    return grad


def _along_both(rule: Callable[..., Sequence[Tensor]], square: Sequence[Tensor]) -> list[Tensor]:
    """Apply `rule` to each column of a square that is listed by rows, and then to each row."""
    side = math.isqrt(len(square))
    columns = [rule(*square[i::side]) for i in range(side)]
    return [y for row in zip(*columns) for y in rule(*row)]


def _tiles(x: Tensor, margins: Margins, side: int) -> list[Tensor]:
    """For each place in a tile, that element of all the tiles: `(batch, rows, columns, channels)`."""
    even = tuple((a, b + (a + n + b) % 2) for n, (a, b) in zip(x.shape[2:], margins))
    x = row_major(with_margins(moveaxis(x, 1, -1), (*even, (0, 0))))
    rows, columns = ([slice(i, n - side + i + 1, 2) for i in range(side)] for n in x.shape[1:3])
    return [get_slice(x, key=(slice(None), *key)) for key in itertools.product(rows, columns)]


def _input_sums(x: Tensor, padding: Margins) -> list[Tensor]:
    return _along_both(lambda a, b, c, d: (a - c, b + c, c - b, b - d), _tiles(x, padding, 4))


def convolve(x: Tensor, weight: Tensor, padding: Margins, *, transposed: bool) -> Tensor:
    """If `transposed`, the filters are mirrored, and their channels in and out change places."""
    stored = row_major(moveaxis(weight, (2, 3), (0, 1)))
    taps = [get_slice(stored, key=key) for key in itertools.product(range(3), repeat=2)]
    taps = _along_both(lambda a, b, c: (a, (a + c + b) * 0.5, (a + c - b) * 0.5, c), taps)
    if transposed:  # the same sums in another order, so that a compiled step makes them once
        taps = _along_both(lambda a, b, c, d: (d, b, c, a), taps)
    spec = "nHWc,cm->nHWm" if transposed else "nHWc,mc->nHWm"
    products = [contract(a, b, spec=spec) for a, b in zip(_input_sums(x, padding), taps)]
    pieces = _along_both(lambda a, b, c, d: (a + b + c, b - c - d), products)
    batch, rows, columns, channels = pieces[0].shape
    keys = tuple((slice(None), slice(i, None, 2), slice(j, None, 2)) for i in (0, 1) for j in (0, 1))
    out = assemble(*pieces, shape=(batch, 2 * rows, 2 * columns, channels), keys=keys)
    height, width = padded_shape(x.shape[2:], padding)
    return moveaxis(get_slice(out, key=(slice(None), slice(height - 2), slice(width - 2))), -1, 1)


def correlate_channels(x: Tensor, y: Tensor, padding: Margins) -> Tensor:
    """The transpose of `convolve` in its filters."""
    results = _along_both(lambda a, b: (a, a + b, a - b, b), _tiles(y, ((0, 0), (0, 0)), 2))
    inputs = _input_sums(later(x), padding)  # four times the size of x, so not worth keeping
    products = [contract(a, b, spec="nHWc,nHWm->mc") for a, b in zip(inputs, results)]
    taps = _along_both(lambda a, b, c, d: (a + (b + c) * 0.5, (b - c) * 0.5, (b + c) * 0.5 - d), products)
    return moveaxis(stack_op(*taps, axis=0).reshape((3, 3, *taps[0].shape)), (0, 1), (2, 3))
