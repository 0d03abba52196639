"""Times one runner on one case: `python -m benchmarks.transforms.measure CASE RUNNER SIZES RESULT.json`."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Measurement, measure
from benchmarks.transforms.cases import CASES, Transforms

Loaded = tuple[Transforms, Callable[[Any], Any], Callable[[Any], Any]]
"""The transforms, how to make a tensor, and how to make a function ready for timing."""


def with_gradmaker(compiled: bool) -> Loaded:
    import gradmaker as gm

    transforms = Transforms(gm, gm.special.log_softmax, gm.grad, gm.vmap, gm.jvp, (gm.jacobian,))
    return transforms, gm.tensor, gm.jit if compiled else lambda function: function


def with_torch() -> Loaded:
    import torch
    from torch import func

    jacobians = (func.jacrev, func.jacfwd)
    return (
        Transforms(torch, torch.log_softmax, func.grad, func.vmap, func.jvp, jacobians),
        torch.tensor,
        lambda f: f,
    )


def with_jax() -> Loaded:
    import jax

    def ready(function: Any) -> Any:
        compiled = jax.jit(function)
        return lambda *args: jax.block_until_ready(compiled(*args))

    transforms = Transforms(
        jax.numpy, jax.nn.log_softmax, jax.grad, jax.vmap, jax.jvp, (jax.jacrev, jax.jacfwd)
    )
    return transforms, jax.numpy.asarray, ready


RUNNERS = {
    "eager": partial(with_gradmaker, False),
    "jit": partial(with_gradmaker, True),
    "torch": with_torch,
    "jax": with_jax,
}


def nested(function: Callable[[Any], Any], tree: Any) -> Any:
    return type(tree)(nested(function, x) for x in tree) if isinstance(tree, list | tuple) else function(tree)


def calls(case: str, runner: str, sizes: str) -> list[Callable[[], Any]]:
    """Each way in which a runner can compute a case, ready to call."""
    transforms, tensor, ready = RUNNERS[runner]()
    args = nested(tensor, CASES[case].arguments(sizes))
    return [partial(ready(way), *args) for way in CASES[case].ways(transforms)]


def fingerprint(result: Any) -> list[float]:
    """A randomly weighted sum of each array in a result."""
    sums: list[float] = []
    rng = np.random.default_rng(0)
    nested(lambda x: sums.append(float((np.asarray(x) * rng.normal(size=x.shape)).sum())), result)
    return sums


def timed(call: Callable[[], Any]) -> Measurement:
    return replace(measure(lambda: float(call() is None)), losses=fingerprint(call()))


if __name__ == "__main__":
    case, runner, sizes, path = sys.argv[1:]
    best = min(map(timed, calls(case, runner, sizes)), key=lambda result: result.step)
    Path(path).write_text(json.dumps(asdict(best)))
