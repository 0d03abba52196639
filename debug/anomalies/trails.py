"""Follows one element that is not finite back to the op that made it.

No op has a rule for this. To see which inputs an element depends on, the op is run again with
ordinary numbers in place of some of those that are not finite.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Op
from gradmaker.autograd.mode import using
from gradmaker.autograd.op import Attrs
from gradmaker.debug.anomalies.report import Event, Finding, Phase, Site, Source, call_text
from gradmaker.devices import backend_of, dtypes

Index = tuple[int, ...]

LONGEST = 128
"""The most calls in a trail. Then it is cut short, so that a value carried round a loop keeps no history."""

_ORDINARY = 0.5  # inside the domain of nearly every function


def on_host(x: Any) -> Any:
    """An array as NumPy's. A number or None stays as it is."""
    is_there = isinstance(x, np.ndarray | np.generic) or not hasattr(x, "dtype")
    return x if is_there else backend_of(x).to_host(x)


def not_finite(x: Any) -> Any:
    """Which elements of an operand on the host are NaN or infinite."""
    is_inexact = x.dtype in dtypes.INEXACT if hasattr(x, "dtype") else isinstance(x, float | complex)
    return ~np.isfinite(x) if is_inexact else np.zeros(np.shape(x), bool)


def first_of(mask: Any) -> Index:
    """The index of the first element that is set."""
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))


def _under(index: Index, x: Any) -> Index:
    """The element of `x` that broadcasting puts at `index`."""
    return tuple(i if n > 1 else 0 for i, n in zip(index[len(index) - np.ndim(x) :], np.shape(x)))


def _fits(x: Any, shape: Index) -> bool:
    return np.ndim(x) <= len(shape) and all(n in (1, m) for n, m in zip(np.shape(x)[::-1], shape[::-1]))


def _ordinary(x: Any, mask: Any) -> Any:
    return np.where(mask, x.dtype.type(_ORDINARY), x) if hasattr(x, "dtype") else _ORDINARY


def _plain(x: Any) -> Any:
    """A copy that keeps no trail alive: a Python number, or an array of a dtype that NumPy can print."""
    array = np.asarray(x)
    if array.dtype in dtypes.HALVES:
        array = array.astype(dtypes.float32)
    return array.copy() if array.ndim else array.item()


def is_elementwise(op: Op) -> bool:
    """Whether each element of the result comes from those at the same index."""
    return op.family.pointwise or op.name == "cast"


def named(op: Op, operands: Sequence[Any]) -> dict[str, Any]:
    """The operands of a call by name, without those that are None."""
    names = op.inputs if len(op.inputs) == len(operands) else [f"input {i}" for i in range(len(operands))]
    return {name: x for name, x in zip(names, operands) if x is not None}


class Derivative(NamedTuple):
    """The op whose derivative a call helps to compute."""

    op: str
    phase: Phase
    site: Site | None
    shape: Index | None  # of its result, if it is elementwise
    values: dict[str, Any]  # its inputs or what it saved, and the incoming gradient


class Call(NamedTuple):
    """An op call, with its operands on the host. With no op, a maker has computed something in NumPy."""

    op: Op | None
    operands: Sequence[Any]
    attrs: Attrs
    site: Site
    derivative: Derivative | None


class Trail:
    """A result that is not all finite, and how it came about.

    Its `faulty` elements are those that nobody meant. The others come from a constant such as a mask's
    `-inf`, or from an infinity that an input already had.
    """

    def __init__(
        self, call: Call, parents: Sequence[Trail | None], out: Any, position: int | None, is_excused: bool
    ) -> None:
        self._call, self._parents, self._position = call, parents, position
        self.out = np.array(out)  # a copy, so that the result itself can die
        self.is_forward = call.derivative is None
        self.is_excused: bool = is_excused or any(parent.is_excused for parent in parents if parent)
        self.faulty = np.zeros(self.out.shape, bool) if self.is_excused else self._faulty()
        self._depth: int = 1 + max((parent._depth for parent in parents if parent), default=0)
        self._summary: dict[bool, Finding] = {}
        if self._depth > LONGEST:
            self._cut_short()

    def _cut_short(self) -> None:
        """Let the first faulty element, and the first of the others, answer for all of their kind."""
        kinds = {True: self.faulty, False: not_finite(self.out) & ~self.faulty}
        self._summary = {kind: self.follow(first_of(mask)) for kind, mask in kinds.items() if mask.any()}
        self._call, self._parents, self._depth = self._call._replace(operands=(), derivative=None), (), 0

    def _without(self, masks: Sequence[Any]) -> Any:
        """The result with ordinary numbers where the operands' masks are set, or None if it cannot be had."""
        op, operands, attrs, *_ = self._call
        if not any(map(np.any, masks)):
            return self.out
        if op is None or op.communicates:
            return None
        changed = [_ordinary(x, mask) if mask.any() else x for x, mask in zip(operands, masks)]
        try:
            with using(False), np.errstate(all="ignore"):
                out = op.run(changed, attrs)
        except Exception:  # such as a matrix that is no longer positive definite
            return None
        return on_host(out if self._position is None else out[self._position])

    def _suspects(self) -> tuple[list[Any], list[Any]]:
        """For each operand: which elements are not finite, and which are faulty."""
        operands = self._call.operands
        bad = list(map(not_finite, operands))
        faulty = [
            mask & (parent.faulty if parent else hasattr(x, "dtype") and mask.any() and np.isnan(x))
            for x, mask, parent in zip(operands, bad, self._parents)
        ]
        return bad, faulty

    def _faulty(self) -> Any:
        op, out, (bad, faulty) = self._call.op, self.out, self._suspects()
        if op is not None and op.name == "full":
            return np.zeros(out.shape, bool)
        found = not_finite(out)
        if any((a != b).any() for a, b in zip(bad, faulty)):
            found = found & ~self._deliberate(bad, faulty)
        if op is not None and op.name == "log_softmax":  # which takes `-inf` for a probability of 0
            found = found & ~((out == -np.inf) & (self._call.operands[0] == -np.inf))
        return found

    def _deliberate(self, bad: list[Any], faulty: list[Any]) -> Any:
        """The elements that deliberate ones explain, apart from a NaN that is made of infinities."""
        out, is_nan = self.out, np.isnan(self.out)
        nans = [mask | (x != x) for x, mask in zip(self._call.operands, faulty)]
        clean, meant, infinite = self._without(bad), self._without(faulty), self._without(nans)
        if clean is None or meant is None or infinite is None:
            return ~is_nan & (not any(map(np.any, faulty)))
        return np.isfinite(clean) & np.where(is_nan, np.isnan(meant) & ~np.isnan(infinite), meant == out)

    def _culprit(self, index: Index) -> tuple[int, Index] | None:
        """The operand, and its element, that spoil the result at `index`. None if the op itself does."""
        op, operands, (bad, faulty) = self._call.op, self._call.operands, self._suspects()
        is_pointwise = op is not None and is_elementwise(op)
        if is_pointwise:
            for i, x in enumerate(operands):
                here = np.zeros(np.shape(x), bool)
                here[_under(index, x)] = True
                bad[i] = bad[i] & here
        starts = np.cumsum([0, *map(np.size, bad)])
        if not starts[-1]:
            return None
        is_bad, is_faulty = (np.concatenate(list(map(np.ravel, masks))) for masks in (bad, faulty))
        order = np.concatenate([np.flatnonzero(is_bad & is_faulty), np.flatnonzero(is_bad & ~is_faulty)])

        def is_spoilt_by(count: int) -> bool:
            """Whether the first `count` suspects are enough. If that cannot be tried, any one is."""
            dropped = is_bad.copy()
            dropped[order[:count]] = False
            out = self._without([a.reshape(b.shape) for a, b in zip(np.split(dropped, starts[1:-1]), bad)])
            return count > 0 if out is None else not np.isfinite(out[index])

        if not order.size or (not is_pointwise and is_spoilt_by(0)):
            return None
        count = 1 if is_spoilt_by(1) else bisect_left(range(order.size), True, 2, key=is_spoilt_by)
        flat = order[min(count, order.size) - 1]
        i = int(np.searchsorted(starts, flat, "right")) - 1
        return i, tuple(map(int, np.unravel_index(flat - starts[i], bad[i].shape)))

    def _inputs(self, index: Index) -> dict[str, Any]:
        """The part of each operand that the element at `index` comes from, as far as that is plain."""
        op, operands, attrs, *_ = self._call
        if op is None:
            return {}
        inputs = named(op, operands)
        if is_elementwise(op):
            inputs = {name: np.asarray(x)[_under(index, x)] for name, x in inputs.items()}
        elif op.is_builtin and len(inputs) == 1 and type(axes := attrs.get("axis")) is tuple:
            ((name, x),) = inputs.items()
            kept = [i for axis, i in enumerate(index) if len(index) < x.ndim or axis not in axes]
            if len(kept) + len(axes) == x.ndim:
                inputs = {name: np.moveaxis(x, axes, range(-len(axes), 0))[tuple(kept)]}
        return {name: _plain(x) for name, x in inputs.items()}

    def _event(self, index: Index, path: Sequence[tuple[Trail, Index]]) -> Event:
        """The element at `index`, which the walk has reached by `path`, in the terms of the user's op."""
        op, _, _, site, derivative = self._call
        value, name = _plain(self.out[index]), op.name if op else ""
        if derivative is None:
            return Event(name, "forward", site, index, value, self._inputs(index))
        working = call_text(name, self._inputs(index)) if op else "NumPy"
        steps = [(trail.out.shape, at) for trail, at in path if trail._call.derivative is derivative]
        values, shape = derivative.values, derivative.shape
        # Under `vmap`, the axes of the batch come first.
        alike = [(s, at) for s, at in steps if shape is not None and s[len(s) - len(shape) :] == shape]
        shape, index = alike[-1] if alike else steps[0]
        if alike:
            values = {k: np.asarray(x)[_under(index, x)] for k, x in values.items() if _fits(x, shape)}
        inputs = {name: _plain(x) for name, x in values.items()}
        return Event(derivative.op, derivative.phase, derivative.site, index, value, inputs, working)

    def _given(self, operand: int, index: Index) -> tuple[Source, str]:
        """What an element is that no op in the block made."""
        op, operands, _, _, derivative = self._call
        x = operands[operand]
        value = _plain(np.asarray(x)[index])
        if not hasattr(x, "dtype"):
            return "constant", str(value)
        known = derivative.values if derivative else named(op, operands) if op else {}
        name = next((f"the input `{name}`" for name, y in known.items() if y is x), "an input")
        return "input", f"{value} was already at index {index} in {name} ({x.dtype}, shape {x.shape})"

    def follow(self, index: Index) -> Finding:
        """Where the element at `index` began."""
        trail, path, turned, was_meant = self, [], None, False
        while not trail._summary:
            path.append((trail, index))
            if (culprit := trail._culprit(index)) is None:
                event = trail._event(index, path)
                if event.op == "full":
                    return Finding(event, "constant", str(event.value), turned, was_meant)
                return Finding(event, "op", "", turned, was_meant)
            operand, at = culprit
            parent = trail._parents[operand]
            if np.isnan(trail.out[index]) and not np.isnan(np.asarray(trail._call.operands[operand])[at]):
                turned = trail._event(index, path)
                was_meant = parent is None or not (parent.faulty[at] or parent.is_excused)
            if parent is None:
                return Finding(trail._event(index, path), *trail._given(operand, at), turned, was_meant)
            trail, index = parent, at
        found = trail._summary[bool(trail.faulty[index])]
        return found if turned is None else found._replace(turned=turned, was_meant=was_meant)
