"""A compiled function sees every change that the plain one would, and is not traced again without one."""

import collections
import contextvars
import dataclasses
import functools
import random
import subprocess
import sys
import types

import numpy as np
import pytest

import gradmaker as gm
from tests.compiler.changes import CASES, Settings, Wrapper

SCALE = 2
ONE = gm.tensor(1.0)


def helper(x):
    return x * SCALE


@pytest.mark.parametrize("case", CASES)
def test_a_change_is_seen(case):
    function, change = CASES[case]()
    compiled = gm.jit(function)
    assert [compiled(ONE).item(), compiled(ONE).item(), compiled.traces] == [2, 2, 1]
    change()
    assert compiled(ONE).item() == 5


@pytest.mark.parametrize("case", CASES)
def test_a_change_straight_after_the_first_call_is_seen(case):
    function, change = CASES[case]()
    compiled = gm.jit(function)
    compiled(ONE), change()
    assert compiled(ONE).item() == 5


def test_values_that_are_made_again_or_come_back():
    state = types.SimpleNamespace(sign="+1", rest=["0"] * 3)
    compiled = gm.jit(lambda x: x * int(state.sign) + int(state.rest[1]))
    for sign, rest in [(1, 10)] * 4 + [(-1, 10), (1, 10), (1, 20)] * 3:
        state.sign, state.rest[1] = f"{sign:+}", str(rest)  # new objects each time
        assert compiled(ONE).item() == sign + rest
    assert compiled.traces == 3


def test_names_that_cannot_be_read_cause_no_trace():
    state = Settings()
    state.history, state.function, state.layer0 = [], "abs", gm.nn.ReLU()

    def step(x, i=0):
        if x.ndim:
            raise ValueError(f"after {len(state.history)} steps")
        name = Wrapper(state).function
        return getattr(gm, name)(getattr(state, f"layer{i}")(x))

    compiled, exposing = gm.jit(step), gm.jit(lambda x: x * len(vars(state)))
    for _ in range(3):
        state.history += compiled(ONE).item(), exposing(ONE).item()
    assert (state.history, compiled.traces) == ([1, 3] * 3, 1)
    assert "because it uses vars" in exposing.reason


def test_a_global_that_a_helper_reads(monkeypatch):
    compiled = gm.jit(lambda x: helper(x))
    assert compiled(ONE).item() == 2
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 5)
    assert compiled(ONE).item() == 5
    assert "SCALE" in compiled.reason


@pytest.mark.parametrize(
    "read",
    [
        lambda: eval("SCALE"),
        lambda: sys.modules[__name__].SCALE,
        lambda: __import__(__name__, fromlist="_").SCALE,
        lambda: helper.__globals__["SCALE"],
    ],
)
def test_a_name_that_is_looked_up(read, monkeypatch):
    compiled = gm.jit(lambda x: x * read())
    assert compiled(ONE).item() == 2
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 5)
    assert compiled(ONE).item() == 5


@pytest.mark.parametrize("line", ["from . import options", "from .options import options"])
def test_a_relative_import_inside_the_function(line, tmp_path, monkeypatch):
    package = tmp_path / tmp_path.name
    package.mkdir()
    (package / "options.py").write_text("import sys\noptions, scale, calls = sys.modules[__name__], 2, 0")
    (package / "__init__.py").write_text(
        f"def scaled(x):\n {line}\n options.calls += 1\n return x * options.scale"
    )
    monkeypatch.syspath_prepend(tmp_path)
    compiled = gm.jit(__import__(package.name).scaled)
    assert [compiled(ONE).item() for _ in range(5)] == [2] * 5
    options = sys.modules[package.name].options
    options.scale = 5
    assert (compiled(ONE).item(), options.calls) == (5, 6)


def test_a_setting_of_an_installed_package(monkeypatch):
    monkeypatch.setattr(pytest, "scale", 2, raising=False)
    compiled = gm.jit(lambda x: x * pytest.scale)
    assert compiled(ONE).item() == 2
    pytest.scale = 5
    assert compiled(ONE).item() == 5


def test_the_type_of_a_number_that_changes():
    compiled = gm.jit(lambda x, n: x * n if type(n) is int else x - n)
    assert [compiled(ONE, n).item() for n in range(6)] == list(range(6))


@pytest.mark.parametrize("generator", [random, np.random, random.Random(), np.random.RandomState()])
def test_a_call_that_leaves_a_generator_as_it_found_it(generator):
    def draws(wrap):
        draw = wrap(lambda: (generator.seed(0), gm.tensor(generator.random()))[1])
        return [(draw().item(), draw().item(), generator.random()) for _ in range(3)]

    assert draws(gm.jit) == draws(lambda f: f)


@pytest.mark.parametrize("start", [lambda: np.random.seed(0), functools.partial(np.random.seed, 0)])
def test_a_call_that_seeds_numpy(start):
    draw, expected = gm.jit(lambda: (start(), ONE + 1)[1]), np.random.RandomState(0).random()
    for _ in range(3):
        draw(), draw()
        assert np.random.random() == expected


def test_a_variable_called_seed_is_no_generator():
    seed = gm.ones(2)
    compiled = gm.jit(lambda x: np.sin(x) * seed)
    for _ in range(3):
        compiled(ONE), random.random(), np.random.random()
    assert compiled.traces == 1


def test_the_message_of_an_error_causes_no_trace():
    state = dataclasses.make_dataclass("State", ["history"], namespace={"__module__": __name__})([])

    @gm.jit
    def checked(x, n):
        if not isinstance(n, int | str) or state is None:
            raise TypeError(f"{state} got {n!r}, of {type(n)}")
        return x * n

    for n in range(10):
        state.history.append(checked(ONE, n).item())
    assert (state.history, checked.traces) == (list(range(10)), 3)


def test_the_default_dtype():
    compiled = gm.jit(lambda: gm.ones(1))
    assert compiled().dtype == gm.float32
    gm.set_default_dtype(gm.float64)
    try:
        assert compiled().dtype == gm.float64
    finally:
        gm.set_default_dtype(gm.float32)


def test_a_module_that_was_converted():
    layer = gm.nn.Linear(1, 1).requires_grad_(False)
    compiled = gm.jit(layer)
    assert compiled(gm.ones(1)).dtype == gm.float32
    layer.to(gm.float64)
    assert compiled(gm.ones(1)).dtype == gm.float64


def test_what_the_function_never_names_causes_no_trace():
    class Trainer(gm.nn.Module):
        def __init__(self):
            self.scale, self.history, self.seen = 2.0, [], 0

        def forward(self, x):
            return x * self.scale

        def fit(self, step):
            self.history.append(step(ONE).item())
            self.seen += 1
            self.scale = float("2")  # another object, of the same value

    trainer = Trainer()
    step = gm.jit(trainer)
    for _ in range(3):
        trainer.fit(step)
    assert (trainer.history, step.traces) == ([2, 2, 2], 1)


@pytest.mark.parametrize(
    "draw",
    [
        np.random.default_rng(0).random,
        np.random.RandomState(0).rand,
        random.Random(0).random,
        lambda: np.random.rand(),
        lambda: random.random(),
        lambda: np.random.default_rng().random(),
        lambda: np.random.RandomState().rand(),
        lambda: random.Random().random(),
        iter([0.1, 0.2, 0.3]).__next__,
    ],
)
def test_host_draws_are_fresh(draw):
    compiled = gm.jit(lambda x: x * draw())
    assert len({compiled(ONE).item() for _ in range(3)}) == 3


def test_side_effects_happen_on_every_call_and_it_says_so_once():
    losses = []
    compiled = gm.jit(lambda x: losses.append(x * 2))
    with pytest.warns(UserWarning, match="side effect") as caught:
        for i in range(45):
            compiled(gm.tensor(float(i)))
    assert [loss.item() for loss in losses] == list(range(0, 90, 2))
    assert len(caught) == 1


def test_a_side_effect_is_repeated_after_a_reset():
    state = {"calls": 0}
    compiled = gm.jit(lambda: state.update(calls=state["calls"] + 1))
    for _ in range(2):
        state["calls"] = 0
        compiled()
        assert state["calls"] == 1


def test_state_made_on_the_first_call():
    cache = {}

    @gm.jit
    def total(x):
        if "sum" not in cache:
            cache["sum"] = gm.zeros(1)
        cache["sum"] += x
        return cache["sum"] * 1

    assert [total(ONE).item() for _ in range(4)] == [1, 2, 3, 4]
    assert total.traces == 2


def test_a_tensor_made_inside_starts_afresh():
    @gm.jit
    def total(x):
        made = gm.tensor([1.0])
        made += x
        return made

    assert [total(ONE).item() for _ in range(3)] == [2, 2, 2]


def test_a_counter_named_like_a_method_and_a_literal_getattr_cause_no_trace():
    weight = gm.tensor(0.0, requires_grad=True)
    trainer = types.SimpleNamespace(step=0, optimizer=gm.optim.SGD([weight], lr=1))

    @gm.jit
    def train():
        trainer.optimizer.zero_grad()
        (weight * getattr(trainer, "scale", 2)).backward()
        trainer.optimizer.step()

    for trainer.step in range(3):
        train()
    assert (weight.item(), train.traces) == (-6, 1)


def test_freezing_and_thawing_between_calls_causes_no_trace():
    weight = gm.tensor(1.0)
    compiled = gm.jit(lambda: (2 * weight).backward())
    for _ in range(4):
        weight.requires_grad_(True)
        compiled()
        weight.requires_grad_(False)
        weight.grad = None
    weight.requires_grad_(True).register_hook(lambda grad: -grad)
    compiled()
    assert (weight.grad.item(), compiled.traces) == (-2, 2)


def test_a_rate_that_the_function_changes_after_the_step():
    weight = gm.tensor(0.0, requires_grad=True)
    optimizer = gm.optim.SGD([weight], lr=1)

    @gm.jit
    def train():
        optimizer.zero_grad()
        optimizer.step(weight.backward)
        optimizer.param_groups[0]["lr"] /= 2
        return weight.detach()

    assert [train().item() for _ in range(3)] == [-1, -1.5, -1.75]


@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache])
def test_a_tensor_that_a_cached_helper_makes(cache):
    ramp = cache(lambda n: gm.arange(n) * 2)
    compiled = gm.jit(lambda x: x * ramp(3))
    assert [compiled(ONE).tolist() for _ in range(3)] == [[0, 2, 4]] * 3
    assert (ramp(3).tolist(), compiled.traces) == ([0, 2, 4], 2)


def test_a_script_under_a_profiler_that_first_uses_numpys_generator_in_a_trace(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy as np, gradmaker as gm\n"
        "draw = gm.jit(lambda: gm.ones(()) * np.random.rand())\n"
        "scaled = gm.jit(lambda: gm.ones(()) * scale)\n"
        "print(len({draw().item() for _ in range(3)}))\n"
        "for scale in (2, 5): print(scaled().item())\n"
    )
    command = [sys.executable, "-m", "cProfile", "-o", tmp_path / "profile", script]
    assert subprocess.check_output(command, text=True, cwd=tmp_path).split() == ["3", "2.0", "5.0"]


@pytest.mark.parametrize("slots", [False, True])
def test_a_field_of_a_dataclass_that_is_not_read_causes_no_trace(slots):
    @dataclasses.dataclass(slots=slots)
    class State:
        scale: int = 2
        epoch: int = 0

    state = State()
    compiled = gm.jit(lambda x: x * state.scale)
    assert [compiled(ONE).item() for state.epoch in range(3)] == [2, 2, 2]
    assert compiled.traces == 1


def test_a_reloaded_function_or_class_and_a_context_variable():
    def scale(x, by=2):
        return x * by

    two, three = (type("Sized", (), {"size": size}) for size in (2, 3))
    thing, variable = two(), contextvars.ContextVar("variable", default=1)
    f = gm.jit(lambda x: scale(x) * thing.size * variable.get() * getattr(scale, "more", 1))
    changes = [
        (lambda: None, 4),
        (lambda: setattr(scale, "__defaults__", (5,)), 10),
        (lambda: setattr(scale, "__code__", (lambda x, by: x + by).__code__), 12),
        (lambda: setattr(thing, "__class__", three), 18),
        (lambda: variable.set(2), 36),
        (lambda: setattr(scale, "more", -1), -36),
    ]
    for change, expected in changes:
        change()
        assert [f(gm.ones(())).item() for _ in range(3)] == [expected] * 3


def test_a_deque_whose_new_item_has_the_address_or_the_value_of_the_old():
    window = collections.deque()
    f = gm.jit(lambda: gm.tensor(window[0][0]))
    for value in (1, 2, 2.0, 3):
        window.clear()
        window.append((value, value))
        assert repr(f().item()) == repr(value)


def test_a_replaced_maker_is_noticed():
    op = gm.autograd.primitive(gm.ops.families.floating, name="twice")(lambda xp, x: 2 * x)
    op.grad_maker(lambda grad: 3 * grad)
    slopes, x = gm.jit(lambda x: (gm.grad(op)(x), gm.grad(gm.exp)(x))), gm.zeros(())
    assert [[y.item() for y in slopes(x)] for _ in range(2)] == [[3, 1]] * 2
    op.grad_maker(lambda grad: 2 * grad)
    assert [y.item() for y in slopes(x)] == [2, 1]
    original = gm.exp.maker.function
    try:
        gm.exp.grad_maker(lambda grad: -grad)
        assert [y.item() for y in slopes(x)] == [2, -1]
    finally:
        gm.exp.grad_maker(original)
        del gm.autograd.registry["twice"]
