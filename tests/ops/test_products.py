"""`einsum`, the other products, and diagonals, beyond what the table checks."""

import math
import tracemalloc

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.ops.contraction import labels_of
from gradmaker.ops.matrices import matrix_trace


def random_einsum(rng):
    """Subscripts and operands, with diagonals, `...`, axes of length 0 and 1, and implicit results."""
    lengths = dict(zip("abcAB", rng.choice([0, 1, 2, 3], 5, p=[0.04, 0.16, 0.4, 0.4])))
    terms, arrays = [], []
    for _ in range(rng.integers(1, 8)):
        labels = list(rng.choice(list(lengths), rng.integers(4)))
        own = {label: 1 if rng.random() < 0.15 else n for label, n in lengths.items()}
        shape = [own[label] for label in labels]
        if rng.random() < 0.3:
            at = rng.integers(len(labels) + 1)
            labels.insert(at, "...")
            shape[at:at] = [rng.choice([1, n]) for n in (2, 3)][rng.integers(3) :]
        terms.append("".join(labels))
        arrays.append(rng.integers(-3, 4, shape))
    subscripts = ",".join(terms)
    if rng.random() < 0.7:
        out = ["...", *(label for label in lengths if label in subscripts and rng.random() < 0.5)]
        subscripts += " -> " + "".join(rng.permutation(out))
    return subscripts, arrays


def test_random_subscripts_agree_with_numpy():
    rng = np.random.default_rng(0)
    for _ in range(400):
        subscripts, arrays = random_einsum(rng)
        expected = np.einsum(subscripts, *arrays)
        np.testing.assert_array_equal(
            gm.einsum(subscripts, *arrays).numpy(), expected, subscripts, strict=True
        )


def test_sublists():
    x, y = np.arange(24).reshape(2, 3, 4), np.arange(8).reshape(4, 2)
    for args in [(x, [..., 30, 1], y, [1, 2]), (x, [0, 1, 2], y, [2, 0], [1]), (x, [2, 1, 0])]:
        assert gm.einsum(*args, optimize="greedy").tolist() == np.einsum(*args).tolist()


@pytest.mark.parametrize("count", [3, 12])
def test_a_chain_of_matrices_is_multiplied_from_the_vector(count):
    labels = "abcdefghijklm"[: count + 1]
    subscripts = ",".join([*(labels[i : i + 2] for i in range(count)), labels[-1]])
    program = gm.trace(lambda m, v: gm.einsum(subscripts, *[m] * count, v), gm.ones((9, 9)), gm.ones(9))
    steps = program.decompose().ops
    assert [len(labels_of(step.attrs["spec"])[2]) for step in steps] == [1] * count


def test_einsum_gives_a_view_where_it_only_rearranges():
    x = gm.zeros((2, 2), gm.float16)
    gm.einsum("ij->ji", x)[0, 1] = 5
    assert x.tolist() == [[0, 0], [5, 0]]
    with pytest.raises(ValueError, match="a write to a diagonal"):
        gm.einsum("ii->i", x)[0] = 1


def test_numbers_and_lists_keep_double_precision():
    x = gm.ones(1, gm.float64)
    results = [gm.dot(x, [0.1]), gm.dot(x, 0.1), gm.einsum("i,", x, 0.1), gm.kron(0.1, x), gm.outer(x, [0.1])]
    assert [result.item() for result in results] == [0.1] * 5
    assert gm.dot(gm.ones(1), np.float64(2)).dtype == gm.float32
    assert gm.einsum("i,i", gm.full(4, 100, gm.int8), gm.ones(4, gm.int8), dtype=gm.int32).item() == 400


def test_a_triangle_drops_what_is_not_finite(run):
    x = gm.tensor([[4.0, math.nan], [1.0, 4.0]])
    value, grad = run(gm.value_and_grad(lambda x: gm.tril(gm.sqrt(x)).sum()))(x)
    assert (value.item(), grad.tolist()) == (5, [[0.25, 0], [0.5, 0.25]])
    assert gm.tril(gm.ones((1, 2)), 2**40).tolist() == gm.triu(gm.ones((1, 2)), -(2**40)).tolist() == [[1, 1]]


def test_a_diagonal_costs_its_own_size():
    x = gm.broadcast_to(gm.arange(3000.0), (3000, 3000)).T
    tracemalloc.start()
    try:
        found = gm.diag(x, 1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert found.tolist() == list(range(2999)) and peak < 1e6


def test_vander_is_smooth_at_zero():
    def total(x):
        return gm.vander(x[None], 4).sum()

    assert [gm.grad(total)(0.0).item(), gm.grad(gm.grad(total))(0.0).item()] == [1, 2]


def test_fill_diagonal_reaches_the_source_of_a_view():
    x = gm.zeros((2, 3))
    gm.fill_diagonal(x[:, 1:], 7)
    gm.fill_diagonal(x, [])
    assert x.tolist() == [[0, 7, 0], [0, 0, 7]]


ERRORS = {
    "too few operands": (lambda x: gm.einsum("ij,jk", x), ValueError, r"einsum\('ij,jk'\).*2 operand"),
    "no operand": (lambda x: gm.einsum("i"), ValueError, "at least one operand"),
    "too few labels": (lambda x: gm.einsum("i", x), ValueError, r"'i' does not label.*\(2, 3\)"),
    "a digit": (lambda x: gm.einsum("i1", x), ValueError, "letters"),
    "two ellipses": (lambda x: gm.einsum("...i...", x), ValueError, "at most one"),
    "a lost ellipsis": (lambda x: gm.einsum("...i->i", x), ValueError, "result needs '...'"),
    "a new label": (lambda x: gm.einsum("ij->k", x), ValueError, "label of the result"),
    "a label twice": (lambda x: gm.einsum("ij->ii", x), ValueError, "label of the result"),
    "unequal axes": (lambda x: gm.einsum("ij,jk", x, x), ValueError, r"\(2, 3\), \(2, 3\).*labelled 'j'"),
    "a broadcast diagonal": (lambda x: gm.einsum("ii", x[:1]), ValueError, "labelled 'i'"),
    "a negative label": (lambda x: gm.einsum(x, [0, -1]), ValueError, "from 0 to 51"),
    "dot": (lambda x: gm.dot(x, x), ValueError, r"dot cannot multiply shapes \(2, 3\) and \(2, 3\)"),
    "tensordot": (lambda x: gm.tensordot(x, x, 3), ValueError, "3 axes"),
    "tensordot with dims": (lambda x: gm.tensordot(x, x, dims=1), TypeError, "PyTorch"),
    "vecdot": (lambda x: gm.vecdot(x, x[:, :1]), ValueError, r"vecdot cannot.*\(2, 1\)"),
    "matvec": (lambda x: gm.matvec(x[0], x), ValueError, r"matvec.*\(\.\.\., i, k\)"),
    "cross": (lambda x: gm.cross(x, x, axis=0), ValueError, "length 3"),
    "tril": (lambda x: gm.tril(x[0, 0]), ValueError, "tril needs a matrix"),
    "diagonal": (lambda x: gm.diagonal(x[0]), ValueError, "two axes"),
    "diagonal of one axis": (lambda x: gm.diagonal(x, 0, 1, -1), ValueError, "repeated"),
    "trace": (lambda x: matrix_trace(x[0]), ValueError, "trace needs"),
    "diag": (lambda x: gm.diag(x[None]), ValueError, "a vector or a matrix"),
    "vander": (gm.vander, ValueError, "vander needs a vector"),
    "fill_diagonal": (lambda x: gm.fill_diagonal(x[None], 0), ValueError, "one length"),
    "fill_diagonal of a list": (lambda x: gm.fill_diagonal([[1]], x), TypeError, "writes to a tensor"),
}


@pytest.mark.parametrize(("function", "kind", "message"), ERRORS.values(), ids=ERRORS)
def test_errors(function, kind, message):
    with pytest.raises(kind, match=message):
        function(gm.ones((2, 3)))
