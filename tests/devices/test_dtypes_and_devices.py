"""Naming dtypes and devices, promotion, ranges, and turning data into arrays."""

import copy
import itertools
import math
import pickle

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.devices import CPU, PINNED, as_device, as_dtype, dtypes, to_array


@pytest.fixture(autouse=True)
def defaults_restored(monkeypatch):
    for name, value in dtypes.settings.items():
        monkeypatch.setitem(dtypes.settings, name, value)


@pytest.mark.parametrize("dtype", sorted(dtypes.ALL, key=str), ids=str)
def test_every_spelling_gives_the_one_dtype_object(dtype):
    for spec in (dtype, dtype.name, dtype.type, pickle.loads(pickle.dumps(dtype))):
        assert as_dtype(spec) is dtype


def test_python_types_and_aliases():
    specs = (float, int, bool, complex, "double", ">f4")
    assert [as_dtype(s).name for s in specs] == [
        "float64",
        "int64",
        "bool",
        "complex128",
        "float64",
        "float32",
    ]


@pytest.mark.parametrize("spec", [None, "flaot32", str, object, "U3", "datetime64[s]", 3, [1]])
def test_an_unknown_dtype_lists_the_known(spec):
    with pytest.raises(TypeError, match="bfloat16"):
        as_dtype(spec)


@pytest.mark.parametrize(
    "case",
    [
        "int8 uint8 int16",
        "bool uint16 uint16",
        "int64 float16 float16",
        "int64 bfloat16 bfloat16",
        "float16 bfloat16 float32",
        "bfloat16 float64 float64",
        "float64 complex64 complex128",
        "bfloat16 complex64 complex64",
    ],
)
def test_promotion(case):
    a, b, expected = map(as_dtype, case.split())
    assert dtypes.promote(a, b) == dtypes.promote(b, a) == expected


def test_promotion_does_not_depend_on_order():
    for three in itertools.combinations(dtypes.ALL - {gm.uint64}, 3):
        assert len({dtypes.common_dtype(order) for order in itertools.permutations(three)}) == 1, three


def test_a_number_raises_the_kind_and_never_the_width():
    cases = [("int8", 1, "int8"), ("bool", 1, "int64"), ("int8", 1.0, "float32"), ("float16", 1.0, "float16")]
    for dtype, number, expected in [*cases, ("float64", 1j, "complex128"), ("bool", True, "bool")]:
        assert dtypes.common_dtype([as_dtype(dtype)], [number]) == expected


def test_the_default_dtype_governs_python_numbers_only():
    gm.set_default_dtype("float64")
    data = (1.5, [1j], [1], np.float32(1), [np.ones(2, "float16")], [])
    found = [to_array(one, None, CPU).dtype.name for one in data]
    assert found == ["float64", "complex128", "int64", "float32", "float16", "float64"]
    with pytest.raises(TypeError, match="int32"):
        gm.set_default_dtype(gm.int32)
    assert gm.get_default_dtype() is gm.float64


def test_ranges():
    for value, dtype in [(127, gm.int8), (2**64 - 1, gm.uint64), (math.inf, gm.float16), (1e38, gm.bfloat16)]:
        dtypes.check_range(value, dtype)
    for value, dtype in [(128, gm.int8), (2**63, gm.int64), (math.nan, gm.int32), (1e39j, gm.complex64)]:
        with pytest.raises(ValueError, match=f"outside the range of {dtype}"):
            dtypes.check_range(value, dtype)


def test_data_is_copied_in_native_order():
    source = np.arange(6, dtype=">f4").reshape(2, 3).T
    array = to_array(source, None, CPU)
    source[...] = 0
    assert array.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert array.dtype is gm.float32 and array.flags.c_contiguous


@pytest.mark.parametrize(
    ("data", "dtype", "error"),
    [
        (["1"], gm.float32, TypeError),
        ([2**64], None, TypeError),
        ([1j], gm.float32, TypeError),
        ([300], gm.int8, OverflowError),
        ([[1], [1, 2]], None, ValueError),
        (np.ma.masked_equal([1, 2], 2), None, TypeError),
    ],
)
def test_data_that_would_lose_something_is_refused(data, dtype, error):
    with pytest.raises(error):
        to_array(data, dtype, CPU)


def test_device_names():
    assert [str(as_device(name)) for name in ("cpu", "cuda", "gpu:2")] == ["cpu", "cuda:0", "cuda:2"]
    assert as_device("cuda") == "cuda:0" != as_device("cuda:1")
    assert {CPU: 1}["cpu"] == 1
    assert PINNED.runner is CPU
    for spec in ("tpu", "cuda:-1", "cuda:", 0):
        with pytest.raises(ValueError, match="unknown device"):
            as_device(spec)


def test_a_copy_of_a_device_is_that_device():
    assert copy.deepcopy(CPU) is pickle.loads(pickle.dumps(CPU)) is CPU
