"""Where the lines of a traced backward pass come from: the forward call whose maker wrote each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from gradmaker.autograd.explaining.notes import Gradient, Origin
from gradmaker.autograd.node import Node
from gradmaker.autograd.op import Attrs, Op
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.tensor import Tensor
from gradmaker.autograd.tracer import Tracer
from gradmaker.autograd.tree import flatten
from gradmaker.autograd.var import Var
from gradmaker.autograd.watcher import Block, Watcher
from gradmaker.devices.dtypes import COMPLEXES


class Origins(Watcher):
    """Follows the backward passes of one trace, and gives each of their lines its origin."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__(tracer)
        self.tracer, self._lines = tracer, tracer.instructions
        self.gradients: list[Gradient] = []
        self._outputs: dict[Node, Sequence[Var | None]] = {}  # of each recorded call
        self._made_for: dict[Node, Origin | None] = {}  # the calls on a transpose's private tape
        self._totals: dict[
            Any, tuple[Tensor, int]
        ] = {}  # for each gradient just found: whose, and by which pass
        self._passes = self._pass = 0  # how many have begun, and the one in progress
        self._current: Origin | None = None
        self._is_busy = False  # with a maker or a tangent, which answers for everything inside it
        self._transposes = 0
        # Of the pass in progress: the last maker to feed each node, and the slices that were taken of it.
        self._fed_by: dict[Node, Origin] = {}
        self._slices: dict[Node, list[Origin]] = {}

    def _variable(self, tensor: Any) -> Var | None:
        """The variable that a tensor holds or, under `vmap` or `jvp`, stands for."""
        while isinstance(tensor, Tensor) and type(var := tensor._data) is Var:
            if var.level is self.tracer.token:
                return var
            tensor = var.value
        return None

    def _results(self, node: Node) -> tuple[Var, ...]:
        """The variables whose gradient arrives at `node`."""
        outputs = self._outputs.get(node.call)
        if outputs is None:
            outputs = [self._variable(node.owner and node.owner())]
        elif node.call is not node:
            outputs = [outputs[node.attrs]]
        return tuple(filter(None, outputs))

    def _origin(self, role: Literal["maker", "seed"], node: Node) -> Origin:
        if self._transposes:
            return self._made_for.get(node.call) or Origin("tangent", node.name, self._results(node), 0)
        return Origin(role, node.name, self._results(node), self._pass)

    def _total(self, step: Instruction) -> Origin | None:
        """The origin of a line, if it adds a new gradient to the `.grad` that a tensor had."""
        if step.name != "add" or step.inputs[1] not in self._totals or step.inputs[0] is step.inputs[1]:
            return None
        owner, number = self._totals[step.inputs[1]]
        is_total = step.inputs[0] is getattr(owner._grad, "_data", None)
        return Origin("total", None, (owner._data,), number) if is_total else None

    def apply(self, op: Op, operands: Sequence[Any], attrs: Attrs, recording: bool) -> Any:
        out = super().apply(op, operands, attrs, recording)
        step = self._lines[-1]
        if origin := self._current or (self._totals and self._total(step)):
            self._lines[-1] = Instruction(*step[:-1], origin)
        for y in out if type(out) is tuple else (out,):
            if y._node:
                self._outputs[y._node.call] = step.outputs
        return out

    def after_record(self, call: Node, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        if results:
            self._outputs[call] = list(map(self._variable, results))
        if self._transposes:
            self._made_for[call] = self._current

    def _mark_seeds(self, seeds: Mapping[Var | None, Node]) -> None:
        """The last lines may have made the ones that a pass starts from."""
        for i in reversed(range(len(self._lines))):
            step = self._lines[i]
            if step.name != "full" or (node := seeds.get(step.outputs[0])) is None:
                break
            self._lines[i] = step._replace(origin=self._fed_by[node])

    @contextmanager
    def in_backward(
        self, seeds: Sequence[tuple[Node, Tensor]], found: Mapping[Node, Tensor]
    ) -> Iterator[None]:
        if self._is_busy:
            yield
            return
        outer = self._current, self._fed_by, self._slices, self._pass  # a hook may start a pass
        self._passes = self._pass = self._passes + (not self._transposes)
        self._fed_by = {node: self._origin("seed", node) for node, _ in seeds}
        self._current, self._slices = next(iter(self._fed_by.values()), None), {}
        try:
            if self._transposes:
                yield
            else:
                self._mark_seeds({self._variable(seed): node for node, seed in seeds})
                yield
                self._note_found(found)
        finally:
            self._current, self._fed_by, self._slices, self._pass = outer

    def _note_found(self, found: Mapping[Node, Tensor]) -> None:
        self._totals = {}
        for node, grad in found.items():
            self.gradients += [Gradient(of, self._variable(grad), self._pass) for of in self._results(node)]
            if node.owner is not None and (owner := node.owner()) is not None:
                self._totals[grad._data] = owner, self._pass

    def before_node(self, node: Node) -> None:
        if self._is_busy:
            return
        if slices := self._slices.get(node):  # their makers wrote nothing, and left it to the engine
            results = dict.fromkeys(var for one in slices for var in one.results)
            self._current = slices[0]._replace(results=tuple(results))
        else:
            self._current = self._fed_by.get(node, self._current)

    @contextmanager
    def _busy(self, origin: Origin | None) -> Iterator[None]:
        outer = self._current, self._is_busy
        self._current, self._is_busy = self._current if self._is_busy else origin, True
        try:
            yield
        finally:
            self._current, self._is_busy = outer

    def in_maker(self, node: Node, grad: Any) -> Block:
        if self._is_busy:
            return self._busy(None)
        origin = self._origin("maker", node)
        self._fed_by |= dict.fromkeys(filter(None, node.inputs), origin)
        if node.name == "get_slice" and (whole := node.inputs[0]):
            self._slices.setdefault(whole, []).append(origin)
        if not self._transposes:
            for of, one in zip(
                origin.results, flatten(grad)[0]
            ):  # a maker gets the conjugate of a complex gradient
                var = None if of.dtype in COMPLEXES else self._variable(one)
                self.gradients.append(Gradient(of, var, self._pass))
        return self._busy(origin)

    def in_tangent(self, op: Op, inputs: Sequence[Any], out: Any) -> Block:
        results = tuple(filter(None, map(self._variable, flatten(out)[0])))
        return self._busy(self._current or Origin("tangent", op.name, results, 0))

    @contextmanager
    def in_transpose(self) -> Iterator[None]:
        self._transposes += 1
        try:
            yield
        finally:
            self._transposes -= 1
