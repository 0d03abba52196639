"""Takes nested state apart into named arrays and a JSON tree, and puts it together again.

Files of every version must stay readable: add to this format, and never change what it means.
"""

from __future__ import annotations

import json
import math
import os
import reprlib
import struct
from collections import OrderedDict
from collections.abc import Mapping, Sequence, Set
from typing import Any, NoReturn

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.autograd.tensor import wrap
from gradmaker.devices import Array, Device, as_dtype, dtypes, is_array, transfer
from gradmaker.training.checkpoints.container import MAX_HEADER, TOO_LARGE, Reader, Unreadable

VERSION = 1
MAX_DEPTH = 100
"""How many containers may lie one inside another."""

_VERSION_KEY, _TREE_KEY = "gradmaker.version", "gradmaker.tree"
_TAGS: dict[type, str] = {list: "list", tuple: "tuple", dict: "dict", OrderedDict: "ordered_dict"}
_CONTAINERS = {tag: kind for kind, tag in _TAGS.items()}
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

Path = tuple[str | int, ...]


def take_apart(state: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """The tensors and arrays of `state` by name, and the metadata that holds the rest."""
    encoder = _Encoder()
    tree = json.dumps(encoder.encode(state, ()), separators=(",", ":"))
    # Hugging Face's loaders look for "format".
    return encoder.entries, {"format": "pt", _VERSION_KEY: str(VERSION), _TREE_KEY: tree}


def put_together(file: Reader, device: Device) -> Any:
    """The state in a file."""
    if _VERSION_KEY not in file.metadata and _TREE_KEY not in file.metadata:
        return _flat(file, device)
    version = file.metadata.get(_VERSION_KEY, "")
    if version != str(VERSION):
        if not version.isdecimal() or version.startswith("0"):
            _malformed(f"its format version is {version[:20]!r}")
        raise Unreadable(
            f"it has the newer format version {version[:20]}, and this release reads version {VERSION}; "
            "upgrade gradmaker"
        )
    try:
        tree = json.loads(file.metadata.get(_TREE_KEY, ""))
    except RecursionError:
        raise Unreadable(f"it is {_TOO_DEEP}") from None
    except ValueError as error:
        _malformed(f"{_TREE_KEY} is not JSON ({error})")
    decoder = _Decoder(file, device)
    state = decoder.decode(tree, 0)
    if decoder.unread:
        _malformed(f"it has no place for the tensor {min(decoder.unread)!r}")
    return state


def _flat(file: Reader, device: Device) -> dict[str, Tensor]:
    """Another program's file. `safetensors.torch.save_model` notes each tied name that it drops."""
    arrays = {name: transfer(file.read(name), device) for name in file.names}
    notes = sorted(file.metadata.items())
    tied = {name: arrays[kept] for name, kept in notes if kept in arrays and name != "format"}
    return {name: wrap(array) for name, array in (tied | arrays).items()}


class _Encoder:
    def __init__(self) -> None:
        self.entries: dict[str, Any] = {}
        self._open: set[int] = set()
        self._finished: dict[int, int] = {}  # so that a container is written once, however often it is held
        self._room = MAX_HEADER

    def _text(self, text: str) -> str:
        self._room -= len(text)
        if self._room < 0:
            raise ValueError(TOO_LARGE)
        return text

    def encode(self, value: Any, path: Path) -> Any:
        kind = type(value)
        if value is None or kind is bool:
            return value
        if kind is str:
            return self._text(value)
        if kind is int:
            return value if -(2**63) <= value < 2**63 else ["int", self._text(f"{value:x}")]
        if kind is float:
            return value if math.isfinite(value) else ["float", struct.pack(">d", value).hex()]
        if kind is complex:
            return ["complex", self.encode(value.real, path), self.encode(value.imag, path)]
        if kind in _TAGS:
            return self._container(value, path)
        if isinstance(value, Tensor):
            return self._entry("tensor", value, path)
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            return self._entry("scalar" if isinstance(value, np.generic) else "array", value, path)
        raise TypeError(f"gm.save cannot store {_where(path)}, of type {kind.__name__}; {_cure(value)}")

    def _container(self, value: Any, path: Path) -> list[Any]:
        if id(value) in self._finished:
            return ["same", self._finished[id(value)]]
        if id(value) in self._open:
            raise ValueError(f"gm.save cannot store {_where(path)}, which contains itself; break the cycle")
        if len(path) == MAX_DEPTH:
            raise ValueError(f"gm.save cannot store {_where(path[:3])}, which is {_TOO_DEEP}; flatten it")
        self._open.add(id(value))
        node: list[Any] = [_TAGS[type(value)]]
        if isinstance(value, dict):
            for key, item in value.items():
                if type(key) not in (str, int):
                    raise TypeError(
                        f"gm.save cannot store the key {key!r} of {_where(path)}, of type "
                        f"{type(key).__name__}; make it a str or an int"
                    )
                node += self.encode(key, path), self.encode(item, (*path, key))
        else:
            node += [self.encode(item, (*path, i)) for i, item in enumerate(value)]
        self._open.remove(id(value))
        self._finished[id(value)] = len(self._finished)
        return node

    def _entry(self, tag: str, value: Any, path: Path) -> list[str]:
        try:
            dtype = as_dtype(value.dtype)
        except TypeError:
            raise TypeError(
                f"gm.save cannot store {_where(path)}, of dtype {value.dtype}; use its .tolist(), "
                "or a dtype that tensors can have"
            ) from None
        if dtype == dtypes.complex128 and value.ndim == 64:  # its pairs would need an axis that NumPy lacks
            raise ValueError(f"gm.save cannot store {_where(path)}, complex128 with 64 axes; reshape it")
        name = ".".join(map(str, path)).encode(errors="replace").decode()
        while name in self.entries or name == "__metadata__":
            name += f"~{len(self.entries)}"
        self.entries[self._text(name)] = value
        return [tag, name, "complex128"] if dtype == dtypes.complex128 else [tag, name]


def _where(path: Path) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in path)


def _cure(value: Any) -> str:
    if hasattr(value, "state_dict"):
        return "save its .state_dict()"
    if isinstance(value, np.dtype | Device | os.PathLike):
        return "save str() of it"
    if isinstance(value, bytes | bytearray):
        return "save np.frombuffer(value, np.uint8)"
    if isinstance(value, np.random.Generator):
        return "save its .bit_generator.state"
    if is_array(value) or hasattr(value, "__dlpack__"):
        return f"it is {type(value).__module__}'s, so convert it with gm.tensor"
    for like, plain in ((Mapping, dict), (str, str), (tuple, tuple), (Sequence | Set, list), (int, int)):
        if isinstance(value, like):
            return f"save {plain.__name__}() of it, since its type would not come back"
    return "save its contents in a dict. Tensors, arrays, numbers, strings, None, lists, tuples and dicts fit"


def _malformed(cause: str) -> NoReturn:
    raise Unreadable(f"its structure is malformed: {cause}")


class _Decoder:
    def __init__(self, file: Reader, device: Device) -> None:
        self._file, self._device = file, device
        self.unread = set(file.names)
        self._finished: list[Any] = []

    def decode(self, node: Any, depth: int) -> Any:
        match node:
            case None | str() | int() | float():
                return node
            case [str(tag), *items] if tag in _CONTAINERS:
                if depth == MAX_DEPTH:
                    raise Unreadable(f"it is {_TOO_DEEP}")
                items = [self.decode(item, depth + 1) for item in items]
                self._finished.append(_container(_CONTAINERS[tag], items))
                return self._finished[-1]
            case ["same", int(number)] if 0 <= number < len(self._finished):
                return self._finished[number]
            case ["tensor" | "array" | "scalar" as tag, str(name), *how] if how in ([], ["complex128"]):
                array = self._array(name, paired=bool(how))
                if tag == "scalar" and array.shape:
                    _malformed(f"the scalar {name!r} has shape {array.shape}")
                if tag == "tensor":
                    return wrap(transfer(array, self._device))
                return array if tag == "array" else array[()]
            case ["int", str(digits)]:
                return _hexadecimal(digits)
            case ["complex", real, imag]:
                return complex(_float(real), _float(imag))
        return _float(node)

    def _array(self, name: str, paired: bool) -> Array:
        if name not in self.unread:
            _malformed(f"the tensor {name!r} is missing, or is used twice")
        self.unread.remove(name)
        array = self._file.read(name)
        if paired and (array.dtype != dtypes.float64 or array.shape[-1:] != (2,)):
            _malformed(f"{name!r} does not hold pairs of float64")
        return array.view(dtypes.complex128)[..., 0] if paired else array


def _container(kind: Any, items: list[Any]) -> Any:
    if not issubclass(kind, dict):
        return kind(items)
    keys = items[::2]
    if len(items) % 2 or not {str, int}.issuperset(map(type, keys)) or len(set(keys)) < len(keys):
        _malformed("a dict does not alternate between distinct keys and their values")
    return kind(zip(keys, items[1::2]))


def _hexadecimal(digits: str) -> int:
    try:
        return int(digits, 16)
    except ValueError:
        _malformed(f"{digits[:20]!r} is not a hexadecimal number")


def _float(node: Any) -> float:
    match node:
        case float():
            return node
        case ["float", str(digits)] if 0 <= (bits := _hexadecimal(digits)) < 2**64:
            return float(struct.unpack(">d", bits.to_bytes(8))[0])
    _malformed(f"{reprlib.repr(node)} is no value of format version {VERSION}")
