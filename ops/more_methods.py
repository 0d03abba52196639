"""The less common methods of `Tensor`, which load on first use. `methods.LATER` lists their names."""

from __future__ import annotations

from typing import Any, Never

from gradmaker.autograd import Tensor
from gradmaker.ops import core, matrices
from gradmaker.ops import namespace as rest
from gradmaker.ops.methods import unary
from gradmaker.ops.porting import advice, refuse_keywords

_NO_AXIS: Any = object()


class Methods:
    """Those that an ndarray has, and those of PyTorch's that mean what our function of that name does."""

    acos = unary(rest.acos)
    acosh = unary(rest.acosh)
    asin = unary(rest.asin)
    asinh = unary(rest.asinh)
    atan = unary(rest.atan)
    atanh = unary(rest.atanh)
    ceil = unary(rest.ceil)
    conjugate = unary(core.conj)
    cosh = unary(rest.cosh)
    expm1 = unary(core.expm1)
    floor = unary(core.floor)
    isfinite = unary(core.isfinite)
    isinf = unary(core.isinf)
    isnan = unary(core.isnan)
    log10 = unary(rest.log10)
    log1p = unary(core.log1p)
    log2 = unary(rest.log2)
    reciprocal = unary(core.reciprocal)
    sign = unary(core.sign)
    sinh = unary(rest.sinh)
    square = unary(core.square)
    tan = unary(rest.tan)
    trunc = unary(rest.trunc)

    __divmod__ = rest.divmod
    argpartition = rest.argpartition
    argsort = rest.argsort
    count_nonzero = rest.count_nonzero
    cumprod = rest.cumprod
    cumsum = rest.cumsum
    diag = rest.diag
    diagonal = rest.diagonal
    dot = rest.dot
    flip = core.flip
    nonzero = rest.nonzero
    prod = rest.prod
    roll = core.roll
    round = rest.round
    searchsorted = rest.searchsorted
    take = core.take
    tile = rest.tile
    topk = rest.topk
    trace = matrices.matrix_trace
    tril = rest.tril
    triu = rest.triu

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return rest.divmod(other, self)

    def pow(self, exponent: Any) -> Tensor:
        """`x ** exponent`."""
        return core.pow(self, exponent)

    def matmul(self, other: Any) -> Tensor:
        """`x @ other`."""
        return core.matmul(self, other)

    @property
    def flat(self) -> Tensor:
        """The elements as a vector, through which they can be written.

        >>> x = gm.zeros((2, 2))
        >>> x.flat[::3] += 1
        >>> x.tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        return core.reshape(self, -1)

    def compress(self, condition: Any, axis: int | None = None) -> Tensor:
        """The slices along an axis, or the elements, for which a vector of conditions is true."""
        return rest.compress(condition, self, axis)

    def fill(self: Any, value: Any) -> None:
        """`x[...] = value`."""
        self[...] = value

    def tobytes(self: Any, order: str = "C") -> bytes:
        """A copy of the elements' memory. Like `numpy()`, it leaves the gradient behind."""
        return bytes(self.numpy().tobytes(order))

    def repeat(self, *repeats: Any, axis: int | None = _NO_AXIS, **unknown: Never) -> Tensor:
        """Each element repeated. The axis goes by keyword, since PyTorch's `repeat` tiles.

        >>> gm.arange(2).repeat(2, axis=0).tolist()
        [0, 0, 1, 1]
        """
        refuse_keywords("repeat", unknown)
        if axis is _NO_AXIS or len(repeats) != 1:
            raise TypeError(advice("x.repeat(2,1)"))
        return rest.repeat(self, repeats[0], axis)

    def sort(self: Any, *positional: Any, axis: int = _NO_AXIS, kind: Any = None, **unknown: Never) -> None:
        """Sort in place, as NumPy does. The axis goes by keyword, since PyTorch's `sort` returns a pair.

        >>> x = gm.tensor([2, 0, 1])
        >>> x.sort(axis=0)
        >>> x.tolist()
        [0, 1, 2]
        """
        if positional or unknown or axis is _NO_AXIS:
            raise TypeError(advice("x.sort()"))
        self[...] = rest.sort(self, axis, kind)
