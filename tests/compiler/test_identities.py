"""A compiled function's results are the same objects as the plain function's."""

from types import SimpleNamespace

import numpy as np
import pytest

import gradmaker as gm

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, gm.jit], ids=["plain", "compiled"])


@both_ways
def test_results_that_are_arguments_kept_tensors_or_each_other(wrap):
    kept = gm.ones(2)

    @wrap
    def f(x):
        y = x * 2
        return x, {"kept": kept, "y": y}, y

    for _ in range(4):
        x = gm.ones(2)
        same, named, y = f(x)
        assert same is x
        assert named["kept"] is kept
        assert named["y"] is y


@both_ways
def test_stored_tensors_keep_their_aliases(wrap):
    state = SimpleNamespace(last=None, a=None, b=None)

    @wrap
    def f(x):
        state.last = x
        state.a = state.b = x * 2
        return state.a

    for step in range(6):
        x = gm.full(2, float(step))
        y = f(x)
        x += 1
        y += 10
        assert state.last.tolist() == [step + 1] * 2
        assert state.a.tolist() == state.b.tolist() == [2 * step + 10] * 2


def test_a_constant_or_an_array_is_not_handed_out():
    f = gm.jit(lambda x: (gm.tensor([1.0, 2.0]), x))
    given = np.zeros(2, np.float32)
    for _ in range(3):
        constant, x = f(given)
        assert constant.tolist() == [1, 2]
        constant += 5
        given += 1
        assert x.tolist() == (given - 1).tolist()
