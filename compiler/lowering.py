"""Turns a program of primitives into tasks. Movement becomes views, and what has no rule a library call."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from gradmaker.autograd import Program
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.compiler import products
from gradmaker.compiler.graph import Graph, constant, memory_order
from gradmaker.compiler.modes import Dims, Modes, by_axis, coalesce, count, packed
from gradmaker.compiler.passes.simplify import INDEXING
from gradmaker.compiler.tasks import Buffer, Task, View
from gradmaker.devices import DType
from gradmaker.devices.dtypes import COMPLEXES, bool_, float32, float64, int32, int64, real_dtype
from gradmaker.ops.contraction import labels_of
from gradmaker.ops.cumulative import MANY_ROWS
from gradmaker.ops.movement import Key, end_to_end
from gradmaker.ops.sliding import window_keys

Rule = Callable[["Lowering", Instruction], View]
_RULES: dict[str, Rule] = {}

SHORT_CUMSUM = 4096
"""A running sum of more elements than this repays a library call, unless its rows can fill vectors."""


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
        self.views = {x: self.buffer_for(x, i).whole for i, x in enumerate(program.inputs)}
        self.uses = Counter(
            (x, step.attrs["spec"]) for step in program.ops if step.name == "contract" for x in step.inputs
        )
        self.inputs = [self.views[x].buffer for x in program.inputs]
        self.program = program
        self.starts: list[int] = []  # the first task of each op, and the end of the last op's
        self.last_wait = 0  # the latest task that waits for all before it
        self.places: dict[tuple[View, int], View] = {}
        self.checks: list[Task] = []  # what the next library call waits for, lest it meet refused values

    def run(self, any_layout: bool = False) -> list[tuple[Buffer, Dims]]:
        """Lower every op. Return a buffer of its own for each output, and the order of its axes there."""
        outputs = set(self.program.outputs)
        used = outputs.union(x for step in self.program.ops for x in step.inputs if type(x) is Var)
        for step in self.program.ops:
            self.starts.append(len(self.tasks))
            if step.name in INDEXING and step.outputs[0] not in used and self.is_generated(step):
                for index, length in zip(step.inputs[1:], step.attrs.get("shape", step.inputs[0].shape)):
                    _places(self, index, length)
            elif self.is_generated(step):
                self.views[step.outputs[0]] = _RULES.get(step.name, _elementwise)(self, step)
            else:
                self.library_call(step)
            for x in step.outputs:
                if x in outputs and x.size and not any_layout and x.dtype not in COMPLEXES:
                    self.views[x] = self.contiguous(self.views[x])  # so that later ops share this copy
        self.starts.append(len(self.tasks))
        taken: set[Buffer] = set(self.inputs)
        return [self._result(x, taken, any_layout) for x in self.program.outputs]

    def _result(self, x: Var, taken: set[Buffer], any_layout: bool) -> tuple[Buffer, Dims]:
        view, order = self.views[x], tuple(range(x.ndim))
        if x.size == 0:
            return Buffer(x.dtype, 0), order
        if any_layout and x.dtype not in COMPLEXES:
            order = _axis_order(view, x.shape)
            view = _permuted(self, view, x.shape, order)
        if view != view.buffer.whole or view.buffer in taken or view.buffer.kind != "memory":
            view = self.copy(view)
        taken.add(view.buffer)
        return view.buffer, order

    def buffer_for(self, x: Var, slot: int | None = None) -> Buffer:
        """Room for a value. Complex numbers are stored as floats, with their two parts side by side."""
        return Buffer(real_dtype(x.dtype), x.size << (x.dtype in COMPLEXES), slot=slot)

    def is_generated(self, step: Instruction) -> bool:
        """Whether an op becomes tasks of its own, and not a library call."""
        variables = [x for x in (*step.inputs, *step.outputs) if type(x) is Var]
        if any(0 in x.shape for x in variables):
            return False
        if any(x.dtype in COMPLEXES for x in variables):
            is_part = step.name in ("cast", "imag") and step.outputs[0].dtype == real_dtype(
                variables[0].dtype
            )
            return step.name == "from_parts" or is_part
        if step.name == "cumsum":
            out = step.outputs[0]
            return out.size <= SHORT_CUMSUM or out.size >= MANY_ROWS * out.shape[-1]
        dtype = next((x.dtype for x in reversed(step.inputs) if type(x) is Var), bool_)
        return step.name in _RULES or (step.op.family.pointwise and self.pointwise(step.name, dtype))

    def contract(self, step: Instruction, views: list[View], shape: Dims, rank: int) -> View:
        """The sum of the product of two views of `shape`, over all its axes after the first `rank`.

        This is the CPU's way, which another back end overrides.
        """
        uses = [self.uses[x, step.attrs["spec"]] for x in step.inputs]
        return products.contract(self, views, uses, shape, rank, self.vector_bytes)

    def library_call(self, step: Instruction) -> None:
        """Lower an op that is not generated."""
        variables = [x for x in step.inputs if type(x) is Var]
        inputs = [self.contiguous(self.views[x]) if x.size else Buffer(x.dtype, 0).whole for x in variables]
        self.views.update((x, self.buffer_for(x).whole) for x in step.outputs)
        outputs = [self.views[x] for x in step.outputs]
        task = self.add("library", step.name, inputs, outputs, step, self.checks)
        self.checks = [task] if any(check.kind != "library" for check in self.checks) else self.checks

    def refuse(self, is_bad: View) -> None:
        """Fail if any of these booleans is true, which as an index is out of range for a length of 1."""
        self.map("check_index", [is_bad], bool_, 1)
        self.checks = [*self.checks, self.tasks[-1]]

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
    if step.name == "pow" and dtype.kind == "i":
        low.refuse(low.map("signbit", views[1:], bool_))
    return low.map(step.name, views, out.dtype, step.attrs.get("length"))


def _part(whole: View, imaginary: bool) -> View:
    return View(whole.buffer, coalesce([(whole.buffer.size // 2, 2)]), int(imaginary))


@_rule("cast", "imag")
def _cast(low: Lowering, step: Instruction) -> View:
    (x,) = step.inputs
    if x.dtype in COMPLEXES:
        return _part(low.views[x], step.name == "imag")
    return _elementwise(low, step) if step.name == "cast" else constant(0, x.dtype, x.size)


@_rule("from_parts")
def _from_parts(low: Lowering, step: Instruction) -> View:
    whole = low.buffer_for(step.outputs[0]).whole
    for imaginary, x in zip((False, True), step.inputs):
        low.store(low.views[x], _part(whole, imaginary))
    return whole


@_rule("require")
def _require(low: Lowering, step: Instruction) -> View:
    x = step.inputs[0]
    low.refuse(low.map("equal", [low.views[x], constant(0, x.dtype, x.size)], bool_))
    return low.views[x]


@_rule("full")
def _full(low: Lowering, step: Instruction) -> View:
    return constant(step.attrs["value"], step.attrs["dtype"], step.outputs[0].size)


@_rule("iota")
def _iota(low: Lowering, step: Instruction) -> View:
    return Buffer(step.attrs["dtype"], step.attrs["length"], "iota").whole


def _copy_after(low: Lowering, x: Var, earlier: Sequence[Task]) -> View:
    """A copy that waits, or what is recomputed from it would be done at the start."""
    target = Buffer(x.dtype, x.size).whole.over(x.shape, packed(x.shape, _axis_order(low.views[x], x.shape)))
    low.store(low.views[x], target, after=earlier)
    return target


@_rule("again")
def _again(low: Lowering, step: Instruction) -> View:
    ends = [task for task in low.tasks[low.last_wait :] if not task.output.buffer.readers]
    copied = _copy_after(low, step.inputs[0], ends)
    low.last_wait = len(low.tasks) - 1
    return copied


@_rule("later")
def _later(low: Lowering, step: Instruction) -> View:
    return _copy_after(low, step.inputs[0], low.tasks[-1:])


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
    return low.contract(step, views, tuple(lengths[a] for a in loops), len(out))


def _on_integers(low: Lowering, op: str, x: View, *others: View | int, dtype: DType = int64) -> View:
    views = [y if isinstance(y, View) else constant(y, int64, count(x.modes)) for y in others]
    return low.map(op, [x, *views], dtype)


def _places(low: Lowering, index: Var, length: int) -> View:
    """An index, counted from the start. It is checked once, for a gather and its gradient alike."""
    view = low.views[index]
    if (view, length) not in low.places:
        places = view if index.dtype == int64 else _on_integers(low, "cast", view)
        if view.buffer.kind != "iota" or view.buffer.size > length:
            if index.dtype.kind == "i":
                from_end = _on_integers(low, "less", places, 0, dtype=bool_)
                places = _on_integers(
                    low, "where", from_end, _on_integers(low, "add", places, length), places
                )
            places = low.map("check_index", [places], int64, length)
        low.places[view, length] = places
    return low.places[view, length]


def _indexed(
    low: Lowering, view: View, shape: Dims, indices: Sequence[Var], picked: Dims
) -> tuple[View, View]:
    """With the leading axes indexed: the walk over the others, and the distance to add at each step."""
    view, axes = low.axes(view, shape, range(len(indices)))
    batch = picked[: len(picked) - len(shape) + len(indices)]
    distance = None
    for index, length, axis in zip(indices, shape, axes):
        places = low.broadcast(_places(low, index, length), index.shape, batch)
        term = _on_integers(low, "multiply", places, axis[0][1] if axis else 0)
        distance = term if distance is None else _on_integers(low, "add", distance, term)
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


def _scattered(
    low: Lowering, op: str, start: int, values: View, indices: Sequence[Var], picked: Dims, out: Var
) -> View:
    """A buffer that is `start` everywhere, until `op` combines each value with what is at its indices."""
    target = Buffer(out.dtype, out.size).whole
    cleared = low.store(constant(start, out.dtype, out.size), target)
    rows, distance = _indexed(low, target, out.shape, indices, picked)
    inputs, _ = low.in_common_loops([values], [rows.modes, distance.modes])
    low.add("scatter", op, [*inputs, distance], [rows], after=[cleared])
    return target


@_rule("scatter_add")
def _scatter_add(low: Lowering, step: Instruction) -> View:
    values, *indices = step.inputs
    return _scattered(low, "add", 0, low.views[values], indices, values.shape, step.outputs[0])


@_rule("last_writer")
def _last_writer(low: Lowering, step: Instruction) -> View:
    (targets,) = step.inputs
    positions = Buffer(int64, targets.size, "iota").whole
    return _scattered(low, "maximum", -1, positions, [targets], targets.shape, step.outputs[0])


@_rule("cumsum")
def _cumsum(low: Lowering, step: Instruction) -> View:
    """A scatter takes one step at a time, so in a copy it can add each element to the next."""
    (x,) = step.inputs
    view, length = low.views[x], x.shape[-1]
    if length == 1:
        return view
    is_long = x.dtype == float32 and length > 256  # as in the op's own kernel
    rows, values = x.size // length, low.map("cast", [view], float64) if is_long else view
    # With the rows side by side and a distance in memory, a step adds a vector. With a constant, one element.
    strides, distance = (length, 1), constant(0, int64, 1)
    if rows >= MANY_ROWS:
        strides, distance = (1, rows), low.copy(distance)
    sums = Buffer(values.buffer.dtype, x.size).whole.over((rows, length), strides)
    copied = low.store(values, sums)
    earlier = sums.over((length - 1, rows), strides[::-1])
    inputs = [earlier, distance.along([(x.size - rows, 0)])]
    low.add("scatter", "add", inputs, [earlier._replace(offset=strides[1])], after=[copied])
    return low.map("cast", [sums], float32) if is_long else sums
