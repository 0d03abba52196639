"""Layers without parameters: each calls a function with the settings that it was made with."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, dataclass_transform

from numpy.lib.array_utils import normalize_axis_index

from gradmaker.autograd import Tensor
from gradmaker.nn import functional as F
from gradmaker.nn.module import Module
from gradmaker.ops.families import operand
from gradmaker.ops.movement import flatten
from gradmaker.ops.porting import refuse_keywords

__all__ = [
    "CosineSimilarity",
    "Dropout",
    "Flatten",
    "Identity",
    "Unflatten",
]


@dataclass_transform(eq_default=False)
class Stateless(Module):
    """`class Name(Stateless, calls=function)` is a layer whose fields are the function's keywords.

    The fields are written as a dataclass's, and give the constructor and the `repr`.
    """

    _function: ClassVar[Callable[..., Tensor]]
    _fields: ClassVar[tuple[str, ...]]
    _keywords: ClassVar[tuple[str, ...]]
    _passes_mode: ClassVar[bool] = False  # whether the function takes `training`

    def __init_subclass__(cls, calls: Callable[..., Tensor] | None = None) -> None:
        super().__init_subclass__()
        if calls is None:  # an ordinary subclass, such as a user's
            return
        cls._function = staticmethod(calls)
        made: Any = dataclasses.dataclass(cls, eq=False, repr=False)
        cls._fields = tuple(field.name for field in dataclasses.fields(made))
        cls._keywords = (*cls._fields, *["training"] * cls._passes_mode)
        assign_fields = made.__init__

        @functools.wraps(assign_fields)
        def __init__(self: Stateless, *args: Any, **kwargs: Any) -> None:
            refuse_keywords(cls.__name__, {key: x for key, x in kwargs.items() if key not in cls._fields})
            for x, field in zip(args, (*cls._fields, "")):
                if isinstance(x, Tensor) and x.ndim and not field.endswith("weight"):
                    raise TypeError(
                        f"{cls.__name__} is a class, and got a tensor as a setting. Make the layer first, "
                        f"and then call it: gm.nn.{cls.__name__}()(...)"
                    )
            assign_fields(self, *args, **kwargs)

        made.__init__ = __init__

    def forward(self, *inputs: Any, **named: Any) -> Tensor:
        settings = {name: getattr(self, name) for name in self._keywords}
        return type(self)._function(*inputs, **named, **settings)

    def extra_repr(self) -> str:
        settings = {name: getattr(self, name) for name in self._fields if name not in self._buffer_is_saved}
        return ", ".join(f"{name}={x!r}" for name, x in settings.items() if x or name != "inplace")


class Identity(Module):
    """Returns its input. It ignores the arguments that it is made with, so it can stand in for any layer.

    >>> gm.nn.Identity()(gm.ones(2)).tolist()
    [1.0, 1.0]
    """

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def forward(self, x: Any) -> Any:
        return x


class Flatten(Stateless, calls=flatten):
    """Joins a run of axes, by default all but the batch axis.

    >>> gm.nn.Flatten()(gm.ones((8, 3, 4))).shape
    (8, 12)
    """

    start_axis: int = 1
    end_axis: int = -1


def _unflatten(x: Any, axis: int, unflattened_size: Sequence[int]) -> Tensor:
    x, sizes = operand(x), list(unflattened_size)
    axis = normalize_axis_index(axis, x.ndim)
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] // max(-math.prod(sizes), 1)
    if math.prod(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"Unflatten cannot split axis {axis} of shape {x.shape} into {unflattened_size}")
    out: Tensor = x.reshape((*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))
    return out


class Unflatten(Stateless, calls=_unflatten):
    """Splits an axis into several. One of their lengths may be -1.

    >>> gm.nn.Unflatten(1, (3, -1))(gm.ones((8, 12))).shape
    (8, 3, 4)
    """

    axis: int
    unflattened_size: Sequence[int]


class CosineSimilarity(Stateless, calls=F.cosine_similarity):
    """The cosine of the angle between the vectors of two inputs along an axis.

    >>> gm.nn.CosineSimilarity()(gm.tensor([[2.0, 0.0]]), gm.tensor([[-5.0, 0.0]])).tolist()
    [-1.0]
    """

    axis: int = 1
    eps: float = 1e-8


@dataclasses.dataclass(eq=False, repr=False)
class Dropping(Stateless):
    """What the kinds of dropout share."""

    p: float = 0.5
    inplace: bool = False
    _passes_mode = True

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise ValueError(f"{type(self).__name__} needs p from 0 to 1, got {self.p}")


class Dropout(Dropping, calls=F.dropout):
    """In training, sets each element to 0 with probability `p`, and divides the others by `1 - p`.

    >>> gm.nn.Dropout(0.5).eval()(gm.ones(2)).tolist()
    [1.0, 1.0]
    """

    _: KW_ONLY
    mode: str = "upscale_in_train"
