"""Runs the runners in turn on one workload, and keeps only the times of those that agree with PyTorch."""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.agreement import disagreement
from benchmarks.isolate import REFUSED, Failure, Outcome, measure_in_child
from benchmarks.runners import REFERENCE
from benchmarks.workloads import WORKLOADS

Row = dict[str, Outcome]  # by runner


def checked(outcome: Outcome, reference: Outcome) -> Outcome:
    if isinstance(outcome, Failure):
        return outcome
    if isinstance(reference, Failure):
        return Failure(REFUSED, "PyTorch gave no losses to compare with")
    reason = disagreement(outcome.losses, reference.losses)
    return Failure(REFUSED, reason) if reason else outcome


def better(earlier: Outcome | None, later: Outcome) -> Outcome:
    """The faster step of two rounds, beside the compile time of the first, when the caches were cold."""
    if earlier is None or isinstance(later, Failure):
        return later
    return earlier if isinstance(earlier, Failure) else replace(earlier, step=min(earlier.step, later.step))


def compare(workload: str, runners: list[str], sizes: str, rounds: int, limit: float) -> Row:
    """Each runner's best outcome. The reference always runs, and runs first."""
    order = list(dict.fromkeys([REFERENCE, *runners]))
    if "jax" in order and "jax_scan" in order and not WORKLOADS[workload].has_loop:
        order.remove("jax_scan")
    row: Row = {}
    with TemporaryDirectory(prefix="bench-") as scratch:
        for runner in order * rounds:
            if isinstance(row.get(runner), Failure):
                continue
            outcome = measure_in_child(workload, runner, sizes, Path(scratch, runner), limit)
            outcome = checked(outcome, row.get(REFERENCE, outcome))
            row[runner] = better(row.get(runner), outcome)
            print(f"{workload} ({sizes}), {runner}: {describe(outcome)}", file=sys.stderr)
    return row


def describe(outcome: Outcome) -> str:
    if isinstance(outcome, Failure):
        return f"{outcome.kind}: {outcome.reason}"
    return f"{outcome.step * 1e6:,.1f} µs a step, {outcome.first_steps[0]:.2f} s for the first"
