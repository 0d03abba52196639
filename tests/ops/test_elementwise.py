"""Elementwise and special functions at awkward points."""

import math
from math import inf, nan, pi

import numpy as np
import pytest
import scipy.special

import gradmaker as gm
from gradmaker import special

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

in_each_precision = pytest.mark.parametrize(
    ("dtype", "huge", "rtol"),
    [(np.float32, 1e30, 1e-5), (np.float64, 1e200, 1e-12)],
    ids=["single", "double"],
)


def derivative(function, *argnums):
    """The derivative of an elementwise function in each of these arguments in turn."""
    for argnum in argnums:
        function = gm.grad(lambda *xs, function=function: function(*xs).sum(), argnum)
    return function


def at(function, *points, dtype=np.float64):
    return function(*[gm.tensor(np.array(x, dtype)) for x in points]).numpy()


def assert_identical(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


def far_and_near(huge):
    """For each function: which argument varies, the point, and the slope there."""
    tiny = 1 / huge
    return [
        (gm.atan, 0, [tiny], 1),
        (gm.atan, 0, [huge], 0),
        (gm.atan, 0, [inf], 0),
        (gm.asinh, 0, [-huge], tiny),
        (gm.asinh, 0, [tiny], 1),
        (gm.acosh, 0, [huge], tiny),
        (gm.hypot, 0, [3 * huge, 4 * huge], 0.6),
        (gm.hypot, 1, [3 * tiny, -4 * tiny], -0.8),
        (gm.hypot, 0, [inf, 1], 1),
        (gm.hypot, 0, [0, 0], 0),
        (gm.atan2, 0, [3 * huge, 4 * huge], 0.16 * tiny),
        (gm.atan2, 1, [3 * tiny, 4 * tiny], -0.12 * huge),
        (gm.atan2, 1, [0, 0], 0),
        (gm.divide, 1, [huge, huge], -tiny),
        (gm.divide, 1, [tiny, tiny], -huge),
        (gm.logaddexp, 0, [huge, huge], 0.5),
        (gm.logaddexp, 1, [inf, inf], 0.5),
        (gm.logaddexp, 0, [-inf, -inf], 0),
        (gm.logaddexp, 0, [0, -inf], 1),
        (gm.logaddexp2, 0, [huge, huge], 0.5),
        (gm.logaddexp2, 1, [-inf, -inf], 0),
        (gm.asin, 0, [1 - 2**-24], (2**-23 - 2**-48) ** -0.5),
        (gm.atanh, 0, [2**-24 - 1], 1 / (2**-23 - 2**-48)),
        (gm.acos, 0, [1], -inf),
        (gm.sinc, 0, [tiny], -(pi**2) / 3 * tiny),
        (gm.fmod, 1, [1, inf], 0),
        (gm.copysign, 0, [2, -0.0], -1),
        (gm.fmax, 0, [1, nan], 1),
        (gm.fmax, 1, [1, nan], 0),
        (gm.fmin, 1, [2, 2], 0.5),
        (gm.heaviside, 0, [0, 0.5], 0),
        (gm.heaviside, 1, [0, 0.5], 1),
        (gm.nan_to_num, 0, [nan], 0),
        (lambda x: gm.modf(x)[0], 0, [-2], 1),
        (special.xlogy, 0, [0, 2], math.log(2)),
        (special.xlogy, 0, [0, 0], 0),
        (special.xlogy, 1, [0, 0], 0),
        (special.xlog1py, 1, [0, -1], 0),
        (special.entr, 0, [0], 0),
        (special.rel_entr, 0, [tiny, huge], 1 - 2 * math.log(huge)),
        (special.rel_entr, 1, [0, 0], 0),
        (special.log_ndtr, 0, [-40], 40.02496884720726),
        (special.log_ndtr, 0, [-huge], huge),
        (special.log_ndtr, 0, [huge], 0),
        (special.log_expit, 0, [-huge], 1),
        (special.erfcx, 0, [1e15], -1e-30 / math.sqrt(pi)),
        (special.betaln, 0, [huge, 2], -2 * tiny),
        (special.i0e, 0, [-1e16], 0.5e-24 / math.sqrt(2 * pi)),
        (special.i1e, 0, [-1e16], -0.5e-24 / math.sqrt(2 * pi)),
        (special.i1, 0, [0], 0.5),
        (special.i1, 0, [1000], inf),
    ]


@in_each_precision
def test_slopes_at_the_edges(dtype, huge, rtol, run):
    cases = far_and_near(huge)
    points = [[gm.tensor(dtype(x), dtype=dtype) for x in point] for _, _, point, _ in cases]
    slopes = run(lambda points: [derivative(f, i)(*xs) for (f, i, _, _), xs in zip(cases, points)])(points)
    for slope, (function, _, point, expected) in zip(slopes, cases, strict=True):
        np.testing.assert_allclose(slope.item(), expected, rtol, err_msg=f"{function} at {point}")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_slopes_at_the_ends_of_the_range(dtype):
    info = np.finfo(dtype)
    for size in (info.max, info.smallest_subnormal):
        assert at(derivative(gm.hypot, 0), size, size, dtype=dtype) == pytest.approx(0.5**0.5)
    x = 4 * math.sqrt(info.max)
    np.testing.assert_allclose(at(derivative(gm.atan, 0), x, dtype=dtype), 1 / x / x, 1e-4)
    np.testing.assert_allclose(at(derivative(gm.log10, 0), info.max, dtype=dtype), 0.434294 / info.max, 1e-4)


@pytest.mark.parametrize(
    ("function", "argnums", "point", "expected"),
    [
        (gm.sinc, [0, 0], [0], -(pi**2) / 3),
        (gm.sinc, [0, 0], [1e-9], -(pi**2) / 3),
        (gm.sinc, [0, 0, 0], [0], 0),
        (gm.sinc, [0, 0, 0, 0], [0], pi**4 / 5),
        (gm.asin, [0, 0], [1e-200], 1e-200),
        (gm.atan, [0, 0], [1e100], -2e-300),
        (gm.hypot, [0, 0], [1, 1e-100], 1e-200),
        (gm.hypot, [0, 1], [0, 0], 0),
        (gm.logaddexp, [0, 1], [1e300, 1e300], -0.25),
        (gm.logaddexp, [0, 1], [-inf, -inf], 0),
        (special.softplus, [0, 0], [100], math.exp(-100)),
        (special.xlogy, [0, 1], [0, 4], 0.25),
        (special.xlogy, [1, 0], [0, 4], 0.25),
        (special.log_ndtr, [0, 0], [-1e200], -1),
        (special.log_ndtr, [0, 0], [30], -30 * math.exp(-450) / math.sqrt(2 * pi)),
        (special.erfcx, [0, 0], [1e50], 2e-150 / math.sqrt(pi)),
        (special.betaln, [0, 0], [1e100, 2], 2e-200),
        (special.i0, [0, 0, 0, 0], [0], 3 / 8),
        (special.i1e, [0, 0, 0], [1e-30], 15 / 8),
    ],
)
def test_higher_derivatives_at_the_edges(function, argnums, point, expected):
    np.testing.assert_allclose(at(derivative(function, *argnums), *point), expected, 1e-12)


@pytest.mark.parametrize(
    ("function", "seam"),
    [
        (gm.sinc, 1 / pi),
        (special.erfcx, 4),
        (special.log_ndtr, 0),
        (special.i1, 1),
        (special.i0e, 30),
        (special.i1e, -30),
        (lambda a: special.betaln(a, 3.0), 200),
    ],
)
def test_formulas_agree_where_they_meet(function, seam):
    for argnums in ([0], [0, 0]):
        left, right = at(derivative(function, *argnums), [seam - 1e-13, seam + 1e-13])
        np.testing.assert_allclose(left, right, 1e-10)


@in_each_precision
def test_complex_slopes_far_and_near(dtype, huge, rtol):
    kind = np.result_type(dtype, 1j)
    z = np.array([3 + 4j]) * [huge, 1 / huge, 0]
    np.testing.assert_allclose(at(derivative(gm.abs, 0), z, dtype=kind), [0.6 + 0.8j, 0.6 + 0.8j, 0], rtol)
    turning = (-0.16 + 0.12j) * np.array([1 / huge, huge, 0])
    np.testing.assert_allclose(at(derivative(gm.angle, 0), z, dtype=kind), turning, rtol)
    slope = at(derivative(lambda z: gm.real(gm.asinh(z)), 0), z[0], dtype=kind)
    np.testing.assert_allclose(slope, np.conj(1 / z[0]), rtol)


@pytest.mark.parametrize("name", ["asin", "acos", "acosh", "atanh", "atan", "asinh"])
def test_slopes_on_a_branch_cut_are_those_of_its_side(name):
    cut = [(a, b) for a in (2.0, -2.0) for b in (0.0, -0.0)]
    z = np.array([complex(*(point[::-1] if name in ("atan", "asinh") else point)) for point in cut])
    beside = z + 1e-9 * (np.copysign(1, z.real) + 1j * np.copysign(1, z.imag))
    slope = derivative(lambda z: gm.real(getattr(gm, name)(z)), 0)
    np.testing.assert_allclose(at(slope, z, dtype=complex), at(slope, beside, dtype=complex), 1e-6)


def test_complex_expm1_and_log1p_are_accurate_near_zero_and_right_at_infinity():
    for function in (gm.expm1, gm.log1p):
        np.testing.assert_allclose(at(function, 1e-20 + 2e-20j, dtype=complex), 1e-20 + 2e-20j, 1e-15)
    z = [complex(inf, 0), complex(-inf, inf), complex(-inf, nan)]
    assert at(gm.expm1, z, dtype=complex).tolist() == [inf, -1, -1]


VALUES = np.array([0.0, -0.0, 0.5, -0.5, 1.5, -2.5, 3.0, inf, -inf, nan])


@pytest.mark.parametrize("name", ["ceil", "trunc", "fix", "rint", "round", "signbit", "fabs", "nan_to_num"])
def test_special_values_of_one_argument(name, run):
    assert_identical(at(run(getattr(gm, name)), VALUES), getattr(np, name)(VALUES))


@pytest.mark.parametrize("name", ["copysign", "nextafter", "fmod", "heaviside", "isclose"])
def test_special_values_of_two_arguments(name, run):
    x, y = VALUES[:, None], VALUES
    assert_identical(at(run(getattr(gm, name)), x, y), getattr(np, name)(x, y))


@pytest.mark.parametrize("name", ["xlogy", "xlog1py", "rel_entr", "entr", "log_expit", "ndtr"])
def test_special_values_are_scipys(name, run):
    theirs = getattr(scipy.special, name)
    points = [VALUES, np.append(VALUES, -1)[:, None]][: theirs.nin]
    np.testing.assert_allclose(at(run(getattr(special, name)), *points), theirs(*points), 1e-14)


def test_the_slope_of_digamma_on_both_sides_of_zero(run):
    x = [-100.25, -2.5, -1, -1e-9, 0, 1e-9, 0.5, 7, 1e200, inf, nan]
    np.testing.assert_allclose(
        at(run(derivative(special.digamma, 0)), x), scipy.special.polygamma(1, x), 1e-14
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_dropped_nan_spreads_nothing_in_a_long_array(dtype):
    slope = derivative(lambda x: gm.where(x > 0, gm.sqrt(x), 0), 0)
    assert at(slope, [4] * 20_000 + [-1], dtype=dtype)[-2:].tolist() == [0.25, 0]


def test_modf_keeps_signs():
    assert_identical(at(lambda x: gm.stack(gm.modf(x)), VALUES), np.modf(VALUES))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_nextafter_steps_in_the_dtype_itself(dtype, run):
    x = gm.tensor([1.0, 3.0], dtype=dtype)
    bits = f"i{x.dtype.itemsize}"
    assert (run(lambda x: gm.nextafter(x, 2))(x).numpy().view(bits) - x.numpy().view(bits)).tolist() == [
        1,
        -1,
    ]


def test_round_to_more_places_than_a_number_has():
    x = [1e308, -1.25, inf]
    assert at(lambda x: gm.round(x, 1), x).tolist() == [1e308, -1.2, inf]
    assert at(lambda x: gm.round(x, 400), x).tolist() == x
    assert_identical(at(lambda x: gm.round(x, -400), x), [0.0, -0.0, inf])
    assert at(lambda z: gm.round(z, 1), complex(1.5, inf), dtype=complex) == complex(1.5, inf)


def test_ldexp_and_float_power_round_nothing_on_the_way():
    assert at(lambda x: gm.ldexp(x, 2000), 2.0**-1000) == 2.0**1000
    assert gm.ldexp(gm.ones(2), gm.tensor([2**40, -(2**40)])).tolist() == [inf, 0]
    assert gm.float_power(0.1, 1).item() == gm.float_power([0.1], [1]).item() == 0.1


def test_closeness():
    assert not gm.isclose(gm.tensor(127, dtype=gm.int8), gm.tensor(-128, dtype=gm.int8), atol=2)
    assert gm.allclose(np.array([0.1, nan]), [0.1, nan], rtol=0, atol=0, equal_nan=True)
    assert gm.array_equal(np.array([0.1, nan]), [0.1, nan], equal_nan=True)
    assert not gm.array_equal([nan], [nan])


def test_nan_to_num_replaces_each_part_and_can_assign():
    assert gm.nan_to_num(gm.tensor([complex(nan, inf)]), posinf=5).tolist() == [5j]
    x = gm.tensor([nan, -inf], dtype=gm.float16)
    assert gm.nan_to_num(x, copy=False) is x and x.tolist() == [0, -65504]


def test_select_keeps_the_precision_of_numbers():
    x = gm.tensor([1.0, 2.0], dtype=gm.float64)
    assert gm.select([x > 5, x > 1], [x, 0.1], 0.2).tolist() == [0.2, 0.1]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: gm.ldexp(1.0, 0.5), TypeError, "integer exponents"),
        (lambda: special.polygamma(gm.ones(2), 1), TypeError, "order n first"),
        (lambda: special.polygamma(-1, 1.0), ValueError, "0 or more"),
        (lambda: gm.select([True], [1, 2]), ValueError, "a choice for each condition"),
        (lambda: gm.select([gm.ones(2)], [1]), TypeError, "boolean conditions"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()
