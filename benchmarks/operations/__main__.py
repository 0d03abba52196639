"""Times each op and layer, with and without backward, and lists the worst ratios to PyTorch first."""

import argparse
import itertools
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.isolate import ROOT, environment
from benchmarks.operations.cases import CASES, SIZES
from benchmarks.system import describe_system


class Setting(NamedTuple):
    case: str
    size: str
    dtype: str
    layout: str
    passes: str


Times = dict[tuple[str, Setting], float]
"""Seconds, by runner and setting."""


def times_of(runner: str, settings: list[Setting]) -> list[float | None]:
    with TemporaryDirectory(prefix="bench-") as scratch:
        command = [sys.executable, "-m", "benchmarks.operations.measure", runner]
        given, variables = json.dumps(settings), environment(Path(scratch))
        return json.loads(subprocess.check_output(command, input=given, text=True, cwd=ROOT, env=variables))


def print_table(heads: str, rows: Iterable[Iterable[str]]) -> None:
    print(f"\n| {heads} |\n|" + " --- |" * (heads.count("|") + 1))
    for row in rows:
        print(f"| {' | '.join(row)} |")


def print_ratios(times: Times, worse_than: float) -> None:
    """The settings that are furthest behind PyTorch, and a summary of all."""
    rows = [
        (time / times["torch", setting], runner, setting, time)
        for (runner, setting), time in times.items()
        if runner != "torch" and ("torch", setting) in times
    ]
    worst = sorted((row for row in rows if row[0] > worse_than), reverse=True)
    print_table(
        "Time over PyTorch's | Runner | Case | Size | Dtype | Layout | Passes | µs",
        [(f"{ratio:.1f}", runner, *setting, f"{time * 1e6:,.0f}") for ratio, runner, setting, time in worst],
    )
    groups = defaultdict(list)
    for ratio, runner, setting, _ in rows:
        groups[runner, setting.size, setting.dtype, setting.passes].append(ratio)
    print_table(
        "Runner | Size | Dtype | Passes | Speed against PyTorch | Over twice its time",
        [
            (*group, f"{1 / geometric_mean(ratios):.2f}x", f"{sum(r > 2 for r in ratios)} of {len(ratios)}")
            for group, ratios in groups.items()
        ],
    )


def print_growth(times: Times) -> None:
    """How much longer ten times the work takes."""
    groups = defaultdict(list)
    for (runner, setting), time in times.items():
        if setting.size == "tenfold":
            groups[runner].append((time / times[runner, setting._replace(size="large")], setting.case))
    print_table(
        "Runner | Median growth in time at ten times the size | Greatest",
        [
            (runner, f"{median(g for g, _ in growths):.1f}x", "{:.0f}x, {}".format(*max(growths)))
            for runner, growths in groups.items()
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operations", description=__doc__)
    option = parser.add_argument
    option("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    option("--sizes", nargs="+", choices=SIZES, default=["tiny", "large"])
    option("--dtypes", nargs="+", default=["float32", "float64", "bfloat16"])
    option("--layouts", nargs="+", choices=["contiguous", "strided"], default=["contiguous", "strided"])
    option("--passes", nargs="+", choices=["both", "forward"], default=["both", "forward"])
    option("--runners", nargs="+", choices=["eager", "jit"], default=["eager", "jit"])
    option("--rounds", type=int, default=1, help="take the least time of this many processes")
    option("--worse-than", type=float, default=2.0, help="list what takes this many times PyTorch's time")
    options = parser.parse_args()
    axes = options.cases, options.sizes, options.dtypes, options.layouts, options.passes
    settings = list(itertools.starmap(Setting, itertools.product(*axes)))
    times: Times = {}
    for _, runner in itertools.product(range(options.rounds), ["torch", *options.runners]):
        for setting, time in zip(settings, times_of(runner, settings)):
            if time:
                times[runner, setting] = min(time, times.get((runner, setting), time))
    print_ratios(times, options.worse_than)
    if {"large", "tenfold"} <= set(options.sizes):
        print_growth(times)
    print(f"\nMeasured on {describe_system()}.")


if __name__ == "__main__":
    main()
