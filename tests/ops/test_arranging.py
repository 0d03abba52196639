"""Rearranging, editing, padding and grids, beyond what the table checks."""

import itertools

import numpy as np
import pytest

import gradmaker as gm

MODES = [
    *((mode, {}) for mode in ("edge", "wrap", "reflect", "symmetric", "linear_ramp", "mean", "median")),
    ("constant", {"constant_values": ((1, 2), (3, 4))}),
    ("reflect", {"reflect_type": "odd"}),
    ("symmetric", {"reflect_type": "odd"}),
    ("linear_ramp", {"end_values": (5, -4)}),
    ("maximum", {"stat_length": ((1, 2), (9, 3))}),
    ("minimum", {}),
    ("median", {"stat_length": 2}),
]


@pytest.mark.parametrize(("mode", "options"), MODES, ids=str)
def test_pad_agrees_with_numpy_at_any_width(mode, options):
    rng = np.random.default_rng(0)
    for dtype in [np.float64, np.int32] * 25:
        x = (rng.normal(size=rng.integers(1, 5, 2)) * 9).astype(dtype)
        widths = rng.choice([0, 1, 2, 3, 4, 11], (2, 2))
        expected = np.pad(x, widths, mode, **options)
        np.testing.assert_allclose(
            gm.pad(x, widths, mode, **options).numpy(), expected, atol=1e-12, strict=True
        )


def test_pad_takes_widths_by_axis():
    assert gm.pad(gm.ones((1, 1, 1)), {0: 1, -1: (0, 3)}).shape == (3, 1, 4)


def test_the_ends_of_a_ramp_get_their_gradients(run):
    def total(x, end):
        return gm.pad(x, 2, "linear_ramp", end_values=(0, end)).sum()

    of_x, of_end = run(gm.grad(total, (0, 1)))(gm.ones(2), gm.ones(()))
    assert (of_x.tolist(), of_end.item()) == ([1.5, 1.5], 1.5)


INDICES = [
    0,
    -3,
    2,
    np.int64(1),
    np.array(1),
    [1],
    [],
    [2, 0, -1],
    np.s_[::-2],
    np.array([True, False, True]),
]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_insert_and_delete_agree_with_numpy(index):
    x = np.arange(27).reshape(3, 3, 3)
    for axis in range(3):
        assert gm.delete(x, index, axis).tolist() == np.delete(x, index, axis).tolist()
        for shape in [(), (3,), (3, 1), (2, 3, 3), (3, 3, 3)]:
            values = -np.arange(np.prod(shape)).reshape(shape) - 1.5
            try:
                expected = np.insert(x, index, values, axis)
            except ValueError:
                with pytest.raises(ValueError, match="insert cannot broadcast"):
                    gm.insert(x, index, values, axis)
            else:
                np.testing.assert_array_equal(
                    gm.insert(x, index, values, axis).numpy(), expected, strict=True
                )


COPIES = [
    lambda x: x.flatten(),
    lambda x: x.flatten("F"),
    lambda x: gm.reshape(x, -1, copy=True),
    lambda x: gm.reshape(x, -1, "F", copy=True),
    lambda x: gm.roll(x, (), ()),
    lambda x: gm.tile(x, 1),
    lambda x: gm.repeat(x, 1, 0),
    lambda x: gm.resize(x, 2),
    lambda x: gm.block(x),
    lambda x: gm.vstack([x]),
    lambda x: gm.delete(x, [], 0),
    lambda x: gm.pad(x, 0, "edge"),
    lambda x: gm.meshgrid(x)[0],
    lambda x: gm.meshgrid(x, sparse=True)[0],
    lambda x: gm.apply_along_axis(lambda line: line, 0, x),
]
VIEWS = [
    lambda x: gm.ravel(x, "F"),
    lambda x: gm.rot90(x, 0),
    lambda x: gm.rot90(x, 3),
    lambda x: gm.rollaxis(x, 1),
    lambda x: gm.atleast_3d(x),
    lambda x: gm.array_split(x, 1)[0],
    lambda x: gm.meshgrid(x, copy=False)[0],
]


@pytest.mark.parametrize("function", COPIES + VIEWS)
def test_a_write_reaches_the_input_only_through_a_view(function):
    x = gm.zeros((2, 2))
    function(x)[...] = 1
    assert x.sum().item() == (4 if function in VIEWS else 0)


def test_a_copy_does_not_follow_its_input():
    x = gm.zeros((2, 2))
    copies = [function(x) for function in COPIES]
    x[0, 0] = 1
    assert not any(copy.any() for copy in copies)


def test_windows_refuse_writes():
    with pytest.raises(ValueError, match="sliding windows"):
        gm.sliding_window_view(gm.zeros(3), 2)[0] = 1


def test_joining_keeps_the_precision_of_numbers_and_takes_a_dtype():
    x = gm.zeros(0, gm.float64)
    assert gm.append(x, 0.1).item() == gm.hstack([x, 0.1]).item() == gm.insert(x, 0, 0.1).item() == 0.1
    assert gm.append(gm.ones(1, gm.int8), 1).dtype == gm.int8
    assert {join([x, x], dtype=gm.int8).dtype for join in (gm.concat, gm.stack, gm.vstack)} == {gm.int8}
    assert [y.dtype for y in gm.broadcast_arrays(x, 1, 0.5)] == [gm.float64, gm.int64, gm.float64]


def test_tile_takes_as_many_axes_as_a_tensor_can_have():
    assert gm.tile(gm.ones((1,) * 39 + (2,)), 2).shape == (1,) * 39 + (4,)
    assert gm.resize(gm.ones(0), (1, 2)).tolist() == [[0, 0]]


def test_counts_that_are_traced_are_refused():
    x, counts = gm.ones(2), gm.tensor([1, 2])
    assert gm.repeat(x, counts).shape == (3,)
    for function in (gm.repeat, gm.delete, lambda x, mask: gm.compress(mask, x)):
        with pytest.raises(gm.TraceError, match="shape depends on the data"):
            gm.jit(function)(x, counts)


def test_an_unused_grid_adds_nothing_to_the_gradient(run):
    def total(*xs):
        return gm.meshgrid(*xs)[1].sum()

    grads = run(gm.grad(total, (0, 1, 2)))(gm.ones(2), gm.ones(3), gm.ones(1))
    assert [grad.tolist() for grad in grads] == [[0, 0], [2, 2, 2], [0]]


def test_grids_have_numpys_shapes():
    for count, indexing, sparse in itertools.product(range(4), ("xy", "ij"), (False, True)):
        xs = [np.arange(n + 2) for n in range(count)]
        found, expected = (m.meshgrid(*xs, indexing=indexing, sparse=sparse) for m in (gm, np))
        assert type(found) is tuple and [x.tolist() for x in found] == [x.tolist() for x in expected]
    assert [x.tolist() for x in gm.indices((2, 1), sparse=True)] == [[[0], [1]], [[0]]]


def test_geomspace_has_exact_ends_over_the_whole_range():
    found = gm.geomspace(-3e-300, -7e300, 3, dtype=gm.float64).tolist()
    assert found == [-3e-300, pytest.approx(-(21**0.5)), -7e300]
    assert gm.geomspace(1, 1000, 4, dtype=int).tolist() == [1, 10, 100, 1000]
    np.testing.assert_allclose(
        gm.geomspace(-1, 1, 3, dtype=complex).numpy(), np.geomspace(-1, 1, 3, dtype=complex)
    )


ERRORS = {
    "transpose": (lambda x: gm.transpose(x, 0, 1), TypeError, "swapaxes"),
    "matrix_transpose": (lambda x: x[0].mT, ValueError, r"two axes, got shape \(3,\)"),
    "order": (lambda x: gm.ravel(x, "K"), ValueError, "'C' or 'F'"),
    "broadcast_arrays": (lambda x: gm.broadcast_arrays(x, x.T), ValueError, r"\(2, 3\), \(3, 2\) do not"),
    "rot90": (lambda x: gm.rot90(x, 1, (0, -2)), ValueError, "repeated"),
    "rot90 with dims": (lambda x: gm.rot90(x, dims=(0, 1)), TypeError, "PyTorch"),
    "a long window": (lambda x: gm.sliding_window_view(x, 3, 0), ValueError, "cannot fit"),
    "a window's axes": (lambda x: gm.sliding_window_view(x, 2), ValueError, "pass axis="),
    "apply_along_axis": (lambda x: gm.apply_along_axis(gm.sum, 1, x[:0]), ValueError, "no line"),
    "block of tuples": (lambda x: gm.block((x, x)), TypeError, "not tuples"),
    "block at two depths": (lambda x: gm.block([x, [x]]), ValueError, "same depth"),
    "array_split": (lambda x: gm.array_split(x, 0), ValueError, "at least one"),
    "dsplit": (lambda x: gm.dsplit(x, 1), ValueError, "3 or more axes"),
    "tile": (lambda x: gm.tile(x, -1), ValueError, "negative"),
    "repeat": (lambda x: gm.repeat(x, [1, 2], 1), ValueError, r"axis 1 of shape \(2, 3\)"),
    "repeat by floats": (lambda x: gm.repeat(x, 1.5), TypeError, "whole numbers"),
    "compress": (lambda x: gm.compress([0, 0, 1], x, 0), IndexError, "2"),
    "delete": (lambda x: gm.delete(x, 2, 0), IndexError, "delete along axis 0"),
    "insert": (lambda x: gm.insert(x, -3, 0, 0), IndexError, "insert's index -3"),
    "insert at a float": (lambda x: gm.insert(x, 0.5, 0), IndexError, "integers"),
    "put_along_axis": (lambda x: gm.put_along_axis([1], [0], x, 0), TypeError, "writes to a tensor"),
    "put_along_axis with a mask": (lambda x: gm.put_along_axis(x, x > 0, 1, 0), IndexError, "needs integers"),
    "pad's mode": (lambda x: gm.pad(x, 1, "replicate"), ValueError, "modes constant.*edge"),
    "pad's keyword": (lambda x: gm.pad(x, 1, "edge", constant_values=1), TypeError, "constant_values"),
    "pad's widths": (lambda x: gm.pad(x, (1, 1, 2, 2)), ValueError, "a pair for each axis"),
    "pad of nothing": (lambda x: gm.pad(x[:0], 1, "wrap"), ValueError, "empty axis 0"),
    "pad's reflection": (lambda x: gm.pad(x, 1, "reflect", reflect_type=1), ValueError, "'even' or 'odd'"),
    "pad's statistic": (lambda x: gm.pad(x, 1, "mean", stat_length=0), ValueError, "at least 1"),
    "meshgrid": (lambda x: gm.meshgrid(x, indexing="yx"), ValueError, "'xy' or 'ij'"),
    "geomspace": (lambda x: gm.geomspace(0, x), ValueError, "at 0"),
}


@pytest.mark.parametrize(("function", "kind", "message"), ERRORS.values(), ids=ERRORS)
def test_errors(function, kind, message):
    with pytest.raises(kind, match=message):
        function(gm.ones((2, 3)))
