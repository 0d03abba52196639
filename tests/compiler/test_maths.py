"""The generated elementary functions against NumPy and SciPy, on each feature set that this host can run."""

import ctypes
from functools import cache, reduce

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest
from scipy import special

from gradmaker.compiler.cpu import maths
from gradmaker.compiler.cpu.ir import I64, POINTER, Module, Target, Type
from gradmaker.compiler.cpu.machine import MachineCode, host, target_machine

SSE2 = frozenset({"64bit", "cmov", "cx8", "sse", "sse2"})
AVX2 = SSE2 | {"sse3", "ssse3", "sse4.1", "sse4.2", "crc32", "avx", "avx2", "fma", "f16c"}
AVX512 = AVX2 | {"avx512f", "avx512vl", "avx512dq", "avx512bw"}
X86 = {"x86-64": SSE2, "haswell": AVX2, "skylake-avx512": AVX512}
TARGETS = [Target(host().triple, cpu, needs) for cpu, needs in X86.items() if needs <= host().features]

on_each_target = pytest.mark.parametrize("target", TARGETS or [host()], ids=lambda target: target.cpu)
in_each_precision = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True)
def quiet_references():
    with np.errstate(all="ignore"):
        yield


def erfc(x):
    """SciPy's erfc loses digits as it rounds x**2, so the tail is a continued fraction in the type of `x`."""
    fraction = x
    for k in range(400, 0, -1):
        fraction = x + (k / 2) / fraction
    high = x.astype(np.float32).astype(x.dtype)
    tail = (
        np.exp(-high * high)
        * np.exp((high - x) * (high + x))
        / fraction
        / np.sqrt(np.arccos(x.dtype.type(-1)))
    )
    return np.where((x > 1) & (x < 30), tail, 1 - erf(x))


def erf(x):
    """SciPy has no longdouble erf, so the middle is a series in the type of `x`."""
    series = 1
    for k in range(60, 0, -1):
        series = 1 + series * x * x / (k + 0.5)
    middle = x * (2 * series * np.exp(-x * x) / np.sqrt(np.arccos(x.dtype.type(-1))))
    return np.where(abs(x) < 2, middle, special.erf(x.astype(np.float64)))


ROUNDINGS = ("floor", "ceil", "trunc", "rint")
REFERENCES = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "erf": erf,
    "erfc": erfc,
    **{name: getattr(np, name) for name in ("exp2", "log2", "log10", "tan", "sinh", "cosh", *ROUNDINGS)},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
}
OF_TWO = ("power", "atan2", "hypot", "logaddexp", "fmod")


def build(function, target, *types):
    """A module whose function applies `function` to so many vectors of each input."""

    def kernel(builder, count, output, *inputs):
        def one_vector(i):
            def place(pointer, type):
                return pointer.offset(i, type.lanes * type.bits // 8)

            result = function(*(builder.load(type, place(p, type)) for p, type in zip(inputs, types)))
            builder.store(result, place(output, result.type))

        builder.loop(count, one_vector)

    module = Module(target)
    return module, module.function("kernel", [I64] + [POINTER] * (1 + len(types)), kernel)


def run(function, target, *arrays, lanes=None, dtype=None):
    lanes = lanes or target.vector_bytes // arrays[0].itemsize
    module, name = build(function, target, *(Type(a.dtype.kind, 8 * a.itemsize, lanes) for a in arrays))
    code, count = MachineCode(module), -(-arrays[0].size // lanes)
    inputs = [np.resize(array, count * lanes) for array in arrays]
    output = np.empty(count * lanes, dtype or arrays[0].dtype)
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + len(arrays)))(
        code.address(name)
    )
    kernel(count, *(array.ctypes.data for array in (output, *inputs)))
    return output[: arrays[0].size]


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1,
        2,
        2.5,
        3,
        2 / info.eps - 1,
        info.max,
        np.inf,
        np.nan,
    ]
    return np.array([sign * size for size in sizes for sign in (1, -1)], dtype)


@cache
def arguments(dtype):
    """Every exponent, the ranges where results change, and the neighbours of awkward points."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    anything = np.frombuffer(rng.bytes(4000 * info.bits // 8), dtype)
    exponents = np.repeat(np.arange(info.minexp - info.nmant, info.maxexp), 2)
    binades = np.ldexp(rng.uniform(1, 2, exponents.size) * np.resize([1, -1], exponents.size), exponents)
    ranges = [rng.uniform(-limit, limit, 2000) for limit in (0.1, 1, 3, 10, 30, 110, 760, 1e5, 1e7, 1e10)]
    quarter_turns = np.pi / 2 * np.round(2 ** rng.uniform(0, 34, 500))
    limits = np.log([float(info.max), float(info.tiny), float(info.smallest_subnormal)])
    # The last is the float64 that comes closest to a multiple of pi/2.
    limits = [*limits, *limits / np.log(2), limits[0] + np.log(2), 0.5, 2.0**53]
    awkward = np.array([-1, 0.75, 1, 1.5, *limits, *quarter_turns, 6381956970095103 * 2.0**797], dtype)
    neighbours = [awkward * dtype(1 + steps * info.eps) for steps in range(-2, 3)]
    everything = np.concatenate([special_values(dtype), anything, binades, *ranges, *neighbours], dtype=dtype)
    return rng.permutation(everything)


def widen(x):
    if x.dtype == np.float64 and np.finfo(np.longdouble).bits == 64:
        pytest.skip("no type here is more precise than float64")
    return x.astype(np.float64 if x.dtype == np.float32 else np.longdouble)


@cache
def exact(name, dtype):
    return REFERENCES[name](widen(arguments(dtype)))


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def assert_within(ulps, actual, precise):
    rounded = precise.astype(actual.dtype)
    ordinary = np.isfinite(rounded) & (precise != 0)
    assert_same(actual[~ordinary], rounded[~ordinary])
    errors = abs(actual - precise) / np.spacing(np.nextafter(abs(rounded), 0))
    assert errors[ordinary].max() <= ulps


def test_every_function_has_a_reference():
    exact_already = {
        "sign_bit",
        "with_sign_of",
        *(name for name in maths.__all__ if name.endswith("float16")),
    }
    assert set(maths.__all__) == {*REFERENCES, *OF_TWO, *exact_already}


@on_each_target
@in_each_precision
@pytest.mark.parametrize("name", REFERENCES)
def test_accuracy(name, dtype, target):
    actual = run(getattr(maths, name), target, arguments(dtype))
    assert_within(0 if name in ROUNDINGS else 4, actual, exact(name, dtype))


@on_each_target
@in_each_precision
@pytest.mark.parametrize("name", REFERENCES)
def test_exact_at_zero_and_infinity(name, dtype, target):
    x = np.array([0.0, -0.0, np.inf, -np.inf], dtype)
    assert_same(run(getattr(maths, name), target, x), REFERENCES[name](x.astype(np.float64)).astype(dtype))


@on_each_target
@in_each_precision
def test_power(dtype, target):
    rng, x, info = np.random.default_rng(1), arguments(dtype), np.finfo(dtype)
    reach = 1.2 * np.log(info.max)
    in_range = (rng.uniform(-reach, reach, x.size) / np.log(abs(x))).astype(dtype)
    special_x, special_y = (grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * 2))
    near_one = (
        1 + info.eps * np.round(rng.standard_normal(x.size) * 2 ** rng.uniform(0, 20, x.size))
    ).astype(dtype)
    huge = (rng.uniform(-reach, reach, x.size) / np.log(near_one)).astype(dtype)
    y = np.concatenate([in_range, np.round(in_range), rng.permutation(x), huge, special_y])
    x = np.concatenate([x, x, x, near_one, special_x])
    assert_within(1, run(maths.power, target, x, y), np.power(widen(x), widen(y)))


@cache
def pairs(dtype):
    """Unrelated numbers, numbers of like size, and every pair of special values."""
    rng, x = np.random.default_rng(2), arguments(dtype)
    special_x, special_y = (grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * 2))
    alike = x * rng.uniform(-3, 3, x.size).astype(dtype)
    return np.concatenate([x, x, special_x]), np.concatenate([rng.permutation(x), alike, special_y])


@on_each_target
@in_each_precision
@pytest.mark.parametrize("name", ["atan2", "hypot"])
def test_polar_coordinates(name, dtype, target):
    x, y = pairs(dtype)
    assert_within(4, run(getattr(maths, name), target, x, y), getattr(np, name)(widen(x), widen(y)))


@on_each_target
@in_each_precision
def test_logaddexp(dtype, target):
    x, y = pairs(dtype)
    actual, precise = run(maths.logaddexp, target, x, y), np.logaddexp(widen(x), widen(y))
    larger = np.maximum(x, y)
    cancels = (larger < 0) & (larger > -2)
    assert_within(4, actual[~cancels], precise[~cancels])
    assert (abs(actual - precise) <= 4 * np.spacing(np.maximum(-larger, actual - larger)))[cancels].all()


@on_each_target
@in_each_precision
def test_whole_powers_and_their_logarithms_are_exact(dtype, target):
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    assert_same(run(maths.exp2, target, n.astype(dtype)), np.ldexp(dtype(1), n))
    assert_same(run(maths.log2, target, np.ldexp(dtype(1), n)), n.astype(dtype))
    cases = [(b, k, b**k) for b in range(-300, 300) for k in range(53) if abs(b**k) < 2**info.nmant]
    base, exponent, power = np.array(cases, dtype).T.copy()
    assert_same(run(maths.power, target, base, exponent), power)
    n = np.arange(-30, 31)
    assert_same(run(maths.log10, target, np.array([f"1e{k}" for k in n], dtype)), n.astype(dtype))


@on_each_target
@in_each_precision
@pytest.mark.parametrize("name", [*REFERENCES, *OF_TWO])
def test_lanes_are_independent(name, dtype, target):
    function = getattr(maths, name)
    inputs = arguments(dtype)[:4000].reshape(2, -1)[: 2 if name in OF_TWO else 1]
    alone = run(function, target, *inputs, lanes=1)
    for lanes in (2, 8, 32):
        assert_same(run(function, target, *inputs, lanes=lanes), alone)


@on_each_target
@pytest.mark.parametrize("lanes", [1, 2, 16])
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_halves(half, lanes, target):
    name, stored = np.dtype(half).name, np.arange(2**16).astype(np.uint16)
    values = stored.view(half).astype(np.float32)
    assert_same(run(getattr(maths, f"from_{name}"), target, stored, lanes=lanes, dtype=np.float32), values)

    ties = np.append(values[:-1] / 2 + values[1:] / 2, np.float32(65520))
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    beside_ties = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([values, ties, *beside_ties, nans, arguments(np.float32)])
    rounded = run(getattr(maths, f"to_{name}"), target, x, lanes=lanes, dtype=half)
    assert_same(rounded.astype(np.float32), x.astype(half).astype(np.float32))


@on_each_target
@in_each_precision
def test_live_vectors_survive_a_huge_angle(dtype, target):
    def many_alive(x):
        alive = [x * factor for factor in range(2, 14)]
        return reduce(lambda total, value: total * 0.5 + value, alive, maths.sin(x))

    x = arguments(dtype)
    assert_same(run(many_alive, target, x), run(many_alive, target, x, lanes=1))


def test_sine_and_cosine_share_one_reduction():
    module, _ = build(lambda x: maths.sin(x) * maths.cos(x), host(), Type("f", 32, 8))
    assert str(module).count("branch_weights") == 1


@pytest.mark.parametrize("type", [Type("f", 32), Type("f", 32, 4), Type("f", 64, 2)], ids=str)
def test_compiles_for_arm_without_a_runtime_library(type):
    def everything(x):
        for name in REFERENCES:
            x = getattr(maths, name)(x)
        x = maths.logaddexp(maths.hypot(x, x + 1), maths.atan2(x, x + 1))
        if type.bits == 64:
            return x
        x = maths.from_float16(maths.to_float16(maths.power(x, x)))
        return maths.from_bfloat16(maths.to_bfloat16(x))

    target = Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))
    module, _ = build(everything, target, type)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    assert "\tbl\t__" not in target_machine(target).emit_assembly(parsed)
