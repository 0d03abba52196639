"""`Family`: what ops of one kind share. The families themselves are in `ops/families.py`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from gradmaker.devices import DType

if TYPE_CHECKING:
    from gradmaker.autograd.op import Op

Rule = Callable[..., Any]
"""From an op's operands and attributes to the `(shape, dtype)` of its result, or a list of them."""

BatchRule = Callable[..., Any]
"""`(op, mapped, *operands, **attributes)`: the results of many calls at once, along a new first axis.

The operands for which `mapped` is true have that axis too. The others are shared by all the calls.
If there is no rule, or it gives NotImplemented, a composite is decomposed and a kernel is looped over.
"""


class Family(Protocol):
    """What ops of one kind share."""

    @property
    def rule(self) -> Rule | None:
        """The shape-and-dtype rule of members that bring none."""

    @property
    def computes(self) -> bool:
        """Whether members do arithmetic, so that 16-bit floats must be widened for them."""

    @property
    def pointwise(self) -> bool:
        """Whether each element of a result depends only on the elements at the same place."""

    @property
    def usual(self) -> Collection[DType]:
        """The common dtypes in which operands of that one dtype need no preparing.

        Among them, float16 stands for bfloat16 too, which may not have been loaded yet.
        """

    @property
    def batch(self) -> BatchRule | None:
        """How `vmap` calls members that bring no rule for it."""

    def prepare(self, op: Op, args: Sequence[Any]) -> Sequence[Any]:
        """Turn a caller's arguments into operands of the dtypes that the kernel expects."""
