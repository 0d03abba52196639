"""Distributions over a few outcomes. They work in float32 if their parameters have 16 bits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import dtypes
from gradmaker.nn.distributions.base import Distribution
from gradmaker.ops.arithmetic import clip, log
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.creation import full
from gradmaker.ops.distributions.choosing import categorical
from gradmaker.ops.distributions.request import FINITE, NOT_NEGATIVE, POSITIVE, REAL, Domain, between
from gradmaker.ops.elementary import exp, log1p
from gradmaker.ops.gathering import check_index
from gradmaker.ops.indexing import take_along_axis
from gradmaker.ops.layers.gates import logsigmoid, sigmoid
from gradmaker.ops.layers.softmaxes import log_softmax
from gradmaker.ops.logic import where
from gradmaker.ops.movement import broadcast_to
from gradmaker.ops.random import random


def _either(distribution: Distribution, probs: Any, logits: Any) -> Tensor:
    if (probs is None) == (logits is None):
        raise ValueError(f"{type(distribution).__name__} takes either probs= or logits=, and not both")
    return distribution._floats(probs if logits is None else logits)[0]


def _widened(x: Tensor) -> Tensor:
    return astype(x, dtypes.compute_dtype(x.dtype))


def _inside(probs: Tensor) -> Tensor:
    """Probabilities kept clear of 0 and 1, so that a saturated softmax or sigmoid gives a finite loss."""
    eps = float(np.finfo(probs.dtype).eps)
    return clip(probs, eps, 1 - eps)


def _weighted(p: Tensor, logarithm: Tensor) -> Tensor:
    """`p * logarithm`, where what cannot happen adds 0, to gradients too."""
    return p * where((p == 0) & (logarithm == -math.inf), 0, logarithm)


def _relative_entropy(p: Tensor, log_p: Tensor, log_q: Tensor, q_is_impossible: Tensor) -> Tensor:
    return where(q_is_impossible & (p > 0), math.inf, _weighted(p, log_p) - _weighted(p, log_q))


class Categorical(Distribution):
    """Positions along the last axis of `probs` or `logits`, neither of which need be normalised.

    A logit of `-inf` rules its position out, and leaves the entropy and all gradients finite.

    >>> policy = gm.distributions.Categorical(logits=[[0.0, -gm.inf], [-gm.inf, 5.0]])
    >>> policy.sample().tolist(), policy.log_prob([0, 0]).tolist()
    ([0, 1], [0.0, -inf])
    """

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        given = _widened(_either(self, probs, logits))
        if given.shape[-1:] in ((), (0,)):
            raise ValueError(f"Categorical needs a last axis with the outcomes, and got shape {given.shape}")
        super().__init__(given.shape[:-1], (), validate_args)
        self._has_logits = logits is not None
        if self._has_logits:
            self._require("the greatest logit of each row", detach(given).max(axis=-1), FINITE)
            self._normalised = log_softmax(given)
        else:
            total = given.sum(axis=-1, keepdims=True)
            self._require("probs (scores go in logits=)", given, NOT_NEGATIVE)
            self._require("the sum of each row of probs", total, POSITIVE)
            self._normalised = given / total

    @property
    def logits(self) -> Tensor:
        """The logarithm of each probability."""
        return self._normalised if self._has_logits else log(_inside(self._normalised))

    @property
    def probs(self) -> Tensor:
        """The probability of each position."""
        return exp(self._normalised) if self._has_logits else self._normalised

    @property
    def mode(self) -> Tensor:
        """The likeliest position."""
        position: Tensor = self._normalised.argmax(axis=-1)
        return position

    @property
    def mean(self) -> Tensor:
        """NaN, as in PyTorch: the positions are labels, not amounts."""
        return full(self.batch_shape, math.nan, self._normalised.dtype, self._normalised.device)

    variance = mean

    def _impossible(self) -> Tensor:
        return self._normalised == (-math.inf if self._has_logits else 0)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logits, never = detach(self._normalised), self._impossible()
        if not self._has_logits:
            logits = where(never, -math.inf, log(where(never, 1, logits)))
        return categorical(logits, size=self._draw_shape(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        logits = self.logits
        x = self._value(value, logits)
        index = astype(x, dtypes.int64)
        if x.dtype in dtypes.FLOATS:
            self._require("a value", x, Domain("a whole number", lambda x: x == index))
        index = check_index(index, length=logits.shape[-1], what="a value of Categorical")
        shape = self._broadcast(x.shape, self.batch_shape)
        rows = logits.reshape((1,) * (len(shape) + 1 - logits.ndim) + logits.shape)
        return take_along_axis(rows, broadcast_to(index, shape)[..., None], -1)[..., 0]

    def entropy(self) -> Tensor:
        total: Tensor = -_weighted(self.probs, self.logits).sum(axis=-1)
        return total

    def _divergence(self, other: Categorical) -> Tensor:
        if (ours := self._normalised.shape[-1]) != (theirs := other._normalised.shape[-1]):
            raise ValueError(f"kl_divergence got distributions over {ours} and {theirs} outcomes")
        terms = _relative_entropy(self.probs, self.logits, other.logits, other._impossible())
        total: Tensor = terms.sum(axis=-1)
        return total


class Bernoulli(Distribution):
    """1.0 with probability `probs`, or `sigmoid(logits)`, and otherwise 0.0.

    >>> gm.distributions.Bernoulli([0.0, 1.0]).sample().tolist()
    [0.0, 1.0]
    """

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        self._given, self._has_logits = _either(self, probs, logits), logits is not None
        super().__init__(self._given.shape, (), validate_args)
        what, domain = ("logits", REAL) if self._has_logits else ("probs", between(0, 1))
        self._require(what, self._given, domain)

    @property
    def probs(self) -> Tensor:
        """The probability of 1."""
        return sigmoid(_widened(self._given)) if self._has_logits else _widened(self._given)

    @property
    def logits(self) -> Tensor:
        """The logarithm of the odds of 1."""
        if self._has_logits:
            return _widened(self._given)
        (_, log_no), (_, log_yes) = self._outcomes()
        return log_yes - log_no

    mean = probs

    @property
    def variance(self) -> Tensor:
        (no, _), (yes, _) = self._outcomes()
        return no * yes

    def _outcomes(self) -> list[tuple[Tensor, Tensor]]:
        """The probability and its logarithm, of 0 and of 1."""
        x = _widened(self._given)
        if self._has_logits:
            return [(sigmoid(-x), logsigmoid(-x)), (sigmoid(x), logsigmoid(x))]
        return [(1 - x, log1p(-_inside(x))), (x, log(_inside(x)))]

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs
        return astype(
            random(self._draw_shape(sample_shape), probs.dtype, probs.device) < probs, self._given.dtype
        )

    def log_prob(self, value: Any) -> Tensor:
        (_, log_no), (_, log_yes) = self._outcomes()
        x = astype(self._value(value, log_yes), log_yes.dtype)
        self._require("a value", x, Domain("0 or 1", lambda x: (x == 0) | (x == 1)))
        return _weighted(x, log_yes) + _weighted(1 - x, log_no)

    def entropy(self) -> Tensor:
        no, yes = (-_weighted(p, log_p) for p, log_p in self._outcomes())
        return no + yes

    def _divergence(self, other: Bernoulli) -> Tensor:
        no, yes = (
            _relative_entropy(p, log_p, log_q, log_q == -math.inf if other._has_logits else q == 0)
            for (p, log_p), (q, log_q) in zip(self._outcomes(), other._outcomes())
        )
        return no + yes
