"""`gm.gradcheck`: no false alarms, no misses, and messages that lead to the fault."""

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.ops.families import floating

X = np.array([0.3, -0.2, 0.7, 1.1, -1.5])
HILBERT = 1 / (1 + np.arange(4) + np.arange(4)[:, None])


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def sine(maker):
    op = gm.autograd.primitive(floating, name="sine")(lambda xp, x: xp.sin(x))
    op.grad_maker(maker)
    return op


def slightly_off(grad, x):
    return grad * gm.cos(x) * 1.001


def writes(x):
    x[0] = x[1] * x[2]
    x *= x
    return x


class BatchNorm(gm.nn.Module):
    def __init__(self):
        self.linear = gm.nn.Linear(3, 2)  # the gradient of its bias is nothing but rounding error
        self.register_buffer("mean", gm.zeros(2))

    def forward(self, x):
        h = self.linear(x)
        with gm.no_grad():
            self.mean += 0.1 * (h.mean(axis=0) - self.mean)
        h = h - h.mean(axis=0)
        return h / gm.sqrt((h * h).mean(axis=0) + 1e-5) + self.mean.detach() * 0


RIGHT = {
    "tiny results": (lambda x: gm.sin(x) * 1e-30, X),
    "huge results": (lambda x: gm.sin(x) * 1e30, X),
    "tiny inputs": (lambda x: gm.sin(x * 1e30), X * 1e-30),
    "huge inputs": (lambda x: gm.sin(x * 1e-30), X * 1e30),
    "an offset": (lambda x: gm.sin(x) + 1e8, X),
    "an offset that cancels": (lambda x: gm.sin(x) + 1e5 - 1e5, X),
    "a far wave": (gm.sin, X + 1e6),
    "a short wave": (lambda x: gm.sin(1e4 * x), X),
    "log near 0": (gm.log, np.array([1e-9, 1e-100, 1, 1e100])),
    "many scales at once": (gm.log, 10 ** np.linspace(-12, 12, 1000)),
    "the end of a domain": (gm.asin, np.array([1 - 1e-7, 0])),
    "a step that raises": (gm.linalg.cholesky, np.array([[1e-8]])),
    "ill conditioned": (gm.linalg.inv, HILBERT),
    "saturated": (gm.tanh, np.array([-30.0, 0, 10])),
    "a steep softmax": (lambda x: (F.softmax(50 * x), F.log_softmax(50 * x)), normal(20)),
    "a confident classifier": (lambda x: F.cross_entropy(30 * x, x.argmax(1)), np.array([[2, 1, 0.5, 0.9]])),
    "flat at 0": (lambda x: 1e6 * x**3, np.zeros(2)),
    "a constant": (lambda x: gm.ones(3), X),
    "a number": (lambda x: 1.0, X),
    "constant but for rounding": (lambda x: (F.softmax(x).sum(), x / x - 1, (x - x.mean()).sum()), X),
    "-inf results": (lambda x: F.log_softmax(gm.where(np.arange(5) > 1, x, -np.inf)), X),
    "-inf inputs": (F.softmax, np.array([1, -np.inf, 2])),
    "masked NaN": (lambda x: gm.where(x > 0, gm.sqrt(x), 0), X),
    "some NaN results": (gm.sqrt, X),
    "no elements": (gm.sin, np.zeros((0, 3))),
    "an empty input": (lambda a, b: a.sum() + b, (np.zeros(0), X)),
    "dropout": (lambda x: F.dropout(x) ** 2 * gm.random.normal(size=20), normal(20)),
    "float32": (gm.tanh, X.astype("float32")),
    "bfloat16": (gm.tanh, gm.tensor(X, gm.bfloat16)),
    "float32 inside": (lambda x: gm.sin(x.astype(gm.float32)), X),
    "float16 inside": (lambda x: gm.sin(x.astype(gm.float16)), X),
    "complex": (lambda z: z * gm.conj(z) * gm.exp(z), X + 1j * X[::-1]),
    "complex64 to real": (gm.abs, (X + 1j).astype("complex64")),
    "real to complex": (lambda x: gm.exp(1j * x), X),
    "trees": (lambda d, n: {"y": d["x"] ** n, "at": d["x"].argmax(), "no": None}, ({"x": X, "y": None}, 3)),
    "numbers": (lambda a, b: a**b, (2.0, 3)),
    "one tensor twice": (lambda a, b: a * b * b, (gm.tensor(X),) * 2),
    "writes": (writes, X),
    "control flow": (lambda x: x[x > 0] ** 2 if x[0] > 0 else x, X),
    "grad": (gm.grad(lambda x: gm.prod(gm.sin(x))), X),
    "jvp": (lambda x: gm.jvp(gm.sin, (x,), (x,)), X),
    "vmap": (gm.vmap(gm.sin), X),
    "jit": (gm.jit(lambda x: gm.sin(x) * x), X),
    "checkpoint": (gm.checkpoint(lambda x: gm.sin(x * x)), X),
    "autograd.grad": (
        lambda x: gm.autograd.grad(gm.sin(x).sum(), x, create_graph=True),
        gm.tensor(X, requires_grad=True),
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_no_false_alarm(name):
    assert gm.gradcheck(*RIGHT[name], forward=True, second_order=True) is True


def test_a_million_kinks_are_no_false_alarm_and_take_few_calls():
    w, calls = gm.tensor(normal(1000, 10) / 30), []

    def network(x):
        calls.append(None)
        return (F.relu(F.relu(x) @ w) ** 2).mean()

    assert gm.gradcheck(network, normal(1000, 1000))
    assert len(calls) < 100


@pytest.mark.parametrize("dtype", [gm.float32, gm.bfloat16])
def test_modules_are_checked_and_left_as_they_were(dtype):
    model = gm.nn.Sequential(BatchNorm(), gm.nn.Dropout(0.2), gm.nn.Linear(2, 3), gm.nn.LayerNorm(3)).to(
        dtype
    )
    x = gm.tensor(normal(4, 3), dtype, requires_grad=True)

    def state():
        tensors = [*model.parameters(), *model.buffers(), x, gm.random.get_state()]
        return [(t.dtype, t.tolist(), t.grad, t.requires_grad) for t in tensors], gm.get_default_dtype()

    before = state()
    assert gm.gradcheck(model, x)
    assert state() == before
    with pytest.raises(AssertionError):
        gm.gradcheck(lambda model, x: model(x) * x.detach(), (model, x))
    with pytest.raises(ZeroDivisionError):
        gm.gradcheck(lambda model, x: (model(x), 1 / 0), (model, x))
    assert state() == before


def test_each_way_to_reach_a_parameter():
    class Faulty(gm.nn.Linear):
        def forward(self, x):
            return x @ self.weight.T + self.bias * self.bias.detach()

    model, x = Faulty(5, 2), gm.tensor(X)
    for function, inputs, name in [
        (model, x, "parameter bias"),
        (gm.checkpoint(model), x, "parameter bias"),
        (gm.jit(model), x, "parameter bias"),
        (model.forward, x, "parameter bias"),
        (lambda model: model(x), model, r"inputs\[0\].bias"),
        (lambda *_: model(x), model.parameters(), r"inputs\[1\]"),
    ]:
        with pytest.raises(AssertionError, match=rf"with respect to {name}, element \[0\]"):
            gm.gradcheck(function, inputs)
    model.bias.requires_grad_(False)
    assert gm.gradcheck(model, x)


def test_a_gradient_penalty_on_parameters():
    def penalty(model):
        loss = gm.tanh(model(gm.tensor(X))).sum()
        return gm.autograd.grad(loss, model.weight, create_graph=True)[0] ** 2

    assert gm.gradcheck(penalty, gm.nn.Linear(5, 1), forward=True)


def test_an_input_is_checked_even_if_the_function_closes_over_it():
    w = gm.tensor(X, requires_grad=True)
    assert gm.gradcheck(lambda x: writes(x) * w, w)
    op = sine(slightly_off)
    with pytest.raises(AssertionError, match="sine"):
        gm.gradcheck(lambda _: op(w), w)
    assert (w.tolist(), w.grad) == (X.tolist(), None)


def test_only_inputs_that_require_a_gradient_are_checked():
    assert gm.gradcheck(lambda a, b: a * b.detach(), (gm.tensor(X, requires_grad=True), gm.tensor(X)))


WRONG_MAKERS = {
    "off by 0.1%": (slightly_off, X),
    "NaN": (lambda grad: grad * np.nan, X),
    "inf": (lambda grad: grad * np.inf, X),
    "zero": (lambda grad: None, X),
    "without the gradient": (lambda grad, x: gm.cos(x), np.array(0.3)),
    "without its sign": (lambda grad, x: abs(grad) * gm.cos(x), X),
    "reversed": (lambda grad, x: (grad * gm.cos(x))[::-1], X),
    "transposed": (lambda grad, x: grad.T * gm.cos(x), HILBERT),
    "conjugated": (lambda grad, x: grad * gm.conj(gm.cos(x)), X + 1j),
    "at second order": (lambda grad, x: grad * gm.cos(x.detach()), X),
    "at second order, in the gradient": (lambda grad, x: grad.detach() * gm.cos(x), X),
}


@pytest.mark.parametrize("fast", [None, True, False])
@pytest.mark.parametrize("name", WRONG_MAKERS)
def test_a_wrong_maker_is_found(name, fast):
    maker, x = WRONG_MAKERS[name]
    op = sine(maker)
    with pytest.raises(AssertionError, match=r"The grad maker of sine .* is wrong") as caught:
        gm.gradcheck(lambda x: gm.tanh(op(x / 2)), x, fast=fast)
    assert ("at second order" in str(caught.value)) == ("second" in name)


HIDING_PLACES = {
    "tiny results": lambda op: (lambda x: op(x) * 1e-20, X),
    "huge results": lambda op: (lambda x: op(x) * 1e20, X),
    "tiny inputs": lambda op: (lambda x: op(x * 1e20), X * 1e-20),
    "huge inputs": lambda op: (lambda x: op(x * 1e-20), X * 1e20),
    "an offset": lambda op: (lambda x: op(x) + 1e4, X),
    "float32 inside": lambda op: (lambda x: op(x.astype(gm.float32)), X),
    "a long sum": lambda op: (lambda x: op(x).sum(), normal(10_000)),
    "beside large results": lambda op: (lambda x: gm.concat([op(x[:500]) * 1e-3, x * 1e3]), normal(1000)),
    "beside -inf": lambda op: (lambda x: gm.where(x > 0, op(x), -np.inf), X),
    "jit": lambda op: (gm.jit(lambda x: op(x) * 2), X),
    "vmap": lambda op: (gm.vmap(op), X),
    "checkpoint": lambda op: (gm.checkpoint(op), X),
}


@pytest.mark.parametrize("name", HIDING_PLACES)
def test_a_thousandth_is_not_missed(name):
    with pytest.raises(AssertionError, match=r"The grad maker of sine \(slightly_off"):
        gm.gradcheck(*HIDING_PLACES[name](sine(slightly_off)))


@pytest.mark.parametrize(("size", "factor"), [(1_000_000, 2), (20_000, 1.001)])
def test_one_wrong_element_among_many_is_named(size, factor):
    factors = gm.ones(size, gm.float64)
    factors[12345] = factor
    copy = gm.autograd.primitive(floating, name="copy_of")(lambda xp, x: x)
    copy.grad_maker(lambda grad: grad * factors)
    place = r"element \[12345\]"
    with pytest.raises(AssertionError, match=rf"{place} with .* {place} .* gives {factor}, .* give 1\."):
        gm.gradcheck(copy, normal(size))


def test_the_message_has_the_input_the_element_both_values_and_the_maker():
    @gm.autograd.primitive(floating)
    def product(xp, a, b):
        return a * b

    @product.grad_maker
    def product_grad(grad, a, b):
        return grad * b, grad * b

    inputs = {"a": np.array([[2.0, 5.0]]), "b": np.array([[2.0, 3.0]])}
    with pytest.raises(AssertionError) as caught:
        gm.gradcheck(lambda d: {"y": 2 * product(d["a"], d["b"])}, inputs)
    symptom, cause = str(caught.value).splitlines()
    assert symptom == (
        "gradcheck failed: for the derivative of the result['y'], element [0, 1] with respect to "
        "inputs[0]['b'], element [0, 1] (= 3), reverse mode gives 6, and finite differences give 10."
    )
    assert cause.startswith(f"The grad maker of product (product_grad, {__file__}:")
    assert "its input b, element [0, 1] (= 3), reverse mode gives 3, and finite differences give 5" in cause


@pytest.mark.parametrize("x", [np.array([0.3]), X, normal(300)], ids=["one", "few", "many"])
def test_a_maker_that_forgets_its_gradient_is_told_so(x):
    op = sine(lambda grad, x: gm.cos(x))
    for function in op, lambda x: 3 * op(x):
        with pytest.raises(AssertionError, match=r"is wrong: it ignores the gradient that it is given"):
            gm.gradcheck(function, x)


def test_a_maker_that_is_not_linear_is_quoted_with_the_gradients_that_it_got():
    with pytest.raises(AssertionError) as caught:
        gm.gradcheck(sine(lambda grad, x: abs(grad) * gm.cos(x)), np.zeros(1))
    symptom, cause = str(caught.value).splitlines()
    assert "gives 1 for a gradient of 1 and 2 for one of -2, and finite differences give 1" in symptom
    assert cause.endswith(" is wrong.")  # the function is the op itself, so the numbers are not repeated


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (F.relu, 0.0, "relu has a kink"),
        (gm.abs, 0.0, "abs has a kink"),
        (gm.floor, 1.0, "floor has a kink, a jump"),
        (lambda x: x * x.detach(), 1.0, r"No op's maker is wrong.*detach\(\)"),
        (lambda x: x * np.random.default_rng().normal(), 1.0, "random numbers"),
        (gm.log, -1.0, "no result is finite"),
        (lambda z: z.real + 1j * z.imag.detach(), 1j, "the imaginary part of the result"),
    ],
)
def test_failures_that_are_no_makers_fault(function, x, message):
    with pytest.raises(AssertionError, match=message):
        gm.gradcheck(function, x)


def test_what_a_maker_does_not_offer_is_checked_only_on_request():
    op = sine(lambda grad, x: grad.numpy() * np.cos(x.numpy()))
    assert gm.gradcheck(op, X)
    with pytest.raises(AssertionError, match="forward mode cannot transpose the grad maker of sine"):
        gm.gradcheck(op, X, forward=True)
    with pytest.raises(AssertionError, match="serves only first-order reverse mode"):
        gm.gradcheck(op, X, second_order=True)


def test_options_that_loosen_the_check():
    assert gm.gradcheck(sine(lambda grad, x: grad * gm.cos(x.detach())), X, second_order=False)
    assert gm.gradcheck(sine(slightly_off), X, rtol=0.01)


def test_under_no_grad():
    with gm.no_grad():
        assert gm.gradcheck(gm.sin, X)
        with pytest.raises(AssertionError, match="sine"):
            gm.gradcheck(sine(slightly_off), X)


def test_nothing_to_check_is_an_error():
    with pytest.raises(ValueError, match="a float or complex input"):
        gm.gradcheck(gm.sin, gm.arange(3))
    with pytest.raises(ValueError, match="a float or complex result"):
        gm.gradcheck(gm.argmax, X)
