"""Activations, norms and losses give PyTorch's values and two orders of its gradients, kinks included."""

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F

torch = pytest.importorskip("torch")

rng = np.random.default_rng(0)
POINTS = np.array([-1e4, -30, -6, -3, -2, -1, -0.3, 0, 0.3, 1, 2, 3, 6, 19, 30, 1e4])
CHANCES, OTHER_CHANCES = rng.uniform(0.01, 0.99, (2, 4, 3))
ROWS, OTHER_ROWS = rng.normal(size=(2, 4, 3))
IMAGES, LARGE_IMAGES = rng.normal(3, 2, (2, 6, 3, 2)), rng.normal(3, 2, (4, 6, 15, 15))
WEIGHT, BIAS = rng.uniform(0.5, 2, (2, 6))
LABELS = np.array([2, -100, 0, 2])

ACTIVATIONS = [
    *("relu", "relu6", "leaky_relu", "hardtanh", "elu", "celu", "selu", "hardswish", "softsign"),
    *("silu", "gelu", "softplus", "logsigmoid", "tanhshrink", "sigmoid"),
]


def call(name, *args, **options):
    return pytest.param(name, args, options, id="-".join([name, *options]))


CALLS = [
    *(call(name, POINTS) for name in ACTIVATIONS),
    call("leaky_relu", POINTS, 0.2, False),
    call("hardtanh", POINTS, min_val=-2, max_val=3),
    call("elu", POINTS, alpha=2.0),
    call("celu", POINTS, alpha=2.0),
    call("celu", POINTS[2:], alpha=-2.0),
    call("gelu", POINTS, approximate="tanh"),
    call("softplus", POINTS, beta=2, threshold=3),
    call("softplus", POINTS, beta=-0.5),
    call("mish", POINTS[:-1]),  # PyTorch's second derivative is NaN at 1e4
    call("prelu", POINTS + 0.1, WEIGHT[:1]),  # and its two mixed derivatives differ at 0
    call("prelu", IMAGES - 3, WEIGHT),
    call("glu", IMAGES),
    call("glu", IMAGES, axis=1),
    call("softmin", IMAGES, axis=1),
    call("layer_norm", IMAGES, (3, 2)),
    call("rms_norm", IMAGES * 1e-8, (3, 2)),
    call("rms_norm", ROWS, (3,), WEIGHT[:3], eps=0.1),
    call("group_norm", IMAGES, 2, WEIGHT, BIAS),
    call("group_norm", IMAGES, 6, eps=0.1),
    call("batch_norm", IMAGES, None, None, WEIGHT, BIAS, True),
    call("instance_norm", IMAGES, None, None, WEIGHT, BIAS),
    call("normalize", IMAGES),
    call("normalize", ROWS, p=1, axis=0, eps=3.0),
    call("cosine_similarity", ROWS, OTHER_ROWS),
    call("cosine_similarity", ROWS, OTHER_ROWS[:, :1]),
    call("cosine_similarity", ROWS[:, None], OTHER_ROWS, axis=-1),
    *(
        one
        for reduction in ("mean", "sum", "none")
        for one in (
            call("mse_loss", ROWS, OTHER_ROWS, weight=CHANCES, reduction=reduction),
            call("l1_loss", POINTS, 0 * POINTS, reduction=reduction),
            call("huber_loss", POINTS, 0 * POINTS, reduction=reduction),
            call("smooth_l1_loss", POINTS, 0 * POINTS, reduction=reduction),
            call("binary_cross_entropy", CHANCES, OTHER_CHANCES, weight=WEIGHT[:3], reduction=reduction),
            call("binary_cross_entropy_with_logits", POINTS, np.linspace(0, 1, 16), reduction=reduction),
            call("nll_loss", ROWS, LABELS, weight=WEIGHT[:3], reduction=reduction),
        )
    ),
    call("l1_loss", ROWS, OTHER_ROWS, weight=CHANCES),
    call("huber_loss", POINTS, 0 * POINTS, delta=2.0, weight=abs(POINTS)),
    call("smooth_l1_loss", POINTS, 0 * POINTS, beta=2.0),
    call("smooth_l1_loss", POINTS, 0 * POINTS, beta=0.0),
    call("binary_cross_entropy_with_logits", ROWS, CHANCES, weight=OTHER_CHANCES, pos_weight=WEIGHT[:3]),
    call("nll_loss", ROWS, abs(LABELS) % 3, ignore_index=2),
    call("kl_div", ROWS, CHANCES, reduction="batchmean"),
    call("kl_div", ROWS, OTHER_ROWS, reduction="none", log_target=True),
]


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), rtol=1e-9, atol=1e-12, strict=True)


def derivatives(lib, function, args, options, orders=2):
    """The result, the gradients of a random sum of it, and so on. Arrays passed by position vary."""
    rng = np.random.default_rng(1)
    args = [lib.tensor(x, requires_grad=x.dtype == float) if isinstance(x, np.ndarray) else x for x in args]
    options = {key: lib.tensor(x) if isinstance(x, np.ndarray) else x for key, x in options.items()}
    varying = [x for x in args if getattr(x, "requires_grad", False)]
    found = latest = [function(*args, **options)]
    for _ in range(orders):
        # Adding zeros keeps every input on the tape, whether or not this order depends on it.
        total = sum((y * lib.tensor(rng.normal(size=tuple(y.shape)))).sum() for y in latest)
        total = total + sum((0 * x).sum() for x in varying)
        latest = list(lib.autograd.grad(total, varying, create_graph=True))
        found = found + latest
    return found


@pytest.mark.parametrize(("name", "args", "options"), CALLS)
def test_values_and_two_derivatives(name, args, options):
    theirs = {"dim" if key == "axis" else key: value for key, value in options.items()}
    expected = derivatives(torch, getattr(torch.nn.functional, name), args, theirs)
    for ours, other in zip(derivatives(gm, getattr(F, name), args, options), expected, strict=True):
        assert_close(ours, other)


def test_hardsigmoid():
    """PyTorch has no second derivative for it, and its slope is a float32 sixth."""
    expected = derivatives(torch, torch.nn.functional.hardsigmoid, [POINTS], {}, orders=1)
    for ours, other in zip(derivatives(gm, F.hardsigmoid, [POINTS], {}, orders=1), expected, strict=True):
        np.testing.assert_allclose(ours.numpy(), other.detach().numpy(), rtol=1e-7)


@pytest.mark.parametrize("images", [IMAGES, LARGE_IMAGES], ids=["small", "large"])
@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
@pytest.mark.parametrize("wrap", [lambda function: function, gm.jit], ids=["eager", "jit"])
def test_running_statistics(name, images, wrap):
    def outcomes(lib, wrap):
        mean, var, weight, bias = (lib.tensor(x) for x in (BIAS, WEIGHT, WEIGHT, BIAS))

        @wrap
        def step(x, training):
            out = getattr(lib.nn.functional, name)(x, mean, var, weight, bias, training, 0.3)
            return out.detach(), *lib.autograd.grad((out**3).sum(), x)

        for i, training in enumerate([True, True, False, True, False]):
            yield from step(lib.tensor(images * (i + 1), requires_grad=True), training)
            yield from (mean.clone(), var.clone())
        assert not mean.requires_grad and not var.requires_grad

    for ours, theirs in zip(outcomes(gm, wrap), outcomes(torch, lambda function: function), strict=True):
        assert_close(ours, theirs)
