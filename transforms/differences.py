"""Compares derivatives with finite differences, and narrows a mismatch down to one element."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import dtypes
from gradmaker.ops.creation import tensor

Vector = np.ndarray[Any, Any]

WHOLE = 256
"""Up to this many numbers in the inputs, or in the results, each is tried alone."""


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
        wide = [x.numpy().astype(complex if x.dtype in dtypes.COMPLEXES else float) for x in tensors]
        return np.concatenate([np.zeros(0), *(x.ravel().view(float) for x in wide)])

    def tensors(self, vector: Vector) -> list[Tensor]:
        """The tensors with these numbers."""
        parts = [vector[a:b].copy() for a, b in self.spans]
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

    def directions(self, fast: bool | None, rng: np.random.Generator) -> Iterator[Vector]:
        """Each unit vector, or one random direction for each tensor."""
        each = self.size <= WHOLE if fast is None else not fast
        for start, end in itertools.pairwise(range(self.size + 1)) if each else self.spans:
            direction = np.zeros(self.size)
            direction[start:end] = (
                1.0 if each else rng.choice([-1, 1], end - start) * rng.uniform(0.5, 1.5, end - start)
            )
            if end > start:
                yield direction


class Mismatch(NamedTuple):
    """A derivative that is wrong, by the positions of its result and its input."""

    result: int
    input: int
    computed: float
    expected: float
    at_kink: bool


class Differences:
    """The slopes of a function from vectors to vectors around one point."""

    def __init__(
        self, function: Callable[[Vector], Vector], point: Vector, precision: float, rtol: float, atol: float
    ) -> None:
        self._function, self._point, self._value = function, point, function(point)
        self._precision, self._rtol, self._atol = precision, rtol, atol
        # Steps in proportion to large elements, and then to small ones, as `log` near 0 needs.
        step, size = precision ** (3 / 8), np.where(np.isfinite(point) & (point != 0), abs(point), 1)
        self._steps = [(step * factor, np.maximum(size, 1)) for factor in (1, 0.01, 30)] + [(step, size)]
        self._steps += [(step, np.ones_like(size))]

    def _sides(self, direction: Vector, step: float) -> tuple[Vector, Vector]:
        """The change in the results up to the point, and from it. One that stays infinite does not change."""
        before, after = (self._function(self._point + sign * step * direction) for sign in (-1, 1))
        pairs = (self._value, before), (after, self._value)
        left, right = (np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, a - b) for a, b in pairs)
        return left, right

    def _disagreement(
        self, weights: Vector, direction: Vector, computed: Callable[[Vector, Vector], Vector]
    ) -> Vector:
        """For each row of weights, whether no step confirms the slope of that sum of results."""
        wrong = np.ones(len(weights), bool)
        magnitude = abs(weights) @ np.where(np.isfinite(self._value), abs(self._value), 0)
        for step, scale in self._steps:
            scaled = direction * scale
            found = computed(weights, scaled)
            first = weighted(weights, sum(self._sides(scaled, step))) / (2 * step)
            error, slack = (
                abs(found - first),
                self._rtol * abs(first) + self._precision * (16 * magnitude / step + 1e3),
            )
            if (wrong & ~(error <= slack)).any():  # a second estimate shows how noisy the function is
                second = weighted(weights, sum(self._sides(scaled, step / 3))) / (2 * step / 3)
                slack += np.minimum(8 * abs(first - second), self._atol)
            wrong &= ~((error <= slack) & np.isfinite(first))
            if not wrong.any():
                break
        return wrong

    def mismatch(
        self, weights: Vector, directions: Iterator[Vector], computed: Callable[[Vector, Vector], Vector]
    ) -> Mismatch | None:
        """The first place where `computed(weights, direction)`, a slope for each row of weights, is wrong."""
        for direction in directions:
            wrong = self._disagreement(weights, direction, computed)
            if not wrong.any():
                continue
            row = weights[wrong][0]
            column = _narrowed(direction, lambda v, row=row: self._disagreement(row[None], v, computed)[0])
            row = _narrowed(row, lambda u, column=column: self._disagreement(u[None], column, computed)[0])
            i, j = int(np.argmax(row != 0)), int(np.argmax(column != 0))
            step = self._steps[0][0] * self._steps[0][1][j]
            left, right = (float(side[i]) / step for side in self._sides(column, step))
            at_kink = abs(left - right) > 0.1 * (abs(left) + abs(right)) + self._precision**0.25
            return Mismatch(i, j, float(computed(row[None], column)[0]), (left + right) / 2, at_kink)
        return None


def weighted(rows: Vector, vector: Any) -> Vector:
    """`rows @ vector`, where a zero on either side drops a NaN on the other."""
    sums: Vector = np.where((rows == 0) | (vector == 0), 0, rows * vector).sum(-1)
    return sums


def _narrowed(vector: Vector, is_wrong: Callable[..., Any]) -> Vector:
    """The unit vector of an element on which a test fails, found by halving."""
    places = np.flatnonzero(vector)
    while len(places) > 1:
        half = np.zeros_like(vector)
        first, second = np.array_split(places, 2)
        half[first] = vector[first]
        places = first if is_wrong(half) else second
    unit = np.zeros_like(vector)
    unit[places] = 1
    return unit
