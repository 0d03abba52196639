"""`gm.trace` and the programs that it gives."""

import copy
import math
import pickle

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.autograd import Composite, registry


def names(program):
    return [step.name for step in program.ops]


def from_source(program):
    exec(str(program), namespace := {})
    return namespace["program"]


def test_backward_ops_come_from_the_makers():
    program = gm.trace(gm.grad(lambda x: gm.sin(x.astype(gm.float64))), gm.tensor(0.0))
    assert [name for name in names(program) if name != "identity"] == [
        *("cast", "full"),  # the sine itself is not needed
        *("cos", "multiply", "keep_zeros", "cast"),
    ]
    assert program.ops[-1].attrs == {"in_dtype": gm.float64, "out_dtype": gm.float32}
    assert program(gm.tensor(1.0)).item() == np.float32(math.cos(1))


def test_a_program_is_differentiable_even_if_it_is_a_gradient():
    program = gm.trace(lambda x: x**4, 1.0)
    for expected in (32, 48, 48, 24):
        assert gm.grad(program)(2.0).item() == expected
        program = gm.trace(gm.grad(program), 1.0)
        assert program(2.0).item() == expected


def test_no_grad_and_detach_are_kept():
    def f(x):
        with gm.no_grad():
            scale = x * 2
        return x * scale * x.detach()

    program = gm.trace(f, 1.0)
    for function in (f, program, program.decompose(), from_source(program)):
        assert gm.grad(function)(3.0).item() == 18


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_float_is_an_input_that_keeps_the_dtype_beside_it(dtype):
    x = np.array([1, 3], dtype)
    for example in (0.5, np.sqrt(2)):
        program = gm.trace(gm.multiply, x, example)
        for scale in (0.1, np.sqrt(3), 2):
            y = program(x, scale)
            assert (y.dtype, y.tolist()) == (dtype, gm.multiply(x, scale).tolist())


def test_nested_arguments_and_results():
    def f(pair, *, power):
        return {"y": pair[0] ** power - pair[1], "power": power}

    x = gm.tensor(2.0)
    program = gm.trace(f, [x, x], power=3)
    for twin in (program, copy.deepcopy(program), pickle.loads(pickle.dumps(program))):
        assert twin([x, gm.tensor(1.0)], power=3) == {"y": 7, "power": 3}
    for args, kwargs in [([x, x], {"power": 2}), ([x], {"power": 3})]:
        with pytest.raises(TypeError, match="differ"):
            program(args, **kwargs)
    with pytest.raises(ValueError, match=r"float32\[\] and got float32\[2\]"):
        program([x, gm.ones(2)], power=3)


def test_captured_tensors_are_read_on_each_call_and_get_gradients():
    w = gm.tensor([1.0, 2.0], requires_grad=True)
    program = gm.trace(lambda x: w @ x, gm.ones(2))
    with gm.no_grad():
        w *= 10
    y = program(gm.tensor([3.0, 4.0]))
    y.backward()
    assert (y.item(), w.grad.tolist()) == (110, [3, 4])


def test_writes_happen_on_each_call_and_not_while_tracing():
    total = gm.zeros(2)

    def f(x):
        x[0] = 1
        total[...] += x

    x = gm.tensor([5.0, 6.0])
    program = gm.trace(f, x)
    assert (x.tolist(), total.tolist()) == ([5, 6], [0, 0])
    program(x)
    program(x)
    assert (x.tolist(), total.tolist()) == ([1, 6], [2, 12])


@pytest.mark.parametrize("traced_on_the_tape", [False, True])
def test_a_write_to_a_computed_argument_is_differentiable(traced_on_the_tape):
    w = gm.tensor([3.0], requires_grad=True)
    h = w * 2
    gm.trace(lambda h: h.__imul__(h), h if traced_on_the_tape else h.detach())(h)
    h.backward()
    assert (h.item(), w.grad.item()) == (36, 24)


def test_results_belong_to_the_caller():
    program = gm.trace(lambda: gm.tensor([1.0, 2.0]))
    program()[0] = 9
    assert program().tolist() == [1, 2]


def test_a_snapshot_is_taken_before_a_later_write():
    layer = gm.nn.Linear(1, 1)
    before = layer.weight.item()

    @gm.no_grad()
    def f():
        saved = layer.state_dict()["weight"]
        layer.weight[...] = 7
        return saved

    assert (gm.trace(f)().item(), layer.weight.item()) == (before, 7)


def test_a_tensor_that_is_changed_may_have_only_one_role():
    w = gm.ones(1, requires_grad=True)
    program = gm.trace(lambda x: (x * w).backward(), w)
    with pytest.raises(ValueError, match="only once"):
        program(w)
    assert w.grad is None


def test_a_failed_call_writes_nothing():
    count, table = gm.zeros(1), gm.ones((3, 2))

    def f(ids):
        count[0] += 1
        return F.embedding(ids, table)

    with pytest.raises(IndexError, match="3"):
        gm.trace(f, gm.tensor([0]))(gm.tensor([3]))
    assert count.item() == 0


def test_gradients_accumulate_and_hooks_are_traced():
    w = gm.tensor([1.0], requires_grad=True)
    w.register_hook(lambda g: g * 2)

    def f(x):
        (w * x).backward()

    x = gm.tensor([3.0])
    first = gm.trace(f, x)
    assert w.grad is None
    first(x)
    with pytest.raises(ValueError, match="None"):
        first(x)
    gm.trace(f, x)(x)
    assert w.grad.item() == 12


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_whole_training_step(decomposed):
    def train(wrap):
        gm.random.seed(0)
        model = gm.nn.Sequential(gm.nn.Linear(4, 5), gm.nn.GELU(), gm.nn.Dropout(0.3), gm.nn.Linear(5, 3))
        opt = gm.optim.Adam(model.parameters(), lr=0.1)

        def step(x, y):
            opt.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            opt.step()
            return loss

        x, y = gm.linspace(-2, 2, 24).reshape(6, 4), gm.arange(6) % 3
        step, losses = wrap(step, x, y), []
        for _ in range(5):
            losses.append(step(x, y).item())
            opt.param_groups[0]["lr"] *= 0.5
        assert all(p.is_leaf and not p.grad.requires_grad for p in model.parameters())
        return losses

    def traced(*args):
        program = gm.trace(*args)
        return program.decompose() if decomposed else program

    np.testing.assert_allclose(train(traced), train(lambda step, *_: step), rtol=1e-6)


def test_composites_show_by_name_until_decomposed():
    x = gm.linspace(-1, 2, 6).reshape(2, 3)
    program = gm.trace(lambda x: F.layer_norm(F.relu(x), 3), x)
    plain = program.decompose()
    assert names(program) == ["relu", "layer_norm"]
    assert not any(isinstance(step.op, Composite) for step in plain.ops)
    assert plain(x).tolist() == program(x).tolist() == F.layer_norm(F.relu(x), 3).tolist()


def test_a_program_inside_a_trace():
    inner = gm.trace(gm.sin, 1.0)
    assert names(gm.trace(lambda x: inner(inner(x)), 1.0)) == ["sin", "sin"]


SOURCES = {
    "slices": lambda x: x[::-1, None, ..., 1:] * x[[1, 0], [0, 2]].sum(),
    "special numbers": lambda x: gm.where(x > 0, -math.inf, x * (1 - 2j)) + gm.full(3, -0.0),
    "constants": lambda x: x * np.array([1e-3, math.nan, 3], "float32") + gm.tensor(2, gm.bfloat16),
    "gradient": gm.grad(lambda x: F.cross_entropy(F.gelu(x[:, 1:] @ x), gm.tensor([2, 0]))),
    "casts": lambda x: (x > 0).astype(gm.uint8).sum(axis=np.int64(0)),
}


@pytest.mark.parametrize("name", SOURCES)
def test_the_source_runs_and_gives_the_same_values(name):
    x = gm.linspace(-1, 2, 6).reshape(2, 3)
    program = gm.trace(SOURCES[name], x)
    for one in (program, program.decompose()):
        np.testing.assert_array_equal(from_source(one)(x).numpy(), one(x).numpy(), strict=True)
    np.testing.assert_allclose(program(x).numpy(), SOURCES[name](x).numpy(), rtol=1e-6, strict=True)


def test_the_source_of_a_step_returns_the_new_state():
    w = gm.tensor([1.0], requires_grad=True)
    opt = gm.optim.SGD([w], lr=0.25)

    def step(x):
        (w * x).backward()
        opt.step()

    result, value, gradient = from_source(gm.trace(step, gm.ones(1)))(gm.tensor([2.0]))
    assert (result, value.item(), gradient.item(), w.item()) == (None, 0.5, 2, 1)


def test_the_source_can_name_every_op():
    assert [name for name, op in registry.items() if getattr(gm.ops, name) is not op] == []


@pytest.mark.parametrize("use", [bool, float, np.asarray, gm.Tensor.item, lambda x: x[x > 0], copy.deepcopy])
def test_using_a_traced_value_names_the_line(use):
    with pytest.raises(gm.TraceError, match=r"\.py:\d+: .*needs a tensor's elements"):
        gm.trace(use, gm.ones(1))
    assert (gm.ones(1) + 1).item() == 2


def test_a_leaked_tensor_is_refused():
    leaked = []
    gm.trace(lambda x: leaked.append(x * 2), gm.ones(1))
    assert "<traced>" in repr(leaked[0])
    for use in (gm.sin, gm.Tensor.item, F.relu):
        with pytest.raises(gm.TraceError, match=r"test_trace\.py:\d+: .*Return it"):
            use(leaked[0])


def test_what_a_trace_cannot_do_to_outside_tensors():
    w, x = gm.ones(1, requires_grad=True), gm.ones(1)
    with pytest.raises(gm.TraceError, match="computed outside"):
        gm.trace(lambda h: (h * h).backward(), w * 2)
    with pytest.raises(gm.TraceError, match="requires_grad"):
        gm.trace(lambda x: 2 * x.requires_grad_(), x)
    assert w.grad is None and not x.requires_grad
