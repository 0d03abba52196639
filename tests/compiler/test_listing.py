"""A compiled function shows its kernels as Python that runs."""

import gc
import weakref

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F

FUNCTIONS = {
    "network": gm.grad(lambda w, x: F.cross_entropy(F.relu(x @ w) @ w.T, gm.arange(40) % 7)),
    "library call": lambda w, x: gm.sin(gm.linalg.inv(w @ w.T + gm.eye(30))) * x[:30, ::-1],
    "loop": lambda w, x: gm.scan(lambda c, row: (gm.tanh(c + row), c), x[0], x)[1],
    "convolution": gm.grad(
        lambda w, x: F.conv2d(x.reshape(2, 6, 10, 10), w[:2, :54].reshape(2, 6, 3, 3)).var()
    ),
    "nothing": lambda w, x: w,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_text_runs_and_names_every_kernel(name):
    rng = np.random.default_rng(0)
    w, x = gm.tensor(rng.normal(size=(30, 70))), gm.tensor(rng.normal(size=(40, 30)))
    f = gm.jit(FUNCTIONS[name])
    expected, kernels = f(w, x), f.kernels()
    exec(str(kernels), source := {})
    inputs = [w, x][: source["program"].__code__.co_argcount - len(kernels.captured)]
    np.testing.assert_allclose(source["program"](*inputs, **kernels.captured)[0], expected, atol=1e-9)
    assert str(kernels).count("# Kernel") == len(kernels) > 0


def test_lines_stand_under_their_kernel_whose_code_is_there():
    f = gm.jit(lambda x, w: gm.tanh(gm.exp(x) @ w + 1))
    f(gm.ones((8, 20)), gm.ones((20, 32)))
    _, first, product, last = str(f.kernels()).split("# Kernel")
    assert "gm.exp(" in first and "contract(" in product and "+ 1" in last and "gm.tanh(" in last
    name = product.partition("(")[2].partition(",")[0]
    assert f"define void @{name}(" in f.kernels().code()


@pytest.mark.parametrize("dtype", [gm.float32, gm.float16])
def test_backward_lines_name_the_forward_line_that_made_them(dtype):
    w = gm.ones((9, 5), dtype, requires_grad=True)
    step = gm.jit(lambda x: (gm.sin(x @ w.clone()) ** 2).sum().backward())
    step(gm.ones((3, 9), dtype))
    lines = [line.strip() for line in str(step.kernels()).splitlines()]
    sine, cosine = (next(line for line in lines if f"gm.{name}(" in line) for name in ("sin", "cos"))
    product, transposed = (line for line in lines if "contract(" in line and " = " in line)
    assert "backward" not in sine + product and "backward of" in transposed and "(contract)" in transposed
    marked = cosine.partition("backward of ")[2]
    assert marked.endswith("(sin)") and (dtype == gm.float16 or marked.split()[0] == sine.split()[0])


def test_it_follows_the_last_trace_and_needs_one():
    f = gm.jit(lambda x: -x)
    with pytest.raises(TypeError, match="call the function first"):
        f.kernels()
    for size in (3, 5):
        f(gm.ones(size))
        assert list(f.kernels()) == [f"negative [{size}]"]


def test_a_step_says_what_it_gives_and_keeps_no_parameter_alive():
    def listed():
        w = gm.ones(77, requires_grad=True)
        opt = gm.optim.SGD([w], lr=0.5)
        step = gm.jit(lambda x: ((w * x).sum().backward(), opt.step()))
        step(gm.ones(77))
        return str(step.kernels()), weakref.ref(w)

    text, parameter = listed()
    assert "def program(x0, captured0, numbers0)" in text and "1 gradient, new captured0," in text
    gc.collect()
    assert parameter() is None
