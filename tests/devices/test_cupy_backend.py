"""The CuPy back end, as far as it can be checked with no GPU."""

import subprocess
import sys

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.devices import dtypes
from tests.devices.fake_cupy import machine
from tests.ops.test_table import assert_same


@pytest.fixture
def gpu(each_gpu):
    return each_gpu


def test_work_on_the_cpu_does_not_import_cupy():
    code = "import sys, gradmaker as gm; gm.grad(gm.sin)(1.0); assert 'cupy' not in sys.modules"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


@pytest.mark.parametrize(
    "message", [r"need CuPy.*gradmaker\[cuda12\]", "no NVIDIA driver", "no GPU", "older than 14"]
)
def test_without_cupy_a_driver_or_a_gpu(install_cupy, monkeypatch, message):
    cupy = install_cupy(0, driver="driver" not in message)
    if "CuPy" in message:
        monkeypatch.setitem(sys.modules, "cupy", None)
    if "older" in message:
        cupy.__version__ = "13.6.0"
    assert not gm.cuda.is_available()
    gm.cuda.synchronize()
    x = gm.ones(2)
    for use in (lambda: x.to("cuda"), lambda: gm.zeros(2, device="cuda"), x.pin_memory):
        with pytest.raises(RuntimeError, match=message):
            use()


def test_counting_gpus(install_cupy):
    install_cupy(2)
    assert gm.cuda.is_available()
    gm.cuda.synchronize()
    assert machine.log == ["wait 0", "wait 1"]
    with pytest.raises(ValueError, match="no cuda:2: this machine has 2"):
        gm.ones(1, device="cuda:2")


def loss_of(x, w):
    h = gm.tanh(x @ w + 1)
    return (gm.where(h > 0.5, h, h * h)[1:] / gm.exp(h).sum(axis=0)).mean() + gm.ones_like(w).max()


@pytest.mark.parametrize("dtype", [gm.float64, gm.bfloat16], ids=str)
def test_forward_and_backward_stay_on_the_gpu(gpu, dtype):
    data = np.random.default_rng(0).normal(size=(2, 3, 3))
    expected = gm.grad(loss_of, 1)(*gm.tensor(data, dtype))
    x, w = (gm.tensor(one, dtype, gpu, requires_grad=True) for one in data)
    copies = machine.log
    copies.clear()
    loss_of(x, w).backward()
    assert copies == []
    assert w.grad.device == gpu
    assert_same([w.grad.to("cpu")], [expected], "")


def test_to_is_differentiable(gpu):
    x = gm.tensor([1.0, 2.0], requires_grad=True)
    y = x.to(gpu, gm.float64)
    assert y.to(gpu) is y and y.data_ptr() != x.data_ptr()
    (y * y).to("cpu").sum().backward()
    assert (x.grad.tolist(), x.grad.dtype, x.grad.device) == ([2, 4], gm.float32, "cpu")
    assert f"[1., 2.], dtype=float64, device='{gpu}'" in repr(y)


def test_mixing_devices_names_both(install_cupy):
    install_cupy(2)
    for a, b in [("cpu", "cuda:0"), ("cuda:0", "cuda:1")]:
        x, y = gm.ones(2, device=a), gm.ones(2, device=b)
        for call in (gm.add, lambda x, y: gm.trace(gm.add, x, y)):
            with pytest.raises(ValueError, match=rf"add got tensors on {a} and {b}.*\.to\("):
                call(x, y)
    assert gm.tensor([3.0], device="cuda:0").to("cuda:1").device == "cuda:1"


def test_a_cupy_array_is_copied_on_its_own_gpu(gpu):
    array = gm.tensor([1.0, 2.0], device=gpu)._data
    x = gm.tensor(array)
    assert (x.device, x.tolist()) == (gpu, [1, 2]) and x.data_ptr() != array.data.ptr


def test_the_default_device(gpu, monkeypatch):
    monkeypatch.setitem(dtypes.settings, "device", dtypes.settings["device"])
    gm.set_default_device(gpu)
    assert gm.tensor(1.0).device == gm.arange(3).device == gpu


@pytest.mark.parametrize("dtype", [gm.float32, gm.complex64, gm.int8], ids=str)
def test_repeated_indices_add_up(gpu, dtype):
    values, index = gm.tensor([1, 2, 4], dtype, gpu), gm.tensor([0, 2, 0], device=gpu)
    assert gm.ops.scatter_add(values, index, shape=(3,)).tolist() == [5, 0, 2]


def test_ops_on_pinned_memory_run_on_the_cpu(gpu):
    x = gm.tensor([1.0, 2.0]).pin_memory().requires_grad_()
    assert x.device == "pinned" and x.pin_memory() is x
    y = x * gm.tensor([3.0, 4.0])
    assert y.device == x.to("cpu").device == "cpu"
    y.to(gpu).sum().backward()
    assert x.grad.tolist() == [3, 4]


def test_a_program_runs_on_the_gpu(gpu):
    x = gm.tensor([1.0, 2.0], device=gpu)
    grad = gm.trace(gm.grad(lambda x, scale: (scale * x * x).sum()), x, 1.0)(x, 3.0)
    assert (grad.device, grad.tolist()) == (gpu, [6, 12])


def test_an_optimizer_follows_its_parameters_and_reads_nothing_back(gpu):
    def train(device):
        layer = gm.nn.Linear(1, 2, bias=False)
        layer.load_state_dict({"weight": gm.tensor([[1.0], [2.0]])})
        opt = gm.optim.Adam(layer.parameters(), lr=0.1)
        for where in ("cpu", device, device):
            layer.to(where)
            opt.zero_grad()
            (layer.weight * layer.weight).sum().backward()
            machine.log.clear()
            opt.step()
            assert "to host" not in machine.log
        assert {x.device for x in opt.state[layer.weight].values()} == {device}
        return [layer.weight.detach().to("cpu")]

    assert_same(train(gpu), train("cpu"), "")
