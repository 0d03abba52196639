"""The ops behind random draws, at a fixed state."""

import functools
import itertools
import math

import numpy as np
import scipy.special
import scipy.stats

import gradmaker as gm
from tests.ops.record import ALL, Data, Record, Sample, always, floating, unary

START = np.array(2**64 - 12345, np.uint64)


def split_mix(start, *, shape):
    """SplitMix64, one draw at a time, in Python's integers."""
    state, draws = int(start), []
    for _ in range(math.prod(shape)):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        draws.append(z ^ z >> 31)
    return np.array(draws, np.uint64).reshape(shape)


def dropout(x, start, *, p, scale):
    return np.where(split_mix(start, shape=x.shape) / 2**64 >= p, x * scale, 0)


def uniform(bits):
    return (int(bits) >> 11 | 1) / 2**53


def tries(bits, count):
    """The uniforms of each try by the element that has these bits."""
    return (map(uniform, split_mix(bits, shape=(i, count))[-1]) for i in itertools.count(1))


def log_gamma_draw(bits, a):
    """Marsaglia and Tsang's method, for one element."""
    d = (a if a >= 1 else a + 1) - 1 / 3
    for radius, turn, height in tries(bits, 3):
        z = math.sqrt(-2 * math.log(radius)) * math.cos(2 * math.pi * turn)
        v = (1 + z / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(height) <= z * z / 2 + d * (1 - v + math.log(v)):
            return math.log(d * v * (1 if a >= 1 else uniform(bits) ** (1 / a)))


@functools.cache
def count_draw(bits, family, *parameters):
    """The ratio of uniforms, for one element, with SciPy's probabilities."""
    law = family(*parameters)
    width = math.sqrt(2 / math.e * (law.var() + 0.5)) + 1.5 - math.sqrt(3 / math.e)
    peak = law.pmf(np.arange(100)).max()
    for u, v in tries(bits, 2):
        k = math.floor(law.mean() + 0.5 + width * (2 * v - 1) / u)
        if u * u * peak <= law.pmf(k):
            return float(k)


def sampler(name, one_draw, *parameters):
    """Rejection is not smooth, so the parameters are fixed here; test_distributions.py has the gradients."""
    arrays = [np.array(x, float) for x in parameters]
    samples = [Sample(split_mix(START, shape=shape), *arrays) for shape in ((2, 3), (), (0, 1))]
    reference = functools.partial(elementwise, one_draw)
    return Record(name, getattr(gm.ops, name), reference, samples, ALL, always(gm.float64))


def elementwise(function, *arrays):
    together = np.broadcast(*arrays)
    return np.reshape([function(*map(np.generic.item, values)) for values in together], together.shape)


def exponential_slope(a, log_x):
    """For `a = 1`, the derivative of the gamma distribution function is an exponential integral."""
    x = np.exp(log_x)
    return (log_x + np.euler_gamma + np.exp(x) * scipy.special.exp1(x)) / x


RECORDS = [
    sampler("log_gamma_draw", log_gamma_draw, [0.3, 1, 7]),
    sampler("poisson_draw", lambda bits, lam: count_draw(bits, scipy.stats.poisson, lam), [0.3, 4, 40]),
    sampler("binomial_draw", lambda bits, *n_p: count_draw(bits, scipy.stats.binom, *n_p), [1, 9, 90], 0.3),
    Record(
        "log_gamma_slope",
        gm.ops.log_gamma_slope,
        exponential_slope,
        [Sample(np.array(1.0), log_x) for log_x in (np.array([-1, 0, 0.5]), np.array(0.0), np.zeros(0))],
        ALL,
        always(gm.float64),
    ),
    Record(
        "require_showing",
        lambda x: gm.ops.require(x == x, x, message="it must be a number"),
        lambda x: x == x,
        unary(),
        ALL,
        always(gm.bool),
    ),
    Record(
        "random_bits",
        gm.ops.random_bits,
        split_mix,
        [Sample(START, shape=shape) for shape in ((3, 19), (), (0, 2))],
        ALL,
        always(gm.uint64),
    ),
    Record(
        "sort_order",
        gm.ops.sort_order,
        lambda keys: np.argsort(keys, kind="stable"),
        [Sample(Data(3, 19)), Sample(Data(0))],
        ALL,
        always(gm.int64),
    ),
    Record(
        "dropout",
        gm.ops.dropout,
        dropout,
        [Sample(Data(*shape), START, p=0.25, scale=4 / 3) for shape in ((3, 19), (), (0, 2), (130, 127))],
        ALL,
        floating,
    ),
]
