"""The kernels that only large inputs reach, at the values that are awkward for them."""

import numpy as np
import pytest
import scipy.special

import gradmaker as gm
from gradmaker.compiler.pipeline import compilations

AWKWARD = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def with_ties(shape, dtype, extras=()):
    rng = np.random.default_rng(0)
    x = rng.choice([*range(-9, 9), *extras], shape).astype(dtype)
    x[0] = rng.permutation(shape[-1])
    return x


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("shape", [(20, 130), (3, 50, 16), (2, 1500)])
def test_argsort_keeps_ties_in_order(shape, dtype):
    x = with_ties(shape, dtype, AWKWARD * (dtype != "int64"))
    for array in (x, x[1].ravel().repeat(20)):
        assert gm.argsort(array).tolist() == np.argsort(array, kind="stable").tolist()


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("filler", [None, *AWKWARD])
def test_topk_takes_each_element_once(filler, largest):
    x = with_ties((4, 300), "float32")
    x[1, 1:] = x[1, 1:] if filler is None else filler
    values, indices = gm.topk(x, 3, largest=largest)
    np.testing.assert_array_equal(values.numpy(), np.sort(x)[:, :: -1 if largest else 1][:, :3])
    assert all(len(set(row)) == 3 for row in indices.tolist())


@pytest.mark.parametrize("shape", [(1100, 130), (2, 150, 61), (300, 1)])
def test_running_results_of_many_rows_are_numpys(shape):
    x = np.random.default_rng(0).uniform(0.5, 1.5, shape).astype("float32")
    np.testing.assert_array_equal(gm.cumsum(x, -1).numpy(), x.cumsum(-1), strict=True)
    np.testing.assert_array_equal(gm.cumprod(x, -1).numpy(), x.cumprod(-1), strict=True)


def test_few_rows_of_a_16_bit_table_are_summed_in_float32():
    table = gm.ones((3000, 4), dtype=gm.bfloat16, requires_grad=True)
    table[gm.tensor([[2999] * 150, [-1] * 150, [7] * 150])].sum().backward()
    expected = np.zeros((3000, 4))
    expected[-1], expected[7] = 300, 150  # one at a time, bfloat16 would stall at 256
    assert table.grad.dtype == gm.bfloat16 and table.grad.tolist() == expected.tolist()


@pytest.mark.parametrize("shape", [(64, 700), (40, 1024), (3, 5, 2100), (1, 1_000_003)])
def test_long_sums_do_not_drift(shape):
    x = np.full(shape, 0.1, "float32")
    for axis in (-1, tuple(range(1, x.ndim)), None):
        expected = x.sum(axis, "float64", keepdims=True).astype("float32")
        np.testing.assert_allclose(gm.sum(x, axis, keepdims=True).numpy(), expected, 2e-6, strict=True)
        norms = gm.linalg.vector_norm(x, axis=axis, keepdims=True)
        np.testing.assert_allclose(norms.numpy(), np.sqrt(expected / 10), 2e-6, strict=True)


@pytest.mark.parametrize("name", ["gammaln", "digamma"])
def test_the_series_for_gamma_are_accurate_at_roots_poles_and_extremes(name):
    roots = np.float32([1, 2, 1.4616321, -0.504083, -1.5734985, -2.4570248, -2.7476826, -3.1435809, -1, -3])
    near = (roots.view("int32")[:, None] + np.arange(-50, 50, dtype="int32")).view("float32")
    sizes = np.geomspace(1e-44, 3e38, 4000)
    x = np.concatenate([near.ravel(), sizes, -sizes, np.linspace(-40, 40, 8001), AWKWARD]).astype("float32")
    with np.errstate(over="ignore"):
        expected = getattr(scipy.special, name)(x.astype("float64")).astype("float32")
    np.testing.assert_allclose(getattr(gm.special, name)(x).numpy(), expected, 4 * 2.0**-24, strict=True)


@pytest.mark.parametrize("condition", [0, 1, 2, -1, 0.5])
def test_a_number_as_the_condition_of_where_counts_by_its_truth(condition):
    x = gm.full(600, 3.0)
    assert gm.where(condition, x, 0).tolist() == [3 if condition else 0] * 600
    assert gm.where(condition, 0, x).tolist() == [0 if condition else 3] * 600


def test_running_sums_of_new_shapes_stop_compiling():
    def run(more):
        x, before = np.random.default_rng(0).integers(9, size=(577 + more, 481 + more)), compilations.count
        assert np.array_equal(gm.cumsum(gm.tensor(x, gm.float32), axis=1).numpy(), x.cumsum(1))
        return compilations.count - before

    run(0)
    assert [run(more) for more in (1, 7, 31)] == [0, 0, 0]


@pytest.mark.parametrize("dtype", [gm.float16, gm.bfloat16])
@pytest.mark.parametrize(("name", "axis"), [("sum", 0), ("mean", None), ("max", 1), ("min", 0)])
def test_a_large_reduction_of_16_bit_floats_is_rounded_once(name, axis, dtype):
    x = gm.tensor(np.random.default_rng(0).integers(-3, 9, (400, 700)), dtype)
    wide = getattr(x.astype(gm.float32), name)(axis=axis)
    np.testing.assert_array_equal(
        getattr(x, name)(axis=axis).numpy(), wide.astype(dtype).numpy(), strict=True
    )


@pytest.mark.parametrize("shape", [(700,), (400, 1), ()])
def test_a_large_16_bit_gradient_is_unbroadcast_in_float32(shape):
    bias = gm.zeros(shape, gm.bfloat16, requires_grad=True)
    bias.grad_dtype = gm.float32
    (gm.ones((400, 700), gm.bfloat16) + bias).backward(gm.full((400, 700), 3, gm.bfloat16))
    assert bias.grad.tolist() == np.full(shape, 3 * 400 * 700 / bias.size).tolist()


@pytest.mark.parametrize("length", [33, 255, 700])
def test_products_of_long_rows_are_numpys(length):
    x = np.random.default_rng(0).uniform(0.9, 1.1, (300, length)).astype("float32")
    np.testing.assert_allclose(gm.prod(x, 1).numpy(), x.prod(1), 1e-5, strict=True)
    np.testing.assert_allclose(gm.grad(lambda x: x.prod(1).sum())(x).numpy(), x.prod(1)[:, None] / x, 1e-5)
    x[0, :2] = x[0, length // 2 :][:2] = 1e30, 1e-30  # in range only if taken in order
    np.testing.assert_allclose(gm.prod(x, 1).numpy(), x.prod(1), 1e-5, strict=True)


def test_a_loop_over_part_of_a_transposed_array_keeps_each_element_in_place():
    x = np.random.default_rng(0).normal(size=(50, 40, 30)).astype("float32")
    part = gm.tensor(x).transpose((2, 0, 1))[1:, ::-1, :-3]
    wanted = x.transpose(2, 0, 1)[1:, ::-1, :-3].astype("float16")
    np.testing.assert_array_equal(part.astype(gm.float16).numpy(), wanted, strict=True)


def test_a_large_log_ndtr_and_its_slopes_are_accurate_in_both_tails():
    sizes = np.geomspace(1e-6, 1e18, 1 << 13)
    x = np.concatenate([-sizes, sizes, [0, -25, -np.inf, np.inf, np.nan]]).astype(np.float32)
    function = gm.special.log_ndtr
    for order in range(3):
        with np.errstate(all="ignore"):
            found, wide = (function(gm.tensor(x, dtype)).numpy() for dtype in (gm.float32, gm.float64))
        known = slice(-3 if order else None)
        np.testing.assert_allclose(found[known], wide[known], rtol=3e-7, atol=1e-44)
        function = gm.grad(lambda x, function=function: function(x).sum())
