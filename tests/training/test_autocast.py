"""`autocast` adds casts where the lists say, and nowhere else."""

import threading

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.training.autocasting import LOW, WIDE

LOW_TYPES = pytest.mark.parametrize("low", [gm.float16, gm.bfloat16])


def test_the_lists_name_real_ops():
    assert set(dir(gm.ops)) >= LOW | WIDE


@LOW_TYPES
@pytest.mark.parametrize("run", [lambda function: function, gm.jit])
def test_each_op_runs_in_the_type_of_its_list(low, run):
    def function(x):
        h, image = x @ x, x[None, None]
        narrow = h, F.linear(h, x, x[0]), F.conv2d(image, image, x[0, :1]), gm.einsum("ij,jk", x, h)
        narrow += F.scaled_dot_product_attention(x, h, x), F.relu(h), h * 2, F.gelu(h), h[0]
        wide = gm.exp(h), gm.log(h), h**2, h.sum(), h.mean(), F.softmax(h), F.layer_norm(h, 2), h + x
        wide += F.mse_loss(h, h), F.cross_entropy(h, gm.tensor([0, 1])), gm.linalg.vector_norm(h)
        others = x.astype(gm.float64) @ x, x.astype(gm.int32) @ x.astype(gm.int32), (x > 0).sum()
        return narrow, wide, others

    with gm.amp.autocast(low):
        narrow, wide, others = run(function)(gm.ones((2, 2)))
    assert [y.dtype for y in narrow] == [low] * len(narrow)
    assert [y.dtype for y in wide] == [gm.float32] * len(wide)
    assert [y.dtype for y in others] == [gm.float64, gm.int32, gm.int64]


def test_casts_are_added_only_where_the_dtype_changes():
    function = gm.amp.autocast(gm.float16)(lambda h, w: gm.exp(h @ w))
    program = gm.trace(function, gm.ones((1, 2), gm.float16), gm.ones(2))
    assert [op.name for op in program.ops] == ["cast", "matmul", "cast", "exp"]


@LOW_TYPES
def test_gradients_have_their_leaves_dtype_and_backward_is_not_cast(low):
    w, x = gm.full((2, 2), 0.5, requires_grad=True), gm.ones((1, 2))
    with gm.amp.autocast(low):
        inside = gm.grad(lambda w: gm.tanh(x @ w).sum())(w.detach())
        loss = gm.tanh(x @ w).sum()
    loss.backward()
    assert (w.grad.dtype, w.grad.tolist()) == (gm.float32, inside.tolist())
    np.testing.assert_allclose(w.grad.numpy(), 1 - np.tanh(1) ** 2, 0.02)


def test_a_weight_that_changes_is_cast_afresh():
    x, w = gm.ones(2), gm.ones(2)
    with gm.amp.autocast():
        first = x @ w
        w += 2
        assert (first.item(), (x @ w).item()) == (2, 6)


def test_a_compiled_function_follows_the_mode_of_each_call():
    product, x, cast = gm.jit(lambda x: x @ x), gm.ones(2), gm.amp.autocast()
    for _ in range(3):
        assert product(x).dtype == gm.float32
        with cast:
            assert product(x).dtype == gm.bfloat16
            with gm.amp.autocast(enabled=False):
                assert product(x).dtype == gm.float32
        with gm.amp.autocast(gm.float16):
            assert product(x).dtype == gm.float16
    assert product.traces == 3


@pytest.mark.parametrize(
    "transform",
    [
        gm.checkpoint,
        lambda f: gm.no_grad()(f),
        lambda f: lambda x: gm.vmap(f)(x[None]),
        lambda f: lambda x: gm.jvp(f, [x], [x])[1],
        lambda f: gm.jit(lambda x: gm.scan(lambda _, row: (None, f(row)), None, x[None])[1]),
    ],
)
def test_it_reaches_into_transforms(transform):
    with gm.amp.autocast():
        assert transform(lambda x: x @ x)(gm.ones(2, requires_grad=True)).dtype == gm.bfloat16


def test_ops_can_be_moved_between_the_lists():
    x = gm.ones(2)
    with gm.amp.autocast(low=[gm.tanh, "add"], wide=gm.ops.matmul, follow="sum"):
        assert [y.dtype for y in (gm.tanh(x), x + x, (x + x).sum())] == [gm.bfloat16] * 3
        assert (gm.tanh(x) @ x).dtype == gm.float32


def test_statistics_keep_their_precision():
    x = gm.tensor([[1.001, 2.003], [3.007, 5.009], [0.5, 0.25]])
    expected = gm.cov(x).tolist(), gm.linalg.lstsq(x, x[:, 0])[0].tolist()
    with gm.amp.autocast():
        assert (gm.cov(x).tolist(), gm.linalg.lstsq(x, x[:, 0])[0].tolist()) == expected


def test_other_threads_are_unaffected():
    found = []
    with gm.amp.autocast():
        thread = threading.Thread(target=lambda: found.append((gm.ones(2) @ gm.ones(2)).dtype))
        thread.start()
        thread.join()
    assert found == [gm.float32]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "cuda"}, "takes no device"),
        ({"device_type": "cpu"}, "takes no device"),
        ({"dtype": gm.float32}, "enabled=False"),
        ({"low": ["matmull"]}, "no op named 'matmull'"),
        ({"low": ["exp"], "follow": ["exp"]}, "only one"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gm.amp.autocast(**options)


@LOW_TYPES
def test_mixed_precision_training_tracks_float32(low):
    def losses(enabled):
        gm.random.seed(0)
        model = gm.nn.Sequential(gm.nn.Linear(8, 32), gm.nn.LayerNorm(32), gm.nn.GELU(), gm.nn.Linear(32, 4))
        x, y = gm.random.normal(size=(64, 8)), gm.random.integers(4, size=64)
        optimizer, scaler = gm.optim.AdamW(model.parameters(), 1e-2), gm.amp.GradScaler(enabled=enabled)

        @gm.jit
        def step():
            optimizer.zero_grad()
            with gm.amp.autocast(low, enabled):
                loss = F.cross_entropy(model(x), y)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            return loss

        return [step().item() for _ in range(30)]

    np.testing.assert_allclose(losses(True), losses(False), 0.05)


def test_a_product_saves_its_operands_in_16_bits():
    x = gm.ones((3, 3), requires_grad=True)
    with gm.amp.autocast(dtype=gm.bfloat16):
        product = x @ x
    assert [saved.dtype for saved in product.grad_fn.saved] == [gm.bfloat16] * 2
