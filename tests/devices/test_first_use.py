"""What is loaded on first use works however it first arrives."""

import subprocess
import sys

import pytest

PRELUDE = "import sys, numpy as np, gradmaker as gm\n"
ONES = "import ml_dtypes; ones = np.ones(1000, ml_dtypes.bfloat16)\n"


@pytest.mark.parametrize(
    "code",
    [
        "gm.set_default_dtype('bfloat16'); assert gm.ones(1000).sum().item() == 1000",
        ONES + "assert gm.sum(ones).item() == 1000",
        ONES + "assert gm.tensor([gm.ones(1000, 'float16'), ones]).dtype == gm.float32",
        "assert {'nn', 'optim', 'bfloat16'} <= set(dir(gm))\n"
        "assert {'gradmaker.nn', 'gradmaker.optim', 'ml_dtypes'}.isdisjoint(sys.modules)\n"
        "from gradmaker import nn\n"
        "assert nn is gm.nn and gm.optim.Adam",
    ],
)
def test_in_a_new_process(code):
    subprocess.run([sys.executable, "-c", PRELUDE + code], check=True)
