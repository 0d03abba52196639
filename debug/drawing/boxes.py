"""What a picture shows, apart from where: a box for each value, and one beside it for its gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from gradmaker.autograd import Composite, Op
from gradmaker.devices import backend_of
from gradmaker.devices.dtypes import INEXACT, compute_dtype

MOST_BOXES = 300
"""The most ops and inputs in one picture."""

SMALL = 16
"""The most elements of a value that is written out, if it has no more than four rows."""

_WIDTH = 34

Style = Literal["op", "input", "constant", "maker", "gradient"]


class Box(NamedTuple):
    """A title, and lines under it: notes, values, and then code."""

    style: Style
    title: str
    notes: Sequence[str] = ()
    lines: Sequence[str] = ()
    code: Sequence[str] = ()

    @property
    def texts(self) -> list[str]:
        return [self.title, *self.notes, *self.lines, *self.code]


@dataclass(eq=False)
class Item:
    """An op call or an input, on both sides of the picture."""

    forward: Box
    backward: Box | None = None
    inputs: list[Item] = field(default_factory=list)
    flows: list[Item] = field(default_factory=list)  # the inputs to which it sends a gradient

    @property
    def is_input(self) -> bool:
        return self.forward.style in ("input", "constant")


class Scene(NamedTuple):
    """Items, each after those that it uses, and the words around them."""

    items: Sequence[Item]
    heading: str  # of the backward side
    captions: Sequence[str] = ()


def check_size(count: int) -> None:
    """Refuse a graph that is too large to read."""
    if count > MOST_BOXES:
        raise ValueError(
            f"gm.debug.graph draws up to {MOST_BOXES} ops and inputs, and this graph has more. Draw one "
            "layer or step (detach() its input), or read it as text with print(gm.trace(f, *args))"
        )


def is_small(shape: Sequence[int]) -> bool:
    """Whether a value of this shape is written out."""
    return 0 < math.prod(shape) <= SMALL and math.prod(shape[:-1]) <= 4


def written(array: Any, label: str = "") -> list[str]:
    """The lines that show a small array after `label`. There are none for a large one, or for None."""
    if array is None or not is_small(array.shape):
        return []
    host = np.asarray(backend_of(array).to_host(array)).astype(compute_dtype(array.dtype))
    texts = [f"{x:.4g}" if host.dtype in INEXACT else str(x) for x in host.ravel().tolist()]
    width = max(map(len, texts)) if host.ndim > 1 else 0
    grid = np.array([text.rjust(width) for text in texts]).reshape(host.shape)
    text = np.array2string(
        grid, _WIDTH, separator=", ", formatter={"all": str}, threshold=SMALL, legacy=False
    )
    first, *others = filter(None, text.splitlines())
    if label and (others or len(label + first) > _WIDTH):
        return [label.rstrip(), first, *others]
    return [label + first, *others]


def taken(name: str, gradient: Any) -> list[str]:
    """The lines that show which gradient a maker is given."""
    return written(gradient, f"takes {name} = ") or [f"takes {name}"]


def shortened(text: str, most: int = 20) -> str:
    """`text`, without its middle if it has more than `most` characters."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - (most + 1) // 2 :]}"


def maker_name(op: Op) -> str:
    """What to call the grad maker of `op`."""
    if isinstance(op, Composite) and not op.has_own_maker:
        return f"makers of the parts of {op.name}"
    name = getattr(op.maker and op.maker.function, "__name__", "")
    return name if name.strip("_").isidentifier() else f"maker of {op.name}"


def in_order(items: Sequence[Item]) -> list[Item]:
    """The ops in their order, with each input just before the first op that uses it."""
    ops = [item for item in items if not item.is_input]
    used = dict.fromkeys(x for op in ops for x in (*op.inputs, op))
    check_size(len(used))
    return [*(item for item in items if item not in used), *used]
