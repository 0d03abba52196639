"""`Maker`: a grad maker, and what the tape must keep for it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

NOTHING, OUT = -1, -2


class Patch(NamedTuple):
    """A gradient that is `values` at the basic index `key` (on bare arrays, any index), and zero elsewhere.

    The engine gathers patches into one array, so that many slices of `x` cost the size of `x` once.

    >>> gm.ops.get_slice.maker.function(5.0, key=(0,))
    Patch(key=(0,), values=5.0)
    """

    key: tuple[Any, ...]
    values: Any


@functools.cache
def _bits(flags: tuple[bool, ...]) -> int:
    return int("1" + "".join("01"[flag] for flag in flags), 2)


class _Savers(dict[int, Callable[[Sequence[Any], Any], tuple[Any, ...]]]):
    """What to save, by a number whose bits, after a first 1, say which gradients are wanted."""

    def __init__(self, make: Callable[[int], Any]) -> None:
        self._make = make

    def __missing__(self, bits: int) -> Any:
        saver = self._make(bits)
        return self.setdefault(bits, saver) if bits < 256 else saver  # a variadic op has too many patterns


class Maker:
    """A function `(grad, <what it needs>, *, <attributes>)` that gives the gradient of each input.

    Its parameter names say what is kept alive: an input's name, `<input>_shape`, `out` or `*inputs`.
    It returns a gradient, or a tuple of them if the op has several inputs. None stands for zero,
    and a function of no arguments is called only if its gradient is wanted.
    A keyword-only parameter `wanted` gets a flag for each input instead, for gradients that share work.
    `reads` may narrow, input by input, which of the parameters that input's gradient needs.

    An op with several results gets a tuple as `grad`, with None for those that were not used.
    When nothing records, the makers in `ops/` get bare arrays, for speed. Users' makers always get tensors.
    """

    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[str], reads: Mapping[str, str] | None = None
    ) -> None:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        self.function = function
        self._inputs, self._reads = list(inputs), reads
        self.needs = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL)]
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._attrs = None if takes_all else [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
        self.takes_keywords = self._attrs != []
        self._asks_wanted = "wanted" in (self._attrs or ())
        # Transforms' makers call transforms, and users' may do anything that works on a tensor.
        module = str(getattr(function, "__module__", None))
        self.is_ours = module.startswith("gradmaker.")
        self.takes_arrays = self.is_ours and not module.startswith("gradmaker.transforms.")
        self._needs_shapes = any(self._is_shape(p.name) for p in self.needs)
        self._sources: dict[int, list[int]] = {}
        self.savers = _Savers(self._saver)
        for p in self.needs:
            if not (p.name in (*inputs, "out", "inputs") or self._is_shape(p.name)):
                raise TypeError(
                    f"{function.__name__} asks for {p.name!r}; after the gradient, a maker can take "
                    f"{', '.join(inputs)}, out or <input>_shape, and then attributes as keyword-only"
                )
        names = [p.name for p in self.needs]
        if reads and (set(reads) != set(inputs) or not set(" ".join(reads.values()).split()) <= set(names)):
            raise TypeError(f"say for each of {', '.join(inputs)} which of {names} it reads; got {reads}")

    def short(self, attrs: Sequence[str]) -> Callable[..., Any] | None:
        """The function, taking all these attributes or none, if bare arrays can go straight to it."""
        function, names = self.function, self._attrs
        if not self.takes_arrays or self._asks_wanted:
            return None
        if not names or set(names) == set(attrs):
            return function
        return lambda *args, **given: function(*args, **{name: given[name] for name in names})

    def _is_shape(self, name: str) -> bool:
        return name not in self._inputs and name.removesuffix("_shape") in self._inputs

    def sources(self, count: int) -> list[int]:
        """For each saved value: its input's position, `count` more for a shape, or OUT."""
        if count in self._sources:
            return self._sources[count]
        found: list[int] = []
        for p in self.needs:
            is_shape = self._is_shape(p.name)
            name = p.name.removesuffix("_shape") if is_shape else p.name
            if name in self._inputs:
                first = self._inputs.index(name)
                positions = range(first, count if p.kind is p.VAR_POSITIONAL else first + 1)
                found += [count + i if is_shape else i for i in positions]
            else:
                found += [OUT] if name == "out" else range(count)
        return self._sources.setdefault(count, found) if count <= len(self._inputs) else found

    def _saver(self, bits: int) -> Callable[[Sequence[Any], Any], tuple[Any, ...]]:
        """A function from a call's inputs and result to what must be kept."""
        wanted = [bit == "1" for bit in bin(bits)[3:]]
        picks = self.sources(len(wanted))
        if self._reads is not None:
            read = " ".join(self._reads[name] for name, want in zip(self._inputs, wanted) if want).split()
            picks = [pick if p.name in read else NOTHING for pick, p in zip(picks, self.needs)]
        if not picks:
            return lambda arrays, out: ()
        # A slice, because itemgetter gives a tuple only for several items.
        pick = itemgetter(*picks) if picks[1:] else itemgetter(slice(picks[0], picks[0] + 1 or None))
        if self._needs_shapes:
            return lambda arrays, out: pick((*arrays, *[getattr(x, "shape", ()) for x in arrays], out, None))
        return lambda arrays, out: pick((*arrays, out, None))

    def save(self, arrays: Sequence[Any], out: Any, wanted: tuple[bool, ...]) -> tuple[Any, ...]:
        """What to keep from a call so that the wanted gradients can be made."""
        return self.savers[_bits(wanted) if len(wanted) < 8 else _bits.__wrapped__(wanted)](arrays, out)

    def call(self, grad: Any, saved: Sequence[Any], attrs: Any, wanted: Sequence[Any]) -> list[Any]:
        """The gradient of each input that is wanted, and None for the others."""
        if self._asks_wanted:
            attrs = attrs | {"wanted": tuple(map(bool, wanted))}
        if not (attrs and self.takes_keywords):
            made = self.function(grad, *saved)
        else:
            takes_all = self._attrs is None or len(self._attrs) == len(attrs)
            made = self.function(
                grad, *saved, **attrs if takes_all else {k: attrs[k] for k in self._attrs or ()}
            )
        if type(made) is not tuple and type(made) is not list:
            made = (made,)
        if len(made) != len(wanted):
            raise TypeError(f"{self.function.__name__} gave {len(made)} gradient(s) for {len(wanted)} inputs")
        gradients = []
        for one, want in zip(made, wanted):
            gradients.append(None if not want else one() if callable(one) else one)
        return gradients


def zero_maker(grad: Any) -> None:
    """The maker of an op whose result is a constant. Such calls never reach the tape.

    >>> gm.ops.full.maker.function is gm.autograd.zero_maker
    True
    """
