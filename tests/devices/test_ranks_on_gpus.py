"""Collectives and DataParallel with GPU tensors, between real ranks on this machine."""

import pytest

import gradmaker as gm
from tests.training.test_distributed import SCRIPTS, launch


@pytest.mark.gpu
@pytest.mark.parametrize(("how", "ranks"), [("NCCL", 3), ("one GPU", 2), ("a rank lacks NCCL", 2)])
def test_real_ranks(how, ranks, request):
    is_real = request.config.getoption("--gpu")
    if is_real and how != "one GPU":
        if gm.cuda.device_count() < 2:
            pytest.skip("needs two GPUs")
        ranks = 2
    status, output = launch(ranks, SCRIPTS / "gpus.py", how, "real" if is_real else "stand-in")
    assert (status, output.count("is done")) == (0, ranks), output
