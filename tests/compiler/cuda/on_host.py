"""Runs generated CUDA C on the host, in place of `cupy.cuda.Module`, with a C++ compiler."""

import ctypes
import functools
import itertools
import re
import shutil
import subprocess
import tempfile
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
_KERNEL = re.compile(
    r"void (?:__launch_bounds__\(\d+\) )?(\w+)\((char\* workspace.*?)\) \{\n(.*?)\n\}", re.DOTALL
)
_one_grid = threading.Lock()
_names = itertools.count()


def _library(source, mode=ctypes.RTLD_LOCAL):
    compiler = shutil.which("c++") or pytest.skip("running CUDA C on the host needs a C++ compiler")
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", "-pipe", "-ffp-contract=off", "-U_FORTIFY_SOURCE"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"kernels{next(_names)}.so")
        command = [
            compiler,
            *flags,
            "-x",
            "c++",
            "-",
            "-o",
            path,
            "-nostdlib",
            "-fno-threadsafe-statics",
            "-lm",
            "-lc",
        ]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr[:3000]
        return ctypes.CDLL(path, mode)


@functools.cache
def _run_grid():
    function = _library((HERE / "blocks.cpp").read_text(), ctypes.RTLD_GLOBAL).run_grid
    function.argtypes = [ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_int] * 2, ctypes.c_bool, ctypes.c_bool]
    function.restype = ctypes.c_bool
    return function


class Kernel:
    """Calling it with a grid, a block and the bytes of each argument runs it."""

    def __init__(self, name, parameters, body):
        self.name, self.types = name, [parameter.split()[-2] for parameter in parameters.split(",")]
        self.sizes = [8 * int(type[6:-1]) if type.startswith("Words<") else 8 for type in self.types]
        self.meets = "_sync" in body
        self._backwards = bool(zlib.crc32(body.encode()) % 2)

    def entry(self):
        """C++ that calls it with its arguments from a row of bytes."""
        starts = np.cumsum([0, *self.sizes])
        arguments = ", ".join(f"*({type}*)(row + {at})" for type, at in zip(self.types, starts))
        return f'extern "C" void enter_{self.name}(char* row) {{ {self.name}({arguments}); }}\n'

    def __call__(self, grid, block, arguments):
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31 and threads == 256, "cudaErrorInvalidConfiguration"
        assert list(map(len, arguments)) == self.sizes and sum(self.sizes) <= 4096
        with _one_grid:
            is_sound = _run_grid()(
                self.address, b"".join(arguments), blocks, threads, self.meets, self._backwards
            )
        assert is_sound, f"the threads of {self.name} did not all reach the same barriers"


@functools.cache
def kernels(source):
    """The kernels of this CUDA C, by name."""
    _run_grid()
    found = {match[1]: Kernel(*match.groups()) for match in _KERNEL.finditer(source)}
    library = _library((HERE / "shim.h").read_text() + source + "".join(x.entry() for x in found.values()))
    for name, kernel in found.items():
        kernel.address = ctypes.cast(library[f"enter_{name}"], ctypes.c_void_p)
    return found
