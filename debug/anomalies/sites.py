"""Which line called an op, and on whose behalf: what the call stack and the tape can tell."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Sequence
from typing import Any, Literal

from gradmaker.autograd import Op, Tensor
from gradmaker.autograd.node import Node
from gradmaker.autograd.var import Var
from gradmaker.debug.anomalies.report import Site
from gradmaker.debug.anomalies.trails import Derivative, Trail, is_elementwise, named, on_host

_CALLED = ("gradmaker.ops.", "gradmaker.nn.", "gradmaker.training.")
_PUBLIC = re.compile(r"[a-zA-Z]\w*(\.[a-zA-Z]\w*)?")


@functools.lru_cache(4096)
def _role(module: str, function: str) -> Literal["user", "transform", "public", "private"]:
    if module.partition(".")[0] not in ("gradmaker", "numpy"):
        return "user"
    if module.startswith("gradmaker.transforms."):
        return "transform"
    return "public" if module.startswith(_CALLED) and _PUBLIC.fullmatch(function) else "private"


def current_site() -> Site:
    """The innermost line outside gradmaker and NumPy, and the outermost public function of ours below it."""
    frame, function, home = sys._getframe(), None, ""
    while frame.f_back:
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_qualname
        role = _role(module, name)
        if role == "user":
            break
        if role == "transform":  # what a transform calls is its own business
            function, home = None, ""
        elif role == "public":
            function, home = name.removeprefix("Methods."), module
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno, function, home)


class Marked(dict[str, Any]):
    """A node's attributes, with more about its call. So what is known of a node lasts as long as the node."""

    site: Site
    operands: Sequence[Any] = ()
    trails: Sequence[Trail | None] = ()  # of each result
    made_for: Derivative | None = None  # on the private tape of a transpose: the maker that made the call


def site_of(node: Node) -> Site | None:
    """The line that made `node`, if that ran inside the block."""
    return attrs.site if type(attrs := node.call.attrs) is Marked else None


def array_of(x: Any) -> Any:
    """The elements behind a tensor, also under `vmap` and `jvp`, or None. Anything else stays as it is."""
    while isinstance(x, Tensor | Var):
        x = x._data if isinstance(x, Tensor) else x.value
    return None if isinstance(x, Node) else x


def _values(given: dict[str, Any]) -> dict[str, Any]:
    arrays = {name: array_of(x) for name, x in given.items()}
    return {k: on_host(x) for k, x in arrays.items() if hasattr(x, "dtype") or isinstance(x, int | float)}


def held_by(node: Node, grad: Any) -> dict[str, Any]:
    """By name, what the maker of `node` works from: the op's inputs or what it saved, and the gradient."""
    assert node.op is not None and node.op.maker is not None
    needs, operands = node.op.maker.needs, getattr(node.attrs, "operands", ())
    held = named(node.op, operands) if operands else {}
    if not held and type(node.saved) is tuple and len(needs) == len(node.saved):
        held = {need.name: x for need, x in zip(needs, node.saved)}
    return held | {"grad": grad}


def of_node(node: Node, grad: Any) -> Derivative:
    """The work of the maker of `node`."""
    assert node.op is not None
    shape = node.shape if is_elementwise(node.op) else None
    return Derivative(node.name, "backward", site_of(node), shape, _values(held_by(node, grad)))


def of_tangent(op: Op, inputs: Sequence[Any], out: Any, site: Site | None) -> Derivative:
    """The work of forward mode for a call."""
    shape = out.shape if is_elementwise(op) else None
    return Derivative(op.name, "tangent", site, shape, _values(named(op, inputs)))
