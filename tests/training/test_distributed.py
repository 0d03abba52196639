"""gm.distributed: alone, and with real ranks on this machine, which run the scripts in ranks/."""

import copy
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import gradmaker as gm
from gradmaker.distributed import DataParallel, all_gather, all_reduce, barrier, broadcast

SCRIPTS = Path(__file__).parent / "ranks"
EXAMPLE = Path(__file__).parents[2] / "examples" / "data_parallel.py"


def run(*command, **environment):
    """The exit status and all output. A launcher that is terminated takes its ranks with it."""
    with subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            output, _ = process.communicate(timeout=120)
        finally:
            process.terminate()
    return process.returncode, output


def launch(ranks, *arguments, **environment):
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
    if mpiexec is None:
        pytest.skip("needs the mpich wheel")
    return run(mpiexec, "-launcher", "fork", "-n", str(ranks), sys.executable, *arguments, **environment)


@pytest.mark.parametrize("ranks", [2, 3])
def test_real_ranks(ranks):
    status, output = launch(ranks, "-W", "error", SCRIPTS / "checks.py")
    assert (status, output.count("is done")) == (0, ranks), output


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("exception", ["rank 1 of 2 failed", "Traceback", "ValueError: the disk is full"]),
        ("bad label", ["rank 1 of 2 failed", "IndexError", " 7 "]),
        ("exit", ["rank 1 has ended, while rank 0 waits for the sum"]),
        ("kill", ["signal 9"]),
        ("before joining", ["Timeout", "wait_for_every_rank_to_start"]),
    ],
)
def test_a_failing_rank_ends_the_job(how, words):
    limit = "0.5" if how == "before joining" else "100"
    status, output = launch(2, SCRIPTS / "failing.py", how, GRADMAKER_JOIN_TIMEOUT=limit)
    assert status != 0
    assert [word for word in words if word not in output] == [], output
    assert "ranks differ" not in output


def test_the_example_gives_the_same_losses_alone_and_with_two_ranks():
    status, output = launch(2, EXAMPLE)
    assert status == 0, output
    together, alone = (
        [float(line.split()[-1]) for line in text.splitlines()]
        for text in (output, run(sys.executable, EXAMPLE)[1])
    )
    assert together == pytest.approx(alone, abs=2e-3)
    assert alone[-1] < alone[0] / 2


def test_mpi_is_needed_under_a_launcher_and_only_there():
    code = (
        "import sys; sys.modules['mpi4py'] = None; import gradmaker as gm; print(gm.distributed.world_size())"
    )
    assert run(sys.executable, "-c", code) == (0, "1\n")
    status, output = run(sys.executable, "-c", code, PMI_RANK="0")
    assert status == 1
    assert "pip install 'gradmaker[mpi]'" in output


def test_alone_it_adds_nothing_to_a_step():
    inner = gm.nn.Sequential(gm.nn.Linear(3, 2), gm.nn.Dropout())

    def names(model):
        return [op.name for op in gm.trace(lambda x: (model(x).sum().backward(), barrier()), gm.ones(3)).ops]

    plain, model = names(inner), DataParallel(inner)
    assert names(model) == plain
    step = gm.jit(model)
    with model.no_sync():
        step(gm.ones(3))
    step(gm.ones(3))
    assert step.traces == 1


def test_alone_collectives_give_new_tensors():
    x = gm.tensor([1.0, 2.0])
    for result in (
        *(all_reduce(x, op) for op in ("sum", "mean", "max", "min")),
        broadcast(x),
        all_gather(x)[0],
    ):
        assert result.tolist() == [1, 2]
        result[0] = 5
    assert x.tolist() == [1, 2]


def test_the_wrapper_is_a_module_round_the_model():
    inner = gm.nn.Linear(3, 2).eval()
    model = DataParallel(inner)
    assert model.module is inner and not model.training
    assert model.train().module.training
    assert list(copy.deepcopy(model).state_dict()) == ["module.weight", "module.bias"]
    with pytest.raises(AttributeError, match=r"\.module\.weight"):
        _ = model.weight
    assert not hasattr(model, "nothing")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: all_reduce(x), ValueError, "returns the result"),
        (lambda x: all_reduce(x, "prod"), ValueError, "'prod'"),
        (lambda x: all_gather([x], x), TypeError, "returns a tensor"),
        (lambda x: broadcast(x, 0), TypeError, "root="),
        (lambda x: broadcast(x, src=0), TypeError, "root="),
        (lambda x: broadcast(x, root=1), ValueError, "from 0 to 0"),
        (lambda x: DataParallel(gm.sin), TypeError, "gm.nn.Module"),
        (lambda x: DataParallel(gm.nn.ReLU(), device_ids=[0]), TypeError, "leave it out"),
        (lambda x: DataParallel(gm.nn.ReLU(), bucket_cap_mb=0), ValueError, "positive"),
        (gm.jit(lambda x: DataParallel(gm.nn.ReLU())), RuntimeError, "outside"),
    ],
)
def test_errors_name_the_cure(call, error, words):
    with pytest.raises(error, match=words):
        call(gm.ones(2))
