"""JAX with the whole step jitted and its state donated, and loops either unrolled or under `lax.scan`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from numpy.typing import NDArray

from benchmarks.problem import LEARNING_RATE, Ops, Params, Problem, Trainer

State = tuple[Params, Params, Params, jax.Array]  # weights, Adam's two moments, the step count


def linear(x: jax.Array, weight: jax.Array, bias: jax.Array | None = None) -> jax.Array:
    y = (x.reshape(-1, x.shape[-1]) @ weight).reshape(*x.shape[:-1], -1)
    return y if bias is None else y + bias


def channels_last(x: jax.Array) -> jax.Array:
    return x.transpose(0, 2, 3, 1)


def channels_first(x: jax.Array) -> jax.Array:
    return x.transpose(0, 3, 1, 2)


def conv3x3(x: jax.Array, weight: jax.Array, bias: jax.Array) -> jax.Array:
    """Channels last. XLA cancels the transposes between one layer and the next."""
    y = lax.conv_general_dilated(
        channels_last(x), weight, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return channels_first(y + bias)


def pool2x2(x: jax.Array) -> jax.Array:
    """By reshaping: the gradient of `lax.reduce_window` would double the time of the whole step."""
    batch, channels, height, width = x.shape
    x = channels_last(x)[:, : height // 2 * 2, : width // 2 * 2]
    return channels_first(x.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4)))


def layer_norm(x: jax.Array, weight: jax.Array, bias: jax.Array) -> jax.Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred * lax.rsqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5) * weight + bias


def causal_attention(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    """Written out, because `jax.nn.dot_product_attention` is slower on the CPU."""
    q, k, v = [x.swapaxes(1, 2) for x in (q, k, v)]
    length, features = q.shape[-2:]
    scores = jnp.where(jnp.tri(length, dtype=bool), q @ k.mT * features**-0.5, -jnp.inf)
    return (jax.nn.softmax(scores) @ v).swapaxes(1, 2)


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).mean()


def scan_repeat(body: Callable[[Any], Any], state: Any, count: int) -> Any:
    return lax.scan(lambda state, _: (body(state), None), state, length=count)[0]


def scan_fold(body: Callable[[Any, jax.Array], Any], state: Any, xs: jax.Array) -> Any:
    return lax.scan(lambda state, x: (body(state, x), None), state, xs)[0]


UNROLLED_OPS = Ops(
    xp=jnp,
    roll=jnp.roll,
    split=lambda x, parts: jnp.split(x, parts, axis=-1),
    relu=jax.nn.relu,
    sigmoid=jax.nn.sigmoid,
    gelu=lambda x: 0.5 * x * (1 + lax.erf(x * 0.5**0.5)),  # cheaper than the erfc in jax.nn.gelu
    linear=linear,
    conv3x3=conv3x3,
    pool2x2=pool2x2,
    layer_norm=layer_norm,
    embedding=lambda ids, table: table[ids],
    causal_attention=causal_attention,
    cross_entropy=cross_entropy,
    mse_loss=lambda x, target: jnp.mean(jnp.square(x - target)),
    grad=lambda f, x: jax.grad(f, has_aux=True)(x),
)
SCAN_OPS = replace(UNROLLED_OPS, repeat=scan_repeat, fold=scan_fold)


def adam(state: State, grads: Params, beta1: float = 0.9, beta2: float = 0.999, eps: float = 1e-8) -> State:
    params, mean, square, count = state
    count = count + 1
    mean = jax.tree.map(lambda m, g: beta1 * m + (1 - beta1) * g, mean, grads)
    square = jax.tree.map(lambda v, g: beta2 * v + (1 - beta2) * g * g, square, grads)
    rate = LEARNING_RATE / (1 - beta1**count)
    unbias = 1 / (1 - beta2**count)
    params = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v * unbias) + eps), params, mean, square)
    return params, mean, square, count


def to_parameter(name: str, array: NDArray[Any]) -> jax.Array:
    """A copy, with a layer's weight laid out as in Flax: the window first, then inputs, then outputs."""
    if name.endswith(".weight") and array.ndim > 1:
        array = array.transpose(*range(2, array.ndim), 1, 0)
    return jnp.array(array)


def load(problem: Problem, *, scan: bool, device: str = "cpu") -> Trainer:
    if device != "cpu":
        jax.config.update("jax_default_device", jax.devices("gpu")[0])
        jax.config.update("jax_default_matmul_precision", "highest")  # the default is TF32
    params = {name: to_parameter(name, value) for name, value in problem.params.items()}
    mean, square = jax.tree.map(jnp.zeros_like, (params, params))
    state = params, mean, square, jnp.zeros((), jnp.float32)
    loss_and_grads = jax.value_and_grad(partial(problem.loss, SCAN_OPS if scan else UNROLLED_OPS))

    @partial(jax.jit, donate_argnums=0)
    def update(state: State, *batch: jax.Array) -> tuple[State, jax.Array]:
        loss, grads = loss_and_grads(state[0], *batch)
        return adam(state, grads), loss

    def step(*batch: jax.Array) -> jax.Array:
        nonlocal state
        state, loss = update(state, *batch)
        return loss

    return Trainer(step, params, tuple(jnp.array(x) for x in problem.batch))
