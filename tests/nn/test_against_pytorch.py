"""Layers and losses give PyTorch's values and gradients, from PyTorch's weights."""

import inspect

import numpy as np
import pytest

import gradmaker as gm

torch = pytest.importorskip("torch")

IMAGES = (2, 4, 7, 6)
LABELS = np.array([2, 0, -100, 2, 1])
VISIBLE = np.array([[True, False, True, True], [False] * 4, [True, True, True, False]])
CHANCES, SIGNS = np.array([0.1, 0.3, 0.6, 0.8, 0.9]), np.array([-1, 1, -1, -1, 1])
LONG_VECTORS = np.random.default_rng(0).normal(0, 100, (2, 5, 3))  # PyTorch adds 1e-12 to squared lengths
PLAIN = "ReLU6 SELU SiLU Mish LogSigmoid Hardswish Tanhshrink Softsign GLU"
ACTIVATIONS = [
    *((name,) for name in PLAIN.split()),
    *[("LeakyReLU", 0.2), ("ELU", 0.5), ("CELU", 0.5), ("Hardtanh", -2, 3), ("Softplus", 2, 5)],
    *[("LogSoftmax", 0), ("Softmin", 0)],
]


def made(name, *args, **kwargs):
    return lambda nn: getattr(nn, name)(*args, **kwargs)


# A shape stands for random floats.
LAYERS = {
    "Linear": (lambda nn: nn.Linear(4, 3), (2, 5, 4)),
    "Linear without bias": (lambda nn: nn.Linear(4, 3, False), (4,)),
    "Conv2d": (lambda nn: nn.Conv2d(4, 6, 3), IMAGES),
    "Conv2d with everything": (lambda nn: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), 2, False), IMAGES),
    "Conv2d same": (lambda nn: nn.Conv2d(4, 2, (2, 3), padding="same", dilation=(3, 2)), IMAGES),
    "Conv2d valid": (lambda nn: nn.Conv2d(4, 4, 2, 3, "valid", groups=4), IMAGES[1:]),
    "LayerNorm": (lambda nn: nn.LayerNorm(6), IMAGES),
    "LayerNorm without bias": (lambda nn: nn.LayerNorm((7, 6), 0.1, bias=False), IMAGES),
    "LayerNorm without parameters": (lambda nn: nn.LayerNorm(6, elementwise_affine=False), IMAGES),
    "Embedding": (lambda nn: nn.Embedding(4, 3), LABELS % 4),
    "Embedding with padding": (lambda nn: nn.Embedding(4, 3, -2), LABELS % 4),
    "MaxPool2d": (lambda nn: nn.MaxPool2d(2), IMAGES),
    "MaxPool2d with everything": (lambda nn: nn.MaxPool2d(3, (2, 1), 1, 2), IMAGES),
    "MaxPool2d with ties": (lambda nn: nn.MaxPool2d(3, 1, 1), np.arange(40.0).reshape(2, 4, 5) % 3),
    "AvgPool2d": (lambda nn: nn.AvgPool2d(3, 2, 1), IMAGES),
    "ReLU": (lambda nn: nn.ReLU(), np.array([-1.0, 0.0, 2.0])),
    "Sigmoid": (lambda nn: nn.Sigmoid(), (9,)),
    "Tanh": (lambda nn: nn.Tanh(), (9,)),
    "GELU": (lambda nn: nn.GELU(), (9,)),
    "GELU tanh": (lambda nn: nn.GELU("tanh"), (9,)),
    "Softmax": (lambda nn: nn.Softmax(1), IMAGES),
    "Flatten": (lambda nn: nn.Flatten(), IMAGES),
    "Flatten some": (lambda nn: nn.Flatten(0, -2), IMAGES),
    "Identity": (lambda nn: nn.Identity(), (3,)),
    "Dropout": (lambda nn: nn.Dropout(0.3).eval(), (3,)),
    "MSELoss": (lambda nn: nn.MSELoss(), (2, 3), (2, 3)),
    "MSELoss sum": (lambda nn: nn.MSELoss(reduction="sum"), (2, 3), (2, 3)),
    "CrossEntropyLoss": (lambda nn: nn.CrossEntropyLoss(), (5, 3), LABELS),
    "CrossEntropyLoss of images": (lambda nn: nn.CrossEntropyLoss(reduction="none"), (1, 3, 5), LABELS[None]),
    "CrossEntropyLoss soft": (lambda nn: nn.CrossEntropyLoss(label_smoothing=0.1), (2, 3, 4), (2, 3, 4)),
    "CrossEntropyLoss weighted": (
        lambda nn: nn.CrossEntropyLoss((gm if nn is gm.nn else torch).ones(3), label_smoothing=0.2),
        (5, 3),
        LABELS,
    ),
    "Bilinear": (lambda nn: nn.Bilinear(4, 3, 2), (2, 5, 4), (2, 5, 3)),
    "RMSNorm": (lambda nn: nn.RMSNorm((7, 6)), IMAGES),
    "GroupNorm": (lambda nn: nn.GroupNorm(2, 4, 0.1), IMAGES),
    "PReLU": (lambda nn: nn.PReLU(4), IMAGES),
    "Unflatten": (lambda nn: nn.Unflatten(-1, (-1, 2)), IMAGES),
    "CosineSimilarity": (lambda nn: nn.CosineSimilarity(), (5, 3), (5, 3)),
    **{
        name: (made(name, *settings), np.linspace(-7, 7, 12).reshape(3, 4)) for name, *settings in ACTIVATIONS
    },
    "L1Loss": (made("L1Loss"), (2, 3), (2, 3)),
    "HuberLoss": (made("HuberLoss", "sum", 0.5), (2, 3), (2, 3)),
    "SmoothL1Loss": (made("SmoothL1Loss", beta=0.5), (2, 3), (2, 3)),
    "NLLLoss": (made("NLLLoss", ignore_index=-100), (5, 3), LABELS),
    "BCELoss": (made("BCELoss"), CHANCES, CHANCES[::-1].copy()),
    "BCEWithLogitsLoss": (
        lambda nn: nn.BCEWithLogitsLoss(pos_weight=(gm if nn is gm.nn else torch).ones(5)),
        (5,),
        CHANCES,
    ),
    "KLDivLoss": (made("KLDivLoss", reduction="batchmean"), (5,), CHANCES),
    "PoissonNLLLoss": (made("PoissonNLLLoss"), (5,), CHANCES * 5),
    "PoissonNLLLoss full": (made("PoissonNLLLoss", False, True, reduction="none"), CHANCES, CHANCES * 5),
    "GaussianNLLLoss": (made("GaussianNLLLoss", full=True, eps=0.2), (5, 2), (5, 2), CHANCES),
    "MarginRankingLoss": (made("MarginRankingLoss", 0.5), (5,), (5,), SIGNS),
    "HingeEmbeddingLoss": (made("HingeEmbeddingLoss", 0.5), CHANCES, SIGNS),
    "CosineEmbeddingLoss": (made("CosineEmbeddingLoss", -0.5), *LONG_VECTORS, SIGNS),
    "TripletMarginLoss": (made("TripletMarginLoss", 2.0, 3, swap=True), (5, 3), (5, 3), (5, 3)),
    "Sequential": (
        lambda nn: nn.Sequential(
            nn.Conv2d(4, 2, 3), nn.Sequential(nn.Tanh(), nn.Flatten(), nn.Linear(40, 3))
        ),
        IMAGES,
    ),
}

ATTENTION = {
    "plain": {},
    "causal": {"is_causal": True, "scale": 0.7},
    "boolean mask": {"attn_mask": VISIBLE},
    "float mask": {"attn_mask": np.where(VISIBLE, 0.5, -np.inf)},
}


def assert_agree(ours, theirs, inputs):
    """Check the results of two functions and the gradients of their inputs."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=x) if isinstance(x, tuple) else x for x in inputs]
    xs, ys = ([lib.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays] for lib in (gm, torch))
    out, expected = ours(*xs), theirs(*ys)
    assert_close(out, expected)
    cotangent = rng.normal(size=out.shape)
    out.backward(cotangent)
    expected.backward(torch.tensor(cotangent))
    for x, y in zip(xs, ys):
        if y.requires_grad:
            assert_close(x.grad, y.grad)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), rtol=1e-11, atol=1e-13, strict=True)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    build, *inputs = LAYERS[name]
    ours, theirs = build(gm.nn).to(gm.float64), build(torch.nn).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    rng = np.random.default_rng(1)
    state = {key: rng.uniform(0.1, 1, value.shape) for key, value in theirs.state_dict().items()}
    ours.load_state_dict(state)
    theirs.load_state_dict({key: torch.tensor(value) for key, value in state.items()})
    assert_agree(ours, theirs, inputs)
    for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(mine.grad, other.grad)


def test_shared_layers_have_pytorchs_parameter_names_and_defaults():
    renamed = {"axis": "dim", "start_axis": "start_dim", "end_axis": "end_dim"}
    differences = set()
    for part in (gm.nn.activations, gm.nn.layers, gm.nn.losses, gm.nn.normalization, gm.nn.stateless):
        for name in {*part.__all__} & {*torch.nn.__dict__} - {"Identity"}:
            ours, theirs = (inspect.signature(getattr(nn, name)).parameters for nn in (gm.nn, torch.nn))
            for key, mine in ours.items():
                other = theirs.get(renamed.get(key, key))
                if other is None or other.default != mine.default:
                    differences.add(f"{name}.{key}")
    assert differences == {
        *("Softmax.axis", "LogSoftmax.axis", "Softmin.axis"),
        *("Dropout.mode", "BCEWithLogitsLoss.ignore_index"),
    }


TRACKING = {
    "BatchNorm1d": (made("BatchNorm1d", 3), (5, 3)),
    "BatchNorm2d averaging": (made("BatchNorm2d", 4, momentum=None, affine=False), IMAGES),
    "BatchNorm3d untracked": (made("BatchNorm3d", 2, 0.1, track_running_stats=False), (2, 2, 3, 2, 2)),
    "InstanceNorm1d of one sample": (made("InstanceNorm1d", 3), (3, 5)),
    "InstanceNorm2d tracked": (made("InstanceNorm2d", 4, 1e-3, 0.3, True, True), IMAGES),
}


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "jit"])
@pytest.mark.parametrize("name", TRACKING)
def test_running_statistics(name, compiled):
    build, shape = TRACKING[name]
    ours, theirs = build(gm.nn).to(gm.float64), build(torch.nn).double()
    call = gm.jit(ours) if compiled else ours
    for step, training in enumerate([True, True, False, True, False]):
        ours.train(training), theirs.train(training)
        assert_agree(call, theirs, [np.random.default_rng(step).normal(step, 2, shape)])
        assert list(ours.state_dict()) == list(theirs.state_dict())
        for key, expected in theirs.state_dict().items():
            assert_close(ours.state_dict()[key], expected)
    assert not compiled or call.traces == 2


@pytest.mark.parametrize("options", ATTENTION.values(), ids=ATTENTION)
def test_attention(options):
    def attend(lib):
        given = {key: lib.tensor(value) if key == "attn_mask" else value for key, value in options.items()}
        return lambda *xs: lib.nn.functional.scaled_dot_product_attention(*xs, **given)

    assert_agree(attend(gm), attend(torch), [(2, 2, 3, 5), (2, 2, 4, 5), (2, 2, 4, 6)])


def test_a_pytorch_state_dict_loads_as_it_is():
    ours, theirs = gm.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours.weight, theirs.weight)


def test_names_and_order_of_parameters_buffers_and_modules():
    def names(lib):
        model = lib.nn.Module()
        model.first = lib.nn.Linear(2, 2)
        model.register_buffer("count", lib.zeros(1))
        model.register_buffer("cache", lib.zeros(1), persistent=False)
        model.scale = lib.nn.Parameter(lib.ones(1))
        model.blocks = lib.nn.ModuleList([lib.nn.LayerNorm(2), model.first])
        named = (
            model.named_parameters(),
            model.named_buffers(),
            model.named_modules(),
            model.named_children(),
        )
        return list(model.state_dict()), *([name for name, _ in pairs] for pairs in named)

    assert names(gm) == names(torch)
