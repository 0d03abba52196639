"""What is fused, how memory is planned, and generated kernels at sizes that reach their rarer paths."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.compiler import memory
from gradmaker.compiler.cpu import executable
from tests.compiler.random_programs import compiling_for, targets


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def plan_of(monkeypatch, function, *arrays):
    plans, original = [], executable.Plan
    monkeypatch.setattr(executable, "Plan", lambda *args: plans.append(original(*args)) or plans[-1])
    with compiling_for():
        gm.jit(function)(*arrays)
    return plans[0]


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda x: gm.tanh(x * 2 + 1) * gm.exp(x), 1),
        (lambda x: gm.sin(gm.exp(x).reshape(4, 10, 50) + 1).reshape(-1), 1),
        (lambda x: x[1:, ::2] + x[:-1, 1::2], 1),
        (lambda x: gm.roll(x, 1, 0) + gm.roll(x, -1, 1), 1),
        (F.softmax, 1),
        (lambda x: F.layer_norm(x, 50, x[0], x[1]), 1),
        (gm.value_and_grad(lambda x: (gm.sin(x) ** 2).sum()), 1),
        (lambda x: (gm.exp(x), gm.exp(x).sum(axis=0)), 1),
        (lambda x: F.relu(x @ x.T.clone() + 1), 3),
    ],
)
def test_kernel_counts(monkeypatch, function, kernels):
    plan = plan_of(monkeypatch, function, normal(40, 50))
    assert sum(len(one.job.cuts) for stage in plan.stages for one in stage) == kernels


def test_layers_run_sample_by_sample_in_memory_that_does_not_grow_with_the_batch(monkeypatch):
    def network(x, w):
        for _ in range(6):
            x = gm.tanh(x @ w)
        return x

    x = normal(1 << 16, 64)
    plan = plan_of(monkeypatch, network, x, normal(64, 64))
    assert len(plan.stages) == 1
    assert plan.shared_bytes + plan.thread_bytes < x.nbytes / 8


@pytest.mark.parametrize("inputs", [8, 200])
def test_so_do_their_gradients(monkeypatch, inputs):
    def loss(weights, x):
        return gm.square(gm.tanh(gm.tanh(x @ weights[0]) @ weights[1]) @ weights[2]).sum()

    weights, x = [normal(inputs, 64), normal(64, 32), normal(32, 16)], normal(1 << 16, inputs)
    plan = plan_of(monkeypatch, gm.grad(loss), weights, x)
    assert plan.shared_bytes + plan.thread_bytes < len(x) * 64 * 4 / 2


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 4), st.integers(0, 500)), max_size=25))
def test_buffers_alive_together_never_overlap(things):
    lives = {i: (first, first + length, size) for i, (first, length, size) in enumerate(things)}
    offsets, total = memory.plan(lives)
    assert all(offsets[i] % memory.ALIGNMENT == 0 and offsets[i] + lives[i][2] <= total for i in lives)
    for i, j in itertools.permutations(lives, 2):
        if lives[i][0] <= lives[j][0] <= lives[i][1]:
            assert offsets[i] + lives[i][2] <= offsets[j] or offsets[j] + lives[j][2] <= offsets[i]


def test_buffers_not_alive_together_share_memory():
    assert memory.plan({i: (i, i + 1, 64) for i in range(50)})[1] == 128


@pytest.mark.parametrize("target", targets(), ids=lambda target: target.cpu)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_products(target, dtype):
    sizes = [(301, 1103, 205), (5, 700, 1030), (1030, 700, 3), (7, 5000, 9), (1, 900, 333), (333, 900, 1)]
    pairs = [(normal(m, k, dtype=dtype), normal(k, n, dtype=dtype)) for m, k, n in sizes]
    operands = [(a, b, a.T.copy(), b.T.copy()) for a, b in pairs]
    with compiling_for(target):
        results = gm.jit(lambda operands: [(a @ b, at.T @ bt.T) for a, b, at, bt in operands])(operands)
    for (a, b), both in zip(pairs, results):
        for product in both:
            assert_allclose(product, a.astype(float) @ b, rtol=0, atol=a.shape[1] * 4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("target", targets()[:2])
@pytest.mark.parametrize(
    ("batch", "inputs", "outputs", "dtype"),
    [
        (7, 257, 301, np.float32),
        (45, 513, 830, np.float64),
        (3, 9, 8000, np.float32),
        (410, 1100, 900, np.float32),
    ],
)
def test_wide_layers_pack_their_weights_as_they_go(target, batch, inputs, outputs, dtype):
    def layer(x, w, grad):
        return x @ w.T, grad @ w, grad.T @ x

    arrays = [normal(*shape, dtype=dtype) for shape in ((batch, inputs), (outputs, inputs), (batch, outputs))]
    with compiling_for(target):
        compiled = gm.jit(layer)
        for found, expected in zip(compiled(*arrays), layer(*[x.astype(np.float64) for x in arrays])):
            assert_allclose(found, expected, atol=3000 * np.finfo(dtype).eps)
    assert not any("transpose" in name for name in compiled.kernels()) or batch < 8


@pytest.mark.parametrize("shape", [(300, 1000), (9, 70, 130), (3, 5, 33, 200), (140, 6, 150)])
def test_large_transposes(shape):
    x = normal(*shape)
    for axes in itertools.islice(itertools.permutations(range(x.ndim)), 1, None, 5 if x.ndim > 3 else 1):
        assert_array_equal(gm.jit(lambda x, axes=axes: x.transpose(axes))(x), x.transpose(axes))


@pytest.mark.parametrize(("shape", "axis"), [((20_000_003,), 0), ((2, 9_000_001), 1), ((9_000_001, 2), 0)])
def test_long_sums_keep_their_precision(shape, axis):
    total = gm.jit(lambda x: x.sum(axis=axis))(np.full(shape, 0.1, np.float32))
    assert_allclose(total, 0.1 * shape[axis], rtol=2e-5)


def test_rows_too_long_for_the_stack():
    x = normal(3, 50_021)
    expected = np.exp(x.astype(float))
    assert_allclose(gm.jit(F.softmax)(x), expected / expected.sum(-1, keepdims=True), rtol=2e-6)


def test_arithmetic_is_not_contracted():
    x = normal(100) * 1e30
    assert_array_equal(gm.jit(lambda x: x * 0.3 - gm.max(x * 0.3))(x), x * 0.3 - np.max(x * 0.3))


def test_an_unused_gather_costs_only_the_check_of_its_indices(monkeypatch):
    plan = plan_of(monkeypatch, lambda x, i: (gm.exp(x @ x.T)[i], x[0, 0])[1], normal(40, 50), np.arange(3))
    kernels = [cut.kernel for stage in plan.stages for one in stage for cut in one.job.cuts]
    assert {"exp", "gather"}.isdisjoint(task.op for kernel in kernels for task in kernel.tasks)
    assert "contract" not in {kernel.kind for kernel in kernels}


@pytest.mark.parametrize("shape", [(16, 300), (17, 5), (3, 7, 400), (15, 400), (531, 500), (40_000, 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_running_sums_add_in_numpys_order(shape, dtype):
    x = (100 * normal(*shape)).astype(dtype)
    wide = np.float64 if dtype is np.float32 and shape[-1] > 256 else dtype
    for function in (gm.jit(lambda x: gm.cumsum(x[..., ::-1], -1)), lambda x: gm.cumsum(x[..., ::-1], -1)):
        assert_array_equal(function(gm.tensor(x)), np.cumsum(x[..., ::-1], -1, wide).astype(dtype))


@pytest.mark.parametrize("target", targets(), ids=lambda target: target.cpu)
@pytest.mark.parametrize(
    ("width", "dtype"), [(2, np.float32), (3, np.float64), (3, np.float32), (4, np.int16)]
)
def test_short_rows_fill_vectors_along_the_loop_before(target, width, dtype):
    def pairs(p):
        d = p[:, None] - p[None]
        largest = (d * d).max(axis=-1, keepdims=True)
        return (
            d,
            d > 0,
            largest - d,
            d.sum(axis=0),
            d.sum(axis=1),
            (d * d).sum(axis=(0, 1)),
            p.reshape(-1)[::width],
        )

    p = np.random.default_rng(0).integers(-9, 9, (37, width)).astype(dtype)
    with compiling_for(target):
        for found, expected in zip(gm.jit(pairs)(p), pairs(p)):
            assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [gm.bool, gm.bfloat16, gm.float32, gm.float64, gm.complex64])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[..., ::2],
        lambda x: x[1:, None, 3::2, :5].swapaxes(0, 2),
        lambda x: x.reshape(-1, 70).T,
        lambda x: x[::-1, :, 1:3],
        lambda x: gm.broadcast_to(x[:, :1], x.shape),
    ],
)
def test_a_large_strided_input_arrives_whole(view, dtype):
    x = view(gm.tensor(np.random.default_rng(0).integers(-2, 99, (250, 140, 9))).astype(dtype))
    np.testing.assert_array_equal(gm.jit(gm.Tensor.clone)(x).numpy(), x.numpy(), strict=True)
