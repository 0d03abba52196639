"""`checkpoint`: keeps what a function was given, and computes again what its gradient needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradmaker.autograd import Composite, Op, Program, Tensor, primitive
from gradmaker.autograd.level import Level
from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.node import Node
from gradmaker.autograd.op import Attrs
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.tree import flatten, map_tree
from gradmaker.autograd.var import Var
from gradmaker.devices import Array
from gradmaker.ops.families import Elementwise
from gradmaker.transforms.tracing import without_dead_ops


class Recorder(Level):
    """Lets every call through, and writes it down."""

    def __init__(self) -> None:
        super().__init__(current_mode().level)
        self.instructions: list[Instruction] = []
        self.inputs: list[Var] = []
        self.tensors: dict[Var, Tensor] = {}  # as each was at the time
        self.savers: list[Any] = []  # the nodes, and the inner segments, that have `saved` something
        self._variables: dict[tuple[int, Node | None], Var] = {}

    def _variable(self, tensor: Tensor, is_new: bool) -> Var:
        key = id(tensor._data), tensor._node
        if is_new or key not in self._variables:
            var = self._variables[key] = Var.like(tensor)
            self.tensors[var] = wrap(tensor._data, tensor._node)
            self.inputs += [] if is_new else [var]
        return self._variables[key]

    def keeps_whole(self, op: Composite, operands: Sequence[Any]) -> bool:
        return op.is_builtin and super().keeps_whole(op, operands)

    def apply(self, op: Op, operands: Sequence[Any], attrs: Attrs, recording: bool) -> Any:
        inputs = tuple(self._variable(x, False) if isinstance(x, Tensor) else x for x in operands)
        out = super().apply(op, operands, attrs, recording)
        results = out if type(out) is tuple else (out,)
        outputs = tuple(self._variable(y, True) for y in results)
        self.instructions.append(Instruction(op, inputs, attrs, outputs, recording))
        self.savers += {y._node.call for y in results if y._node}
        return out


@primitive(Elementwise(computes=False))
def again(xp: Any, x: Array) -> Array:
    """`x`, as a value that the compiler does not know to be `x`, so that what follows is computed anew."""
    return x


again.grad_maker(lambda grad: grad)


class _Segment:
    """The calls that a function made, and their inputs, which are all that is `saved`."""

    def __init__(self, recorder: Recorder) -> None:
        given = {id(recorder.tensors[var]._data) for var in recorder.inputs}
        made = {id(x._data): var for var, x in recorder.tensors.items() if id(x._data) not in given}
        self._plans: list[tuple[Any, ...]] = []
        needed: dict[Var, None] = {}
        for saver in recorder.savers:
            if type(saver.saved) is tuple and (found := made.keys() & map(id, flatten(saver.saved)[0])):
                needed.update(dict.fromkeys(made[key] for key in found))
                self._plans.append(map_tree(lambda x: made.get(id(x), x), saver.saved))
                saver.saved = functools.partial(self._take, len(self._plans) - 1)
        program = without_dead_ops(Program((), tuple(recorder.instructions), tuple(needed)))
        used = {x for step in program.ops for x in step.inputs if type(x) is Var}
        inputs = [var for var in recorder.inputs if var in used]
        self._program = Program(tuple(inputs), program.ops, program.outputs)
        self._nodes = [recorder.tensors[var]._node for var in inputs]
        self.saved: Any = tuple(recorder.tensors[var]._data for var in inputs)

    def _take(self, position: int, recomputed: dict[Any, Any]) -> Any:
        """What one node saved. A backward pass computes all of them at once, and frees each as it goes."""
        if position not in recomputed.get(self, ()):
            mode = current_mode()
            inputs = self.saved if type(self.saved) is tuple else self.saved(recomputed)
            if not mode.raw:
                inputs = [again(x) for x in map(wrap, inputs, self._nodes)]
            outputs = [getattr(y, "_data", y) for y in self._program.evaluate(inputs)]
            arrays = dict(zip(map(id, self._program.outputs), outputs))
            recomputed[self] = dict(enumerate(map_tree(lambda x: arrays.get(id(x), x), self._plans)))
        return recomputed[self].pop(position)


def checkpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, but what it computes on the way is not kept for backward, which computes it again.

    The function itself runs once. Backward repeats its op calls, so random draws, branches and
    parameters are those of the first run, and side effects happen once.

    >>> gm.grad(gm.checkpoint(lambda x: gm.sin(gm.sin(x))))(0.0).item()
    1.0
    """

    @functools.wraps(function, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if not current_mode().recording:
            return function(*args, **kwargs)
        recorder = Recorder()
        with using(True, recorder):
            result = function(*args, **kwargs)
        segment, level = _Segment(recorder), recorder.outer
        while level is not None:
            if isinstance(level, Recorder):
                level.savers.append(segment)
            level = level.outer
        return result

    return checkpointed
