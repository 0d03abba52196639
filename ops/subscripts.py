"""`einsum`: subscripts are planned once, as diagonals, sums and then products of pairs."""

from __future__ import annotations

import itertools
import math
import operator
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gradmaker.autograd import Tensor, composite
from gradmaker.devices import DTypeLike
from gradmaker.ops.casting import astype
from gradmaker.ops.contraction import contract, labels_of
from gradmaker.ops.families import Shape, contraction
from gradmaker.ops.matrices import diagonal
from gradmaker.ops.movement import operands, permute, permute_dims, reshape_op
from gradmaker.ops.reducers import sum_op

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
SPARE_LABELS = "".join(map(chr, range(0x100, 0x140)))
"""A label for each axis that an array can have, for when the letters run out."""

_SEARCHED = 5
"""With this many operands left, every order is tried. With more, the most promising pair goes first."""


class _Alone(NamedTuple):
    """What is done to one operand before it meets the others."""

    diagonals: tuple[tuple[int, int], ...]
    summed: Shape  # these include the axes along which it is broadcast
    is_broadcast_only: bool  # whether all of those have length 1, so that a reshape will do


class _Pair(NamedTuple):
    """Two operands are taken out of the list, and their product is put at its end."""

    first: int
    second: int
    spec: str


class _Plan(NamedTuple):
    alone: tuple[_Alone, ...]
    pairs: tuple[_Pair, ...]
    order: Shape  # of the result's axes, if there is only one operand


def _parsed(subscripts: str, shapes: Sequence[Shape]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with `...` written out."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    given = left.split(",")
    for term in (*given, right):
        if not set(term.replace("...", "", 1)) <= set(_LETTERS):
            raise ValueError(f"{term!r} must be made of letters and at most one '...'")
    if len(given) != len(shapes):
        raise ValueError(f"the subscripts are for {len(given)} operand(s)")
    spare = "".join(label for label in _LETTERS if label not in subscripts) + SPARE_LABELS
    terms, most = [], 0
    for term, shape in zip(given, shapes):
        unnamed = len(shape) - len(term.replace("...", ""))
        if unnamed < 0 or (unnamed and "..." not in term):
            raise ValueError(
                f"{term!r} does not label the axes of shape {shape}; '...' stands for any number"
            )
        terms.append(term.replace("...", spare[:unnamed][::-1]))
        most = max(most, unnamed)
    if not arrow:
        right = "..." + "".join(label for label in _LETTERS if left.count(label) == 1)
    if most and "..." not in right:
        raise ValueError("the result needs '...' too, for the axes that have no label")
    out = right.replace("...", spare[:most][::-1])
    if len(set(out)) < len(out) or not set(out) <= set("".join(terms)):
        raise ValueError("each label of the result must appear there once, and in an operand")
    return terms, out


def _lengths(subscripts: str, terms: Sequence[str], shapes: Sequence[Shape]) -> dict[str, int]:
    """The length of each label. An operand may have 1 instead, but not on one side of a diagonal."""
    lengths: dict[str, int] = {}
    for term, shape in zip(terms, shapes):
        for label, n in zip(term, shape):
            known = lengths.get(label, 1)
            if n != shape[term.index(label)] or (n != known and 1 not in (n, known)):
                axes = f"labelled {label!r}" if label in subscripts else "under '...'"
                raise ValueError(f"the axes {axes} differ in length")
            lengths[label] = known if n == 1 else n
    return lengths


def _cheapest(terms: list[str], out: str, lengths: Mapping[str, int]) -> tuple[int, tuple[_Pair, ...]]:
    """An order in which to multiply the terms, and the number of multiplications that it takes."""
    if len(terms) == 1:
        return 0, ()
    uses = Counter("".join(terms) + out)

    def size(labels: str) -> int:
        return math.prod(lengths[label] for label in set(labels))

    def product(i: int, j: int) -> str:
        both = terms[i] + terms[j]
        kept = "".join(label for label in dict.fromkeys(both) if uses[label] > both.count(label))
        return out if len(terms) == 2 else kept

    def growth(pair: tuple[int, int]) -> tuple[int, int]:
        x, y = terms[pair[0]], terms[pair[1]]
        return size(product(*pair)) - size(x) - size(y), size(x + y)

    def starting_with(i: int, j: int) -> tuple[int, tuple[_Pair, ...]]:
        others = [term for k, term in enumerate(terms) if k not in (i, j)]
        cost, later = _cheapest([*others, product(i, j)], out, lengths)
        first = _Pair(i, j, f"{terms[i]},{terms[j]}->{product(i, j)}")
        return cost + size(terms[i] + terms[j]), (first, *later)

    pairs = list(itertools.combinations(range(len(terms)), 2))
    return min(
        itertools.starmap(starting_with, pairs if len(terms) <= _SEARCHED else [min(pairs, key=growth)])
    )


@lru_cache(maxsize=1024)
def _plan(subscripts: str, shapes: tuple[Shape, ...]) -> _Plan:
    try:
        terms, out = _parsed(subscripts, shapes)
        lengths = _lengths(subscripts, terms, shapes)
    except ValueError as error:
        raise ValueError(
            f"einsum({subscripts!r}) got shapes {', '.join(map(str, shapes))}: {error}"
        ) from None
    owns = [dict(zip(term, shape)) for term, shape in zip(terms, shapes)]
    uses = Counter([*out, *(label for own in owns for label, n in own.items() if n == lengths[label])])
    alone, left = [], []
    for term, own in zip(terms, owns):
        diagonals = []
        while repeated := next((label for label in term if term.count(label) > 1), ""):
            first = term.index(repeated)
            diagonals.append((first, term.index(repeated, first + 1)))
            term = term.replace(repeated, "", 2) + repeated
        summed = [label for label in term if own[label] != lengths[label] or uses[label] == 1]
        alone.append(
            _Alone(tuple(diagonals), tuple(map(term.index, summed)), all(own[a] == 1 for a in summed))
        )
        left.append("".join(label for label in term if label not in summed))
    order = tuple(map(left[0].index, out)) if len(left) == 1 else ()
    return _Plan(tuple(alone), _cheapest(left, out, lengths)[1], order)


def _lined_up(x: Tensor, labels: str, out: str) -> Tensor:
    """`x` with its axes where they are in `out`, so that it broadcasts."""
    if out.endswith(labels):
        return x
    axes = tuple(labels.index(label) for label in out if label in labels)
    shape = tuple(x.shape[labels.index(label)] if label in labels else 1 for label in out)
    return reshape_op(x if axes == tuple(sorted(axes)) else permute(x, axes=axes), shape=shape)


def paired(x: Tensor, y: Tensor, spec: str) -> Tensor:
    """`contract`, or a plain product where that is quicker and needs no more memory than an operand."""
    a, b, out = labels_of(spec)
    if len(set(a + b)) == len(out):
        return _lined_up(x, a, out) * _lined_up(y, b, out)
    if a == b and a.endswith(out) and out:  # as matrix products, these would stride down each column
        return sum_op(x * y, axis=tuple(range(len(a) - len(out))), keepdims=False)
    return contract(x, y, spec=spec)


@composite(contraction, name="einsum")
def einsum_op(*xs: Tensor, subscripts: str) -> Tensor:
    """The sum of products that the subscripts describe."""
    plan = _plan(subscripts, tuple([x.shape for x in xs]))
    left = []
    for x, (diagonals, summed, is_broadcast_only) in zip(xs, plan.alone):
        for axes in diagonals:
            x = diagonal(x, 0, *axes)
        if summed and is_broadcast_only:
            x = reshape_op(x, shape=tuple(n for i, n in enumerate(x.shape) if i not in summed))
        elif summed:
            x = sum_op(x, axis=summed, keepdims=False)
        left.append(x)
    for first, second, spec in plan.pairs:
        y = left.pop(second)
        left.append(paired(left.pop(first), y, spec))
    return left[0] if plan.pairs else permute_dims(left[0], plan.order)


def _from_sublists(args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and operands of a call such as `einsum(x, [0, 1], y, [1, 2], [0, 2])`."""

    def term(labels: Any) -> str:
        if not all(label is ... or 0 <= operator.index(label) < len(_LETTERS) for label in labels):
            raise ValueError(f"einsum's labels must be `...` or from 0 to {len(_LETTERS) - 1}, got {labels}")
        return "".join("..." if label is ... else _LETTERS[label] for label in labels)

    result = "->" + term(args[-1]) if len(args) % 2 else ""
    return ",".join(map(term, args[1::2])) + result, args[:-1:2]


def einsum(*args: Any, optimize: Any = False, dtype: DTypeLike | None = None) -> Tensor:
    """Multiply operands along the axes that share a label, and sum over the labels that the result lacks.

    It takes all of NumPy's subscripts, as a string or as lists of integers. It always multiplies in
    pairs, in an order that it finds to be cheap, so `optimize` changes nothing.

    >>> gm.einsum("ij,j->i", [[1, 2], [3, 4]], [1, 10]).tolist()
    [21, 43]
    """
    if len(args) < 2:
        raise ValueError("einsum needs subscripts and at least one operand, as in einsum('ij->i', x)")
    subscripts, given = (args[0], args[1:]) if isinstance(args[0], str) else _from_sublists(args)
    xs = operands(*given) if dtype is None else [astype(x, dtype) for x in operands(*given)]
    if len(xs) == 1 and not _plan(subscripts, (xs[0].shape,)).alone[0].summed:
        view: Tensor = einsum_op.function(*xs, subscripts=subscripts)  # widening would make it a copy
        return view
    return einsum_op(*xs, subscripts=subscripts)
