"""Reads a tape for a picture, and leaves it as it was."""

from __future__ import annotations

import copy
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.autograd.maker import OUT
from gradmaker.autograd.mode import using
from gradmaker.autograd.node import Finisher, Node, unrounded
from gradmaker.autograd.tape import Backward
from gradmaker.autograd.var import Var
from gradmaker.debug.drawing.boxes import (
    Box,
    Item,
    Scene,
    check_size,
    in_order,
    is_small,
    maker_name,
    shortened,
    taken,
    written,
)
from gradmaker.devices.dtypes import FLOATS
from gradmaker.ops.creation import ones_like


def _nodes(roots: Sequence[Node]) -> list[Node]:
    """The roots and all that they depend on, oldest first. It stops as soon as there are too many."""
    seen, stack, calls = set(roots), list(roots), set()
    while stack:
        node = stack.pop()
        calls.add(node.call)
        check_size(len(calls))
        fresh = {parent for parent in node.inputs if parent is not None} - seen
        seen |= fresh
        stack += fresh
    return sorted(seen, key=lambda node: -node.order)


def _saved(node: Node) -> dict[int, Any]:
    """What a call kept for its maker: operands by position, and the result at OUT."""
    if node.op is None or node.op.maker is None or type(node.saved) is not tuple:
        return {}
    kept = zip(node.op.maker.sources(len(node.inputs)), node.saved)
    return {source: x for source, x in kept if x is not None and source < len(node.inputs)}


def _gap(call: Node, position: int) -> str:
    """What to write for an operand that has no value on the tape."""
    maker = call.op and call.op.maker
    is_asked_for = maker and maker._reads is None and position in maker.sources(len(call.inputs))
    return "None" if is_asked_for and type(call.saved) is tuple else "·"


def _owner(node: Node) -> Tensor | None:
    owner = None if node.owner is None else node.owner()
    return owner if owner is not None and owner._node is node else None


def _values(nodes: Sequence[Node], tensors: Sequence[Tensor]) -> dict[Node, Any]:
    """The values that makers saved or tensors still hold, and the small ones that follow from those."""
    held = [x for x in (*tensors, *map(_owner, nodes)) if x is not None and x._node is not None]
    sure: dict[Any, Any] = {x._node: x._data for x in held if not x._version}  # the same as when it was used
    for node in nodes:
        sure |= {node if i == OUT else node.inputs[i]: x for i, x in _saved(node).items()}
    sure.pop(None, None)
    for node in (node for node in nodes if node not in sure):
        if node.op is None:
            if node.inputs and node.call in sure:
                sure[node] = sure[node.call][node.attrs]
        elif node.op.is_builtin and not node.op.communicates and is_small(node.shape):
            saved = _saved(node)
            operands = [saved.get(i, sure.get(parent)) for i, parent in enumerate(node.inputs)]
            if all(x is not None for x in operands):
                with using(False, raw=True), np.errstate(all="ignore"):
                    sure[node] = node.op.run(operands, node.attrs)
    return {x._node: x._data for x in held if x._node} | sure


def _gradients(nodes: Sequence[Node], root: Tensor) -> dict[Node, Tensor]:
    """The small gradients of `root`, from a pass over a copy of the tape that has no hooks."""
    twins: dict[Any, Any] = {None: None}
    for node in nodes:
        twin = twins[node] = copy.copy(node)
        twin.inputs, twin.hooks = tuple(twins[parent] for parent in node.inputs), ()
    wanted = {twins[node]: node for node in nodes if node.dtype is not None and is_small(node.shape)}
    found = Backward(None, True, False).run([(twins[root._node], ones_like(root))], wanted)
    return {wanted[twin]: grad for twin, grad in found.items()}


def _has_hooks(node: Node) -> bool:
    return any(hook is not unrounded and not isinstance(hook, Finisher) for hook in node.hooks)


def _unused(letter: str, names: Mapping[str, Tensor]) -> Iterator[str]:
    return (name for i in itertools.count() if (name := f"{letter}{i}") not in names)


class _Reader:
    """Makes an item of each call, each leaf and each constant that was saved."""

    def __init__(self, nodes: Sequence[Node], tensors: Sequence[Tensor], names: Mapping[str, Tensor]) -> None:
        self._values = _values(nodes, [*tensors, *names.values()])
        self._constant_names = {id(x._data): name for name, x in names.items() if x._node is None}
        self._constants: dict[int, Item] = {}
        self._uses = Counter(parent for node in nodes if node.op for parent in node.inputs)
        self.items: dict[Node, Item] = {}
        self.has_gaps = False
        self.names = {x._node: name for name, x in reversed(list(names.items())) if x._node}
        self._fresh = {letter: _unused(letter, names) for letter in "xvc"}
        self._results: dict[Node, list[Node]] = {}
        for node in nodes:
            if node.dtype is not None:
                self._results.setdefault(node.call, []).append(node)
                if node not in self.names:
                    self.names[node] = next(self._fresh["v" if node.call.op else "x"])

    def constant(self, array: Any) -> Item:
        if id(array) not in self._constants:
            name = self._constant_names.get(id(array)) or next(self._fresh["c"])
            self._constants[id(array)] = Item(Box("constant", name, [repr(Var.like(array))], written(array)))
        return self._constants[id(array)]

    def add(self, call: Node, grads: Mapping[Node, Tensor]) -> None:
        results = self._results[call]
        types, values, notes, gradients = [], [], [], []
        for node in results:
            assert node.dtype is not None
            name = shortened(self.names[node])
            types.append(repr(Var(node.shape, node.dtype)))
            values += written(self._values.get(node), f"{name} = " * (call is not node))
            gradient = grads[node]._data if node in grads else None
            gradients += taken(f"grad_{name}", gradient) if call.op else written(gradient)
            notes += [f"{self._uses[node]} gradients add up"] * (self._uses[node] > 1)
            notes += ["has a hook, not run here"] * _has_hooks(node)
        if call.op is None:
            name = self.names[call]
            boxes = (
                Box("input", name, types, values),
                Box("gradient", f"grad_{name}", notes + types, gradients),
            )
            self.items[call] = Item(*boxes)
            return
        saved, operands, inputs = _saved(call), [], []
        for i, parent in enumerate(call.inputs):
            if parent is not None:
                inputs.append(self.items[parent.call])
                operands.append(self.names[parent])
            elif hasattr(saved.get(i), "dtype"):
                inputs.append(self.constant(saved[i]))
                operands.append(inputs[-1].forward.title)
            else:
                operands.append(f"{saved[i]:.4g}" if i in saved else _gap(call, i))
                self.has_gaps |= operands[-1] == "·"
        by_position = {node.attrs: self.names[node] for node in results if node is not call}
        targets = (
            [by_position.get(i, "_") for i in range(call.shape[0])] if by_position else [self.names[call]]
        )
        title = f"{', '.join(targets)} = {call.name}({', '.join(shortened(x) for x in operands)})"
        self.items[call] = Item(
            Box("op", title, [", ".join(types)], values),
            Box("maker", maker_name(call.op), notes, gradients),
            inputs,
            [self.items[parent.call] for parent in call.inputs if parent is not None],
        )


def scene_of_tape(tensors: Sequence[Tensor], names: Mapping[str, Tensor]) -> Scene:
    """All that was recorded on the way to `tensors`, with the gradients of the first."""
    roots = [x._tracked_node("gm.debug.graph") for x in tensors]
    nodes = _nodes(roots)
    reader, first = _Reader(nodes, tensors, names), tensors[0]
    heading, captions, grads = "backward", [], {}
    if any(node.saved is None for node in nodes):
        grads = {node: x._grad for node in nodes if (x := _owner(node)) is not None and x._grad is not None}
        captions.append(
            "backward() has freed this graph, so the gradients are each tensor's .grad. "
            "To see the others, draw it before, or pass retain_graph=True."
        )
    elif first.size != 1 or first.dtype not in FLOATS:
        captions.append("To see gradients, draw one real number, such as a sum.")
    elif not any(node.op and node.op.communicates for node in nodes):  # the other processes are not drawing
        try:
            grads, heading = _gradients(nodes, first), f"backward from {reader.names[roots[0]]}"
        except Exception as error:  # a faulty maker is a reason to want the picture
            where = " ".join(getattr(error, "__notes__", ()))
            captions.append(f"Backward fails {where}: {type(error).__name__}: {error}")
    for node in nodes:
        if node.call is node:
            reader.add(node, grads)
    if reader.has_gaps:
        captions.append(
            "· stands for a constant that the tape did not need to keep, or for an input left out."
        )
    return Scene(in_order(list(reader.items.values())), heading, captions)
