"""Formats results as Markdown."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean

from benchmarks.compare import Row
from benchmarks.isolate import Failure
from benchmarks.measure import Measurement
from benchmarks.runners import COMPILED, PEERS, REFERENCE, RUNNERS

Results = dict[str, Row]  # by workload
Speedups = dict[str, float | None]  # by workload
BLANK = "-"


def step_seconds(result: Measurement) -> float:
    return result.step


def start_seconds(result: Measurement) -> float:
    return sum(result.first_steps)


def speedups(
    results: Results, ours: str, peers: Sequence[str], seconds: Callable[[Measurement], float]
) -> Speedups:
    """How many times as fast `ours` is as the fastest of `peers`, where both have a time."""

    def speedup(row: Row) -> float | None:
        times = {name: seconds(result) for name, result in row.items() if isinstance(result, Measurement)}
        rivals = [times[name] for name in peers if name in times]
        return min(rivals) / times[ours] if rivals and ours in times else None

    return {workload: speedup(row) for workload, row in results.items()}


def speedup_column(title: str, values: Speedups) -> list[str]:
    """The ratios, their geometric mean and their worst. A gap would flatter those two, so it voids them."""
    known = [value for value in values.values() if value is not None]
    summary = [geometric_mean(known), min(known)] if len(known) == len(values) else [None, None]
    return [title, *(BLANK if value is None else f"{value:.2f}x" for value in [*values.values(), *summary])]


def time_column(results: Results, runner: str, show: Callable[[Measurement], str]) -> list[str]:
    def cell(outcome: Measurement | Failure | None) -> str:
        if outcome is None:
            return BLANK
        return outcome.kind if isinstance(outcome, Failure) else show(outcome)

    return [RUNNERS[runner].title, *(cell(row.get(runner)) for row in results.values()), "", ""]


def table(results: Results, columns: list[list[str]]) -> str:
    """The columns that hold anything, beside the names of the workloads."""
    names = ["", *(f"`{name}`" for name in results), "geometric mean", "worst"]
    filled = [column for column in columns if set(column[1:]) - {BLANK, ""}]
    header, *body = zip(names, *filled)
    rows = [header, ("---", *["---:"] * len(filled)), *(row for row in body if any(row[1:]))]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def microseconds(result: Measurement) -> str:
    return f"{result.step * 1e6:,.{1 if result.step < 1e-4 else 0}f}"


def step_table(results: Results) -> str:
    times = [time_column(results, runner, microseconds) for runner in RUNNERS]
    compiled = speedup_column("`gm.jit` against the best peer", speedups(results, "jit", PEERS, step_seconds))
    eager = speedup_column("eager against PyTorch", speedups(results, "eager", [REFERENCE], step_seconds))
    return table(results, [*times, compiled, eager])


def start_table(results: Results) -> str:
    times = [time_column(results, name, lambda result: f"{start_seconds(result):.2f}") for name in COMPILED]
    ratio = speedup_column("`gm.jit` against JAX", speedups(results, "jit", ["jax"], start_seconds))
    return table(results, [*times, ratio])


def failures(results: Results) -> str:
    return "\n".join(
        f"- `{workload}`, {RUNNERS[runner].title}: {outcome.kind} ({outcome.reason.splitlines()[0]})"
        for workload, row in results.items()
        for runner, outcome in row.items()
        if isinstance(outcome, Failure)
    )


def report(sizes: str, results: Results, with_start: bool = True) -> str:
    parts = [
        f"## {sizes.capitalize()} sizes",
        "Microseconds a step: forward, backward, Adam and reading the loss. Above 1x, gradmaker is faster.",
        step_table(results),
    ]
    if with_start and any(runner in row for row in results.values() for runner in COMPILED):
        parts += ["Seconds for the first five steps, compiling from cold caches.", start_table(results)]
    return "\n\n".join(filter(None, [*parts, failures(results)]))
