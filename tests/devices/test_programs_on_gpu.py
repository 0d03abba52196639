"""Transforms, layers, optimizers, data and files give on a GPU what they give on the CPU."""

import copy
import itertools
import pickle

import numpy as np
import pytest

import gradmaker as gm
from gradmaker import nn
from gradmaker.autograd.tree import flatten
from gradmaker.devices import filling


def assert_agrees(program, gpu, tolerance=1e-4):
    """`program(device)` gives tensors. The default device stays the CPU."""
    results = []
    for device in ("cpu", gpu):
        gm.random.seed(0)
        results.append(flatten(program(device))[0])
    for expected, found in zip(*results, strict=True):
        assert (found.device, found.dtype) == (gpu, expected.dtype)
        np.testing.assert_allclose(
            *(x.numpy().astype(complex) for x in (found, expected)), tolerance, tolerance
        )


def data(device, *shape):
    return gm.random.normal(size=shape).to(device)


@pytest.mark.parametrize("function", [gm.remainder, gm.floor_divide], ids=lambda f: f.__name__)
def test_division_of_awkward_floats(each_gpu, function):
    pairs = np.array(
        list(itertools.product([0.0, -0.0, 1, -1, 0.1, -6, 3, 1e9, np.inf, -np.inf, np.nan], repeat=2))
    )

    def results(device):
        x, y = (gm.tensor(column, device=device, requires_grad=True) for column in pairs.T)
        out = gm.stack([function(x, y), function(x, 0.1), function(1.0, y)])
        return [z.numpy() for z in (out, *gm.autograd.grad((out + x + y).sum(), (x, y)))]

    with np.errstate(all="ignore"):
        found, expected = results(each_gpu), results("cpu")
    np.testing.assert_equal(found, expected)
    np.testing.assert_equal(*[np.signbit(z[0]) & (z[0] == 0) for z in (found, expected)])


@pytest.mark.parametrize("dtype", [gm.int64, gm.uint64], ids=str)
def test_remainders_of_integers_that_no_float_holds(gpu, dtype):
    numbers = np.array([0, 7, -7, 2**62 + 1, -(2**62) - 3]).astype(dtype)
    x = gm.tensor(numbers, device=gpu)
    with np.errstate(divide="ignore"):
        assert gm.fmod(x[:, None], x).tolist() == np.fmod(numbers[:, None], numbers).tolist()
    assert gm.fmod(x, 10).tolist() == np.fmod(numbers, 10).tolist()


@pytest.mark.parametrize("function", [gm.special.i0e, gm.special.i1e], ids=lambda f: f.__name__)
def test_scaled_bessel_functions_do_not_overflow(gpu, function):
    for dtype in gm.float32, gm.float64:
        x = gm.tensor([0, -3, 95, 499, -501, 800, 1e30, np.inf, np.nan], dtype)
        np.testing.assert_allclose(function(x.to(gpu)).numpy(), function(x).numpy(), 32 * np.finfo(dtype).eps)


@pytest.mark.parametrize("mode", ["full", "valid"])
def test_a_convolution_keeps_nan_and_rounding_local(gpu, mode, monkeypatch):
    monkeypatch.setattr(filling, "_MOST_TERMS", 14)
    x, y = np.array([1e20, 0, 0, 1, 2, 3, 0, np.nan]), np.array([1.0, 2, 4])
    for pair in (x, y), (y, x), (y, np.array([np.inf, 1])):
        found = gm.convolve(*[gm.tensor(z, device=gpu) for z in pair], mode)
        np.testing.assert_array_equal(found.numpy(), np.convolve(*pair, mode))


def written(x):
    y = x.clone()
    y[[0, 2, 0]] = 2 * x
    y[y > 0.5] = 0
    y[1][1:] += x[0, :2]
    return y


def smooth(x):
    return gm.tanh(x @ x.T).sum(axis=0) * nn.functional.softmax(x, axis=-1)[0]


def total(x):
    return smooth(x).sum()


TRANSFORMS = {
    "value_and_grad": gm.value_and_grad(total),
    "vjp": lambda x: gm.vjp(smooth, x)[1](x[0]),
    "jvp": lambda x: gm.jvp(smooth, (x,), (x,)),
    "jacobian": gm.jacobian(smooth),
    "hessian": gm.hessian(total),
    "hvp": lambda x: gm.hvp(total)(x, x),
    "vmap": lambda x: gm.vmap(gm.grad(total))(gm.stack([x, -x])),
    "vmap of draws": gm.vmap(nn.functional.dropout),
    "checkpoint": gm.grad(lambda x: gm.checkpoint(lambda x: nn.functional.dropout(smooth(x)))(x).sum()),
    "scan": gm.grad(lambda x: gm.scan(lambda h, row: (gm.tanh(h * row), h), x[0], x)[1].sum()),
    "cond": gm.grad(lambda x: gm.cond(x.sum() > 0, total, gm.sum, x)),
    "while_loop": lambda x: gm.while_loop(lambda x: abs(x).sum() < 99, lambda x: 2 * x, x),
    "writes": lambda x: (written(x), gm.grad(lambda x: (written(x) * x).sum())(x)),
    "lists": lambda x: gm.where(x > 0, x * [1, 2, 3], [0.5] * 3) @ [1, 2, 3],
    "shapes from data": lambda x: (gm.unique(gm.round(x)), gm.nonzero(x > 0), x[x > 0]),
    "complex": gm.grad(lambda x: abs(gm.fft.rfft(x) * 1j).sum()),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(each_gpu, name):
    assert_agrees(lambda device: TRANSFORMS[name](data(device, 3, 3)), each_gpu)


def test_gradcheck(each_gpu):
    assert gm.gradcheck(smooth, [data(each_gpu, 3, 3).astype(gm.float64).requires_grad_()])


LAYERS = {
    "convolutions": (
        lambda: nn.Sequential(nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.ConvTranspose2d(4, 1, 2, 2)),
        4,
    ),
    "pooling": (
        lambda: nn.Sequential(
            nn.Conv2d(2, 2, 1), nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(3)
        ),
        4,
    ),
    "norms": (
        lambda: nn.Sequential(
            nn.BatchNorm2d(2), nn.PReLU(), nn.GroupNorm(1, 2), nn.Dropout2d(), nn.RMSNorm(4)
        ),
        4,
    ),
    "LSTM": (lambda: nn.LSTM(4, 3, 2, dropout=0.5, bidirectional=True), 3),
    "GRU": (lambda: nn.GRU(4, 3), 3),
    "transformer": (lambda: nn.TransformerEncoderLayer(4, 2, 8), 3),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(each_gpu, no_transfers, name):
    make, rank = LAYERS[name]

    def program(device):
        layer, x = make().to(device), data(device, *(3, 2, 4, 4)[:rank])
        with no_transfers():
            outputs = flatten(layer(x))[0]
            gm.sin(outputs[0]).sum().backward()
            return outputs, [p.grad for p in layer.parameters()], list(layer.buffers()), layer.eval()(x)

    assert_agrees(program, each_gpu)


OPTIMIZERS = [
    x
    for x in map(vars(gm.optim).get, gm.optim.__all__)
    if isinstance(x, type) and x is not gm.optim.Optimizer
]


@pytest.mark.parametrize("dtype", [gm.float32, gm.bfloat16], ids=str)
@pytest.mark.parametrize("kind", OPTIMIZERS, ids=lambda kind: kind.__name__)
def test_optimizers(each_gpu, kind, dtype):
    def program(device):
        p = data(device, 2, 3).astype(dtype).requires_grad_()
        opt = kind([p], lr=0.1)
        schedule = gm.optim.lr_scheduler.StepLR(opt, 1)

        def closure():
            opt.zero_grad()
            loss = (p * p).sum()
            loss.backward()
            return loss

        for _ in range(2):
            opt.step(closure)
            schedule.step()
        return p

    assert_agrees(program, each_gpu, 1e-4 if dtype == gm.float32 else 2e-2)


@pytest.mark.parametrize("home", ["cpu", "gpu"])
def test_the_loader(gpu, home):
    def program(device):
        x = data(device if home == "gpu" else "cpu", 5, 2)
        dataset = gm.data.TensorDataset(x, x[:, 0])
        loader = gm.data.DataLoader(dataset, 2, shuffle=True, pin_memory=device == gpu, num_workers=2)
        batches = list(loader)
        assert device == "cpu" or batches[0][0].device == (gpu if home == "gpu" else "pinned")
        return [[x.to(device, non_blocking=True) for x in batch] for batch in batches]

    assert_agrees(program, gpu)


def test_files_and_copies(gpu, tmp_path):
    x = gm.arange(6, device=gpu).reshape(2, 3).astype(gm.bfloat16).T
    gm.save({"x": x}, path := tmp_path / "x.safetensors")
    assert gm.load(path)["x"].device == "cpu"
    for y in (gm.load(path, device=gpu)["x"], copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (y.device, y.dtype, y.tolist()) == (gpu, gm.bfloat16, x.tolist())


@pytest.mark.parametrize("dtype", [gm.float32, gm.bfloat16], ids=str)
def test_dlpack_shares_until_a_write(gpu, dtype):
    x = gm.tensor([1.0, 2.0], dtype, gpu)
    y = gm.from_dlpack(x)
    assert (y.device, y.dtype, y.data_ptr()) == (gpu, dtype, x.data_ptr())
    y[0] = 5
    assert (x.tolist(), y.tolist()) == ([1, 2], [5, 2])
    backwards = gm.from_dlpack(x[::-1], copy=True)
    assert (backwards.device, backwards.tolist()) == (gpu, [2, 1])
    x.__dlpack__(copy=True)  # while another GPU is current
    assert gm.from_dlpack(x, device="cpu").tolist() == [1, 2]


def test_dlpack_to_the_host_is_a_copy_on_request(gpu):
    x = gm.tensor([1.0, 2.0], device=gpu)
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2]
    with pytest.raises(BufferError):
        np.from_dlpack(x, device="cpu", copy=False)
