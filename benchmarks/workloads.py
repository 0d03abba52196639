"""The nine workloads: a model, at each of several sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks import models
from benchmarks.problem import Problem

# `odd` sizes fill no vector, `large` ones take about ten times the work, `huge` ones fill a GPU,
# and `tiny` ones are for tests.
SIZES = ("standard", "odd", "large", "huge", "tiny")


@dataclass(frozen=True)
class Workload:
    """A model, and its keyword arguments at each size."""

    model: Callable[..., Problem]
    standard: dict[str, Any]
    odd: dict[str, Any]
    large: dict[str, Any]
    huge: dict[str, Any]
    tiny: dict[str, Any]
    has_loop: bool = False


WORKLOADS = {
    "mlp_small": Workload(
        models.mlp,
        standard={"widths": (64, 128, 10), "batch": 32},
        odd={"widths": (50, 101, 7), "batch": 24},
        large={"widths": (150, 300, 20), "batch": 70},
        huge={"widths": (1024, 2048, 100), "batch": 8192},
        tiny={"widths": (5, 19, 3), "batch": 7},
    ),
    "mlp_wide": Workload(
        models.mlp,
        standard={"widths": (784, 512, 512, 10), "batch": 128},
        odd={"widths": (700, 300, 523, 11), "batch": 100},
        large={"widths": (1500, 1100, 1100, 100), "batch": 300},
        huge={"widths": (4096, 4096, 4096, 1000), "batch": 4096},
        tiny={"widths": (70, 37, 50, 11), "batch": 21},
    ),
    "cnn": Workload(
        models.cnn,
        standard={"channels": (1, 16, 32), "side": 28, "classes": 10, "batch": 64},
        odd={"channels": (3, 12, 25), "side": 30, "classes": 7, "batch": 50},
        large={"channels": (3, 40, 72), "side": 36, "classes": 100, "batch": 72},
        huge={"channels": (3, 64, 128), "side": 64, "classes": 100, "batch": 256},
        tiny={"channels": (2, 5, 19), "side": 11, "classes": 3, "batch": 3},
    ),
    "lstm": Workload(
        models.lstm,
        standard={"steps": 32, "inputs": 32, "hidden": 64, "classes": 10, "batch": 16},
        odd={"steps": 27, "inputs": 21, "hidden": 50, "classes": 7, "batch": 24},
        large={"steps": 50, "inputs": 60, "hidden": 120, "classes": 10, "batch": 30},
        huge={"steps": 32, "inputs": 512, "hidden": 1024, "classes": 10, "batch": 512},
        tiny={"steps": 5, "inputs": 3, "hidden": 9, "classes": 4, "batch": 3},
        has_loop=True,
    ),
    "gpt": Workload(
        models.gpt,
        standard={"blocks": 4, "width": 128, "heads": 4, "tokens": 65, "length": 64, "batch": 8},
        odd={"blocks": 3, "width": 150, "heads": 3, "tokens": 101, "length": 50, "batch": 7},
        large={"blocks": 4, "width": 300, "heads": 6, "tokens": 1000, "length": 150, "batch": 6},
        huge={"blocks": 4, "width": 768, "heads": 12, "tokens": 8192, "length": 512, "batch": 16},
        tiny={"blocks": 2, "width": 21, "heads": 3, "tokens": 11, "length": 9, "batch": 3},
    ),
    "pinn": Workload(
        models.pinn,
        standard={"hidden": (32, 32, 32), "points": 1024},
        odd={"hidden": (20, 50, 27), "points": 1001},
        large={"hidden": (50, 50, 50, 50), "points": 3500},
        huge={"hidden": (128, 128, 128), "points": 262_144},
        tiny={"hidden": (7, 18, 5), "points": 37},
    ),
    "curve_fit": Workload(
        models.curve_fit,
        standard={"points": 1_000_000},
        odd={"points": 700_001},
        large={"points": 10_000_019},
        huge={"points": 50_000_000},
        tiny={"points": 1003},
    ),
    "pendulum": Workload(
        models.pendulum,
        standard={"steps": 100, "count": 8},
        odd={"steps": 77, "count": 13},
        large={"steps": 150, "count": 50},
        huge={"steps": 100, "count": 1_000_000},
        tiny={"steps": 23, "count": 5},
        has_loop=True,
    ),
    "heat": Workload(
        models.heat,
        standard={"steps": 20, "grid": (128, 128)},
        odd={"steps": 17, "grid": (100, 151)},
        large={"steps": 25, "grid": (300, 430)},
        huge={"steps": 20, "grid": (1024, 2048)},
        tiny={"steps": 3, "grid": (11, 19)},
        has_loop=True,
    ),
}


def build(name: str, sizes: str = "standard", **changes: Any) -> Problem:
    """The workload `name`, with the same weights and data on every call. `changes` replace single sizes."""
    workload = WORKLOADS[name]
    return workload.model(np.random.default_rng(0), **getattr(workload, sizes) | changes)
