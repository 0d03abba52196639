"""The derivatives that are timed, written once for all frameworks."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Transforms:
    """A framework's spellings. Where it has several ways, the fastest counts."""

    xp: Any
    log_softmax: Callable[..., Any]
    grad: Callable[..., Any]
    vmap: Callable[..., Any]  # function, axes
    jvp: Callable[..., Any]
    jacobians: tuple[Callable[..., Any], ...]


@dataclass(frozen=True)
class Case:
    """`ways(transforms)` lists functions of `(params, x, y)` that all give one result."""

    ways: Callable[[Transforms], list[Callable[..., Any]]]
    sizes: dict[str, tuple[int, tuple[int, ...]]]  # the batch, and the widths of the layers

    def arguments(self, sizes: str) -> tuple[Any, ...]:
        batch, widths = self.sizes[sizes]
        rng = np.random.default_rng(0)
        params = [
            [rng.normal(size=shape).astype("float32") / n**0.5 for shape in ((n, m), (m,))]
            for n, m in itertools.pairwise(widths)
        ]
        targets = np.eye(widths[-1], dtype="float32")[rng.integers(widths[-1], size=batch)]
        return params, rng.normal(size=(batch, widths[0])).astype("float32"), targets


def network(t: Transforms, params: Any, x: Any) -> Any:
    for weight, bias in params[:-1]:
        x = t.xp.tanh(x @ weight + bias)
    return x @ params[-1][0] + params[-1][1]


def loss_of(t: Transforms) -> Callable[..., Any]:
    return lambda params, x, y: -(t.log_softmax(network(t, params, x), -1) * y).sum()


def of_inputs(t: Transforms) -> list[Callable[..., Any]]:
    """For each sample, the Jacobian of the outputs with respect to the inputs."""
    return [
        t.vmap(lambda params, x, y, of=of: of(lambda x: network(t, params, x))(x), (None, 0, 0))
        for of in t.jacobians
    ]


def of_parameters(t: Transforms) -> list[Callable[..., Any]]:
    """The Jacobian of all the outputs of a batch with respect to the parameters."""
    return [of(lambda params, x, y: network(t, params, x)) for of in t.jacobians]


def hessian(t: Transforms) -> list[Callable[..., Any]]:
    """The Hessian of the loss with respect to the parameters."""
    return [of(t.grad(loss_of(t))) for of in t.jacobians]


def per_sample(t: Transforms) -> list[Callable[..., Any]]:
    """The gradient of each sample's loss."""
    return [t.vmap(t.grad(loss_of(t)), (None, 0, 0))]


def hvp(t: Transforms) -> list[Callable[..., Any]]:
    """The Hessian times a vector, by forward mode over reverse mode."""
    return [lambda params, x, y: t.jvp(lambda p: t.grad(loss_of(t))(p, x, y), (params,), (params,))[1]]


CASES = {
    "jacobian_inputs": Case(of_inputs, {"standard": (32, (32, 64, 64, 10)), "odd": (25, (7, 50, 50, 21))}),
    "jacobian_params": Case(of_parameters, {"standard": (8, (16, 32, 32, 4)), "odd": (13, (11, 50, 27, 3))}),
    "hessian": Case(hessian, {"standard": (32, (8, 16, 16, 4)), "odd": (50, (5, 23, 11, 3))}),
    "per_sample": Case(per_sample, {"standard": (64, (32, 64, 64, 10)), "odd": (100, (30, 100, 50, 7))}),
    "hvp": Case(hvp, {"standard": (64, (32, 64, 64, 10)), "odd": (100, (30, 100, 50, 7))}),
}
