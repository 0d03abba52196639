"""Other frameworks' habits raise with our spelling, and the porting page lists the same table."""

import inspect
import itertools
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.ops.porting import CURES, HABITS

KEYWORDS = {
    "dim=": [
        *(f"x.{name}(dim=0)" for name in ("sum", "mean", "max", "min", "argmax", "var", "any", "squeeze")),
        "gm.stack([x], dim=0)",
        "gm.concat([x], dim=0)",
        "F.softmax(x, dim=0)",
        "gm.nn.Softmax(dim=0)",
    ],
    "in_dims=": ["gm.vmap(gm.sin, in_dims=0)"],
    "out_dims=": ["gm.vmap(gm.sin, out_dims=0)"],
    "dims=": ["gm.flip(x, dims=[0])"],
    "keepdim=": ["x.sum(0, keepdim=True)", "x.mean(dim=0, keepdim=True)"],
    "start_dim=": ["x.flatten(start_dim=1)", "gm.nn.Flatten(start_dim=1)"],
    "end_dim=": ["x.flatten(end_dim=1)"],
    "size_average=": ["gm.nn.MSELoss(size_average=False)"],
    "reduce=": ["gm.nn.CrossEntropyLoss(reduce=False)"],
    "unbiased=": ["x.std(unbiased=False)"],
    "static_argnums=": ["gm.jit(gm.sin, static_argnums=0)", "gm.jit(static_argnums=0)"],
    "static_argnames=": ["gm.jit(gm.sin, static_argnames='n')"],
    "donate_argnums=": ["gm.jit(gm.sin, donate_argnums=0)"],
    "donate_argnames=": ["gm.jit(gm.sin, donate_argnames='x')"],
    "stop_gradient=": ["gm.tensor([1.0], stop_gradient=False)"],
    "place=": ["gm.tensor([1.0], place='cpu', stop_gradient=False)"],
    "parameters=": [
        f"gm.optim.{name}(learning_rate=0.1, parameters=[x])"
        for name in ("SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "LBFGS")
    ],
    "learning_rate=": ["gm.optim.Adam([x], learning_rate=0.1)", "gm.optim.SGD(learning_rate=0.1)"],
    "grad_clip=": ["gm.optim.Adam([x], grad_clip=None)"],
}


def names():
    x = gm.ones((2, 3))
    return {"gm": gm, "F": F, "np": np, "x": x, "model": gm.nn.ReLU(), "opt": gm.optim.SGD([x])}


@pytest.mark.parametrize("theirs", CURES)
def test_a_habit_raises_with_our_spelling(theirs):
    for code in KEYWORDS.get(theirs, [theirs]):
        with pytest.raises((AttributeError, TypeError), match=re.escape(CURES[theirs])):
            eval(code, names())


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("from gradmaker.utils.data import DataLoader", "gm.data"),
        ("import gradmaker.backends.cudnn", "leave the line out"),
        ("from gradmaker.nn.parallel import DistributedDataParallel", "gm.distributed.DataParallel"),
        ("from gradmaker.autograd import Function", "gm.autograd.composite"),
        ("from gradmaker import randn", "gm.random"),
        ("import gradmaker.numpy as jnp", "JAX's spelling; use `gm` itself"),
        ("from gradmaker.lax import stop_gradient", "x.detach"),
        ("from gradmaker.nn import Layer", "Paddle's spelling; use `gm.nn.Module`"),
        ("from gradmaker.random import PRNGKey", "JAX's spelling; use `gm.random.seed"),
        ("from gradmaker.random import randn", "gm.random.standard_normal"),
        ("from gradmaker.random import nothing", "cannot import name"),
        ("from gradmaker.optim.lr_scheduler import _LRScheduler", "lr_scheduler.LRScheduler"),
        ("import gradmaker.nothing", "No module named"),
    ],
)
def test_an_import_raises_with_our_spelling(line, cure):
    with pytest.raises(ImportError, match=cure):
        exec(line)


def test_every_cure_exists():
    for habit in itertools.chain(*HABITS.values()):
        for name in re.findall(r"\b(?:gm|F|np|x|model|opt)(?:\.\w+)+", habit.ours):
            eval(name, names())


@pytest.mark.parametrize("framework", HABITS)
def test_the_page_has_the_table(framework):
    page = (Path(__file__).parents[2] / "docs" / "porting.md").read_text()
    rows = [
        f"| {', '.join(f'`{x}`' for x in habit.theirs.split())} | {habit.ours} |"
        for habit in HABITS[framework]
    ]
    assert page.partition(f"| {framework} | Use |\n|---|---|\n")[2].partition("\n\n")[0].splitlines() == rows


def test_missing_attributes_look_missing():
    x = gm.nn.Parameter(gm.ones((2, 2)))
    assert not hasattr(x, "view") and not hasattr(gm, "randn")
    assert "view" not in dir(x) and "view" not in dict(inspect.getmembers(x)) and "sum" in dir(x)
    with pytest.raises(AttributeError, match="no_grad"):
        x.data = gm.zeros(2)


def test_stop_gradient_cannot_be_assigned():
    for x in gm.ones(2, requires_grad=True), gm.nn.Linear(2, 2).weight:
        with pytest.raises(AttributeError, match=r"Paddle's spelling; use `x\.requires_grad`"):
            x.stop_gradient = True
        assert x.requires_grad


def test_a_subclass_may_use_those_keywords():
    class Mine(gm.optim.Adam):
        def __init__(self, parameters, learning_rate):
            super().__init__(params=parameters, lr=learning_rate)

    assert Mine(parameters=[gm.ones(1)], learning_rate=0.5).param_groups[0]["lr"] == 0.5


def test_a_module_may_use_those_names():
    model = gm.nn.ReLU()
    model.half = gm.nn.Parameter(0.5)
    assert list(model.state_dict()) == ["half"] and "half" in dir(model) and "cuda" not in dir(model)


def test_other_keywords_get_the_usual_error():
    with pytest.raises(TypeError, match=r"sum\(\) got an unexpected keyword argument 'axes'$"):
        gm.ones(2).sum(axes=0)
    assert np.sum(gm.ones(2), initial=1) == 3


def test_size_acts_as_a_plain_int():
    size = gm.ones((1, 2)).size
    assert (repr(size), type(pickle.loads(pickle.dumps(size)))) == ("2", int)
    assert (gm.ones(2, gm.int8) * size).dtype == gm.int8
    assert (np.ones(2, np.float32) / size).dtype == (np.float32(1) / size).dtype == gm.float32
    assert gm.tensor([size, 0.5]).dtype == gm.float32
    assert gm.arange(3)[size].item() == gm.full((), size).item() == 2
    assert gm.jit(lambda x: x.reshape(x.size) / x.size)(gm.ones((1, 2))).tolist() == [0.5, 0.5]
