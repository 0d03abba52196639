"""Hooks on modules, and `inplace=True`."""

import copy

import numpy as np
import pytest

import gradmaker as gm
from gradmaker import nn


class Scale(nn.Module):
    def forward(self, x, by=2):
        return x * by


class Pair(nn.Module):
    def forward(self, x, times, y):
        return x * y * times, x + y


def test_order_keywords_and_removal():
    layer, x = Scale(), gm.ones(())
    first = layer.register_forward_hook(lambda module, args, out: out + 1)
    layer.register_forward_hook(lambda module, args, kw, out: out * kw["by"], prepend=True, with_kwargs=True)
    layer.register_forward_pre_hook(lambda module, args, kw: (args, {"by": 3}), with_kwargs=True)
    with layer.register_forward_pre_hook(lambda module, args: args[0] * 10):
        assert layer(x).item() == 91
    twin = copy.deepcopy(layer)
    first.remove(), first.remove()
    assert (layer(x).item(), twin(x).item(), Scale()(x).item()) == (9, 10, 2)


@pytest.mark.parametrize("build", [Scale, lambda: nn.Hardtanh(2, 3)])
def test_jit_sees_hooks_come_and_go_and_what_they_read(build):
    model, x, settings = nn.Sequential(build()), gm.ones(()), {"shift": 1}
    call = gm.jit(lambda x: model(x))
    assert call(x).item() == 2
    handle = model[0].register_forward_hook(lambda module, args, out: out + settings["shift"])
    assert call(x).item() == 3
    settings["shift"] = 5
    assert call(x).item() == 7
    handle.remove()
    model[0].register_forward_hook(lambda module, args, out: -out)
    assert [call(x).item() for _ in range(3)] == [-2] * 3 and call.traces == 4


def test_a_hook_can_keep_activations_under_jit():
    layer, seen = Scale(), {}
    layer.register_forward_hook(lambda module, args, out: seen.update(out=out))
    call = gm.jit(lambda x: layer(x) + 1)
    for i in range(8):
        call(gm.full((), float(i)))
        assert seen["out"].item() == 2 * i
    assert call.traces <= 3


def test_a_backward_hook_sees_and_replaces_all_gradients_at_once(run):
    layer = Pair()
    layer.register_full_backward_hook(lambda module, into, out: (into[2] + out[0], into[1], into[0]))

    def loss(x, y):
        return 10 * layer(x, 2, y)[0] + x

    assert [g.item() for g in run(gm.grad(loss, (0, 1)))(gm.tensor(3.0), gm.tensor(5.0))] == [71, 100]


def test_a_backward_hook_is_called_once_a_pass_even_if_no_input_needs_a_gradient():
    layer, seen = nn.Linear(1, 1), []
    layer.register_full_backward_hook(lambda module, into, out: seen.append((into, out[0].tolist())))
    out = layer(gm.ones(1))
    out.backward([2.0], retain_graph=True)
    out.backward([3.0])
    assert seen == [((None,), [2]), ((None,), [3])] and layer.bias.grad.tolist() == [5]


def test_a_backward_hook_leaves_second_derivatives_alone():
    layer = nn.Tanh()
    layer.register_full_backward_hook(lambda *_: None)
    assert gm.grad(gm.grad(layer))(0.5).item() == pytest.approx(gm.grad(gm.grad(gm.tanh))(0.5).item())


def test_bad_hooks():
    layer, x = Scale(), gm.ones((), requires_grad=True)
    with pytest.raises(TypeError, match="must be a function"):
        layer.register_forward_hook(None)
    with (
        layer.register_full_backward_hook(lambda m, into, out: into[0]),
        pytest.raises(TypeError, match="tuple"),
    ):
        layer(x).backward()
    layer.register_forward_pre_hook(lambda module, args, kwargs: args, with_kwargs=True)
    with pytest.raises(TypeError, match=r"\(args, kwargs\)"):
        layer(x)


@pytest.mark.parametrize("hooked", [False, True])
def test_inplace_changes_the_input_differentiably(run, hooked):
    layer = nn.ReLU(inplace=True)
    if hooked:
        layer.register_full_backward_hook(lambda *_: None)

    def loss(x):
        h = gm.exp(x) - 2
        layer(h[:2])
        return h.sum()

    value, grad = run(gm.value_and_grad(loss))(gm.tensor([0.0, 1.0, 0.0]))
    np.testing.assert_allclose([value.item(), *grad.tolist()], [np.e - 3, 0, np.e, 1], rtol=1e-5)


def test_inplace_refuses_what_it_cannot_change():
    with pytest.raises(RuntimeError, match="leaf"):
        nn.ReLU(True)(gm.ones(2, requires_grad=True))
    with pytest.raises(TypeError, match="leave out inplace"):
        nn.ReLU(True)(np.ones(2))


@pytest.mark.parametrize("frozen", [False, True])
def test_a_parameters_hook_can_be_removed_after_a_conversion(frozen):
    layer = nn.Linear(1, 1)
    handle = layer.weight.register_hook(lambda grad: 3 * grad)
    layer.requires_grad_(not frozen).to(gm.float64).requires_grad_()
    layer.weight.sum().backward()
    handle.remove()
    layer.weight.sum().backward()
    assert (layer.weight.grad.item(), layer.weight.grad.dtype) == (4, gm.float64)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_graph_from_before_a_conversion_still_gives_its_gradient(frozen):
    layer = nn.Linear(1, 1)
    before = 2 * layer.weight.sum()
    layer.requires_grad_(not frozen).to(gm.float64).requires_grad_()
    (before + layer.weight.sum()).backward()
    assert (layer.weight.grad.item(), layer.weight.grad.dtype) == (3, gm.float64)
