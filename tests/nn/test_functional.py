"""Activations, norms and losses at extremes and kinks, and their errors."""

import math
from functools import partial

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker import inf, nan

LN2 = math.log(2)
SELU_FLOOR, SELU_SLOPE = -1.7580993408473766, 1.0507009873554805
bce = partial(F.binary_cross_entropy, reduction="none")
with_logits = partial(F.binary_cross_entropy_with_logits, reduction="none")
kl_div = partial(F.kl_div, reduction="none")


def slope(function):
    return gm.grad(lambda x: function(x).sum())


def against(loss, target, **options):
    return lambda x: loss(x, gm.full_like(x, target), **options)


# The values at -inf and inf, then the slopes there.
LIMITS = {
    "relu": (F.relu, [0, inf], [0, 1]),
    "relu6": (F.relu6, [0, 6], [0, 0]),
    "hardtanh": (F.hardtanh, [-1, 1], [0, 0]),
    "leaky_relu": (F.leaky_relu, [-inf, inf], [0.01, 1]),
    "leaky_relu without a leak": (partial(F.leaky_relu, negative_slope=0), [0, inf], [0, 1]),
    "prelu": (lambda x: F.prelu(x, [0.5]), [-inf, inf], [0.5, 1]),
    "elu": (F.elu, [-1, inf], [0, 1]),
    "celu": (partial(F.celu, alpha=2), [-2, inf], [0, 1]),
    "selu": (F.selu, [SELU_FLOOR, inf], [0, SELU_SLOPE]),
    "hardsigmoid": (F.hardsigmoid, [0, 1], [0, 0]),
    "hardswish": (F.hardswish, [0, inf], [0, 1]),
    "sigmoid": (F.sigmoid, [0, 1], [0, 0]),
    "softsign": (F.softsign, [-1, 1], [0, 0]),
    "tanhshrink": (F.tanhshrink, [-inf, inf], [1, 1]),
    "softplus": (F.softplus, [0, inf], [0, 1]),
    "softplus without a threshold": (partial(F.softplus, threshold=inf), [0, inf], [0, 1]),
    "logsigmoid": (F.logsigmoid, [-inf, 0], [1, 0]),
    "silu": (F.silu, [0, inf], [0, 1]),
    "mish": (F.mish, [0, inf], [0, 1]),
    "gelu": (F.gelu, [0, inf], [0, 1]),
    "gelu with tanh": (partial(F.gelu, approximate="tanh"), [0, inf], [0, 1]),
    "swiglu": (lambda x: F.swiglu(x, gm.ones_like(x)), [0, inf], [0, 1]),
    "l1_loss": (against(F.l1_loss, 0, reduction="none"), [inf, inf], [-1, 1]),
    "huber_loss": (against(F.huber_loss, 0, reduction="none", delta=0.5), [inf, inf], [-0.5, 0.5]),
    "smooth_l1_loss": (against(F.smooth_l1_loss, 0, reduction="none", beta=2), [inf, inf], [-1, 1]),
    "logits of a no": (against(with_logits, 0), [0, inf], [0, 1]),
    "logits of a yes": (against(with_logits, 1), [inf, 0], [-1, 0]),
    "logits of a maybe": (against(with_logits, 0.25), [inf, inf], [-0.25, 0.75]),
}


@pytest.mark.parametrize(("function", "values", "slopes"), LIMITS.values(), ids=LIMITS)
def test_limits_and_nan(function, values, slopes, run):
    def orders(x):
        return function(x), slope(function)(x), slope(slope(function))(x)

    with np.errstate(invalid="ignore"):
        found = run(orders)(gm.tensor([-inf, inf, -3e38, 3e38 / 2, nan]))
    np.testing.assert_allclose(found[0][[0, 1, 4]], [*values, nan], rtol=1e-6)
    assert gm.isfinite(found[0][2:4]).all()
    np.testing.assert_allclose(found[1][:4], slopes * 2, rtol=1e-6)
    np.testing.assert_array_equal(found[2][:4], 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", LIMITS)
def test_no_warning_comes_from_a_branch_that_is_not_taken(name):
    assert not gm.isnan(LIMITS[name][0](gm.tensor([-inf, -1e4, 0, 1e4, inf]))).any()


# Points, then the values and the first and second derivatives there.
POINTS = {
    "relu6": (F.relu6, [0, 6], [0, 6], [0, 0], [0, 0]),
    "leaky_relu": (F.leaky_relu, [0], [0], [0.01], [0]),
    "prelu": (lambda x: F.prelu(x, [0.25]), [0], [0], [0.25], [0]),
    "elu": (partial(F.elu, alpha=2), [0, -1e-20], [0, -2e-20], [2, 2], [0, 2]),
    "hardsigmoid": (F.hardsigmoid, [-3, 0, 3], [0, 0.5, 1], [0, 1 / 6, 0], [0, 0, 0]),
    "steep hardsigmoid": (partial(F.hardsigmoid, slope=0.2), [-2.5, 0, 2.5], [0, 0.5, 1], [0, 0.2, 0], 0),
    "hardswish": (F.hardswish, [-3, 0, 3], [0, 0, 3], [0, 0.5, 1], [0, 1 / 3, 0]),
    "softsign": (F.softsign, [0, 1e10], [0, 1], [1, 1e-20], [0, -2e-30]),
    "softplus": (F.softplus, [-1e4, 0, 1e4], [0, LN2, 1e4], [0, 0.5, 1], [0, 0.25, 0]),
    "the tail of softplus": (F.softplus, [-50], *[[math.exp(-50)]] * 3),
    "logsigmoid": (F.logsigmoid, [-1e4, 0, 1e4], [-1e4, -LN2, 0], [1, 0.5, 0], [0, -0.25, 0]),
    "silu": (F.silu, [-1e4, 0, 1e4], [0, 0, 1e4], [0, 0.5, 1], [0, 0.5, 0]),
    "mish": (F.mish, [-1e4, 0, 1e4], [0, 0, 1e4], [0, 0.6, 1], [0, 0.64, 0]),
    "huber_loss": (against(F.huber_loss, 0, reduction="none"), [0, 1], [0, 0.5], [0, 1], [1, 0]),
    "logits": (against(with_logits, 1), [-1e4, 0, 1e4], [1e4, LN2, 0], [-1, -0.5, 0], [0, 0.25, 0]),
    "a sure no": (against(with_logits, 0), [-50], *[[math.exp(-50)]] * 3),
    "a sure yes": (against(with_logits, 1), [50], [math.exp(-50)], [-math.exp(-50)], [math.exp(-50)]),
    "pos_weight": (against(with_logits, 1, pos_weight=3.0), [0, inf], [3 * LN2, 0], [-1.5, 0], [0.75, 0]),
    "probabilities of a yes": (against(bce, 1), [0, 1], [100, 0], [0, -1], [0, 1]),
    "probabilities of a no": (against(bce, 0), [0, 1e-20, 1], [0, 1e-20, 100], [1, 1, 0], [1, 1, 0]),
    "a small probability": (against(bce, 1), [2**-50], [50 * LN2], [-(2.0**50)], [2.0**100]),
    "log_loss": (against(F.log_loss, 0, epsilon=0.25), [1], [2 * LN2], [4], [16]),
    "kl_div where the target is 0": (against(kl_div, 0), [-inf, -1], 0, 0, 0),
    "kl_div in a target of 0": (lambda y: kl_div(gm.full_like(y, -1), y), [0, 1], [0, 1], [0, 2], [0, 1]),
    "kl_div in a log_target": (
        lambda y: kl_div(gm.full_like(y, -1), y, log_target=True),
        *([-inf, 0], [0, 1], [0, 2], [0, 3]),
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [gm.float32, gm.float64], ids=str)
@pytest.mark.parametrize("name", POINTS)
def test_points(name, dtype, run):
    function, x, *expected = POINTS[name]
    found = run(lambda x: (function(x), slope(function)(x), slope(slope(function))(x)))(gm.tensor(x, dtype))
    for ours, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, right, rtol=2e-6)


def test_a_saturated_sigmoid_gives_binary_cross_entropy_finite_gradients(run):
    logits = gm.tensor([-1e4, -95, -80, 0, 30])
    np.testing.assert_allclose(
        run(slope(lambda x: against(bce, 1)(F.sigmoid(x))))(logits), [0, 0, -1, -0.5, 0], 1e-6
    )


def test_what_is_no_probability_is_an_error_and_nan_passes(run):
    loss = run(lambda p: F.binary_cross_entropy(p, gm.ones(1)))
    for p in (-0.5, 1.5):
        with pytest.raises(ValueError, match="binary_cross_entropy_with_logits"):
            loss(gm.tensor([p]))
    assert np.isnan(loss(gm.tensor([np.nan])).item())


def test_ignored_logits_are_left_out(run):
    loss = run(gm.value_and_grad(lambda x, y: F.binary_cross_entropy_with_logits(x, y, ignore_index=999)))
    with np.errstate(invalid="ignore"):
        value, grad = loss(gm.tensor([0, nan, inf, 0], gm.bfloat16), gm.tensor([1, 999, 999, 0]))
    assert (value.item(), grad.tolist()) == (gm.tensor(LN2, gm.bfloat16).item(), [-0.25, 0, 0, 0.25])
    value, grad = loss(gm.ones(2), gm.tensor([999, 999]))
    assert (value.item(), grad.tolist()) == (0, [0, 0])


def test_nll_loss_reads_only_the_labelled_entries(run):
    loss = run(gm.value_and_grad(F.nll_loss))
    value, grad = loss(gm.tensor([[-2, -inf], [nan, nan]]), gm.tensor([0, -100]))
    assert (value.item(), grad.tolist()) == (2, [[-1, 0], [0, 0]])
    with pytest.raises(IndexError, match="label -1"):
        loss(gm.zeros((2, 2)), gm.tensor([0, -1]))


NORMS = {
    "layer_norm": lambda x: F.layer_norm(x, x.shape),
    "group_norm": lambda x: F.group_norm(x[None], 1)[0],
    "instance_norm": lambda x: F.instance_norm(x[None, None])[0, 0],
    "batch_norm": lambda x: F.batch_norm(gm.stack([x, x], 1), None, None, training=True)[:, 0],
}


@pytest.mark.parametrize("count", [3, 1001, 5003])
@pytest.mark.parametrize("name", NORMS)
def test_norms_do_not_depend_on_an_offset(name, count, run):
    steps = gm.tensor(np.arange(count) ** 2 % 7, gm.float32)
    both = run(lambda x: (NORMS[name](x), slope(lambda x: NORMS[name](x) ** 3)(x)))
    for found, expected in zip(both(steps + 1e7), both(steps), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6 * float(abs(expected).max()))


def test_a_dropped_channel_of_nan_spreads_nothing(run):
    x = gm.tensor([[nan, 1], [0, 3]])
    grad = run(slope(lambda x: F.batch_norm(x, None, None, training=True)[:, 1]))(x)
    assert grad.tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize("size", [0, 1e-30, 1e30])
def test_directions_at_any_scale(size, run):
    x = gm.tensor([[3.0, 4.0]]) * size
    np.testing.assert_allclose(run(partial(F.normalize, eps=1e-35))(x), [[0.6, 0.8]] if size else 0, 1e-6)
    cosine, grad = run(gm.value_and_grad(lambda x: F.cosine_similarity(x, [[1.0, 0]], eps=1e-35)[0]))(x)
    np.testing.assert_allclose(cosine, 0.6 if size else 0, 1e-6)
    np.testing.assert_allclose(grad, np.array([[0.128, -0.096]]) / size if size else [[1e35, 0]], 1e-5)


def test_float16_zeros_keep_the_epsilon(run):
    zeros = gm.zeros((1, 2), gm.float16)
    assert run(F.normalize)(zeros).tolist() == run(lambda x: F.rms_norm(x, 2))(zeros).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("function", "shape"),
    [(F.batch_norm, (1, 2)), (F.batch_norm, (1, 2, 1, 1)), (F.instance_norm, (5, 2, 1))],
)
def test_one_value_a_channel_is_an_error_that_leaves_the_statistics(function, shape, run):
    mean, var = gm.zeros(2), gm.ones(2)
    with pytest.raises(ValueError, match="one value a channel"):
        run(lambda x: function(x, mean, var, None, None, True))(gm.ones(shape))
    assert (mean.tolist(), var.tolist()) == ([0, 0], [1, 1])
    assert function(gm.ones(shape), mean, var, None, None, False).shape == shape


@pytest.mark.filterwarnings("error")
def test_an_empty_batch_leaves_the_statistics(run):
    mean, var = gm.zeros(2), gm.ones(2)
    assert run(lambda x: F.batch_norm(x, mean, var, training=True))(gm.ones((0, 2))).shape == (0, 2)
    assert (mean.tolist(), var.tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize("dtype", [gm.float16, gm.bfloat16, gm.float64], ids=str)
def test_running_statistics_keep_their_own_dtype_and_precision(dtype, run):
    mean, var, x = gm.zeros(1), gm.ones(1), gm.tensor([[1], [512], [1024]], dtype)
    assert run(lambda x: F.batch_norm(x, mean, var, training=True, momentum=1))(x).dtype == dtype
    assert run(lambda x: F.batch_norm(x, mean, var))(x).dtype == dtype
    assert mean.dtype == var.dtype == gm.float32
    np.testing.assert_allclose([mean.item(), var.item()], [1537 / 3, np.var([1, 512, 1024], ddof=1)], 1e-6)


def test_an_update_of_the_statistics_spares_an_earlier_graph():
    mean, var, x = gm.zeros(1), gm.full(1, 4.0), gm.tensor([[1.0], [9.0]], requires_grad=True)
    earlier = F.batch_norm(x, mean, var, eps=0)
    F.batch_norm(x, mean, var, training=True)
    assert gm.autograd.grad(earlier.sum(), x)[0].tolist() == [[0.5], [0.5]]


@pytest.mark.parametrize(
    "function",
    [
        F.cross_entropy,
        F.binary_cross_entropy_with_logits,
        lambda x, mask: F.scaled_dot_product_attention(x, x, x, mask),
        lambda x, statistics: F.batch_norm(x, statistics[0], statistics[1]),
    ],
)
@pytest.mark.parametrize("other", [gm.float16, gm.bfloat16, gm.float64], ids=str)
def test_a_target_or_mask_has_no_say_in_the_dtype(function, other, run):
    x, extra = gm.tensor([[0.1, 0.7], [0.3, 0.2]]), gm.tensor([[0.25, 0.75], [0.5, 0.5]])
    found = run(function)(x, extra.astype(other))
    assert found.dtype == gm.float32
    np.testing.assert_allclose(found, function(x, extra), 1e-6)


@pytest.mark.parametrize(
    "name",
    [
        "relu",
        "relu6",
        "leaky_relu",
        "hardtanh",
        "elu",
        "celu",
        "selu",
        "hardsigmoid",
        "hardswish",
        "silu",
        "mish",
        "dropout",
        "dropout1d",
    ],
)
def test_inplace_writes_the_result_to_the_input(name):
    def run(inplace):
        gm.random.seed(0)
        leaf = gm.linspace(-4, 7, 8, dtype=gm.float64).reshape((2, 4, 1)).requires_grad_()
        x = leaf * 1
        out = getattr(F, name)(x, inplace=inplace)
        assert (out is x) == inplace
        (out * out).sum().backward()
        return out.tolist(), leaf.grad.tolist()

    assert run(True) == run(False)


@pytest.mark.parametrize(
    "name",
    [
        "mse_loss",
        "l1_loss",
        "smooth_l1_loss",
        "huber_loss",
        "kl_div",
        "log_loss",
        "binary_cross_entropy",
        "binary_cross_entropy_with_logits",
    ],
)
def test_losses_do_not_broadcast(name, run):
    with pytest.raises(ValueError, match=rf"{name} got shapes \(3, 1\) and \(3,\)"):
        run(getattr(F, name))(gm.ones((3, 1)), gm.ones(3))


ERRORS = {
    "min_val <= max_val": (ValueError, lambda x: F.hardtanh(x, 1, 0)),
    "alpha, which cannot be 0": (ValueError, lambda x: F.celu(x, 0)),
    "beta, which cannot be 0": (ValueError, lambda x: F.softplus(x, 0)),
    r"prelu needs one slope.*\(2,\)": (ValueError, lambda x: F.prelu(x, [1.0, 2.0])),
    r"glu halves axis -1.*\(2, 3\)": (ValueError, F.glu),
    r"swiglu halves axis -1.*\(2, 3\)": (ValueError, F.swiglu),
    r"glu\(\).*axis=": (TypeError, lambda x: F.glu(x, dim=0)),
    r"softmin\(\).*axis=": (TypeError, lambda x: F.softmin(x, dim=0)),
    r"normalize\(\).*axis=": (TypeError, lambda x: F.normalize(x, dim=0)),
    r"cosine_similarity\(\).*axis=": (TypeError, lambda x: F.cosine_similarity(x, x, dim=0)),
    r"rms_norm over \(2,\)": (ValueError, lambda x: F.rms_norm(x, 2)),
    "into 2 equal groups": (ValueError, lambda x: F.group_norm(x, 2)),
    r"group_norm needs an input of shape \(batch": (ValueError, lambda x: F.group_norm(x[0], 1)),
    "group_norm needs a bias for each channel": (ValueError, lambda x: F.group_norm(x, 1, None, [1.0])),
    "needs a running_var for each channel": (ValueError, lambda x: F.batch_norm(x, x[0], x[:, 0])),
    "needs running_mean and running_var": (ValueError, lambda x: F.batch_norm(x, None, None)),
    "must be float tensors": (TypeError, lambda x: F.batch_norm(x, np.ones(3), np.ones(3), training=True)),
    "delta above 0": (ValueError, lambda x: F.huber_loss(x, x, delta=0)),
    "beta of 0 or more": (ValueError, lambda x: F.smooth_l1_loss(x, x, beta=-1)),
    r"a weight that broadcasts to shape \(3,\)": (ValueError, lambda x: bce(x[0], x[0], x)),
    "a pos_weight that broadcasts": (ValueError, lambda x: with_logits(x, x, pos_weight=x[:, 0])),
    "'mean', 'sum' or 'none', got 'batchmean'": (ValueError, lambda x: F.l1_loss(x, x, "batchmean")),
    "nll_loss needs integer labels": (TypeError, lambda x: F.nll_loss(x, x[:, 0])),
    r"nll_loss got .* \(2, 1\)": (ValueError, lambda x: F.nll_loss(x, [[0], [0]])),
}


@pytest.mark.parametrize("message", ERRORS)
def test_errors_say_what_is_wrong(message):
    kind, function = ERRORS[message]
    with pytest.raises(kind, match=message):
        function(gm.ones((2, 3)))
