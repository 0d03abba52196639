"""Traces the body of a loop or a branch, and works out what depends on what in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from gradmaker.autograd import Op, Program, Tensor, TraceError
from gradmaker.autograd.family import Rule
from gradmaker.autograd.foreign import own_tensor
from gradmaker.autograd.gradients import pull_back
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.op import Attrs, family_or_plain
from gradmaker.autograd.program import TRACED, Boundary, Instruction, Place
from gradmaker.autograd.tensor import local
from gradmaker.autograd.tracer import Tracer, outermost_level
from gradmaker.autograd.tree import flatten
from gradmaker.autograd.var import Var, user_line
from gradmaker.devices import CPU, Device, device_of, dtypes
from gradmaker.ops.creation import asarray, positions, zeros_like
from gradmaker.ops.gathering import gather
from gradmaker.ops.logic import where
from gradmaker.ops.reduction import argmax
from gradmaker.transforms.forward import jvp
from gradmaker.transforms.lifting import Lifting
from gradmaker.transforms.tracing import capture, without_dead_ops
from gradmaker.transforms.vectorising import vmap


class _BodyTracer(Tracer):
    """What the body closes over is read as the enclosing code has left it."""

    repeats = True

    def __init__(self) -> None:
        outermost = outermost_level()
        self._whole = outermost if isinstance(outermost, Tracer) else Tracer()  # `jit`'s looks for handlers
        super().__init__(audit=self._whole.audit)
        self._enclosing = current_mode().level

    def before_call(self) -> None:
        self._whole.before_call()

    def values(self, tensor: Tensor, action: str) -> NoReturn:
        self._whole.values(tensor, action)

    def stand_in(self, tensor: Tensor) -> Tensor:
        if self._enclosing is not None and not self.owns(tensor):
            tensor = self._enclosing.stand_in(tensor)
        return super().stand_in(tensor)

    def grad_of(self, tensor: Tensor) -> Tensor | None:
        if self._enclosing is not None and id(tensor) in self.outsiders:
            self._enclosing.grad_of(self.outsiders[id(tensor)].tensor)
        return super().grad_of(tensor)

    def copies(self) -> tuple[int, Any]:
        return super().copies() if self._enclosing is None else self._enclosing.copies()


class Control(Op):
    """An op whose attribute `of` starts with a program, and whose results are where that program's are.

    A body on a GPU also carries the random generator's counter, which is on the host.
    """

    def device(self, arrays: Sequence[Any], attrs: Attrs) -> Device:
        return next((device for x in arrays if (device := device_of(x).runner) != CPU), CPU)

    def variables(self, arrays: Sequence[Any], attrs: Attrs, level: object) -> Any:
        outputs = zip(self.infer(arrays, attrs), attrs["of"][0].outputs)
        return tuple(Var(shape, dtype, y.device.runner, level) for (shape, dtype), y in outputs)


def control(rule: Rule) -> Callable[[Callable[..., Any]], Op]:
    """`primitive`, for a `Control`."""
    return lambda kernel: Control(kernel, family_or_plain(None, "control"), rule, kernel.__name__)


class State(NamedTuple):
    """Something outside that a body changes, such as the random generator's counter."""

    place: Place
    before: Var
    after: Var
    initial: Tensor

    @property
    def key(self) -> tuple[int, bool]:
        """What tells it from other state."""
        return _key(self.place)


def _key(place: Place) -> tuple[int, bool]:
    return id(place.holder), place.field == "grad"


class Source(NamedTuple):
    """Where a body comes from: the name of the transform, and the user's functions."""

    name: str
    functions: Any


def example(x: Tensor, axes: int = 0) -> Tensor:
    """A tensor without elements, of the type of `x` less its first `axes` axes."""
    return Lifting.argument(Var(x.shape[axes:], x.dtype, x.device), local(x))


class Body:
    """`function(tensors)`, which gives a list of tensors, traced for tensors `like` some examples."""

    def __init__(
        self,
        source: Source,
        function: Callable[[list[Tensor]], list[Tensor]],
        like: Sequence[Tensor],
        always_runs: bool,
    ) -> None:
        self._source = source
        program = self._trace(function, like)
        boundary = program.boundary
        assert boundary is not None
        self.ops, self._cleared = program.ops, boundary.cleared
        self.arguments = program.inputs[: len(like)]
        self.results = program.outputs[: len(program.outputs) - len(boundary.writes)]
        reads = {
            _key(place): (place, var) for place, var in list(zip(boundary.reads, program.inputs))[len(like) :]
        }
        if boundary.toggled:
            self._refuse("leaves a tensor from outside frozen or thawed; set requires_grad before the call")
        had_none = set(map(_key, boundary.absent))
        for place in boundary.cleared:
            if _key(place) in reads or (not always_runs and place.get(()) is not None):
                self._refuse(
                    "sets a .grad to None that it may need, or may not; use zero_grad(set_to_none=False)"
                )
        self.state = []
        for place, after in zip(boundary.live_writes(), program.outputs[len(self.results) :]):
            _, before = reads.pop(_key(place), (None, Var.like(after)))
            initial = place.get(())
            if _key(place) in had_none or (initial is None and not always_runs):
                self._refuse(
                    "fills a .grad that is None; call zero_grad inside it, or set the .grad to zeros first"
                )
            self.state.append(
                State(place, before, after, zeros_like(place.holder) if initial is None else initial)
            )
        self.closure = {var: place.get(()) for place, var in reads.values()}

    def _trace(self, function: Callable[[list[Tensor]], list[Tensor]], like: Sequence[Any]) -> Program:
        # A side effect that happens only once, as when an optimizer makes its state, is harmless.
        for _ in range(2):
            tracer = _BodyTracer()
            side_effect = tracer.audit(self._source.functions) if tracer.audit else lambda: None
            program = capture(
                lambda *xs: function(list(map(own_tensor, xs))), tuple(like), {}, tracer
            ).program
            fault = side_effect() or (tracer.effects and "it steps a scheduler")
            if not fault:
                return without_dead_ops(program)
        self._refuse(f"is traced once and not run by Python, but {fault}. Keep such state in tensors")

    def _refuse(self, reason: str) -> NoReturn:
        raise TraceError(f"{user_line()}: the function given to gm.{self._source.name} {reason}")

    def write_back(self, states: Iterable[State], values: Iterable[Tensor]) -> None:
        """Give the outside state its new values."""
        for state, value in zip(states, values):
            state.place.set((), value)
        for place in self._cleared:
            place.set((), None)


def program_of(inputs: Iterable[Var], ops: Iterable[Instruction], outputs: Iterable[Var]) -> Program:
    """A program that takes and gives only tensors."""
    inputs, outputs = tuple(inputs), tuple(outputs)
    reads, results = tuple(Place(i, "data") for i in range(len(inputs))), (TRACED,) * len(outputs)
    boundary = Boundary(flatten((inputs, {}))[1], (), reads, (), (), (), flatten(results)[1], results)
    return Program(inputs, tuple(ops), outputs, boundary)


def as_flag(name: str, value: Any) -> Tensor:
    """A condition, as a boolean of no axes."""
    flag = asarray(value)
    if flag.size != 1:
        raise ValueError(
            f"gm.{name} needs one condition, and got shape {flag.shape}; use any, all or gm.where"
        )
    flag = flag if flag.dtype == dtypes.bool_ else flag != 0
    return flag.reshape(()) if flag.ndim else flag


def known(flag: Tensor) -> bool | None:
    """The value of a condition, or None if it is traced or differs between examples."""
    try:
        return bool(flag)
    except TraceError:
        return None


def reached(program: Program, marked: Sequence[bool], carries: int = 0) -> tuple[list[bool], list[bool]]:
    """Which inputs and outputs depend on the marked inputs, if the first outputs become the next inputs."""
    inputs = list(marked)
    while True:
        found = {var for var, is_marked in zip(program.inputs, inputs) if is_marked}
        for step in program.ops:
            if any(type(x) is Var and x in found for x in step.inputs):
                found.update(step.outputs)
        outputs = [var in found for var in program.outputs]
        carried = [a or b for a, b in zip(inputs[:carries], outputs)]
        if carried == inputs[:carries]:
            return inputs, carried + outputs[carries:]
        inputs[:carries] = carried


def cannot_fail(program: Program) -> bool:
    """Whether running the program on values that it was not meant for does no harm."""
    return not any(step.op.checks or not step.op.is_builtin for step in program.decompose().ops)


def batched(
    program: Program,
    values: Sequence[Tensor],
    mapped: Sequence[bool],
    varies: Sequence[bool],
    active: Tensor | None = None,
) -> list[Tensor]:
    """The outputs for many examples; those that `varies` names have an axis for them.

    Examples that are not `active` borrow the inputs of one that is, so that they meet no bad index.
    """
    if active is not None and not cannot_fail(program):
        rows = where(active, positions(len(active), active), argmax(active))
        values = [gather(x, rows) if is_mapped else x for x, is_mapped in zip(values, mapped)]
    axes = [[0 if flag else None for flag in flags] for flags in (mapped, varies)]
    outputs: list[Tensor] = vmap(lambda *xs: program.evaluate(xs), axes[0], axes[1])(*values)
    return outputs


def chosen(flags: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """For each example, `x` if its flag is set, and else `y`."""
    return where(flags.reshape(flags.shape + (1,) * (x.ndim - 1)), x, y)


def pushed(
    program: Program, values: Sequence[Tensor], tangents: Sequence[Tensor | None]
) -> tuple[list[Any], list[Any]]:
    """The outputs, and the tangent of each, or None if it is not a float."""
    places = [i for i, tangent in enumerate(tangents) if tangent is not None]

    def function(*xs: Tensor) -> list[Tensor]:
        given = dict(zip(places, xs))
        return program.evaluate([given.get(i, x) for i, x in enumerate(values)])

    outputs, slopes = jvp(function, [values[i] for i in places], [tangents[i] for i in places])
    return outputs, [t if t.dtype in dtypes.INEXACT else None for t in slopes]


def pulled(
    program: Program, values: Sequence[Tensor], wanted: Sequence[bool], grads: Sequence[Any]
) -> list[Any]:
    """The gradient of each wanted input, which is never None, given those of the outputs."""
    made = pull_back(lambda *xs: program.evaluate(xs), values, wanted, tuple(grads))
    return [(zeros_like(x) if g is None else g) if want else None for x, g, want in zip(values, made, wanted)]
