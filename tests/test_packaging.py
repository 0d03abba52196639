"""What a user meets first. `make check-install` covers installing from a wheel and from git."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SLOW_OR_OPTIONAL = {"llvmlite", "scipy", "cupy", "safetensors", "torch", "jax"}


@pytest.mark.parametrize("module", ["gradmaker", "gradmaker.nn.functional", "gradmaker.optim"])
def test_import_leaves_heavy_dependencies_for_later(module):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not SLOW_OR_OPTIONAL.intersection(loaded)


def test_quickstart_learns():
    losses = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "quickstart.py"))["losses"]
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("convert", ["gm.tensor", "gm.jit(gm.positive)"])
def test_bfloat16_is_loaded_when_an_array_of_it_first_arrives(convert):
    code = f"""
import sys, numpy as np, gradmaker as gm
assert "ml_dtypes" not in sys.modules
import ml_dtypes
print({convert}(np.ones(1000, ml_dtypes.bfloat16)).sum().item())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "1000.0"
