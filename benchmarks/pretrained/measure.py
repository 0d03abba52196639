"""Times one runner on one model: `python -m benchmarks.pretrained.measure MODEL RUNNER SIZES RESULT.json`."""

import json
import resource
import sys
from dataclasses import asdict
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import measure
from benchmarks.pretrained.models import MODELS, SIZES, MoreOps
from benchmarks.problem import Trainer
from benchmarks.runners import RUNNERS

PEAK = "peak_bytes.txt"
"""The file beside the result that holds the process's peak resident memory."""


def from_functional(F: Any) -> MoreOps:
    """gradmaker's or PyTorch's."""
    return MoreOps(
        tanh_gelu=partial(F.gelu, approximate="tanh"),
        tied_linear=F.linear,
        conv=lambda x, weight, stride, padding: F.conv2d(x, weight, None, stride, padding),
        batch_norm=lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
        pool3x3=lambda x: F.max_pool2d(x, 3, 2, 1),
    )


def from_jax() -> MoreOps:
    import jax
    from jax import lax

    from benchmarks.frameworks.with_jax import channels_first, channels_last

    def conv(x: Any, weight: Any, stride: int, padding: int) -> Any:
        geometry = (stride, stride), [(padding, padding)] * 2
        return lax.conv_general_dilated(x, weight, *geometry, dimension_numbers=("NHWC", "HWIO", "NHWC"))

    def batch_norm(x: Any, weight: Any, bias: Any) -> Any:
        return jax.nn.standardize(x, (0, 1, 2), epsilon=1e-5) * weight + bias

    def pool3x3(x: Any) -> Any:
        return lax.reduce_window(
            x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)]
        )

    def on_images(function: Any) -> Any:
        return lambda x, *args: channels_first(function(channels_last(x), *args))

    return MoreOps(jax.nn.gelu, lambda x, table: x @ table.T, *map(on_images, (conv, batch_norm, pool3x3)))


def trainer(model: str, runner: str, sizes: str = "standard") -> Trainer:
    """A model ready to run in this process: each call takes a step and returns its loss."""
    chosen = RUNNERS[runner]
    adapter = import_module(f"benchmarks.frameworks.with_{chosen.framework}")
    more = from_jax() if chosen.framework == "jax" else from_functional(adapter.F)
    return adapter.load(
        MODELS[model](np.random.default_rng(0), more, **SIZES[sizes][model]), **chosen.options
    )


if __name__ == "__main__":
    model, runner, sizes, path = sys.argv[1:]
    Path(path).write_text(json.dumps(asdict(measure(trainer(model, runner, sizes)))))
    unit = 1 if sys.platform == "darwin" else 1024
    Path(path).with_name(PEAK).write_text(str(unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
