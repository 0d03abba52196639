"""Takes each measurement in a process of its own, so that frameworks share no threads and no caches."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import Measurement

ROOT = Path(__file__).parent.parent
# The first two hold OpenBLAS to kernels meant for another processor.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR")
# PyTorch keeps precompiled headers under TMPDIR, wherever the rest of its cache is.
CACHES = ("GRADMAKER_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR")


@dataclass(frozen=True)
class Failure:
    """Why there is no time: a `kind` for the table, and the details."""

    kind: str
    reason: str


Outcome = Measurement | Failure
TIMED_OUT, CRASHED, REFUSED = "no result", "failed", "refused"


def environment(scratch: Path) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in UNSET}
    return inherited | dict.fromkeys(CACHES, str(scratch)) | {"JAX_PLATFORMS": "cpu"}


def measure_in_child(
    workload: str, runner: str, sizes: str, scratch: Path, limit: float, package: str = "benchmarks"
) -> Outcome:
    """Measure within `limit` seconds, with compile caches in the folder `scratch`."""
    scratch.mkdir(mode=0o700, exist_ok=True)
    result, log = scratch / "result.json", scratch / "log.txt"
    command = [sys.executable, "-m", f"{package}.measure", workload, runner, sizes, str(result)]
    with log.open("w") as output:
        child = subprocess.Popen(
            command, cwd=ROOT, env=environment(scratch), stdout=output, stderr=output, process_group=0
        )
    try:
        status = child.wait(limit)
    except subprocess.TimeoutExpired:
        return Failure(TIMED_OUT, f"not finished after {limit:g} s")
    finally:
        # The whole group, because compilers that the child started would slow the next measurement.
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    if status != 0:
        return Failure(CRASHED, f"exit status {status}\n{log.read_text(errors='replace')[-2000:]}".strip())
    return Measurement(**json.loads(result.read_text()))
