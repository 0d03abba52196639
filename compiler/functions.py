"""Compiled functions without state, and programs as differentiable ops."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gradmaker.autograd import Op, Program, Tensor
from gradmaker.autograd.gradients import pull_back
from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.op import Attrs
from gradmaker.autograd.program import Boundary
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.tracer import Tracer
from gradmaker.autograd.var import Var
from gradmaker.compiler.caching import cached_property
from gradmaker.compiler.pipeline import Code, compile_program, raise_failure
from gradmaker.compiler.placement import can_compile, dense, empty_like, gpu_of
from gradmaker.devices import Array, Device, DType
from gradmaker.ops.families import Shape, movement
from gradmaker.ops.movement import inverse_order
from gradmaker.ops.sliding import windows
from gradmaker.transforms.tracing import capture

LARGE_COPY = 1 << 16


class Function:
    """A program that writes only its outputs. It is compiled when first called."""

    def __init__(self, program: Program, any_layout: bool = False) -> None:
        self.program, self._any_layout = program, any_layout
        self.device = gpu_of(program)
        self._pullbacks: dict[Hashable, Function] = {}

    @cached_property
    def _op_by_op(self) -> Program | None:
        return None if can_compile(self.program) else self.program.decompose()

    @cached_property
    def _code(self) -> Code:
        return compile_program(self.program, {}, self._any_layout)

    @cached_property
    def _results(self) -> list[tuple[Var, tuple[int, ...], tuple[int, ...] | None]]:
        """Each output, the shape in which it is stored, and the transposition back, if there is one."""
        return [
            (
                x,
                tuple(x.shape[axis] for axis in layout),
                None if list(layout) == sorted(layout) else inverse_order(layout),
            )
            for x, layout in zip(self.program.outputs, self._code.executable.layouts)
        ]

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        if (program := self._op_by_op) is not None:
            closed_over = program.boundary.reads[len(inputs) :] if program.boundary else ()
            with using(False, raw=True):
                return program.evaluate([*inputs, *(place.holder._data for place in closed_over)])
        outputs = [empty_like(x, shape) for x, shape, _ in self._results]
        self.fill(outputs, list(map(laid_out, inputs)))
        return [x if axes is None else x.transpose(axes) for x, (_, _, axes) in zip(outputs, self._results)]

    def fill(self, outputs: Sequence[Array], inputs: Sequence[Array]) -> None:
        """Write the results to `outputs`. All the arrays must be contiguous."""
        executable, constants = self._code
        if not executable([None, *inputs, *[dense(x._data) for x in constants], *outputs]):
            raise_failure(self.program, inputs)

    def pullback(self, given: tuple[bool, ...], wanted: tuple[bool, ...]) -> Function:
        """The function from the `given` outputs' gradients, and the inputs, to the `wanted` gradients."""
        if (given, wanted) not in self._pullbacks:
            program = self.program

            def gradients(*values: Any) -> list[Any]:
                grads, inputs = iter(values), values[sum(given) :]
                seeds = tuple(next(grads) if present else None for present in given)
                return pull_back(lambda *xs: program.evaluate(xs), inputs, wanted, seeds)

            examples = [*(x for x, present in zip(program.outputs, given) if present), *program.inputs]
            self._pullbacks[given, wanted] = Function(traced(gradients, examples, recording=True))
        return self._pullbacks[given, wanted]

    def __repr__(self) -> str:
        return f"<compiled function at {id(self):#x}>"


def traced(function: Callable[..., Any], examples: Sequence[Any], recording: bool) -> Program:
    """The program of a function, for tensors like the arrays among `examples`."""
    tensors = tuple(wrap(Var.like(x)) if hasattr(x, "dtype") else x for x in examples)
    with using(recording):
        return capture(function, tensors, {}, Tracer()).program


def _walk(flat: Tensor, shape: Shape, strides: Shape) -> Tensor:
    """The view of `flat` with these strides, in elements."""
    for axis, stride in enumerate(strides):
        reach = 1 + sum((n - 1) * step for n, step in zip(shape[axis + 1 :], strides[axis + 1 :]))
        flat = windows(flat, size=(reach,), stride=(stride,), dilation=(1,))
    return flat.reshape(shape)


@lru_cache(64)
def _gathering(shape: Shape, strides: Shape, span: int, dtype: DType) -> Function:
    return Function(traced(lambda flat: _walk(flat, shape, strides), [Var((span,), dtype)], recording=False))


def laid_out(array: Array) -> Array:
    """`dense`, where a large copy is machine code: it uses all cores, and transposes in tiles."""
    if type(array) is not np.ndarray or array.size < LARGE_COPY or array.flags.c_contiguous:
        return dense(array)
    moving = array.squeeze()
    strides, rests = zip(*[divmod(stride, array.itemsize) for stride in moving.strides])
    has_long_rows = strides[-1] == 1 and moving.shape[-1] >= 32  # which NumPy copies as quickly
    if has_long_rows or min(strides) < 1 or any(rests) or array.dtype.kind == "c":
        return dense(array)
    span = 1 + sum((n - 1) * stride for n, stride in zip(moving.shape, strides))
    # as_strided cannot describe bfloat16, so all dtypes go as integers.
    flat = np.lib.stride_tricks.as_strided(moving.view(f"u{array.itemsize}"), (span,), (array.itemsize,))
    (copied,) = _gathering(moving.shape, strides, span, flat.dtype)([flat])
    return copied.view(array.dtype).reshape(array.shape)


def _result(program: Program, outputs: Sequence[Any]) -> Any:
    assert isinstance(program.boundary, Boundary)
    return program.boundary.result(outputs)


class _CompiledCall(Op):
    def device(self, arrays: Sequence[Any], attrs: Attrs) -> Device:
        chosen: Device = attrs["function"].device  # some of its numbers may be on the host
        return chosen

    def pullback(self, grad: Any, saved: Sequence[Any], attrs: Attrs, wanted: Sequence[Any]) -> list[Any]:
        if current_mode().level is not None:  # a transform must see the ops
            program = attrs["function"].program
            return pull_back(lambda *xs: program.evaluate(xs), saved, tuple(map(bool, wanted)), grad)
        backward = attrs["function"].pullback(tuple(g is not None for g in grad), tuple(map(bool, wanted)))
        made: Any = self(*[g for g in grad if g is not None], *saved, function=backward)
        return list(_result(backward.program, made))


def _call(xp: Any, *inputs: Array, function: Function) -> tuple[Array, ...]:
    """The outputs of a compiled function. Its gradient is compiled too, and computes the outputs again."""
    return tuple(function(inputs))


compiled_call = _CompiledCall(
    _call,
    movement,
    lambda *inputs, function: [(x.shape, x.dtype) for x in function.program.outputs],
    "compiled_call",
)


@compiled_call.grad_maker
def compiled_call_grad(grad: Any, *inputs: Any, function: Function) -> list[Any]:
    return compiled_call.pullback(grad, inputs, {"function": function}, [x.requires_grad for x in inputs])
