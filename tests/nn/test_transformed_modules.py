"""A transform of a module never hides its parameters."""

import pytest

import gradmaker as gm


@pytest.mark.parametrize("transform", [gm.checkpoint, gm.jit, gm.vmap])
def test_a_transformed_module_is_not_taken_for_a_part(transform):
    model = gm.nn.Module()
    model.fast = transform(layer := gm.nn.Linear(2, 2))
    with pytest.raises(TypeError, match="fast is a transformed module"):
        model.state_dict()
    model.layer = layer
    assert list(model.state_dict()) == ["layer.weight", "layer.bias"]


def test_a_compiled_module_stands_for_the_module():
    model = gm.jit(gm.nn.Sequential(gm.nn.Linear(2, 2), gm.nn.Dropout(1.0)))
    assert len(list(model.parameters())) == 2
    assert not model(gm.ones(2)).any()
    model.eval()
    assert model(gm.ones(2)).all()
