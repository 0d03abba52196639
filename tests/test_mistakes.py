"""The mistakes that beginners make most. Each message says what to do, eagerly and under `gm.jit`."""

import math
import pickle
import re
import warnings

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker import nn, optim


class WithoutSuper(nn.Module):
    def __init__(self):
        self.layer = nn.Linear(3, 2)

    def forward(self, x):
        return self.layer(x)


class PlainList(nn.Module):
    def __init__(self):
        self.layers = [nn.Linear(3, 2)]


class Misspelt(nn.Module):
    def foward(self, x):
        return x


class WithoutReturn(nn.Module):
    def forward(self, x):
        F.relu(x)


def function_of(code):
    """Statements, separated by semicolons, as a function that sees a small model and a batch of four."""
    model = nn.Linear(3, 2)
    names = globals() | {
        "math": math,
        "model": model,
        "opt": optim.SGD(model.parameters(), lr=0.1),
        "w": gm.ones(3, requires_grad=True),
        "x": gm.ones((4, 3)),
        "out": gm.ones((4, 2)),
        "y": gm.tensor([0, 1, 1, 0]),
    }
    exec(f"def function(): {code}", names)
    return names["function"]


MISTAKES = {
    # Gradients
    "(w * 2).backward()": "Reduce it first (sum, mean)",
    "x.sum().backward()": "requires_grad=True",
    "gm.no_grad()(model)(x).sum().backward()": "outside no_grad",
    "loss = (w * w).sum(); loss.backward(); loss.backward()": "retain_graph=True",
    "gm.tensor([1, 2], requires_grad=True)": "write 1.0 for 1",
    "v = w; v -= 1": "with gm.no_grad():",
    "w - w.grad": "call backward() first",
    "h = w * 2; h.sum().backward(); gm.abs(h.grad)": "retain_grad()",
    "gm.grad(lambda v: v * 2)(w)": "sum it, or use gm.jacobian",
    "gm.grad(lambda v: None)(w)": "add the missing `return`",
    "gm.grad(w.sum(), w)": "gm.autograd.grad(loss, x)",
    "gm.grad(gm.sum)(y)": "convert with astype",
    "gm.jit(model(x))": "write gm.jit(f)",
    # Tensors
    "gm.Tensor([1, 2])": "gm.tensor(data)",
    "gm.zeros(1, 2)": "write zeros((1, 2))",
    "gm.zeros(1, 2, dtype=gm.float32)": "write zeros((1, 2))",
    "gm.ones(size=(1, 2))": "write ones((1, 2))",
    "gm.random.random(3, 4)": "pass a shape as one tuple",
    "gm.random.randn(3)": "gm.random.standard_normal(shape)",
    "gm.r_[x, x]": "gm.hstack([a, b])",
    "gm.hanning(8)": "NumPy's own hanning",
    "gm.exp(x, out=x)": "call NumPy's own function",
    "gm.linalg.eigvals(gm.eye(2)).max()": "x.real or abs(x)",
    "gm.concat(x, x)": "gm.concat([x, y])",
    "gm.stack(x, x)": "gm.stack([x, y])",
    "x.sum(dim=0)": "use `axis=`",
    "x.view(-1)": "x.reshape(shape)",
    "x[gm.tensor([0.0])]": "astype(gm.int64)",
    "gm.max(x, x)": "gm.maximum",
    "_, best = gm.max(out, 1)": "gm.argmax(x, axis)",
    "values, order = gm.sort(x)": "gm.argsort",
    "_, best = gm.max(out[:2], 1)": "gm.argmax(x, axis)",
    "least, place = gm.min(out[:2], 1)": "gm.argmin",
    "_, best = out[:2].max(axis=1)": "gm.argmax(x, axis)",
    "values, order = gm.sort(x[:2])": "gm.argsort",
    "middle, _ = gm.median(x[:2], 1)": "only the values",
    "_, best = (out[:2]\n        .max(axis=1))": "gm.argmax(x, axis)",
    "gm.max(out, 1)[1]": "gm.argmax(x, axis)",
    "gm.tensor([[1, 2], [3]])": "pad_sequence",
    "gm.tensor([x[0], x[0, :2]])": "pad_sequence",
    "x + [[1], [2, 3]]": "equal lengths",
    # Layers
    "F.relu(input=x)": "Pass the inputs by position",
    "F.softmax(input=x, dim=1)": "use `axis=`",
    "F.mse_loss(x, x, size_average=False)": 'reduction="mean"',
    "nn.init.normal_(tensor=w, generator=None)": "gm.random.seed(n)",
    "nn.Linear(5, 2)(x)": "in_features=3",
    "nn.Linear(1, 2)(gm.ones(4))": "x[..., None]",
    "nn.Linear(9, 2)(gm.ones((4, 1, 3, 3)))": "x.flatten(1)",
    "nn.Linear(8, 2)(gm.ones((4, 1, 3, 3)))": "in_features=9 after gm.nn.Flatten()",
    "nn.Linear(6 / 2, 2)": "// to divide",
    "nn.Conv2d(1, 2, 3)(gm.ones((8, 8)))": "x[None]",
    "nn.Conv2d(1, 2, 3)(gm.ones((4, 8, 8)))": "x[:, None]",
    "nn.Conv2d(3, 2, 3)(gm.ones((4, 8, 8, 3)))": "gm.moveaxis(x, -1, 1)",
    "nn.Conv2d(1, 2, 3)(gm.ones((4, 3, 8, 8)))": "in_channels=3",
    "nn.Conv2d(1, 2, 5)(gm.ones((4, 1, 3, 3)))": "pad more",
    "nn.BatchNorm2d(3)(gm.ones((3, 8, 8)))": "x[None] adds a batch axis",
    "nn.BatchNorm1d(3)(x[:1])": "pass more values",
    "nn.Embedding(5, 2)(x)": "astype(gm.int64)",
    "nn.Embedding(1, 2)(y)": "raise num_embeddings",
    "nn.Sequential(nn.LSTM(3, 3), model)(x)": "y, _ = layer(x)",
    "nn.Sequential(model, nn.ReLU)": "instances, such as gm.nn.ReLU()",
    "nn.Sequential([model])": "Sequential(*modules)",
    "nn.ReLU(x)": "gm.nn.ReLU()(...)",
    "nn.Sigmoid(x)": "gm.nn.Sigmoid()(...)",
    "optim.SGD(PlainList().parameters())": "gm.nn.ModuleList",
    "Misspelt()(x)": "def forward(self, x)",
    "nn.Sequential(WithoutReturn(), model)(x)": "add the missing `return`",
    "F.mse_loss(WithoutReturn()(x), x)": "add the missing `return`",
    "model(input=x)": "leave out `input=`",
    "model.weight = gm.ones((2, 3))": "weight[...] = value",
    "model.load_state_dict('model.safetensors')": "gm.load",
    # Losses
    "nn.CrossEntropyLoss(out, y)": "gm.nn.CrossEntropyLoss()(...)",
    "nn.MSELoss()(input=x, target=x)": "leave out `input=`",
    "F.cross_entropy(out, y * 1.0)": "astype(gm.int64)",
    "F.cross_entropy(out, y + 1)": "Count labels from 0",
    "F.cross_entropy(out, y[:, None])": "target[:, 0]",
    "F.cross_entropy(out, F.one_hot(y, 2))": "target.argmax(axis=1)",
    "F.cross_entropy(y, out)": "the model's output first",
    "F.cross_entropy(gm.ones((4, 5, 2)), gm.ones((4, 5), gm.int64))": "gm.moveaxis(x, -1, 1)",
    "F.mse_loss(gm.ones((4, 1)), gm.ones(4))": "reshape one to match",
    "F.binary_cross_entropy(x * 3, x)": "binary_cross_entropy_with_logits",
    "F.one_hot(y)": "F.one_hot(labels, 10)",
    "F.one_hot(y, 1)": "raise num_classes",
    # Training
    "optim.SGD([])": "gm.nn.Parameter",
    "optim.SGD(model)": "pass model.parameters()",
    "optim.SGD([w * 2])": "x.detach().requires_grad_()",
    "optim.Adam(model.parameters(), learning_rate=0.1)": "use `lr=`",
    "opt.step(); model(x).sum().backward(); opt.zero_grad(); opt.step()": "step() in that order",
    "frozen = optim.SGD([x]); frozen.step(); frozen.step()": "parameters that require one",
    "gm.data.DataLoader(x, y)": "TensorDataset(x, y)",
    "gm.amp.autocast('cuda', dtype=gm.float16)": "gm.amp.autocast(gm.bfloat16)",
    "from gradmaker.data import DistributedSampler": "gives each rank its share",
    "from gradmaker.distributed import init_process_group": "mpiexec",
    "from gradmaker.cuda.amp import autocast": "gm.amp.autocast(dtype)",
}

NEED_ELEMENTS = {
    "x.item()": "reduce it first",
    "1 if x > 0 else 0": "any or all",
    "np.asarray(w * 2)": "x.numpy()",
    "gm.grad(lambda v: math.sin(v))(1.0)": "gm.sin",
}
"""A compiled function has no elements to give, which is another mistake with another cure."""


def message_of(function):
    """All that a traceback shows of the error or the warning."""
    kinds = (TypeError, ValueError, IndexError, RuntimeError, AttributeError, ImportError, UserWarning)
    with warnings.catch_warnings(action="error", category=UserWarning), pytest.raises(kinds) as info:
        function()
    return "\n".join([str(info.value), *getattr(info.value, "__notes__", [])])


@pytest.mark.parametrize("code", MISTAKES | NEED_ELEMENTS)
def test_the_message_has_the_cure(code):
    assert (MISTAKES | NEED_ELEMENTS)[code] in message_of(function_of(code))
    compiled = message_of(gm.jit(function_of(code)))
    assert MISTAKES.get(code, "Return the tensor and look at it outside") in compiled
    assert not re.match("require|check_index", compiled)  # ops that the user never called


def test_what_is_a_mistake_elsewhere_just_works():
    model = WithoutSuper()
    model(np.ones((4, 3), np.float64)).sum().backward()
    assert [(p.grad.dtype, p.grad.sum().item()) for p in model.parameters()] == [
        (gm.float32, 24),
        (gm.float32, 8),
    ]


def test_what_only_looks_like_a_mistake_is_allowed():
    first, second = gm.tensor([1, 2])
    head, *rest = gm.tensor([1, 2, 3])
    assert [first.item(), second.item(), head.item(), len(rest)] == [1, 2, 1, 2]
    assert [x.item() for _, x in enumerate(gm.arange(3))] == [0, 1, 2]
    points = gm.tensor([[1, 5], [3, 2]])
    right, bottom = points.__array_namespace__().max(points, axis=0)
    assert (right.item(), bottom.item()) == (3, 5)
    width, height = points.max(axis=0)
    left, top = np.min(points, 0)
    low, high = gm.sort(points[1])
    found = width, height, left, top, low, high, gm.max(points, axis=1)[1], np.max(points, 1)[0]
    assert [x.item() for x in found] == [3, 5, 1, 2, 2, 3, 3, 5]
    rising, same = tuple(map(gm.sort, [points, points]))
    assert rising.tolist() == same.tolist() == [[1, 5], [2, 3]]
    assert pickle.loads(pickle.dumps(F.relu)) is F.relu
    assert first not in (None,) and first != None  # noqa: E711
    assert nn.CrossEntropyLoss(gm.ones(2)).weight.tolist() == [1, 1]
    assert gm.stack([first], gm.tensor(0)).shape == (1,)
