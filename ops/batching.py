"""The rules by which `vmap` turns many calls of an op into one. Each is a `BatchRule`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.op import Op, registry
from gradmaker.autograd.var import Var


def batch_size(mapped: Sequence[bool], operands: Sequence[Any]) -> int:
    """The number of calls."""
    return next(x.shape[0] for x, is_mapped in zip(operands, mapped) if is_mapped)  # type: ignore[no-any-return]


def all_mapped(mapped: Sequence[bool], operands: Sequence[Any]) -> list[Any]:
    """The operands, with the shared ones repeated along a first axis, as views."""
    size = batch_size(mapped, operands)
    return [
        x if is_mapped or x is None else registry["broadcast"](x, shape=(size, *x.shape))
        for x, is_mapped in zip(operands, mapped)
    ]


def aligned(x: Any, rank: int) -> Any:
    """A mapped operand with axes of length 1 after the first, so that `rank` axes follow that one."""
    missing = rank + 1 - x.ndim
    return registry["reshape"](x, shape=(x.shape[0], *(1,) * missing, *x.shape[1:])) if missing else x


def pointwise(op: Op, mapped: Sequence[bool], *operands: Any, **attrs: Any) -> Any:
    """For ops that broadcast their operands against each other."""
    ranks = [len(x.shape) - is_mapped if hasattr(x, "shape") else 0 for x, is_mapped in zip(operands, mapped)]
    rank = max(ranks)
    lined_up = [aligned(x, rank) if m and r < rank else x for x, m, r in zip(operands, mapped, ranks)]
    return op.apply(lined_up, attrs, current_mode())


def leading(op: Op, mapped: Sequence[bool], *operands: Any, **attrs: Any) -> Any:
    """For ops that work on the last axes, and carry along any others."""
    return op(*all_mapped(mapped, operands), **attrs)


def _later(axis: Any) -> Any:
    return tuple(map(_later, axis)) if type(axis) is tuple else axis + (axis >= 0)


def along_axis(op: Op, mapped: Sequence[bool], *operands: Any, axis: Any, **attrs: Any) -> Any:
    """For ops whose attribute `axis` is a position or a tuple of them."""
    return leading(op, mapped, *operands, axis=_later(axis), **attrs)


def moving(op: Op, mapped: Sequence[bool], *operands: Any, **attrs: Any) -> Any:
    """For ops that rearrange elements, as a `shape`, an order of `axes`, or basic `key`s say."""
    widened: dict[str, Callable[[Any], Any]] = {
        "shape": lambda shape: (batch_size(mapped, operands), *shape),
        "axes": lambda axes: (0, *_later(axes)),
        "key": lambda key: (slice(None), *key),
        "keys": lambda keys: tuple((slice(None), *key) for key in keys),
    }
    changed = {name: widened[name](value) for name, value in attrs.items() if name in widened}
    return leading(op, mapped, *operands, **attrs | changed)


def reshaping(op: Op, mapped: Sequence[bool], x: Any, *, shape: tuple[int, ...]) -> Any:
    """For `reshape`, where a length of -1 could not be worked out from an empty batch."""
    known, _ = op.infer([Var(x.shape[1:], x.dtype)], {"shape": shape})
    return op(x, shape=(x.shape[0], *known))


def broadcasting(op: Op, mapped: Sequence[bool], x: Any, *, shape: tuple[int, ...]) -> Any:
    """For `broadcast`."""
    return op(aligned(x, max(len(shape), x.ndim - 1)), shape=(x.shape[0], *shape))
