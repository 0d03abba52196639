"""Values and gradients at kinks, ties, infinities and NaN, and errors."""

import gc
import math

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker import inf, nan

logsumexp = gm.special.logsumexp

GRADIENTS = {
    "where drops a NaN": (lambda x: gm.where(x > 1, gm.sqrt(x), 3 * x), [-9, 0, 4], [3, 3, 0.25]),
    "an index drops a NaN": (lambda x: gm.log(x)[1], [0, 2], [0, 0.5]),
    "a mask drops a NaN": (
        lambda p: ((p - gm.tensor([nan, 3])) ** 2)[np.array([False, True])],
        [1, 1],
        [0, -4],
    ),
    "where drops a division by 0": (lambda x: gm.where(x == 0, 0, 1 / x), [0, 2], [0, -0.25]),
    "where drops an overflow": (lambda x: gm.where(x > 20, x, gm.log1p(gm.exp(x))), [1000, 0], [1, 0.5]),
    "where drops a NaN, twice": (
        gm.grad(lambda x: gm.where(x > 0, x * gm.log(x), 0).sum()),
        [-1, 0, 2],
        [0, 0, 0.5],
    ),
    "where drops a broadcast infinity": (lambda x: gm.where([False, True], x * gm.tensor([inf, 2]), 0), 1, 2),
    "clip drops an infinity": (lambda x: gm.clip(gm.log(x), -5, 5), [0, 1], [0, 1]),
    "max drops an infinity": (lambda x: gm.log(x).max(), [0, 1], [0, 1]),
    "a dropped row of std": (lambda x: gm.std(x, 1)[1], [[nan, inf], [1, 3]], [[0, 0], [-0.5, 0.5]]),
    "whole powers at 0, three times": (gm.grad(gm.grad(lambda x: (x ** gm.arange(4)).sum())), 0, 6),
    "powers at 0": (lambda x: x ** gm.tensor([0.0, 1.0, 2.0]), 0, 1),
    "powers at 0, twice": (gm.grad(lambda x: (x ** gm.tensor([0.0, 1.0, 2.0])).sum()), 0, 2),
    "x ** 0": (lambda x: x**0, [0, 2], [0, 0]),
    "x ** 1, twice": (gm.grad(lambda x: x**1), 0, 0),
    "0 ** y": (lambda y: 0**y, [0, 2], [0, 0]),
    "sigmoid": (F.sigmoid, [-200, 0, 200], [0, 0.25, 0]),
    "softplus": (F.softplus, [-200, 0, 200], [0, 0.5, 1]),
    "a logit of 0": (lambda x: F.binary_cross_entropy_with_logits(x, [1]), [0], [-0.5]),
    "relu": (F.relu, [-1, 0, 1], [0, 0, 1]),
    "abs": (abs, [-1, 0, 1], [-1, 0, 1]),
    "clip": (lambda x: gm.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "maximum": (lambda x: gm.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
    "minimum of itself": (lambda x: gm.minimum(x, x), [3], [1]),
    "max": (gm.max, [3, 1, 3], [0.5, 0, 0.5]),
    "max of NaN": (gm.max, [3, nan], [0, 1]),
    "min of infinities": (gm.min, [-inf, -inf], [0.5, 0.5]),
    "max_pool2d": (lambda x: F.max_pool2d(x, 2), [[[1, 5], [5, 5]]], [[[0, 1], [0, 0]]]),
    "max_pool2d ignores its padding": (lambda x: F.max_pool2d(x, 2, padding=1), [[[-inf]]], [[[1]]]),
    "std": (gm.std, [2, 2], [0, 0]),
    "floor": (gm.floor, [1, 1.5], [0, 0]),
    "a small divisor": (lambda y: 1e-30 / y, [1e-25], [-1e20]),
    "a large divisor": (lambda y: 1e30 / y, [1e25], [-1e-20]),
    "expm1": (gm.expm1, [-30], [math.exp(-30)]),
    "logsumexp of a masked row": (
        lambda x: logsumexp(logsumexp(x + gm.tensor([[-inf], [0]]), 1)),
        [[0, 0], [0, 0]],
        [[0, 0], [0.5, 0.5]],
    ),
    "logsumexp of large numbers": (logsumexp, [1e30, 1e30], [0.5, 0.5]),
    "log_softmax beside -inf": (lambda x: F.log_softmax(x)[0], [0, 0, -inf], [0.5, -0.5, 0]),
    "cross_entropy beside -inf": (lambda x: F.cross_entropy(x, [0]), [[0, 0, -inf]], [[-0.5, 0.5, 0]]),
    "soft cross_entropy beside -inf": (
        lambda x: F.cross_entropy(x, [[1.0, 0, 0]]),
        [[0, 0, -inf]],
        [[-0.5, 0.5, 0]],
    ),
    "an ignored row of NaN": (
        lambda x: F.cross_entropy(x, [-100, 0]),
        [[nan, 0], [0, 0]],
        [[0, 0], [-0.5, 0.5]],
    ),
    "a dropped row of softmax": (
        lambda x: F.softmax(x)[1, 0],
        [[-inf, -inf], [0, 0]],
        [[0, 0], [0.25, -0.25]],
    ),
    "a dropped row of layer_norm": (lambda x: F.layer_norm(x, 2)[1], [[nan, 0], [0, 0]], [[0, 0], [0, 0]]),
}

VALUES = {
    "relu": (F.relu, [nan, -inf, inf], [nan, 0, inf]),
    "sigmoid": (F.sigmoid, [-200, 200, -inf, inf, nan], [0, 1, 0, 1, nan]),
    "maximum": (lambda x: gm.maximum(x, 0), [nan, 1], [nan, 1]),
    "clip": (lambda x: gm.clip(x, 0, 1), [nan, inf], [nan, 1]),
    "clip with crossed bounds": (lambda x: gm.clip(x, 2, 1), [0, 3], [1, 1]),
    "max": (gm.max, [1, nan, 2], nan),
    "argmax": (gm.argmax, [1, nan, 2, nan], 1),
    "argmin of ties": (gm.argmin, [2, 1, 1], 1),
    "remainder": (lambda x: x % -3, [4, -4], [-2, -1]),
    "softmax": (F.softmax, [1e30, 1e30, -inf], [0.5, 0.5, 0]),
    "log_softmax": (F.log_softmax, [0, -1000], [0, -1000]),
    "logsumexp": (lambda x: logsumexp(x, 1), [[-inf, -inf], [inf, 0], [0, 0]], [-inf, inf, math.log(2)]),
    "logsumexp of a masked row": (
        lambda x: logsumexp(logsumexp(x + gm.tensor([[-inf], [0]]), 1)),
        [[0, 0], [0, 0]],
        math.log(2),
    ),
    "group_norm": (
        lambda x: F.group_norm(x, 1, eps=0),
        [[10000, 10001, 10002]],
        [[-(1.5**0.5), 0, 1.5**0.5]],
    ),
    "logsumexp of nothing": (logsumexp, [], -inf),
    "mean of nothing": (gm.mean, [], nan),
    "var": (gm.var, [10000, 10001, 10002], 2 / 3),
    "layer_norm": (lambda x: F.layer_norm(x, 3, eps=0), [10000, 10001, 10002], [-(1.5**0.5), 0, 1.5**0.5]),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("function", "x", "expected"), GRADIENTS.values(), ids=GRADIENTS)
def test_gradients(function, x, expected, run):
    grad = run(gm.grad(lambda x: function(x).sum()))(gm.tensor(x, gm.float32))
    np.testing.assert_allclose(grad, expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("function", "x", "expected"), VALUES.values(), ids=VALUES)
def test_values(function, x, expected, run):
    np.testing.assert_allclose(run(function)(gm.tensor(x, gm.float32)), expected, rtol=1e-6)


def test_a_boolean_tensor_drops_a_nan():
    p, t = gm.ones(2, requires_grad=True), gm.tensor([nan, 3])
    ((p - t) ** 2)[~gm.isnan(t)].sum().backward()
    assert p.grad.tolist() == [0, -4]


ERRORS = {
    "add": (lambda x: x + x.T, ValueError, r"add\(float32\[2, 3\], float32\[3, 2\]\).*broadcast"),
    "matmul": (lambda x: x @ x, ValueError, r"matmul.*\(2, 3\) and \(2, 3\)"),
    "matmul of a number": (lambda x: x @ 2, ValueError, "matmul"),
    "matmul of batches": (lambda x: x[..., None] @ gm.ones((3, 1, 1)), ValueError, "leading axes"),
    "reshape": (lambda x: x.reshape(4), ValueError, r"reshape\(float32\[2, 3\]\)"),
    "permute_dims": (lambda x: gm.permute_dims(x, [0]), ValueError, "permute"),
    "broadcast_to": (lambda x: gm.broadcast_to(x, 3), ValueError, "broadcast"),
    "moveaxis": (lambda x: gm.moveaxis(x, (0, 1), 0), ValueError, "a destination for each"),
    "squeeze": (lambda x: x.squeeze(0), ValueError, "squeeze"),
    "axis": (lambda x: x.sum(2), np.exceptions.AxisError, "axis 2"),
    "repeated axis": (lambda x: x.sum((0, 0)), ValueError, "repeated"),
    "max of nothing": (lambda x: x[:0].max(), ValueError, "length 0"),
    "argmax of nothing": (lambda x: x[:0].argmax(), ValueError, "length 0"),
    "concat": (lambda x: gm.concat([x, x.T]), ValueError, "every axis but 0"),
    "concat of nothing": (lambda x: gm.concat([]), ValueError, "at least one"),
    "stack": (lambda x: gm.stack([x, x.T]), ValueError, "equal shapes"),
    "split": (lambda x: gm.split(x, 2, 1), ValueError, "2 equal parts"),
    "pad": (lambda x: gm.pad(x, -1), ValueError, "negative"),
    "pad out of range": (lambda x: gm.pad(x, 1, constant_values=1e39), ValueError, "range of float32"),
    "take_along_axis": (lambda x: gm.take_along_axis(x, [[3]], 1), IndexError, "3"),
    "take with floats": (lambda x: gm.take(x, [0.5]), IndexError, "integers"),
    "an unknown attribute": (lambda x: gm.exp(x, axis=0), TypeError, "axis"),
    "too few inputs": (gm.ops.where, TypeError, "3 input"),
}


@pytest.mark.parametrize(("function", "kind", "message"), ERRORS.values(), ids=ERRORS)
def test_errors(function, kind, message, run):
    with pytest.raises(kind, match=message):
        run(function)(gm.ones((2, 3)))


def test_take_reads_booleans_as_numpy_does():
    assert gm.take(gm.tensor([5, 6, 7]), [True, False, True]).tolist() == [6, 5, 6]
    assert gm.take(gm.tensor([5, 6, 7]), []).shape == (0,)


def test_take_along_axis_and_size_take_numpys_other_axes():
    x = gm.arange(6.0).reshape(2, 3)
    gradient = gm.grad(lambda x: np.take_along_axis(x, np.array([1, 4, 4]), None).sum())(x)
    assert gradient.tolist() == [[0, 1, 0], [0, 2, 0]]
    assert [gm.size(x, axis) for axis in (None, -1, (0, 1), ())] == [6, 3, 6, 1]


def test_the_compress_method_refuses_a_matrix_of_conditions():
    assert gm.arange(4).compress([0, 1, 1]).tolist() == [1, 2]
    with pytest.raises(ValueError, match="needs a vector"):
        gm.arange(4).compress([[1, 0], [0, 1]])


@pytest.mark.parametrize("function", [gm.linalg.multi_dot, gm.tensor])
def test_functions_of_lists_leave_no_reference_cycle(function):
    matrices = [gm.eye(2)] * 3
    function(matrices)
    gc.collect()
    function(matrices)
    assert gc.collect() == 0


def test_clip_gives_each_gradient_to_the_operand_that_it_picked(run):
    x, low, high = gm.tensor(
        [[0, 1, 2, 5, 0, nan, 1, 1], [1, 1, 1, 1, 3, 0, nan, 0], [2, 2, 2, 2, 2, nan, 0, nan]]
    )
    grads = run(gm.grad(lambda *xs: gm.clip(*xs).sum(), argnums=(0, 1, 2)))(x, low, high)
    assert gm.stack(grads).tolist() == np.eye(3)[:, [1, 0, 0, 2, 2, 0, 1, 2]].tolist()


@pytest.mark.parametrize("dtype", [gm.float16, gm.bfloat16])
def test_clip_passes_the_gradient_at_a_bound_that_is_rounded(dtype, run):
    x = gm.tensor([-0.1, 0.1, 0.3, -0.3], dtype)
    assert run(gm.grad(lambda x: gm.clip(x, -0.1, 0.1).sum()))(x).tolist() == [1, 1, 0, 0]
    assert run(gm.grad(lambda x: gm.clip(x, -0.3, 0.3).sum()))(x).tolist() == [1, 1, 1, 1]


@pytest.mark.skipif(not np.signbit(np.maximum(0.0, -0.0)), reason="this processor's maximum orders the zeros")
def test_clip_keeps_the_sign_of_a_zero_at_a_bound(run):
    zeros = gm.tensor([-0.0, 0.0])
    for clipped in run(lambda x: (gm.clip(x, 0, 1), gm.clip(x, -1, 0)))(zeros):
        assert np.signbit(clipped.numpy()).tolist() == [True, False]
