"""The API reference as Markdown, from the objects that a user gets by each public name.

It looks at the running package: the source shows neither what loads on first use, nor how an `Op` is called.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from inspect import Parameter, Signature
from types import ModuleType
from typing import Any

import numpy as np

import gradmaker as gm
from gradmaker.autograd import Op
from gradmaker.nn.stateless import Stateless

WIDTH = 100
RETURNED = "returned"
"""The page for the classes that users are handed, and that have no public name."""


def public_modules() -> dict[str, dict[str, Any]]:
    """Each public module's members, by name."""
    for _, name, _ in pkgutil.walk_packages(gm.__path__, "gradmaker."):  # an op is registered on import
        importlib.import_module(name)
    found, waiting = {}, [("gm", gm)]
    for path, module in waiting:
        found[path] = _members(module)
        waiting += [(f"{path}.{name}", x) for name, x in found[path].items() if isinstance(x, ModuleType)]
    return dict(sorted(found.items()))


def _members(module: ModuleType) -> dict[str, Any]:
    names = {*getattr(module, "__all__", [name for name in dir(module) if not name.startswith("_")])}
    if not hasattr(module, "__path__"):  # `nn.utils.rnn` can be imported, though `nn.utils` is no package
        names |= {name for name in vars(module) if f"{module.__name__}.{name}" in sys.modules}
    return {name: getattr(module, name) for name in sorted(names, key=lambda name: (name.lower(), name))}


def is_ours(thing: Any) -> bool:
    return getattr(thing, "__module__", "").startswith("gradmaker")


def signature_of(thing: Any) -> Signature:
    """How it is called. An op takes its inputs by position, and its kernel's `xp` is not the caller's."""
    if not isinstance(thing, Op):
        return inspect.signature(thing)
    parameters = thing._parameters(thing.function)
    return Signature(
        [p.replace(kind=p.POSITIONAL_ONLY) if p.kind is p.POSITIONAL_OR_KEYWORD else p for p in parameters]
    )


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def _value(x: Any) -> _Text:
    if isinstance(x, np.dtype):
        return _Text(f"gm.{x}")
    return _Text(getattr(x, "__name__", "...") if repr(x).startswith("<") else repr(x))


def _type(annotation: Any) -> Any:
    annotation = getattr(annotation, "__forward_arg__", annotation)
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    if annotation is Parameter.empty or text in ("Any", "Array"):
        return Parameter.empty
    return _Text(re.sub(r"gradmaker\.[\w.]*\.", "", text))


def call_of(name: str, signature: Signature, bound: bool = False) -> str:
    """A signature as code, without `self` or the parameters that are only there to explain a mistake."""
    parameters = [
        p.replace(
            annotation=_type(p.annotation), default=p.empty if p.default is p.empty else _value(p.default)
        )
        for p in list(signature.parameters.values())[bound:]
        if not str(p).startswith(("*positional", "**unknown"))
    ]
    inside = str(Signature(parameters))[1:-1]
    result = str(Signature(return_annotation=_type(signature.return_annotation)))[2:]
    if len(name + inside + result) > WIDTH:
        for part in (*map(str, parameters), "*", "/"):
            inside = f"{inside},".replace(f", {part},", f",\n    {part},")[:-1]
        inside = f"\n    {inside},\n"
    return f"```python\n{name}({inside}){result}\n```"


def prose_of(doc: str | None) -> str:
    """A docstring as Markdown, with its examples fenced."""
    return re.sub(
        r"^>>> .*(?:\n.+)*", r"```pycon\n\g<0>\n```", inspect.cleandoc(doc or ""), flags=re.MULTILINE
    )


def _heading(level: int, path: str) -> str:
    label = path.rpartition(".")[2].replace("_", "&#95;")
    return f'{"#" * level} `{path}` {{ #{path} data-toc-label="{label}" }}'


class Reference:
    """Its `pages` have one entry for each public name, under an anchor of that name."""

    def __init__(self) -> None:
        self.modules = public_modules()
        self.returned: list[type] = []
        self.homes = {id(gm.Tensor): ("gm.Tensor", "gm.Tensor")}  # the page and anchor of each object
        for page, members in sorted(self.modules.items(), key=lambda item: "array_api" in item[0]):
            for name, member in members.items():
                if not isinstance(member, ModuleType):
                    self.homes.setdefault(id(member), (page, f"{page}.{name}"))

    @cached_property
    def pages(self) -> dict[str, str]:
        """The Markdown of each page, by its name."""
        pages = {path: self._module(path) for path in self.modules}
        pages = {"gm": pages.pop("gm"), "gm.Tensor": self._class("gm.Tensor", gm.Tensor, 1), **pages}
        pages[RETURNED] = self._returned()
        return {name: "\n\n".join(filter(None, parts)) + "\n" for name, parts in pages.items()}

    def _link(self, thing: Any, text: str | None = None) -> str:
        page, path = self.homes[id(thing)]
        return f"[`{text or path}`]({page}.md#{path})"

    def _module(self, path: str) -> Iterator[str]:
        members = self.modules[path]
        yield _heading(1, path)
        yield prose_of(importlib.import_module(path.replace("gm", "gradmaker", 1)).__doc__)
        if path == "gm":
            yield "In the examples, `gm` is `gradmaker`, `F` is `gradmaker.nn.functional` and `np` is NumPy."
        modules = [f"{path}.{name}" for name, x in members.items() if isinstance(x, ModuleType)]
        if modules:
            yield "Modules: " + ", ".join(f"[`{name}`]({name}.md)" for name in modules) + "."
        entries = {f"{path}.{name}": x for name, x in members.items() if not isinstance(x, ModuleType)}
        # The Array API's namespace repeats most of the others.
        repeated = [
            name
            for name, x in entries.items()
            if self.homes[id(x)][0] != path and ("array_api" in path or x is gm.Tensor)
        ]
        if repeated:
            links = [
                f"{self._link(entries.pop(name), name.rpartition('.')[2])}{{ #{name} }}" for name in repeated
            ]
            yield f"On other pages: {', '.join(links)}."
        if constants := [name for name, x in entries.items() if not callable(x)]:
            yield f"Constants and dtypes: {', '.join(f'`{name}`{{ #{name} }}' for name in constants)}."
        for name, x in entries.items():
            if isinstance(x, type):
                yield from self._class(name, x, 2)
            elif callable(x):
                yield from (_heading(2, name), call_of(name, signature_of(x)), prose_of(x.__doc__))
                yield self._result(x)

    def _class(self, path: str, cls: Any, level: int) -> Iterator[str]:
        yield _heading(level, path)
        if not is_ours(cls):
            yield f"This is `{cls.__module__}.{cls.__name__}`."
            return
        is_returned = cls in self.returned
        base = next((base for base in cls.__mro__[1:] if id(base) in self.homes), object)
        constructor = next((f for f in (cls.__init__, cls.__new__) if inspect.isfunction(f)), None)
        if constructor and not is_returned and cls is not gm.Tensor:
            yield call_of(
                path, signature_of(constructor).replace(return_annotation=Signature.empty), bound=True
            )
        yield prose_of(cls.__doc__)
        if is_returned and hasattr(cls, "__match_args__"):  # a named tuple or a dataclass
            yield f"Fields: {', '.join(f'`{name}`' for name in cls.__match_args__)}."
        if getattr(cls, "forward", None) is not getattr(base, "forward", None) and base is not object:
            yield from (f"It is a {self._link(base)}, and is called as:", self._forward(cls))
            yield prose_of(cls.forward.__doc__)
        elif base is not object:
            yield f"It is a {self._link(base)}."
        for name in sorted(vars(cls)) if is_returned else dir(cls):
            member = getattr(cls, name, None)
            function = member.fget if isinstance(member, property) else member
            if name.startswith("_") or not (inspect.isfunction(function) or inspect.ismethod(function)):
                continue
            is_inherited = hasattr(base, name) and (
                not member.__doc__ or member == getattr(base, name) or name == "forward"
            )
            is_for_engine = "Mode" in function.__annotations__.values() or not inspect.getdoc(member)
            if not (is_inherited or is_for_engine):
                yield _heading(level + 1, f"{path}.{name}")
                if function is member:
                    is_static = isinstance(inspect.getattr_static(cls, name), staticmethod | classmethod)
                    yield call_of(name, signature_of(member), bound=not is_static)
                yield from (prose_of(inspect.getdoc(member)), self._result(function))

    def _forward(self, cls: Any) -> str:
        """How a layer is called. One without parameters passes its inputs on to a function."""
        if cls.forward is not Stateless.forward:
            return call_of("layer", signature_of(cls.forward), bound=True)
        signature = signature_of(cls._function)
        inputs = [
            p for p in signature.parameters.values() if p.default is p.empty and p.name not in cls._keywords
        ]
        return call_of("layer", signature.replace(parameters=inputs))

    def _result(self, function: Any) -> str:
        """A link to the class of a function's result, if that has no public name."""
        function = inspect.unwrap(function.function if isinstance(function, Op) else function)
        annotation = getattr(function, "__annotations__", {}).get("return")
        if not (named := re.fullmatch(r"(?:list\[)?([A-Z]\w+)\]?(?: \| None)?", str(annotation))):
            return ""
        names = function.__globals__
        # A class that loads on first use is imported inside the function.
        for module in filter(lambda name: name.startswith("gradmaker."), function.__code__.co_names):
            names = vars(importlib.import_module(module)) | names
        cls = names.get(named[1])
        if not (isinstance(cls, type) and is_ours(cls)):
            return ""
        if id(cls) not in self.homes:
            self.homes[id(cls)] = RETURNED, cls.__name__
            self.returned.append(cls)
        return f"See {self._link(cls)}." if cls in self.returned else ""

    def _returned(self) -> Iterator[str]:
        yield "# Returned objects\n\nFunctions hand you these. You do not make them yourself."
        for cls in self.returned:  # which grows, as their methods return others
            yield from self._class(cls.__name__, cls, 2)
