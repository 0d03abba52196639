"""Times training steps of DistilGPT2 and ResNet-18 with random weights, and measures peak memory.

Each measurement has a process of its own, and counts only if its first losses are those of eager PyTorch.
"""

import argparse
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.compare import checked, describe
from benchmarks.isolate import Failure, measure_in_child
from benchmarks.pretrained.measure import PEAK
from benchmarks.pretrained.models import MODELS, SIZES
from benchmarks.report import start_seconds
from benchmarks.runners import REFERENCE, RUNNERS
from benchmarks.system import describe_system

ORDER = [REFERENCE, "torch_compile", "jax", "eager", "jit"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pretrained", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--runners", nargs="+", choices=ORDER, default=ORDER)
    parser.add_argument("--sizes", choices=SIZES, default="standard")
    parser.add_argument("--limit", type=float, default=600, help="seconds a process may take (default: 600)")
    options = parser.parse_args()
    # Leave by an exception, so that the running measurement is stopped too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    print("| | | ms a step | first five steps, s | peak memory, MiB |\n| --- | --- | ---: | ---: | ---: |")
    has_failed = False
    for model in options.models:
        for runner in dict.fromkeys([REFERENCE, *options.runners]):
            with TemporaryDirectory(prefix="bench-") as scratch:
                outcome = measure_in_child(
                    model, runner, options.sizes, Path(scratch), options.limit, "benchmarks.pretrained"
                )
                if runner == REFERENCE:
                    reference = outcome
                outcome = checked(outcome, reference)
                if isinstance(outcome, Failure):
                    print(f"{model}, {runner}: {describe(outcome)}", file=sys.stderr)
                    figures, has_failed = f"{outcome.kind} | |", True
                else:
                    peak = int(Path(scratch, PEAK).read_text()) >> 20
                    figures = f"{outcome.step * 1e3:,.0f} | {start_seconds(outcome):.1f} | {peak:,}"
            print(f"| `{model}` | {RUNNERS[runner].title} | {figures} |", flush=True)
    print(f"\nMeasured on {describe_system()}.")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
