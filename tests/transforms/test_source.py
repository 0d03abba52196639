"""Programs print as Python that runs, and that says where each line of a backward pass comes from."""

import gc
import re
import subprocess
import sys
import weakref

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.autograd import composite, primitive
from gradmaker.autograd.tracer import Tracer
from gradmaker.autograd.tree import flatten
from gradmaker.compiler.passes.simplify import simplify
from gradmaker.ops.families import floating
from gradmaker.transforms.tracing import capture

X = gm.tensor([0.5, -1.25, 2.0])
MATRIX = gm.tensor([[2.0, 0.5, 0], [0.5, 3, 1], [0, 1, 5]])
LARGE = gm.linspace(0, 1, 300).reshape(100, 3)


def from_source(program, *args):
    exec(str(program), namespace := {})
    return namespace["program"](*args, **program.captured)


def assert_same_bits(found, expected):
    def bits(tree):
        return [(y.dtype, y.shape, y.numpy().tobytes()) for y in flatten(tree)[0]]

    assert bits(found) == bits(expected)


def marks(program):
    """The code of each marked line, and its mark."""
    return dict(re.findall(r"^ *(\w.*?)  +# .*\]  +(\w.*)$", str(program), re.MULTILINE))


def written(x):
    y = x * 1
    y[1:] = y[:2] ** 2
    y[[0, 0]] = x[1:]
    return (y * x).sum()


def hooked(x):
    y = gm.sin(x)
    y.register_hook(lambda grad: grad * gm.full(3, 2.0))
    return (y * y).sum()


LOSSES = {
    "operators": lambda x: ((-2.0) ** gm.floor(x * x) + x % 2 - 3 // x + x**-2 / -x + 1 / (1 - x)).sum(),
    "comparisons": lambda x: (x * (gm.less(0, x) & ~(x == 2) | (x >= 1) ^ (x != 0))).sum(),
    "broadcast": lambda x: gm.tanh(x[:, None] * x + x[0]).mean(),
    "indexing": lambda x: (x[::-1] * x[..., None][[0, 2, 2], 0] * x[-1] + x[()]).sum(),
    "writes": written,
    "hook": hooked,
    "complex": lambda x: abs(gm.fft.fft(x * complex(-0.0, 1) + (1 - 2j)) ** (-1j)).sum(),
    "not finite": lambda x: gm.where(x > 0, x, -np.inf).max() + gm.fmax(x, np.nan).sum(),
    "halves": lambda x: (x.astype(gm.bfloat16) * x.astype(gm.bfloat16)[0]).astype(gm.float32).sum(),
    "several results": lambda x: sum((y * y[0]).sum() for y in gm.linalg.eigh(MATRIX * x * x[:, None])),
    "large capture": lambda x: F.cross_entropy(LARGE * x, gm.arange(100) % 3),
    "checkpoint": gm.checkpoint(lambda x: gm.sin(gm.exp(x)).sum()),
    "scan": lambda x: gm.scan(lambda c, row: (gm.sin(c * row), None), x[0], x)[0],
    "cond": lambda x: gm.cond(x[0] > 0, lambda: gm.exp(x).sum(), lambda: x[1]),
    "nested bodies": lambda x: gm.scan(lambda c, r: (gm.cond(r > 0, gm.sin, gm.exp, c * r), None), x[0], x)[
        0
    ],
}
TRANSFORMS = {
    "grad": gm.value_and_grad,
    "second order": lambda f: gm.grad(lambda x: (gm.grad(f)(x) ** 2).sum()),
    "vmap": lambda f: lambda x: gm.vmap(gm.grad(f))(gm.stack([x, 2 * x])),
    "jvp": lambda f: lambda x: gm.jvp(gm.grad(f), (x,), (x,)),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("loss", LOSSES)
def test_the_source_gives_what_the_program_gives(loss, transform):
    whole = gm.trace(TRANSFORMS[transform](LOSSES[loss]), X)
    for program in (whole, whole.decompose()):
        assert_same_bits(from_source(program, X), program(X))


@pytest.mark.parametrize("loss", LOSSES)
def test_just_the_lines_after_the_loss_have_an_origin_and_it_is_printed(loss):
    whole = gm.trace(gm.value_and_grad(LOSSES[loss]), X)
    for program in (whole, whole.decompose()):
        start = [program.outputs[0] in step.outputs for step in program.ops].index(True) + 1
        assert not any(step.origin for step in program.ops[:start])
        assert all(step.origin for step in program.ops[start:] if step.name != "identity")
        text = str(program)
        for name in re.findall(r"backward of (v\d+)", text):
            assert re.search(rf"\b{name}\b[\w, )]* = ", text)


def test_a_small_gradient_in_full():
    def f(x, b):
        return gm.exp(x + b).sum()

    assert str(gm.trace(gm.grad(f, 1), X, 1.0)).splitlines()[3:] == [
        "def program(x, b):",
        "    # x: float32[3]",
        "    # b: float32[]",
        "    v0 = x + b                                               # float32[3]",
        "    v1 = gm.exp(v0)                                          # float32[3]",
        "    # v2 = gm.ops.sum(v1, axis=(0,), keepdims=False)         # float32[]   not needed",
        "",
        "    # Backward pass",
        "    grad_v2 = gm.ones((), gm.float32, 'cpu')                 # float32[]   starts at v2 (sum)",
        "    v3 = gm.ops.reshape(grad_v2, shape=(1,))                 # float32[1]  backward of v2 (sum)",
        "    grad_v1 = gm.ops.broadcast(v3, shape=(3,))               # float32[3]  backward of v2 (sum)",
        "    v4 = grad_v1 * v1                                        # float32[3]  backward of v1 (exp)",
        "    grad_v0 = gm.ops.keep_zeros(v4, grad_v1)                 # float32[3]  backward of v1 (exp)",
        "    grad_b = gm.ops.sum(grad_v0, axis=(0,), keepdims=False)  # float32[]   backward of v0 (add)",
        "    return grad_b",
    ]


def test_a_second_pass_names_the_lines_of_the_first():
    found = marks(gm.trace(gm.grad(gm.grad(lambda x: gm.sin(x))), 1.0))
    assert found["v1 = gm.cos(x)"] == "backward of v0 (sin)"
    assert found["grad2_x = gm.ops.keep_zeros(v10, grad2_v1)"] == "backward of v1 (cos)"


@pytest.mark.parametrize("transform", ["grad", "vmap", "jvp"])
def test_calls_of_one_op_are_told_apart(transform):
    def f(x):
        return gm.sin(gm.sin(x @ MATRIX @ MATRIX)).sum()

    program = gm.trace(TRANSFORMS[transform](f), X)
    made_by = {step.outputs: step for step in program.notes.written}
    cosines = [step for step in program.ops if step.name == "cos" and step.origin.role == "maker"]
    assert len(cosines) == 2
    for step in cosines:
        forward = made_by[step.origin.results]
        assert (step.origin.op, forward.name, forward.inputs) == ("sin", "sin", step.inputs)
    products = [x for x in program.notes.written if x.name in ("matmul", "contract") and not x.origin]
    named = {
        step.origin.results
        for step in program.ops
        if step.origin and step.origin.op in ("matmul", "contract") and step.origin.role == "maker"
    }
    assert named == {step.outputs for step in products[:: len(products) // 2]}  # and not their tangents


def test_forward_mode_is_not_called_a_backward_pass():
    program = gm.trace(lambda x: gm.jvp(gm.sin, (x,), (x,)), X)
    assert set(marks(program).values()) == {"tangent of v0 (sin)"} and "Backward" not in str(program)


def test_every_line_of_forward_mode_names_its_call():
    def tall(x):
        return gm.concat([gm.sin(x), gm.exp(x)])

    program = gm.trace(lambda x: (gm.jacobian(tall)(x), gm.grad(lambda x: gm.tanh(x).sum())(x)), X)
    roles = {(step.origin.role, step.origin.op) for step in program.ops if step.origin}
    assert {op for role, op in roles if role == "tangent"} == {"sin", "exp", "concat"}
    assert {op for role, op in roles if role == "maker"} - {"identity"} == {"tanh", "sum"}
    linear = gm.trace(lambda x: gm.jvp(lambda x: x[1:], (x,), (x,)), X)
    assert marks(linear) == {
        "v1 = gm.ops.get_slice(x, key=(slice(1, None, None),))": "tangent of v0 (get_slice)"
    }


def test_a_pass_that_fails_leaves_later_lines_unmarked():
    def f(x):
        y = gm.sin(x.detach().requires_grad_())
        y.register_hook(lambda grad: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            y.sum().backward()
        return gm.exp(x)

    assert [(step.name, step.origin) for step in gm.trace(f, X).ops] == [("exp", None)]


def test_slices_are_named_where_their_gradients_are_put_together():
    found = marks(gm.trace(gm.grad(lambda x: x[0] * x[1]), X))
    assert [mark for code, mark in found.items() if "assemble" in code] == ["backward of v1, v0 (get_slice)"]


def test_decomposed_lines_keep_the_name_of_the_composite():
    program = gm.trace(gm.grad(lambda x: F.relu(x)), 1.0).decompose()
    assert "v0 = gm.maximum(x, 0)" in str(program)
    assert marks(program)["v1 = v0 <= 0"] == "backward of v0 (relu)"


def test_backward_inside_a_step():
    w = gm.tensor([1.0, 2.0, 3.0], requires_grad=True)
    w.grad = gm.ones(3)

    def step(x):
        (w @ x).backward()
        return w.grad + w.grad

    program = gm.trace(step, X)
    assert list(marks(program).values()) == [
        "starts at v0 (matmul)",
        "backward of v0 (matmul)",
        "adds to the .grad of w",
    ]
    assert "the new values of w.grad" in str(program)
    assert_same_bits(from_source(program, X), (program(X), w.grad))


def test_random_draws_start_from_the_state_at_the_time_of_printing():
    program = gm.trace(gm.grad(lambda x: (F.dropout(x) * gm.random.normal(size=3)).sum()), X)
    assert_same_bits(from_source(program, X)[0], program(X))


@pytest.mark.parametrize("dtype", ["bool", "uint64", "bfloat16", "float32", "float64", "complex64"])
def test_small_captured_tensors_are_written_exactly(dtype):
    held = [
        gm.tensor(np.random.default_rng(0).uniform(0, 9, s), dtype) for s in [(), (8, 8), (0, 2), (2, 0, 1)]
    ]
    program = gm.trace(lambda: held)
    assert program.captured == {}
    assert_same_bits(from_source(program), held)


@pytest.mark.parametrize(
    "name", ['it\'s "odd" <&>\nraise SystemExit\r\0', "gm", "lambda", "2", "é ﬁ²", "x", "sin"]
)
def test_names_stay_text(name):
    op = primitive(floating, name=name)(lambda xp, x, *, note: x * x)
    op.grad_maker(lambda grad, x: grad * 2 * x)
    program = gm.trace(
        gm.value_and_grad(lambda p: op(p[name], note=name) + p[name + " "]), {name: 3.0, name + " ": 1.0}
    )
    value, grads = from_source(program, gm.tensor(3.0, gm.float64), gm.tensor(1.0, gm.float64))
    assert (value.item(), grads[name].item()) == (10, 6)


def test_parameters_hide_nothing_that_the_source_needs():
    def f(gm, float, v0, grad_gm):
        return (gm * v0 + grad_gm).sum() + float.clip(0, np.inf).sum()

    program = gm.trace(gm.value_and_grad(f), X, X, X, X)
    assert_same_bits(from_source(program, X, X, X, X), program(X, X, X, X))


def test_what_has_no_spelling_is_a_parameter():
    applied = composite(floating, name="applied")(
        lambda x, *, function, table: function(x) * table.sum().item()
    )
    opaque = primitive(floating, name="opaque")(lambda xp, x: xp.sin(x))
    opaque.grad_maker(lambda grad, x: grad.numpy() * np.cos(x.numpy()))
    primitive(floating, name="opaque")(lambda xp, x: x)  # which takes over the name
    single = primitive(name="single")(lambda xp, x: (x,))

    def f(x):
        return applied(opaque(x), function=gm.exp, table=np.ones(2)) + applied(
            x, function=abs, table=np.ones(99)
        )

    program = gm.trace(lambda x: (gm.grad(lambda x: f(x).sum())(x), single(x)), X)
    assert any(x is opaque for x in program.captured.values())
    assert_same_bits(from_source(program, X), program(X))


def test_a_result_of_the_source_does_not_write_to_its_argument():
    x = gm.ones(2)
    for y in from_source(gm.trace(lambda x: (x[:1], x.clone()), x), x):
        y[0] = 5
    assert x.tolist() == [1, 1]


def test_the_source_runs_in_a_new_process():
    losses = [LOSSES[name] for name in ("nested bodies", "checkpoint", "complex", "several results")]
    program = gm.trace(gm.grad(lambda x: sum(f(x) for f in losses)), X)
    assert program.captured == {}
    code = f"{program}\nprint(program(gm.tensor({X.tolist()})).tolist())"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", f"{program(X).tolist()}\n")


def test_the_compiler_neither_pays_for_origins_nor_heeds_them():
    assert not any(step.origin for step in capture(gm.grad(gm.sum), (X,), {}, Tracer()).program.ops)
    program = gm.trace(lambda x: gm.cos(x) + gm.grad(lambda x: gm.sin(x).sum())(x), X)
    assert [step.name for step in simplify(program.decompose()).ops].count("cos") == 1


def test_origins_make_no_cycle():
    tracers = []

    def f(x):
        tracers.append(weakref.ref(gm.autograd.mode.current_mode().level))
        return gm.sin(x).sum()

    gc.disable()
    try:
        str(gm.trace(gm.grad(f), X))
        assert tracers[0]() is None
    finally:
        gc.enable()
