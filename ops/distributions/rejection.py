"""Samplers that try until they accept.

Each element has 64 random bits, which seed a generator of its own. So these ops are pure and elementwise,
and move the counter by a fixed amount however many tries they take.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

import numpy as np

from gradmaker.autograd import Tensor, primitive, zero_maker
from gradmaker.devices import Array, backend_of, dtypes
from gradmaker.ops import batching
from gradmaker.ops.families import Promoting, broadcast_shape
from gradmaker.ops.random import STEP, mix

_doubles = Promoting(
    lambda *operands: (broadcast_shape(*operands), dtypes.float64),
    pointwise=True,
    batch=batching.pointwise,
    accepts=dtypes.DTypes({dtypes.float64}),
)
_sampler = replace(_doubles, keeps=(0,))


def _uniform(bits: Array) -> Array:
    """Floats that are neither 0 nor 1."""
    return ((bits >> 11) | 1).view(dtypes.int64) * 2.0**-53


def _until_accepted(xp: Any, attempt: Callable[..., Any], count: int, bits: Array, *given: Array) -> Array:
    """Repeat `attempt(<count uniforms>, *given)`, which gives values and which to reject, on those left."""
    shape = broadcast_shape(bits, *given)
    states = xp.broadcast_to(bits, shape).ravel()
    rest = [x.ravel() if x.size == 1 else xp.broadcast_to(x, shape).ravel() for x in given]
    out, waiting = xp.empty(states.size), xp.arange(states.size)
    while waiting.size:
        uniforms = [_uniform(mix(states := states + STEP)) for _ in range(count)]
        out[waiting], rejected = attempt(*uniforms, *rest)
        again = xp.flatnonzero(rejected)
        waiting, states, rest = waiting[again], states[again], [x if x.size == 1 else x[again] for x in rest]
    return out.reshape(shape)


@primitive(_sampler)
@np.errstate(all="ignore")
def log_gamma_draw(xp: Any, bits: Array, a: Array) -> Array:
    """The logarithm of a gamma variate of shape `a`, which itself would underflow for small `a`."""

    def attempt(radius: Array, turn: Array, height: Array, d: Array) -> tuple[Array, Array]:
        # Marsaglia and Tsang (2000): the cube of a normal variate.
        z = xp.sqrt(-2 * xp.log(radius)) * xp.cos(2 * math.pi * turn)
        step = z / (3 * xp.sqrt(d))
        cube = 3 * xp.log1p(step)
        return xp.log(d) + cube, (step <= -1) | (xp.log(height) > z * z / 2 + d * (cube - xp.expm1(cube)))

    # That needs a shape of 1 or more. Below it, a variate of shape a + 1 is scaled by u ** (1 / a).
    a = xp.where(a < 0, math.nan, xp.abs(a))
    draws = _until_accepted(xp, attempt, 3, bits, a + (a < 1) - 1 / 3)
    return draws + xp.where(a < 1, xp.log(_uniform(bits)) / a, 0)


@log_gamma_draw.grad_maker
def log_gamma_draw_grad(grad: Tensor, a: Tensor, out: Tensor) -> Any:
    return None, grad * log_gamma_slope(a, out)


@primitive(_doubles)
@np.errstate(all="ignore")
def log_gamma_slope(xp: Any, a: Array, log_x: Array) -> Array:
    """How `log_x` must move with the shape `a` for `x` to stay the same quantile of the gamma distribution.

    It is the distribution function's slope in `a`, over its slope in `log_x`, negated.
    """
    a, log_x = xp.broadcast_arrays(a, log_x)
    # The limit for large `a`, with error 1 / a.
    flat = xp.asarray(1 / (xp.sqrt(a) * xp.exp(log_x / 2))).ravel()
    near = log_x < math.log(2)
    for part, method in ((near, _slope_by_series), (~near & (a < 1e9), _slope_by_quadrature)):
        places = xp.flatnonzero(part)
        flat[places] = method(xp, a.ravel()[places], log_x.ravel()[places])
    return flat.reshape(a.shape)


@log_gamma_slope.grad_maker
def log_gamma_slope_grad(grad: Tensor) -> NoReturn:
    raise NotImplementedError(
        "a draw from gamma, beta, dirichlet, chisquare or standard_t has only a first derivative in its "
        "shape parameter; detach() that parameter to take higher derivatives in the others"
    )


def _slope_by_series(xp: Any, a: Array, log_x: Array) -> Array:
    """The power series of the distribution function, differentiated term by term, for `x` below 2."""
    x, term, gap = xp.exp(log_x), 1 / a, backend_of(a).special("digamma")(a + 1) - log_x
    total = term * gap
    for k in range(1, 22):
        inverse = 1 / (a + k)
        term, gap = term * x * inverse, gap + inverse
        total += term * gap
    return total


@cache
def _gauss_legendre() -> list[list[float]]:
    """Nodes and weights for integrating from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(24)
    return [[(node + 1) / 2, weight / 2] for node, weight in zip(nodes.tolist(), weights.tolist())]


def _slope_by_quadrature(xp: Any, a: Array, log_x: Array) -> Array:
    """The integral of the density's slope in `a` over the nearer tail, in which little cancels."""
    x, score = xp.exp(log_x), log_x - backend_of(a).special("digamma")(a)

    def log_density(v: Array) -> Array:
        """At `log_x + v`, less that at `log_x`."""
        return a * v - x * xp.expm1(v)

    # Stop where the density has fallen by e ** 32: a parabola's estimate, then Newton's method.
    reach = xp.where(x < a, -64, 64) / (xp.abs(x - a) + xp.hypot(x - a, 8 * xp.sqrt(x)))
    for _ in range(3):
        reach -= (log_density(reach) + 32) / (a - x * xp.exp(reach))
    points = ((reach * node, weight) for node, weight in _gauss_legendre())
    return reach * sum(weight * (score + v) * xp.exp(log_density(v)) for v, weight in points)


_STIRLING = [math.lgamma(z) - (z - 0.5) * math.log(z) + z - math.log(2 * math.pi) / 2 for z in range(1, 17)]


def _stirling_error(xp: Any, z: Array) -> Array:
    """What Stirling's formula lacks of `lgamma(z)`, for whole numbers from 1 up."""
    square = 1 / (z * z)
    tabled = xp.asarray(_STIRLING)[xp.minimum(z, 16).astype(dtypes.int64) - 1]
    return xp.where(z <= 16, tabled, (1 / 12 - (1 / 360 - square / 1260) * square) / z)


def _log_rising(xp: Any, z: Array, k: Array) -> Array:
    """`lgamma(z + k) - lgamma(z) - k * log(z)`, whose terms would cancel for large `z`."""
    return (z + k - 0.5) * xp.log1p(k / z) - k + _stirling_error(xp, z + k) - _stirling_error(xp, z)


def _counts(xp: Any, bits: Array, mean: Array, variance: Array, mode: Array, rate: Array, *n: Array) -> Array:
    """Variates for which `k` has weight `rate ** k / k!`, or if there is an `n`, that over `(n - k)!`.

    This is Stadlober's ratio of uniforms (1990), which takes under four tries on average for any mean.
    """

    def attempt(u: Array, v: Array, centre: Array, width: Array, slope: Array, *rooms: Array) -> Any:
        offset = xp.floor(centre + width * (2 * v - 1) / u)
        log_weight, outside = offset * slope, False
        for room, move in zip(rooms, (offset, -offset)):
            beyond = room + move < 1
            log_weight, outside = log_weight - _log_rising(xp, room, move * ~beyond), outside | beyond
        return offset, outside | (2 * xp.log(u) > log_weight)

    width = xp.sqrt((2 * variance + 1) / math.e) + 1.5 - math.sqrt(3 / math.e)
    rooms = [mode + 1, *(trials - mode + 1 for trials in n)]
    slope = xp.log(xp.maximum(rate * (rooms[1] if n else 1) / rooms[0], 1e-300))
    return mode + _until_accepted(xp, attempt, 2, bits, mean - mode + 0.5, width, slope, *rooms)


def _within(xp: Any, x: Array, greatest: float) -> Array:
    """`x`, with 0 for what is out of range. Callers check that; here it would be tried for ever."""
    return xp.where((x >= 0) & (x <= greatest), x, 0)


@primitive(_sampler)
def poisson_draw(xp: Any, bits: Array, lam: Array) -> Array:
    """A Poisson variate of mean `lam`, as a float."""
    lam = _within(xp, lam, 2.0**63)
    return _counts(xp, bits, lam, lam, xp.floor(lam), lam)


@primitive(_sampler)
def binomial_draw(xp: Any, bits: Array, n: Array, p: Array) -> Array:
    """The number of successes in `n` trials of chance `p`, as a float."""
    n, rare = xp.floor(_within(xp, n, 2.0**63)), _within(xp, xp.minimum(p, 1 - p), 0.5)
    count = _counts(xp, bits, n * rare, n * rare * (1 - rare), xp.floor((n + 1) * rare), rare / (1 - rare), n)
    return xp.where(p > 0.5, n - count, count)


poisson_draw.grad_maker(zero_maker)
binomial_draw.grad_maker(zero_maker)
