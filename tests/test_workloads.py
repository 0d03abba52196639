"""The benchmark's nine models train as they do in PyTorch, at small odd sizes."""

import numpy as np
import pytest

from benchmarks.agreement import CHECKED_STEPS, disagreement
from benchmarks.runners import trainer
from benchmarks.workloads import WORKLOADS

each_workload = pytest.mark.parametrize("workload", WORKLOADS)


def train(workload, runner):
    """The first losses, and the gradients of the first step."""
    step = trainer(workload, runner, "tiny")
    losses = [step()]
    gradients = {name: np.array(param.grad.numpy()) for name, param in step.params.items()}
    return losses + [step() for _ in range(CHECKED_STEPS - 1)], gradients


def assert_trains_alike(workload, runner, reference):
    losses, gradients = train(workload, runner)
    expected_losses, expected_gradients = train(workload, reference)
    # Adam ignores the scale of a gradient, so the losses alone would miss one that is twice too large.
    for name, expected in expected_gradients.items():
        tolerance = 2e-5 * np.abs(expected).max()
        np.testing.assert_allclose(gradients[name], expected, 0, tolerance, err_msg=name, strict=True)
    assert disagreement(losses, expected_losses) is None


@each_workload
@pytest.mark.parametrize("runner", ["eager", "jit"])
def test_trains_as_pytorch_does(workload, runner):
    pytest.importorskip("torch")
    assert_trains_alike(workload, runner, "torch")


@each_workload
def test_compiled_trains_as_eager_does(workload):
    assert_trains_alike(workload, "jit", "eager")


REFERENCE_LOSSES = [2.0, 1.9, 1.8, 1.7, 1.6]


def test_losses_may_differ_by_rounding():
    assert disagreement([loss + 1e-6 for loss in REFERENCE_LOSSES], REFERENCE_LOSSES) is None


@pytest.mark.parametrize(
    "losses",
    [
        pytest.param([2.0001, 1.9, 1.8, 1.7, 1.6], id="wrong forward pass"),
        pytest.param([2.0, 1.901, 1.802, 1.703, 1.604], id="learns 1% slower"),
        pytest.param([2.0, 1.9, 1.8, 1.7, np.nan], id="nan"),
    ],
)
def test_other_losses_are_refused(losses):
    assert disagreement(losses, REFERENCE_LOSSES).startswith("loss")


def test_losses_that_do_not_move_prove_nothing():
    assert "move too little" in disagreement([2.0] * 5, [2.0] * 5)
