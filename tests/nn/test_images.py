"""Convolution, pooling, resizing and padding: awkward points, transforms and errors."""

import inspect
import pickle

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker import nn
from gradmaker.compiler.lowering import Lowering

IMAGE = gm.ones((1, 2, 4, 4))


@pytest.fixture(autouse=True)
def seeded():
    gm.random.seed(0)


def network():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, 2, 1, padding_mode="reflect"),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.ConvTranspose2d(4, 4, 3, 2, groups=2),
        nn.Dropout2d(0.3),
        nn.Upsample(6, mode="bicubic", align_corners=True),
        nn.AvgPool2d(3, 1, 1, count_include_pad=False),
        nn.AdaptiveMaxPool2d(4),
        nn.Upsample(5),
        nn.AdaptiveAvgPool2d(3),
    )


def test_a_step_compiles_once_with_no_library_call(monkeypatch):
    model, x, called = network(), gm.random.standard_normal((2, 2, 9, 9)), []
    monkeypatch.setattr(Lowering, "library_call", lambda _, step: called.append(step.name))

    def gradients(x):
        return gm.autograd.grad((model(x) ** 2).sum(), list(model.parameters()))

    compiled = gm.jit(gradients)
    for seed in range(2):
        found, expected = [(gm.random.seed(seed), f(x))[1] for f in (compiled, gradients)]
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_allclose(a.numpy(), b.numpy(), 1e-4, 1e-6)
    assert (called, compiled.traces) == ([], 1)


def test_examples_that_share_filters_are_one_batch():
    x, weight = gm.ones((5, 2, 3, 6, 6)), gm.ones((4, 3, 3, 3))
    program = gm.trace(gm.grad(lambda w, x: gm.vmap(lambda x: F.conv2d(x, w))(x).sum()), weight, x)
    (step,) = [step for step in program.ops if step.name == "correlate_channels"]
    assert (step.inputs[0].shape, step.outputs[0].shape) == ((10, 3, 6, 6), weight.shape)


def test_vmap_over_no_examples():
    grads = gm.vmap(gm.grad(lambda w, x: F.conv1d(x, w).sum()), (None, 0))(
        gm.ones((4, 3, 2)), gm.ones((0, 3, 6))
    )
    assert grads.shape == (0, 4, 3, 2)


def test_an_infinite_element_reaches_only_its_own_window():
    out = F.conv_transpose1d([[1.0, gm.inf, 1.0]], gm.ones((1, 1, 3)), stride=2)
    assert out.tolist() == [[1, 1, gm.inf, gm.inf, gm.inf, 1, 1]]
    assert F.adaptive_avg_pool1d([[1.0, 3.0, gm.inf, 5.0, 7.0]], 3).tolist() == [[2, gm.inf, 6]]


@pytest.mark.parametrize(("size", "stride", "length"), [(16, 16, 32), (7, 1, 7), (3, 10**6, 5)])
def test_windows_that_do_not_overlap_need_one_product_for_their_gradient(size, stride, length):
    weight, x = gm.ones((5, 3, size, size)), gm.ones((2, 3, length, length))
    program = gm.trace(gm.grad(lambda x: F.conv2d(x, weight, stride=stride).sum()), x).decompose()
    assert [step for step in program.ops if step.name == "contract"][-1].inputs[1].size == weight.size
    assert program(x).max().item() == 5


def test_output_size_chooses_among_the_lengths_that_a_stride_merges():
    layer = nn.ConvTranspose2d(2, 3, 3, stride=2, padding=1)
    assert layer(IMAGE).shape == (1, 3, 7, 7)
    assert layer(IMAGE, output_size=(1, 3, 8, 7)).shape == (1, 3, 8, 7)
    assert layer(IMAGE[0], (7, 8)).shape == (3, 7, 8)


def test_transposed_filters_start_within_the_bound_of_their_second_axis():
    layer = nn.ConvTranspose1d(100, 8, 4, groups=2)
    assert layer.weight.shape == (100, 4, 4) and 0.24 < abs(layer.weight).max().item() <= 0.25


@pytest.mark.parametrize(
    ("rank", "ndim", "lead"), [(1, 2, 1), (1, 3, 2), (2, 3, 2), (2, 4, 2), (3, 4, 1), (3, 5, 2)]
)
def test_whole_channels_are_dropped(rank, ndim, lead):
    x = gm.ones((20,) * lead + (2,) * (ndim - lead))
    rows = getattr(nn, f"Dropout{rank}d")(0.75)(x).reshape(20**lead, -1).numpy()
    assert (rows == rows[:, :1]).all() and set(rows[:, 0]) == {0, 4}
    assert not getattr(F, f"dropout{rank}d")(x, 1.0).any()


SAME_VALUES = [
    lambda x: F.pad(x, (0, 0)),
    lambda x: F.pad(x, ()),
    lambda x: F.interpolate(x, 4),
    lambda x: F.interpolate(x, 4, mode="bilinear"),
    lambda x: F.adaptive_avg_pool2d(x, None),
    lambda x: F.pixel_shuffle(x, 1),
]


@pytest.mark.parametrize("function", SAME_VALUES)
def test_a_write_to_an_unchanged_result_leaves_the_input(function):
    x = gm.ones(IMAGE.shape)
    out = function(x)
    out += 1
    assert (x == 1).all() and (out == 2).all()


def test_the_functions_of_each_rank_are_ordinary_functions():
    assert pickle.loads(pickle.dumps(F.avg_pool3d)) is F.avg_pool3d
    assert list(inspect.signature(F.conv1d).parameters)[:2] == ["x", "weight"]


REFUSED = {
    r"conv1d needs \(batch, channels, length\)": lambda: nn.Conv1d(2, 2, 1)(IMAGE),
    r"\(channels, out / groups, height, width\)": lambda: F.conv_transpose2d(IMAGE, gm.ones((3, 2, 1, 1))),
    "groups must be": lambda: F.conv2d(IMAGE, IMAGE, groups=0),
    "below stride": lambda: nn.ConvTranspose2d(2, 2, 3, output_padding=1)(IMAGE),
    "use less padding": lambda: nn.ConvTranspose2d(2, 2, 1, padding=2)(IMAGE),
    r"from \(9, 9\) to \(10, 10\)": lambda: nn.ConvTranspose2d(2, 2, 3, 2)(IMAGE, (8, 9)),
    "padding_mode in": lambda: nn.ConvTranspose2d(2, 2, 3, padding_mode="reflect"),
    "stride of 1": lambda: nn.Conv3d(2, 2, 3, 2, "same"),
    "cannot be 0": lambda: F.avg_pool2d(IMAGE, 2, divisor_override=0),
    "output_size must be": lambda: F.adaptive_avg_pool2d(IMAGE, (1, 1, 1)),
    "either size": lambda: F.interpolate(IMAGE, 2, 2),
    "has the modes nearest": lambda: F.interpolate(IMAGE, 2, mode="cubic"),
    "mode='linear' needs": lambda: F.interpolate(IMAGE, 2, mode="linear"),
    "neither align_corners": lambda: F.interpolate(IMAGE, 2, align_corners=False),
    "leaves nothing": lambda: F.interpolate(IMAGE, scale_factor=0.1),
    "gm.pad takes NumPy's form": lambda: F.pad(IMAGE, ((1, 1), (1, 1))),
    "has the modes constant": lambda: F.pad(IMAGE, (1, 1), "edge"),
    "less than the lengths": lambda: F.pad(IMAGE, (4, 0), "reflect"),
    "cuts off more": lambda: F.pad(IMAGE, (-3, -2)),
    "only with mode='constant'": lambda: F.pad(IMAGE, (1, 1), "replicate", 2),
    r"channels \* 4": lambda: F.pixel_shuffle(IMAGE, 2),
    r"\(3, 3\) windows": lambda: F.fold(IMAGE[0], 4, 2),
    "p from 0 to 1": lambda: F.dropout2d(IMAGE, 1.5),
}


@pytest.mark.parametrize("message", REFUSED)
def test_errors_say_what_is_wrong(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()
