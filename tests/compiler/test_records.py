"""Dataclasses and their like, as arguments and results of a compiled function."""

import dataclasses
import enum
import types

import numpy as np
import pytest

import gradmaker as gm

SCALE = [2]


@dataclasses.dataclass
class Batch:
    x: object
    weight: object = 1


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: object
    weight: object = 1


class Plain:
    def __init__(self, x, weight=1):
        self.x, self.weight = x, weight

    @property
    def scaled(self):
        return self.x * SCALE[0]


KINDS = [Batch, Frozen, Plain, types.SimpleNamespace]


def number(i):
    return gm.tensor([float(i)])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("data", [number, lambda i: np.full(1, i, "float32")])
def test_new_records_reuse_a_trace(kind, data):
    f = gm.jit(lambda batch: gm.ones(1) * batch.x * batch.weight * isinstance(batch, kind))
    assert [f(kind(x=data(i), weight=i / 2)).item() for i in range(30)] == [i * i / 2 for i in range(30)]
    assert f.traces <= 8


@pytest.mark.parametrize("kind", KINDS)
def test_each_call_gives_a_new_record(kind):
    f = gm.jit(lambda x, n: [kind(x=kind(x=x + 1, weight=x), weight=n + 1)])
    given = list(map(number, range(8)))
    results = [f(x, n)[0] for n, x in enumerate(given)]
    assert [(type(y), y.x.x.item(), y.weight) for y in results] == [(kind, i + 1, i + 1) for i in range(8)]
    assert all(y.x.weight is x for x, y in zip(given, results)) and f.traces == 3


def test_a_state_that_is_fed_back_and_nested():
    f = gm.jit(lambda state: dataclasses.replace(state, x=Frozen(state.x.x * 2), weight=state.weight + 1))
    state = Batch(Frozen(number(1)), 0)
    for _ in range(20):
        state = f(state)
    assert (state.x.x.item(), state.weight) == (2**20, 20) and f.traces <= 9


def test_what_the_class_reads_is_guarded(monkeypatch):
    f = gm.jit(lambda batch: batch.scaled)
    assert [f(Plain(number(i))).item() for i in range(6)] == [0, 2, 4, 6, 8, 10]
    monkeypatch.setitem(globals(), "SCALE", [5])
    assert f(Plain(number(1))).item() == 5


def test_records_that_the_function_changes_are_changed():
    @gm.jit
    def advance(state):
        state.x, state.weight = state.x * 2, state.weight + 1

    states = [Batch(number(i)) for i in range(6)]
    for state in states * 3:
        advance(state)
    assert [(state.x.item(), state.weight) for state in states] == [(8 * i, 4) for i in range(6)]


def test_objects_that_come_again_are_left_whole():
    f = gm.jit(lambda run: run.x * 2)
    for run in [Plain(number(i), []) for i in range(5)]:
        for _ in range(4):
            run.weight.append(f(run).item())
        assert run.weight == [2 * run.x.item()] * 4
    assert f.traces == 5


def test_a_change_to_one_that_was_taken_apart_is_refused():
    f = gm.jit(lambda batch, clears: clears and setattr(batch, "x", None))
    for i in range(4):
        f(Batch(number(i)), False)
    with pytest.raises(
        gm.TraceError, match=r"test_records.py:\d+: the function changes a list, dict or record"
    ):
        f(Batch(number(1)), True)


def test_identity_still_counts():
    special = Batch(number(1))
    f = gm.jit(lambda a, b: a.x * (5 if a is special else 3 if a is b else 2))
    g = gm.jit(f.__wrapped__)
    for compiled in [f, g] * 5:
        assert compiled(Batch(number(1)), Batch(number(1))).item() == 2
    twice = Batch(number(1))
    assert (f(special, Batch(number(1))).item(), g(twice, twice).item()) == (5, 3)


def test_results_that_last_are_the_objects_themselves():
    kept, phase = Batch(number(1)), enum.Enum("Phase", "train test", module=__name__)
    f = gm.jit(lambda x: (x + 1, kept, phase.test))
    assert all(f(number(i))[1:] == (kept, phase.test) and f(number(i))[1] is kept for i in range(3))
    assert f.traces == 1


def test_a_result_with_a_cycle():
    def linked(x):
        node = Plain(x + 1)
        node.weight = node
        return node

    f = gm.jit(linked)
    assert [(y.x.item(), y.weight is y) for y in map(f, map(number, range(2)))] == [(1, True), (2, True)]


def test_gradients_and_writes_reach_the_tensors_in_a_record():
    @gm.jit
    def step(batch):
        (batch.x * batch.weight).sum().backward()
        batch.weight[...] = -1

    for i in range(6):
        batch = Batch(number(1).requires_grad_(), number(i))
        step(batch)
        assert (batch.x.grad.item(), batch.weight.item()) == (i, -1)
