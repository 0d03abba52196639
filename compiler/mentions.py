"""The names that a piece of Python code mentions, read from its bytecode."""

from __future__ import annotations

import dis
import functools
from collections.abc import Sequence
from types import CodeType
from typing import NamedTuple


class Mentions(NamedTuple):
    """Names in some code and in the functions nested in it."""

    used: set[str]  # globals and modules
    names: set[str]  # those, and the attributes that it reads or writes
    methods: set[str]  # what it may call: `opt.step()` does not read a counter `self.step`


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    """What `code` mentions. `getattr(x, "name")` counts as `x.name`."""
    found = Mentions(set(), set(), set(code.co_freevars))
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for i, step in enumerate(steps):
        if step.opcode not in dis.hasname:
            continue
        if step.opname.endswith(("_GLOBAL", "_NAME")):
            found.used.add(step.argval)
        if step.argval in ("getattr", "hasattr"):
            found.names.add(_literal_name(steps[i + 1 :]) or step.argval)
        elif step.opname == "LOAD_METHOD" or "NULL|self" in step.argrepr:  # before Python 3.12, and since
            found.methods.add(step.argval)
        else:
            found.names.add(step.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for ours, theirs in zip(found, mentions(inner)):
                ours.update(theirs)
    return found


def _literal_name(steps: Sequence[dis.Instruction]) -> str | None:
    """The second argument, if these steps load simple arguments for a call and that one is a string."""
    arguments = []
    for step in steps:
        if not step.opname.startswith("LOAD_") or type(step.argval) is tuple:
            break
        if step.opname != "LOAD_ATTR":
            arguments.append(step)
    is_call = step.opname in ("PRECALL", "CALL") and step.arg == len(arguments) > 1
    return str(arguments[1].argval) if is_call and arguments[1].opname == "LOAD_CONST" else None
