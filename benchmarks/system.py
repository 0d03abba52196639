"""Describes the hardware and software that figures were measured on."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path


def processor() -> str:
    with suppress(OSError):
        info = Path("/proc/cpuinfo").read_text()
        if name := re.search(r"^model name\s*: (.*)", info, re.MULTILINE):
            vectors = "AVX-512" if "avx512f" in info else "AVX2" if "avx2" in info else platform.machine()
            return f"{name[1]} ({vectors})"
    return platform.processor() or platform.machine()


def describe_system() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    software = [platform.system(), f"Python {platform.python_version()}"]
    for package in ("gradmaker", "numpy", "llvmlite", "torch", "jax"):
        with suppress(PackageNotFoundError):
            software.append(f"{package} {version(package)}")
    return f"{cores} cores of {processor()}; {', '.join(software)}"
