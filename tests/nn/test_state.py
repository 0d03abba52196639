"""Ties, buffers, loading and `functional_call`."""

import copy
import pickle

import numpy as np
import pytest

import gradmaker as gm
from gradmaker import nn
from tests.nn.test_module import values


def tied():
    model = nn.Sequential(nn.Embedding(2, 1), nn.Linear(1, 2, bias=False))
    model[1].weight = model[0].weight
    return model


class Counter(nn.Module):
    def __init__(self):
        self.register_buffer("count", gm.tensor(0))
        self.total = nn.Buffer(0.0, persistent=False)

    def forward(self, x):
        self.count += 1
        self.total = self.total + x
        return self.total / self.count


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_ties_and_buffers_survive_copies_and_conversion(duplicate):
    model = duplicate(tied()).to(gm.float64)
    model.load_state_dict(tied().state_dict())
    assert model[0].weight is model[1].weight and len(list(model.parameters())) == 1
    counter = duplicate(Counter())
    counter.other = duplicate(counter.total)
    assert list(counter.state_dict()) == ["count"] and len(list(counter.buffers())) == 3


def test_one_name_of_a_tied_tensor_is_enough_and_two_must_agree():
    model = tied()
    assert model.load_state_dict({"1.weight": [[1.0], [2.0]]}) == ([], [])
    with pytest.raises(ValueError, match=r"1\.weight differs from 0\.weight"):
        model.load_state_dict({"0.weight": gm.ones((2, 1)), "1.weight": gm.zeros((2, 1))}, strict=False)
    assert model[0].weight.tolist() == [[1], [2]]
    assert model.load_state_dict({key: [[np.nan], [0.0]] for key in ("0.weight", "1.weight")}) == ([], [])


def test_every_mismatch_is_listed():
    layer = nn.BatchNorm1d(1)
    before = values(layer)
    state = {"weight": [1j], "bias": None, "running_mean": [5], "num_batches_tracked": 1.5, "extra": 1}
    faults = "weight is complex.*bias is a NoneType.*tracked is float.*running_var is missing.*extra is unexp"
    with pytest.raises(ValueError, match=faults):
        layer.load_state_dict(state)
    assert values(layer) == before
    del before["num_batches_tracked"]
    assert layer.load_state_dict(before) == ([], [])


def test_a_buffer_that_refuses_writes_can_be_loaded():
    model = nn.Module()
    model.register_buffer("ids", gm.broadcast_to(gm.arange(2), (2, 2)))
    model.load_state_dict({"ids": [[1, 2], [3, 4]]})
    assert model.ids.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("wrap", [lambda f: f, gm.jit], ids=["eager", "jit"])
def test_buffers_without_axes(wrap):
    model = Counter()
    call, count = wrap(model), model.count
    assert [call(gm.tensor(float(x))).item() for x in (2, 4, 6, 8, 10)] == [2, 3, 4, 5, 6]
    assert model.count is count and getattr(call, "traces", 0) <= 2
    state = model.state_dict()
    with pytest.raises(RuntimeError, match="load_state_dict"):
        state["count"] += 1
    with pytest.raises(TypeError, match="must be a tensor"):
        model.count = 0
    assert state["count"].item() == 5


def test_functional_call_differentiates_the_substitutes_and_keeps_ties(run):
    model = tied()
    before = values(model)
    grads = run(gm.grad(lambda given: nn.functional_call(model, given, gm.tensor(0)).sum()))(
        {"0.weight": gm.tensor([[2.0], [3.0]])}
    )
    assert grads["0.weight"].tolist() == [[7], [2]] and values(model) == before


def test_functional_call_writes_to_the_given_buffers():
    model, given = Counter(), {"count": gm.tensor(1), "total": gm.tensor(5.0)}
    assert nn.functional_call(model, given, (), {"x": 3.0}).item() == 4
    assert [x.item() for x in (*given.values(), *model.buffers())] == [2, 8, 0, 0]


def test_functional_call_with_the_modules_own_tensors():
    model = nn.Sequential(nn.Linear(1, 1, False), nn.ReLU(), nn.Linear(1, 1, False))
    model.load_state_dict({"0.weight": [[-2.0]], "2.weight": [[3.0]]})
    swapped = {"0.weight": model[2].weight, "2.weight": model[0].weight}
    assert nn.functional_call(model, swapped, model[2].weight).tolist() == [[-18]]


def test_an_ensemble_under_vmap(run):
    models = [nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)) for _ in range(3)]
    parameters, buffers = nn.stack_module_state(models)
    x = gm.random.normal(size=(4, 3))
    outs = run(gm.vmap(lambda p, b: nn.functional_call(models[0], (p, b), x)))(parameters, buffers)
    for i, model in enumerate(models):
        np.testing.assert_allclose(outs[i].numpy(), model(x).numpy(), atol=1e-5)
        np.testing.assert_allclose(buffers["1.running_var"][i], model[1].running_var, rtol=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, gm.jit], ids=["eager", "jit"])
def test_learning_to_learn(wrap):
    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, 3)

    def step(x):
        (grad,) = gm.autograd.grad((model(x) ** 2).sum(), model.weight, create_graph=True)
        (nn.functional_call(model, {"weight": model.weight - 0.25 * grad}, x) ** 2).sum().backward()

    wrap(step)(gm.ones(1))
    assert model.weight.grad.tolist() == [[1.5]]  # of (w / 2) ** 2


def test_functional_call_lists_what_does_not_fit():
    model, table = tied(), gm.ones((2, 1))
    with pytest.raises(ValueError, match=r"other is not one.*0\.weight is float64.*one tensor and got two"):
        nn.functional_call(model, {"other": table, "0.weight": np.ones((2, 1)), "1.weight": table}, [0])
    with pytest.raises(ValueError, match=r"0\.weight is missing"):
        nn.functional_call(model, {}, [0], strict=True)


@pytest.mark.parametrize("name", ["get_extra_state", "_save_to_state_dict", "_load_from_state_dict"])
def test_pytorchs_ways_to_save_more_are_not_passed_over(name):
    model = nn.Sequential(type("Own", (nn.Module,), {name: lambda self, *args: None})())
    for call in (model.state_dict, lambda: model.load_state_dict({})):
        with pytest.raises(TypeError, match=rf"Own\.{name}.*buffers"):
            call()
