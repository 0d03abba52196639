"""Memory shared by DLPack and `copy=False`, and tensors that are pickled or copied."""

import array
import copy
import gc
import pickle
import subprocess
import sys

import numpy as np
import pytest

import gradmaker as gm

LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "strided": lambda x: x[:, ::2],
    "0-d": lambda x: x[1, 1, ...],
    "0-size": lambda x: x[:0],
}
OUR_LAYOUTS = LAYOUTS | {"reversed": lambda x: x[::-1], "broadcast": lambda x: gm.broadcast_to(x, (2, 2, 3))}
SHARERS = {"dlpack": gm.from_dlpack, "asarray": lambda x: gm.asarray(x, copy=False)}


@pytest.fixture(params=["numpy", "torch", "jax.numpy"])
def library(request):
    return pytest.importorskip(request.param)


@pytest.mark.parametrize("layout", OUR_LAYOUTS.values(), ids=OUR_LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "int16", "bool", "complex64"])
def test_export(library, layout, dtype):
    x = layout(gm.arange(6).astype(dtype).reshape(2, 3))
    np.testing.assert_array_equal(np.asarray(library.from_dlpack(x)), x.numpy(), strict=True)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_import(library, layout):
    theirs = layout(library.asarray(np.arange(6, dtype=np.float32).reshape(2, 3)))
    x, expected = gm.from_dlpack(theirs), np.array(np.asarray(theirs))
    del theirs
    gc.collect()
    np.testing.assert_array_equal(gm.jit(lambda x: x * 2)(x).numpy(), expected * 2, strict=True)
    np.testing.assert_array_equal(np.asarray(library.from_dlpack(x)), expected, strict=True)


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_bfloat16_goes_both_ways(name):
    library = pytest.importorskip(name)
    theirs = library.from_dlpack(gm.tensor([-1e6, 1.5], gm.bfloat16))
    assert theirs.dtype == library.bfloat16 and theirs.tolist() == [-999424, 1.5]
    back = gm.from_dlpack(theirs * 2)
    assert back.dtype is gm.bfloat16 and back.tolist() == [-1998848, 3]


@pytest.mark.parametrize("share", SHARERS.values(), ids=SHARERS)
def test_memory_is_shared_in_until_our_first_write(share):
    source = np.zeros(3)
    x = share(source)
    source[0] = 1
    assert x.tolist() == [1, 0, 0] and np.shares_memory(np.from_dlpack(x), source) and source.flags.writeable
    x[1] = 2
    source[2] = 3
    assert (x.tolist(), source.tolist()) == ([1, 2, 0], [1, 0, 3])


@pytest.mark.parametrize("share", SHARERS.values(), ids=SHARERS)
@pytest.mark.parametrize("compile", [gm.jit, lambda step: step], ids=["jit", "eager"])
def test_an_optimizer_does_not_write_to_shared_memory(share, compile):
    source = np.ones(1 << 16, np.float32)
    w = share(source).requires_grad_()
    optimizer = gm.optim.SGD([w], lr=0.25)

    @compile
    def step():
        optimizer.zero_grad()
        w.sum().backward()
        optimizer.step()

    step()
    exported = np.from_dlpack(w.detach(), copy=False)
    step()
    assert (source[0], exported[0], w[0].item()) == (1, 0.75, 0.5)


def test_memory_is_shared_out_until_our_first_write():
    x = gm.zeros(3)
    address, exported = x.data_ptr(), np.from_dlpack(x)
    assert exported.ctypes.data == address == x.data_ptr() and not exported.flags.writeable
    x[0] = 1
    assert exported.tolist() == [0, 0, 0]
    assert np.from_dlpack(x, copy=True).ctypes.data != x.data_ptr()
    assert gm.from_dlpack(exported, copy=True).data_ptr() != address


def test_a_consumer_that_writes_reaches_neither_the_tape_nor_other_tensors():
    torch = pytest.importorskip("torch")
    w, x = gm.ones(2, requires_grad=True), gm.tensor([2.0, 3.0])
    loss, part = (w * x).sum(), x[:1]
    for exported in (x, w.detach()):
        theirs = torch.from_dlpack(exported)
        assert theirs.data_ptr() == exported.data_ptr()
        theirs.zero_()
    loss.backward()
    assert (w.grad.tolist(), part.tolist(), w.tolist()) == ([2, 3], [2], [1, 1])


def test_export_refuses_what_it_would_lose():
    x = gm.ones(2, requires_grad=True)
    for export in (np.from_dlpack, gm.from_dlpack):
        with pytest.raises(TypeError, match=r"x\.detach\(\)"):
            export(x * 2)
    with gm.no_grad():
        assert np.from_dlpack(x).tolist() == [1, 1]
    with pytest.raises(gm.TraceError, match="DLPack"):
        gm.jit(np.from_dlpack)(gm.ones(2))
    with pytest.raises(BufferError, match="device type 10"):
        gm.ones(2).__dlpack__(dl_device=(10, 0))


def test_asarray_copies_unless_asked_to_share():
    source, x = np.ones(2), gm.ones(2, requires_grad=True)
    assert gm.asarray(source).data_ptr() != source.ctypes.data and gm.asarray(x, copy=False) is x
    assert gm.asarray(x, copy=True).data_ptr() != x.data_ptr() and gm.asarray(x, copy=True).requires_grad
    misaligned = np.zeros(9, np.uint8)[1:].view(float)
    for data in (1.0, [1.0], source.astype(">f8"), misaligned, np.ma.masked_equal(source, 1)):
        with pytest.raises(ValueError, match="cannot share"):
            gm.asarray(data, copy=False)
    for data in (source, x):
        with pytest.raises(ValueError, match="not int8"):
            gm.asarray(data, gm.int8, copy=False)


def test_buffers():
    numbers = array.array("d", [1, 2])
    shared, copied = gm.asarray(numbers, copy=False), gm.asarray(memoryview(numbers))
    numbers[0] = 5
    assert (shared.tolist(), copied.tolist(), copied.dtype) == ([5, 2], [1, 2], gm.float64)
    assert gm.asarray(b"ab").tolist() == gm.asarray(b"ab", copy=False).tolist() == [97, 98]


def pickled(protocol):
    return lambda x: pickle.loads(pickle.dumps(x, protocol))


COPIERS = {"deepcopy": copy.deepcopy, "copy": copy.copy} | {str(n): pickled(n) for n in range(6)}


@pytest.mark.parametrize("duplicate", COPIERS.values(), ids=COPIERS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex128"])
def test_copies_are_equal_and_independent(duplicate, dtype):
    x = gm.arange(6).astype(dtype).reshape(2, 3)
    for layout in OUR_LAYOUTS.values():
        twin = duplicate(layout(x))
        assert twin.dtype is x.dtype and twin.tolist() == layout(x).tolist()
        twin[...] = 9
    assert x.tolist() == [[0, 1, 2], [3, 4, 5]]
    parameter = gm.nn.Parameter(x)
    parameter.grad = gm.ones_like(x)
    twin = duplicate(parameter)
    abs(twin + 1).sum().backward()
    assert type(twin) is gm.nn.Parameter and (twin.grad[0, 0].item(), parameter.grad[0, 0].item()) == (2, 1)


def test_a_pickle_loads_in_another_process():
    data = pickle.dumps([gm.nn.Parameter(gm.ones(1000, gm.bfloat16)), gm.sin, gm.arctan, gm.device("cpu")])
    code = """
import pickle, sys
x, sin, arctan, device = pickle.load(sys.stdin.buffer)
print(x.sum().item(), x.dtype, x.requires_grad, sin(0).item(), arctan(0).item(), device)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], input=data)
    assert printed.split() == b"1000.0 bfloat16 True 0.0 0.0 cpu".split()
