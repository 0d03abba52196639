"""The stand-in has nothing that the real CuPy lacks. Importing that needs no GPU."""

import importlib
import inspect
import re
from functools import reduce

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.devices.dtypes import ALL
from tests.devices import fake_cupy
from tests.devices.fake_cupy import names, nccl


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def parameters_of(function):
    """Compiled functions show their signature only in their docstring."""
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        listed = re.search(r"\((.*)\)", function.__doc__).group(1)
        return [part.partition("=")[0].split()[-1] for part in listed.split(",") if part]


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def test_names(cupy):
    special = importlib.import_module("cupyx.scipy.special")
    modules = fake_cupy.make(1)
    paths = ["", "cuda", "cuda.runtime", "cuda.Device", "linalg", "fft", "lib.stride_tricks", "ndarray"]
    pairs = [[reduce(getattr, filter(None, p.split(".")), x) for x in (modules["cupy"], cupy)] for p in paths]
    pairs += [(modules["cupyx"], importlib.import_module("cupyx")), (modules["cupyx.scipy.special"], special)]
    pairs += [
        (modules["cupy"].zeros(1), cupy.ndarray),
        (modules["cupy"].zeros(1).data, cupy.cuda.MemoryPointer),
    ]
    assert [name for ours, real in pairs for name in public(ours) if not hasattr(real, name)] == ["of"] * 2


def test_parameters_are_the_real_ones_in_the_real_order(cupy):
    tables = {
        cupy: names.FUNCTIONS,
        cupy.ndarray: names.METHODS,
        cupy.linalg: names.LINALG,
        cupy.fft: names.FFT,
    }
    for owner, table in tables.items():
        for name, ours in table.items():
            real = [x for x in parameters_of(getattr(owner, name)) if x != "self"]
            if "*" in ours:
                assert set(ours.split()[1:]) <= set(real), name
            else:
                assert ours.split() == real[: len(ours.split())], name


def real_result(ufunc, dtype):
    """The dtype of the first loop that operands of `dtype` fit, as CuPy chooses it."""

    def of(char):
        return gm.bfloat16 if char == "E" else np.dtype(char)

    for loop in ufunc.types:
        inputs, outputs = loop.split("->")
        if "V" not in inputs and all(np.can_cast(dtype, of(char)) for char in inputs):
            return of(outputs[0])
    return None


@pytest.mark.parametrize("name", [*sorted(set(names.UFUNCS) - {"frexp", "ldexp"}), *names.SPECIAL])
def test_a_ufunc_gives_the_real_dtype_for_whatever_it_takes(cupy, name):
    path = "cupy" if name in names.UFUNCS else "cupyx.scipy.special"
    modules, real = fake_cupy.make(1), getattr(importlib.import_module(path), name)
    if name == "polygamma":  # a function of ufuncs
        assert parameters_of(real) == ["n", "x"]
        return
    # Ops widen 16-bit floats and convert integers before they call a function of floats.
    takes_integers = path == "cupy" and any(loop[0] in "?bq" for loop in real.types)
    chosen = (
        ALL - {gm.bool, gm.bfloat16} if takes_integers else {gm.float16, gm.float32, gm.float64, gm.complex64}
    )
    for dtype in chosen:
        try:
            out = getattr(modules[path], name)(*[modules["cupy"].ones(1, dtype)] * real.nin)
        except TypeError:
            continue
        assert out.dtype == real_result(real, dtype), dtype


def test_where_has_no_loop_for_bfloat16(cupy):
    ours = fake_cupy.make(1)["cupy"]
    x = ours.ones(1, gm.bfloat16)
    assert ours.where(x > 0, x, x).dtype == gm.float32
    assert not any("E" in loop for loop in cupy._sorting.search._where_ufunc.types)


def test_nccl(cupy):
    real = pytest.importorskip("cupy.cuda.nccl")
    if not real.available:
        pytest.skip("needs NCCL")
    constants = [name for name in dir(nccl) if name.startswith("NCCL_")]
    assert [getattr(nccl, name) for name in constants] == [getattr(real, name) for name in constants]
    assert parameters_of(real.get_unique_id) == []
    for name in public(nccl.NcclCommunicator):
        ours, theirs = (parameters_of(getattr(x.NcclCommunicator, name)) for x in (nccl, real))
        assert ours == theirs


def test_it_is_as_strict_and_as_odd_as_cupy(install_cupy):
    cupy = install_cupy(2)
    x, index = cupy.arange(3.0), cupy.asarray([4, 1])
    refused = [
        lambda: x + np.ones(3),
        lambda: cupy.add(x, [1, 2, 3]),
        lambda: np.asarray(x),
        lambda: x.sum(initial=0),
        lambda: cupy.add.at(x.astype("int8"), index, 1),
        lambda: cupy.ones((1, 1, 1), gm.bfloat16) @ cupy.ones((1, 1, 1), gm.bfloat16),
    ]
    for call in refused:
        with pytest.raises(TypeError):
            call()
    with cupy.cuda.Device(1), pytest.raises(AssertionError, match="GPU 0 used on GPU 1"):
        x + x
    assert type(x.sum()) is type(x[0]) is cupy.ndarray and x[index].tolist() == [1, 1]
    x[index] = cupy.asarray([7, 8])
    assert x.tolist() == [0, 7, 2]
    assert np.isnan(cupy.linalg.inv(cupy.zeros((1, 1))).item())
    assert fake_cupy.machine.log == ["to gpu", "to host", "to gpu", "to host", "to host"]
