"""Where the lines of a traced backward pass come from: the forward call whose maker wrote each."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gradmaker.autograd.mode import Mode, current_mode
from gradmaker.autograd.node import Node
from gradmaker.autograd.tensor import Tensor
from gradmaker.autograd.tree import flatten
from gradmaker.autograd.var import Var
from gradmaker.devices.dtypes import COMPLEXES

if TYPE_CHECKING:
    from gradmaker.autograd.program import Instruction


class Origin(NamedTuple):
    """Why a line is in a program, if the function did not call it itself.

    It was written for the "maker" of the forward call of `op` that gave `results`, or for the transpose
    of that maker, which gives a "tangent". Or it is the "seed" of a pass, or adds to the "total" in `.grad`.
    """

    role: Literal["maker", "tangent", "seed", "total"]
    op: str | None
    results: tuple[Var, ...]
    backward_pass: int  # counted from 1; 0 in forward mode


class Gradient(NamedTuple):
    """A value that a backward pass reached, and the variable that holds its gradient, if that is known."""

    of: Var
    var: Var | None
    backward_pass: int


class Notes(NamedTuple):
    """What `gm.trace` keeps for a reader. None of it bears on what a program computes."""

    written: tuple[Instruction, ...] = ()  # every line, whether or not a result needs it
    gradients: tuple[Gradient, ...] = ()
    names: Mapping[Var, str] = {}  # of inputs


def renamed(step: Instruction, new: Mapping[Var, Var]) -> Instruction:
    """`step` with other variables in place of some."""

    def each(values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(new.get(x, x) if type(x) is Var else x for x in values)

    origin = step.origin and step.origin._replace(results=each(step.origin.results))
    return step._replace(inputs=each(step.inputs), outputs=each(step.outputs), origin=origin)


def renamed_gradients(gradients: Sequence[Gradient], new: Mapping[Var, Var]) -> tuple[Gradient, ...]:
    """`gradients` with other variables in place of some."""
    return tuple(Gradient(new.get(of, of), var and new.get(var, var), n) for of, var, n in gradients)


def _is_symbol(grad: Any) -> bool:
    """Whether a maker is about to be transposed, for forward mode."""
    return isinstance(grad, Tensor) and type(grad._data) is Var and type(grad._data.value) is Node


class Origins:
    """Follows the backward passes of one trace, and gives each of their lines its origin."""

    def __init__(self, lines: list[Instruction], token: object) -> None:
        self._lines, self._token = lines, token
        self.gradients: list[Gradient] = []
        self._written_for: dict[Node, int] = {}
        self._times: list[int] = []  # of each line, on the clock of nodes
        self._modes: list[Mode] = []
        self._current: Origin | None = None
        self._pass = 1
        self._start: int | None = None  # the first line of the pass in progress
        self._tangents: list[Origin] = []  # each twice: one pass transposes a maker, and the next runs that
        self._slices: dict[
            Var | None, list[tuple[tuple[int, ...], Var]]
        ] = {}  # by their gradient, until it is assembled
        self._owners: dict[Any, Tensor] = {}  # by the gradient that the last pass found for each

    def note(self, result: Any) -> None:
        """Hear of the line that has just been written, which gave `result`."""
        self._times.append(-Node(None, None, (), (), (), None).order)
        self._modes.append(current_mode())
        for tensor in flatten(result)[0]:
            if tensor._node is not None:
                self._written_for[tensor._node.call] = len(self._lines) - 1
        if origin := self._current or self._total(self._lines[-1]):
            self._lines[-1] = self._lines[-1]._replace(origin=origin)

    def _total(self, step: Instruction) -> Origin | None:
        """The origin of a line, if it adds a new gradient to the `.grad` that a tensor had."""
        owner = self._owners.get(step.inputs[1]) if step.name == "add" else None
        if owner is None or step.inputs[0] is step.inputs[1]:
            return None
        is_total = step.inputs[0] is getattr(owner._grad, "_data", None)
        return Origin("total", None, (owner._data,), self._pass - 1) if is_total else None

    def _assembly(self, step: Instruction) -> Origin | None:
        """The origin of a line, if it puts together what the makers of slices gave, which wrote no lines."""
        if step.name != "assemble":
            return None
        slices = [one for x in dict.fromkeys(step.inputs) for one in self._slices.get(x, ())]
        shape = step.outputs[0].shape
        results = [var for whole, var in slices if whole == shape[len(shape) - len(whole) :]]
        return Origin("maker", "get_slice", tuple(results), self._pass) if results else None

    def _variable(self, tensor: Any) -> Var | None:
        """The variable that a tensor holds or, under `vmap` or `jvp`, stands for."""
        while isinstance(tensor, Tensor) and type(var := tensor._data) is Var:
            if var.level is self._token:
                return var
            tensor = var.value
        return None

    def _results(self, node: Node) -> tuple[Var, ...]:
        """The variables that the line of `node` gave."""
        if node.call in self._written_for:
            outputs = self._lines[self._written_for[node.call]].outputs
            return outputs if node.call is node else (outputs[node.attrs],)
        if node.name in ("leaf", "identity"):
            var = self._variable(node.owner and node.owner())
            return () if var is None else (var,)
        # `vmap` and `jvp` have tapes of their own. They write a few lines for a call, in a mode made for that
        # call, and then make its node.
        last = bisect(self._times, -node.call.order) - 1
        while last >= 0 and (origin := self._lines[last].origin) and origin.role == "tangent":
            last -= 1
        near = [
            self._lines[i] for i in range(max(last - 8, 0), last + 1) if self._modes[i] is self._modes[last]
        ]
        found = [step for step in near if step.op is node.call.op] or near[-1:]
        return (
            () if not found else found[0].outputs if node.call is node else found[0].outputs[node.attrs :][:1]
        )

    @contextmanager
    def in_maker(self, node: Node, grad: Any) -> Iterator[None]:
        """A block whose lines come from `node`. What a maker does inside, it does for that node."""
        if self._current is not None:
            yield
            return
        results, grads = self._results(node), flatten(grad)[0]
        if any(map(_is_symbol, grads)):
            self._tangents += [Origin("tangent", node.name, results, 0)] * 2
        if not self._tangents:
            for of, one in zip(results, grads):  # a maker gets the conjugate of a complex gradient
                var = None if of.dtype in COMPLEXES else self._variable(one)
                self.gradients.append(Gradient(of, var, self._pass))
            if node.name == "get_slice" and (whole := node.inputs[0]):
                self._slices.setdefault(self._variable(grad), []).extend((whole.shape, x) for x in results)
        self._current = (
            self._tangents[-1] if self._tangents else Origin("maker", node.name, results, self._pass)
        )
        self._start = len(self._lines) if self._start is None else self._start
        try:
            yield
        finally:
            self._current = None

    def after_backward(self, seeds: Sequence[tuple[Node, Tensor]], found: Mapping[Node, Tensor]) -> None:
        """Finish a pass: mark its seeds, and the lines that the engine and hooks wrote between makers."""
        if self._current is not None:
            return
        lines, self._start, start = (
            self._lines,
            None,
            len(self._lines) if self._start is None else self._start,
        )
        made_by: dict[Var, Origin] = {}
        latest = None
        for i, step in enumerate(lines[start:], start):
            inherited = (made_by[x] for x in reversed(step.inputs) if type(x) is Var and x in made_by)
            if latest := step.origin or self._assembly(step) or next(inherited, latest):
                lines[i] = step._replace(origin=latest)
                made_by |= dict.fromkeys(step.outputs, latest)
        if self._tangents:
            self._tangents.pop()
            return
        seeded = {self._variable(seed): node for node, seed in seeds}
        while start and lines[start - 1].name == "full" and lines[start - 1].outputs[0] in seeded:
            start -= 1
            node = seeded[lines[start].outputs[0]]
            lines[start] = lines[start]._replace(
                origin=Origin("seed", node.name, self._results(node), self._pass)
            )
        self._owners, self._slices = {}, {}
        for node, grad in found.items():
            self.gradients += [Gradient(of, self._variable(grad), self._pass) for of in self._results(node)]
            if node.owner is not None and (owner := node.owner()) is not None:
                self._owners[grad._data] = owner
        self._pass += 1
