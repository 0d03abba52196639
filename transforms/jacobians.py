"""Whole matrices of derivatives, and their products with vectors."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from gradmaker.autograd import Tensor, enable_grad
from gradmaker.autograd.foreign import OpaqueMaker
from gradmaker.autograd.tape import ancestors
from gradmaker.autograd.tracer import is_tracing
from gradmaker.devices import dtypes
from gradmaker.ops.arithmetic import conj, imag, real
from gradmaker.ops.creation import eye, zeros_like
from gradmaker.ops.movement import get_slice, permute, reshape_op
from gradmaker.transforms.arguments import Argnums, Arguments, keeps_compiled
from gradmaker.transforms.differentiation import Taped, grad, vjp
from gradmaker.transforms.linear import transposed
from gradmaker.transforms.vectorising import vmap

CHUNK = 1 << 22
"""Eagerly, rows are taken a few at a time, so that no intermediate has many more elements than this."""


def _images(linear: Callable[..., Any], tensors: Sequence[Tensor], chunk: int | None) -> list[list[Tensor]]:
    """For each of `tensors`: what `linear` makes of each of its unit vectors, along a first axis."""
    ends = list(itertools.accumulate((x.size for x in tensors), initial=0))
    units = [
        reshape_op(
            eye(ends[-1], x.size, k=-start, dtype=x.dtype, device=x.device.runner), shape=(ends[-1], *x.shape)
        )
        for x, start in zip(tensors, ends)
    ]
    whole = vmap(linear, chunk_size=chunk)(units) if units else []
    if len(tensors) == 1:
        return [whole]
    return [[get_slice(y, key=(slice(*span),)) for y in whole] for span in itertools.pairwise(ends)]


def _blocks(call: Taped) -> list[list[Tensor]]:
    """The derivative of each real output with respect to each input, by the mode with fewer passes."""
    inputs, outputs = call.inputs, call.outputs
    nodes = ancestors([y._node for y in outputs if y._node], call.targets)
    largest = max((math.prod(node.shape) for node in nodes), default=1)
    chunk = None if is_tracing() else max(CHUNK // max(largest, 1), 1)
    is_tall = sum(x.size for x in inputs) < sum(y.size for y in outputs)
    if is_tall and not any(node.hooks for node in nodes) and all(x.dtype in dtypes.FLOATS for x in inputs):
        try:
            push = transposed(call.pull, outputs)
        except OpaqueMaker:
            pass  # reverse mode serves every maker
        else:

            def pushed(tangents: list[Tensor]) -> list[Tensor]:
                return [zeros_like(y) if t is None else t for y, t in zip(outputs, push(tangents))]

            columns = _images(pushed, inputs, chunk)
            return [
                [_block(_first_axis_last(column[i]), y, x) for x, column in zip(inputs, columns)]
                for i, y in enumerate(outputs)
            ]
    rows = _images(call.pull, outputs, chunk)
    return [[_block(part, y, x) for x, part in zip(inputs, row)] for y, row in zip(outputs, rows)]


def _first_axis_last(x: Tensor) -> Tensor:
    return permute(x, axes=(*range(1, x.ndim), 0))


def _block(values: Tensor, output: Tensor, x: Tensor) -> Tensor:
    return reshape_op(values, shape=output.shape + x.shape).astype(x.dtype)


@keeps_compiled
def jacobian(
    function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """A function that gives the derivative of each result of `function` with respect to each argument.

    Each block has the result's axes and then the argument's, and blocks are nested in that order too.
    `function` runs once; then forward or reverse mode follows, whichever needs fewer passes.
    From complex numbers to complex numbers there is one derivative only if `function` is `holomorphic`.

    >>> gm.jacobian(lambda x: x * x[0])(gm.tensor([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """

    @functools.wraps(function, updated=())
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        arguments = Arguments(args, argnums)
        call = Taped(function, arguments, kwargs, has_aux)
        is_complex = [y.dtype in dtypes.COMPLEXES for y in call.outputs]
        if other := [y.dtype for y in call.outputs if y.dtype not in dtypes.INEXACT]:
            raise TypeError(f"a Jacobian needs float or complex results, and got {other[0]}; see has_aux")
        if any(is_complex) and not holomorphic and any(x.dtype in dtypes.COMPLEXES for x in call.inputs):
            raise TypeError(
                "both an argument and a result are complex: pass holomorphic=True if the function is, "
                "or differentiate its real and imaginary parts"
            )
        with enable_grad():
            call.outputs = [
                *map(real, call.outputs),
                *map(imag, itertools.compress(call.outputs, is_complex)),
            ]
        rows = _blocks(call)
        imaginary = iter(rows[len(is_complex) :])
        rows = [list(map(_joined, row, next(imaginary))) if c else row for row, c in zip(rows, is_complex)]
        made = call.results.rebuild(map(arguments.rebuild, rows))
        return call.released((made, call.aux) if has_aux else made)

    return derivatives


def _joined(of_real: Tensor, of_imaginary: Tensor) -> Tensor:
    return conj(of_real) if of_real.dtype in dtypes.COMPLEXES else of_real + 1j * of_imaginary


def hessian(function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the second derivatives of `function`, nested as its `jacobian`'s Jacobian.

    >>> gm.hessian(lambda x: x[0] ** 2 * x[1])(gm.tensor([3.0, 5.0])).tolist()
    [[10.0, 6.0], [6.0, 0.0]]
    """
    return jacobian(jacobian(function, argnums, has_aux), argnums, has_aux)


@keeps_compiled
def hvp(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function `(x, v, *args)` that gives the Hessian of `function(x, *args)` times `v`, never forming it.

    >>> gm.hvp(lambda x: (x**3).sum())(gm.tensor([1.0, 2.0]), gm.tensor([1.0, 10.0])).tolist()
    [6.0, 120.0]
    """
    gradient = grad(function)

    def product(x: Any, v: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A Hessian is symmetric, so reverse mode does it, and serves makers that cannot be transposed.
        return vjp(lambda x: gradient(x, *args, **kwargs), x)[1](v)[0]

    return product
