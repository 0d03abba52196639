"""`Module`, `Parameter` and the containers."""

import copy
import pickle

import numpy as np
import pytest

import gradmaker as gm
from gradmaker import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter([2.0])
        self.register_buffer("steps", gm.zeros(1, gm.int64))
        self.register_buffer("shift", gm.ones(1), persistent=False)
        self.body = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.0))
        self.tied = self.body[0]

    def forward(self, x):
        self.steps += 1
        return self.tied(self.body(x)) * self.scale + self.shift


def names(pairs):
    return [name for name, _ in pairs]


def values(model):
    return {key: x.tolist() for key, x in model.state_dict().items()}


def train(model):
    model(gm.ones(2)).sum().backward()
    with gm.no_grad():
        for parameter in model.parameters():
            parameter -= parameter.grad


def test_a_parameter_is_a_fresh_leaf():
    source = gm.ones(2, requires_grad=True) * 2
    parameter = nn.Parameter(source)
    assert parameter.is_leaf and parameter.requires_grad and type(parameter * 1) is gm.Tensor
    with gm.no_grad():
        parameter[0] = 5
    assert source.tolist() == [2, 2] and not nn.Parameter([1], requires_grad=False).requires_grad


def test_what_is_shared_comes_once():
    model = Model()
    assert names(model.named_parameters()) == ["scale", "body.0.weight", "body.0.bias"]
    assert names(model.named_buffers()) == ["steps", "shift"]
    assert names(model.named_modules()) == ["", "body", "body.0", "body.1"]
    model.again = model.body
    assert names(model.named_children()) == ["body", "tied"]


def test_state_dict_has_every_name_and_only_persistent_buffers():
    keys = ["scale", "steps", "body.0.weight", "body.0.bias", "tied.weight", "tied.bias"]
    assert list(Model().state_dict()) == keys


def test_a_state_dict_keeps_the_earlier_weights():
    model = Model()
    best, before = model.state_dict(), values(model)
    parameters = list(model.parameters())
    train(model)
    assert values(model) != before
    assert model.load_state_dict(best) == ([], [])
    assert values(model) == before
    assert all(a is b and a.is_leaf and a.requires_grad for a, b in zip(parameters, model.parameters()))
    train(model)
    assert {key: x.tolist() for key, x in best.items()} == before


def test_a_state_dict_entry_refuses_writes():
    state = Model().state_dict()
    with pytest.raises(RuntimeError, match="load_state_dict"):
        state["scale"] *= 2
    with pytest.raises(RuntimeError, match="load_state_dict"):
        state["tied.weight"][0][0] = 1
    with pytest.raises(RuntimeError, match="load_state_dict"):
        Model().state_dict()["tied.weight"][0][0] = 1


def test_loading_converts_and_copies_arrays():
    layer, weight = nn.Linear(1, 1, bias=False), np.array([[3.0]])
    layer.load_state_dict({"weight": weight})
    weight[0] = 0
    assert (layer.weight.dtype, layer.weight.tolist()) == (gm.float32, [[3]])


def test_a_state_that_does_not_fit_changes_nothing():
    layer = nn.Linear(1, 2)
    before = values(layer)
    with pytest.raises(ValueError, match=r"bias has shape \(3,\), not \(2,\)"):
        layer.load_state_dict({"weight": gm.ones((2, 1)), "bias": gm.ones(3)}, strict=False)
    partial = {"weight": gm.ones((2, 1)), "other": gm.ones(1)}
    with pytest.raises(ValueError, match="bias is missing; other is unexpected"):
        layer.load_state_dict(partial)
    assert values(layer) == before
    assert layer.load_state_dict(partial, strict=False) == (["bias"], ["other"])
    assert values(layer) == {**before, "weight": [[1], [1]]}


def test_train_and_eval_reach_every_module():
    model = Model()
    assert model.eval() is model and not any(module.training for module in model.modules())
    assert model.train() is model and all(module.training for module in model.modules())


def test_a_module_cannot_be_a_part_of_itself():
    model = Model()
    model.tied.parent = model
    for walk in (model.state_dict, model.eval, model.__repr__, lambda: list(model.parameters())):
        with pytest.raises(ValueError, match=r"body\.0\.parent makes Model a part of itself"):
            walk()
    del model.tied.parent
    model.tied._parents = [model]
    assert len(list(model.modules())) == 4


def test_apply_visits_children_first():
    seen = []
    nn.Sequential(nn.Sequential(nn.ReLU()), nn.Tanh()).apply(
        lambda module: seen.append(type(module).__name__)
    )
    assert seen == ["ReLU", "Sequential", "Tanh", "Sequential"]


def test_freezing_and_zero_grad():
    model = Model()
    model.body.requires_grad_(False)
    model(gm.ones(2)).sum().backward()
    assert [p.grad is None for p in model.parameters()] == [False, True, True]
    model.zero_grad()
    assert model.scale.grad is None


def test_to_converts_floats_in_place():
    model = Model()
    train(model)
    scale, seen = model.scale, []
    scale.register_hook(seen.append)
    assert model.to(gm.float64) is model and model.scale is scale
    assert (scale.dtype, scale.grad.dtype, model.shift.dtype) == (gm.float64,) * 3
    assert model.steps.dtype == gm.int64
    train(model)
    assert [grad.dtype for grad in seen] == [gm.float64]
    with pytest.raises(TypeError, match="float or complex"):
        model.to(gm.int32)


def test_to_converts_a_buffer_that_is_a_view_or_on_the_tape():
    model, source = nn.Module(), gm.ones((2, 2), requires_grad=True)
    model.register_buffer("row", source[0])
    model.to(gm.float64)
    model.row += 1
    assert (model.row.dtype, model.row.tolist(), source.dtype) == (gm.float64, [2, 2], gm.float32)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent_and_keeps_its_ties(duplicate):
    model = Model()
    before, twin = values(model), duplicate(model)
    assert values(twin) == before and twin.tied is twin.body[0] and type(twin.scale) is nn.Parameter
    train(twin)
    assert values(model) == before != values(twin) and model.scale.grad is None


def test_a_parameter_cannot_be_replaced_by_a_plain_tensor():
    layer = nn.Linear(1, 1)
    with pytest.raises(TypeError, match=r"gm\.nn\.Parameter"):
        layer.weight = layer.weight * 2
    with gm.no_grad():
        layer.weight *= 0
    layer.bias = None
    assert values(layer) == {"weight": [[0]]}


def test_a_frozen_scalar_parameter_can_be_updated_in_place():
    model = nn.Module()
    model.scale = nn.Parameter(1.0, requires_grad=False)
    for parameter in model.parameters():
        parameter += 1
    model.scale *= 3
    assert values(model) == {"scale": 6}


def test_modules_hidden_in_a_plain_container_are_an_error():
    for hidden in ([nn.Linear(1, 1)], {"a": nn.Parameter([1.0])}, [[nn.Linear(1, 1)]]):
        model = nn.Module()
        model.layers = hidden
        with pytest.raises(TypeError, match="ModuleList"):
            list(model.parameters())


def test_forward_must_be_defined():
    with pytest.raises(NotImplementedError, match="ModuleList needs a forward"):
        nn.ModuleList()(1)


def test_module_list():
    first, second, third = nn.ReLU(), nn.Tanh(), nn.Linear(1, 1)
    modules = nn.ModuleList([first]).append(first).extend([second])
    assert list(modules) == [first, first, second] and len(modules) == 3 and modules[-1] is second
    modules[1] = third
    assert list(modules[1:]) == [third, second] and list(modules.state_dict()) == ["1.weight", "1.bias"]
    with pytest.raises(IndexError):
        modules[3] = first
    with pytest.raises(TypeError, match="instances"):
        modules.append(nn.ReLU)


def test_sequential_calls_in_order_and_slices_to_a_sequential():
    model = nn.Sequential(nn.ReLU(), nn.Flatten(0), nn.Softmax())
    x = gm.tensor([[-1.0], [0.0]])
    assert model(x).tolist() == [0.5, 0.5] and model[:2](x).tolist() == [0, 0]
    assert nn.Sequential()(x) is x


def test_repr():
    assert repr(nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.ReLU(), nn.Flatten()))).splitlines() == [
        "Sequential(  # 9 parameters",
        "  (0): Linear(in_features=2, out_features=3, bias=True)  # 9 parameters",
        "  (1): Sequential(",
        "    (0): ReLU()",
        "    (1): Flatten(start_axis=1, end_axis=-1)",
        "  )",
        ")",
    ]


@pytest.mark.parametrize("build", [gm.trace, lambda function, x: gm.jit(function)], ids=["trace", "jit"])
def test_programs_read_parameters_and_write_buffers_on_each_call(build):
    model, x = Model(), gm.ones(2)
    function = build(model, x)
    function(x)
    train(model)
    np.testing.assert_allclose(function(x).numpy(), model(x).numpy(), rtol=1e-5)
    assert model.steps.tolist() == [4]
