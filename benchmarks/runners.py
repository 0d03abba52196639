"""The ways to run a workload. A framework is imported only when one of its runners is used."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from benchmarks.problem import Trainer
from benchmarks.workloads import build


@dataclass(frozen=True)
class Runner:
    """A column of the report: an adapter in `frameworks/`, and the options to load it with."""

    title: str
    framework: str
    options: dict[str, bool]


RUNNERS = {
    "eager": Runner("gradmaker eager", "gradmaker", {"compiled": False}),
    "jit": Runner("`gm.jit`", "gradmaker", {"compiled": True}),
    "torch": Runner("PyTorch eager", "torch", {"compiled": False}),
    "torch_compile": Runner("`torch.compile`", "torch", {"compiled": True}),
    "jax": Runner("JAX", "jax", {"scan": False}),
    "jax_scan": Runner("JAX with `scan`", "jax", {"scan": True}),
}
REFERENCE = "torch"
PEERS = ("torch", "torch_compile", "jax", "jax_scan")
COMPILED = ("jit", "torch_compile", "jax", "jax_scan")


def trainer(
    workload: str, runner: str, sizes: str = "standard", device: str = "cpu", **changes: Any
) -> Trainer:
    """A workload ready to run in this process, for tests and profiles.

    `train = trainer("cnn", "jit", batch=100)`; then each `train()` takes a step and returns its loss.
    """
    chosen = RUNNERS[runner]
    adapter = import_module(f"benchmarks.frameworks.with_{chosen.framework}")
    return adapter.load(build(workload, sizes, **changes), device=device, **chosen.options)
