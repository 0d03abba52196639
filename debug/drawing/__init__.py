"""`graph`: draws the forward pass beside the backward pass. What does the drawing loads on first use."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gradmaker.autograd import Tensor, TraceError
from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.tree import flatten
from gradmaker.autograd.var import Var, refuse_leaked, user_line

if TYPE_CHECKING:
    from gradmaker.debug.drawing.picture import Picture


def _is_module(value: Any) -> bool:
    return hasattr(type(value), "named_parameters")


def _named(names: Any) -> dict[str, Tensor]:
    """The tensors in a module, or in a dict of tensors and modules, by name."""
    if _is_module(names):
        return dict(names.named_parameters())
    if not isinstance(names, Mapping):
        raise TypeError(f"names must be a module or a dict such as {{'w': w}}, not {type(names).__name__}")
    found: dict[str, Tensor] = {}
    for name, value in names.items():
        if _is_module(value):
            found |= {f"{name}.{key}": x for key, x in _named(value).items()}
        elif isinstance(value, Tensor) and isinstance(name, str):
            found[name] = value
        else:
            raise TypeError(
                "names goes from strings to tensors or modules, as in {'w': w}; "
                f"got {type(name).__name__}: {type(value).__name__}"
            )
    return found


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
    from gradmaker.debug.drawing.tapes import scene_of_tape

    if current_mode().level is not None:
        raise TraceError(
            f"{user_line()}: gm.debug.graph cannot draw inside gm.jit or another transform; "
            "outside it, call gm.debug.graph(function, *arguments)"
        )
    known = _named({} if names is None else names)
    given = flatten((subject, args))[0]
    tensors = [x for x in given if not _is_module(x)]
    for module in filter(_is_module, given):
        known |= {name: x for name, x in _named(module).items() if name not in known}
    if not tensors or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(
            "gm.debug.graph takes tensors, a Program, or a function and its arguments; got "
            + (", ".join(type(x).__name__ for x in given[:8]) or "nothing")
        )
    if any(type(x._data) is Var for x in tensors):
        refuse_leaked()
    with using(False):
        scene = scene_of_tape(tensors, known)
    picture = Picture(scene)
    if path is not None:
        picture.save(path)
    return picture
