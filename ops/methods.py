"""Binds the operators and methods of `Tensor` to the ops."""

from __future__ import annotations

import importlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Never, NoReturn

from gradmaker.autograd.op import Op
from gradmaker.autograd.operators import NO_ATTRIBUTES, operator
from gradmaker.autograd.tensor import Tensor, assign
from gradmaker.devices import PINNED, DeviceLike, as_device, dtypes
from gradmaker.ops import (
    arithmetic,
    casting,
    contraction,
    creation,
    elementary,
    indexing,
    logic,
    movement,
    reduction,
)
from gradmaker.ops.mistakes import refuse_as_pair, refuse_none, refuse_values_and_indices
from gradmaker.ops.porting import Size, Unassignable, advice, explain_missing
from gradmaker.ops.views import read_only

if TYPE_CHECKING:
    from gradmaker.ops import more_methods
    from gradmaker.ops.interop import dispatch, interchange, ufuncs

    class _Later(dispatch.Methods, interchange.Methods, more_methods.Methods, ufuncs.Methods): ...
else:
    _Later = object

LATER = {
    "interop.dispatch": "__array_function__",
    "interop.interchange": "__dlpack__ __dlpack_device__",
    "interop.ufuncs": "__array_ufunc__",
    "more_methods": """
        __divmod__ __rdivmod__ acos acosh argpartition argsort asin asinh atan atanh ceil compress conjugate
        cosh count_nonzero cumprod cumsum diag diagonal dot expm1 fill flat flip floor isfinite isinf isnan
        log10 log1p log2 matmul nonzero pow prod reciprocal repeat roll round searchsorted sign sinh sort
        square take tan tile tobytes topk trace tril triu trunc
    """,
}
"""The members of the class `Methods` in each of these modules, which load when one is first used."""

Binary = Callable[[Any, Any], Tensor]


def _operators(op: Op) -> tuple[Binary, Binary, Binary]:
    """`x op y`, the same with `y` as `self`, and `x op= y`."""

    def declined(other: Any) -> Any:
        if other is None and op not in (logic.equal, logic.not_equal):
            refuse_none()
        return NotImplemented

    def in_place(x: Any, y: Any) -> Any:
        result = op(x, y)
        # Like NumPy's scalars, a 0-d tensor is replaced and not changed, unless it is a parameter.
        if not x.shape and type(x) is Tensor and not (x.requires_grad and x.is_leaf):
            return result
        if result.shape != x.shape:
            raise ValueError(
                f"{op.name} in place would turn shape {x.shape} into {result.shape}; write x = x ... y"
            )
        if _kind(result.dtype) > _kind(x.dtype):
            raise TypeError(f"{op.name} in place would turn {x.dtype} into {result.dtype}; use astype first")
        assign(x, casting.astype(result, x.dtype))
        return x

    return operator(op, False, declined), operator(op, True, declined), in_place


def _kind(dtype: dtypes.DType) -> int:
    """0, 1, 2 or 3 for booleans, integers, floats or complex numbers."""
    return (dtype != dtypes.bool_) + (dtype in dtypes.INEXACT) + (dtype in dtypes.COMPLEXES)


def unary(op: Op) -> Callable[[Any], Tensor]:
    def method(x: Any) -> Any:
        return op.on((x,), NO_ATTRIBUTES)

    method.__doc__ = op.doc
    return method


def _one_sequence(args: tuple[Any, ...]) -> Any:
    return args[0] if len(args) == 1 else args


class Methods(_Later):
    """What `Tensor` gets from the ops. Type checkers see this class as its base."""

    __array_priority__ = 100

    @property
    def _mask(self: Any) -> NoReturn:
        """`numpy.ma` reads `_data` behind our back, as if this were its own array. It asks for this too."""
        self._refuse_if_recorded("numpy.ma, for which np.where can stand in,", "x.numpy()")
        raise AttributeError("a tensor has no mask")

    __add__, __radd__, __iadd__ = _operators(arithmetic.add)
    __sub__, __rsub__, __isub__ = _operators(arithmetic.subtract)
    __mul__, __rmul__, __imul__ = _operators(arithmetic.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(arithmetic.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(arithmetic.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(arithmetic.remainder)
    __pow__, __rpow__, __ipow__ = _operators(arithmetic.pow)
    __matmul__, __rmatmul__, __imatmul__ = _operators(contraction.matmul)
    __and__, __rand__, __iand__ = _operators(logic.bitwise_and)
    __or__, __ror__, __ior__ = _operators(logic.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(logic.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(logic.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(logic.bitwise_right_shift)
    __eq__ = _operators(logic.equal)[0]  # type: ignore[assignment]
    __ne__ = _operators(logic.not_equal)[0]  # type: ignore[assignment]
    __lt__ = _operators(logic.less)[0]
    __le__ = _operators(logic.less_equal)[0]
    __gt__ = _operators(logic.greater)[0]
    __ge__ = _operators(logic.greater_equal)[0]
    __hash__ = object.__hash__
    __neg__ = unary(arithmetic.negative)
    __pos__ = arithmetic.positive
    __invert__ = unary(logic.bitwise_invert)
    __abs__ = unary(arithmetic.abs)
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem

    astype = casting.astype
    clone = casting.clone
    detach = unary(casting.detach)
    to = casting.to
    abs = __abs__
    clip = arithmetic.clip
    conj = unary(arithmetic.conj)
    exp = unary(elementary.exp)
    log = unary(arithmetic.log)
    sqrt = unary(elementary.sqrt)
    sin = unary(elementary.sin)
    cos = unary(elementary.cos)
    tanh = unary(elementary.tanh)
    squeeze = movement.squeeze
    swapaxes = movement.swapaxes
    sum = reduction.sum
    mean = reduction.mean
    any = reduction.any
    all = reduction.all
    argmax = reduction.argmax
    argmin = reduction.argmin
    var = reduction.var
    std = reduction.std

    @property
    def size(self: Any) -> int:
        """The number of elements."""
        return Size(math.prod(self._data.shape))

    @property
    def itemsize(self: Any) -> int:
        """The number of bytes in an element."""
        return int(self.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        """The number of bytes in all the elements."""
        return self.size * self.itemsize

    @property
    def T(self) -> Tensor:
        """The axes reversed."""
        return movement.transpose(self)

    @property
    def mT(self) -> Tensor:
        """The last two axes exchanged."""
        return movement.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        """The real part."""
        part = arithmetic.real(self)
        return part if part is self else read_only(part, "the real part of a complex tensor")

    @real.setter
    def real(self: Any, value: Any) -> None:
        self[...] = value + 1j * self.imag if self.dtype in dtypes.COMPLEXES else value

    @property
    def imag(self) -> Tensor:
        """The imaginary part."""
        return read_only(arithmetic.imag(self), "the imaginary part")

    @imag.setter
    def imag(self: Any, value: Any) -> None:
        if self.dtype not in dtypes.COMPLEXES:
            raise TypeError(f"a {self.dtype} tensor has no imaginary part to set; use astype first")
        self[...] = self.real + 1j * creation.asarray(value, self.real.dtype, self.device.runner)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        """`gradmaker.array_api`, whose functions also serve the earlier versions of the standard."""
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"):
            raise ValueError(f"the Array API is implemented up to version 2025.12, not {api_version!r}")
        return importlib.import_module("gradmaker.array_api")

    def __iter__(self: Any) -> Iterator[Tensor]:
        refuse_as_pair(self.shape, sys._getframe().f_back)
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(reduction.any(logic.equal(self, value)))

    def pin_memory(self: Any) -> Tensor:
        """A copy in pinned host memory, which a GPU reads faster. It needs CuPy and a GPU."""
        return casting.to(self, PINNED)

    def to_device(self: Any, device: DeviceLike, /, *, stream: None = None) -> Tensor:
        """The Array API's name for `to(device)`. Copies use the current stream."""
        if stream is not None:
            raise ValueError("to_device takes no stream; make it CuPy's current stream instead")
        return casting.to(self, as_device(device))

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        """The same elements in another shape, given as lengths or as one sequence.

        >>> gm.arange(6).reshape(2, -1).shape
        (2, 3)
        """
        return movement.reshape(self, _one_sequence(shape), order, copy=copy)

    def copy(self, order: str = "C") -> Tensor:
        """NumPy's name for `clone`. A tensor does not show its layout, so the order changes nothing."""
        return casting.clone(self)

    def ravel(self, order: str = "C") -> Tensor:
        """The elements as a vector."""
        return movement.reshape(self, -1, order)

    def flatten(
        self, start_axis: int | str = 0, end_axis: int = -1, *, order: str = "C", **unknown: Never
    ) -> Tensor:
        """A run of axes, by default all, joined into one. It takes NumPy's order too, as in `x.flatten("F")`.

        >>> gm.ones((2, 3, 4)).flatten(1).shape
        (2, 12)
        """
        if isinstance(start_axis, str):
            return self.flatten(order=start_axis)
        if order == "C":
            return movement.flatten(self, start_axis, end_axis, **unknown)
        if (start_axis, end_axis) != (0, -1) or unknown:
            raise TypeError("flatten takes either axes or an order")
        return self.reshape(-1, order=order, copy=True)

    def transpose(self: Any, *axes: Any) -> Tensor:
        """The axes in the order given, or reversed. To exchange two, use `swapaxes`.

        >>> gm.ones((2, 3, 4)).transpose(2, 0, 1).shape
        (4, 2, 3)
        """
        if len(axes) == 2 and not (self.ndim == 2 and [axis % 2 for axis in axes] == [1, 0]):
            raise TypeError(advice("x.transpose(0,1)"))
        return movement.transpose(self, _one_sequence(axes) if axes else None)

    def max(self, *positional: Any, axis: Any = None, keepdims: bool = False, **options: Any) -> Tensor:
        """The greatest element over some axes. The axis goes by keyword.

        >>> gm.tensor([[1, 4], [3, 2]]).max(axis=1).tolist()
        [4, 3]
        """
        _refuse_positional_axis("max", positional)
        refuse_values_and_indices("max")
        return reduction.max(self, axis, keepdims, **options)

    def min(self, *positional: Any, axis: Any = None, keepdims: bool = False, **options: Any) -> Tensor:
        """The least element over some axes. The axis goes by keyword.

        >>> gm.tensor([[1, 4], [3, 2]]).min(axis=1).tolist()
        [1, 2]
        """
        _refuse_positional_axis("min", positional)
        refuse_values_and_indices("min")
        return reduction.min(self, axis, keepdims, **options)


def _refuse_positional_axis(name: str, positional: tuple[Any, ...]) -> None:
    if positional:
        raise TypeError(advice(f"x.{name}(1)"))


class _Unloaded:
    """Stands for a member of `Tensor` until it is first used, to keep the import quick."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        member = vars(importlib.import_module(f"gradmaker.ops.{self._module}").Methods)[self._name]
        setattr(Tensor, self._name, member)
        return member.__get__(instance, owner)


def bind(tensor_class: type) -> None:
    """Give `Tensor` everything in `Methods`, and the errors for PyTorch's methods."""
    for name, member in vars(Methods).items():
        if callable(member) or isinstance(member, property) or name == "__array_priority__":
            setattr(tensor_class, name, member)
    for module, names in LATER.items():
        for name in names.split():
            setattr(tensor_class, name, _Unloaded(module, name))
    explain_missing(tensor_class, "x.", Unassignable, hidden="_mask")
