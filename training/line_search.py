"""A step length that meets the strong Wolfe conditions: bracket it, then narrow the bracket by cubics."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from gradmaker.autograd import Tensor

DECREASE, CURVATURE = 1e-4, 0.9
"""The loss must fall by this share of what the first slope promises, and the slope must shrink to this."""


class Point(NamedTuple):
    """What is known at a distance `t` along the line."""

    t: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Point, b: Point, low: float, high: float) -> float:
    """Where the cubic through two points is least, within bounds, or their middle if it has no minimum."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        t = b.t - (b.t - a.t) * ((b.slope + root - bend) / (b.slope - a.slope + 2 * root))
    except (ValueError, ZeroDivisionError):
        t = math.nan
    return (low + high) / 2 if math.isnan(t) else min(max(t, low), high)


def strong_wolfe(at: Callable[[float], Point], start: Point, t: float, budget: int, finest: float) -> Point:
    """The best point found, trying `t` first and `budget` more at most, and none closer than `finest`."""

    def falls(point: Point) -> bool:  # false for NaN, which thus counts as too far
        return point.loss <= start.loss + DECREASE * point.t * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -CURVATURE * start.slope

    def best_first(a: Point, b: Point) -> tuple[Point, Point]:
        return (b, a) if b.loss < a.loss else (a, b)

    before, new, tries = start, at(t), 0
    while tries < budget and falls(new) and not (tries > 1 and new.loss >= before.loss):
        if is_flat(new):
            return new
        if new.slope >= 0:
            break
        further = _cubic_minimum(before, new, new.t + 0.01 * (new.t - before.t), 10 * new.t)
        before, new, tries = new, at(further), tries + 1
    best, other = best_first(start if tries >= budget else before, new)
    was_near_end = False
    while tries < budget and abs(other.t - best.t) >= finest:
        low, high = sorted((best.t, other.t))
        t, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        is_near_end = min(high - t, t - low) < margin
        if is_near_end and (was_near_end or not low < t < high):  # the bracket would hardly shrink
            t, is_near_end = high - margin if high - t < t - low else low + margin, False
        new, tries, was_near_end = at(t), tries + 1, is_near_end
        if not falls(new) or new.loss >= best.loss:
            best, other = best_first(best, new)
        elif is_flat(new):
            return new
        else:
            best, other = new, best if new.slope * (other.t - best.t) >= 0 else other
    return best
