"""Containers, the ways to name a module's parts, and `repr`."""

import copy
import inspect
from collections import OrderedDict

import pytest

import gradmaker as gm
from gradmaker import nn
from tests.nn.test_module import names


def test_a_sequential_with_names():
    model = nn.Sequential(OrderedDict(body=nn.Linear(1, 1), squash=nn.Tanh()))
    model.append(nn.Linear(1, 1)).add_module("last", nn.ReLU())
    model.squash = nn.Sigmoid()
    assert names(model.named_children()) == ["body", "squash", "2", "last"] and type(model[1]) is nn.Sigmoid
    assert names(model[1:3].append(nn.ReLU()).named_children()) == ["squash", "2", "3"]
    del model.squash
    assert len(model) == 3 and type(model + model) is nn.Sequential


def test_inserting_and_removing_number_afresh():
    a, b, c = (nn.Linear(1, 1, False) for _ in range(3))
    modules = nn.ModuleList([a, b]).insert(0, c)
    assert modules.pop(1) is a and dict(modules.named_children()) == {"0": c, "1": b}
    copy.copy(modules).append(a)
    with pytest.raises(TypeError, match="instances"):
        modules.extend([a, None])
    assert list(modules) == [c, b]


def test_dicts():
    first, second = nn.Linear(1, 1, False), nn.ReLU()
    modules = nn.ModuleDict({"b": first, "a": second})
    assert (list(modules), modules["a"], modules.b, "c" in modules) == (["b", "a"], second, first, False)
    for name in ("keys", "training", "x.y"):
        with pytest.raises(KeyError, match=name):
            modules.update({"fine": first, name: first})
    assert modules.pop("a") is second and list(nn.ModuleDict(modules).state_dict()) == ["b.weight"]


def test_parameter_containers():
    shared = nn.Parameter([1.0])
    model = nn.ModuleDict({"l": nn.ParameterList([shared, gm.ones(2)]), "d": nn.ParameterDict({"w": shared})})
    assert list(model.state_dict()) == ["l.0", "l.1", "d.w"] and model.d["w"] is model.l[0] is shared
    assert [p.requires_grad for p in model.parameters()] == [True, True]


def test_jit_follows_changes_to_containers():
    model, x = nn.Sequential(nn.ReLU()), gm.tensor(-1.0)
    call = gm.jit(lambda x: model(x))
    assert call(x).item() == 0
    model.append(nn.Sigmoid())
    assert call(x).item() == 0.5
    model[0] = nn.Hardtanh(99, 100)
    assert call(x).item() == 1


def test_names():
    model = nn.Sequential(nn.Sequential(nn.BatchNorm1d(1, affine=False)))
    model.register_parameter("scale", nn.Parameter(1.0))
    model[0].scale = model.scale
    assert names(model.named_parameters("m", remove_duplicate=False)) == ["m.scale", "m.0.scale"]
    assert names(model.named_buffers(recurse=False)) == [] and model.get_parameter("0.scale") is model.scale
    assert model.get_buffer("0.0.running_var") is model.get_submodule("0.0").running_var
    with pytest.raises(AttributeError, match="no module 'scale'"):
        model.get_submodule("0.scale")
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm1d):
            model.set_submodule(name, nn.Identity(1))
    assert list(model.state_dict()) == ["scale", "0.scale"]


def test_train_respects_a_modules_own_train():
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            return super().train(False)

    model = nn.Sequential(Frozen(nn.Dropout()), nn.Dropout()).train()
    assert [module.training for module in model.modules()] == [True, False, False, True]


def test_deep_and_much_shared_models_are_walked():
    deep = shared = nn.Linear(1, 1)
    for _ in range(2000):
        deep, shared = nn.Sequential(deep), nn.Sequential(shared, shared)
    assert len(deep.state_dict()) == 2 and len(list(shared.eval().apply(id).modules())) == 2001


def test_repr_folds_repeats_and_counts_tied_weights_once():
    blocks = nn.ModuleList(nn.Sequential(nn.Linear(40, 40, False), nn.ReLU(True)) for _ in range(3))
    model = nn.ModuleDict({"table": nn.Embedding(40, 40).requires_grad_(False), "blocks": blocks})
    model.head = nn.ParameterList([model.table.weight])
    assert repr(model).splitlines() == [
        "ModuleDict(  # 6,400 parameters (1,600 frozen)",
        "  (table): Embedding(40, 40)  # 1,600 parameters (1,600 frozen)",
        "  (blocks): ModuleList(  # 4,800 parameters",
        "    (0-2): 3 x Sequential(  # 1,600 parameters each",
        "      (0): Linear(in_features=40, out_features=40, bias=False)  # 1,600 parameters",
        "      (1): ReLU(inplace=True)",
        "    )",
        "  )",
        "  (head): ParameterList(  # 1,600 parameters (1,600 frozen)",
        "    (0): float32 (40, 40)",
        "  )",
        ")",
    ]


def test_layers_made_of_functions_have_signatures_and_can_be_subclassed():
    class Doubled(nn.LeakyReLU):
        def __init__(self):
            super().__init__(0.5)

        def forward(self, x):
            return 2 * super().forward(x)

    assert list(inspect.signature(nn.LeakyReLU).parameters) == ["negative_slope", "inplace"]
    assert Doubled()(-1.0).item() == -1 and repr(Doubled()) == "Doubled(negative_slope=0.5)"
    with pytest.raises(TypeError, match="axis="):
        nn.Softmax(dim=1)
