"""Times one runner on one workload: `python -m benchmarks.measure WORKLOAD RUNNER SIZES RESULT.json`."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from time import perf_counter

from benchmarks.agreement import CHECKED_STEPS
from benchmarks.runners import trainer

WARM_UP_SECONDS = 0.5
TIMED_SECONDS = 1.5


@dataclass(frozen=True)
class Measurement:
    """The first losses, the seconds that each of those steps took, and a warm step's median seconds."""

    losses: list[float]
    first_steps: list[float]
    step: float


def run_for(train: Callable[[], float], seconds: float, steps: int) -> tuple[list[float], list[float]]:
    """The loss and the duration of each step, over at least that many seconds and steps."""
    losses, durations = [], []
    deadline = perf_counter() + seconds
    while len(losses) < steps or perf_counter() < deadline:
        start = perf_counter()
        loss = train()
        durations.append(perf_counter() - start)
        losses.append(loss)
    return losses, durations


def measure(train: Callable[[], float]) -> Measurement:
    losses, first_steps = run_for(train, 0, CHECKED_STEPS)
    run_for(train, WARM_UP_SECONDS, 2)
    _, durations = run_for(train, TIMED_SECONDS, 9)
    return Measurement(losses, first_steps, median(durations))


if __name__ == "__main__":
    workload, runner, sizes, path = sys.argv[1:]
    Path(path).write_text(json.dumps(asdict(measure(trainer(workload, runner, sizes)))))
