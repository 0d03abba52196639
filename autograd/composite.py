"""`Composite`: an op that is written in other ops."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from numpy import ndarray

from gradmaker.autograd import running
from gradmaker.autograd.family import Family
from gradmaker.autograd.foreign import own_tensor
from gradmaker.autograd.gradients import pull_back
from gradmaker.autograd.mode import Mode, current_mode, on_bare_arrays, using
from gradmaker.autograd.node import Node
from gradmaker.autograd.op import Attrs, F, Op, family_or_plain
from gradmaker.autograd.running import recast
from gradmaker.autograd.tape import ancestors, between, widen
from gradmaker.autograd.tensor import Tensor, wrap
from gradmaker.autograd.tracer import Tracer
from gradmaker.autograd.var import TraceError, Var
from gradmaker.devices import PINNED, device_of
from gradmaker.devices.dtypes import COMPLEXES, HALVES, float32


class Composite(Op):
    """An op defined by its decomposition, which gives it a kernel, a rule and, by default, a maker.

    >>> isinstance(gm.ops.relu, gm.autograd.Composite)
    True
    """

    def __init__(
        self, function: Callable[..., Any], family: Family, compile_from: int | None, name: str
    ) -> None:
        super().__init__(function, family, None, name)
        self.compile_from = sys.maxsize if compile_from is None else compile_from
        self.kernel = on_bare_arrays(function)
        self.grad_maker(self._derived_maker(), selects=True)  # its ops guard themselves
        self.has_own_maker, self.short_maker = False, None

    @staticmethod
    def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
        return list(inspect.signature(function).parameters.values())

    def _derived_maker(self) -> Callable[..., Any]:
        def through_decomposition(grad: Any, *inputs: Any, **attrs: Any) -> list[Any]:
            return self.pullback(grad, inputs, attrs, [isinstance(x, Tensor) for x in inputs])

        return through_decomposition

    def grad_maker(self, function: F, reads: Mapping[str, str] | None = None, selects: bool = False) -> F:
        self.has_own_maker = True  # whether its gradient is anything other than that of its decomposition
        if self.is_builtin:
            self._shorten(halves=True)
        super().grad_maker(function, reads, selects)
        # The gradient alone must show that the call is small.
        if (
            self.is_builtin
            and type(self) is Composite
            and (self.family.pointwise or self.compile_from == sys.maxsize)
        ):
            self.short_maker = None if self.maker is None else self.maker.short(self.attrs)
        return function

    def small_kernel(self, kernel: F) -> F:
        """Decorate a kernel `(xp, ...)` that is quicker than the decomposition where that is not compiled."""
        self.kernel = on_bare_arrays(kernel, takes_xp=True)
        return kernel

    def on(self, args: Sequence[Any], attrs: Attrs) -> Any:
        if self.has_own_maker or (mode := current_mode()).autocast is not None:
            return Op.on(self, args, attrs)
        return self.apply(self.family.prepare(self, args), attrs, mode)

    def expand(self, operands: Sequence[Any], attrs: Attrs) -> Any:
        """Call the decomposition. It sees 16-bit floats as float32, so that they are rounded once."""
        half = None
        for x in operands if self.family.computes else ():
            if (dtype := getattr(x, "dtype", float32)) is not float32 and dtype in HALVES:
                half = dtype if half is None else half
        if half is None:
            return self.function(*operands, **attrs)
        return recast(self.function(*recast(tuple(operands), half, float32), **attrs), float32, half)

    def is_large(self, operands: Sequence[Any]) -> bool:
        if (least := self.compile_from) == sys.maxsize:
            return False
        for x in operands:
            if (x.size if type(x) is ndarray else getattr(getattr(x, "_data", x), "size", 0)) >= least:
                arrays = [getattr(x, "_data", x) for x in operands if hasattr(x, "dtype")]
                device = device_of(arrays[0])
                is_on_one = device is not PINNED and all(
                    y is device or y == device for y in map(device_of, arrays)
                )
                return is_on_one and not any(x.dtype in COMPLEXES for x in arrays)
        return False

    def apply(self, operands: Sequence[Any], attrs: Attrs, mode: Mode) -> Any:
        level = mode.level
        if self.has_own_maker or (
            self.is_large(operands) if level is None else level.keeps_whole(self, operands)
        ):
            return super().apply(operands, attrs, mode)
        return self.expand(operands, attrs)

    def run(self, arrays: Sequence[Any], attrs: Attrs) -> Any:
        if self.is_large(arrays):
            return running.compiled((self, repr(attrs)), lambda *xs: self.expand(xs, attrs), arrays)
        if self.is_builtin:
            return super().run(arrays, attrs)
        # A user's function gets tensors, so that it can call methods, modules and transforms.
        start, recording = Node(None, None, (), (), (), None), current_mode().recording
        with using(recording):
            out = self.expand([own_tensor(self._bare(a)) for a in arrays], attrs)
        results = out if type(out) is tuple else (out,)
        if not all(isinstance(y, Tensor) for y in results):
            raise TypeError(f"{self.name} must return a tensor or a tuple of them; for NumPy, use primitive")
        reached = ancestors([y._node for y in results if y._node and recording], [start])
        if reached and reached[0].order > start.order:
            self._refuse_closure()
        return tuple(y._data for y in out) if type(out) is tuple else out._data

    def _refuse_closure(self) -> NoReturn:
        raise TraceError(
            f"{self.name} closes over a tensor that is being differentiated or traced, which its gradient "
            "would not reach; pass it as an input"
        )

    def infer(self, arrays: Sequence[Any], attrs: Attrs) -> Any:
        tracer = Tracer()
        operands = [wrap(Var.like(a, tracer.token)) if hasattr(a, "dtype") else a for a in arrays]
        with using(current_mode().recording, tracer):
            out = self.expand(operands, attrs)
        outside = [outsider.tensor for outsider in tracer.outsiders.values()]
        ends = [y._node for y in (out if type(out) is tuple else (out,)) if y._node]
        reached = between(ends, [outsider.node for outsider in tracer.outsiders.values() if outsider.node])[0]
        if not reached.isdisjoint(ends) or any(type(x._data) is Var for x in outside):
            self._refuse_closure()
        return [(x.shape, x.dtype) for x in out] if type(out) is tuple else (out.shape, out.dtype)

    def pullback(self, grad: Any, saved: Sequence[Any], attrs: Attrs, wanted: Sequence[Any]) -> list[Any]:
        flags = tuple(map(bool, wanted))
        if self.is_large((grad, *saved)) and current_mode().raw and type(grad) is not tuple:

            def widened(*values: Any) -> list[Any]:
                grad, *saved = widen(values) if self.family.computes else values
                return self.pullback(grad, saved, attrs, flags)

            return list(running.compiled((self, repr(attrs), flags), widened, [grad, *saved]))
        if self.has_own_maker:
            return Op.pullback(self, grad, saved, attrs, flags)
        return pull_back(lambda *xs: self.expand(xs, attrs), saved, flags, grad)


def compiled_when_large(op: Op) -> Op:
    """For an elementwise primitive whose NumPy kernel takes one element at a time, and ours many."""
    op.compile_from = 1 << 15
    return op


def composite(
    family: Family | None = None, compile_from: int | None = None, name: str | None = None
) -> Callable[[Callable[..., Any]], Composite]:
    """Make an op of a function `(<inputs>, *, <attributes>)` that calls other ops.

    A call with an operand of `compile_from` elements or more runs as machine code.

    >>> from gradmaker.ops.families import floating
    >>> @gm.autograd.composite(floating)
    ... def bump(x):
    ...     return 1 / (1 + x * x)
    >>> gm.grad(bump)(1.0).item()
    -0.5
    >>> del gm.autograd.registry["bump"]
    """
    chosen = family_or_plain(family, "composite")
    return lambda function: Composite(function, chosen, compile_from, name or function.__name__)
