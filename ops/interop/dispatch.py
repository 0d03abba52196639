"""Sends NumPy's functions, when they are given a tensor, to our public ones of the same name.

Arguments are matched by NumPy's signature. A call with one that ours cannot honour runs in NumPy,
which a tensor that is being recorded refuses.
"""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial
from inspect import Parameter
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Op, Tensor
from gradmaker.autograd.mode import current_mode, is_transformed
from gradmaker.autograd.tree import flatten, map_tree
from gradmaker.ops import core, creation
from gradmaker.ops.families import holds_tensors

Function = Callable[..., Any]
_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NOT_GIVEN = np._NoValue
_DIFFERENT = ("astype", "imag", "real")  # NumPy's astype copies, and the other two give views
_RENAMED = {"a_min": "min", "a_max": "max", "newshape": "shape"}
_WITHOUT_SIGNATURE: dict[str, Function] = {  # NumPy gives none for its C functions before version 2.4
    "bincount": lambda x, weights=None, minlength=0: None,
    "can_cast": lambda from_, to, casting="safe": None,
    "concatenate": lambda arrays, axis=0, out=None, *, dtype=None: None,
    "copyto": lambda dst, src, casting="same_kind", where=True: None,
    "dot": lambda a, b, out=None: None,
    "empty_like": lambda prototype, dtype=None, order="K", subok=True, shape=None, *, device=None: None,
    "inner": lambda a, b: None,
    "lexsort": lambda keys, axis=-1: None,
    "putmask": lambda a, mask, values: None,
    "ravel_multi_index": lambda multi_index, dims, mode="raise", order="C": None,
    "result_type": lambda *arrays_and_dtypes: None,
    "unravel_index": lambda indices, shape, order="C": None,
    "vdot": lambda a, b: None,
    "where": lambda condition, x=None, y=None: None,
}


def public_in(submodule: str, name: str) -> Function | None:
    """A public function of `gm.linalg`, `gm.fft` or `gm.special`, or None."""
    module = importlib.import_module(f"gradmaker.{submodule}")
    return getattr(module, name) if name in module.__all__ else None


@cache
def counterparts(function: Function) -> tuple[Function, ...]:
    """Our functions that mean what this one of NumPy's does. The first that takes the arguments is used."""
    name, home = function.__name__, str(function.__module__).removeprefix("numpy").lstrip(".")
    if home in ("linalg", "fft"):
        found = [public_in(home, name)]
    elif function in (getattr(np, name, None), np.lib.stride_tricks.sliding_window_view):
        from gradmaker.ops.interop.numpy_forms import FORMS

        found = [None if name in _DIFFERENT else core.public(name), FORMS.get(name)]
    else:
        found = []
    return tuple(ours for ours in found if ours is not None)


@cache
def parameters_of(function: Function) -> Mapping[str, Parameter]:
    """The parameters of one of NumPy's functions or ours. Empty if they are not known."""
    if isinstance(function, Op):
        inputs = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in function.inputs]
        return {
            p.name: p for p in inputs + [Parameter(name, Parameter.KEYWORD_ONLY) for name in function.attrs]
        }
    try:
        return inspect.signature(function).parameters
    except ValueError:
        stand_in = _WITHOUT_SIGNATURE.get(function.__name__)
        return {} if stand_in is None else parameters_of(stand_in)


class Plan(NamedTuple):
    """How to call `ours`. A source is the position or the keyword of an argument in NumPy's call."""

    ours: Function
    positional: tuple[int | str, ...]
    keywords: tuple[tuple[str, int | str], ...]
    defaults: tuple[tuple[int | str, Any], ...]  # what ours lacks, and the value that each must have
    out: int | str | None


def _plan(function: Function, ours: Function, count: int, keywords: tuple[str, ...]) -> Plan | None:
    theirs, mine = parameters_of(function), parameters_of(ours)
    ordered = [p for p in theirs.values() if p.kind in _BY_POSITION]
    sources: dict[str, int | str] = {p.name: i for i, p in enumerate(ordered[:count])} | {
        k: k for k in keywords
    }
    # What NumPy requires is the data, which we may name otherwise; an option is known by its name.
    positional = [sources.pop(p.name) for p in ordered if p.default is p.empty]
    positional += range(len(ordered), count)
    kinds = [p.kind for p in mine.values()]
    if not theirs or (
        len(positional) > sum(map(_BY_POSITION.__contains__, kinds)) and Parameter.VAR_POSITIONAL not in kinds
    ):
        return None
    out = sources.pop("out", None)
    takes_any = Parameter.VAR_KEYWORD in kinds and "unknown" not in mine
    named, defaults = {}, []
    for name, source in sources.items():
        target = name if name in mine else _RENAMED.get(name, name)
        if target in mine and mine[target].kind is Parameter.POSITIONAL_ONLY:
            if list(mine).index(target) != len(positional):
                return None
            positional.append(source)
        elif target in mine or (takes_any and name not in theirs):
            named[target] = source
        elif name in theirs:
            defaults.append((source, theirs[name].default))
        else:
            return None
    return Plan(ours, tuple(positional), tuple(named.items()), tuple(defaults), out)


@cache
def _plans(function: Function, count: int, keywords: tuple[str, ...]) -> tuple[Plan, ...]:
    plans = (_plan(function, ours, count, keywords) for ours in counterparts(function))
    return tuple(plan for plan in plans if plan is not None)


def _is_default(value: Any, default: Any) -> bool:
    return (
        value is default or value is _NOT_GIVEN or (type(value) is type(default) and bool(value == default))
    )


def values_of(x: Any, name: str) -> Any:
    """What NumPy gets for an argument. It is read-only, so that NumPy cannot change a tensor."""
    if not isinstance(x, Tensor):
        return x
    x._refuse_if_recorded(f"This call of NumPy's {name}, which gradmaker lacks,", "x.numpy()")
    return np.asarray(x, copy=False)


def in_numpy(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call NumPy on the values, which a tensor that is being recorded refuses to give."""
    args, kwargs = map_tree(partial(values_of, name=function.__name__), (args, kwargs))
    return function(*args, **kwargs)


def refuse_array_as_target(args: Any) -> None:
    """Raise if any of these tensors is being recorded, since the result is to go into a NumPy array."""
    for x in flatten(args)[0]:
        if isinstance(x, Tensor):
            x._refuse_if_recorded(
                "A NumPy array cannot be updated in place from a recorded tensor: write a = a + x for "
                "a += x, or make it with gm.zeros or np.zeros_like(x). The write",
                "x.numpy()",
            )


def store(out: Tensor, result: Any, where: Any = True, casting: str = "same_kind") -> Tensor:
    """Assign a result to the tensor that was passed as `out`."""
    result = creation.asarray(result, device=out.device.runner)
    kinds = [x.dtype if x.dtype.kind != "V" else np.float32 for x in (result, out)]  # NumPy lacks bfloat16
    if not np.can_cast(*kinds, casting):  # type: ignore[call-arg, arg-type]
        raise TypeError(f"a result of {result.dtype} cannot be written to {out.dtype}; use astype first")
    out[...] = result if where is True else core.where(where, result.astype(out.dtype), out)
    return out


def _made_like(like: Tensor, function: Function, args: Any, kwargs: dict[str, Any]) -> Tensor:
    """`np.zeros(3, like=x)` and the others: a tensor beside `x`, in the dtype that NumPy chooses."""
    data = args[0] if args else None
    if function.__name__.endswith("array") and (isinstance(data, Tensor) or holds_tensors(data)):
        ours: Function = core.public(function.__name__) or creation.asarray
        return creation.asarray(ours(*args[:2], **kwargs), device=like.device)
    if function is np.full and len(args) > 1 and isinstance(args[1], Tensor):
        return creation.full(*args[:3], **kwargs).to(like.device)
    return creation.tensor(in_numpy(function, args, kwargs), device=like.device)


def _is_constant(x: Any) -> bool:
    return not isinstance(x, Tensor) or (
        type(x._data) is np.ndarray and not (x._node and current_mode().recording)
    )


class Methods:
    """NumPy's protocol for its functions."""

    def __array_function__(self: Any, function: Function, _: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if type(function) is not type(np.sum) and function.__module__ == "numpy":  # those that take `like=`
            return _made_like(self, function, args, kwargs)
        if (
            function in (np.atleast_1d, np.atleast_2d)
            and not is_transformed()
            and all(map(_is_constant, args))
        ):
            return function(*map(np.asarray, args))  # SciPy converts with these, and needs real arrays
        given: dict[Any, Any] = dict(enumerate(args))
        given.update(kwargs)
        for ours, positional, keywords, defaults, out in _plans(function, len(args), tuple(kwargs)):
            if defaults and not all(_is_default(given[source], default) for source, default in defaults):
                continue
            target = None if out is None else given[out]
            if target is not None and not isinstance(target, Tensor):
                refuse_array_as_target((args, kwargs))
                break
            options = {name: given[source] for name, source in keywords if given[source] is not _NOT_GIVEN}
            result = ours(*[given[source] for source in positional], **options)
            return result if target is None else store(target, result)
        return in_numpy(function, args, kwargs)
