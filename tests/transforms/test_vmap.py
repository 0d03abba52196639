"""`gm.vmap`."""

from collections import namedtuple

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.autograd import TraceError

Pair = namedtuple("Pair", "first second")
X = np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize("chunk_size", [None, 1, 2, 9])
@pytest.mark.parametrize(("axis", "out_axis"), [(0, 0), (1, -1), (-1, 1)])
def test_axes_and_chunks(axis, out_axis, chunk_size):
    x = np.arange(36.0).reshape(3, 3, 4)
    found = gm.vmap(lambda x: x.T * x[0, 1], axis, out_axis, chunk_size)(x)
    assert found.tolist() == np.stack([m.T * m[0, 1] for m in np.moveaxis(x, axis, 0)], out_axis).tolist()


def test_trees_and_keywords():
    def f(d, pair, *, shift, note):
        return {"y": d["a"] * d["b"] + pair.first + shift, "same": d["b"], "rest": (None, note, 2.0)}

    mapped = gm.vmap(f, ({"b": None, "a": 1}, 0), {"rest": 0, "same": None, "y": 1})
    out = mapped({"a": X.T, "b": 2.0}, Pair(X, None), shift=X[:, 0], note="text")
    assert out["y"].tolist() == (3 * X + X[:, :1]).T.tolist()
    assert (out["same"], out["rest"][:2], out["rest"][2].tolist()) == (2, (None, "text"), [2, 2, 2])


def test_nested():
    a, b = np.array([1.0, 2.0, 3.0]), np.array([10.0, 20.0])
    assert gm.vmap(gm.vmap(gm.subtract, (None, 0)), (0, None))(a, b).tolist() == (a[:, None] - b).tolist()
    assert gm.vmap(lambda x: gm.vmap(lambda y: x)(b))(a).tolist() == [[1, 1], [2, 2], [3, 3]]


@pytest.mark.parametrize("dtype", [gm.bool, gm.int8, gm.bfloat16, gm.float16, gm.complex64])
def test_dtypes_are_those_of_one_call(dtype):
    x = gm.tensor(X, dtype)
    for f in (lambda x: x[0] * 2), (lambda x: x.sum() * gm.ones(2, gm.float16)):
        found, expected = gm.vmap(f)(x), gm.stack([f(row) for row in x])
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


def test_no_examples_and_empty_examples():
    assert gm.vmap(gm.grad(lambda x: x.reshape(-1, 2).max()), chunk_size=2)(np.zeros((0, 4))).shape == (0, 4)
    assert gm.vmap(gm.sum)(np.zeros((2, 0))).tolist() == [0, 0]


@pytest.mark.parametrize("name", ["add", "matmul", "getitem"])
def test_each_op_is_called_once_whatever_the_size(name):
    def f(x, i):
        return {"add": lambda: x + i, "matmul": lambda: x @ x, "getitem": lambda: x[i]}[name]()

    few, many = (gm.trace(gm.vmap(f), gm.ones((n, 2)), gm.zeros(n, gm.int64)).decompose() for n in (3, 50))
    assert [op.name for op in few.ops] == [op.name for op in many.ops]
    assert "mapped_kernel" not in str(few)


def test_indices_that_differ_between_examples(run):
    def f(x, i):
        counts = gm.zeros(2, gm.float64)
        counts[i] = x[i] + gm.tensor([10.0, 20.0])[i]
        return counts

    assert run(gm.vmap(f))(gm.tensor(X), gm.tensor([1, 0, -1])).tolist() == [[0, 21], [12, 0], [0, 25]]
    with pytest.raises(IndexError):
        run(gm.vmap(f))(gm.tensor(X), gm.tensor([2, 0, 0]))


def test_control_flow_on_what_is_shared():
    def f(x, count):
        for _ in range(count * 2):
            x = x + 1 if count > 0 else x
        return x[gm.tensor([1.0, -1.0]) > 0]

    assert gm.vmap(f, (0, None))(X, gm.tensor(1)).tolist() == [[2], [4], [6]]


@pytest.mark.parametrize("f", [lambda x: x if x[0] > 0 else -x, lambda x: x[x > 0], lambda x: x.numpy()])
def test_control_flow_on_what_is_mapped_names_the_line_and_the_cure(f):
    with pytest.raises(TraceError, match=r"test_vmap.py:\d+.*gm.vmap.*gm.where"):
        gm.vmap(f)(X)


@pytest.mark.parametrize(("axis", "chunk_size"), [(0, None), (1, None), (0, 2)])
def test_a_write_to_a_mapped_argument_reaches_it_as_in_a_loop(axis, chunk_size):
    def f(row):
        row[0] = row[1] * 2

    x, expected = gm.tensor(X), X.copy()
    assert gm.vmap(f, axis, chunk_size=chunk_size)(x) is None
    for row in np.moveaxis(expected, axis, 0):
        f(row)
    assert x.tolist() == expected.tolist()


def test_a_write_to_a_result_reaches_nothing_else():
    x, shared = gm.tensor(X), gm.ones(2)
    first, second, third = gm.vmap(lambda x: (x, x, shared))(x)
    first[0], third[0] = 9, 9
    assert (x.tolist(), second.tolist(), shared.tolist()) == (X.tolist(), X.tolist(), [1, 1])
    assert third.tolist() == [[9, 9], [1, 1], [1, 1]]


def test_a_write_of_examples_to_an_outside_tensor_is_refused_and_undone():
    total = gm.ones(2)

    def f(x, target):
        target[0] += x[0]
        return x

    for call in lambda: gm.vmap(f, (0, None))(X, total), lambda: gm.vmap(lambda x: f(x, total))(X):
        with pytest.raises(TraceError, match="from outside"):
            call()
        assert total.tolist() == [1, 1]


def test_backward_inside_is_refused():
    w = gm.ones(2, requires_grad=True)
    with pytest.raises(TraceError, match=r"gm\.autograd\.grad"):
        gm.vmap(lambda x: (x @ w).backward())(X)
    assert w.grad is None


def test_a_hook_sees_one_example_whichever_side_the_gradient_is_taken_on():
    def f(x):
        h = x * x
        h.register_hook(lambda grad: -grad.sum() * grad)
        return h.sum()

    assert gm.vmap(gm.grad(f))(X).tolist() == (-4 * X).tolist()
    assert gm.grad(lambda x: gm.vmap(f)(x).sum())(X).tolist() == (-4 * X).tolist()


def test_an_error_has_the_shapes_of_one_example():
    with pytest.raises(ValueError) as caught:
        gm.vmap(lambda x: x + gm.ones(5))(np.ones((77, 2)))
    assert "77" not in str(caught.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gm.vmap(gm.add)(X, X.T), r"one length.*\[3, 2\]"),
        (lambda: gm.vmap(gm.add)(X, 2.0), "the number 2.0; give it in_axes=None"),
        (lambda: gm.vmap(gm.sin, 2)(X), r"axis 2 of shape \(3, 2\)"),
        (lambda: gm.vmap(gm.sin, None)(X), "got none"),
        (lambda: gm.vmap(gm.sin, (0, 0))(X), "in_axes"),
        (lambda: gm.vmap(gm.sin, 0, None)(X), "out_axes is None"),
        (lambda: gm.vmap(gm.sin, chunk_size=0), "chunk_size"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_each_example_draws_its_own_numbers_and_the_next_call_others(run):
    def f(x):
        return gm.vmap(lambda y: gm.random.random(2, gm.float64))(x), gm.random.random(2, gm.float64)

    def draws(function):
        gm.random.seed(1)
        made = [*function(gm.tensor(X)), *function(gm.tensor(X)), gm.random.random(3, gm.float64)]
        return gm.concat([x.reshape(-1) for x in made]).tolist()

    eager = draws(gm.vmap(f))
    assert len(set(eager)) == len(eager) == 39
    assert draws(run(gm.vmap(f))) == eager


def test_each_example_has_its_own_dropout_mask_in_value_and_gradient(run):
    def f(w, _):
        y = F.dropout(w)
        return y.sum(), y

    grads, ys = run(gm.vmap(gm.grad(f, has_aux=True), (None, 0)))(gm.ones(40), gm.tensor(X))
    assert grads.tolist() == ys.tolist()
    assert len(set(map(tuple, ys.tolist()))) == 3


class Attention(gm.nn.Module):
    """A small language model, whose last layer is its embedding."""

    def __init__(self):
        self.embed, self.norm, self.project = gm.nn.Embedding(3, 4), gm.nn.LayerNorm(4), gm.nn.Linear(4, 12)
        self.head = gm.nn.Linear(4, 3)
        self.head.weight = self.embed.weight
        self.norm.bias.requires_grad_(False)

    def forward(self, ids):
        h = self.embed(ids)
        q, k, v = gm.split(self.project(self.norm(h)), 3, axis=-1)
        return self.head(h + F.scaled_dot_product_attention(q, k, v, is_causal=True))[:, -1]


def mlp():
    model = gm.nn.Sequential(gm.nn.Linear(2, 4), gm.nn.LayerNorm(4), gm.nn.GELU(), gm.nn.Linear(4, 3))
    return model, gm.tensor(X)


def cnn():
    layers = gm.nn.Conv2d(2, 2, 3, padding=1), gm.nn.ReLU(), gm.nn.MaxPool2d(2), gm.nn.Flatten()
    return gm.nn.Sequential(*layers, gm.nn.Linear(8, 3)), gm.random.normal(
        size=(3, 2, 4, 4), dtype=gm.float64
    )


def attention():
    return Attention(), gm.tensor([[0, 1, 1], [2, 2, 2], [1, 0, 2]])


def loss(model, x, y):
    return F.cross_entropy(model(x[None]), y[None])


def by_tape(model, x, y):
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    return dict(zip(trainable, gm.autograd.grad(loss(model, x, y), list(trainable.values()))))


@pytest.mark.parametrize(
    ("gradient", "jit"), [(gm.grad(loss), False), (gm.grad(loss), True), (by_tape, False)]
)
@pytest.mark.parametrize("build", [mlp, cnn, attention])
def test_per_sample_gradients_of_a_model_as_it_is(build, gradient, jit):
    (model, x), y = build(), gm.tensor([2, 0, 1])
    before = [p.tolist() for p in model.to(gm.float64).parameters()]
    expected = [by_tape(model, *example) for example in zip(x, y)]
    mapped = gm.vmap(gradient, in_axes=(None, 0, 0))
    found = (gm.jit(mapped) if jit else mapped)(model, x, y)
    assert list(found) == list(expected[0])
    for name, grads in found.items():
        np.testing.assert_allclose(grads.numpy(), [one[name].numpy() for one in expected], atol=1e-12)
    assert [p.tolist() for p in model.parameters()] == before
    assert all(p.grad is None and p.is_leaf for p in model.parameters())


def test_backward_through_a_mapped_model_and_its_per_sample_gradients():
    (model, x), y = mlp(), gm.tensor([2, 0, 1])

    def total(losses, grads):
        (losses.sum() + (grads**2).sum()).backward()
        found = model[0].weight.grad.numpy()
        model.zero_grad()
        return found

    each = gm.value_and_grad(loss)
    losses, grads = gm.vmap(each, (None, 0, 0))(model.to(gm.float64), x, y)
    looped = [each(model, *example) for example in zip(x, y)]
    expected = total(gm.stack([one for one, _ in looped]), gm.stack([g["3.bias"] for _, g in looped]))
    np.testing.assert_allclose(total(losses, grads["3.bias"]), expected, atol=1e-12)
