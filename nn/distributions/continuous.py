"""Distributions over real numbers. They keep their parameters as given, and so follow a trained one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.nn.distributions.base import Distribution
from gradmaker.ops.arithmetic import log, square
from gradmaker.ops.distributions.continuous import standard_normal
from gradmaker.ops.distributions.request import POSITIVE, REAL, Domain
from gradmaker.ops.logic import where
from gradmaker.ops.movement import broadcast_to
from gradmaker.ops.random import random

_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


class Normal(Distribution):
    """The normal distribution with mean `loc` and standard deviation `scale`, which broadcast.

    >>> normal = gm.distributions.Normal(gm.zeros(3), 1.0)
    >>> normal.rsample((5,)).shape, f"{normal.log_prob(0.0)[0]:.4f}"
    ((5, 3), '-0.9189')
    """

    has_rsample = True

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self._loc, self._scale = self._floats(loc, scale)
        super().__init__(self._broadcast(self._loc.shape, self._scale.shape), (), validate_args)
        self._require("loc", self._loc, REAL)
        self._require("scale", self._scale, POSITIVE)

    @property
    def loc(self) -> Tensor:
        """The mean."""
        return self._in_batch(self._loc)

    @property
    def scale(self) -> Tensor:
        """The standard deviation."""
        return self._in_batch(self._scale)

    mean = mode = loc
    stddev = scale

    @property
    def variance(self) -> Tensor:
        return square(self.scale)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = standard_normal(self._draw_shape(sample_shape), self._loc.dtype, self._loc.device)
        return self._loc + self._scale * noise

    def log_prob(self, value: Any) -> Tensor:
        x = self._value(value, self._loc)
        self._require("a value", x, REAL)
        return -0.5 * square((x - self._loc) / self._scale) - (log(self._scale) + _LOG_ROOT_2PI)

    def entropy(self) -> Tensor:
        return log(self.scale) + (0.5 + _LOG_ROOT_2PI)

    def _divergence(self, other: Normal) -> Tensor:
        ratio, distance = self._scale / other._scale, (self._loc - other._loc) / other._scale
        return 0.5 * (square(ratio) - 1 + square(distance)) - log(ratio)


class Uniform(Distribution):
    """The uniform distribution from `low` to `high`, which broadcast.

    >>> gm.distributions.Uniform(1.0, 4.0).variance.item()
    0.75
    """

    has_rsample = True

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self._low, self._high = self._floats(low, high)
        super().__init__(self._broadcast(self._low.shape, self._high.shape), (), validate_args)
        self._require("high - low", self._width(), POSITIVE)

    def _width(self) -> Tensor:
        return self._high - self._low

    @property
    def low(self) -> Tensor:
        """The lower end."""
        return self._in_batch(self._low)

    @property
    def high(self) -> Tensor:
        """The upper end."""
        return self._in_batch(self._high)

    @property
    def mean(self) -> Tensor:
        return (self._low + self._high) / 2

    @property
    def variance(self) -> Tensor:
        return square(self._width()) / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        share = random(self._draw_shape(sample_shape), self._low.dtype, self._low.device)
        return self._low + share * self._width()

    def log_prob(self, value: Any) -> Tensor:
        x = self._value(value, self._low)
        inside = (x >= self._low) & (x <= self._high)  # with `high`, to which a draw can be rounded
        self._require("a value", broadcast_to(x, inside.shape), Domain("from low to high", lambda _: inside))
        return where(inside, -log(self._width()), -math.inf)

    def entropy(self) -> Tensor:
        return log(self._width())

    def _divergence(self, other: Uniform) -> Tensor:
        is_covered = (other._low <= self._low) & (other._high >= self._high)
        return where(is_covered, log(other._width() / self._width()), math.inf)
