"""What `import gradmaker` costs beside `import numpy`: `python -m benchmarks.import_time`."""

import subprocess
import sys


def import_seconds(module: str, rounds: int = 7) -> float:
    """The shortest time that a new interpreter takes to import `module`."""
    code = f"from time import perf_counter as now; start = now(); import {module}; print(now() - start)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(rounds))


def describe_import_time() -> str:
    ours, numpy = import_seconds("gradmaker"), import_seconds("numpy")
    return f"`import gradmaker` takes {ours:.3f} s, and `import numpy` {numpy:.3f} s."


if __name__ == "__main__":
    print(describe_import_time())
