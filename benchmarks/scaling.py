"""How a compiled training step scales over threads and over ranks: `python -m benchmarks.scaling`.

The whole batch is the same in every column, and is divided among the ranks. Needs mpi4py and `mpiexec`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import replace
from statistics import median
from time import perf_counter

import numpy as np

import gradmaker as gm
from benchmarks.frameworks.with_gradmaker import OPS
from benchmarks.isolate import ROOT, UNSET
from benchmarks.problem import LEARNING_RATE, Problem
from benchmarks.workloads import build

WORKLOADS = ("mlp_wide", "cnn", "gpt")
WARM_UP_STEPS = 5


class Loss(gm.nn.Module):
    """A benchmark problem as a module."""

    def __init__(self, problem: Problem) -> None:
        self._loss = problem.loss
        for name, value in problem.params.items():
            setattr(self, name, gm.nn.Parameter(value))

    def forward(self, *batch: gm.Tensor) -> gm.Tensor:
        return self._loss(OPS, dict(self.named_parameters()), *batch)


def measure(workload: str, sizes: str, steps: int) -> tuple[float, float]:
    """On each rank: the median seconds of a step, and the whole batch's loss after warming up."""
    rank, ranks = gm.distributed.rank(), gm.distributed.world_size()
    problem = build(workload, sizes)
    rows, rest = divmod(len(problem.batch[0]), ranks)
    if rest:
        raise ValueError(f"{ranks} ranks cannot share {workload}'s batch of {len(problem.batch[0])} equally")
    model = gm.distributed.DataParallel(Loss(replace(problem, loss=build(workload, sizes, batch=rows).loss)))
    optimizer = gm.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    batch = [gm.tensor(np.split(x, ranks)[rank]) for x in problem.batch]

    @gm.jit
    def step(*batch: gm.Tensor) -> gm.Tensor:
        optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        optimizer.step()
        return loss

    losses, durations = [step(*batch) for _ in range(WARM_UP_STEPS)], []
    for _ in range(steps):
        start = perf_counter()
        step(*batch).item()
        durations.append(perf_counter() - start)
    return median(durations), gm.distributed.all_reduce(losses[-1], "mean").item()


def measure_in_children(workload: str, ranks: int, threads: int, options: list[str]) -> tuple[float, float]:
    command = [sys.executable, "-m", "benchmarks.scaling", workload, "--child", *options]
    if ranks > 1:
        mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
        command = [mpiexec, "-n", str(ranks), *command]
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    environment["OMP_NUM_THREADS"] = str(threads)
    seconds, loss = json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
    return seconds, loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--sizes", default="standard", choices=("standard", "large"))
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        result = measure(args.workloads[0], args.sizes, args.steps)
        if gm.distributed.rank() == 0:
            print(json.dumps(result))
        return
    options, n = ["--sizes", args.sizes, "--steps", str(args.steps)], args.cores
    print(f"| ms a step | 1 process, 1 thread | 1 process, {n} threads | {n} ranks, 1 thread each |")
    print("| --- | --- | --- | --- |")
    for workload in args.workloads:
        results = [measure_in_children(workload, *layout, options) for layout in ((1, 1), (1, n), (n, 1))]
        base, base_loss = results[0]
        if not all(abs(loss - base_loss) <= 1e-3 * abs(base_loss) for _, loss in results):
            raise SystemExit(f"the losses of {workload} disagree: {[loss for _, loss in results]}")
        cells = [f"{seconds * 1e3:.2f} ({base / seconds:.2f}x)" for seconds, _ in results]
        print(f"| `{workload}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
