"""Cures for slips that Python would otherwise report in its own words, which name no cure."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable
from opcode import opmap
from types import CodeType, FrameType
from typing import Any, NoReturn, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_UNPACK_PAIR = bytes([opmap["UNPACK_SEQUENCE"], 2])
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_MAY_TAKE_APART = {opmap.get(name) for name in ("UNPACK_SEQUENCE", *_CONSTANTS)}
_ONLY_VALUES = (
    "max, min, sort and median give only the values: for the indices, use gm.argmax(x, axis), gm.argmin or "
    "gm.argsort"
)


def refuse_none() -> NoReturn:
    """Raise for an operand that is None."""
    raise TypeError(
        "None is an unsupported operand. If it is a function's result, add the missing `return`. If it is a "
        ".grad, call backward() first, and before that retain_grad() unless the tensor is a leaf"
    )


def refuse_as_pair(shape: tuple[int, ...], caller: FrameType | None) -> None:
    """Raise if `caller` is running `a, b = tensor`, which cannot work for this shape."""
    if shape and shape[0] != 2 and caller and caller.f_code.co_code.startswith(_UNPACK_PAIR, caller.f_lasti):
        raise ValueError(f"a tensor of shape {shape} cannot be unpacked into two names. {_ONLY_VALUES}")


def refuse_values_and_indices(name: str) -> None:
    """Raise if the function that calls this is used as PyTorch's, which gives values and indices.

    With a first axis of length 2, `_, best = gm.max(x, 1)` would run, and so would any `gm.max(x, 1)[1]`.
    NumPy's own functions come by way of our code, so they pass.
    """
    caller = sys._getframe(1).f_back
    if caller is None:
        return
    code, at = caller.f_code, caller.f_lasti
    following = code.co_code[at + 2 : at + 12].lstrip(b"\0")[0]  # past the call's caches; this is quick
    if following in _MAY_TAKE_APART and _takes_a_pair(code, at, name):
        raise ValueError(
            f"this takes the result of {name} as PyTorch's pair, but {_ONLY_VALUES}. "
            "To take the values apart, give them a name first"
        )


def _start(step: dis.Instruction) -> tuple[int | None, int | None] | None:
    """Where its expression starts in the source. A call starts where the function's name does."""
    return step.positions and (step.positions.lineno, step.positions.col_offset)


@functools.lru_cache(maxsize=256)
def _takes_a_pair(code: CodeType, offset: int, name: str) -> bool:
    steps = [step for step in dis.get_instructions(code) if step.opname != "PRECALL"]
    at = max(i for i, step in enumerate(steps) if step.offset <= offset)
    if not any(step.argval == name and _start(step) == _start(steps[at]) for step in steps[:at]):
        return False  # it calls something else, as `tuple(map(gm.sort, xs))` does
    first, *rest = steps[at + 1 : at + 4]
    by_position = steps[at].opname == "CALL" and steps[at - 1].opname != "KW_NAMES"
    if (first.opname, first.arg) == ("UNPACK_SEQUENCE", 2):  # `right, top = xp.max(points, axis=0)` is NumPy
        return by_position or any("_" in step.argrepr.split(", ") for step in rest)
    is_item = steps[at].arg == 2 and first.opname in _CONSTANTS and first.argval in (0, 1)
    return by_position and is_item and (rest[0].opname == "BINARY_SUBSCR" or rest[0].argrepr == "[]")


def takes_one_shape(function: F) -> F:
    """For a function whose first argument is a shape, which PyTorch takes length by length."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError:
            if "size" not in kwargs and not (args[1:] and all(isinstance(n, int) for n in args)):
                raise
            name, shape = function.__name__, kwargs.get("size", args)
            raise TypeError(f"{name} takes a shape as one tuple, first: write {name}({shape})") from None

    return cast(F, checked)
