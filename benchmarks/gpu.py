"""Times training steps on one GPU in gradmaker, PyTorch and JAX, all in float32 without TF32.

Compiling takes far longer than timing. So a batch of processes compile side by side, and then, while the
others wait, each is timed alone. A time counts only if the first five losses are those of eager PyTorch.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.__main__ import went_wrong
from benchmarks.agreement import CHECKED_STEPS
from benchmarks.compare import checked, describe
from benchmarks.isolate import CRASHED, ROOT, TIMED_OUT, Failure, Outcome, environment
from benchmarks.measure import Measurement, run_for
from benchmarks.report import Results, report
from benchmarks.runners import REFERENCE, RUNNERS, trainer
from benchmarks.system import describe_system
from benchmarks.workloads import SIZES, WORKLOADS

WORKLOADS_AT_ONCE = 3
WARM_UP_SECONDS, TIMED_SECONDS = 0.1, 0.4
TURN_SECONDS = 1.0  # about what timing one process takes


def serve(workload: str, runner: str, sizes: str, folder: str, device: str) -> None:
    """Take the first steps, say so, wait for a line on the standard input, and then measure."""
    train = trainer(workload, runner, sizes, device)
    losses, first_steps = run_for(train, 0, CHECKED_STEPS)
    Path(folder, "ready").touch()
    if sys.stdin.readline():
        run_for(train, WARM_UP_SECONDS, 2)
        step = median(run_for(train, TIMED_SECONDS, 5)[1])
        Path(folder, "result.json").write_text(json.dumps(asdict(Measurement(losses, first_steps, step))))
    os._exit(0)  # tearing a framework down takes seconds


class Child:
    """A process that runs `serve`, with its files and its compile caches in `folder`."""

    def __init__(self, workload: str, runner: str, sizes: str, folder: Path, device: str) -> None:
        folder.mkdir(mode=0o700)
        settings = {
            "JAX_PLATFORMS": device,
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "TORCHINDUCTOR_COMPILE_THREADS": "4",
            "TRITON_CACHE_DIR": str(folder),
        }
        code = "import sys; from benchmarks.gpu import serve; serve(*sys.argv[1:])"
        self.folder = folder
        with (folder / "log.txt").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", code, workload, runner, sizes, str(folder), device],
                cwd=ROOT,
                env=environment(folder) | settings,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def is_compiling(self) -> bool:
        return self.process.poll() is None and not (self.folder / "ready").exists()

    def stop(self) -> None:
        """End it, with any compilers that it has started."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def measure(self, limit: float) -> Outcome:
        try:
            self.process.communicate(b"go\n", limit)
        except subprocess.TimeoutExpired:
            self.stop()
            return Failure(TIMED_OUT, f"not timed after {limit:g} s")
        if self.process.returncode:
            log = (self.folder / "log.txt").read_text(errors="replace")
            return Failure(CRASHED, f"exit status {self.process.returncode}\n{log[-2000:]}".strip())
        return Measurement(**json.loads((self.folder / "result.json").read_text()))


def compare(workloads: list[str], runners: list[str], sizes: str, limit: float, device: str) -> Results:
    """The outcomes of one batch, in which compiling may take `limit` seconds."""
    pairs = [
        (workload, runner)
        for workload in workloads
        for runner in dict.fromkeys([REFERENCE, *runners])
        if runner != "jax_scan" or WORKLOADS[workload].has_loop
    ]
    results: Results = {workload: {} for workload in workloads}
    with TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as scratch, ExitStack() as stack:
        children, deadline = {}, time.monotonic() + limit
        for pair in pairs:
            children[pair] = Child(*pair, sizes, Path(scratch, "-".join(pair)), device)
            stack.callback(lambda child=children[pair]: child.process.returncode is None and child.stop())
        while time.monotonic() < deadline and any(map(Child.is_compiling, children.values())):
            time.sleep(0.1)
        late = list(filter(Child.is_compiling, children.values()))
        for child in late:
            child.stop()
        for (workload, runner), child in children.items():
            row, gave_up = results[workload], Failure(TIMED_OUT, f"still compiling after {limit:.0f} s")
            outcome = gave_up if child in late else child.measure(30)
            row[runner] = checked(outcome, row.get(REFERENCE, outcome))
            print(f"{workload} ({sizes}), {runner}: {describe(row[runner])}", file=sys.stderr, flush=True)
    return results


def describe_gpu() -> str:
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(command, text=True).splitlines()[0].replace(", ", " with driver ")
    return "an unknown GPU"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    option = parser.add_argument
    option("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    option("--runners", nargs="+", choices=RUNNERS, default=list(RUNNERS), help="default: all")
    option("--sizes", nargs="+", choices=SIZES, default=["standard", "huge"], help="default: standard huge")
    option("--minutes", type=float, default=9, help="shared out among the batches (default: 9)")
    option("--out", type=Path, default=Path("out"), help="folder for the results (default: out)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in WORKLOADS]:
        parser.error(f"no workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    from gradmaker.devices.backends import gpus

    try:
        gpus()
    except RuntimeError as error:
        sys.exit(f"this benchmark needs a GPU. {error}")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    arguments.out.mkdir(parents=True, exist_ok=True)
    # Written-out loops compile slowest. They go together and last, with the time that the others have left.
    names = sorted(arguments.workloads or WORKLOADS, key=lambda name: WORKLOADS[name].has_loop)
    groups = [names[i : i + WORKLOADS_AT_ONCE] for i in range(0, len(names), WORKLOADS_AT_ONCE)]
    batches = [(group, sizes) for group in groups for sizes in arguments.sizes]
    end, system = time.monotonic() + 60 * arguments.minutes, f"{describe_gpu()}; {describe_system()}"
    results: dict[str, Results] = {}
    for done, (group, sizes) in enumerate(batches):
        share = (end - time.monotonic()) / (len(batches) - done)
        limit = max(share - TURN_SECONDS * len(group) * len(arguments.runners), 20)
        results.setdefault(sizes, {}).update(compare(group, arguments.runners, sizes, limit, "cuda"))
        # After every batch, so that a run that is cut short leaves what it has found.
        record = json.dumps({"system": system, "results": results}, default=asdict, indent=1)
        tables = [report(sizes, rows, with_start=False) for sizes, rows in results.items()]
        text = "\n\n".join([*tables, f"Measured on {system}."])
        (arguments.out / "benchmarks-gpu.json").write_text(record)
        (arguments.out / "benchmarks-gpu.md").write_text(text + "\n", encoding="utf-8")
    print(text)
    return int(any(map(went_wrong, results.values())))


if __name__ == "__main__":
    sys.exit(main())
