"""`save` and `load`: nested state in one safetensors file. docs/checkpoints.md defines the format."""

from __future__ import annotations

import os
from typing import Any, Never

from gradmaker.autograd.tracer import is_tracing
from gradmaker.autograd.var import TraceError, user_line
from gradmaker.devices import DeviceLike, as_device
from gradmaker.training.checkpoints import container, structure
from gradmaker.training.checkpoints.atomic import replacing

__all__ = ["load", "save"]

_CURES = {
    "map_location": "use device=",
    "weights_only": "leave it out, as nothing is ever unpickled",
    "mmap": "leave it out, as tensors are read into memory",
}


def _as_path(path: Any, action: str) -> str:
    if is_tracing():
        raise TraceError(f"{user_line()}: gm.{action} cannot be compiled; call it outside gm.jit")
    if not isinstance(path, str | bytes | os.PathLike):
        call = "gm.save(state, path)" if action == "save" else "gm.load(path)"
        raise TypeError(f"{call} takes the name of a file, as a str or a Path, not a {type(path).__name__}")
    return os.fsdecode(path)


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Write tensors, arrays, numbers, strings and None, nested in lists, tuples and dicts, to a file.

    The file is replaced whole or not at all. Tensors keep their values, and not `requires_grad` or `.grad`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gm.save({"epoch": 3, "betas": (0.9, 0.99)}, f"{folder}/run.safetensors")
    ...     gm.load(f"{folder}/run.safetensors")
    {'epoch': 3, 'betas': (0.9, 0.99)}
    """
    path = _as_path(path, "save")
    entries, metadata = structure.take_apart(obj)
    pieces = container.pieces(entries, metadata)
    with replacing(path) as file:
        file.writelines(pieces)


def load(path: str | os.PathLike[str], device: DeviceLike | None = None, **unknown: Never) -> Any:
    """What `save` wrote, or the dict of tensors in any other safetensors file. Nothing is unpickled.

    Tensors go to `device`, or else to the default device, wherever they were saved from.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gm.save(gm.nn.LayerNorm(2).state_dict(), f"{folder}/model.safetensors")
    ...     gm.load(f"{folder}/model.safetensors", device="cpu")["weight"].tolist()
    [1.0, 1.0]
    """
    for name in unknown:
        raise TypeError(f"gm.load has no {name}; {_CURES.get(name, 'it takes a path and device=')}")
    path, device = _as_path(path, "load"), as_device(device)
    try:
        with container.reading(path) as file:
            return structure.put_together(file, device)
    except container.Unreadable as error:
        raise ValueError(f"cannot load {path}: {error}") from None
