"""What models and frameworks know of each other, so that each model is written once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

LEARNING_RATE = 1e-3

Array = Any  # a tensor of whichever framework is running
Params = dict[str, Array]


def python_repeat(body: Callable[[Any], Any], state: Any, count: int) -> Any:
    """Apply `body` to `state`, `count` times."""
    for _ in range(count):
        state = body(state)
    return state


def python_fold(body: Callable[[Any, Array], Any], state: Any, xs: Array) -> Any:
    """Apply `body` to `state` and each entry of `xs` in turn."""
    for i in range(xs.shape[0]):
        state = body(state, xs[i])
    return state


@dataclass(frozen=True)
class Ops:
    """A framework's spelling of what the models need, beyond operators, indexing and `reshape`."""

    xp: Any  # a namespace with sin, exp, log, tanh, sum and mean
    roll: Callable[[Array, int, int], Array]  # x, shift, axis
    split: Callable[[Array, int], Any]  # that many equal parts of the last axis
    relu: Callable[[Array], Array]
    sigmoid: Callable[[Array], Array]
    gelu: Callable[[Array], Array]  # the exact one, with erf
    linear: Callable[..., Array]  # x, weight of shape (out, in), optional bias
    conv3x3: Callable[[Array, Array, Array], Array]  # padded by 1; images and filters as in PyTorch
    pool2x2: Callable[[Array], Array]
    layer_norm: Callable[[Array, Array, Array], Array]  # over the last axis
    embedding: Callable[[Array, Array], Array]  # ids, table
    causal_attention: Callable[[Array, Array, Array], Array]  # all (batch, time, head, feature)
    cross_entropy: Callable[[Array, Array], Array]
    mse_loss: Callable[[Array, Array], Array]
    grad: Callable[..., Any]  # for f(x) = (scalar, extra), grad(f, x) is (a differentiable gradient, extra)
    repeat: Callable[..., Any] = python_repeat
    fold: Callable[..., Any] = python_fold


@dataclass(frozen=True)
class Problem:
    """Initial weights, one batch, and `loss(ops, params, *batch)`."""

    params: dict[str, NDArray[Any]]
    batch: tuple[NDArray[Any], ...]
    loss: Callable[..., Array]


@dataclass(frozen=True)
class Trainer:
    """A problem loaded into a framework. Calling it runs forward, backward and Adam, and reads the loss."""

    step: Callable[..., Array]
    params: Params
    batch: tuple[Array, ...]

    def __call__(self) -> float:
        return self.step(*self.batch).item()
