"""`Trace`: one run of a function, with what must hold for it to stand for another."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gradmaker.autograd import Program, Tensor, running
from gradmaker.autograd.explaining.notes import Notes
from gradmaker.autograd.mode import Mode, current_mode, using
from gradmaker.autograd.node import leaf_hooks, leaf_node
from gradmaker.autograd.program import TRACED
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.tree import Structure, flatten, unflatten
from gradmaker.autograd.var import Var
from gradmaker.compiler.caching import cached_property
from gradmaker.compiler.carried import Slot, is_number
from gradmaker.compiler.cpu.checklist import Checklist
from gradmaker.compiler.formulas import Formula, StandIn
from gradmaker.compiler.guards import Guards
from gradmaker.compiler.handlers import HandlerTracer, raising_unhandled
from gradmaker.compiler.identities import put_arguments_back, with_identities
from gradmaker.compiler.mentions import ASKS_TYPE, CATCHES
from gradmaker.compiler.reach import Reach
from gradmaker.compiler.records import kinds_in, with_records
from gradmaker.compiler.replay import MISS, InPlace, replay_of
from gradmaker.devices import Device
from gradmaker.devices.dtypes import INEXACT, settings
from gradmaker.ops import random
from gradmaker.transforms.tracing import capture

BY_VALUE = (int, str, bytes, range, np.dtype, Device, type(None))
BY_TEXT = (float, complex, np.generic, slice)  # because NaN != NaN, and 0.0 == -0.0

Shortcut = Callable[[tuple[Any, ...], dict[str, Any], Mode], Any]


def _audit(function: Any) -> Callable[[], str | None]:
    return Guards(Reach([function])).side_effect


def _is_repeatable(leaf: Any, lasting: Collection[int]) -> bool:
    """Whether a later call can give this part of a result. The guards see to the `lasting` objects."""
    return leaf is TRACED or isinstance(leaf, (Tensor, StandIn, *BY_VALUE, *BY_TEXT)) or id(leaf) in lasting


def _why_single_use(program: Program, kept: Sequence[Any], lasting: Collection[int]) -> str | None:
    assert program.boundary is not None
    known = {id(random.counter), *map(id, kept)}
    written = [x.holder for x in program.boundary.writes if x.field == "data" and type(x.holder) is not int]
    if not known.issuperset(map(id, written)):
        return "it writes to a tensor that it may not find again, such as optimizer state that it clears"
    if any(place.field == "birth" for place in program.boundary.writes):
        return "it stores a tensor in an object; return it, in a tuple, list or dict if there are several"
    if not all(_is_repeatable(x, lasting) for x in program.boundary.results):
        return "it returns something other than tensors, numbers and strings in containers and records"
    return None


class Trace:
    """Traces a call. Calling it with flat arguments of the same kinds gives the result, or MISS.

    The guards pass over the `hidden` slots, and the arguments at `unguarded`.
    `on_failure` gets what to call if the call fails before the tensors that the function stored have values.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        structure: Structure,
        arguments: Sequence[Any],
        hidden: Sequence[list[Slot]],
        unguarded: Collection[int] = (),
        on_failure: ExitStack | None = None,
        tracer: HandlerTracer | None = None,
    ) -> None:
        others = [x for i, x in enumerate(arguments) if i not in unguarded and not isinstance(x, Tensor)]
        roots = [settings, function, *others, *kinds_in(structure)]
        roots += [x._node.hooks if x._node else leaf_hooks(x) for x in arguments if isinstance(x, Tensor)]
        skipped = {slot.identity for slots in hidden for slot in slots}
        reach = Reach(roots, hidden=skipped)
        before = Guards(reach)
        if on_failure is not None:
            on_failure.callback(before.undo)
        # An argument that is also, say, a parameter in a closure has to stay one tensor in the trace.
        reachable = set(map(id, reach.tensors))
        self._pinned = {i: x for i, x in enumerate(arguments) if id(x) in reachable}

        lasting = reach.seen

        def split_result(result: Any) -> tuple[list[Any], Structure]:
            nonlocal reach
            with using(False):
                reach = Reach(roots, hidden=skipped)
            split = with_records(result, but=reach.seen.keys() | lasting.keys())
            return split if all(_is_repeatable(x, lasting) for x in split[0]) else flatten(result)

        def stored(leaves: list[Any]) -> list[Tensor]:
            objects = [x for x in leaves if not isinstance(x, Tensor | StandIn)]
            return reach.tensors + Reach(objects, whole=True).tensors

        args, kwargs = unflatten(structure, arguments)
        tracer, split = tracer or new_tracer(), partial(with_records, but=set(map(id, arguments)))
        with tracer.watching(reach.mentions_any([CATCHES])):
            traced = capture(function, args, kwargs, tracer, self._pinned, stored, True, split, split_result)
        # `kernels()` shows the origins of lines; the other notes would only slow the passes.
        self._traced = traced._replace(program=replace(traced.program, notes=Notes()))
        self.asks_type, self._handled_at = reach.mentions_any([ASKS_TYPE]), tracer.handled_at
        self.single_use = before.side_effect() or _why_single_use(traced.program, reach.tensors, lasting)
        self.carried = before.carried() if self.single_use else []  # what it rebinds, if it does no more
        self.guards, self._kept = Guards(reach), set(map(id, reach.tensors))
        self.reached = frozenset(reach.seen)
        self.guards.watch(running, "revision")
        outsiders = traced.tracer.outsiders.values()
        captured = [one.tensor for one in outsiders if one.holder is one.tensor]
        for tensor in captured:
            if tensor.dtype in INEXACT:
                self.guards.watch(tensor, "_node")
            if tensor._node is not None:
                self.guards.watch(tensor._node, "hooks")
        thawed = [one for one in outsiders if one.node is None and hasattr(one.stand_in, "_leaf")]
        for one in thawed:
            if one.holder is one.tensor:
                self.guards.watch(leaf_node(one.tensor), "hooks")
        self._thaws_arguments = any(type(one.holder) is int for one in thawed)
        self._captured = frozenset(map(id, captured)).difference(map(id, self._pinned.values()))
        self._shortcuts: dict[bool, Shortcut | None] = {}
        self._unguarded = unguarded

    @cached_property
    def replay(self) -> Callable[[Sequence[Any]], Any]:
        """The compiled program, which checks nothing but the types of the tensors that it reads."""
        replay = with_identities(replay_of(self._traced), self._traced, self._kept)
        if self._handled_at:
            assert self._traced.program.boundary is not None
            may_repeat = not (self.single_use or self._traced.program.boundary.effects)
            replay = raising_unhandled(replay, self._handled_at, may_repeat)
        del self._traced, self._kept
        return replay

    def first_call(self, arguments: Sequence[Any]) -> Any:
        """The result for the arguments that were traced."""
        admitted = {
            x.holder: x.stand_in for x in self._traced.tracer.outsiders.values() if type(x.holder) is int
        }
        result = self.replay(arguments)
        put_arguments_back(self.carried, admitted, arguments)
        return result

    def __call__(self, arguments: Sequence[Any]) -> Any:
        if self._pinned and not all(arguments[i] is tensor for i, tensor in self._pinned.items()):
            return MISS
        fits = self._captured.isdisjoint(map(id, arguments)) and self.guards.hold()
        return self.replay(arguments) if fits else MISS

    def shortcut(self, args: tuple[Any, ...], names: tuple[str, ...], has_arrays: bool) -> Shortcut | None:
        """One check of everything, for arguments that are not nested, the last by these names."""
        if has_arrays not in self._shortcuts:
            self._shortcuts[has_arrays] = self._new_shortcut(args, names, has_arrays)
        return self._shortcuts[has_arrays]

    def _new_shortcut(
        self, args: tuple[Any, ...], names: tuple[str, ...], has_arrays: bool
    ) -> Shortcut | None:
        replay, mode, guards = self.replay, current_mode(), self.guards
        if type(replay) is not InPlace or self._pinned or self._thaws_arguments:
            return None
        writes_arguments = any(type(place.holder) is int for place in replay.boundary.writes)
        if any(isinstance(x, Tensor) and x._node for x in args) or (has_arrays and writes_arguments):
            return None
        checklist, others = Checklist(), [x for x in args if not isinstance(x, Tensor | np.ndarray)]
        for i, x in enumerate(args):
            if isinstance(x, Tensor | np.ndarray):
                checklist.argument(i, type(x) if isinstance(x, Tensor) else Tensor, "__class__")
                checklist.argument(i, None, "_node")
            elif i not in self._unguarded:
                checklist.argument(i, x)
        gathered = (checklist + guards.checklist + replay.checklist).compiled()
        gathered.more = others  # type: ignore[attr-defined]
        count, recording, autocast = len(args) - len(names), mode.recording, mode.autocast
        run, captured, may_repeat = replay.run, self._captured, len(args) > 1 or bool(self._captured)

        def shortcut(args: tuple[Any, ...], kwargs: dict[str, Any], mode: Mode) -> Any:
            if (
                len(args) != count
                or not mode.plain
                or mode.recording is not recording
                or mode.autocast != autocast
                or (guards.has_contents and guards.contents_changed())
            ):
                return MISS
            if kwargs or names:
                if tuple(kwargs) != names:
                    return MISS
                args += tuple(kwargs.values())
            if may_repeat:
                identities = set(map(id, args))
                if len(identities) < len(args) or not captured.isdisjoint(identities):
                    return MISS
            if has_arrays:
                args = tuple([wrap(x) if type(x) is np.ndarray else x for x in args])
            return run(gathered, args)

        return shortcut


def new_tracer() -> HandlerTracer:
    """A tracer that can tell whether the body of a loop has side effects."""
    return HandlerTracer(audit=_audit)


def _outline(program: Program) -> Any:
    """What a trace with stand-ins has in common with the plain one, unless some code told them apart."""
    boundary = program.boundary
    assert boundary is not None
    floats = {x.dtype for step in program.ops for x in step.outputs if x.size > 1 and x.dtype in INEXACT}
    return repr(program.outputs), boundary.structure, [x.field for x in boundary.writes], floats


def _holds_no_stand_in(effect: Callable[[], object]) -> bool:
    """Whether that is sure. A closure could hold anything."""
    if isinstance(effect, partial):
        return not any(isinstance(x, StandIn) for x in flatten((effect.args, effect.keywords))[0])
    return hasattr(effect, "__self__")


class GeneralTrace:
    """A trace for any values of the numbers and arrays at some positions. Making one may raise anything."""

    def __init__(
        self,
        function: Callable[..., Any],
        structure: Structure,
        arguments: Sequence[Any],
        hidden: Sequence[list[Slot]],
        positions: Sequence[int],
        plain: Trace,
    ) -> None:
        tracer = new_tracer()
        self.formula = formula = Formula(tracer, arguments, positions)
        stand_ins = dict(zip(positions, formula.stand_ins))
        given = [stand_ins.get(i, x) for i, x in enumerate(arguments)]
        self._trace = trace = Trace(function, structure, given, hidden, positions, tracer=tracer)
        program, steps = trace._traced.program, len(formula)
        assert program.boundary is not None
        for step in program.ops:  # showing a stand-in adds a step, which betrays one that an op has kept
            repr(([x for x in step.inputs if type(x) is not Var], step.attrs))
        is_clean = len(formula) == steps and all(map(_holds_no_stand_in, program.boundary.effects))
        if (
            formula.has_failed
            or trace.single_use
            or not is_clean
            or _outline(program) != _outline(plain._traced.program)
        ):
            formula.refuse()
        formula.finish()
        self.guards, self.replay, self._positions = trace.guards, trace.replay, positions
        self.reached, self._whole = trace.reached, set(map(id, program.boundary.results))
        self._gives_values = any(isinstance(x, StandIn) for x in program.boundary.results)
        self._fixed = {
            i: repr(x)
            for i, x in enumerate(arguments)
            if i not in positions and isinstance(x, (int, *BY_TEXT))
        }

    def __call__(self, arguments: Sequence[Any]) -> Any:
        found = all(repr(arguments[i]) == text for i, text in self._fixed.items()) and self.formula(arguments)
        if not found:
            return MISS
        values, inputs = found
        result = self._trace([*arguments, *inputs])
        if result is MISS or not self._gives_values:
            return result
        leaves, structure = with_records(result, but=self._whole)
        return unflatten(structure, [values[x._position] if isinstance(x, StandIn) else x for x in leaves])

    def shortcut(self, args: tuple[Any, ...], names: tuple[str, ...], has_arrays: bool) -> Shortcut | None:
        """As for a `Trace`, where what changes is numbers that are given by position."""
        formula, count, kinds = self.formula, len(args), [(i, type(args[i])) for i in self._positions]
        if names or self._gives_values or not all(is_number(args[i]) for i, _ in kinds):
            return None
        found = formula(args)
        inner = found and self._trace.shortcut((*args, *found[1]), (), has_arrays)
        if not inner:
            return None

        def shortcut(args: tuple[Any, ...], kwargs: dict[str, Any], mode: Mode) -> Any:
            if len(args) != count:
                return MISS
            for i, kind in kinds:
                if type(args[i]) is not kind:
                    return MISS
            found = formula(args)
            return MISS if found is None else inner((*args, *found[1]), kwargs, mode)

        return shortcut
