"""NumPy's functions and operators, given tensors."""

import inspect
import math
import operator

import numpy as np
import pytest
import scipy.special

import gradmaker as gm
from gradmaker.ops.interop import dispatch, ufuncs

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
    "arctan": np.arctan,
    "arctan2": lambda x: np.arctan2(x, 2),
    "around": lambda x: np.around(x, 1),
    "divmod": lambda x: np.divmod(x, 0.7)[1],
    "median": np.median,
    "trace": lambda x: np.trace(x, 1),
    "einsum": lambda x: np.einsum("ij,kj", x, ARRAY, optimize=True),
    "vecdot": lambda x: np.vecdot(x, x, axis=0),
    "linspace": lambda x: np.linspace(x[0], 2.5, 3, False, False, None, -1),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, axis=1),
    "norm": np.linalg.norm,
    "solve": lambda x: np.linalg.solve(a=x[:, :2], b=x[:, 2]),
    "linalg's trace": lambda x: np.linalg.trace(x[None]),
    "fft": lambda x: np.fft.rfft(x, 4, 0, "ortho"),
    "gammaln": scipy.special.gammaln,
    "digamma": scipy.special.digamma,
    "SciPy's expm1": scipy.special.expm1,
    "data by keyword": lambda x: np.sum(a=x, axis=0, out=None),
    "bounds by keyword": lambda x: np.clip(x, a_max=1.75, a_min=None),
    "keepdims by position": lambda x: np.max(x, 1, None, True),
    "ddof by position": lambda x: np.var(x, 1, np.float64, None, 1),
    "order": lambda x: np.reshape(x, (3, 2), "F"),
    "sum where": lambda x: np.sum(x, 1, where=ARRAY > 1, initial=2),
    "max where": lambda x: np.max(x, 0, where=ARRAY > 1.75, initial=-1),
    "mean where": lambda x: np.mean(x, where=ARRAY > 1),
    "std where": lambda x: np.std(x, 1, where=ARRAY > 0.75, ddof=1),
    "take, wrapping round": lambda x: np.take(x, [-4, 3, 7], 1, mode="wrap"),
    "take, clipping": lambda x: np.take(x, [-1, 2, 9], mode="clip"),
    "choose": lambda x: np.choose([[0], [2]], [x[0], 1.5, x]),
    "choose by a mask": lambda x: np.choose(x[0] > 1, x),
    "choose, clipping": lambda x: np.choose([-1, 1, 5], x, mode="clip"),
    "polyder": lambda x: np.polyder(x.ravel(), 2),
    "polyadd": lambda x: np.polyadd(x[0], [0.1, 2]),
    "polysub": lambda x: np.polysub(x[0, 0], x[1]),
    "add.reduce": np.add.reduce,
    "multiply.reduce": lambda x: np.multiply.reduce(x, None, keepdims=True),
    "maximum.reduce": lambda x: np.maximum.reduce(x, axis=1, initial=2.5),
    "logaddexp.reduce": np.logaddexp.reduce,
    "add.accumulate": np.add.accumulate,
    "maximum.accumulate": lambda x: np.maximum.accumulate(x, 1),
    "subtract.outer": lambda x: np.subtract.outer(x, ARRAY[0]),
    "dtype": lambda x: np.multiply(x, 2, dtype=np.complex128),
    "out": lambda x: np.exp(x, out=np.empty_like(x)),
    "out of a function": lambda x: np.sum(x, 0, None, np.zeros_like(x, shape=3)),
    "out and where": lambda x: np.divide(x, x - 1.75, out=np.ones_like(x), where=x != 2),
    "like": lambda x: np.array([x[0, 0], 2 * x[1, 1]], like=x) + np.arange(2.0, like=x) / 3,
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
    "sort_complex": np.sort_complex,
    "spacing": np.spacing,
    "subtract.reduce": np.subtract.reduce,
    "reduceat": lambda x: np.add.reduceat(x, [0, 1]),
    "keyword": lambda x: np.concatenate([x, x], casting="no"),
    "a ufunc's keyword": lambda x: np.add(x, 1, signature="dd->d"),
    "another module's sqrt": np.emath.sqrt,
    "out": lambda x: np.add(x, 1, out=np.empty((2, 3))),
    "out of a function": lambda x: np.sum(x, 0, out=np.empty(3)),
    "a masked array": lambda x: np.ma.masked_less(ARRAY, 1) * x,
    "a masked array in place": lambda x: operator.isub(np.ma.masked_less(ARRAY, 1), x),
    "ma.log": np.ma.log,
    "ma.dot": lambda x: np.ma.dot(ARRAY.T, x),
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


def test_numpy_cannot_write_behind_a_tensors_back():
    x = gm.zeros(2)
    with pytest.raises(ValueError, match="read-only"):
        np.place(x, [True, True], 1)
    np.asarray(x)[0] = 1
    assert x.tolist() == [0, 0]


WRITES = {
    "out": (lambda x, v: np.multiply(v, 3, out=x), [3, 3]),
    "out by position": (lambda x, v: np.negative(v, x), [-1, -1]),
    "out into a slice": (lambda x, v: np.add(v[:1], v[:1], out=x[1:]), [2, 0]),
    "copyto": (lambda x, v: np.copyto(x, v, where=np.array([False, True])), [0, 1]),
    "put": (lambda x, v: np.put(x, [1], v), [1, 0]),
    "putmask": (lambda x, v: np.putmask(x, [False, True], v), [0, 1]),
    "add.at": (lambda x, v: np.add.at(x, [1, 1], v), [1, 1]),
    "subtract.at": (lambda x, v: np.subtract.at(x, np.array([True, False]), v[1]), [0, -1]),
}


@pytest.mark.parametrize(("write", "slopes"), WRITES.values(), ids=WRITES)
def test_numpy_writes_to_a_tensor_as_assignment_does(write, slopes):
    expected, x, v = np.ones(2), gm.ones(2, float), gm.tensor([2, 5], float, requires_grad=True)
    earlier = x.detach()
    write(expected, v.numpy())
    write(x, v)
    x.sum().backward()
    assert (x.tolist(), earlier.tolist(), v.grad.tolist()) == (expected.tolist(), [1, 1], slopes)


@pytest.mark.parametrize(
    "key",
    [([1, 1, -39], [0, 2, 0]), ([3, 3], slice(None)), gm.tensor([3, 3]), 5, (5, 1), np.arange(40) == 2, []],
)
def test_adding_at_a_few_places_happens_in_place(key):
    def added(x, v):
        x = x * 1
        np.subtract.at(x, key, v)
        return x

    start, x = np.arange(120.0).reshape(40, 3), gm.zeros((40, 3), float) + 1
    expected, address = np.ones((40, 3)), x.data_ptr()
    np.add.at(expected, key.numpy() if isinstance(key, gm.Tensor) else key, 2)
    np.add.at(x, key, 2)
    assert x.tolist() == expected.tolist() and x.data_ptr() == address
    assert gm.gradcheck(added, (start, np.array(0.5)))


def test_what_we_lack_can_be_written_to_a_tensor_too():
    x = gm.tensor([1.0, 5.0])
    np.maximum.at(x, [0, 0], [3, 2])
    assert x.tolist() == [3, 5] and np.spacing(x, out=x) is x and x.tolist() == [2**-22, 2**-21]


@pytest.mark.filterwarnings("error")
def test_a_mask_hides_a_division_by_zero():
    x = gm.tensor([0.0, 2.0], requires_grad=True)
    quotient = np.divide(1, x, out=np.zeros_like(x), where=x != 0)
    with np.errstate(all="ignore"):
        quotient.sum().backward()
    assert (quotient.tolist(), x.grad.tolist()) == ([0, 0.5], [0, -0.25])


def test_piecewise_calls_each_function_on_its_own_elements():
    def pieces(x):
        return np.piecewise(x, [x > 1, x < 0], [np.log, 7, np.square])

    x = np.array([-1.0, 0.25, 2.0])
    assert pieces(gm.tensor(x)).tolist() == pieces(x).tolist()
    assert gm.grad(lambda x: pieces(x).sum())(x).tolist() == [0, 0.5, 0.5]


def test_out_must_fit():
    with pytest.raises(TypeError, match="float32 cannot be written to int64"):
        np.sin(gm.ones(2), out=gm.arange(2))
    with pytest.raises(ValueError, match="does not broadcast"):
        np.sin(gm.ones(3), out=gm.ones(2))


def test_an_array_is_updated_in_place_only_from_a_tensor_that_is_not_recorded():
    total, x = np.ones(2), gm.ones(2, requires_grad=True)
    alias = total
    total += x.detach()
    assert total is alias and total.tolist() == [2, 2]
    for write in (operator.iadd, np.copyto, lambda a, x: np.add.at(a, [0, 1], x)):
        with pytest.raises(TypeError, match=r"a = a \+ x"):
            write(total, x)
    assert total.tolist() == [2, 2]


def test_numpys_defaults_hold():
    x = gm.ones(2)
    assert np.astype(x, x.dtype) is not x and np.astype(x, x.dtype, copy=False) is x
    assert type(np.zeros(2, like=x)) is gm.Tensor and np.zeros(2, like=x).dtype == gm.float64
    assert np.max(x[:0], initial=-1).item() == -1
    assert [i.tolist() for i in np.where(gm.eye(2))] == [[0, 1], [0, 1]]


def overridable():
    for module in (np, np.linalg, np.fft):
        yield from (f for name in module.__all__ if type(f := getattr(module, name)) is type(np.sum))


def test_every_function_of_ours_is_reached_under_each_of_numpys_names():
    for name in set(gm.__all__) & set(np.__all__) - {"save"}:  # ours writes checkpoints
        theirs = getattr(np, name)
        if isinstance(theirs, np.ufunc):
            assert ufuncs.counterpart(theirs) is getattr(gm, name), name
        elif type(theirs) is type(np.sum):
            assert dispatch.counterparts(theirs) and dispatch.parameters_of(theirs), name
    for name in np.__all__:
        if isinstance(theirs := getattr(np, name), np.ufunc) and ufuncs.counterpart(theirs):
            assert hasattr(gm, name), name
    for name in gm.special.__all__:
        if isinstance(theirs := getattr(scipy.special, name), np.ufunc):
            assert ufuncs.counterpart(theirs) is getattr(gm.special, name), name


def test_an_option_left_out_means_what_it_does_in_numpy():
    differ = []
    for function in overridable():
        theirs = dispatch.parameters_of(function)
        for ours in dispatch.counterparts(function):
            for name, parameter in dispatch.parameters_of(ours).items():
                defaults = [parameter.default, theirs.get(name, parameter).default]
                if not any(x is np._NoValue or x is inspect.Parameter.empty for x in defaults):
                    differ += [(function.__name__, name)] * (defaults[0] != defaults[1])
    # Our sorts are always stable, which NumPy's may be, and there is one way to partition.
    assert {name for _, name in differ} <= {"stable", "kind"}, differ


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


def test_indices_come_from_the_shape_of_a_recorded_tensor():
    def total(x):
        above, below = np.triu_indices_from(x, 1), np.tril_indices_from(x, k=-1)
        return x[np.diag_indices_from(x)].sum() + 2 * x[above].sum() + 3 * x[below].sum()

    assert gm.jit(gm.grad(total))(gm.ones((2, 2))).tolist() == [[1, 2], [3, 1]]


@pytest.mark.parametrize("part", [np.real, np.imag])
def test_a_write_to_a_part_of_a_complex_tensor_is_not_dropped(part):
    with pytest.raises(ValueError, match="cannot be assigned back"):
        part(gm.tensor([1j]))[0] = 2
