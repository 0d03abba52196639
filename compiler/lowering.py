"""Turns a program of primitives into tasks. Movement becomes views, and what has no rule a library call."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

from gradmaker.autograd import Program
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.compiler import products
from gradmaker.compiler.graph import Graph, constant, memory_order
from gradmaker.compiler.modes import Dims, Modes, by_axis, coalesce, packed
from gradmaker.compiler.tasks import Buffer, Task, View
from gradmaker.devices import DType
from gradmaker.devices.dtypes import COMPLEXES, bool_, int32, int64, uint64
from gradmaker.ops.contraction import labels_of
from gradmaker.ops.movement import Key, end_to_end
from gradmaker.ops.sliding import window_keys

Rule = Callable[["Lowering", Instruction], View]
_RULES: dict[str, Rule] = {}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


class Lowering(Graph):
    """The tasks of a program. `pointwise(name, dtype)` says which elementwise ops the back end generates."""

    def __init__(self, program: Program, pointwise: Callable[[str, DType], bool], vector_bytes: int) -> None:
        super().__init__()
        self.pointwise, self.vector_bytes = pointwise, vector_bytes
        self.views = {x: Buffer(x.dtype, x.size, slot=i).whole for i, x in enumerate(program.inputs)}
        self.uses = Counter(
            (x, step.attrs["spec"]) for step in program.ops if step.name == "contract" for x in step.inputs
        )
        self.inputs = [self.views[x].buffer for x in program.inputs]
        self.program = program
        self.last_wait: Task | None = None

    def run(self, any_layout: bool = False) -> list[tuple[Buffer, Dims]]:
        """Lower every op. Return a buffer of its own for each output, and the order of its axes there."""
        outputs = set(self.program.outputs)
        for step in self.program.ops:
            if self._is_generated(step):
                self.views[step.outputs[0]] = _RULES.get(step.name, _elementwise)(self, step)
            else:
                self._library_call(step)
            for x in step.outputs:
                if x in outputs and x.size and not any_layout and x.dtype not in COMPLEXES:
                    self.views[x] = self.contiguous(self.views[x])  # so that later ops share this copy
        taken: set[Buffer] = set(self.inputs)
        return [self._result(x, taken, any_layout) for x in self.program.outputs]

    def _result(self, x: Var, taken: set[Buffer], any_layout: bool) -> tuple[Buffer, Dims]:
        view, order = self.views[x], tuple(range(x.ndim))
        if x.size == 0:
            return Buffer(x.dtype, 0), order
        if any_layout:
            order = _axis_order(view, x.shape)
            view = _permuted(self, view, x.shape, order)
        if view != view.buffer.whole or view.buffer in taken or view.buffer.kind != "memory":
            view = self.copy(view)
        taken.add(view.buffer)
        return view.buffer, order

    def _is_generated(self, step: Instruction) -> bool:
        variables = [x for x in (*step.inputs, *step.outputs) if type(x) is Var]
        if any(x.dtype in COMPLEXES or 0 in x.shape for x in variables):
            return False
        dtype = next((x.dtype for x in reversed(step.inputs) if type(x) is Var), bool_)
        return step.name in _RULES or (step.op.family.pointwise and self.pointwise(step.name, dtype))

    def _library_call(self, step: Instruction) -> None:
        variables = [x for x in step.inputs if type(x) is Var]
        inputs = [self.contiguous(self.views[x]) if x.size else Buffer(x.dtype, 0).whole for x in variables]
        self.views.update((x, Buffer(x.dtype, x.size).whole) for x in step.outputs)
        self.add("library", step.name, inputs, [self.views[x] for x in step.outputs], step)

    def spread(self, x: Var, shape: Dims) -> View:
        """The view of `x`, broadcast to `shape`."""
        return self.broadcast(self.views[x], x.shape, shape)


def _axis_order(view: View, shape: Dims) -> Dims:
    """The axes in the order in which they lie in memory, as far as the view tells."""
    strides = [axis[-1][1] if axis else 0 for axis in by_axis(view.modes, shape) or [()] * len(shape)]
    return tuple(memory_order(strides))


def _permuted(graph: Graph, view: View, shape: Dims, order: Sequence[int]) -> View:
    view, axes = graph.axes(view, shape)
    return view.along(mode for axis in order for mode in axes[axis])


def _elementwise(low: Lowering, step: Instruction) -> View:
    out = step.outputs[0]
    dtype = out.dtype if step.name == "where" else next(x.dtype for x in step.inputs if type(x) is Var)
    views = [
        low.spread(x, out.shape) if type(x) is Var else constant(x, dtype, out.size) for x in step.inputs
    ]
    return low.map(step.name, views, out.dtype, step.attrs.get("length"))


_rule("cast")(_elementwise)


@_rule("full")
def _full(low: Lowering, step: Instruction) -> View:
    return constant(step.attrs["value"], step.attrs["dtype"], step.outputs[0].size)


@_rule("iota")
def _iota(low: Lowering, step: Instruction) -> View:
    return Buffer(step.attrs["dtype"], step.attrs["length"], "iota").whole


@_rule("again")
def _again(low: Lowering, step: Instruction) -> View:
    """A copy that waits for all earlier work, or what is recomputed from it would be done at the start."""
    (x,), first = step.inputs, low.last_wait.index if low.last_wait else 0
    target = Buffer(x.dtype, x.size).whole.over(x.shape, packed(x.shape, _axis_order(low.views[x], x.shape)))
    ends = [task for task in low.tasks[first:] if not task.output.buffer.readers]
    low.last_wait = low.store(low.views[x], target, after=ends)
    return target


@_rule("reshape")
def _reshape(low: Lowering, step: Instruction) -> View:
    return low.views[step.inputs[0]]


@_rule("permute")
def _permute(low: Lowering, step: Instruction) -> View:
    return _permuted(low, low.views[step.inputs[0]], step.inputs[0].shape, step.attrs["axes"])


@_rule("broadcast")
def _broadcast(low: Lowering, step: Instruction) -> View:
    return low.spread(step.inputs[0], step.outputs[0].shape)


def _ranges(key: Key, shape: Dims) -> list[range]:
    """The positions that a basic index picks on each axis."""
    items = [item for item in key if item is not None]
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * (len(shape) - len(items) + (at < len(items)))
    return [
        range(n)[item] if type(item) is slice else range(item % n, item % n + 1)
        for item, n in zip(items, shape)
    ]


def _sliced(graph: Graph, view: View, shape: Dims, key: Key) -> View:
    picks = _ranges(key, shape)
    cut = [axis for axis, pick in enumerate(picks) if pick != range(shape[axis])]
    view, axes = graph.axes(view, shape, cut)
    offset = view.offset
    for axis in cut:
        (_, stride), pick = axes[axis][0], picks[axis]
        axes[axis], offset = ((len(pick), pick.step * stride),), offset + pick.start * stride
    return View(view.buffer, coalesce(mode for axis in axes for mode in axis), offset)


@_rule("get_slice")
def _get_slice(low: Lowering, step: Instruction) -> View:
    return _sliced(low, low.views[step.inputs[0]], step.inputs[0].shape, step.attrs["key"])


@_rule("windows")
def _windows(low: Lowering, step: Instruction) -> View:
    x, shape, rank = step.inputs[0], step.outputs[0].shape, len(step.attrs["size"])
    lead = x.ndim - rank
    view, axes = low.axes(low.views[x], x.shape, range(lead, x.ndim))
    strides = [axis[0][1] if axis else 0 for axis in axes[lead:]] * 2
    steps = zip(shape[lead:], strides, step.attrs["stride"] + step.attrs["dilation"])
    return view.along([*(mode for axis in axes[:lead] for mode in axis), *((n, a * b) for n, a, b in steps)])


def _overlap(a: Sequence[range], b: Sequence[range]) -> bool:
    """Whether two regions may share an element."""

    def meet(p: range, q: range) -> bool:
        (p_low, p_high), (q_low, q_high) = sorted((p[0], p[-1])), sorted((q[0], q[-1]))
        return p_low <= q_high and q_low <= p_high and (p[0] - q[0]) % math.gcd(p.step, q.step) == 0

    return all(map(meet, a, b))


def _are_disjoint(regions: Collection[Sequence[range]]) -> bool:
    open_regions: list[Sequence[range]] = []
    # A sweep along the axis on which the regions differ most, so that a long row of them costs linear time.
    axis = max(
        range(len(next(iter(regions)))), key=lambda i: len({region[i] for region in regions}), default=None
    )
    if axis is None:
        return len(regions) < 2
    for region in sorted(regions, key=lambda region: min(region[axis][0], region[axis][-1])):
        start = min(region[axis][0], region[axis][-1])
        open_regions = [other for other in open_regions if max(other[axis][0], other[axis][-1]) >= start]
        if any(_overlap(region, other) for other in open_regions):
            return False
        open_regions.append(region)
    return True


def _assembled(
    low: Lowering, out: Var, pieces: Sequence[tuple[View, Key]], background: View | None = None
) -> View:
    """A buffer laid out like the first piece, with each piece added to zeros or put over a background."""
    regions = [_ranges(key, out.shape) for _, key in pieces]
    first = tuple(map(len, regions[0]))
    if len(pieces) == 1 and all(pick == range(n) for pick, n in zip(regions[0], out.shape)):
        return pieces[0][0]
    target = Buffer(out.dtype, out.size).whole.over(
        out.shape, packed(out.shape, _axis_order(pieces[0][0], first))
    )
    disjoint = _are_disjoint(regions)
    earlier: list[Task] = []
    if (
        background is not None
        or not disjoint
        or sum(math.prod(map(len, region)) for region in regions) < out.size
    ):
        earlier = [low.store(background or constant(0, out.dtype, out.size), target)]
    for view, key in pieces:
        task = low.store(view, _sliced(low, target, out.shape, key), not disjoint, earlier)
        earlier = earlier if disjoint else [task]
    return target


@_rule("assemble", "concat")
def _assemble(low: Lowering, step: Instruction) -> View:
    keys = step.attrs.get("keys") or end_to_end([x.shape for x in step.inputs], step.attrs["axis"])
    return _assembled(low, step.outputs[0], [(low.views[x], key) for x, key in zip(step.inputs, keys)])


@_rule("set_slice")
def _set_slice(low: Lowering, step: Instruction) -> View:
    x, values = step.inputs
    return _assembled(low, step.outputs[0], [(low.views[values], step.attrs["key"])], low.views[x])


@_rule("overlap_add")
def _overlap_add(low: Lowering, step: Instruction) -> View:
    (x,), out, stride, dilation = step.inputs, step.outputs[0], step.attrs["stride"], step.attrs["dilation"]
    view, rank = low.views[x], len(stride)
    lead = out.ndim - rank
    if x.shape[-rank:] == stride and max(dilation) == 1:  # the windows tile a corner of the result
        order = [*range(lead), *(lead + i + rank * within for i in range(rank) for within in (0, 1))]
        corner = (..., *(slice(n * k) for n, k in zip(x.shape[lead:], stride)))
        return _assembled(low, out, [(_permuted(low, view, x.shape, order), corner)])
    keys = window_keys(x.shape, stride, dilation)
    return _assembled(low, out, [(_sliced(low, view, x.shape, source), target) for source, target in keys])


@_rule("rotate")
def _rotate(low: Lowering, step: Instruction) -> View:
    (x,), axis = step.inputs, step.attrs["axis"]
    length = x.shape[axis]
    if step.attrs["shift"] % length == 0:
        return low.views[x]
    view, axes = low.axes(_in_memory(low, low.views[x]), x.shape, [axis])
    places = Buffer(int32 if length < 2**31 else int64, length, "iota").whole.over(
        x.shape, packed(x.shape, [axis])
    )
    return low.map("rotate", [view, places], x.dtype, (step.attrs["shift"], length, axes[axis][0][1]))


def _in_memory(graph: Graph, view: View) -> View:
    return view if view.buffer.kind == "memory" else graph.contiguous(view)


@_rule("sum", "max", "min")
def _reduce(low: Lowering, step: Instruction) -> View:
    (x,) = step.inputs
    op = {"sum": "add", "max": "maximum", "min": "minimum"}[step.name]
    return low.reduce(op, low.views[x], x.shape, step.attrs["axis"])


@_rule("contract")
def _contract(low: Lowering, step: Instruction) -> View:
    *parts, out = labels_of(step.attrs["spec"])
    lengths = {label: n for x, part in zip(step.inputs, parts) for label, n in zip(part, x.shape)}
    loops = [*out, *(label for label in parts[0] if label not in out)]
    views = []
    for x, part in zip(step.inputs, parts):
        view, axes = low.axes(low.views[x], x.shape)
        walk: list[Modes] = [axes[part.index(a)] if a in part else ((lengths[a], 0),) for a in loops]
        views.append(view.along(mode for axis in walk for mode in axis))
    uses = [low.uses[x, step.attrs["spec"]] for x in step.inputs]
    return products.contract(low, views, uses, tuple(lengths[a] for a in loops), len(out), low.vector_bytes)


def _indexed(
    low: Lowering, view: View, shape: Dims, indices: Sequence[Var], picked: Dims
) -> tuple[View, View]:
    """With the leading axes indexed: the walk over the others, and the distance to add at each step."""
    view, axes = low.axes(view, shape, range(len(indices)))
    batch = picked[: len(picked) - len(shape) + len(indices)]
    distance = None

    def apply(op: str, *operands: Any, dtype: DType = int64, attrs: Any = None) -> View:
        views = [x if isinstance(x, View) else constant(x, int64, math.prod(batch)) for x in operands]
        return low.map(op, views, dtype, attrs)

    for index, length, axis in zip(indices, shape, axes):
        place = low.spread(index, batch)
        if index.dtype != int64:
            place = apply("cast", place)
        if index.dtype != uint64:
            place = apply("where", apply("less", place, 0, dtype=bool_), apply("add", place, length), place)
        term = apply("multiply", apply("check_index", place, attrs=length), axis[0][1] if axis else 0)
        distance = term if distance is None else apply("add", distance, term)
    assert distance is not None
    rest = [mode for axis in axes[len(indices) :] for mode in axis]
    return view.along([(math.prod(batch), 0), *rest]), distance.along(
        [*distance.modes, (math.prod(shape[len(indices) :]), 0)]
    )


@_rule("gather")
def _gather(low: Lowering, step: Instruction) -> View:
    x, *indices = step.inputs
    return low.map(
        "gather",
        _indexed(low, _in_memory(low, low.views[x]), x.shape, indices, step.outputs[0].shape),
        x.dtype,
    )


@_rule("scatter_add")
def _scatter_add(low: Lowering, step: Instruction) -> View:
    (values, *indices), out = step.inputs, step.outputs[0]
    target = Buffer(out.dtype, out.size).whole
    cleared = low.store(constant(0, out.dtype, out.size), target)
    rows, distance = _indexed(low, target, out.shape, indices, values.shape)
    inputs, _ = low.in_common_loops([low.views[values]], [rows.modes, distance.modes])
    low.add("scatter", "add", [*inputs, distance], [rows], after=[cleared])
    return target
