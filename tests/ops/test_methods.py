"""Tensor's methods and attributes, beside those of an ndarray and of PyTorch's tensor."""

import importlib

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.ops.methods import LATER

ARRAY = np.array([[0.5, 2.25, 1.5], [3.0, 0.0, 1.0]])
AS_IN_NUMPY = """
    x.prod(1) x.cumsum(0) x.cumprod() x.dot(x.T) x.round(1) x.argsort() x.nonzero()[1] x.diagonal(1) x.trace()
    x.take([4,0]) x.conjugate() x.repeat(2,axis=1) x.repeat(2,axis=None) x.compress([False,True],0) x.flat[4]
    x.itemsize x.nbytes divmod(x,0.7)[0] divmod(4,x+1)[1] x.ravel("F") x.flatten("F") x.flatten(order="F")
    x.reshape(3,2,order="F") x[0,::2].searchsorted(1) x.argpartition(1)[:,1] x.to_device("cpu")
    x.max(initial=9) x.min(axis=0,where=x>0,initial=9,out=None) x.copy(order="F")
"""
AS_IN_PYTORCH = """
    x.tan() x.square() x.log1p() x.expm1() x.floor() x.ceil() x.trunc() x.sign() x.atan() x.asinh() x.sinh()
    x.cosh() (x+1).log2() (x+1).log10()
    (x+1).acosh() (x+1).reciprocal() (x/4).acos() (x/4).asin() (x/4).atanh()
    x.isnan() x.isinf() x.isfinite() x.pow(2) x.matmul(x.T) x.topk(2).indices x.topk(1,0,False)[0] x.flip(1)
    x.roll(1,0) x.tile((2,1)) x.tril() x.triu(1) x.diag() x.count_nonzero(1) x.cumsum(1)
    x.prod(0) x.flatten(1)
    x.argsort(descending=True) x.diagonal(0,1,0) x.round(decimals=1)
"""


@pytest.mark.parametrize("code", AS_IN_NUMPY.split())
def test_as_in_numpy(code):
    ours, theirs = (eval(code, {"x": x}) for x in (gm.tensor(ARRAY), ARRAY))
    np.testing.assert_allclose(np.asarray(ours), theirs, 1e-14, strict=True)


@pytest.mark.parametrize("code", AS_IN_PYTORCH.split())
def test_as_in_pytorch(code):
    torch = pytest.importorskip("torch")
    ours, theirs = (eval(code, {"x": make(ARRAY)}).numpy() for make in (gm.tensor, torch.tensor))
    np.testing.assert_allclose(ours, theirs, 1e-14, strict=True)


@pytest.mark.parametrize(
    "code",
    [
        *"x.repeat(2) x.repeat(2,1) x.repeat((2,1)) x.sort() x.sort(0) x.sort(dim=0) x.prod(1,True)".split(),  # noqa: SIM905
        *"x.argsort(1,True) gm.sort(x,1,True) gm.max(x,x) gm.transpose(x,0,1) x.flip(0,1)".split(),  # noqa: SIM905
    ],
)
def test_what_pytorch_would_read_otherwise_is_refused(code):
    with pytest.raises(TypeError):
        eval(code, {"gm": gm, "x": gm.tensor(ARRAY)})


@pytest.mark.parametrize(
    "code", ["x.fill(3)", "x.sort(axis=0)", "x.real = 2", "x.imag = [1, 2, 3]", "x.flat[1] = 4"]
)
def test_writes(code):
    expected = ARRAY.copy() if "sort" in code else ARRAY * (1 + 2j)
    x = gm.tensor(expected)
    for target in (x, expected):
        exec(code, {"x": target})
    assert x.tolist() == expected.tolist()


def test_a_real_tensor_has_no_imaginary_part_to_set():
    with pytest.raises(TypeError, match="astype"):
        gm.ones(2).imag = 1


@pytest.mark.parametrize("module", LATER)
def test_the_methods_that_load_later_are_all_listed(module):
    members = vars(importlib.import_module(f"gradmaker.ops.{module}").Methods)
    defined = {name for name, member in members.items() if callable(member) or isinstance(member, property)}
    assert defined - {"__annotate_func__"} == set(LATER[module].split()) <= set(dir(gm.ones(1)))
