"""`detect_anomaly`: notes each result that is not finite, and raises once one turns out to matter."""

from __future__ import annotations

import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn, cast

import numpy as np

from gradmaker.autograd import Composite, Op, Tensor, TraceError
from gradmaker.autograd.level import Level, levels
from gradmaker.autograd.mode import F, Mode, current_mode, switching, using
from gradmaker.autograd.node import Node
from gradmaker.autograd.op import Attrs
from gradmaker.autograd.program import Place
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.tracer import is_tracing
from gradmaker.autograd.tree import flatten
from gradmaker.autograd.var import user_line
from gradmaker.autograd.watcher import Block, Watcher
from gradmaker.debug.anomalies import sites
from gradmaker.debug.anomalies.report import Site, error_for
from gradmaker.debug.anomalies.sites import Marked, array_of, current_site, site_of
from gradmaker.debug.anomalies.trails import Call, Derivative, Trail, first_of, not_finite, on_host
from gradmaker.devices import Array, dtypes
from gradmaker.ops.logic import isfinite
from gradmaker.transforms.lifting import Lifting
from gradmaker.transforms.recomputing import Recorder

_SCALING = "GradScaler.scale"
_KEEPS_STATE = ("gradmaker.nn.", "gradmaker.training.", "gradmaker.ops.layers.normalization")


class _Work(threading.local):
    """On whose behalf ops are being called. Of those that nest, the outermost counts."""

    def __init__(self) -> None:
        self.start: Site | None = None  # the line that started the backward pass
        self.node: Node | None = None  # whose gradient that has in hand
        self.maker: tuple[Node, Any] | None = None  # with its gradient
        self.derivative: Derivative | None = None  # of that maker, once it is needed
        self.tangent: tuple[Op, Sequence[Any], Any] | None = None  # a call's op, inputs and result
        self.is_transposing = False
        self.visited: list[Node] = []
        self.is_scaled = False

    @contextmanager
    def changed(self, **values: Any) -> Iterator[None]:
        """A block in which these attributes have other values."""
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(before)


class _Step:
    """The writes that one run of a line has made to parameters and state, to be kept or undone together."""

    def __init__(self, site: Site | None) -> None:
        self._site = site
        self._targets: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._before: dict[int, tuple[Array, Node | None]] = {}

    def goes_on(self, site: Site, target: Tensor) -> bool:
        """Whether a write belongs with these. In one step nothing is written twice, or thrown away."""
        return (
            site == self._site and id(target) not in self._before and len(self._targets) == len(self._before)
        )

    def add(self, target: Tensor) -> None:
        self._targets[id(target)], self._before[id(target)] = target, (target._data, target._node)

    def undo(self) -> None:
        self._site = None
        for key, target in self._targets.items():
            target._data, target._node = self._before[key]


def _is_finite(array: Any) -> bool:
    if array.dtype not in dtypes.INEXACT:
        return True
    if isinstance(array, np.ndarray):
        return bool(np.isfinite(array).all())
    with using(False):  # so that only the answer leaves the device
        return bool(isfinite(wrap(array)).all())


def _is_overflow(call: Call, out: Any) -> bool:
    """Whether a wider dtype would have kept the result finite, as far as one can tell."""
    op, operands, attrs, *_ = call
    if op is None or not op.family.pointwise:
        return True
    wide = [x.astype(float) if getattr(x, "dtype", None) in dtypes.FLOATS else x for x in operands]
    with using(False), np.errstate(all="ignore"):
        return not (not_finite(on_host(op.run(wide, attrs))) & not_finite(out)).any()


def _is_checkpointed() -> bool:
    """Whether the call came through `checkpoint`, which is there to let its operands go."""
    mode: Mode | None = current_mode()
    while mode is not None and not isinstance(mode.level, Recorder):
        mode = mode.outer
    return mode is not None


class _Detector(Watcher):
    """Lets every call through. It keeps a `Trail` for each result that is not finite, while that lives."""

    def __init__(self, outer: Level | None) -> None:
        super().__init__(outer)
        self._trails: dict[int, tuple[Trail, weakref.ref[Any]]] = {}  # by the identity of the array
        self._unused: dict[Trail, bool] = {}  # the faulty, each with whether it counts once it is thrown away
        self._thrown_away: Trail | None = None  # the first
        self._step = _Step(None)
        self._work = _Work()

    def _trail_of(self, x: Any) -> Trail | None:
        entry = self._trails.get(id(array_of(x)))
        return None if entry is None else entry[0]

    def _keep(self, array: Array, trail: Trail) -> None:
        this, key = weakref.ref(self), id(array)

        def forget(_: object) -> None:
            if (detector := this()) is not None and (entry := detector._trails.pop(key, None)):
                detector._throw_away(entry[0])

        self._trails[key] = trail, weakref.ref(array, forget)

    def _throw_away(self, trail: Trail) -> None:
        if self._unused.pop(trail, False) and self._thrown_away is None:
            self._thrown_away = trail

    def keeps_whole(self, op: Composite, operands: Sequence[Any]) -> bool:
        return (op.is_builtin and self._work.maker is None) or super().keeps_whole(op, operands)

    def apply(self, op: Op, operands: Sequence[Any], attrs: Attrs, recording: bool) -> Any:
        with np.errstate(all="ignore"):  # NumPy would warn of the harmless ones too
            out = super().apply(op, operands, attrs, recording)
            results, site = out if type(out) is tuple else (out,), current_site()
            arrays = [x._data if isinstance(x, Tensor) else x for x in operands]
            fresh = [y._data for y in results if not any(y._data is x for x in arrays)]
            if fresh and self._unused:
                self._use(arrays)
            for position, y in enumerate(results):
                if any(y._data is x for x in fresh) and not _is_finite(y._data):
                    self._note(op, arrays, attrs, site, y._data, position if type(out) is tuple else None)
        for call in {y._node.call for y in results if y._node}:
            if call.op is not None:
                self._mark(call, arrays, site).trails = list(map(self._trail_of, results))
        return out

    def _use(self, arrays: Sequence[Any]) -> None:
        """Whether these matter now depends on what is made of them. A tangent is no use of its value."""
        for trail in map(self._trail_of, arrays):
            if trail in self._unused and not (trail.is_forward and self._work.tangent):
                self._unused.pop(trail, None)

    def _note(
        self, op: Op | None, arrays: Sequence[Any], attrs: Attrs, site: Site, out: Array, position: int | None
    ) -> None:
        call = Call(op, list(map(on_host, arrays)), attrs, site, self._derivative(site))
        parents = list(map(self._trail_of, arrays))
        is_scaled = self._work.is_scaled or site.function == _SCALING
        is_scaled = is_scaled and not any(parent.faulty.any() for parent in parents if parent)
        # A scaler overflows on purpose, and what comes from another process is for that one to explain.
        is_excused = (is_scaled and _is_overflow(call, on_host(out))) or (op is not None and op.communicates)
        trail = Trail(call, parents, on_host(out), position, is_excused)
        self._keep(out, trail)
        if op is not None and trail.faulty.any() and trail.is_forward:  # derivatives count once delivered
            # One part of several, such as a slice, may be thrown away on purpose.
            self._unused[trail] = op.family.computes and position is None

    def _mark(self, call: Node, arrays: Sequence[Any], site: Site) -> Marked:
        """Leave with a node what backward will want to know."""
        call.attrs = mark = Marked(call.attrs)
        mark.site, mark.operands = self._forward_site(site), () if _is_checkpointed() else arrays
        return mark

    def _forward_site(self, site: Site) -> Site:
        """In a maker, and so at any order, the line is still that of the op."""
        return (self._work.maker and site_of(self._work.maker[0])) or site

    def after_record(self, call: Node, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        work, site = self._work, current_site()
        mark = self._mark(call, list(map(array_of, operands)), site)
        if work.is_transposing and work.tangent is None:
            mark.made_for = self._derivative(site)

    def _derivative(self, site: Site) -> Derivative | None:
        """The op whose derivative is being computed, if any is."""
        work = self._work
        if work.tangent is not None:
            return sites.of_tangent(*work.tangent, self._forward_site(site))
        if work.maker is not None:
            work.derivative = work.derivative or sites.of_node(*work.maker)
            return work.derivative
        if (node := work.node) is None or (node.hooks and site != work.start):  # a hook's ops are the user's
            return None
        return Derivative(node.name, "backward", site_of(node) if node.inputs else site, None, {})

    def read(self, place: Place, like: Array) -> Tensor:
        if self._work.maker is not None and not _is_finite(like):  # a user's maker has been through NumPy
            held = [
                x for x in map(array_of, sites.held_by(*self._work.maker).values()) if hasattr(x, "dtype")
            ]
            self._note(None, held, {}, current_site(), like, None)
        return super().read(place, like)

    @contextmanager
    def in_backward(
        self, seeds: Sequence[tuple[Node, Tensor]], found: Mapping[Node, Tensor]
    ) -> Iterator[None]:
        work = self._work
        if work.maker is not None or work.tangent is not None:
            yield
            return
        with work.changed(start=current_site(), node=None, visited=[], is_scaled=False):
            try:
                yield
                self._check_pass(seeds, found)
            finally:
                for node in work.visited:
                    if node.saved is None and type(node.attrs) is Marked:
                        node.attrs.operands = node.attrs.trails = ()

    def before_node(self, node: Node) -> None:
        if self._work.maker is None and self._work.tangent is None:
            self._work.node = node

    def in_maker(self, node: Node, grad: Any) -> Block:
        work, site = self._work, site_of(node)
        if work.maker is not None:
            return nullcontext()
        if work.tangent is None:
            work.visited.append(node)
            work.is_scaled |= site is not None and site.function == _SCALING
        made_for = getattr(node.attrs, "made_for", None) if work.is_transposing else None
        return work.changed(maker=(node, grad), derivative=made_for)

    def in_tangent(self, op: Op, inputs: Sequence[Any], out: Any) -> Block:
        return self._work.changed(tangent=self._work.tangent or (op, inputs, out))

    def in_transpose(self) -> Block:
        return self._work.changed(is_transposing=True)

    def after_jvp(self, tangents: Sequence[Tensor]) -> None:
        if self._work.node is None:  # in a backward pass, they count if they reach a gradient
            trails = filter(None, map(self._trail_of, tangents))
            self._unused |= {trail: True for trail in trails if trail.faulty.any()}

    def _check_pass(self, seeds: Sequence[tuple[Node, Tensor]], found: Mapping[Node, Tensor]) -> None:
        for node, seed in seeds:
            trails = getattr(node.call.attrs, "trails", ())
            if trails and (trail := trails[0 if node.call is node else node.attrs]):
                self._unused.pop(trail, None)
                weights = on_host(array_of(seed))
                counted = weights != 0 if np.shape(weights) == trail.out.shape else True
                is_loss = trail.out.size == 1 and not trail.is_excused
                self._check(trail, "the tensor that backward starts from", is_loss, counted)
        for node, grad in found.items():
            if trail := self._trail_of(grad):
                self._check(trail, f"the gradient of a tensor of shape {node.shape}", not trail.is_excused)

    def values(self, tensor: Tensor, action: str) -> Array:
        if self._work.maker is None:
            self._check(self._trail_of(tensor), action)
        return super().values(tensor, action)

    def before_write(self, target: Tensor, value: Tensor) -> None:
        site, is_parameter = current_site(), target._node is not None and target.is_leaf
        if is_parameter or site.module.startswith(_KEEPS_STATE):
            if not self._step.goes_on(site, target):
                self._step = _Step(site)
            reached = "a parameter" if is_parameter else f"the state of {site.function}"
            try:
                self._check(self._trail_of(value), f"{reached}, of shape {target.shape}", is_parameter)
            except FloatingPointError:
                self._step.undo()
                raise
            self._step.add(target)
        super().before_write(target, value)

    def _check(self, trail: Trail | None, reached: str, is_strict: bool = False, counted: Any = True) -> None:
        """Raise for a faulty element. Where it `is_strict`, a deliberate infinity does harm too."""
        if trail is not None:
            for mask in (trail.faulty & counted, not_finite(trail.out) & counted & is_strict):
                if mask.any():
                    self._raise(trail, mask, reached)

    def _raise(self, trail: Trail, mask: Any, reached: str) -> NoReturn:
        self._unused, self._thrown_away = {}, None  # whoever catches this has heard of them
        with np.errstate(all="ignore"):
            raise error_for(trail.follow(first_of(mask)), reached)

    def check_result(self, result: Any) -> None:
        """Raise if a faulty element is in what a function returns."""
        for leaf in flatten(result)[0]:
            if isinstance(leaf, Tensor):
                self._check(self._trail_of(leaf), "the function's result")

    def check_unused(self) -> None:
        """Raise if a faulty element is in a result that no op has taken, and so none has dropped."""
        for trail in (self._thrown_away, *self._unused):
            self._check(trail, "the end of the block, in a result that no op used")


class detect_anomaly(switching):
    """Raise an `AnomalyError` that names the op and the line that made a NaN or an infinity, if it matters.

    It matters once it reaches a loss, a gradient, a parameter, Python (`.item()`) or the end of the block.
    A mask's `-inf`, and entries that `where` or an index drops, never do. Inside, compiled functions run
    op by op, and everything is several times slower. It is a `with` block or a decorator, for this thread
    or task.

    >>> x = gm.tensor([4.0, 0.0], requires_grad=True)
    >>> try:
    ...     with gm.debug.detect_anomaly():
    ...         gm.sqrt(x).sum().backward()
    ... except gm.debug.AnomalyError as error:
    ...     print(error.op, error.phase, error.index, error.inputs)
    sqrt backward (1,) {'x': 0.0, 'grad': 1.0}
    """

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        if function is not None and not callable(function):
            raise TypeError("detect_anomaly takes no setting; write `with gm.debug.detect_anomaly():`")
        self = super().__new__(cls)
        return self if function is None else self(function)

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        pass

    def changed(self, mode: Mode) -> Mode:
        if is_tracing():
            raise TraceError(
                f"{user_line()}: detect_anomaly needs values, and a function that is being traced has none. "
                "Put the block around the call of the compiled function, or the decorator above @gm.jit"
            )
        around, level = levels(), mode.level
        if any(isinstance(x, _Detector) for x in around):
            return Mode(mode.recording, level, mode.raw, mode.autocast, mode)
        if any(isinstance(x, Lifting) for x in around):  # the elements are outside `vmap` and `jvp`
            detector = around[-1].outer = _Detector(None)
        else:
            detector = level = _Detector(level)
        inside = _Inside(mode.recording, level, mode.raw, mode.autocast, mode)
        inside.detector = detector
        return inside

    def __exit__(self, *raised: object) -> None:
        mode = current_mode()
        super().__exit__()
        if isinstance(mode, _Inside):
            for level in levels():
                if level.outer is mode.detector:
                    level.outer = None
            if raised[0] is None:
                mode.detector.check_unused()

    def __call__(self, function: F) -> F:
        def checked(result: Any) -> Any:
            next(x for x in levels() if isinstance(x, _Detector)).check_result(result)
            return result

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self:
                return checked(await function(*args, **kwargs))

        if inspect.iscoroutinefunction(function):
            return cast(F, functools.wraps(function)(coroutine))
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            return super().__call__(function)
        plain = super().__call__(lambda *args, **kwargs: checked(function(*args, **kwargs)))
        return cast(F, functools.wraps(function, updated=())(plain))


class _Inside(Mode):
    """The mode of the block that a detector belongs to. Blocks inside that one share it."""

    __slots__ = ("detector",)
    detector: _Detector
