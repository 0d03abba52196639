"""Random graphs with shared nodes, broadcasting, slices and writes, against finite differences."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import gradmaker as gm
import gradmaker.nn.functional as F


def square(a):
    return gm.broadcast_to(a, (3, 3))


def written(a, b):
    out = square(a).clone()
    out[1:][0] = square(b)[:, 2]
    out *= gm.cos(out)
    return out


def scattered(a, b):
    out = gm.zeros((3, 3), gm.float64)
    out[[0, 2, 0], [1, 1, 2]] = square(a)[0]
    out.T[1] += square(b)[1] * out[0]
    return out


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - 0.5 * b,
    lambda a, b: gm.sin(a * b),
    lambda a, b: a / (1 + b * b),
    lambda a, b: gm.tanh(square(a) @ square(b).T),
    lambda a, b: square(a).mean(axis=1, keepdims=True),
    lambda a, b: square(a)[::-1, 1] + square(a)[0],
    lambda a, b: square(a)[[2, 0, 2]],
    lambda a, b: gm.concat([square(a), square(b)])[1::2],
    lambda a, b: gm.where(np.eye(3, dtype=bool), a, b),
    lambda a, b: F.softmax(square(a)) * F.gelu(b),
    written,
    scattered,
]
SHAPES = [(3, 3), (3,), (3, 1), ()]
operands = st.integers(0, 20)
graphs = st.lists(st.tuples(st.sampled_from(STEPS), operands, operands), min_size=2, max_size=8)


def along(function, inputs, directions, h=1e-5):
    """The derivative of `function` in one direction, by central differences."""
    ahead, behind = (function([x + step * d for x, d in zip(inputs, directions)]) for step in (h, -h))
    return (ahead.item() - behind.item()) / (2 * h)


def dot(xs, ys):
    return sum((x * y).sum() for x, y in zip(xs, ys))


def problem(graph, seed):
    """A function of a list of tensors, a point, and two directions."""
    rng = np.random.default_rng(seed)
    inputs, u, v = ([gm.tensor(rng.uniform(-1, 1, shape)) for shape in SHAPES] for _ in range(3))
    weights = [gm.tensor(rng.normal(size=(3, 3))) for _ in graph]

    def loss(values, wrapper=lambda step: step):
        values = list(values)
        for step, i, j in graph:
            values.append(wrapper(step)(values[-1 - i % len(values)], values[-1 - j % len(values)]))
        return dot(values[len(SHAPES) :], weights)

    return loss, inputs, u, v


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(graphs, st.integers(0, 1000))
def test_two_orders_eagerly_and_as_a_program(graph, seed):
    loss, inputs, u, v = problem(graph, seed)

    def slope(values):
        return dot(gm.grad(loss)(values), u)

    before = [x.numpy() for x in inputs]
    for function in (loss, slope):
        gradient = gm.grad(function)
        found = dot(gradient(inputs), v).item()
        np.testing.assert_allclose(found, along(function, inputs, v), rtol=1e-6, atol=1e-7)
        traced = gm.trace(gradient, inputs).decompose()(inputs)
        np.testing.assert_allclose(dot(traced, v).item(), found, rtol=1e-11, atol=1e-12)
    np.testing.assert_equal([x.numpy() for x in inputs], before)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(graphs, st.integers(0, 1000))
def test_two_orders_under_the_other_transforms(graph, seed):
    loss, inputs, u, v = problem(graph, seed)
    recomputed = gm.checkpoint(lambda values: loss(values, gm.checkpoint))
    # One of the inputs is shared by the examples, and the first example is at the point.
    axes = [None if i == seed % len(SHAPES) else 0 for i in range(len(SHAPES))]

    def first_of_two(function):
        def mapped(values):
            batch = [x if axis is None else gm.stack([x, d]) for x, d, axis in zip(values, u, axes)]
            return gm.vmap(function, (axes,))(batch)[0]

        return mapped

    def forward(function, directions):
        return lambda values: gm.jvp(function, (values,), (directions,))[1]

    def reverse(function, directions):
        return lambda values: dot(gm.grad(function)(values), directions)

    firsts = [
        forward(loss, v),
        reverse(recomputed, v),
        reverse(first_of_two(recomputed), v),
        forward(first_of_two(loss), v),
        first_of_two(reverse(loss, v)),
    ]
    seconds = [
        forward(reverse(recomputed, u), v),
        reverse(forward(recomputed, u), v),
        forward(forward(loss, u), v),
        lambda values: dot(gm.hvp(first_of_two(recomputed))(values, u), v),
    ]
    for function, derivatives in (loss, firsts), (reverse(loss, u), seconds):
        found = [derivative(inputs).item() for derivative in derivatives]
        np.testing.assert_allclose(found, along(function, inputs, v), rtol=1e-6, atol=1e-7)
