"""`checkpoint`: keeps what a function was given, and computes again what its gradient needs."""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from gradmaker.autograd import Composite, Op, Program, Tensor, primitive
from gradmaker.autograd.level import Level, levels
from gradmaker.autograd.mode import current_mode, under
from gradmaker.autograd.node import Node
from gradmaker.autograd.op import Attrs
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.tree import flatten, map_tree
from gradmaker.autograd.var import Var
from gradmaker.devices import Array
from gradmaker.ops.families import Elementwise
from gradmaker.ops.views import giving_up, spare
from gradmaker.transforms.lifting import Lifting
from gradmaker.transforms.tracing import without_dead_ops


class Recorder(Level):
    """Lets every call through, and writes it down. It keeps only the inputs alive."""

    def __init__(self, outer: Level | None) -> None:
        super().__init__(outer)
        self.instructions: list[Instruction] = []
        self.inputs: dict[Var, Tensor] = {}  # as each was at the time
        self.savers: list[Any] = []  # the nodes, and the inner segments, that have `saved` something
        # By the identity of an array, which another may take over once the reference to it is dead.
        self._variables: dict[tuple[int, Node | None], tuple[Var, Callable[[], Any]]] = {}

    def variable(self, tensor: Tensor, is_new: bool) -> Var:
        """What stands for `tensor` in the instructions."""
        data = tensor._data
        key = id(data), tensor._node
        if is_new or key not in self._variables or self._variables[key][1]() is not data:
            var = Var.like(tensor)
            self._variables.pop(key, None)  # a write may reuse an array, whose last variable must come last
            self._variables[key] = var, weakref.ref(data) if type(data) is not Var else lambda: data
            if not is_new:
                self.inputs[var] = wrap(data, tensor._node)
                spare.discard(id(data))
        return self._variables[key][0]

    def made(self) -> dict[int, Var]:
        """The variable of each array that the calls made and something still holds, by its identity."""
        given = {id(x._data) for x in self.inputs.values()}
        found = self._variables.items()
        return {key: var for (key, _), (var, array) in found if array() is not None and key not in given}

    def keeps_whole(self, op: Composite, operands: Sequence[Any]) -> bool:
        return op.is_builtin and super().keeps_whole(op, operands)

    def apply(self, op: Op, operands: Sequence[Any], attrs: Attrs, recording: bool) -> Any:
        inputs = tuple(self.variable(x, False) if isinstance(x, Tensor) else x for x in operands)
        out = super().apply(op, operands, attrs, recording)
        results = out if type(out) is tuple else (out,)
        outputs = tuple(self.variable(y, True) for y in results)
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
        made = recorder.made()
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
        uses = Counter([*needed, *(x for step in program.ops for x in step.inputs if type(x) is Var)])
        written = (step.outputs[0] for step in program.ops if step.name == "set_slice")
        self._used_once = {var for var in written if uses[var] == 1}
        self._nodes = [recorder.inputs[var]._node for var in inputs]
        self.saved: Any = tuple(recorder.inputs[var]._data for var in inputs)

    def _call(self, step: Instruction, operands: Sequence[Any]) -> Any:
        """A run of writes, between which nothing looks, goes to one array."""
        mode = current_mode()
        is_last = step.name == "set_slice" and step.inputs[0] in self._used_once
        is_last &= mode.level is None or mode.level.overwrites
        with giving_up([id(getattr(operands[0], "_data", operands[0]))] if is_last else ()):
            return step.op.apply(operands, step.attrs, mode)

    def _take(self, position: int, recomputed: dict[Any, Any]) -> Any:
        """What one node saved. A backward pass computes all of them at once, and frees each as it goes."""
        if position not in recomputed.get(self, ()):
            mode = current_mode()
            inputs = self.saved if type(self.saved) is tuple else self.saved(recomputed)
            if not mode.raw:
                inputs = [again(x) for x in map(wrap, inputs, self._nodes)]
            outputs = [
                getattr(y, "_data", y)
                for y in self._program.evaluate(inputs, self._call if self._used_once else None)
            ]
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
        inner = Recorder(current_mode().level)
        # `vmap` and `jvp` keep a second tape, of the calls that they make, so those are recorded too.
        recorders = {x: Recorder(x.outer) for x in levels(inner) if isinstance(x, Lifting)}
        try:
            for lifting, recorder in recorders.items():
                lifting.outer = recorder
            with under(inner):
                result = function(*args, **kwargs)
        finally:
            for lifting, recorder in recorders.items():
                lifting.outer = recorder.outer
        # Outermost first: a node that is on both tapes must not depend on what ends with the inner one.
        for recorder in reversed([inner, *recorders.values()]):
            segment = _Segment(recorder)
            for level in takewhile(lambda x: not isinstance(x, Lifting), levels(recorder)[1:]):
                if isinstance(level, Recorder):
                    level.savers.append(segment)
        return result

    return checkpointed
