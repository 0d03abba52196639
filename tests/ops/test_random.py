"""The generator, its distributions and dropout."""

import threading

import numpy as np
import pytest
import scipy.stats

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.ops import random, scripts

COUNT = 20_000
FLOATS = [gm.float16, gm.bfloat16, gm.float32, gm.float64]


def draws():
    return [
        gm.random.random(3),
        gm.random.normal(1, 2, (2, 2)),
        gm.random.integers(-5, 5, 4),
        gm.random.permutation(6),
        F.dropout(gm.ones(16)),
    ]


def listed(tensors):
    return [x.tolist() for x in tensors]


def test_a_seed_fixes_the_draws():
    runs = []
    for seed in (1, 2, 1):
        gm.random.seed(seed)
        runs.append(listed(draws()))
    assert runs[0] == runs[2] and all(a != b for a, b in zip(runs[0], runs[1]))


def test_the_bits_are_those_of_split_mix_64():
    gm.random.set_state(np.uint64(0))
    assert gm.random.random(dtype=gm.float64).item() == (0xE220A8397B1DCDAF >> 11) / 2**53


@pytest.mark.parametrize("shape", [(), (0, 3), (5, 13), (1 << 16,), (70_001,), (1 << 18,), (3, 100_001)])
@pytest.mark.parametrize("dtype", [gm.bfloat16, gm.float64])
def test_draws_of_any_size_are_the_next_bits(shape, dtype):
    for into in (None, random.fractions, random.inner_fractions):
        start = gm.random.get_state()
        bits = gm.ops.random_bits(start, shape=shape)
        drawn, wanted = random.draw_bits(shape, None, into, dtype), into(bits, dtype) if into else bits
        np.testing.assert_array_equal(drawn.numpy(), wanted.numpy(), strict=True)
        assert gm.random.get_state().item() == (start.item() + bits.size * random.STEP) % 2**64


@pytest.mark.parametrize("drawn", [0, 2**64 - 1000])
def test_small_draws_follow_on_from_block_to_block(drawn):
    start = np.array(drawn * random.STEP % 2**64, np.uint64)
    gm.random.set_state(start)
    pieces = [gm.random.random(size) for size in [256, 0, 1, 255, 257, 93] * 5]
    gm.random.set_state(start)
    assert gm.concat(pieces).tolist() == gm.random.random(sum(map(len, pieces))).tolist()


def test_a_write_to_a_draw_changes_no_other():
    gm.random.seed(1)
    first = gm.random.random(4)
    values, first[0] = first.tolist(), 9
    gm.random.seed(1)
    assert gm.random.random(4).tolist() == values


def test_new_sizes_share_a_few_scripts():
    written = scripts._maker_script.cache_info().misses
    for size in range(1000, 2000):
        gm.random.random(size)
    assert scripts._maker_script.cache_info().misses - written <= 5


def test_neighbouring_seeds_share_no_draws():
    seen = set()
    for seed in range(-2, 3):
        gm.random.seed(seed)
        seen.update(gm.random.random(100, gm.float64).tolist())
    assert len(seen) == 500


def test_a_state_can_be_gone_back_to():
    state = gm.random.get_state()
    first = listed(draws())
    for saved in (state, state.numpy(), state):
        gm.random.set_state(saved)
        assert listed(draws()) == first
    with pytest.raises(ValueError, match="get_state"):
        gm.random.set_state(gm.ones(2))


@pytest.mark.parametrize("build", [gm.trace, gm.jit])
def test_programs_draw_afresh_and_as_eager_does(build):
    function = build(draws)
    gm.random.seed(3)
    found = [function(), function(), draws()]
    gm.random.seed(3)
    for ours, eager in zip(found, [draws() for _ in range(3)]):
        for x, y in zip(ours, eager):
            np.testing.assert_allclose(x, y, rtol=0, atol=2e-6)


def test_tracing_draws_nothing():
    state = gm.random.get_state().item()
    gm.trace(draws)
    assert gm.random.get_state().item() == state


def test_threads_never_get_the_same_draws():
    seen = []

    def draw():
        seen.extend(gm.random.random(dtype=gm.float64).item() for _ in range(100))

    threads = [threading.Thread(target=draw) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(seen)) == 400


@pytest.mark.parametrize("dtype", [gm.float32, gm.float64], ids=str)
@pytest.mark.parametrize(
    ("name", "parameters", "distribution"),
    [
        ("random", (), scipy.stats.uniform()),
        ("uniform", (-2, 3), scipy.stats.uniform(-2, 5)),
        ("standard_normal", (), scipy.stats.norm()),
        ("normal", (4, 0.5), scipy.stats.norm(4, 0.5)),
    ],
)
def test_distributions(name, parameters, distribution, dtype):
    x = getattr(gm.random, name)(*parameters, size=COUNT, dtype=dtype).numpy()
    assert x.dtype == dtype and scipy.stats.kstest(x, distribution.cdf).pvalue > 0.01
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 3 / COUNT**0.5


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_random_never_gives_one(dtype):
    x = gm.random.random(COUNT, dtype)
    assert x.dtype == dtype and 0 <= x.min().item() < 0.01 and 0.99 < x.max().item() < 1


def test_integers_are_uniform():
    values, counts = np.unique(gm.random.integers(-3, 4, COUNT).numpy(), return_counts=True)
    assert values.tolist() == list(range(-3, 4)) and scipy.stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 2, "bool"),
        (-128, 128, "int8"),
        (0, 256, "uint8"),
        (2**64 - 2, 2**64, "uint64"),
        (2**63 - 2, 2**63 + 2, "uint64"),
        (-(2**63), 2 - 2**63, "int64"),
    ],
)
def test_integers_reach_both_ends_of_their_range(low, high, dtype):
    x = gm.random.integers(low, high, 4000, dtype)
    assert (x.dtype, x.min().item(), x.max().item()) == (np.dtype(dtype), low, high - 1)


@pytest.mark.parametrize(("low", "high"), [(0, 2**63 - 1), (-(2**63), 2**63), (-(2**47), 10**14)])
def test_integers_are_uniform_over_huge_ranges(low, high):
    x = gm.random.integers(low, high, COUNT).numpy()
    assert (
        scipy.stats.kstest(x.astype(float), scipy.stats.uniform(float(low), float(high - low)).cdf).pvalue
        > 0.01
    )
    assert abs((x % 2).mean() - 0.5) < 0.02


def test_permutations_are_uniform():
    orders = [tuple(gm.random.permutation(3).tolist()) for _ in range(600)]
    counts = [orders.count(order) for order in set(orders)]
    assert len(counts) == 6 and scipy.stats.chisquare(counts).pvalue > 0.01


def test_permutation_shuffles_rows():
    rows = gm.arange(20).reshape(10, 2)
    shuffled = gm.random.permutation(rows).tolist()
    assert shuffled != rows.tolist() == sorted(shuffled)


def test_sizes():
    assert gm.random.random().shape == gm.random.integers(3).shape == gm.random.normal().shape == ()
    assert gm.random.normal(size=(2, 0)).shape == (2, 0)
    assert gm.random.uniform([0, 1], [[2], [3], [4]]).shape == (3, 2)
    assert gm.random.normal([0, 100], 0, (3, 2)).tolist() == [[0, 100]] * 3


def test_gradients_flow_to_loc_and_scale():
    loc, scale = gm.tensor(1.0, requires_grad=True), gm.full(3, 2.0, requires_grad=True)
    x = gm.random.normal(loc, scale)
    x.sum().backward()
    assert loc.grad.item() == 3
    np.testing.assert_allclose(scale.grad, (x.numpy() - 1) / 2, atol=1e-6)


@pytest.mark.parametrize(
    ("draw", "kind"),
    [
        (lambda: gm.random.random(2, gm.int32), TypeError),
        (lambda: gm.random.random(2, 3), TypeError),
        (lambda: gm.random.random(-1), ValueError),
        (lambda: gm.random.normal(0, -1), ValueError),
        (lambda: gm.random.normal([0, 1], size=3), ValueError),
        (lambda: gm.random.integers(3 * 2**61), ValueError),
        (lambda: gm.random.integers(2, 2), ValueError),
        (lambda: gm.random.integers(300, dtype=gm.int8), ValueError),
        (lambda: gm.random.integers(3, dtype=gm.float16), TypeError),
        (lambda: F.dropout(gm.ones(2), 1.5), ValueError),
        (lambda: F.dropout(gm.ones(2), mode="other"), ValueError),
    ],
)
def test_a_refused_draw_leaves_the_state(draw, kind):
    state = gm.random.get_state().item()
    with pytest.raises(kind):
        draw()
    assert gm.random.get_state().item() == state


@pytest.mark.parametrize(
    ("mode", "kept", "evaluated"), [("upscale_in_train", 4, 3), ("downscale_in_infer", 3, 2.25)]
)
def test_dropout(mode, kept, evaluated):
    x = gm.full(COUNT, 3.0, requires_grad=True)
    out = F.dropout(x, 0.25, mode=mode)
    assert set(out.tolist()) == {0, kept}
    assert scipy.stats.binomtest((out == 0).sum().item(), COUNT, 0.25).pvalue > 0.01
    out.sum().backward()
    np.testing.assert_allclose(x.grad, out.numpy() / 3, rtol=1e-6)
    assert set(F.dropout(x, 0.25, training=False, mode=mode).tolist()) == {evaluated}


def test_dropout_of_nothing_and_of_everything(run):
    x = gm.tensor([1.0, gm.inf])
    assert run(lambda x: F.dropout(x, 0))(x).tolist() == [1, gm.inf]
    value, grad = run(gm.value_and_grad(lambda x: F.dropout(x, 1).sum()))(x)
    assert (value.item(), grad.tolist()) == (0, [0, 0])
