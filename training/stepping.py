"""Eager optimizer steps in machine code.

A program for each subset of the parameters that has gradients would compile without end. So the list of
parameters is halved, and halved again, until every trainable one in a part has a gradient. Each such part is
one program, and all the subsets of `n` parameters together have fewer than `2 * n` of them.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from gradmaker.autograd import Tensor, no_grad
from gradmaker.autograd.mode import current_mode
from gradmaker.autograd.tensor import assign
from gradmaker.autograd.tree import flatten
from gradmaker.compiler import jit
from gradmaker.nn.parameter import snapshot

if TYPE_CHECKING:
    from gradmaker.training.optimizer import Optimizer

COMPILE_FROM = 2048
"""With this many elements to train on the CPU, a built-in optimizer steps in machine code even eagerly."""

_TENSOR_COST = 512
"""The Python work for one more tensor, counted in elements towards `COMPILE_FROM`."""

Span = tuple[int, int]

_programs: weakref.WeakKeyDictionary[Optimizer, dict[Span, Any]] = weakref.WeakKeyDictionary()


class _Part:
    """The step of some of an optimizer's parameters. New state for the others costs it no trace."""

    def __init__(self, optimizer: Optimizer, span: Span) -> None:
        self._optimizer: Any = weakref.ref(optimizer)
        self._span = slice(*span)

    def __call__(self, skip: Tensor | None) -> None:
        self._optimizer()._step_by_ops(skip, self._span)

    def __traced_state__(self) -> Iterable[tuple[Any, Iterable[Any] | None]]:
        optimizer: Optimizer = self._optimizer()
        return optimizer._watched(optimizer._parameters()[self._span])


def _spans(params: Sequence[Tensor]) -> list[Span]:
    """The parts to step, or none if NumPy is quicker. Earlier steps have no say in that."""
    # For each: where it lies, or else whether it could have had a gradient.
    kinds = [
        p._node is not None if p._grad is None else np.ndarray if type(p._data) is np.ndarray else p.device
        for p in params
    ]
    is_few = set(kinds) <= {np.ndarray, True, False} and _TENSOR_COST * kinds.count(np.ndarray) < COMPILE_FROM
    if is_few and sum(p._data.size for p in params if p._grad is not None) < COMPILE_FROM:
        return []
    spans, waiting = [], [(0, len(params))]
    while waiting:
        start, stop = waiting.pop()
        found = set(kinds[start:stop]) - {False}
        if len(found) > 1:
            waiting += ((start + stop) // 2, stop), (start, (start + stop) // 2)
        elif found - {True}:
            spans.append((start, stop))
    return spans


def step_compiled(optimizer: Optimizer, skip: Tensor | None) -> bool:
    """Take the step in machine code, if that is the way for it, and say whether it was."""
    # A subclass may look at values, or count.
    if not (current_mode().plain and type(optimizer).__module__.startswith("gradmaker.")):
        return False
    if not (spans := _spans(optimizer._parameters())):
        return False
    programs = _programs.setdefault(optimizer, {})
    if len(spans) > 1:  # a setting that is no number must fail before the first part writes
        settings = [group[name] for group in optimizer.param_groups for name in optimizer._live_names(group)]
        list(map(float, flatten(settings)[0]))
    if all(span in programs for span in spans):
        for span in spans:
            programs[span](skip)
        return True
    new = {span: programs.get(span) or jit(_Part(optimizer, span)) for span in spans}
    with undone_on_failure(optimizer._written() if len(spans) > 1 else ()):  # compiling invites Ctrl-C
        for program in new.values():
            program(skip)
    programs |= new
    return True


@contextmanager
def undone_on_failure(tensors: Iterable[Tensor]) -> Iterator[None]:
    """A block that puts these tensors back as they were if it raises."""
    before = [(x, snapshot(x)) for x in tensors]
    try:
        yield
    except BaseException:
        with no_grad():
            for tensor, value in before:
                assign(tensor, value)
        raise
