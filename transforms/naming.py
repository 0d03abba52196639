"""Finds what a function's author calls its tensors, so that its program can call them the same."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gradmaker.autograd import Program, Tensor
from gradmaker.transforms.arguments import is_module


def tensors_in(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    """The tensors in nested containers and modules, each with its dotted path from `name`."""
    if isinstance(value, Tensor):
        yield name, value
    elif is_module(value):
        yield from ((f"{name}.{key}", x) for key, x in value.named_parameters())
    elif isinstance(value, dict | list | tuple):
        keys = value if isinstance(value, dict) else getattr(value, "_fields", range(len(value)))
        for key, item in zip(keys, value.values() if isinstance(value, dict) else value):
            yield from tensors_in(f"{name}.{key}", item)


def tensor_names(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[int, str]:
    """By identity: the tensors among the arguments, and in the variables that the function mentions."""
    innermost = inspect.unwrap(function)
    known: dict[str, Any] = {"model": innermost} if is_module(innermost) else {}
    with suppress(TypeError, ValueError):  # not every callable has variables, or a signature
        outside = inspect.getclosurevars(innermost)
        mentioned = {**outside.globals, **outside.nonlocals}
        known |= {name: x for name, x in mentioned.items() if isinstance(x, Tensor) or is_module(x)}
    with suppress(TypeError, ValueError):
        signature = inspect.signature(function)
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            kind = signature.parameters[name].kind
            if kind is not inspect.Parameter.VAR_POSITIONAL:
                known |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    return {id(x): path for name, value in known.items() for path, x in tensors_in(name, value)}


def with_names(program: Program, arguments: Sequence[Any], names: Mapping[int, str]) -> Program:
    """`program`, with these names for the inputs that come from these tensors, or from their `.grad`."""
    assert program.boundary is not None
    found = dict(program.notes.names)
    for var, place in zip(program.inputs, program.boundary.reads):
        is_known = bool(arguments) or type(place.holder) is not int
        if is_known and (name := names.get(id(place.tensor(arguments)))) is not None:
            found[var] = name + ".grad" * (place.field == "grad")
    return replace(program, notes=program.notes._replace(names=found))
