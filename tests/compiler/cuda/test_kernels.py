"""Each kind of generated kernel, at sizes that reach each of its forms."""

import itertools

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.autograd.program import Instruction
from gradmaker.compiler.body import Body, Step
from gradmaker.compiler.cuda import launches, loops
from gradmaker.compiler.cuda.plan import Launch
from gradmaker.compiler.cuda.products import Product
from tests.compiler.cuda.comparing import assert_agrees, compiled, normal


def calls(plan, kind):
    return [call for call in plan.calls if type(call.what) is kind]


def assert_identical(actual, expected):
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        ours, theirs = (x.astype(gm.float32) if x.dtype == gm.bfloat16 else x for x in (ours, theirs))
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), f"result {position}", strict=True)


def test_reductions_in_every_layout(cuda):
    shapes = [(700, 3), (3, 700), (33, 40), (2, 9001), (9001, 2), (600, 37), (1100, 70), (4, 600, 5)]

    def reductions(*tensors):
        return [y for x in tensors for axis in (0, -1) for y in [(x * x).sum(axis=axis)]] + [
            tensors[3].max(),
            tensors[-1].min(axis=1),
            tensors[-1].mean(axis=(0, 2)),
            tensors[4].astype(gm.int8).max(axis=0),
            (tensors[3] > 3.5).any(axis=1),
            tensors[2].astype(gm.float64).sum(axis=1),
        ]

    plan = assert_agrees(cuda, reductions, *[normal(*shape) for shape in shapes])
    assert len(compiled(cuda, lambda x: [x.sum()], normal(9001))[1].calls) == 2, "a long one has two stages"
    assert "atomic" not in plan.source


@pytest.mark.parametrize(("shape", "axis"), [((37, 100), 1), ((2, 5000), 1), ((3, 70, 9), 1)])
def test_softmax_is_one_kernel(shape, axis, cuda):
    assert len(assert_agrees(cuda, lambda x: [F.softmax(x, axis=axis)], normal(*shape)).calls) == 1


def test_a_norm_and_its_gradients(cuda):
    def gradients(x, weight, bias, grad):
        return list(gm.vjp(lambda *xs: F.layer_norm(xs[0], (50,), *xs[1:]), x, weight, bias)[1](grad))

    assert_agrees(cuda, gradients, normal(600, 50), normal(50), normal(50) + 1, normal(50, 600).T)


def test_transposes_go_through_tiles(cuda):
    tensors = normal(45, 70), normal(3, 33, 2, 17, dtype=gm.float64), normal(5, 70), normal(40, 20) + 1j
    plan = assert_agrees(cuda, lambda *xs: [gm.swapaxes(x, -1, x.ndim // 2 - 1) for x in xs], *tensors)
    assert plan.source.count("auto tile") == 2


def test_a_thread_takes_several_elements_of_a_large_array(cuda, monkeypatch):
    def function(x, index):
        return [gm.roll(x, 5, axis=1)[::-1] * x[0], gm.ops.scatter_add(x, index, shape=(45, 57))]

    monkeypatch.setattr(loops, "LARGE", 2000)
    monkeypatch.setattr(launches, "REACH", 0)
    plan = assert_agrees(cuda, function, normal(41, 57), gm.arange(41) % 7)
    assert max(call.what.blocks for call in plan.calls) == 3


def test_indices_have_64_bits_only_where_they_need_them():
    steps = (
        Step("load", "memory", gm.int8, True, source=0),
        Step("map", "copy", gm.int8, False, None, (0,), -1, 1),
    )
    for stride, size, type in [(1, 1 << 20, "i32"), (1, 1 << 32, "i64"), (1 << 12, 1 << 20, "i64")]:
        code = loops.elementwise(Body(steps, ((stride,), (1,)), ()), (size,), ())
        assert f"  {type} v1 = block;" in code.lines


def test_nothing_is_launched_for_no_elements(cuda):
    plan = assert_agrees(cuda, lambda x: [x * 2, x.sum(axis=0), x.T @ x], normal(0, 3))
    assert all(view.buffer.size for call in calls(plan, Launch) for view in call.views)


def test_equal_kernels_are_compiled_once(cuda):
    plan = assert_agrees(cuda, lambda x, y: [gm.exp(x) + 1, gm.exp(y) + 1], normal(9), normal(9) * 2)
    assert plan.source.count("expf") == 1


def test_small_independent_kernels_share_a_launch(cuda):
    def function(*tensors):
        return [y for x in tensors for y in (F.softmax(x, axis=-1), x.T + 1)]

    shapes = (3, 700), (40, 33), (3, 700), (2, 5), (40, 33)
    plan = assert_agrees(cuda, function, *[normal(*shape) * (i + 1) for i, shape in enumerate(shapes)])
    assert len(plan.calls) == 2


def test_a_launch_has_no_more_arguments_than_cuda_allows(cuda):
    plan = assert_agrees(cuda, lambda *xs: [-x for x in xs], *[normal(300) + i for i in range(260)])
    assert [len(call.views) for call in plan.calls] == [500, 20]


def test_temporaries_are_aligned_as_allocations_are(cuda):
    plan = assert_agrees(cuda, lambda x: [gm.tanh(x @ x) @ x.T], normal(45, 45) / 7)
    assert {plan.offset(view) % 256 for call in calls(plan, Product) for view in call.views} == {0}


@pytest.mark.parametrize("dtype", [gm.int8, gm.uint16, gm.int32, gm.int64, gm.uint64])
def test_integers_wrap_divide_and_shift_as_in_numpy(dtype, cuda):
    info = np.iinfo(dtype)
    edges = np.array([0, 1, 2, 7, 63, 65, info.max, info.min, info.max - 1], dtype)
    x, y = gm.tensor(np.concatenate([edges, -edges])[:, None]), gm.tensor(np.concatenate([edges, -edges]))

    def arithmetic(x, y):
        return [x + y, x - y, x * y, -x, abs(x), x // y, x % y, x << y, x >> y, ~x, x ** (y & 7), gm.sign(x)]

    with np.errstate(all="ignore"):
        assert_identical(compiled(cuda, arithmetic, x, y)[0], arithmetic(x, y))


@pytest.mark.parametrize("dtype", [gm.float32, gm.float64])
def test_exact_float_ops_give_numpys_bits(dtype, cuda):
    values = np.array(
        [0.0, -0.0, 1e-40, 0.1, -2.5, 3, 65520, 1 + 2**-11, 3e38, np.inf, -np.inf, np.nan], dtype
    )
    x, y = gm.tensor(values[:, None]), gm.tensor(values)

    def arithmetic(x, y):
        casts = [y.astype(to) for to in (gm.float16, gm.bfloat16, gm.bool, gm.float32)]
        exact = [
            x * y + x,
            x / y,
            x // y,
            x % y,
            gm.maximum(x, y),
            gm.minimum(x, np.nan),
            gm.sqrt(y),
            gm.round(y),
        ]
        return [*casts, *exact, gm.signbit(y[:-1]), gm.isinf(y), x < y, y[:7].astype(gm.int32)]

    with np.errstate(all="ignore"):
        assert_identical(compiled(cuda, arithmetic, x, y)[0], arithmetic(x, y))


@pytest.mark.parametrize("dtype", [gm.float16, gm.float64, gm.int8])
def test_clip_is_generated_and_gives_numpys_values(dtype, cuda):
    values = np.array([-3, 0, 1, 7, *([] if dtype == gm.int8 else [np.inf, -np.inf, np.nan])], dtype)
    x, low, high = values[:, None, None], values[:, None], values
    found, plan = compiled(
        cuda, lambda *xs: [gm.clip(gm.clip(*xs), None, 5)], *map(gm.tensor, (x, low, high))
    )
    assert_identical(found, [gm.tensor(np.clip(np.clip(x, low, high), None, 5))])
    assert len(calls(plan, Launch)) == len(plan.calls)


@np.errstate(all="ignore")
def test_every_float16_survives_float32(cuda):
    x = gm.tensor(np.arange(1 << 16, dtype=np.uint16).view(np.float16))
    assert_identical(
        compiled(cuda, lambda x: [x.astype(gm.float32), x * 1.5], x)[0], [x.astype(gm.float32), x * 1.5]
    )


def test_scatters_add_repeated_indices(cuda):
    def scattered(index, *tensors):
        return [gm.ops.scatter_add(x, index, shape=(5, 3)) for x in tensors]

    dtypes = gm.float32, gm.float64, gm.bfloat16, gm.int64, gm.uint32, gm.int8
    index = gm.tensor(np.arange(400) % 7 - 3)
    plan = assert_agrees(cuda, scattered, index, *[(abs(normal(400, 3)) * 4 // 1).astype(x) for x in dtypes])
    assert len(calls(plan, Instruction)) == 1, "only int8 has no atomic addition"


def test_products_in_every_layout_go_to_cublas(cuda):
    def products(x, y):
        lefts, rights = [x[0], x[0].T[:, ::-1], x[1, 1:, 3:]], [y[0], y[1].T]
        plain = [a @ b[: a.shape[1]] for a, b in itertools.product(lefts, rights)]
        mixed = gm.einsum("bik,kbj->jbi", x, gm.swapaxes(y, 0, 1)), gm.einsum("bki,bkj->ij", x, y)
        return [*plain, *mixed, x @ y, x.mT @ y[0], gm.broadcast_to(x[0, :, :1], (50, 50)) @ y[0]]

    for dtype in gm.float32, gm.float64:
        plan = assert_agrees(
            cuda, products, normal(3, 50, 50, dtype=dtype), normal(3, 50, 50, dtype=dtype) / 4
        )
        assert len(calls(plan, Product)) == 11


def test_small_thin_and_integer_products_are_fused(cuda):
    def products(x, y):
        return [x[:8, :8] @ y[:8, :8], x @ y[:, :2], x[:50].astype(gm.int32) @ y[:, :9].astype(gm.int32)]

    assert not calls(assert_agrees(cuda, products, normal(300, 200), normal(200, 300)), Product)


@pytest.mark.parametrize("dtype", [gm.float32, gm.float16, gm.bfloat16])
def test_a_convolution_multiplies_in_its_own_dtype(dtype, cuda):
    def with_gradients(x, weight, grad):
        out, pull = gm.vjp(lambda x, weight: F.conv2d(x, weight, padding=1), x, weight)
        return [out, *pull(grad)]

    tensors = [normal(*shape, dtype=dtype) for shape in [(3, 6, 12, 13), (8, 6, 3, 3), (3, 8, 12, 13)]]
    products = calls(assert_agrees(cuda, with_gradients, *tensors), Product)
    assert [call.views[0].buffer.dtype for call in products] == [dtype] * 3
