"""Times derivatives of small networks. A time counts only if the result is that of PyTorch."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.compare import Row, better
from benchmarks.isolate import REFUSED, Failure, measure_in_child
from benchmarks.report import microseconds, speedup_column, speedups, step_seconds, table, time_column
from benchmarks.system import describe_system
from benchmarks.transforms.cases import CASES

ORDER = ("torch", "eager", "jit", "jax")


def compare(case: str, sizes: str, rounds: int) -> Row:
    row: Row = {}
    with TemporaryDirectory(prefix="bench-") as scratch:
        for runner in ORDER * rounds:
            outcome = measure_in_child(
                case, runner, sizes, Path(scratch, runner), 120, "benchmarks.transforms"
            )
            reference = row.get("torch", outcome)
            if not isinstance(outcome, Failure) and (
                isinstance(reference, Failure)
                or not np.allclose(
                    outcome.losses, reference.losses, 1e-3, 1e-4 * max(map(abs, reference.losses))
                )
            ):
                outcome = Failure(REFUSED, "its result is not PyTorch's")
            if isinstance(outcome, Failure):
                print(f"{case} ({sizes}), {runner}: {outcome.reason}", file=sys.stderr)
            row[runner] = better(row.get(runner), outcome)
    return row


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.transforms", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--sizes", nargs="+", choices=["standard", "odd"], default=["standard", "odd"])
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    results = {
        f"{case}, {sizes}": compare(case, sizes, options.rounds)
        for sizes in options.sizes
        for case in options.cases
    }
    pairs = {"`gm.jit` against PyTorch": ("jit", "torch"), "`gm.jit` against JAX": ("jit", "jax")}
    pairs["eager against PyTorch"] = "eager", "torch"
    times = [
        time_column(results, runner, microseconds)
        for runner in sorted(ORDER, key=lambda name: name == "torch")
    ]
    ratios = [
        speedup_column(title, speedups(results, a, [b], step_seconds)) for title, (a, b) in pairs.items()
    ]
    print(f"Microseconds a call.\n\n{table(results, times + ratios)}\n\nMeasured on {describe_system()}.")
    return int(any(isinstance(outcome, Failure) for row in results.values() for outcome in row.values()))


if __name__ == "__main__":
    sys.exit(main())
