"""Joins samples into a batch."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.autograd.tree import map_tree
from gradmaker.devices import is_array
from gradmaker.ops.core import stack
from gradmaker.ops.creation import asarray


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first axis, field by field through tuples, lists and dicts.

    Arrays keep their dtype, Python floats take the default, and strings come as a list.

    >>> batch = gm.data.default_collate([{"x": np.ones(2), "name": "a"}, {"x": np.ones(2), "name": "b"}])
    >>> batch["x"].shape, batch["name"]
    ((2, 2), ['a', 'b'])
    """
    if not len(batch):
        raise ValueError("default_collate needs at least one sample")
    return _collate(list(batch), "sample")


def _is_numeric(x: Any) -> bool:
    if is_array(x) or isinstance(x, np.generic):
        return x.dtype.kind not in "OSUMm" and x.dtype.names is None
    return isinstance(x, Tensor | int | float | complex)


def _form(x: Any, where: str) -> tuple[str, Any]:
    """What this field must have in common in all samples."""
    if _is_numeric(x):
        return "shape", tuple(getattr(x, "shape", ()))
    if isinstance(x, str | bytes):
        return "type", "str"
    if isinstance(x, Mapping):
        return "keys", set(x)
    if isinstance(x, Sequence):
        return "length", len(x)
    name = f"{type(x).__module__}.{type(x).__name__}".removeprefix("builtins.")
    kind = f"an array of {x.dtype}" if is_array(x) else f"a {name}"
    raise TypeError(
        f"default_collate cannot stack {where}, which is {kind}; give tensors, arrays, numbers or strings in "
        "tuples, lists and dicts, or pass the loader a collate_fn"
    )


def _collate(items: list[Any], where: str) -> Any:
    first = items[0]
    kind, detail = form = _form(first, where)
    for i, item in enumerate(items):
        if (other := _form(item, where)) != form:
            raise ValueError(
                f"{where} has {kind} {detail} in the first sample of a batch, and {other[0]} {other[1]} in "
                f"number {i}; make them alike, or pass the loader a collate_fn that pads them"
            )
    if kind == "shape":
        return stack(items) if all(isinstance(x, Tensor) for x in items) else asarray(items)
    if kind == "type":
        return items
    keys = first if kind == "keys" else range(detail)
    fields = [_collate([item[key] for item in items], f"{where}[{key!r}]") for key in keys]
    if kind == "keys":
        return (OrderedDict if isinstance(first, OrderedDict) else dict)(zip(keys, fields))
    return getattr(first, "_make", tuple)(fields) if isinstance(first, tuple) else fields


def as_tensors(sample: Any) -> Any:
    """A sample that is not batched, with tensors in the place of its arrays."""
    return map_tree(lambda x: asarray(x) if hasattr(x, "dtype") and _is_numeric(x) else x, sample)


def pinned(batch: Any) -> Any:
    """A batch with its CPU tensors, and anything else that has `pin_memory`, in pinned memory."""

    def pin(x: Any) -> Any:
        return x.pin_memory() if hasattr(x, "pin_memory") and getattr(x, "device", "cpu") == "cpu" else x

    return map_tree(pin, batch)
