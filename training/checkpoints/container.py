"""The safetensors container: named arrays and a few strings.

The library checks and reads files. They are written here, since its writer needs every array packed in host
memory at once, and reports a full disk without its error number.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import Array, as_dtype
from gradmaker.training.checkpoints.atomic import refuse_special

MAX_HEADER = 100_000_000
"""In bytes. The safetensors library reads no more."""

TOO_LARGE = (
    f"gm.save keeps names, numbers and strings in a header of at most {MAX_HEADER:,} bytes, and this state "
    "needs more; make long lists of numbers into tensors or arrays"
)

_CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
_NAMES = {code: name for name, code in _CODES.items()}

_CONVERT = "open it with the library that wrote it, and write its tensors with save_file from safetensors"
_SIGNATURES = {
    b"PK\x03\x04": f"a zip archive, as torch.save and np.savez write; {_CONVERT}",
    **{bytes([0x80, n]): f"a pickle, which could run any code; {_CONVERT}" for n in (2, 3, 4, 5)},
    b"\x93NUMPY": "a NumPy .npy file; use np.load",
    b"\x89HDF": f"an HDF5 file; {_CONVERT}",
    b"GGUF": f"a GGUF file; {_CONVERT}",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"version https://git-lfs": "a Git LFS pointer; get the real file with `git lfs pull`",
    b"<": "an HTML or XML page, as a failed download leaves; download the file again",
    b"{": "JSON text. If it is the index of several safetensors files, load each of those",
}


class Unreadable(Exception):
    """Why a file cannot be loaded."""


def pieces(entries: Mapping[str, Any], metadata: dict[str, str]) -> Iterator[Any]:
    """The bytes of a file of tensors and arrays. Those that need packing are packed one at a time."""
    # Widest first, after a padded header, so that every array is aligned.
    names = sorted(entries, key=lambda name: -entries[name].dtype.itemsize)
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name in names:
        shape, dtype = entries[name].shape, entries[name].dtype
        start, end = end, end + math.prod(shape) * dtype.itemsize
        code, shape = ("F64", (*shape, 2)) if dtype.name == "complex128" else (_CODES[dtype.name], shape)
        header[name] = {"dtype": code, "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER:
        raise ValueError(TOO_LARGE)
    return chain([len(text).to_bytes(8, "little"), text], (_packed(entries[name]) for name in names))


def _packed(x: Any) -> Array:
    array = x._values("gm.save") if isinstance(x, Tensor) else x
    dtype = array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else array.dtype
    return np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)


class Reader:
    """An open file. Each array is read when it is asked for, into memory of its own."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.names: list[str] = file.keys()
        self.metadata: dict[str, str] = file.metadata() or {}

    def read(self, name: str) -> Array:
        """The array of this name."""
        code = self._file.get_slice(name).get_dtype()
        if code not in _NAMES:
            raise Unreadable(f"{name!r} has the dtype {code}, which gradmaker lacks; convert it to bfloat16")
        dtype = as_dtype(_NAMES[code])  # first, as this is what tells NumPy of bfloat16
        try:
            return self._file.get_tensor(name).view(dtype)
        except (ValueError, OverflowError) as error:
            raise Unreadable(f"{name!r} has a shape that no array can have ({error})") from None


@contextmanager
def reading(path: str) -> Iterator[Reader]:
    """The file at `path`, once its header has been checked against its size."""
    from safetensors import SafetensorError, safe_open

    refuse_special(path)
    with open(path, "rb") as raw:
        start, size = raw.read(64), os.fstat(raw.fileno()).st_size
    header = int.from_bytes(start[:8], "little")
    # Only after the length is seen to be absurd: a real length can begin like any signature.
    if size < 8 or header > MAX_HEADER or start[8:9] not in (b"{", b""):
        raise Unreadable(_what_else(start))
    if size < 8 + header:
        raise Unreadable(f"it is cut short, at {size:,} bytes, inside its header; copy or download it again")
    try:
        # Not mapped, since a mapped file that shrinks kills the process.
        with safe_open(path, "numpy", backend="pread") as file:
            yield Reader(file)
    except SafetensorError as error:
        cause = "cut short, or has bytes added" if "not fully covered" in str(error) else "damaged"
        raise Unreadable(f"it is {cause} ({error}); copy or download it again") from None


def _what_else(start: bytes) -> str:
    if len(start) < 8:
        return f"it is cut short, at {len(start)} bytes" if start else "it is empty"
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    found = [kind for signature, kind in _SIGNATURES.items() if text.startswith(signature)]
    if start[8:10] == b'{"' and start[6:8] == b"\0\0":
        return f"its header claims more than the limit of {MAX_HEADER:,} bytes"
    return "it is not a safetensors file" + (f", but {found[0]}" if found else f": it begins {start[:16]!r}")
