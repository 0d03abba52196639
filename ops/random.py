"""Random numbers from one counter: the n-th draw is a hash of the seed plus n.

The hash is SplitMix64's (Steele, Lea and Flood, 2014). It is written in ops, and the counter is
a tensor, so eager, compiled and GPU runs draw the same bits. The distributions are in
`gradmaker.ops.distributions`, which is loaded on first use.
"""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor, composite, no_grad, running, zero_maker
from gradmaker.autograd.mode import current_mode, on_bare_arrays
from gradmaker.autograd.tensor import assign, wrap
from gradmaker.devices import Array, Device, DeviceLike, DTypeLike, as_device, as_dtype, device_of, dtypes
from gradmaker.devices.locks import new_lock
from gradmaker.ops.casting import astype, clone, detach, to
from gradmaker.ops.creation import ShapeLike, as_shape, asarray, iota
from gradmaker.ops.families import Shape, movement
from gradmaker.ops.scripts import MOST_ELEMENTS, script_of

STEP = 0x9E3779B97F4A7C15
_INVERSE_STEP = pow(STEP, -1, 2**64)
_BLOCK, _FEW = 2048, 256
counter = wrap(np.array(int.from_bytes(os.urandom(8)), np.uint64))
lock = new_lock()


def mix(z: Any) -> Any:
    """The hash, of a tensor or an array of uint64."""
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def seed(value: int) -> None:
    """Start the sequence of draws that belongs to this whole number.

    >>> gm.random.seed(7)
    >>> gm.random.integers(100, size=3).tolist()
    [55, 25, 8]
    """
    set_state(mix(np.array([operator.index(value) % 2**64], np.uint64))[0])


def get_state() -> Tensor:
    """The generator's state, one uint64, for `set_state`.

    >>> gm.random.get_state().dtype
    dtype('uint64')
    """
    return clone(counter)


def set_state(state: Any) -> None:
    """Go back to a state from `get_state`.

    >>> state, first = gm.random.get_state(), gm.random.random().item()
    >>> gm.random.set_state(state)
    >>> gm.random.random().item() == first
    True
    """
    state = asarray(state, device="cpu")
    if state.shape != () or state.dtype != dtypes.uint64:
        raise ValueError(
            f"a state is one uint64, as get_state gives it; got {state.dtype} of shape {state.shape}"
        )
    with lock, no_grad():
        assign(counter, state)


def reserve(shape: Shape, device: Device) -> Tensor:
    """The counter, which is then moved past a draw for each element."""
    level, stride = current_mode().level, math.prod(shape) * STEP % 2**64
    if current_mode().plain:  # the same in Python's integers, in a fifth of the time
        with lock:
            start = wrap(counter._data)
            assign(counter, wrap(np.array((int(counter._data) + stride) % 2**64, np.uint64)))
        return start if device.type == "cpu" else to(start, device.runner)
    with lock, no_grad():
        count, which = (1, 0) if level is None else level.copies()  # under `vmap`, each draws its own
        start = detach(counter)
        assign(counter, start + count * stride % 2**64)
        return to(start + which * stride if count != 1 else start, device.runner)


@composite(movement)
def random_bits(start: Tensor, *, shape: Shape) -> Tensor:
    """64 random bits for each element, from a value of the counter."""
    steps = iota(length=math.prod(shape), dtype=dtypes.uint64, device=device_of(start))
    bits: Tensor = mix((steps + 1) * STEP + start).reshape(shape)
    return bits


random_bits.grad_maker(zero_maker)  # so that an eager call runs whole, on bare arrays


def fractions(bits: Tensor, dtype: dtypes.DType) -> Tensor:
    """Floats from 0 up to 1, with as many random bits as the dtype holds."""
    digits = int(dtypes.float_info(dtype).nmant) + 1
    whole = astype(bits >> (64 - digits), dtypes.int64 if digits > 31 else dtypes.int32)
    return astype(astype(whole, dtypes.compute_dtype(dtype)) * 2.0**-digits, dtype)


def inner_fractions(bits: Tensor, dtype: dtypes.DType) -> Tensor:
    """`fractions` whose last digit is 1, so that they are never 0."""
    return fractions(bits | 1 << (63 - int(dtypes.float_info(dtype).nmant)), dtype)


def _drawn(start: Tensor, *, shape: Shape, into: Callable[..., Tensor] | None, dtype: Any) -> Tensor:
    bits = random_bits(start, shape=shape)
    return bits if into is None else into(bits, dtype)


@lru_cache(8)
def _block(number: int, into: Callable[..., Tensor] | None, dtype: Any) -> Array:
    """The draws from the `number * _BLOCK`-th on. NumPy takes hardly longer for these than for one."""
    start = np.array(number * _BLOCK * STEP % 2**64, np.uint64)
    return on_bare_arrays(_drawn)(np, start, shape=(_BLOCK + _FEW,), into=into, dtype=dtype)


def draw_bits(
    shape: Shape, device: DeviceLike | None, into: Callable[..., Tensor] | None = None, dtype: Any = None
) -> Tensor:
    """64 fresh bits for each element, or `into(bits, dtype)`, which is elementwise and rounds nothing.

    Every distribution starts from these. A draw is the beginning of any longer one, so scripts and machine
    code for a few lengths serve all shapes, and a small draw is part of a block that is kept.
    """
    start, size, mode = reserve(shape, as_device(device)), math.prod(shape), current_mode()
    if mode.direct and mode.plain and type(first := start._data) is np.ndarray:
        if size <= _FEW:
            number, offset = divmod(int(first) * _INVERSE_STEP % 2**64, _BLOCK)
            return wrap(_block(number, into, dtype)[offset : offset + size].reshape(shape).copy())
        if size <= MOST_ELEMENTS:
            unit = 1 << (size.bit_length() - 3)
            if script := script_of(_drawn, first, shape=(-(-size // unit) * unit,), into=into, dtype=dtype):
                return wrap(script(first)[0][:size].reshape(shape).copy())
        elif into and size >= (length := running.LARGE):  # bits alone would not repay loading the compiler
            name, run = (_drawn, into, dtype), partial(_drawn, shape=(length,), into=into, dtype=dtype)
            runs = [
                running.compiled(name, run, [np.array((int(first) + done * STEP) % 2**64, np.uint64)])
                for done in range(0, size, length)
            ]
            return wrap(np.concatenate([*runs[:-1], runs[-1][: size % length or length]]).reshape(shape))
    return _drawn(start, shape=shape, into=into, dtype=dtype)


def as_size(size: ShapeLike | None) -> Shape:
    """A `size` argument as a shape."""
    return () if size is None else as_shape(size)


def float_dtype(dtype: DTypeLike | None) -> dtypes.DType:
    """The `dtype` argument of a continuous distribution."""
    dtype = dtypes.get_default_dtype() if dtype is None else as_dtype(dtype)
    if dtype not in dtypes.FLOATS:
        raise TypeError(f"this distribution needs a float dtype, not {dtype}; for whole numbers use integers")
    return dtype


def random(
    size: ShapeLike | None = None, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """Uniform floats from 0 up to, but not including, 1.

    >>> print(f"{gm.random.random(10_000).mean():.1f}")
    0.5
    """
    dtype = float_dtype(dtype)
    return draw_bits(as_size(size), device, fractions, dtype)
