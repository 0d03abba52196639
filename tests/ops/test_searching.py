"""Sorting and searching: ties, NaN, results whose shape depends on the data, and errors."""

import math

import numpy as np
import pytest

import gradmaker as gm

inf, nan = math.inf, math.nan
GRID = np.array([[2, 0, nan], [2, 0, nan], [-0.0, 5, 1]], np.float32)
COUNTS = np.array([[3, 1], [0, 3], [3, 1]])


def assert_same(ours, theirs):
    if not isinstance(theirs, tuple):
        ours, theirs = (ours,), (theirs,)
    assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)


UNTRACEABLE = {
    "nonzero": lambda xp, x: xp.nonzero(x.reshape(x.shape or 1)),
    "flatnonzero": lambda xp, x: xp.flatnonzero(x),
    "argwhere": lambda xp, x: xp.argwhere(x),
    "extract": lambda xp, x: xp.extract(x > 0, x),
    "unique": lambda xp, x: xp.unique(x),
    "unique with everything": lambda xp, x: xp.unique(x, True, True, True),
    "unique_all": lambda xp, x: xp.unique_all(x),
    "unique_counts": lambda xp, x: xp.unique_counts(x),
    "unique_inverse": lambda xp, x: xp.unique_inverse(x),
    "unique_values": lambda xp, x: xp.sort(xp.unique_values(x)),
    "bincount": lambda xp, x: xp.bincount((x > 1).reshape(-1)),
}


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_results_whose_shape_depends_on_the_data(name):
    call = UNTRACEABLE[name]
    for x in (GRID, COUNTS, COUNTS > 1, GRID[:0], np.array(2.0)):
        assert_same(call(gm, gm.tensor(x, requires_grad=x.dtype.kind == "f")), call(np, x))
    with pytest.raises(gm.autograd.TraceError, match="depends on the data"):
        gm.jit(lambda x: call(gm, x))(gm.tensor(GRID))


@pytest.mark.parametrize("axis", [0, -1])
def test_unique_slices(axis):
    for x in (gm.tensor(COUNTS), gm.tensor(COUNTS, gm.float32, requires_grad=True)):
        assert_same(gm.unique(x, False, True, True, axis), np.unique(x.numpy(), False, True, True, axis))


def test_unique_keeps_a_narrow_dtype():
    found = gm.unique(gm.tensor([2, 1, 2], gm.bfloat16))
    assert (found.dtype, found.tolist()) == (gm.bfloat16, [1, 2])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: gm.unique(x) @ [1.0, 10.0], [10, 1, 0]),
        (lambda x: gm.extract(x > 5, x).sum(), [1, 0, 1]),
        (lambda x: gm.sort(x) @ [1.0, 10.0, 100.0], [10, 1, 100]),
        (lambda x: gm.sort(x, descending=True) @ [1.0, 10.0, 100.0], [1, 100, 10]),
        (lambda x: gm.bincount([1, 0, 1], x) @ [1.0, 10.0], [10, 1, 10]),
    ],
)
def test_gradients_with_ties(function, expected):
    x = gm.tensor([7.0, 5.0, 7.0])
    assert gm.grad(function)(x).tolist() == expected
    assert [gm.jvp(function, (x,), (v,))[1].item() for v in gm.eye(3)] == expected


def test_nan_is_the_greatest(run):
    x = gm.tensor([1, nan, inf, 1, nan])
    assert run(gm.argsort)(x).tolist() == [0, 3, 2, 1, 4]
    assert run(lambda x: gm.argsort(x, descending=True))(x).tolist() == [1, 4, 2, 0, 3]
    assert run(lambda x: gm.topk(x, 3).indices)(x).tolist() == [1, 4, 2]
    assert run(lambda x: gm.isin(x, x))(x).tolist() == [True, False, True, True, False]


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("k", [0, 1, 17, 300])
def test_topk_agrees_with_pytorch(k, largest):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).normal(size=(300, 2))
    theirs = torch.topk(torch.tensor(x), k, 0, largest)
    assert_same(tuple(gm.topk(x, k, 0, largest)), tuple(part.numpy() for part in theirs))
    unordered = gm.topk(x, k, 0, largest, sorted=False).indices
    assert_same(gm.sort(unordered, 0), np.sort(theirs.indices.numpy(), 0))


def test_partition_at_several_places():
    x = np.random.default_rng(0).permutation(1000)
    assert gm.partition(x, [-1, 10, 500])[[10, 500, 999]].tolist() == [10, 500, 999]


def test_a_write_to_a_result_does_not_reach_the_input():
    x = gm.tensor([[2.0, 1.0], [3.0, 4.0]])
    for result in (
        gm.sort(x, 0, descending=True),
        gm.cumsum(x, 0),
        gm.median(x, ()),
        gm.histogram(x, x[1])[1],
    ):
        result[...] = 0
    assert x.tolist() == [[2, 1], [3, 4]]


@pytest.mark.parametrize("side", ["left", "right"])
def test_several_rows_are_searched_as_one_is(side):
    rows, values = np.array([[1, 1, 2, inf, nan], [0, 2, 2, 2, 3]]), np.array([[-inf, 1, 2, 3, inf, nan]] * 2)
    expected = np.stack([np.searchsorted(row, values[0], side) for row in rows])
    assert_same(gm.ops.searchsorted(rows, values, right=side == "right"), expected)


def test_python_numbers_keep_the_precision_that_matters():
    for dtype in (gm.float32, gm.float64):
        assert gm.isin(gm.tensor([0.1, 0.2], dtype), [0.1]).tolist() == [True, False]
        assert gm.searchsorted(gm.tensor([0.1, 0.2], dtype), 0.1, "right").item() == 1
    assert gm.searchsorted(gm.tensor([1, 100], gm.int8), 1000).item() == 2
    assert gm.searchsorted(gm.tensor([2**24, 2**24 + 1]), 2**24 + 0.5).item() == 1
    assert gm.isin(gm.tensor([2**63, 2**63 + 1], gm.uint64), 2**63).tolist() == [True, False]
    assert gm.isin(gm.tensor([2**62, 2**62 + 1], gm.uint64), 2**62).tolist() == [True, False]
    assert gm.isin(3, {3, 4}).item() and gm.isin(gm.ones(1), [], invert=True).item()


@pytest.mark.parametrize(
    "options",
    [{}, {"bins": 7, "range": (-1, 1)}, {"bins": [-1, 0, 0.5, 3], "density": True}, {"bins": "auto"}],
)
@pytest.mark.parametrize("x", [np.random.default_rng(0).normal(size=(9, 20)), np.ones(3)])
def test_histogram(x, options):
    for ours, theirs in zip(gm.histogram(x, **options), np.histogram(x, **options), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs, 1e-14, strict=True)


def test_histogram_leaves_out_nan_and_takes_nothing(run):
    assert run(lambda x: gm.histogram(x, 2, (0, 1))[0])(gm.tensor([nan, 1, 2, 0, inf])).tolist() == [1, 1]
    assert [part.tolist() for part in gm.histogram([], 2)] == [[0, 0], [0, 0.5, 1]]


def test_a_traced_bincount_never_drops_an_element():
    count = gm.jit(lambda x: gm.bincount(x, minlength=3))
    assert count(gm.tensor([2, 2])).tolist() == [0, 0, 2]
    with pytest.raises(ValueError, match="minlength=3"):
        count(gm.tensor([2, 3]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: gm.sort(x, dim=0), TypeError, "axis="),
        (lambda x: gm.argsort(x, 0, True), TypeError, "descending=True"),
        (lambda x: gm.topk(x, 4), ValueError, r"4 elements from axis -1 of shape \(3,\)"),
        (lambda x: gm.partition(x, 3), ValueError, "kth=3"),
        (lambda x: gm.lexsort([x, x[1:]]), ValueError, "one shape"),
        (lambda x: gm.searchsorted(x[None], 1), ValueError, r"not shape \(1, 3\)"),
        (lambda x: gm.searchsorted(x, 1, "up"), ValueError, "side="),
        (lambda x: gm.searchsorted(x, 1, sorter=[0]), ValueError, "sorter of shape"),
        (lambda x: gm.digitize(1, x), ValueError, "only rise or only fall"),
        (lambda x: gm.nonzero(x[0]), ValueError, "at least one axis"),
        (lambda x: gm.bincount(x - 2, minlength=9), ValueError, "negative"),
        (lambda x: gm.bincount(x * 1.0), TypeError, "takes integers"),
        (lambda x: gm.bincount(x, [1.0], 9), ValueError, "weights of the data's shape"),
        (lambda x: gm.histogram(x, x), ValueError, "edges that rise"),
        (lambda x: gm.histogram(x * nan), ValueError, "finite range"),
        (lambda x: gm.histogram(x, 0), ValueError, "at least one bin"),
        (lambda x: gm.unravel_index(x, (1, 3)), ValueError, r"outside shape \(1, 3\)"),
        (lambda x: gm.ravel_multi_index(x, (3, 3, 3)), ValueError, "outside shape"),
    ],
)
def test_errors(call, error, message, run):
    with pytest.raises(error, match=message):
        run(call)(gm.tensor([1, 3, 2]))
