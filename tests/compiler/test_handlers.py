"""A `try` inside a compiled function does what it does in the plain one, or the call names its line."""

import contextlib

import numpy as np
import pytest

import gradmaker as gm

TABLE = gm.tensor([1.0, 2.0])


def look_up(i):
    try:
        return TABLE[i]
    except IndexError:
        return TABLE.sum()


def look_up_quietly(i):
    with contextlib.suppress(IndexError):
        return TABLE[i]
    return TABLE.sum()


@pytest.mark.parametrize("function", [look_up, look_up_quietly])
@pytest.mark.parametrize("indices", [(0, 1, 5, 0), (5, 5, 1)])
def test_a_bad_index_reaches_the_handler(function, indices):
    compiled = gm.jit(function)
    assert [compiled(gm.tensor(i)).item() for i in indices] == [{0: 1, 1: 2, 5: 3}[i] for i in indices]
    traces = compiled.traces
    assert (compiled(gm.tensor(7)).item(), compiled.traces) == (3, traces)


def test_a_step_that_recovers_from_a_failed_factorisation_counts_and_moves_once():
    def run(wrap):
        w, state = gm.ones((), requires_grad=True), {"steps": 0}
        opt = gm.optim.SGD([w], lr=0.01, momentum=0.5)

        @wrap
        def step(a):
            state["steps"] += 1
            opt.zero_grad()
            try:
                factor = gm.linalg.cholesky(w * a)
            except np.linalg.LinAlgError:
                factor = gm.linalg.cholesky(w * a + 5 * gm.eye(2))
            factor.sum().backward()
            opt.step()

        for sign in [1] * 6 + [-1, 1, -1, 1]:
            step(sign * np.eye(2, dtype="float32"))
        return w.item(), state["steps"]

    assert run(gm.jit) == pytest.approx(run(lambda f: f))


def test_a_call_that_cannot_be_repeated_names_the_line():
    log = []
    compiled = gm.jit(lambda i: (log.append(1), look_up(i)))
    with pytest.raises(gm.TraceError, match=r"test_handlers.py:\d+: .*IndexError.*Put the `try` round"):
        compiled(gm.tensor(5))
    assert log == [1]


def test_a_try_round_the_call_or_beside_the_ops_changes_nothing():
    log = []

    @gm.jit
    def pick(i):
        try:
            log.append(1)
        except ValueError:
            log.clear()
        return TABLE[i]

    with pytest.raises(IndexError):
        pick(gm.tensor(5))


def test_the_function_cannot_hide_that_it_needs_a_value():
    def scaled(x):
        try:
            return x * x.item()
        except Exception:
            return x

    with pytest.raises(gm.TraceError, match=r"test_handlers.py:\d+: .item\(\) needs"):
        gm.jit(scaled)(gm.tensor(2.0))


def test_handlers_count_in_the_body_of_a_loop_too():
    def total(function):
        return gm.jit(lambda xs: gm.scan(lambda sum, x: (sum + function(x), None), gm.zeros(()), xs)[0])

    def number(x):
        try:
            return x.item()
        except RuntimeError:
            return 0

    compiled = total(look_up)
    assert [compiled(gm.tensor([0, i])).item() for i in (1, 1, 5)] == [3, 3, 4]
    with pytest.raises(gm.TraceError, match=r"test_handlers.py:\d+: .item\(\) needs"):
        total(number)(TABLE)
