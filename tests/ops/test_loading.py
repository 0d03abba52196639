"""Layers and losses are loaded on first use, however that comes about."""

import subprocess
import sys

import pytest

import gradmaker as gm

PRELUDE = "import sys, gradmaker as gm\n"


@pytest.mark.parametrize(
    "code",
    [
        "for name in 'activation', 'loss', 'normalization', 'softmaxes':\n"
        "    assert f'gradmaker.ops.layers.{name}' not in sys.modules, name",
        "assert gm.ops.relu(gm.tensor(-1.0)).item() == 0",
        "assert {'attention', 'cross_entropy', 'layer_norm', 'softmax'} <= set(dir(gm.ops))",
        "import importlib, pkgutil\n"
        "names = dir(gm.ops)\n"
        "for module in pkgutil.walk_packages(gm.ops.__path__, 'gradmaker.ops.'):\n"
        "    importlib.import_module(module.name)\n"
        "assert dir(gm.ops) == names",
        "assert gm.jit(lambda x: gm.nn.functional.softmax(x))(gm.ones(2)).tolist() == [0.5, 0.5]",
    ],
)
def test_in_a_new_process(code):
    subprocess.run([sys.executable, "-c", PRELUDE + code], check=True)


def test_layers_are_composites_of_their_own_names():
    others = {"scaled_dot_product_attention", "tanh", "sigmoid", "one_hot", "interpolate"}
    others |= {"pad", "fold", "unfold", "pixel_shuffle", "pixel_unshuffle"}
    others |= {"cosine_embedding_loss", "hinge_embedding_loss", "gumbel_softmax"}
    for name in set(gm.nn.functional.__all__) - others:
        if not name.endswith(("1d", "2d", "3d")):  # which share one op
            assert isinstance(getattr(gm.ops, name), gm.autograd.Composite), name
