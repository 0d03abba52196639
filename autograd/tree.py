"""Takes nested lists, tuples and dicts apart, and puts them together again."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

Structure: TypeAlias = tuple[type, tuple[Any, ...], tuple["Structure", ...]] | None
"""A container's type, keys and children, or None for a leaf. It is hashable."""


def _split(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if kind is dict or kind is OrderedDict:
        return kind, tuple(tree), tuple([_split(child, leaves) for child in tree.values()])
    if kind is tuple or kind is list or (isinstance(tree, tuple) and hasattr(kind, "_make")):
        return kind, (), tuple([_split(child, leaves) for child in tree])
    leaves.append(tree)
    return None


def _join(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_join(child, leaves) for child in children]
    if issubclass(kind, dict):
        return kind(zip(keys, items))
    build: Callable[[list[Any]], Any] = getattr(kind, "_make", kind)  # a named tuple has `_make`
    return build(items)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree` in order, and its structure."""
    leaves: list[Any] = []
    return leaves, _split(tree, leaves)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The tree with this structure and these leaves."""
    return _join(structure, iter(leaves))


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied to each leaf."""
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))
