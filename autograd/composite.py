"""`Composite`: an op that is written in other ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar

from gradmaker.autograd.gradients import pull_back
from gradmaker.autograd.mode import Mode, current_mode, using
from gradmaker.autograd.op import Attrs, Family, Op, registry
from gradmaker.autograd.tensor import Tensor, wrap
from gradmaker.autograd.tracer import Tracer
from gradmaker.autograd.var import TraceError, Var
from gradmaker.devices import CPU, DType, device_of
from gradmaker.devices.dtypes import COMPLEXES, HALVES, float32


class Composite(Op):
    """An op defined by its decomposition, which gives it a kernel, a rule and, by default, a maker.

    >>> isinstance(gm.ops.relu, gm.autograd.Composite)
    True
    """

    compiled: ClassVar[Callable[[Hashable, Callable[..., Any], Sequence[Any]], Any]]
    """Registered by the compiler: runs a function of tensors on bare arrays, as machine code."""

    def __init__(
        self, function: Callable[..., Any], family: Family, compile_from: int | None, name: str
    ) -> None:
        super().__init__(function, family, None, name)
        self.compile_from = compile_from
        self.kernel = lambda xp, *arrays, **attrs: function(*arrays, **attrs)
        self._derived = self.grad_maker(self._derived_maker(), selects=True)  # its ops guard themselves

    @staticmethod
    def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
        return list(inspect.signature(function).parameters.values())

    def _derived_maker(self) -> Callable[..., Any]:
        def through_decomposition(grad: Any, *inputs: Any, **attrs: Any) -> list[Any]:
            return self.pullback(grad, inputs, attrs, [isinstance(x, Tensor) for x in inputs])

        return through_decomposition

    @property
    def has_own_maker(self) -> bool:
        """Whether its gradient is anything other than that of its decomposition."""
        return self.maker is not None and self.maker.function is not self._derived

    def expand(self, operands: Sequence[Any], attrs: Attrs) -> Any:
        """Call the decomposition. It sees 16-bit floats as float32, so that they are rounded once."""
        half = next((x.dtype for x in operands if hasattr(x, "dtype") and x.dtype in HALVES), None)
        if half is None or not self.family.computes:
            return self.function(*operands, **attrs)
        out = self.function(*[_recast(x, half, float32) for x in operands], **attrs)
        if type(out) is tuple:
            return tuple(_recast(x, float32, half) for x in out)
        return _recast(out, float32, half)

    def _is_large(self, operands: Sequence[Any]) -> bool:
        if self.compile_from is None:
            return False
        arrays = [x for x in operands if hasattr(x, "dtype")]
        return any(x.size >= self.compile_from for x in arrays) and all(
            device_of(x) is CPU and x.dtype not in COMPLEXES for x in arrays
        )

    def apply(self, operands: Sequence[Any], attrs: Attrs, mode: Mode) -> Any:
        whole = self._is_large(operands) if mode.tracer is None else mode.tracer.keeps_composites
        if whole or self.has_own_maker:
            return super().apply(operands, attrs, mode)
        return self.expand(operands, attrs)

    def run(self, arrays: Sequence[Any], attrs: Attrs) -> Any:
        if self._is_large(arrays):
            return Composite.compiled((self, repr(attrs)), lambda *xs: self.expand(xs, attrs), arrays)
        with using(False, raw=True):
            return super().run(arrays, attrs)

    def infer(self, arrays: Sequence[Any], attrs: Attrs) -> Any:
        tracer = Tracer()
        operands = [wrap(Var.like(a, tracer.token)) if hasattr(a, "dtype") else a for a in arrays]
        with using(False, tracer):
            out = self.expand(operands, attrs)
        if not self.has_own_maker and any(outsider.node for outsider in tracer.outsiders.values()):
            raise TraceError(
                f"{self.name} closes over a tensor that requires a gradient, which would be lost; "
                "pass it as an input"
            )
        return [(x.shape, x.dtype) for x in out] if type(out) is tuple else (out.shape, out.dtype)

    def pullback(self, grad: Any, saved: Sequence[Any], attrs: Attrs, wanted: Sequence[Any]) -> list[Any]:
        flags = tuple(map(bool, wanted))
        if current_mode().raw and type(grad) is not tuple and self._is_large([grad, *saved]):
            made = Composite.compiled(
                (self, repr(attrs), flags), lambda g, *xs: self.pullback(g, xs, attrs, flags), [grad, *saved]
            )
            return list(made)
        if self.has_own_maker:
            return super().pullback(grad, saved, attrs, flags)
        return pull_back(lambda *xs: self.expand(xs, attrs), saved, flags, grad)


def _recast(x: Any, old: DType, new: DType) -> Any:
    return registry["cast"](x, in_dtype=old, out_dtype=new) if hasattr(x, "dtype") and x.dtype == old else x


def composite(
    family: Family, compile_from: int | None = None, name: str | None = None
) -> Callable[[Callable[..., Any]], Composite]:
    """Make an op of a function `(<inputs>, *, <attributes>)` that calls other ops.

    On the CPU, a call with an operand of `compile_from` elements or more runs as machine code.

    >>> from gradmaker.ops.families import floating
    >>> @gm.autograd.composite(floating)
    ... def bump(x):
    ...     return 1 / (1 + x * x)
    >>> gm.grad(bump)(1.0).item()
    -0.5
    >>> del gm.autograd.registry["bump"]
    """
    return lambda function: Composite(function, family, compile_from, name or function.__name__)
