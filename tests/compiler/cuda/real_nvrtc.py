"""The real NVRTC, which needs no GPU. It is imported before any test puts the stand-in in place of CuPy."""

import importlib
from concurrent.futures import ThreadPoolExecutor

from gradmaker.compiler.cuda.driver import compile_source

try:
    importlib.import_module("cupy_backends.cuda.libs.nvrtc").getVersion()
except (ImportError, RuntimeError):
    is_installed = False
else:
    is_installed = True

_START = 'extern "C" __global__ void __launch_bounds__'
_seen, _pending, _worker = set(), [], ThreadPoolExecutor(1)


def submit(source, architecture):
    """Have the kernels that are new compiled, on another core. Without NVRTC, do nothing."""
    head, *kernels = source.split(_START)
    by_code = {kernel[kernel.index("(char*") :].strip(): kernel for kernel in kernels}
    new = [kernel for code, kernel in by_code.items() if code not in _seen]
    _seen.update(by_code)
    if is_installed and new:
        _pending.append(_worker.submit(compile_source, _START.join([head, *new]), architecture))


def finish():
    """Raise unless everything that was submitted has become machine code."""
    while _pending:
        assert _pending.pop().result().startswith(b"\x7fELF")
