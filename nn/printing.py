"""The `repr` of a module: its tree, with repeated blocks folded and parameters counted."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from gradmaker.autograd import Tensor
from gradmaker.nn.structure import child_entries, own_tensors, walk

if TYPE_CHECKING:
    from gradmaker.nn.module import Module


def describe(root: Module, standard: object) -> str:
    """The text for `root`. A module below it whose `__repr__` is not `standard` describes itself."""
    texts: dict[int, str] = {}
    held: dict[int, dict[int, Tensor]] = {}  # by identity, so that tied weights count once
    for _, module in walk(root, children_first=True):
        children = child_entries(module)
        parameters = held[id(module)] = {id(x): x for _, x in own_tensors(module, "parameter")}
        for _, child in children:
            parameters |= held[id(child)]
        if module is not root and type(module).__repr__ is not standard:
            texts[id(module)] = repr(module)
            continue
        name, settings, count = type(module).__name__, module.extra_repr(), _count(parameters.values())
        if children or "\n" in settings:
            lines = [*settings.splitlines(), *_folded([(key, texts[id(child)]) for key, child in children])]
            body = textwrap.indent("\n".join(lines), "  ")
            texts[id(module)] = f"{name}({count}\n{body}\n)"
        else:
            texts[id(module)] = f"{name}({settings}){count}"
    return texts[id(root)]


def _count(parameters: Collection[Tensor]) -> str:
    total = sum(x.size for x in parameters)
    frozen = sum(x.size for x in parameters if not x.requires_grad)
    text = f"  # {total:,} parameter{'s' * (total != 1)}" + f" ({frozen:,} frozen)" * (frozen > 0)
    return text if parameters else ""


def _folded(children: list[tuple[str, str]]) -> Iterator[str]:
    """A line for each child, or one for a run of numbered children that read alike."""
    for (text, _), group in groupby(children, lambda child: (child[1], child[0].isdigit() or child[0])):
        names = [name for name, _ in group]
        if len(names) == 1:
            yield f"({names[0]}): {text}"
        else:
            head, newline, rest = text.partition("\n")
            head += " each" if "  # " in head else ""
            yield f"({names[0]}-{names[-1]}): {len(names)} x {head}{newline}{rest}"
