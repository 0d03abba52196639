"""The models, each written once against `Ops`, with its weights and data drawn by NumPy."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from benchmarks.problem import Array, Ops, Params, Problem

Floats = NDArray[np.float32]


def normal(rng: Generator, *shape: int, scale: float = 1.0) -> Floats:
    return rng.normal(0, scale, shape).astype(np.float32)


def uniform(rng: Generator, low: float, high: float, *shape: int) -> Floats:
    return rng.uniform(low, high, shape).astype(np.float32)


def layer(rng: Generator, name: str, inputs: int, outputs: int, *window: int) -> dict[str, Floats]:
    """The weight and bias of a linear or convolutional layer, on PyTorch's default scale."""
    bound = float(inputs * np.prod(window)) ** -0.5
    return {
        f"{name}.weight": uniform(rng, -bound, bound, outputs, inputs, *window),
        f"{name}.bias": uniform(rng, -bound, bound, outputs),
    }


def layers(rng: Generator, widths: tuple[int, ...], *window: int) -> dict[str, Floats]:
    """A chain of layers named 0, 1, and so on."""
    params = {}
    for i, (inputs, outputs) in enumerate(pairwise(widths)):
        params |= layer(rng, str(i), inputs, outputs, *window)
    return params


def norm(name: str, width: int) -> dict[str, Floats]:
    return {f"{name}.weight": np.ones(width, np.float32), f"{name}.bias": np.zeros(width, np.float32)}


def affine(p: Params, name: str | int) -> tuple[Array, Array]:
    return p[f"{name}.weight"], p[f"{name}.bias"]


def mlp(rng: Generator, *, widths: tuple[int, ...], batch: int) -> Problem:
    """A ReLU classifier."""
    hidden_layers = len(widths) - 2

    def loss(ops: Ops, p: Params, x: Array, labels: Array) -> Array:
        for i in range(hidden_layers):
            x = ops.relu(ops.linear(x, *affine(p, i)))
        return ops.cross_entropy(ops.linear(x, *affine(p, hidden_layers)), labels)

    data = normal(rng, batch, widths[0]), rng.integers(widths[-1], size=batch)
    return Problem(layers(rng, widths), data, loss)


def cnn(rng: Generator, *, channels: tuple[int, ...], side: int, classes: int, batch: int) -> Problem:
    """Stages of convolution, ReLU and max pooling, then a linear classifier."""
    stages = len(channels) - 1
    features = channels[-1] * (side // 2**stages) ** 2

    def loss(ops: Ops, p: Params, x: Array, labels: Array) -> Array:
        for i in range(stages):
            x = ops.pool2x2(ops.relu(ops.conv3x3(x, *affine(p, i))))
        return ops.cross_entropy(ops.linear(x.reshape((batch, features)), *affine(p, "head")), labels)

    params = layers(rng, channels, 3, 3) | layer(rng, "head", features, classes)
    data = normal(rng, batch, channels[0], side, side), rng.integers(classes, size=batch)
    return Problem(params, data, loss)


def lstm(rng: Generator, *, steps: int, inputs: int, hidden: int, classes: int, batch: int) -> Problem:
    """An LSTM cell written out by hand, which classifies a sequence by its last state."""

    def loss(ops: Ops, p: Params, xs: Array, initial: Array, labels: Array) -> Array:
        def cell(state: tuple[Array, Array], x: Array) -> tuple[Array, Array]:
            h, c = state
            gates = ops.linear(x, *affine(p, "input")) + ops.linear(h, p["recurrent.weight"])
            i, f, g, o = ops.split(gates, 4)
            c = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.xp.tanh(g)
            return ops.sigmoid(o) * ops.xp.tanh(c), c

        h, _ = ops.fold(cell, (initial, initial), xs)
        return ops.cross_entropy(ops.linear(h, *affine(p, "head")), labels)

    params = layer(rng, "input", inputs, 4 * hidden) | layer(rng, "head", hidden, classes)
    params["recurrent.weight"] = normal(rng, 4 * hidden, hidden, scale=hidden**-0.5)
    initial = np.zeros((batch, hidden), np.float32)
    data = normal(rng, steps, batch, inputs), initial, rng.integers(classes, size=batch)
    return Problem(params, data, loss)


def gpt(
    rng: Generator, *, blocks: int, width: int, heads: int, tokens: int, length: int, batch: int
) -> Problem:
    """A pre-norm transformer that predicts the next token."""

    def attend(ops: Ops, p: Params, i: int, x: Array) -> Array:
        qkv = ops.linear(ops.layer_norm(x, *affine(p, f"{i}.norm1")), *affine(p, f"{i}.qkv"))
        q, k, v = [part.reshape((batch, length, heads, width // heads)) for part in ops.split(qkv, 3)]
        mixed = ops.causal_attention(q, k, v).reshape((batch, length, width))
        return ops.linear(mixed, *affine(p, f"{i}.out"))

    def feed_forward(ops: Ops, p: Params, i: int, x: Array) -> Array:
        wide = ops.linear(ops.layer_norm(x, *affine(p, f"{i}.norm2")), *affine(p, f"{i}.up"))
        return ops.linear(ops.gelu(wide), *affine(p, f"{i}.down"))

    def loss(ops: Ops, p: Params, ids: Array, targets: Array) -> Array:
        x = ops.embedding(ids, p["tokens"]) + p["positions"]
        for i in range(blocks):
            x = x + attend(ops, p, i, x)
            x = x + feed_forward(ops, p, i, x)
        logits = ops.linear(ops.layer_norm(x, *affine(p, "norm")), *affine(p, "head"))
        return ops.cross_entropy(logits.reshape((batch * length, tokens)), targets)

    params = {"tokens": normal(rng, tokens, width), "positions": normal(rng, length, width, scale=0.1)}
    for i in range(blocks):
        params |= norm(f"{i}.norm1", width) | norm(f"{i}.norm2", width)
        params |= layer(rng, f"{i}.qkv", width, 3 * width) | layer(rng, f"{i}.out", width, width)
        params |= layer(rng, f"{i}.up", width, 4 * width) | layer(rng, f"{i}.down", 4 * width, width)
    params |= norm("norm", width) | layer(rng, "head", width, tokens)
    data = rng.integers(tokens, size=(batch, length)), rng.integers(tokens, size=batch * length)
    return Problem(params, data, loss)


def pinn(rng: Generator, *, hidden: tuple[int, ...], points: int) -> Problem:
    """A network u(t, x) fitted to Burgers' equation, so that a step takes third derivatives."""

    def loss(ops: Ops, p: Params, tx: Array) -> Array:
        # Points do not interact, so the gradient of a sum over them holds each point's own derivatives.
        def total_u(z: Array) -> tuple[Array, Array]:
            for i in range(len(hidden)):
                z = ops.xp.tanh(ops.linear(z, *affine(p, i)))
            u = ops.linear(z, *affine(p, len(hidden)))[:, 0]
            return ops.xp.sum(u), u

        def total_u_x(z: Array) -> tuple[Array, Any]:
            first, u = ops.grad(total_u, z)
            u_t, u_x = first[:, 0], first[:, 1]
            return ops.xp.sum(u_x), (u, u_t, u_x)

        second, (u, u_t, u_x) = ops.grad(total_u_x, tx)
        residual = u_t + u * u_x - 0.01 * second[:, 1]
        return ops.xp.mean(residual * residual)

    # On the default scale the network is almost linear, and u_xx would leave no mark on the loss.
    params = {name: 2 * value for name, value in layers(rng, (2, *hidden, 1)).items()}
    return Problem(params, (uniform(rng, -1, 1, points, 2),), loss)


def curve_fit(rng: Generator, *, points: int) -> Problem:
    """A robust fit of five scalars: one long elementwise chain."""

    def curve(xp: Any, p: Params, t: Array) -> Array:
        return p["a"] * xp.exp(-p["b"] * t) * xp.sin(p["c"] * t + p["d"]) + p["f"] * xp.tanh(t)

    def loss(ops: Ops, p: Params, t: Array, y: Array) -> Array:
        e = curve(ops.xp, p, t) - y
        return ops.xp.mean(ops.xp.log(1 + e * e))

    truth = {"a": 1.5, "b": 0.3, "c": 2.2, "d": 0.4, "f": 0.5}
    guess = {"a": 1.0, "b": 0.5, "c": 2.0, "d": 0.1, "f": 0.3}
    t = uniform(rng, 0, 5, points)
    y = curve(np, truth, t) + normal(rng, points, scale=0.1)
    return Problem({name: np.array(value, np.float32) for name, value in guess.items()}, (t, y), loss)


def pendulum(rng: Generator, *, steps: int, count: int) -> Problem:
    """Feedback gains learnt through a simulation: a long chain of tiny ops."""

    def loss(ops: Ops, p: Params, q: Array, v: Array) -> Array:
        def advance(state: tuple[Array, Array]) -> tuple[Array, Array]:
            q, v = state
            v = v + 0.02 * (p["a"] * q + p["b"] * v - 9.8 * ops.xp.sin(q))
            return q + 0.02 * v, v

        q, v = ops.repeat(advance, (q, v), steps)
        return ops.xp.sum(q * q + v * v)

    params = {"a": normal(rng, count, scale=0.1), "b": normal(rng, count, scale=0.1)}
    return Problem(params, (uniform(rng, -1, 1, count), uniform(rng, -1, 1, count)), loss)


def heat(rng: Generator, *, steps: int, grid: tuple[int, int]) -> Problem:
    """A conductivity field learnt through a diffusion stencil."""

    def loss(ops: Ops, p: Params, u: Array, target: Array) -> Array:
        conductivity = 0.2 * ops.sigmoid(p["field"])

        def advance(u: Array) -> Array:
            around = ops.roll(u, 1, 0) + ops.roll(u, -1, 0) + ops.roll(u, 1, 1) + ops.roll(u, -1, 1)
            return u + conductivity * (around - 4 * u)

        return ops.mse_loss(ops.repeat(advance, u, steps), target)

    # A faint target, since its own variance is a part of the loss that training cannot move.
    data = normal(rng, *grid), normal(rng, *grid, scale=0.05)
    return Problem({"field": normal(rng, *grid)}, data, loss)
