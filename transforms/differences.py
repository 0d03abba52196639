"""Compares derivatives with finite differences, and narrows a mismatch down to one element."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import dtypes
from gradmaker.ops.creation import tensor

Vector = np.ndarray[Any, Any]

Weights = Vector | None
"""A row for each weighted sum of the results that is looked at, or None to look at each result."""


class Space:
    """Tensors of certain types as one real vector, with two numbers for a complex element."""

    def __init__(self, tensors: Sequence[Tensor], names: Sequence[str]) -> None:
        self._tensors, self._names = tensors, names
        sizes = [x.size * (1 + (x.dtype in dtypes.COMPLEXES)) for x in tensors]
        self.spans = list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
        self.size = sum(sizes)

    @staticmethod
    def vector(tensors: Sequence[Tensor]) -> Vector:
        """The numbers of `tensors`."""
        wide = [np.asarray(x.numpy(), complex if x.dtype in dtypes.COMPLEXES else float) for x in tensors]
        return np.concatenate([np.zeros(0), *(x.ravel().view(float) for x in wide)])

    def tensors(self, vector: Vector) -> list[Tensor]:
        """The tensors with these numbers."""
        parts = [vector[a:b] for a, b in self.spans]
        return [
            tensor(
                (part.view(complex) if x.dtype in dtypes.COMPLEXES else part).reshape(x.shape),
                x.dtype,
                x.device,
            )
            for x, part in zip(self._tensors, parts)
        ]

    def describe(self, position: int) -> str:
        """Which element of which tensor a number is."""
        i = next(i for i, (_, end) in enumerate(self.spans) if position < end)
        x, offset, part = self._tensors[i], position - self.spans[i][0], ""
        if x.dtype in dtypes.COMPLEXES:
            offset, part = offset // 2, ("the real part of ", "the imaginary part of ")[offset % 2]
        index = ", ".join(map(str, np.unravel_index(offset, x.shape)))
        return f"{part}{self._names[i]}" + (f", element [{index}]" if x.ndim else "")

    def directions(self, fast: bool, rng: np.random.Generator) -> Iterator[Vector]:
        """One random direction for each tensor, or else each axis, one way or the other."""
        for start, end in self.spans if fast else itertools.pairwise(range(self.size + 1)):
            direction = np.zeros(self.size)
            direction[start:end] = signed(rng, end - start) if fast else (-1) ** end
            if end > start:
                yield direction


def signed(rng: np.random.Generator, size: int) -> Vector:
    """Random numbers of either sign, none of them small."""
    draws = rng.uniform(-1, 1, size)
    return draws + np.copysign(0.5, draws)


def weighted(rows: Weights, vector: Vector) -> Vector:
    """`rows @ vector`, where a zero on either side drops a NaN on the other."""
    if rows is None:
        return vector
    sums: Vector = rows @ vector
    return np.where((rows == 0) | (vector == 0), 0, rows * vector).sum(-1) if np.isnan(sums).any() else sums


class Mismatch(NamedTuple):
    """A derivative that is wrong, by the positions of its result and its input."""

    result: int
    input: int
    computed: float
    expected: float
    at_kink: bool


class Tolerance(NamedTuple):
    """How far a right derivative may be from a finite difference."""

    rtol: float
    atol: float
    precision: float = 0  # the spacing of the narrowest floats that the function computes with
    scale: float = 0  # of its results, beside which a slope may be lost to rounding, as in a steep softmax


class Differences:
    """The slopes of a function from vectors to vectors around one point.

    No one step suits every function, so several are tried. A slope is right if one of them confirms it, or
    if it is within the noise of one and none that is free of noise refutes it.
    """

    def __init__(self, function: Callable[[Vector], Vector], point: Vector, tolerance: Tolerance) -> None:
        self._function, self._point, self._value = function, point, function(point)
        self._precision, self._step = tolerance.precision, tolerance.precision ** (3 / 8)
        self._rtol, self._atol = (max(x, self._precision**0.5) for x in (tolerance.rtol, tolerance.atol))
        self._negligible = tolerance.scale * self._step * self._precision ** (2 / 3)

    def _moves(self, direction: Vector) -> Iterator[Vector]:
        """Steps in proportion to large elements, to small ones as `log` near 0 needs, and to neither."""
        point = self._point
        size = np.where(point == 0, 1, abs(point))
        large = np.maximum(size, 1)
        for scale, factor in (
            (large, 1),
            (large, 1e-2),
            (large, 30),
            (size, 1),
            (1, 1),
            (large, 1e-4),
            (large, 1e3),
        ):
            move = (point + self._step * factor * scale * direction) - point  # exact, once added to the point
            yield np.where(np.isfinite(move), move, 0)

    def _sides(self, move: Vector) -> tuple[Vector, Vector]:
        """The change in the results up to the point, and from it."""
        try:
            before, after = self._function(self._point - move), self._function(self._point + move)
        except (ValueError, ArithmeticError):  # the step left the function's domain, as `cholesky` has one
            before = after = self._value * np.nan
        return self._value - before, after - self._value

    def _spread(self, weights: Weights, move: Vector, left: Vector, right: Vector) -> Vector:
        """How far from a parabola the results are along a move: this measures noise, and kinks."""
        near_left, near_right = self._sides(move / np.pi)  # a ratio that roundings do not happen to have
        odd = (right + left) - (near_right + near_left) * np.pi
        even = (right - left) - (near_right - near_left) * np.pi**2
        return (abs(weighted(weights, odd)) + abs(weighted(weights, even))) / 2

    def _disagreement(
        self, weights: Weights, direction: Vector, computed: Callable[[Weights, Vector], Vector]
    ) -> tuple[int, Vector] | None:
        """A row of weights whose slope is wrong, and the move that shows it best."""
        sizes = abs(self._value) if weights is None else np.hypot.reduce(weights * self._value, axis=1)
        rounding = 8 * self._precision * sizes
        confirmed, plausible, refuted_by = (np.zeros(len(sizes), kind) for kind in (bool, bool, int))
        for i, move in enumerate(self._moves(direction), 1):
            left, right = self._sides(move)
            change = weighted(weights, (left + right) / 2)
            excess = abs(computed(weights, move) - change) - self._rtol * abs(change)
            # A step that is too small to change anything confirms nothing.
            confirmed |= (excess <= 0) & ((change != 0) | (refuted_by == 0))
            if confirmed.all():
                return None
            noise, length = 8 * self._spread(weights, move, left, right), abs(move).max()
            slack = rounding + np.minimum(noise, self._atol * length) + self._precision**0.5 * length
            plausible |= excess <= slack
            is_clear = noise + rounding < 0.01 * abs(change)
            refuted_by[is_clear & ~(excess <= noise + rounding + self._negligible) & (refuted_by == 0)] = i
            wrong = ~confirmed & (~plausible | (refuted_by > 0))
            if not wrong.any():
                return None
        row = int(np.argmax(wrong))
        return row, next(itertools.islice(self._moves(direction), max(refuted_by[row] - 1, 0), None))

    def mismatch(
        self, weights: Weights, directions: Iterator[Vector], computed: Callable[[Weights, Vector], Vector]
    ) -> Mismatch | None:
        """The first place where `computed(weights, move)`, the change that derivatives predict, is wrong."""
        wrong = next(filter(None, (self._disagreement(weights, v, computed) for v in directions)), None)
        if wrong is None:
            return None
        position, move = wrong
        row = np.eye(1, len(self._value), position)[0] if weights is None else weights[position]

        def error(row: Vector, move: Vector, change: Vector | None = None) -> Any:
            change = np.add(*self._sides(move)) / 2 if change is None else change
            return (computed(row[None], move) - weighted(row[None], change))[0]

        row = _narrowed(row, functools.partial(error, move=move, change=np.add(*self._sides(move)) / 2))
        move = _narrowed(move, functools.partial(error, row))
        i, j = int(np.argmax(row != 0)), int(np.argmax(move != 0))
        left, right = self._sides(move)
        found, expected = computed(row[None], move)[0] / row[i], (left[i] + right[i]) / 2
        spread = self._spread(None, move, left, right)[i]
        at_kink = not np.isfinite(spread) or spread > 0.05 * abs(found - expected)
        return Mismatch(i, j, found / move[j] + 0.0, expected / move[j] + 0.0, at_kink)


def _narrowed(vector: Vector, error: Callable[[Vector], float]) -> Vector:
    """`vector` with one element left, which has a large share of a linear `error`. It is found by halving."""

    def part(places: Vector) -> Vector:
        kept = np.zeros_like(vector)
        kept[places] = vector[places]
        return kept

    places, total = np.flatnonzero(vector), error(vector)
    while len(places) > 1:
        first, second = np.array_split(places, 2)
        share = error(part(first))
        in_first = not np.isfinite(share) or abs(share) >= abs(total - share)
        places, total = (first, share) if in_first else (second, total - share)
    return part(places)
