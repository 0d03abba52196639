"""A compiled function sees every change that the plain one would, and is not traced again without one."""

import argparse
import collections
import contextvars
import dataclasses
import functools
import random
import subprocess
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import gradmaker as gm

SCALE = 2
ONE = gm.tensor(1.0)


def helper(x):
    return x * SCALE


class Slotted:
    __slots__ = ("scale",)


class Settings:
    scale = 2

    @property
    def twice(self):
        return self.scale * 1

    def apply(self, x):
        return x * self.twice


def by_attribute(holder):
    holder.scale = 2
    return lambda x: x * holder.scale, lambda: setattr(holder, "scale", 5)


def by_item(container, key):
    return lambda x: x * container[key], lambda: container.__setitem__(key, 5)


def by_cell():
    scale = 2

    def change():
        nonlocal scale
        scale = 5

    return lambda x: x * scale, change


def by_reflection():
    holder, name = types.SimpleNamespace(hidden=2), "hidden"
    return lambda x: x * getattr(holder, name), lambda: setattr(holder, name, 5)


def by_reflection_on(holder, literal):
    name = "".join(["sca", "le"])
    function = (lambda x: x * getattr(holder, "scale", 1)) if literal else lambda x: x * getattr(holder, name)
    return function, by_attribute(holder)[1]


def by_computed_name(read):
    holder = types.SimpleNamespace()
    return lambda x: x * read(holder, "ale"), by_attribute(holder)[1]


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Renamer(Wrapper):
    def __getattr__(self, name):
        name = name.lower()
        return getattr(self.inner, name, None)


def by_message(catches):
    holder = types.SimpleNamespace()

    def fail():
        raise ValueError(holder.scale)

    def in_handler(x):
        try:
            fail()
        except ValueError as error:
            return x * error.args[0]

    class Catcher:
        def __enter__(self):
            return self

        def __exit__(self, _, error, __):
            self.found = error.args[0]
            return True

    def in_block(x):
        with Catcher() as catcher:
            fail()
        return x * catcher.found

    return in_handler if catches else in_block, by_attribute(holder)[1]


def by_attribute_among_many():
    holder = Settings()
    vars(holder).update((f"a{i}", i) for i in range(300))

    def change(scale=5):
        holder.scale = scale

    for _ in range(100):  # until the interpreter has specialised the assignment
        change(2)
    return lambda x: x * holder.scale, change


def by_view(view, read):
    options = {"scale": 2}
    seen = view(options)
    return lambda x: x * read(seen), lambda: options.update(scale=5)


def by_proxy():
    holder = Settings()
    proxy = weakref.proxy(holder)
    return lambda x: x * proxy.scale, by_attribute(holder)[1]


def by_comparison():
    kind = dataclasses.make_dataclass("Config", ["depth"], namespace={"__module__": __name__})
    config, default = kind(1), kind(1)
    return lambda x: x * (2 if config == default else 5), lambda: setattr(config, "depth", 2)


def by_constructor(named=True):
    scaled, change = by_cell()

    class Scaled:
        def __init__(self, x):
            self.value = scaled(x)

    kinds = [Scaled]
    return (lambda x: Scaled(x).value) if named else lambda x: kinds[0](x).value, change


def by_hook():
    weight = gm.tensor(1.0, requires_grad=True)
    hook, change = by_cell()
    weight.register_hook(hook)
    return lambda x: gm.autograd.grad(weight * x, [weight])[0], change


def by_shadowing():
    settings = Settings()
    return settings.apply, lambda: setattr(settings, "scale", 5)


def by_class():
    class Local(Settings):
        scale = 2

    settings = Local()
    return lambda x: settings.apply(x), lambda: setattr(Local, "scale", 5)


def by_class_that_inherited():
    class Local(Settings):
        pass

    return Local().apply, lambda: setattr(Local, "scale", 5)


def by_array(use):
    array = np.array([2.0], np.float32)
    return lambda x: use(x, array), lambda: array.fill(5)


def by_length(container, add):
    return lambda x: x * len(container), lambda: [add(container, i) for i in range(10, 13)]


def by_partial():
    options = {"scale": 2}
    return functools.partial(lambda options, x: x * options["scale"], options), lambda: options.update(
        scale=5
    )


def by_default_argument():
    options = {"scale": 2}
    return lambda x, options=options: x * options["scale"], lambda: options.update(scale=5)


def by_decorator():
    function, change = by_cell()
    return gm.no_grad(gm.jit(function)), change


def by_tensor(change):
    tensors = [gm.tensor([2.0])]
    return lambda x: x * tensors[0], lambda: change(tensors)


def by_module():
    class Scaled(gm.nn.Module):
        def forward(self, x):
            return x * self.scale

    model = gm.nn.Sequential(Scaled())
    return model, by_attribute(model[0])[1]


def by_source(source):
    space = {"__name__": "script", "scale": 2}
    return eval(source, space), lambda: space.update(scale=5, abs=lambda _: 5)


def by_order(kind, reorder):
    options = kind({2: None, 5: None})
    return lambda x: x * next(iter(options)), lambda: reorder(options)


def by_text(holder, show):
    return lambda x: x * (2 if "2" in show(holder) else 5), by_attribute(holder)[1]


def by_new_attribute(holder, replaces=False):
    def change():
        if replaces:
            del holder.other
        holder.scale = 5

    if replaces:
        holder.other = 0
    return lambda x: x * getattr(holder, "scale", 2), change


def by_pattern():
    holder = Record()

    def scaled(x):
        match holder:
            case Record(scale=by):
                return x * by

    return scaled, by_attribute(holder)[1]


@dataclasses.dataclass
class Record:
    scale: int = 2


class Shown:
    def __repr__(self):
        return "2" * (self.scale == 2)


TEMPLATE = "{0.scale}"

CASES = {
    "globals()": lambda: by_source("lambda x: x * globals()['sca' + 'le']"),
    "hidden builtin": lambda: by_source("lambda x: x * abs(2)"),
    "order of a dict": lambda: by_order(dict, lambda options: options.update({2: options.pop(2)})),
    "order of an OrderedDict": lambda: by_order(collections.OrderedDict, lambda x: x.move_to_end(2)),
    "order of a Counter": lambda: by_order(collections.Counter, lambda x: x.__setitem__(2, x.pop(2))),
    "repr of a dataclass": lambda: by_text(Record(), lambda x: repr(x)),
    "str of a namespace": lambda: by_text(types.SimpleNamespace(), lambda x: str(x)),
    "builtin repr": lambda: by_text(types.SimpleNamespace(), repr),
    "f-string": lambda: by_text(Shown(), lambda x: f"{x}"),
    "percent": lambda: by_text(argparse.Namespace(), lambda x: "%s %d" % (x, len("a"))),  # noqa: UP031
    "field of a format": lambda: by_text(Settings(), lambda x: TEMPLATE.format(x)),
    "pattern": by_pattern,
    "empty slot": lambda: by_new_attribute(Slotted()),
    "new attribute of a module": lambda: by_new_attribute(types.ModuleType("settings")),
    "new thread-local attribute": lambda: by_new_attribute(threading.local()),
    "attribute in place of another": lambda: by_new_attribute(types.SimpleNamespace(), replaces=True),
    "class attribute in place of another": lambda: by_new_attribute(type("Config", (), {}), replaces=True),
    "attribute": lambda: by_attribute(types.SimpleNamespace()),
    "slot": lambda: by_attribute(Slotted()),
    "module attribute": lambda: by_attribute(types.ModuleType("settings")),
    "function attribute": lambda: by_attribute(lambda: None),
    "dict": lambda: by_item({"scale": 2}, "scale"),
    "list": lambda: by_item([0, 2], 1),
    "deque": lambda: by_item(collections.deque([0, 2]), 1),
    "UserDict": lambda: by_item(collections.UserDict(scale=2), "scale"),
    "ChainMap": lambda: by_item(collections.ChainMap({"scale": 2}), "scale"),
    "cell": by_cell,
    "getattr": by_reflection,
    "getattr of a literal": lambda: by_reflection_on(types.SimpleNamespace(), literal=True),
    "getattr of a class": lambda: by_reflection_on(type("Config", (), {}), literal=False),
    "getattr of a module": lambda: by_reflection_on(types.ModuleType("settings"), literal=False),
    "getattr of a prefix": lambda: by_computed_name(lambda x, end: getattr(x, f"sc{end}")),
    "getattr of a suffix": lambda: by_computed_name(lambda x, end: getattr(x, f"{'sc'[:]}ale")),
    "getattr of a piece": lambda: by_computed_name(lambda x, end: getattr(x, f"_sc{end}"[1:])),
    "getattr after a module": lambda: by_computed_name(lambda x, end: getattr(gm and x, "sc" + end)),
    "wrapper": lambda: by_computed_name(lambda x, _: Wrapper(x).scale),
    "wrapper that renames": lambda: by_computed_name(lambda x, _: Renamer(x).SCALE),
    "wrapper called by name": lambda: by_computed_name(lambda x, end: Wrapper(x).__getattr__("sc" + end)),
    "error in a handler": lambda: by_message(catches=True),
    "error in a context manager": lambda: by_message(catches=False),
    "large dict": lambda: by_item(dict.fromkeys(range(300), 2), 299),
    "large Counter": lambda: by_item(collections.Counter(dict.fromkeys(range(300), 2)), 299),
    "attribute among many": by_attribute_among_many,
    "length of a defaultdict": lambda: by_length(collections.defaultdict(int, a=1, b=2), lambda x, i: x[i]),
    "read-only dict": lambda: by_view(types.MappingProxyType, lambda seen: seen["scale"]),
    "values of a dict": lambda: by_view(dict.values, sum),
    "hook": by_hook,
    "constructor": by_constructor,
    "constructor from a table": lambda: by_constructor(named=False),
    "thread-local attribute": lambda: by_attribute(threading.local()),
    "weak proxy": by_proxy,
    "comparison of dataclasses": by_comparison,
    "shadowed class attribute": by_shadowing,
    "class attribute": by_class,
    "inherited class attribute": by_class_that_inherited,
    "array": lambda: by_array(lambda x, array: x * array),
    "array through NumPy": lambda: by_array(lambda x, array: x * float(np.sum(array))),
    "length of a list": lambda: by_length([1, 2], list.append),
    "length of a set": lambda: by_length({1, 2}, set.add),
    "partial": by_partial,
    "default argument": by_default_argument,
    "decorators": by_decorator,
    "tensor written": lambda: by_tensor(lambda tensors: tensors[0].__setitem__(0, 5)),
    "tensor replaced": lambda: by_tensor(lambda tensors: tensors.__setitem__(0, gm.tensor([5.0]))),
    "submodule": by_module,
}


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
