"""Numbers, arrays and tensors that change from call to call give eager's results, and soon stop tracing."""

import gc
import math
import warnings
import weakref
from collections import defaultdict
from collections.abc import Iterable
from types import SimpleNamespace

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.autograd.tree import flatten

X = np.linspace(-1, 1, 24, dtype="float32").reshape(12, 2)


def compare(scenario, settles=True):
    """`scenario(transform)` gives a function and `call(i)`."""
    results = []
    for transform in (lambda function: function, gm.jit):
        gm.random.seed(0)
        function, call = scenario(transform)
        results.append([])
        with warnings.catch_warnings():
            warnings.simplefilter("error" if settles else "ignore")
            for i in range(36):
                if i == 20:
                    halfway = getattr(function, "traces", 0), getattr(function, "compiles", 0)
                results[-1] += [x.detach() if isinstance(x, gm.Tensor) else x for x in flatten(call(i))[0]]
    for eager, compiled in zip(*results, strict=True):
        assert type(eager) is type(compiled)
        np.testing.assert_allclose(np.asarray(compiled), np.asarray(eager), 2e-5, 1e-6, strict=True)
    assert function.compiles == halfway[1]
    assert (function.traces == halfway[0]) == settles


USES = {
    "arithmetic": lambda x, n: x * (n / 7) - 2**-n + gm.sin(n),
    "an exponent": lambda x, n: abs(x) ** (n / 10),
    "integers": lambda x, n: gm.arange(3) + n % 5,
    "warm-up": lambda x, n: x * min(1.0, n / 10),
    "a branch": lambda x, n: x + n if n % 4 == 0 else x - 1,
    "numpy": lambda x, n: x * np.exp(-n / 10),
    "a tensor": lambda x, n: x * gm.tensor(n / 3) + gm.tensor(n, gm.float32),
    "an index": lambda x, n: x[n % 12 - 6] + x[..., None, n % 2].sum(),
    "a slice": lambda x, n: x[n % 9 : n % 9 + 3, ::-1],
    "a result": lambda x, n: (x, n + 1, n / 2),
    "a gradient": lambda x, n: gm.grad(lambda x: (x**2 * n).sum())(x),
    "a loop": lambda x, n: gm.scan(lambda c, x: (c * 0.5 + x * n, None), x[0], x)[0],
    "the only result": lambda x, n: n / 2,
    "rounding": lambda x, n: x * math.floor(n / 3) + math.ceil(n / 4),
    "a point to differentiate at": lambda x, n: gm.grad(gm.sin)(n / 3),
    "a first carry": lambda x, n: gm.scan(lambda c, x: (c + x, None), n / 3, x[0].astype(gm.float64))[0],
    "no sequence": lambda x, n: x + (1 if isinstance(n, Iterable) or hasattr(n, "__len__") else n),
    "a bound": lambda x, n: gm.where(x > n / 50, x, n).clip(-1, n),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("way", ["argument", "attribute", "counter"])
def test_a_step_count(use, way):
    def scenario(transform):
        state, x = SimpleNamespace(n=0), gm.tensor(X)

        def counting(x):
            state.n += 1
            return USES[use](x, state.n)

        if way == "argument":
            return (f := transform(USES[use])), lambda i: f(x, i)
        if way == "attribute":
            return (f := transform(lambda x: USES[use](x, state.n))), lambda i: (
                setattr(state, "n", i),
                f(x),
            )[1]
        return (f := transform(counting)), lambda i: (f(x), state.n)

    compare(scenario)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x * math.cos(n / 5),
        lambda x, n: x * n if type(n) is int else x.astype(gm.float64),
        lambda x, n: F.dropout(x, 1 / (n + 2)),
        lambda x, n: (x.astype(gm.float16) * 2.0**-10 * (100_000.0 + 999 * n)).astype(gm.float32),
    ],
)
def test_what_cannot_be_followed_is_traced_each_time_and_not_compiled(function):
    compare(lambda transform: (f := transform(function), lambda i: f(gm.tensor(X), i)), settles=False)


def test_a_learning_rate_set_inside():
    def scenario(transform):
        w = gm.ones(2, requires_grad=True)
        optimizer = gm.optim.Adam([w])

        @transform
        def step(t):
            optimizer.param_groups[0]["lr"] = 0.1 / (1 + t)
            optimizer.zero_grad()
            (w**2).sum().backward()
            optimizer.step()

        return step, lambda i: (step(i), w.clone(), optimizer.param_groups[0]["lr"])[1:]

    compare(scenario)


def test_scaled_gradients_that_add_up_over_a_count_of_steps():
    def scenario(transform):
        w, scaler = gm.ones(2, requires_grad=True), gm.amp.GradScaler()
        optimizer = gm.optim.SGD([w], lr=0.01)

        @transform
        def step(i):
            scaler.scale((w**2).sum()).backward()
            if i % 3 == 2:
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()

        return step, lambda i: (step(i), w.clone())[1]

    compare(scenario)


@pytest.mark.parametrize("rows", [12, 50_000])
@pytest.mark.parametrize("change", ["overwritten", "rebound", "tensor"])
def test_captured_data(change, rows):
    def scenario(transform):
        data = {"x": np.ones((rows, 2), "float32")}

        @transform
        def function(w):
            x = data["x"]
            return (x @ w)[:3], w * x[:2].mean(), (x[1:4] * 2 + w) / len(x)

        def call(i):
            if change == "overwritten":
                data["x"][:12] = X * i
            else:
                data["x"] = (gm.tensor if change == "tensor" else np.array)(np.resize(X * i, (rows, 2)))
            return function(gm.ones(2))

        return function, call

    compare(scenario)


def test_a_large_array_that_cannot_be_followed_is_compared():
    def scenario(transform):
        table = np.arange(100_000.0)

        def call(i):
            table[0] = min(i, 5)
            return function(gm.ones(2))

        return (function := transform(lambda x: x * np.asarray(table).tolist()[0])), call

    compare(scenario)


def test_an_error_that_the_function_catches():
    @gm.jit
    def mean(total, count):
        try:
            return total * (1 / count)
        except ZeroDivisionError:
            return total * 0

    assert [mean(gm.tensor(4.0), count).item() for count in (1, 0, 2, 4, 0)] == [4, 0, 2, 1, 0]


def test_a_count_moves_on_when_the_function_raises():
    state = SimpleNamespace(n=0)

    @gm.jit
    def count():
        state.n += 1
        if state.n == 5:
            raise ValueError("five")
        return gm.tensor(state.n)

    assert [count().item() for _ in range(4)] == [1, 2, 3, 4]
    with pytest.raises(ValueError, match="five"):
        count()
    assert count().item() == 6


def test_counts_and_flags_that_move_at_different_rates():
    def scenario(transform):
        counts, model = defaultdict(int), gm.nn.Dropout(0.5)

        @transform
        def step(x):
            model.train()
            counts["steps"] += 1
            if counts["steps"] % 3 == 0:
                counts["updates"] += 1
            return model(x) * counts["updates"]

        return step, lambda i: (model.train(i % 2 == 0).training, step(gm.tensor(X)), dict(counts))

    compare(scenario)


def test_a_changing_item_that_the_function_removes():
    items = {}
    take = gm.jit(lambda: gm.tensor(items.pop("n") if items["n"] > 5 else items["n"]))
    for items["n"] in range(7):
        last = take()
    assert (last.item(), items) == (6, {})


def test_the_state_of_holders_that_were_replaced_is_let_go():
    holders, totals = [None], []

    @gm.jit
    def add():
        holders[0].total = holders[0].total + 1

    for i in range(7):
        holders[0] = SimpleNamespace(total=gm.tensor(i))
        add(), add()
        assert holders[0].total.item() == i + 2
        totals.append(weakref.ref(holders[0].total))
    gc.collect()
    assert totals[1]() is None


def test_a_function_reports_its_traces_and_compiles():
    double = gm.jit(lambda x: 2.0625 * x)
    for n in (1001, 1001, 1003):
        double(gm.ones(n))
    assert (double.traces, double.compiles) == (2, 2)
    assert double.reasons == {"its arguments had a new shape, dtype or value": 2}


@pytest.mark.parametrize("way", ["argument", "attribute"])
def test_the_reason_names_the_line_that_needs_a_number(way):
    def scaled(x, n):
        x = x * len(range(n // 100)) + (1 if n % 2 else 2)
        return x * math.cos(n)

    state = SimpleNamespace(n=0)
    compiled = gm.jit(scaled if way == "argument" else lambda x, _: scaled(x, state.n))
    for state.n in range(9):
        compiled(gm.ones(()), state.n if way == "argument" else None)
    assert f"test_varying.py:{scaled.__code__.co_firstlineno + 2}; use NumPy's" in compiled.reason


@pytest.mark.parametrize(("make", "name"), [(lambda i: f"{i}.png", "str"), (lambda i: lambda: i, "function")])
def test_the_reason_names_an_argument_that_is_new_each_time(make, name):
    double = gm.jit(lambda batch: 2 * batch["x"])
    for i in range(3):
        double({"x": gm.ones(2), "index": i, "extra": make(i), "split": "train"})
    assert double.reasons[f"an argument was a new {name}; pass the same one, or leave it out"] == 2


def test_the_reason_names_the_variable():
    scale, seen = "1", []
    compiled = gm.jit(lambda x: x * int(scale) + len(seen))
    compiled(gm.ones(()))
    scale = "2"
    assert (compiled(gm.ones(())).item(), compiled.reason) == (2, "the value of 'scale' changed")
    seen.append(0)
    assert (compiled(gm.ones(())).item(), compiled.reason) == (3, "'seen' grew, shrank or changed its order")


def test_a_trace_that_is_too_long_points_to_scan(monkeypatch):
    monkeypatch.setattr("gradmaker.autograd.tracer.MOST_OPS", 50)
    with pytest.raises(gm.TraceError, match=r"test_varying\.py.*more than 50 ops.*gm\.scan"):
        gm.jit(lambda x: sum(x for _ in range(10**9)))(gm.ones(1))


def test_a_settled_counter_still_notices_every_other_change():
    settings = {"scale": 2}

    def plain(x, n, shift=0):
        return (x + n if n < 50 else x - n) * settings["scale"] + shift

    compiled, x = gm.jit(plain), gm.arange(3)
    changes = [(x, 2.5, 1), (x, 60, 1), (x, 7, 2), (x, 7), (x, True, 1), (x[:2], 8, 1)]
    for change in changes:
        for args in (*((x, n, 1) for n in range(6)), change):
            np.testing.assert_array_equal(compiled(*args).numpy(), plain(*args).numpy(), strict=True)
        settings["scale"] = 5 - settings["scale"]
