"""Products of bfloat16 factors, which some processors take two terms at a time."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradmaker as gm
from gradmaker.compiler import products
from gradmaker.compiler.cpu import machine
from tests.compiler.random_programs import compiling_for

needs_pairs = pytest.mark.skipif("avx512bf16" not in machine.host().features, reason="needs AVX512-BF16")
SPECS = ("ik,kj->ij", "ik,jk->ji", "ki,kj->ij", "bik,bjk->bij", "bik,kj->jbi", "ikl,jlk->ij", "ik,k->i")


def whole_numbers(rng, shape):
    """With these, a float32 sum is exact in any order."""
    return gm.tensor(rng.integers(-8, 9, shape), gm.bfloat16)


def moved(r, shape):
    """A shape to store, and the function that gives an operand of `shape` from it."""
    return r.choice(
        [
            (shape, lambda x: x),
            (shape[::-1], gm.transpose),
            (shape, gm.flip),
            ((*shape[:-1], 3 * shape[-1]), lambda x: x[..., 1::3]),
            ((*shape[:-1], 1), lambda x: gm.broadcast_to(x, shape)),
            (shape, lambda x: gm.full(shape, 3, gm.bfloat16)),
        ]
    )


@needs_pairs
@pytest.mark.parametrize("seed", range(40))
def test_any_layout_gives_the_exact_sum(seed, monkeypatch):
    monkeypatch.setattr(products, "FEWEST_FOR_PAIRS", 3)
    r, rng = random.Random(seed), np.random.default_rng(seed)
    spec = r.choice(SPECS)
    lengths = {a: r.choice((2, 3, 4, 6, 16, 34, 70, 130)) for a in "ijk"} | {a: r.randint(1, 4) for a in "bl"}
    *parts, out = (tuple(map(lengths.get, part)) for part in spec.replace("->", ",").split(","))
    shapes, moves = zip(*(moved(r, shape) for shape in parts))

    def with_gradients(x, y, seed):
        product, pull = gm.vjp(lambda x, y: gm.ops.contract(x, y, spec=spec), moves[0](x), moves[1](y))
        return product, *pull(seed)

    inputs = [whole_numbers(rng, shape) for shape in (*shapes, out)]
    with compiling_for(cores=r.choice((None, 2, 3))):
        for found, expected in zip(gm.jit(with_gradients)(*inputs), with_gradients(*inputs), strict=True):
            assert_array_equal(found.numpy(), expected.numpy(), strict=True)


@needs_pairs
def test_all_three_products_of_a_layer_under_autocast_take_pairs():
    layer = gm.nn.Linear(48, 80)

    @gm.jit
    def step(x):
        with gm.amp.autocast(gm.bfloat16):
            loss = gm.tanh(layer(x)).sum()
        return gm.autograd.grad(loss, [x, layer.weight])

    step(gm.ones((64, 48), requires_grad=True))
    assert "dpbf16ps" in step.kernels().code()
    assert sum(name.startswith("pair") for name in step.kernels()) == 6


@pytest.mark.parametrize("dtype", [gm.bfloat16, gm.float16])
@pytest.mark.parametrize("terms", [300, 301])
def test_a_large_eager_product_is_rounded_once(dtype, terms):
    rng = np.random.default_rng(0)
    x, y, seed = (rng.integers(-8, 9, shape) for shape in ((250, terms), (terms, 70), (250, 70)))
    out, pull = gm.vjp(gm.matmul, gm.tensor(x, dtype), gm.tensor(y, dtype))
    for found, exact in zip((out, *pull(gm.tensor(seed, dtype))), (x @ y, seed @ y.T, x.T @ seed)):
        assert_array_equal(found.numpy(), exact.astype(np.float32).astype(dtype), strict=True)


@pytest.mark.parametrize("shape", [(4, 4), (5, 37), (130, 67)])
def test_a_transposed_copy_of_16_bits(shape):
    x = gm.arange(shape[0] * shape[1]).astype(gm.int16).reshape(shape)
    assert_array_equal(gm.jit(lambda x: x.T)(x).numpy(), x.numpy().T)
