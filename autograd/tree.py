"""Takes nested lists, tuples and dicts apart, and puts them together again."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

Structure: TypeAlias = tuple[type, tuple[Any, ...], tuple["Structure", ...]] | None
"""A container's type, keys and children, or None for a leaf. It is hashable."""


Fields: TypeAlias = Callable[[Any], dict[str, Any] | None]
"""The attributes of an object that is to be taken apart as well."""


def _split(tree: Any, leaves: list[Any], fields: Fields | None) -> Structure:
    kind = type(tree)
    if kind is dict or kind is OrderedDict:
        return kind, tuple(tree), tuple([_split(child, leaves, fields) for child in tree.values()])
    if kind is tuple or kind is list or (isinstance(tree, tuple) and hasattr(kind, "_make")):
        return kind, (), tuple([_split(child, leaves, fields) for child in tree])
    if fields is not None and (inside := fields(tree)):
        return kind, tuple(inside), tuple([_split(child, leaves, fields) for child in inside.values()])
    leaves.append(tree)
    return None


def _join(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_join(child, leaves) for child in children]
    if issubclass(kind, dict):
        return kind(zip(keys, items))
    if keys:  # a record, whose constructor has done its work already
        record = kind.__new__(kind)
        for key, item in zip(keys, items):
            object.__setattr__(record, key, item)
        return record
    build: Callable[[list[Any]], Any] = getattr(kind, "_make", kind)  # a named tuple has `_make`
    return build(items)


def flatten(tree: Any, fields: Fields | None = None) -> tuple[list[Any], Structure]:
    """The leaves of `tree` in order, and its structure."""
    leaves: list[Any] = []
    return leaves, _split(tree, leaves, fields)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The tree with this structure and these leaves."""
    return _join(structure, iter(leaves))


def leaves_along(structure: Structure, tree: Any, spread: Callable[[Any], bool] | None = None) -> list[Any]:
    """What `tree` has at the places of the leaves of `structure`. Lists stand for tuples, and keys may
    come in any order. A value for which `spread` holds stands for a whole branch.
    """
    if structure is None:
        return [tree]
    kind, keys, children = structure
    if spread is not None and spread(tree):
        branches = [tree] * len(children)
    elif issubclass(kind, dict) and isinstance(tree, dict) and tree.keys() == set(keys):
        branches = [tree[key] for key in keys]
    elif not issubclass(kind, dict) and isinstance(tree, list | tuple) and len(tree) == len(children):
        branches = list(tree)
    else:
        wanted = f"the keys {list(keys)}" if issubclass(kind, dict) else f"{len(children)} item(s)"
        found = list(tree) if isinstance(tree, dict) else len(tree) if type(tree) in (list, tuple) else "none"
        raise ValueError(f"expected a {kind.__name__} with {wanted}, got {type(tree).__name__} with {found}")
    return [leaf for child, branch in zip(children, branches) for leaf in leaves_along(child, branch, spread)]


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied to each leaf."""
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))
