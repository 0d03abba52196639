"""The Array API's namespace, and its creation and dtype functions."""

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.array_api as xp


def test_the_namespace_has_our_functions_and_the_standards_defaults():
    x = gm.ones(2)
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is xp is gm.array_api
    assert (xp.sin, xp.sort, xp.linalg.svd, xp.fft.fft) == (gm.sin, gm.sort, gm.linalg.svd, gm.fft.fft)
    assert gm.astype(x, x.dtype) is x is xp.astype(x, x.dtype, copy=False, device="cpu")
    assert xp.astype(x, x.dtype).data_ptr() != x.data_ptr()
    with pytest.raises(ValueError, match=r"2025\.12"):
        x.__array_namespace__(api_version="2099.12")


def test_inspection_follows_the_defaults():
    info = xp.__array_namespace_info__()
    assert info.devices()[0] == info.default_device() == "cpu" and len(info.dtypes()) == 13
    assert info.dtypes(kind=("bool", "real floating")) == {
        "bool": bool,
        "float32": gm.float32,
        "float64": float,
    }
    gm.set_default_dtype(gm.float64)
    assert list(info.default_dtypes().values()) == [gm.float64, gm.complex128, gm.int64, gm.int64]


def test_every_public_name_is_listed():
    names = {}
    exec("from gradmaker import *", names)
    assert names.keys() - {"__builtins__"} == set(gm.__all__) == set(dir(gm))
    assert {
        "sin",
        "einsum",
        "arctan",
        "newaxis",
        "jit",
        "grad",
        "linalg",
        "Tensor",
        "bfloat16",
    } <= names.keys()
    assert not {"compiler", "operand", "typing", "public", "sort_order", "rounding"} & names.keys()


def test_dtype_functions_describe_what_ops_do():
    all_dtypes = [*xp.__array_namespace_info__().dtypes().values(), gm.float16, gm.bfloat16]
    for a in all_dtypes:
        for other in [*(gm.ones(1, b) for b in all_dtypes), True, 1, 1.0, 1j, np.float64(1)]:
            assert gm.result_type(a, other) == (gm.ones(1, a) * other).dtype
    assert gm.finfo(gm.ones(1, gm.complex64)) == gm.finfo("float32") and gm.iinfo(gm.uint64).max == 2**64 - 1
    assert type(gm.finfo(gm.float16).max) is float and gm.finfo(gm.float16).tiny == 2**-14
    for wrong in (lambda: gm.finfo(gm.int8), lambda: gm.iinfo(gm.bool), lambda: gm.isdtype(gm.int8, "int")):
        with pytest.raises(ValueError, match="use"):
            wrong()


def test_questions_about_shape_leave_recorded_tensors_alone():
    x = gm.ones(3, requires_grad=True)
    assert (gm.shape([x, x]), gm.ndim(x), gm.size([x, x], 0)) == ((2, 3), 1, 2)
    assert np.isrealobj(x) and not np.iscomplexobj(x) and np.result_type(x, 1j) == gm.complex64


@pytest.mark.parametrize("args", [(300,), (-129, 0), (120, 136, 8), (0.0, 200.0)])
def test_arange_refuses_values_outside_the_dtype(args):
    with pytest.raises(ValueError, match="range of int8"):
        gm.arange(*args, dtype="int8")


def test_arange_is_exact_at_the_ends_of_the_integers():
    assert gm.arange(128, dtype="int8")[-1].item() == 127 and gm.arange(300, 0, dtype="int8").size == 0
    for *args, dtype in [(2**64 - 1, 2**63, -(2**62), "uint64"), (-(2**63), 2**63, 2**63 + 1, "int64")]:
        assert gm.arange(*args, dtype=dtype).tolist() == list(range(*args))


@pytest.mark.parametrize(
    "args", [(0.1, 0.7, 7), (0.1, 0.7, 7, False), (3, 3, 1), (-3, 2, 4, True, False, int)]
)
def test_linspace_gives_numpys_bits(args):
    gm.set_default_dtype(gm.float64)
    np.testing.assert_array_equal(gm.linspace(*args).numpy(), np.linspace(*args), strict=True)


def test_linspace_passes_gradients_to_its_ends():
    def weighted(start, stop):
        values, step = gm.linspace(start, stop, 3, retstep=True)
        return (values * gm.tensor([1, 10, 100])).sum() + 1000 * step

    assert [x.item() for x in gm.grad(weighted, argnums=(0, 1))(1.0, 2.0)] == [6 - 500, 105 + 500]
    with pytest.raises(TypeError, match="dtype= by name"):
        gm.linspace(0, 1, 3, gm.float64)


def test_a_far_diagonal_is_empty():
    assert not gm.eye(2, k=2**63).any() and not gm.eye(2, k=-(2**70)).any()


def test_where_takes_one_argument_or_three():
    assert gm.where([0, 2, 3])[0].tolist() == [1, 2]
    with pytest.raises(ValueError, match="both"):
        gm.where([True], 1)
