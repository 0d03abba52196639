"""What a GPU finds wrong is raised at the next read-back, and changes no parameter meanwhile."""

import inspect

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F


def clip_nan(x, index):
    p = x.clone().requires_grad_()
    p.grad = x * np.nan
    gm.nn.utils.clip_grad_norm_([p], 1.0, error_if_nonfinite=True)


FAILURES = {
    "gather": (IndexError, lambda x, index: x[index]),
    "gather.*length 2": (IndexError, lambda x, index: x[:, -index]),
    "scatter_add": (IndexError, lambda x, index: gm.ops.scatter_add(x, index, shape=(2, 2))),
    "label out of range.*0 to 1": (IndexError, lambda x, index: F.cross_entropy(x, index)),
    "out of range": (IndexError, lambda x, index: F.embedding(index, x)),
    "0 to 2": (IndexError, lambda x, index: F.one_hot(index, 3)),
    "require.*q from 0 to 1": (ValueError, lambda x, index: gm.quantile(x, 2 * x[0])),
    "solve: Singular.*lstsq": (np.linalg.LinAlgError, lambda x, index: gm.linalg.solve(x, x)),
    "inv: Singular": (np.linalg.LinAlgError, lambda x, index: gm.linalg.inv(x[None])),
    "cholesky": (np.linalg.LinAlgError, lambda x, index: gm.linalg.cholesky(-x)),
    "svd": (np.linalg.LinAlgError, lambda x, index: gm.linalg.svdvals(x * np.nan)),
    "clipped": (RuntimeError, clip_nan),
}


@pytest.mark.parametrize("words", FAILURES)
def test_a_check_raises_later_as_it_does_at_once_on_the_cpu(gpu, no_transfers, words):
    kind, call = FAILURES[words]
    x, index = gm.ones((2, 2)), gm.tensor([0, 3])
    with pytest.raises(kind):
        call(x, index)
    x, index = x.to(gpu), index.to(gpu)
    with no_transfers():
        call(x, index)
    with pytest.raises(kind, match=rf"test_checks_on_gpu.py:\d+: .*{words}"):
        x.tolist()
    assert x.tolist() == [[1, 1], [1, 1]]


def test_the_first_failure_is_raised_with_its_line(gpu):
    x, index = gm.ones(2, device=gpu), gm.tensor([2], device=gpu)
    x[index - 4]
    line, _ = inspect.currentframe().f_lineno, x[index]
    F.one_hot(index, 1)
    with pytest.raises(IndexError, match=rf":{line}: gather"):
        gm.cuda.synchronize()
    gm.cuda.synchronize()


def test_an_index_into_nothing_raises_at_once(gpu):
    with pytest.raises(IndexError, match="length 0"):
        gm.zeros(0, device=gpu)[gm.zeros(1, int, device=gpu)]


def test_nan_passes_through_a_solve(gpu):
    x = gm.eye(2, device=gpu)
    assert np.isnan(gm.linalg.solve(x, x * np.nan).numpy()).all()


@pytest.mark.parametrize("where", ["same GPU", "another GPU"])
def test_a_failed_step_changes_no_parameter_and_no_state(gpu, where):
    model = gm.nn.Linear(2, 2).to(gpu)
    opt, last = gm.optim.Adam(model.parameters()), gpu if where == "same GPU" else "cuda:0"

    def step(label):
        opt.zero_grad()
        F.cross_entropy(
            model(gm.ones((1, 2), device=gpu)).to(last), gm.full(1, label, device=last)
        ).backward()
        opt.step()

    def state():
        return [x.tolist() for x in (model.weight, *opt.state[model.weight].values())]

    step(0)
    before = state()
    step(2)
    step(0)
    with pytest.raises(IndexError, match="label out of range"):
        gm.cuda.synchronize()
    assert state() == before
    step(0)
    assert state() != before
