"""What activations, norms and losses share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradmaker.autograd import Op, Tensor
from gradmaker.autograd.tensor import assign
from gradmaker.devices import dtypes
from gradmaker.ops.families import Promoting, in_dtype


class _Keeping(Promoting):
    def prepare(self, op: Op, args: Sequence[Any]) -> Sequence[Any]:
        operands = list(super().prepare(op, args))
        dtype = operands[0].dtype
        for i in self.keeps:
            if (kept := operands[i]) is not None and kept.dtype != dtype and kept.dtype in dtypes.FLOATS:
                operands[i] = in_dtype(kept, dtypes.compute_dtype(dtype))
        return operands


def keeping(*places: int) -> Promoting:
    """The family of layers with operands, such as masks or targets, that have no say in the result's dtype.

    If those are floats, the decomposition gets them in the dtype that it computes in.
    """
    return _Keeping(computes=True, floating=True, keeps=places, accepts=dtypes.FLOATS)


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """A value for each channel of `x`, which is `(batch, channels, ...)`, shaped to broadcast against it."""
    return values.reshape((values.size, *(1,) * (x.ndim - 2)))


def written_to(x: Any, out: Tensor, inplace: bool) -> Tensor:
    """`out` or, for `inplace=True`, the input `x` after `x[...] = out`, which is differentiable."""
    if not inplace:
        return out
    if not (isinstance(x, Tensor) and (x.dtype == out.dtype or x.dtype in dtypes.FLOATS)):
        raise TypeError("only a float tensor can take the result in place; leave out inplace=True")
    if out is not x:
        assign(x, out.astype(x.dtype))
    return x
