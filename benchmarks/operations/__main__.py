"""Times each op and layer, forward and backward, and lists the worst ratios to PyTorch first."""

import argparse
import itertools
import json
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from benchmarks.isolate import ROOT, environment
from benchmarks.operations.cases import CASES, SIZES
from benchmarks.system import describe_system


def times_of(runner: str, settings: list[tuple[str, ...]]) -> list[float | None]:
    with TemporaryDirectory(prefix="bench-") as scratch:
        command = [sys.executable, "-m", "benchmarks.operations.measure", runner]
        given, variables = json.dumps(settings), environment(Path(scratch))
        return json.loads(subprocess.check_output(command, input=given, text=True, cwd=ROOT, env=variables))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operations", description=__doc__)
    option = parser.add_argument
    option("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    option("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    option("--dtypes", nargs="+", default=["float32", "float64", "bfloat16"])
    option("--layouts", nargs="+", choices=["contiguous", "strided"], default=["contiguous", "strided"])
    option("--runners", nargs="+", choices=["eager", "jit"], default=["eager", "jit"])
    option("--worse-than", type=float, default=2.0, help="list what takes this many times PyTorch's time")
    options = parser.parse_args()
    settings = list(itertools.product(options.cases, options.sizes, options.dtypes, options.layouts))
    theirs = times_of("torch", settings)
    rows = [
        (ours / peer, runner, *setting, ours)
        for runner in options.runners
        for setting, ours, peer in zip(settings, times_of(runner, settings), theirs)
        if ours and peer
    ]
    print(
        "| Time over PyTorch's | Runner | Case | Size | Dtype | Layout | µs |\n| ---: |"
        + " --- |" * 5
        + " ---: |"
    )
    for ratio, *setting, ours in sorted(rows, reverse=True):
        if ratio > options.worse_than:
            print(f"| {ratio:.1f} | {' | '.join(setting)} | {ours * 1e6:,.0f} |")
    print("\n| Runner | Size | Dtype | Speed against PyTorch | Over twice its time |")
    print("| --- | --- | --- | ---: | ---: |")
    for runner, size, dtype in itertools.product(options.runners, options.sizes, options.dtypes):
        ratios = [row[0] for row in rows if (row[1], row[3], row[4]) == (runner, size, dtype)]
        slow = sum(ratio > 2 for ratio in ratios)
        print(
            f"| {runner} | {size} | {dtype} | {1 / geometric_mean(ratios):.2f}x | {slow} of {len(ratios)} |"
        )
    print(f"\nMeasured on {describe_system()}.")


if __name__ == "__main__":
    main()
