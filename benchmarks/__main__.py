"""Times training steps in gradmaker, PyTorch and JAX, side by side on the CPU.

Each measurement has a process of its own. A time is the median of warm steps, in the best round, and
counts only if the first five losses are those of eager PyTorch, which therefore always runs.
"""

import argparse
import json
import signal
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.compare import compare
from benchmarks.import_time import describe_import_time
from benchmarks.isolate import TIMED_OUT, Failure
from benchmarks.report import Results, report
from benchmarks.runners import PEERS, RUNNERS
from benchmarks.system import describe_system
from benchmarks.workloads import SIZES, WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    option = parser.add_argument
    option("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    option("--runners", nargs="+", choices=RUNNERS, default=list(RUNNERS), help="default: all")
    option("--sizes", nargs="+", choices=SIZES, default=["standard"], help="default: standard")
    option("--rounds", type=int, default=2, help="default: 2")
    option("--limit", type=float, default=120, help="seconds a process may take (default: 120)")
    option("--out", type=Path, default=Path("out"), help="folder for the results (default: out)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in WORKLOADS]:
        parser.error(f"no workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def went_wrong(results: Results) -> bool:
    """Whether any time is missing, other than that of a peer that compiles too slowly."""
    return any(
        isinstance(outcome, Failure) and not (runner in PEERS and outcome.kind == TIMED_OUT)
        for row in results.values()
        for runner, outcome in row.items()
    )


def main() -> int:
    arguments = parse_arguments()
    # Leave by an exception, so that the running measurement is stopped too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    arguments.out.mkdir(parents=True, exist_ok=True)
    results = {
        sizes: {
            workload: compare(workload, arguments.runners, sizes, arguments.rounds, arguments.limit)
            for workload in arguments.workloads or WORKLOADS
        }
        for sizes in arguments.sizes
    }
    system = describe_system()
    record = json.dumps({"system": system, "results": results}, default=asdict, indent=1)
    (arguments.out / "benchmarks.json").write_text(record)

    parts = [*(report(sizes, rows) for sizes, rows in results.items()), f"Measured on {system}."]
    if set(arguments.runners) - set(PEERS):
        parts.append(describe_import_time())
    text = "\n\n".join(parts)
    (arguments.out / "benchmarks.md").write_text(text + "\n", encoding="utf-8")
    print(text)
    return int(any(map(went_wrong, results.values())))


if __name__ == "__main__":
    sys.exit(main())
