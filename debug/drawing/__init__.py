"""`graph`: draws the forward pass beside the backward pass. What does the drawing loads on first use."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gradmaker.autograd import Program, Tensor, TraceError
from gradmaker.autograd.mode import using
from gradmaker.autograd.tracer import is_tracing
from gradmaker.autograd.tree import flatten
from gradmaker.autograd.var import Var, user_line
from gradmaker.transforms.arguments import is_module
from gradmaker.transforms.naming import tensors_in

if TYPE_CHECKING:
    from gradmaker.debug.drawing.boxes import Scene
    from gradmaker.debug.drawing.picture import Picture


def _named(names: Any) -> dict[str, Tensor]:
    """The tensors in a module, or in a dict of tensors and modules, by name."""
    if is_module(names):
        return dict(names.named_parameters())
    if not isinstance(names, Mapping):
        raise TypeError(f"names must be a module or a dict such as {{'w': w}}, not {type(names).__name__}")
    for name, value in names.items():
        if not (isinstance(name, str) and (is_module(value) or any(tensors_in(name, value)))):
            raise TypeError(
                "names goes from strings to tensors or modules, as in {'w': w}; "
                f"got {type(name).__name__}: {type(value).__name__}"
            )
    return {path: x for name, value in names.items() for path, x in tensors_in(name, value)}


def _scene(subject: Any, args: Sequence[Any], names: dict[str, Tensor]) -> Scene:
    from gradmaker.debug.drawing.programs import scene_of_program, traced_with_gradients
    from gradmaker.debug.drawing.tapes import scene_of_tape

    if callable(subject):
        program = subject if isinstance(subject, Program) else traced_with_gradients(subject, args)
        return scene_of_program(program, args, names)
    given = flatten((subject, args))[0]
    tensors = [x for x in given if not is_module(x)]
    if not tensors or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(
            "gm.debug.graph takes tensors, a Program, or a function and its arguments; got "
            + (", ".join(type(x).__name__ for x in given[:8]) or "nothing")
        )
    for module in filter(is_module, given):
        for name, x in _named(module).items():
            while names.setdefault(name, x) is not x:  # as when two modules each have a "weight"
                name += "'"
    with using(False):
        return scene_of_tape(tensors, names)


def graph(
    subject: Any, /, *args: Any, names: Any = None, path: str | os.PathLike[str] | None = None
) -> Picture:
    """Draw each op beside its grad maker, with the values and gradients that are small.

    Give it tensors, to draw their tape; or a `Program`; or a function and example arguments.
    `names` is a dict such as `{"w": w}`, or a module, whose parameters have names already.
    The picture shows itself in a notebook, and is saved if there is a `path`.
    Drawing changes no `.grad` and frees nothing. More than 300 ops and inputs are refused.

    >>> w = gm.tensor(3.0, requires_grad=True)
    >>> picture = gm.debug.graph(w * w, names={"w": w})
    >>> "multiply(w, w)" in picture.svg, "multiply_grad" in picture.svg, w.grad
    (True, True, None)
    """
    from gradmaker.debug.drawing.picture import Picture

    has_variables = any(type(getattr(x, "_data", x)) is Var for x in flatten((subject, args))[0])
    if is_tracing() or has_variables:
        raise TraceError(
            f"{user_line()}: gm.debug.graph cannot draw inside gm.jit or another transform; "
            "outside it, call gm.debug.graph(function, *arguments)"
        )
    picture = Picture(_scene(subject, args, _named({} if names is None else names)))
    if path is not None:
        picture.save(path)
    return picture
