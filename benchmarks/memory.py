"""The peak memory of a step where activations dominate, beside eager PyTorch: `python -m benchmarks.memory`.

It is the growth of peak resident memory over three steps, in a process that has already run a tiny one.
"""

import resource
import subprocess
import sys
from statistics import geometric_mean

from benchmarks.isolate import ROOT
from benchmarks.runners import trainer

SIZES = {
    "mlp_small": {"batch": 150_000},
    "mlp_wide": {"batch": 20_000},
    "cnn": {"batch": 2_000},
    "lstm": {"batch": 4_000},
    "gpt": {"batch": 100},
    "pinn": {"points": 100_000},
    "curve_fit": {"points": 8_000_000},
    "pendulum": {"count": 300_000},
    "heat": {"grid": (1500, 1500)},
}


def peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def growth(workload: str, runner: str) -> int:
    trainer(workload, runner, "tiny")()
    train = trainer(workload, runner, **SIZES[workload])
    # Drawing the data left a peak of its own. Fill the gap below it, so that any growth shows.
    before, filler = peak(), []
    while peak() == before:
        filler.append(b"x" * (1 << 20))
    before = peak()
    for _ in range(3):
        train()
    return peak() - before


def main(workloads: list[str]) -> None:
    print(
        "| | `gm.jit`, MB | gradmaker eager, MB | PyTorch eager, MB | `gm.jit` over PyTorch |\n| --- |"
        + " ---: |" * 4
    )
    ratios = []
    for workload in workloads or SIZES:
        command = [sys.executable, "-m", "benchmarks.memory", "--child", workload]
        sizes = [
            int(subprocess.check_output([*command, name], cwd=ROOT)) for name in ("jit", "eager", "torch")
        ]
        ratios.append(max(sizes[0], 1 << 20) / sizes[2])
        print(f"| `{workload}` | {' | '.join(f'{size / 1e6:,.0f}' for size in sizes)} | {ratios[-1]:.2f} |")
    print(f"| geometric mean | | | | {geometric_mean(ratios):.2f} |\n| worst | | | | {max(ratios):.2f} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(growth(*sys.argv[2:]))
    else:
        main(sys.argv[1:])
