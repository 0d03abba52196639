"""NumPy's functions and operators, given tensors."""

import math
import operator

import numpy as np
import pytest
import scipy.special

import gradmaker as gm

ARRAY = np.array([[0.5, 2.0, 1.5], [3.0, 0.25, 1.0]])
CALLS = {
    "sin": np.sin,
    "abs": np.abs,
    "square": np.square,
    "conj": np.conj,
    "real": np.real,
    "copy": np.copy,
    "ravel": np.ravel,
    "power": lambda x: np.power(2, x),
    "maximum": lambda x: np.maximum(x, ARRAY[0]),
    "mod": lambda x: np.mod(x, 0.7),
    "matmul": lambda x: np.matmul(ARRAY.T, x),
    "array @": lambda x: ARRAY.T @ x,
    "array -": lambda x: ARRAY[0] - x,
    "scalar /": lambda x: np.float64(2) / x,
    "expit": scipy.special.expit,
    "erf": scipy.special.erf,
    "sum": np.sum,
    "sum over an axis": lambda x: np.sum(x, 1, keepdims=True),
    "mean": lambda x: np.mean(x, axis=0),
    "max": lambda x: np.max(x, 1),
    "amin": np.amin,
    "std": lambda x: np.std(x, ddof=1),
    "where": lambda x: np.where(ARRAY > 1, x, 0),
    "clip": lambda x: np.clip(x, 0.75, 1.75),
    "concatenate": lambda x: np.concatenate([x, ARRAY], axis=1),
    "stack": lambda x: np.stack([ARRAY, x], -1),
    "reshape": lambda x: np.reshape(x, (3, 2)),
    "transpose": np.transpose,
    "roll": lambda x: np.roll(x, 1, 1),
    "pad": lambda x: np.pad(x, 1, constant_values=2),
    "take": lambda x: np.take(x, [2, 0], axis=1),
    "astype": lambda x: np.astype(x, np.float64),
    "broadcast_to": lambda x: np.broadcast_to(x, (2, 2, 3)),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_numpy_functions_keep_the_gradient(call):
    x = gm.tensor(ARRAY, requires_grad=True)
    out = call(x)
    assert isinstance(out, gm.Tensor) and out.requires_grad
    np.testing.assert_allclose(out.numpy(), call(ARRAY), 1e-14, strict=True)
    np.testing.assert_allclose(gm.trace(call, x)(x).numpy(), call(ARRAY), 1e-14)


def test_numpy_functions_without_gradients():
    x = gm.tensor(ARRAY, requires_grad=True)
    assert (np.shape(x), np.ndim(x), np.size(x), np.size(x, 1)) == ((2, 3), 2, 6, 3)
    assert np.argmax(x, axis=1).tolist() == [1, 0] and np.zeros_like(x).tolist() == [[0] * 3] * 2
    assert np.all(ARRAY == x).item() and not np.isnan(x).any()  # noqa: SIM300


LACKING = {
    "median": np.median,
    "arctan": np.arctan,
    "norm": np.linalg.norm,
    "reduce": np.add.reduce,
    "keyword": lambda x: np.sum(x, where=ARRAY > 1),
    "order": lambda x: np.reshape(x, (3, 2), "F"),
    "out": lambda x: np.add(x, 1, out=np.empty((2, 3))),
    "linspace": lambda x: np.linspace(x[0, 0], 2.5, 3),
    "asarray": np.asarray,
    "array of a list": lambda x: np.array([x, x]),
}


@pytest.mark.parametrize("call", LACKING.values(), ids=LACKING)
def test_what_we_lack_runs_in_numpy_unless_it_would_lose_a_gradient(call):
    np.testing.assert_array_equal(call(gm.tensor(ARRAY)), call(ARRAY))
    x = gm.tensor(ARRAY, requires_grad=True)
    with pytest.raises(TypeError, match=r"x\.numpy\(\)"):
        call(x)
    with gm.no_grad():
        np.testing.assert_array_equal(call(x), call(ARRAY))


def test_math_refuses_a_recorded_tensor():
    x = gm.tensor(0.5, requires_grad=True)
    with pytest.raises(TypeError, match=r"x\.item\(\)"):
        math.sin(x)
    assert math.sin(x.detach()) == math.sin(0.5)


def test_numpy_cannot_write_to_a_tensor():
    x = gm.zeros(2)
    for write in (lambda: np.copyto(x, 1), lambda: np.add(1, 1, out=x), lambda: np.add.at(x, [0], 1)):
        with pytest.raises((ValueError, TypeError)):
            write()
    np.asarray(x)[0] = 1
    assert x.tolist() == [0, 0]


BINARY = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift".split()  # noqa: SIM905


@pytest.mark.parametrize("name", [*BINARY, "eq", "ne", "lt", "le", "gt", "ge"])
def test_operators(name):
    apply = getattr(operator, name)
    a, b = np.array([[5, 2], [4, 8]]), np.array([[1, 2], [2, 4]])
    for x, y in [
        (gm.tensor(a), gm.tensor(b)),
        (gm.tensor(a), b),
        (a, gm.tensor(b)),
        (a.tolist(), gm.tensor(b)),
    ]:
        out = apply(x, y)
        assert isinstance(out, gm.Tensor) and out.tolist() == apply(a, b).tolist()
    if name in BINARY:
        x = gm.tensor(a, float if name == "truediv" else int)
        assert getattr(operator, f"i{name.rstrip('_')}")(x, b) is x and x.tolist() == apply(a, b).tolist()


def test_operators_leave_other_types_alone():
    x = gm.ones(2)
    assert (x == None) is False and (x != "name") is True  # noqa: E711
    assert x in {x} and gm.ones(2) not in {x} and 1 in x and 2 not in x
    with pytest.raises(TypeError, match="unsupported operand"):
        x + None


def test_forms_that_numpy_and_pytorch_read_differently_are_refused():
    x = gm.ones((2, 3, 4))
    with pytest.raises(TypeError, match="swapaxes"):
        x.transpose(0, 1)
    with pytest.raises(TypeError, match="swapaxes"):
        x[0].transpose(0, 1)
    with pytest.raises(TypeError, match=r"max\(axis=1\)"):
        x.max(1)
    assert x[0].transpose(1, 0).shape == (4, 3) and x.transpose(2, 0, 1).shape == (4, 2, 3)


def test_a_flag_in_the_place_of_pytorchs_keepdim_is_refused():
    for reduce in (gm.Tensor.sum, gm.Tensor.mean, gm.Tensor.var):
        with pytest.raises(TypeError):
            reduce(gm.ones((2, 3)), 1, True)
    for reduce in (gm.Tensor.std, gm.Tensor.var):  # where PyTorch takes `unbiased`
        with pytest.raises(TypeError):
            reduce(gm.ones((2, 3)), False)
