"""The names that a piece of Python code mentions, read from its bytecode."""

from __future__ import annotations

import dis
import functools
import re
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import NamedTuple

SHOWS, CATCHES, ASKS_TYPE, LOOKS_UP = "__repr__", "except", "type()", "eval()"
"""Names for what code does: it turns an object into text, catches errors, asks for a value's exact type, or
finds variables or modules by names that it computes."""

_LOOKUPS = {"__import__", "import_module", "f_globals", "f_locals", "__globals__"}
_ENDS_STATEMENT = ("POP_", "JUMP_", "STORE_", "RETURN_", "FOR_ITER", "YIELD_")
_ANY = ".*"


class Mentions(NamedTuple):
    """Names in some code and in the functions nested in it."""

    used: set[str]  # globals
    names: set[str]  # those, and the attributes that it reads or writes
    methods: set[str]  # what it may call: `opt.step()` does not read a counter `self.step`
    imports: set[str]  # with the dots of a relative one
    patterns: set[str]  # regular expressions for the names that it computes, as in `getattr(x, f"layer{i}")`
    exposed: set[str]  # globals of which it may read any attribute, as in `getattr(F, name)`


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType, in_errors: bool = False) -> Mentions:
    """What `code` mentions, even `in_errors` that it raises. `getattr(x, "name")` counts as `x.name`."""
    found = Mentions(set(), set(), set(code.co_freevars), set(), set(), set())
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    is_message = False  # the text of an error has no bearing on a call that succeeds
    for i, step in reversed(list(enumerate(steps))):
        is_message = step.opname == "RAISE_VARARGS" or (
            is_message and not step.opname.startswith(_ENDS_STATEMENT)
        )
        if not is_message:
            found.names.update(_implied(steps, i, code))
        if step.opcode not in dis.hasname or (is_message and not in_errors):
            continue
        if step.opname == "IMPORT_NAME":
            found.imports.add("." * steps[i - 2].argval + step.argval)
        elif step.opname.endswith(("_GLOBAL", "_NAME")):
            found.used.add(step.argval)
        if step.argval in ("getattr", "hasattr"):
            holder, pattern = _reflected(steps[i + 1 :], _forwarded(code, steps))
            if pattern is None:  # whoever asks the wrapper for an attribute has named it
                continue
            if pattern.isidentifier():
                found.names.add(pattern)
            elif pattern.replace(_ANY, ""):
                found.patterns.add(pattern)
            elif holder:
                found.exposed.add(holder)
            else:
                found.names.add(step.argval)
        elif step.argval == "__getattr__" != code.co_name:
            found.names.add("getattr")
        elif step.opname == "LOAD_METHOD" or "NULL|self" in step.argrepr:  # before Python 3.12, and since
            found.methods.add(step.argval)
        else:
            found.names.add(step.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for ours, theirs in zip(found, mentions(inner, in_errors)):
                ours.update(theirs)
    return found


def _implied(steps: Sequence[dis.Instruction], i: int, code: CodeType) -> Iterator[str]:
    """The names that a step stands for without naming them."""
    step, name = steps[i], steps[i].argval if steps[i].opcode in dis.hasname else None
    is_global = step.opname == "LOAD_GLOBAL"
    if step.opname == "LOAD_CONST" and type(step.argval) is str:
        yield from in_template(step.argval)
    elif step.opname == "MATCH_CLASS":
        yield from ["getattr"] if step.arg else steps[i - 1].argval
    elif step.opname in ("FORMAT_SIMPLE", "CONVERT_VALUE") or (
        step.opname == "FORMAT_VALUE" and step.arg != 4  # a format, and no conversion, as in `{loss:.3f}`
    ):
        yield SHOWS
    elif step.opname == "PUSH_EXC_INFO" or name == "suppress":
        yield from [CATCHES] * (steps[i + 1].opname != "WITH_EXCEPT_START")
    elif name in _LOOKUPS or (name == "modules" and steps[i - 1].argval == "sys"):
        yield LOOKS_UP
    elif is_global and ("NULL" in step.argrepr or "isinstance" not in code.co_names):
        if name in ("str", "repr", "ascii", "format"):
            yield SHOWS
        elif name == "type" and "NULL" in step.argrepr:
            is_self = steps[i + 1].argval == "self" and "CALL" in steps[i + 2].opname
            yield from [ASKS_TYPE] * (not is_self)


def in_template(text: str) -> list[str]:
    """The names that `text.format(...)` or `text % ...` could read."""
    fields = re.findall(r"\{([\w.\[\]]{0,200})([!:}])", text) if "{" in text else []
    names = [name for field, _ in fields for name in re.findall(r"\.(\w+)", field)]
    shows = any(end != ":" for _, end in fields) or re.search(r"%(\(\w*\))?[-\d.]{0,9}[sra]", text)
    return names + [SHOWS] * bool(shows)


def _forwarded(code: CodeType, steps: Sequence[dis.Instruction]) -> str | None:
    """The argument of a `__getattr__` method, if the code leaves it as it is."""
    name = code.co_varnames[1] if code.co_name == "__getattr__" and code.co_argcount == 2 else None
    is_changed = name and any("STORE_FAST" in x.opname and name in x.argrepr.split(", ") for x in steps)
    return None if is_changed else name


def _reflected(steps: Sequence[dis.Instruction], forwarded: str | None) -> tuple[str | None, str | None]:
    """For the steps after `getattr`: the global that the object is or lies in, and a pattern for the name.

    There is no pattern if the name is the local variable `forwarded`.
    """
    stack: list[tuple[str | None, str]] = []
    is_forwarded = False
    for step in steps:
        kind, count = step.opname, step.arg or 0
        if kind in ("PRECALL", "CALL") and count == len(stack) > 1:
            return stack[0][0], None if is_forwarded else stack[1][1]
        if kind == "LOAD_CONST":
            stack.append((None, re.escape(step.argval) if type(step.argval) is str else _ANY))
        elif "NULL" in step.argrepr or kind.count("LOAD") > 1:  # an inner call, or two loads in one
            break
        elif kind.startswith(("LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF")):
            stack.append((step.argval if kind == "LOAD_GLOBAL" else None, _ANY))
        elif stack and (kind in ("LOAD_ATTR", "FORMAT_SIMPLE") or (kind == "FORMAT_VALUE" and count < 4)):
            stack[-1] = stack[-1][0] if kind == "LOAD_ATTR" else None, _ANY
        elif kind == "BINARY_SUBSCR" and len(stack) > 1:
            stack[-2:] = [(None, _ANY)]
        elif kind == "BUILD_STRING" and 0 < count <= len(stack):
            stack[-count:] = [(None, "".join(pattern for _, pattern in stack[-count:]))]
        else:
            break
        if len(stack) <= 2:
            is_forwarded = kind.startswith("LOAD_FAST") and step.argval == forwarded
    return None, _ANY
