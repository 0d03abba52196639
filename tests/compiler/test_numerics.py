"""Generated code at the edges of each dtype, and what a failed check leaves behind."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.compiler.cpu import calls
from tests.compiler.random_programs import compiling_for, targets
from tests.compiler.random_steps import INTEGERS
from tests.compiler.test_maths import assert_same, pairs, special_values

on_each_target = pytest.mark.parametrize("target", targets(), ids=lambda target: target.cpu)


@contextlib.contextmanager
def all_generated(target=None):
    refusal = mock.patch.object(calls.LibraryCall, "__init__", side_effect=AssertionError("a library call"))
    with compiling_for(target), refusal, np.errstate(all="ignore"):
        yield


def edges(dtype):
    info = np.iinfo(dtype)
    numbers = [info.min, info.min + 1, info.max, -7, -2, -1, 0, 1, 2, 3, info.bits - 1, info.bits, 64, 65]
    return (np.array(numbers, object) % 2**64).astype(np.uint64).astype(dtype)


@on_each_target
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_at_their_limits(dtype, target):
    def everything(xp, x, y):
        return xp.stack([x // y, x % y, xp.fmod(x, y), x << y, x >> y, x ** xp.maximum(y, 0), abs(x), -x])

    x, y = np.meshgrid(*[edges(dtype)] * 2)
    with all_generated(target):
        assert_array_equal(gm.jit(lambda x, y: everything(gm, x, y))(x, y), everything(np, x, y), strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_constant_divisors_and_shifts(dtype):
    def everything(x):
        return [y for n in (0, -1, 1, 7, -128, 127) for y in (x // n, x % n, x << n, x >> n, x ** max(n, 0))]

    with all_generated():
        assert_array_equal(gm.stack(gm.jit(everything)(edges(dtype))), everything(edges(dtype)))


@pytest.mark.parametrize("power", [lambda x, y: x**y, lambda x, y: x**-1, lambda x, y: 2**y])
def test_a_negative_power_of_an_integer_is_refused(power):
    with all_generated(), pytest.raises(ValueError, match="negative integer powers"):
        gm.jit(power)(np.array([2, 1, 3]), np.array([2, -1, 0]))


@on_each_target
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_division_with_a_remainder_is_exact(dtype, target):
    with all_generated(target):
        x, y = pairs(dtype)
        results = gm.jit(lambda x, y: (x // y, x % y, gm.fmod(x, y)))(x, y)
        for actual, expected in zip(results, (x // y, x % y, np.fmod(x, y))):
            assert_same(actual.numpy(), expected)


@on_each_target
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_that_no_integer_holds(dtype, target):
    with all_generated(target):
        sizes = [2.0**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, -0.5, 0, 1)]
        x = np.concatenate([special_values(dtype), sizes, np.negative(sizes), [3e9, 1e19]]).astype(dtype)
        results = gm.jit(lambda x: [x.astype(to) for to in (*INTEGERS, bool)])(x)
        for actual in results:
            # One at a time, because for uint32 NumPy's vector loop disagrees with its scalar one.
            assert actual.tolist() == [number.astype(actual.dtype).item() for number in x], actual.dtype


@on_each_target
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_in_other_dtypes(dtype, target):
    others = (*INTEGERS, bool, np.float16, np.float32, np.float64)
    with all_generated(target):
        for actual in gm.jit(lambda x: [x.astype(to) for to in others])(edges(dtype)):
            assert_array_equal(actual, edges(dtype).astype(actual.dtype))


@pytest.mark.parametrize("shape", [(1,), (2,), (300,), (5, 1), (7, 33), (3, 4, 5)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_a_running_sum_has_the_bits_of_the_eager_one(shape, dtype):
    def sums(x):
        return [gm.cumsum(x, axis) for axis in range(x.ndim)]

    x = gm.tensor((np.random.default_rng(0).standard_normal(shape) * 100).astype(dtype))
    with all_generated():
        assert_array_equal(gm.stack(gm.jit(sums)(x)), gm.stack(sums(x)), strict=True)


def test_the_last_write_wins_without_a_library_call():
    def write(x, places, values):
        x[places] = values

    x = gm.zeros(4)
    with all_generated():
        gm.jit(write)(x, np.array([1, -1, 1, 3]), np.array([1, 2, 3, 4], np.float32))
    assert x.tolist() == [0, 3, 0, 4]


def test_a_refused_value_raises_the_eager_error_without_a_library_call():
    draw = gm.jit(gm.random.geometric)
    with all_generated():
        assert draw(gm.ones(3)).tolist() == [1, 1, 1]
        with pytest.raises(ValueError, match=r"geometric needs p to be .*, got 2\.5"):
            draw(gm.tensor([0.5, 2.5, 3.0]))


def test_a_library_kernel_never_meets_values_that_an_earlier_check_refuses():
    seen = []
    look = gm.autograd.primitive(name="look")(lambda xp, x: seen.append(x.min()) or x)

    def checked(x):
        gm.ops.require(gm.sort(x) > 0, message="not positive")
        return look(x)

    with pytest.raises(ValueError, match="not positive"):
        gm.jit(checked)(-gm.ones(3))
    assert -1 not in seen


def written(x, key, values):
    x = x.clone()
    x[key] = values
    return x


INDEXERS = {
    "rows": lambda x, i: x[i],
    "columns": lambda x, i: x[:, i],
    "pairs": lambda x, i: x[gm.arange(3), i],
    "one": lambda x, i: x[i[1]],
    "take_along_axis": lambda x, i: gm.take_along_axis(x, i[None], 1),
    "embedding": lambda x, i: F.embedding(i, x),
    "cross_entropy": lambda x, i: F.cross_entropy(x[:3], i),
    "one_hot": lambda x, i: F.one_hot(i, 4, x.dtype),
    "scatter_add": lambda x, i: gm.ops.scatter_add(x[:3], i, shape=(4, 4)),
    "write": lambda x, i: written(x, i, x[:3]),
    "write_one": lambda x, i: written(x, i[1], 0.0),
    "empty_rows": lambda x, i: x[:, :0][i],
    "complex": lambda x, i: (x * 1j)[i].imag,
    "scan": lambda x, i: gm.scan(lambda total, j: (total + x[j], None), x[0], i)[0],
    "cond": lambda x, i: gm.cond(i[0] == 0, lambda: x[i], lambda: x[:3]),
    "vmap": lambda x, i: gm.vmap(lambda row, j: row[j])(x[:3], i),
}


@pytest.mark.parametrize("use", ["in the loss", "after the update", "not at all"])
@pytest.mark.parametrize("name", INDEXERS)
def test_a_bad_index_changes_nothing(name, use):
    w = gm.tensor(np.arange(16.0).reshape(4, 4) / 16, requires_grad=True)
    optimizer, indexer = gm.optim.Adam([w], lr=0.1), INDEXERS[name]

    @gm.jit
    def step(i):
        optimizer.zero_grad()
        x = F.dropout(w, 0.25)
        ((x * x).sum() + (indexer(x, i).sum() if use == "in the loss" else 0)).backward()
        optimizer.step()
        picked = indexer(w.detach(), i)
        return picked if use == "after the update" else None

    def state():
        tensors = w, w.grad, gm.random.get_state(), *optimizer.state_dict()["state"][0].values()
        return [gm.asarray(x).tolist() for x in tensors]

    gm.random.seed(0)
    for _ in range(2):
        step(np.array([0, 3, 1]))
    before = state()
    for bad in (4, -5, 2**40, -(2**63)):
        with pytest.raises(IndexError):
            step(np.array([0, bad, 1]))
        assert state() == before
    step(np.array([0, 3, 1]))
    assert state() != before


@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_index_of_any_dtype_is_checked(dtype):
    pick, x = gm.jit(lambda x, i: x[i]), gm.arange(100)
    assert pick(x, np.array([99], dtype)).tolist() == [99]
    with pytest.raises(IndexError):
        pick(x, np.array([np.iinfo(dtype).max if dtype != np.uint64 else 2**63], dtype))


@on_each_target
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("source", ["int16", "int32", "int64", "float32", "float64"])
def test_a_narrowed_tail_leaves_its_neighbours_alone(source, stride, target):
    def fill(x):
        rows = []
        for dtype in (gm.bool, gm.int8, gm.uint16, gm.int32, gm.float16, gm.bfloat16, gm.float32):
            for length in (1, 2, 3, 5, 9, 17, 25, 33):
                rows.append(gm.full(80, 7, dtype))
                rows[-1][2 : 2 + length * stride : stride] = (x[:length] + x[:length]).astype(dtype)
        return rows

    x = gm.arange(40).astype(source)
    with all_generated(target):
        assert [row.tolist() for row in gm.jit(fill)(x)] == [row.tolist() for row in fill(x)]


@pytest.mark.parametrize(
    ("dtype", "top"), [("float64", 40), ("int32", 30), ("uint32", 31), ("int64", 62), ("uint64", 63)]
)
def test_a_cast_to_bfloat16_rounds_once(dtype, top):
    """Just beside a tie, which rounding to float32 first would land on."""
    low, step = 2**top, 2 ** (top - 7)
    given = [low + step // 2 + 1, low + step // 2, low + 3 * step // 2 - 1, low + 3 * step // 2]
    expected = [low + step, low, low + step, low + 2 * step]
    for sign in (1,) if dtype[0] == "u" else (1, -1):
        rounded = gm.jit(lambda x: x.astype(gm.bfloat16))(gm.tensor([sign * x for x in given], dtype))
        assert rounded.tolist() == [sign * x for x in expected]
