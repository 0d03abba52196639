"""Gives a compiled function's results the identities that the plain function's have.

A program computes values, so each of its results is a new tensor. In Python, a result may be an argument, a
tensor that the function keeps, or another result, and a later write to one shows in the other.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.autograd.tree import flatten, unflatten
from gradmaker.compiler.carried import Slot
from gradmaker.compiler.records import with_records
from gradmaker.compiler.replay import MISS, is_borrowed
from gradmaker.transforms.tracing import Capture

Call = Callable[[Sequence[Any]], Any]


def with_identities(replay: Call, captured: Capture, kept: Collection[int]) -> Call:
    """`replay`, or a function around it. `kept` has the ids of the tensors that the user's code can reach."""
    boundary, outsiders = captured.program.boundary, captured.tracer.outsiders
    assert boundary is not None
    results = captured.outputs[: len(captured.outputs) - len(boundary.writes)]
    born = {id(place.holder) for place in boundary.writes if place.field == "birth"}
    first: dict[int, int] = {}
    repeated = {i: at for i, x in enumerate(results) if (at := first.setdefault(id(x), i)) != i}
    holders: dict[int, Tensor | int] = {}
    new_leaves = []  # such as `w.detach().requires_grad_()`, at which a new tape starts
    for i, x in enumerate(results):
        if id(x) in outsiders:
            holder = outsiders[id(x)].holder
            if type(holder) is int or id(holder) in kept:  # and not a constant of the program
                holders[i] = holder
        elif id(x) in born:
            holders[i] = x
        elif x.requires_grad and x.is_leaf:
            new_leaves.append(i)

    whole = set(map(id, boundary.results))

    def call(arguments: Sequence[Any]) -> Any:
        result = replay(arguments)
        if result is MISS:
            return MISS
        leaves, structure = with_records(result, but=whole)
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        for i in new_leaves:
            tensors[i].requires_grad_()
        for i, holder in holders.items():
            tensor = arguments[holder] if isinstance(holder, int) else holder
            tensors[i] = tensors[i] if is_borrowed(tensor) else tensor
        right = (tensors[repeated.get(i, i)] for i in range(len(tensors)))
        return unflatten(structure, [next(right) if isinstance(x, Tensor) else x for x in leaves])

    return call if new_leaves or holders or repeated else replay


def put_arguments_back(slots: Sequence[Slot], stand_ins: dict[int, Tensor], arguments: Sequence[Any]) -> None:
    """Where a trace stored the stand-in of an argument, as in `self.last = x`, store the argument."""
    real = {id(x): arguments[i] for i, x in stand_ins.items() if not is_borrowed(arguments[i])}
    for slot in slots:
        leaves, structure = flatten(slot.get())
        if not real.keys().isdisjoint(map(id, leaves)):
            slot.swap(unflatten(structure, [real.get(id(x), x) for x in leaves]))
