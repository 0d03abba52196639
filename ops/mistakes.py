"""Cures for slips that Python would otherwise report in its own words, which name no cure."""

from __future__ import annotations

import functools
from collections.abc import Callable
from opcode import opmap
from types import FrameType
from typing import Any, NoReturn, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_UNPACK_PAIR = bytes([opmap["UNPACK_SEQUENCE"], 2])


def refuse_none() -> NoReturn:
    """Raise for an operand that is None."""
    raise TypeError(
        "None is an unsupported operand. If it is a function's result, add the missing `return`. If it is a "
        ".grad, call backward() first, and before that retain_grad() unless the tensor is a leaf"
    )


def refuse_as_pair(shape: tuple[int, ...], caller: FrameType | None) -> None:
    """Raise if `caller` is running `a, b = tensor`, which cannot work for this shape."""
    if shape and shape[0] != 2 and caller and caller.f_code.co_code.startswith(_UNPACK_PAIR, caller.f_lasti):
        raise ValueError(
            f"a tensor of shape {shape} cannot be unpacked into two names. max, min, sort and median give "
            "only the values: for the indices, use gm.argmax(x, axis), gm.argmin or gm.argsort"
        )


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
