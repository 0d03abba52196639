"""Ways to read outside state. Each case is a function that doubles, and a change that makes it give 5."""

import argparse
import collections
import dataclasses
import functools
import threading
import types
import weakref

import numpy as np

import gradmaker as gm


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
