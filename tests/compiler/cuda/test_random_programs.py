"""Random programs, compiled for a GPU, against eager mode on the CPU.

`GRADMAKER_TEST_PROGRAMS=500` runs that many.
"""

import contextlib
import os

import pytest

import gradmaker as gm
from tests.compiler import random_programs


def with_tensor_at(position, function):
    """The programs pass some masks and indices as NumPy arrays, which do not mix with a GPU's tensors."""
    return lambda *args: function(*args[:position], gm.asarray(args[position]), *args[position + 1 :])


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRADMAKER_TEST_PROGRAMS", "24"))))
def test_compiled_agrees_with_eager(seed, cuda, monkeypatch):
    @contextlib.contextmanager
    def on_the_gpu(*_):
        gm.set_default_device(cuda)
        for name, position in ("where", 0), ("take", 1), ("take_along_axis", 1):
            monkeypatch.setattr(gm, name, with_tensor_at(position, getattr(gm, name)))
        yield

    monkeypatch.setattr(random_programs, "compiling_for", on_the_gpu)
    random_programs.check(seed)
