"""Convolution, pooling, resizing and padding give PyTorch's results, for settings drawn at random."""

import random

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

DRAWS, COMPILED = 50, 1


def some(r, rank, low, high):
    return tuple(r.randint(low, high) for _ in range(rank))


def image(r, rank, channels=2, batched=False):
    return (2,) * (batched or r.random() < 0.7) + (channels, *some(r, rank, 1, 12 - 2 * rank))


def conv(r, rank):
    groups, stride = r.randint(1, 2), some(r, rank, 1, r.choice([1, 4]))
    padding = r.choice([some(r, rank, 0, 3), "valid", "same" if max(stride) == 1 else 1])
    shapes = [image(r, rank, 2 * groups), (3 * groups, 2, *some(r, rank, 1, 4)), (3 * groups,)]
    return f"conv{rank}d", shapes, (stride, padding, some(r, rank, 1, r.choice([1, 3])), groups)


def conv_transpose(r, rank):
    groups, stride, dilation = r.randint(1, 2), some(r, rank, 1, 4), some(r, rank, 1, r.choice([1, 4]))
    extra = tuple(r.randrange(max(pair)) for pair in zip(stride, dilation))
    shapes = [image(r, rank, 2 * groups), (2 * groups, 3, *some(r, rank, 1, 7 - rank)), (3 * groups,)]
    return f"conv_transpose{rank}d", shapes, (stride, some(r, rank, 0, 3), extra, groups, dilation)


def window(r, rank):
    size = some(r, rank, 1, 4)
    return size, some(r, rank, 1, 3), tuple(r.randint(0, k // 2) for k in size)


def max_pool(r, rank):
    shape = image(r, rank)
    dilation = tuple(r.randint(1, 1 + (n > 2)) for n in shape[-rank:])  # so that no window is all padding
    return f"max_pool{rank}d", [shape], (*window(r, rank), dilation, r.random() < 0.5, True)


def avg_pool(r, rank):
    options = (r.random() < 0.5, r.random() < 0.5, r.choice([None, None, 3]))[: 2 + (rank > 1)]
    shape = image(r, rank)
    shape = tuple(n + 3 * (rank == 3) for n in shape)  # for volumes, PyTorch wants a window to fit unpadded
    return f"avg_pool{rank}d", [shape], (*window(r, rank), *options)


def adaptive_pool(r, rank):
    size = tuple(None if rank > 1 and r.random() < 0.2 else n for n in some(r, rank, 1, 7))
    kind = r.choice(["avg", "max"])
    return f"adaptive_{kind}_pool{rank}d", [image(r, rank)], (size, True)[: 1 + (kind == "max")]


def interpolate(r, rank):
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    mode = r.choice(["nearest", "nearest-exact", "area", *smooth, *smooth])
    scales = tuple(r.choice([0.5, 0.7, 1.0, 1.1, 1.5, 2.0, 2.3, 3.0]) for _ in range(rank))
    size, scales, recompute = r.choice([(some(r, rank, 1, 12), None, None), (None, scales, r.random() < 0.3)])
    corners, antialias = (
        (r.random() < 0.4, rank == 2 and r.random() < 0.4) if mode in smooth else (None, False)
    )
    shape = image(r, rank, batched=True)
    antialias &= (size[-1] if size else shape[-1] * scales[-1]) >= 2  # PyTorch's is wrong for one column
    return "interpolate", [shape], (size, scales, mode, corners, recompute, antialias)


def pad(r, rank):
    mode, shape = r.choice(["constant", "reflect", "replicate", "circular"]), image(r, rank)
    widths = [r.randint(-((n - 1) // 2), n // 2) for n in shape[: -rank - 1 : -1] for _ in range(2)]
    return "pad", [shape], (widths, mode, 2.5 if mode == "constant" else None)


def patches(r, _):
    options = some(r, 2, 1, 3), some(r, 2, 1, 2), some(r, 2, 0, 2), some(r, 2, 1, 3)
    shape = (2,) * r.randint(0, 1) + (8, 6, 8)
    columns = F.unfold(gm.ones(shape), *options).shape
    return r.choice(
        [
            ("unfold", [shape], options),
            ("fold", [columns], (shape[-2:], *options)),
            (r.choice(["pixel_shuffle", "pixel_unshuffle"]), [shape], (2,)),
        ]
    )


def results(library, function, options, weights, *inputs):
    """What a function gives, and the gradients of a weighted sum of it."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs, *options)
    out, *indices = out if type(out) is tuple else (out,)
    weights = weights[: int(np.prod(out.shape))].reshape(out.shape)
    return [out.detach(), *indices, *library.autograd.grad(out, inputs, weights)]


@pytest.mark.parametrize(
    "draw", [conv, conv_transpose, max_pool, avg_pool, adaptive_pool, interpolate, pad, patches]
)
def test_values_and_gradients(draw):
    r, rng, compared = random.Random(0), np.random.default_rng(0), 0
    weights = rng.standard_normal(1 << 19)
    for turn in range(DRAWS):
        name, shapes, options = draw(r, r.choice([1, 2, 1, 2, 3]))
        arrays = [weights, *(rng.standard_normal(shape).round(1) for shape in shapes)]  # which has ties

        def ours(*tensors, name=name, options=options):
            return results(gm, getattr(F, name), options, *tensors)

        try:
            expected = results(torch, getattr(torch.nn.functional, name), options, *map(torch.tensor, arrays))
        except RuntimeError:
            with pytest.raises(ValueError):
                ours(*map(gm.tensor, arrays))
            continue
        compared += 1
        found = (gm.jit(ours) if turn < COMPILED else ours)(*map(gm.tensor, arrays))
        for a, b in zip(found, expected, strict=True):
            label = f"{name} {shapes} {options}"
            np.testing.assert_allclose(a.numpy(), b.numpy(), 1e-10, 1e-10, err_msg=label, strict=True)
    assert compared > DRAWS // 2


def layers(rank):
    return [
        ("Conv", 4, 6, 3),
        ("Conv", 4, 6, 3, 2, 2, 2, 2, False, "reflect"),
        ("Conv", 4, 4, 2, 1, "same", 3, 1, True, "circular"),
        ("Conv", 4, 4, 2, 1, 1, 1, 4, True, "replicate"),
        ("ConvTranspose", 4, 6, 3, 2, 1, 1, 2, True, 2),
        ("MaxPool", 2),
        ("MaxPool", 3, 2, 1, 1, False, True),
        ("AvgPool", 2),
        ("AvgPool", 3, 2, 1, True, False),
        ("AdaptiveAvgPool", 4),
        ("AdaptiveMaxPool", (4,) * rank),
        ("Dropout", 0.2),
        ("ZeroPad", 1),
        ("ConstantPad", 1, 3.5),
        ("ReflectionPad", (1, 2) * rank),
        ("ReplicationPad", 2),
        ("CircularPad", 2),
    ]


LAYERS = [(rank, f"{name}{rank}d", args) for rank in (1, 2, 3) for name, *args in layers(rank)] + [
    (2, "Upsample", [None, 2]),
    (2, "Upsample", [(3, 7), None, "bicubic", True]),
    (2, "PixelShuffle", [2]),
    (2, "PixelUnshuffle", [2]),
    (2, "Unfold", [2, 2, 1, 3]),
    (1, "Fold", [(3, 4), 2]),
]


@pytest.mark.parametrize(("rank", "name", "args"), LAYERS)
def test_layers(rank, name, args):
    ours, theirs = getattr(gm.nn, name)(*args).eval(), getattr(torch.nn, name)(*args).eval()
    assert ours.extra_repr() == theirs.extra_repr().removesuffix(", inplace=False")
    theirs.load_state_dict({key: torch.tensor(value.numpy()) for key, value in ours.state_dict().items()})
    x = np.random.default_rng(0).standard_normal((2, 4, *(6,) * rank), dtype=np.float32)
    expected = theirs(torch.tensor(x)).detach().numpy()
    np.testing.assert_allclose(ours(gm.tensor(x)).numpy(), expected, atol=1e-5, strict=True)
