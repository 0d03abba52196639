"""The backward pass: values, orders, hooks, dtypes and failures."""

import math

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.autograd import grad


def leaf(data, dtype=gm.float64):
    return gm.tensor(data, dtype, requires_grad=True)


def test_gradients_add_up_over_paths_and_over_passes():
    x = leaf(3.0)
    y = x * x + x
    y.backward()
    first = x.grad
    assert (first.shape, first.item(), y.grad) == ((), 7, None)
    (2 * x).backward()
    assert (first.item(), x.grad.item()) == (7, 9)


def test_a_leaf_is_its_own_output():
    x = leaf([1.0, 2.0])
    x.backward([3, 4])
    assert x.grad.tolist() == grad(x, x, gm.tensor([3, 4]))[0].tolist() == [3, 4]


def test_a_gradient_has_the_shape_and_dtype_of_its_leaf():
    a, b, c = leaf(np.ones((2, 1)), gm.float32), leaf([1.0, 2.0, 3.0]), leaf(2.0, gm.float16)
    (a * b * c).backward(np.arange(6).reshape(2, 3))
    assert [x.grad.dtype for x in (a, b, c)] == [gm.float32, gm.float64, gm.float16]
    assert [x.grad.tolist() for x in (a, b, c)] == [[[16], [52]], [6, 10, 14], 34]


def test_empty_tensors():
    x, bias = leaf(np.zeros((0, 3))), leaf(np.ones(3))
    (x * bias).sum().backward()
    assert (x.grad.shape, bias.grad.tolist()) == ((0, 3), [0, 0, 0])


def test_any_order():
    x = leaf(0.5)
    y = gm.exp(2 * x) + x**5
    for order in range(1, 8):
        (y,) = grad(y, x, create_graph=True)
        assert y.item() == pytest.approx(2**order * math.e + math.perm(5, order) * 0.5 ** (5 - order), 1e-13)


def test_backward_with_create_graph():
    x = leaf(2.0)
    (x**3).backward(create_graph=True)
    slope, x.grad = x.grad, None
    (slope * slope).backward()
    assert (slope.item(), x.grad.item(), x.grad.requires_grad) == (12, 288, False)


def test_the_seed_is_differentiable_and_keeps_its_own_gradient():
    x, v = leaf([1.0, 2.0]), leaf([5.0, 7.0])
    (g,) = grad(x + 1, x, v, create_graph=True)
    g.retain_grad()
    (g * x).sum().backward()
    assert g.grad.tolist() == v.grad.tolist() == [1, 2]


def test_grad_of_several_outputs_and_inner_tensors():
    x = leaf(2.0)
    h = x * x
    assert [g.item() for g in grad([3 * h, h * x], [x, h], [None, 10.0])] == [132, 23]
    assert x.grad is None


def test_grad_leaves_the_rest_of_the_graph_alone():
    x, w = leaf(2.0), leaf(3.0)
    h = gm.exp(w)
    assert grad(h * x, x)[0].item() == h.item()
    h.backward()
    assert w.grad.item() == h.item()


def test_unused_inputs():
    x, unused = leaf(2.0), leaf(1.0)
    with pytest.raises(RuntimeError, match=r"input 1.*allow_unused"):
        grad(x * x, [x, unused])
    assert grad(x * x, [x, unused], allow_unused=True)[1] is None


def test_a_second_pass_needs_retain_graph():
    x = leaf(2.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        (y + x).backward()
    assert x.grad.item() == 8


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: (x * 2).backward(), RuntimeError, r"shape \(2,\).*sum"),
        (lambda x: (x * 1j).sum().backward(), RuntimeError, "one real number"),
        (lambda x: (x * 2).backward([1.0]), ValueError, r"\(1,\).*\(2,\)"),
        (lambda x: x.detach().sum().backward(), RuntimeError, "requires_grad=True"),
        (lambda x: grad(x.sum(), x.detach()), RuntimeError, "each input"),
        (lambda x: grad(x.sum(), [1.0]), TypeError, "inputs"),
        (lambda x: grad(x.sum(), x, [1.0, 2.0]), ValueError, "2 grad_outputs"),
    ],
)
def test_mistakes(call, error, message):
    x = leaf([1.0, 2.0])
    with pytest.raises(error, match=message):
        call(x)
    assert x.grad is None


def test_a_frozen_leaf_gets_nothing():
    x, w = leaf(2.0), leaf(3.0)
    y = x * w
    w.requires_grad = False
    y.backward()
    assert (x.grad.item(), w.grad) == (3, None)


def test_a_thawed_leaf_has_its_hooks_and_its_place_in_earlier_graphs():
    w = leaf(3.0)
    w.register_hook(lambda grad: -grad)
    y = 2 * w
    w.requires_grad_(False).requires_grad_(True)
    (y + 5 * w).backward()
    assert w.grad.item() == -7


def test_hooks_see_the_whole_gradient_and_run_in_order():
    x, seen = leaf([1.0, 2.0]), []
    h = x * 3
    h.register_hook(lambda g: seen.append(g.tolist()))
    h.register_hook(lambda g: g.clip(max=10))
    h.register_hook(lambda g: (g + 1).astype(gm.float32))
    h.retain_grad()
    (h * h + h).sum().backward()
    assert (seen, h.grad.tolist(), x.grad.tolist(), h.grad.dtype) == ([[7, 13]], [8, 11], [24, 33], x.dtype)


def test_a_hook_can_be_given_twice_and_removed_once():
    x = leaf(1.0)
    first, _ = x.register_hook(gm.square), x.register_hook(gm.square)
    assert grad(3 * x, x)[0].item() == 81
    first.remove()
    first.remove()
    assert grad(3 * x, x)[0].item() == 9


def test_a_hook_that_writes_changes_only_its_own_gradient():
    a, b = leaf([1.0]), leaf([1.0])
    a.register_hook(lambda g: g.__setitem__(0, 5))
    (a + b).backward()
    assert (a.grad.item(), b.grad.item()) == (5, 1)


def test_a_hook_is_differentiated():
    x = leaf(3.0)
    h = x * 1
    handle = h.register_hook(lambda g: g * g)
    (slope,) = grad(h * h, x, create_graph=True)
    handle.remove()
    assert (slope.item(), grad(slope, x)[0].item()) == (36, 24)


def test_a_failed_pass_changes_no_gradient_and_no_mode():
    early, late = leaf([1.0]), leaf([1.0])
    early.register_hook(lambda g: gm.ones(2))
    with pytest.raises(ValueError, match=r"hook.*\(1,\)"):
        (early * late).backward()
    assert early.grad is late.grad is None
    assert (late * 2).requires_grad


def test_retain_grad_follows_a_write():
    x = leaf([1.0, 2.0])
    h = x * 2
    h.retain_grad()
    h *= 3
    (h * h).sum().backward()
    assert h.grad.tolist() == [12, 24]


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("dtype", [gm.float16, gm.bfloat16], ids=str)
def test_16_bit_gradients_are_summed_in_float32(dtype, create_graph):
    count = 2560 if dtype == gm.float16 else 320  # sums in 16 bits stop at 2048 and 256
    for use in (
        lambda x: gm.stack([x] * count),
        lambda x: gm.stack([x[0] for _ in range(count)]),
        lambda x: x[np.zeros(count, int)],
        lambda x: x * gm.ones((count, 1), dtype),
    ):
        x = leaf([1.0], dtype)
        (g,) = grad(use(x).sum(), x, create_graph=create_graph)
        assert (g.dtype, g.item()) == (dtype, count)


def test_a_16_bit_maker_does_not_overflow_on_the_way():
    x = leaf([2**-10], gm.float16)
    (x * 131072.0).backward([2**-10])
    assert x.grad.item() == 128


def test_overlapping_slices():
    x = leaf(np.zeros(4))
    sum(x[i % 2 :].sum() for i in range(20)).backward()
    assert x.grad.tolist() == [10, 20, 20, 20]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("traced", [False, True])
def test_a_zero_gradient_contributes_zero_at_every_order(traced):
    def derivative(f):
        return gm.grad(lambda x: f(x).sum())

    def f(x):
        return gm.where(x > 1, gm.sqrt(x), 3 * x)

    x = gm.tensor([-9.0, 0.0, 4.0])
    for expected in ([3, 3, 1 / 4], [0, 0, -1 / 32], [0, 0, 3 / 256]):
        f = derivative(f)
        assert (gm.trace(f, x) if traced else f)(x).tolist() == expected


def test_a_masked_nan_does_not_spread_but_a_used_one_does():
    p, t = leaf([1.0, 1.0]), gm.tensor([math.nan, 3.0])
    assert grad(((p - t) ** 2)[~gm.isnan(t)].sum(), p)[0].tolist() == [0, -4]
    np.testing.assert_array_equal(grad(((p - t) ** 2).sum(), p)[0], [math.nan, -4])


COMPLEX_FUNCTIONS = {
    "holomorphic": lambda m, z, r: m.exp(z) * m.sin(z) / (z + 3) + z**3,
    "conjugate": lambda m, z, r: m.conj(z) * z * z * r,
    "parts": lambda m, z, r: z.real * z.imag * r + 1j * m.abs(z),
    "real result": lambda m, z, r: m.abs(z * r + 1j) ** 2,
    "matmul": lambda m, z, r: (z @ z.T)[0] * r * r,
}


@pytest.mark.parametrize("name", COMPLEX_FUNCTIONS)
def test_complex_gradients_are_pytorchs(name):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    z, weight, second_weight = rng.normal(size=(3, 2, 2)) + 1j * rng.normal(size=(3, 2, 2))
    r = rng.normal(size=2)

    def two_orders(m):
        inputs = [m.tensor(x, requires_grad=True) for x in (z, r)]
        loss = (COMPLEX_FUNCTIONS[name](m, *inputs) * m.tensor(weight)).real.sum()
        plain = m.autograd.grad(loss, inputs[0], retain_graph=True)
        first = m.autograd.grad(loss, inputs[0], create_graph=True)
        second = m.autograd.grad(first[0], inputs, m.tensor(second_weight), allow_unused=True)
        return [g.tolist() for g in (*plain, *first, *second) if g is not None]

    for ours, theirs in zip(two_orders(gm), two_orders(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_a_hook_sees_a_complex_gradient_as_users_do():
    z, seen = leaf(3 + 4j, gm.complex128), []
    z.register_hook(lambda g: seen.append(g.item()) or g * 1j)
    (abs(z) ** 2).backward()
    assert [*seen, z.grad.item()] == pytest.approx([6 + 8j, -8 + 6j])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "cuts",
    [
        [(0, 2), (2, 4)],
        [(0, 1), (1, 1), (1, 4)],
        [(2, 4), (0, 2)],
        [(1, 2), (2, 4)],
        [(0, 3), (2, 4)],
        [(0, -2), (-2, 4)],
        [(0, 2), (0, 2), (2, 4)],
    ],
)
def test_the_gradients_of_parts_land_in_their_places(cuts, axis):
    x, expected, total = gm.ones((4, 4), requires_grad=True), np.zeros((4, 4)), 0
    for weight, cut in enumerate(cuts, 1):
        key = (slice(None),) * axis + (slice(*cut),)
        expected[key] += weight
        total = total + (weight * x[key]).sum()
    total.backward()
    assert x.grad.tolist() == expected.tolist()
