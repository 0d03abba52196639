"""What transforms take and give: tensors, arrays, numbers and modules, nested in lists, tuples and dicts."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

from gradmaker.autograd import Tensor
from gradmaker.autograd.level import Level
from gradmaker.autograd.mode import current_mode, under, using
from gradmaker.autograd.tensor import GradientLost, local, taken_out
from gradmaker.autograd.tree import flatten, leaves_along, unflatten
from gradmaker.devices import dtypes
from gradmaker.ops.creation import asarray, tensor

Transform = TypeVar("Transform", bound=Callable[..., Any])
Argnums = int | Sequence[int]
_NUMBER_DTYPES = {int: dtypes.float64, float: dtypes.float64, complex: dtypes.complex128}


def keeps_compiled(transform: Transform) -> Transform:
    """Make `transform(jit(f))` mean `jit(transform(f))`: under a transform, `f` would run uncompiled."""

    @functools.wraps(transform)
    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        if not callable(function):
            name = transform.__name__
            raise TypeError(
                f"gm.{name} takes a function, not {type(function).__name__}; write gm.{name}(f)(x). "
                "For a loss that is computed already, use loss.backward() or gm.autograd.grad(loss, x)"
            )
        return getattr(type(function), "_transformed", _directly)(function, transform, args, kwargs)

    return cast(Transform, apply)


def _directly(function: Any, transform: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return transform(function, *args, **kwargs)


class Nest:
    """The leaves of a tree, apart from None, and the way to nest others alike."""

    def __init__(self, tree: Any) -> None:
        self._is_leaf = isinstance(tree, Tensor)  # the usual tree, which needs no walk
        self._all, self._structure = ([tree], None) if self._is_leaf else flatten(tree)
        self.leaves = [tree] if self._is_leaf else [leaf for leaf in self._all if leaf is not None]

    def rebuild(self, leaves: Iterable[Any]) -> Any:
        """The tree with these leaves."""
        given = iter(leaves)
        if self._is_leaf:
            return next(given)
        return unflatten(self._structure, [None if leaf is None else next(given) for leaf in self._all])

    def matching(
        self, tree: Any, role: str, spread: Callable[[Any], bool] = lambda x: x is None
    ) -> list[Any]:
        """What another tree, which the caller knows as `role`, has in the places of the leaves.

        A value for which `spread` holds stands for a whole branch.
        """
        try:
            found = leaves_along(self._structure, tree, spread)
        except ValueError as error:
            raise ValueError(f"{role} is not nested as it must be: {error}") from None
        return [value for value, leaf in zip(found, self._all) if leaf is not None]


def is_module(value: Any) -> bool:
    """Whether `value` has parameters, as a `Module` does."""
    return type(value) is not Tensor and hasattr(type(value), "named_parameters")


def trainable(module: Any) -> dict[str, Tensor]:
    """The parameters of a module that are not frozen, even where what stands in for one is off the tape."""
    return {name: x for name, x in module.named_parameters() if x.requires_grad or x._node}


class _Substitution(Level):
    def __init__(self, outer: Level | None, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        super().__init__(outer)
        self._substitutes = {id(old): new for old, new in pairs}

    def stand_in(self, tensor: Tensor) -> Tensor:
        return super().stand_in(self._substitutes.get(id(tensor), tensor))


def substituting(pairs: Sequence[tuple[Tensor, Tensor]]) -> using:
    """A block in which ops see the second tensor of each pair, wherever the code has the first."""
    mode = current_mode()
    return under(_Substitution(mode.level, pairs) if pairs else mode.level)


class Arguments(Nest):
    """The arguments at `argnums`, where a module counts as the dict of its trainable parameters."""

    def __init__(self, args: Sequence[Any], argnums: Argnums) -> None:
        chosen = [argnums] if isinstance(argnums, int) else list(argnums)
        self._args, self._is_single = args, isinstance(argnums, int)
        self._positions = [i % len(args) for i in chosen if -len(args) <= i < len(args)]
        if len(set(self._positions)) < len(chosen):
            raise TypeError(
                f"argnums={argnums} does not name different ones of the {len(args)} positional arguments"
            )
        picked = [args[i] for i in self._positions]
        self._given = Nest(picked[0] if self._is_single else tuple(picked))
        self._parts = [trainable(x) if is_module(x) else x for x in self._given.leaves]
        self.taken_out: set[Any] = set()  # by the call
        super().__init__(self._given.rebuild(self._parts))

    def tensors(self, convert: Callable[[Tensor], Tensor]) -> list[Tensor]:
        """`convert` of each leaf as a float or complex tensor; once for a parameter that modules share."""
        shared = {id(x): convert(x) for part in self._parts if type(part) is dict for x in part.values()}
        return [shared[id(x)] if id(x) in shared else convert(_differentiable(x)) for x in self.leaves]

    def call(self, function: Callable[..., Any], leaves: Sequence[Tensor], kwargs: Mapping[str, Any]) -> Any:
        """Call `function` with these leaves. A module is passed as it is, and acts with them."""
        values, passed, pairs = iter(leaves), [], []
        for given, part in zip(self._given.leaves, self._parts):
            if type(part) is dict:
                pairs += [(parameter, next(values)) for parameter in part.values()]
            passed.append(given if type(part) is dict else next(values))
        rebuilt = self._given.rebuild(passed)
        changed = dict(zip(self._positions, [rebuilt] if self._is_single else rebuilt))
        outer = taken_out.get()
        token = taken_out.set(self.taken_out)
        try:
            with substituting(pairs):
                return function(*[changed.get(i, arg) for i, arg in enumerate(self._args)], **kwargs)
        finally:
            taken_out.reset(token)
            if outer is not None:
                outer |= self.taken_out


def _differentiable(x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        kind = x.__class__  # which for a number that `jit` follows is not its `type`
        if not (kind in dtypes.SCALAR_TYPES or hasattr(x, "dtype")):
            raise TypeError(
                f"a {type(x).__name__} cannot be differentiated; use tensors, arrays, numbers and modules "
                "in lists, tuples and dicts, or leave this argument out of argnums"
            )
        x = tensor(x, _NUMBER_DTYPES.get(kind))
    if x.dtype not in dtypes.INEXACT:
        raise TypeError(
            f"a derivative needs float or complex arguments, and got {x.dtype}; convert with astype, "
            "or set argnums"
        )
    converted: Tensor = x
    return converted


def as_result(value: Any) -> Tensor:
    """A leaf of what a function gave, as a tensor."""
    if isinstance(value, Tensor):
        return local(value)
    if not (isinstance(value, int | float | complex) or hasattr(value, "dtype")):
        raise TypeError(f"the function gave a {type(value).__name__}, which has no derivative; see has_aux")
    return local(asarray(value))


def refuse_numbers(function: Callable[..., Any], results: Sequence[Any]) -> None:
    """Given that a tensor being differentiated was taken out: any float but a literal may have come of it."""
    literals = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_consts", ())
    for y in results:
        is_float = isinstance(y, float | complex) or getattr(y, "dtype", None) in dtypes.INEXACT
        if is_float and not isinstance(y, Tensor) and not any(y is literal for literal in literals):
            raise GradientLost(
                f"the function gave a {type(y).__name__} after .item(), .numpy() or .tolist() of a tensor "
                "that is being differentiated, so its derivative would be lost. Return the tensor itself, "
                "and take the number out afterwards; if a constant is meant, return gm.tensor(value)"
            )


def split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    """What a function gave, as the part to differentiate and the rest."""
    if not has_aux:
        return result, None
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("with has_aux=True, the function must return a pair (value, anything)")
    return result[0], result[1]


def shaped_like(value: Any, like: Tensor, role: str) -> Tensor:
    """A tangent or cotangent, as a tensor of the type of the one that it belongs to."""
    given = asarray(value, None if isinstance(value, Tensor) else like.dtype, like.device.runner)
    if given.shape != like.shape:
        raise ValueError(f"a {role} has shape {given.shape}, and must have its tensor's shape, {like.shape}")
    if given.dtype in dtypes.COMPLEXES and like.dtype not in dtypes.COMPLEXES:
        raise TypeError(f"a {role} is {given.dtype}, and its tensor is {like.dtype}; pass its .real")
    return local(given.astype(like.dtype))
