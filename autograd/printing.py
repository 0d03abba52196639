"""How tensors print."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from gradmaker.autograd.var import Var
from gradmaker.devices import backend_of
from gradmaker.devices.dtypes import compute_dtype

if TYPE_CHECKING:
    from gradmaker.autograd.tensor import Tensor

_options: dict[str, Any] = {"precision": 4, "threshold": 1000, "edgeitems": 3, "max_line_width": 80}


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
) -> None:
    """Set the digits shown, the size past which the middle is left out, the items kept, and the width.

    >>> gm.set_printoptions(precision=4)
    >>> gm.tensor(1 / 3)
    tensor(0.3333, dtype=float32, device='cpu', requires_grad=False)
    """
    given = dict(zip(_options, (precision, threshold, edgeitems, linewidth), strict=True))
    chosen = {name: operator.index(value) for name, value in given.items() if value is not None}
    if any(value < 0 for value in chosen.values()):
        raise ValueError(f"print options cannot be negative, got {chosen}")
    _options.update(chosen)


def describe(tensor: Tensor) -> str:
    """The values, dtype, device and `requires_grad` of a tensor."""
    data = tensor._data
    if type(data) is Var:
        values = f"<traced>, shape={tensor.shape}"
    else:
        host = backend_of(data).to_host(data).astype(compute_dtype(data.dtype), copy=False)
        values = np.array2string(host, separator=", ", prefix="tensor(", **_options)
        if tensor.size == 0 and tensor.ndim > 1:
            values += f", shape={tensor.shape}"
    return (
        f"tensor({values}, dtype={tensor.dtype}, device='{tensor.device}', "
        f"requires_grad={tensor._node is not None})"
    )
