"""Small eager calls of a composite, as a run of NumPy kernels that is written once for each set of shapes.

On small arrays, finding the way from a decomposition to its kernels takes longer than the kernels do. A
script has that done already, along with all that depends on shapes alone. It calls the very same kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache, partial, wraps
from itertools import chain
from operator import is_not
from typing import Any, NamedTuple, cast

import numpy as np

from gradmaker.autograd import Composite, Op, Tensor, running
from gradmaker.autograd.family import Family
from gradmaker.autograd.gradients import one_step
from gradmaker.autograd.level import Level
from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.node import Node, Rest
from gradmaker.autograd.op import Attrs, F, registry
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.tree import Structure, flatten, unflatten
from gradmaker.autograd.var import Var
from gradmaker.devices import CPU, DType
from gradmaker.devices.dtypes import COMPLEXES, FLOATS, HALVES, float32
from gradmaker.ops.families import Shape, broadcast_shape, in_dtype
from gradmaker.ops.straight_line import Script, as_function

MOST_ELEMENTS = 1 << 16
"""A script holds all its values until it ends, so none may be larger than this."""


class _Unsuited(Exception):
    """This call gets no script."""


class _Writer(Level):
    """Writes down each distinct call of a primitive on variables. Calls on constants it makes at once."""

    def __init__(self) -> None:
        super().__init__(None)
        self.steps: dict[Hashable, Instruction] = {}
        self.sources: dict[tuple[int, str], Any] = {}  # by a variable's identity and the op that made it

    def keeps_whole(self, op: Composite, operands: Sequence[Any]) -> bool:
        return False

    def apply(self, op: Op, operands: Sequence[Any], attrs: Attrs, recording: bool) -> Any:
        if op.maker is not None and not op.maker.is_ours:  # a user's may do something new each time
            raise _Unsuited
        if isinstance(op, Composite) and not (recording and any(getattr(x, "_node", None) for x in operands)):
            return op.expand(operands, attrs)
        return op.call(partial(self._write, op), operands, attrs, recording)

    def _write(self, op: Op, arrays: Sequence[Any], attrs: Attrs) -> Any:
        if isinstance(op, Composite):
            with using(False, self):
                out = op.expand([wrap(x) if hasattr(x, "dtype") else x for x in arrays], attrs)
            return tuple(y._data for y in out) if type(out) is tuple else out._data
        if op.name in ("identity", "detach"):
            return arrays[0]
        halves = [x.dtype for x in arrays if op.family.computes and hasattr(x, "dtype") and x.dtype in HALVES]
        if halves:
            out = self._write(op, [self._cast(x, halves[0], float32) for x in arrays], attrs)
            return self._cast(out, float32, halves[0])
        key = op, repr(attrs), *[id(x) if hasattr(x, "dtype") else repr(x) for x in arrays]
        if (step := self.steps.get(key)) is not None:
            return step.outputs[0]
        found = op.infer(arrays, attrs) if op.rule is None else op.rule(*arrays, **attrs)
        if type(found) is list or math.prod(found[0]) > MOST_ELEMENTS:
            raise _Unsuited
        if Var in map(type, arrays):
            arrays = self._nearer(op, arrays, found[0])
            if op.name in ("reshape", "broadcast") and arrays[0].shape == found[0]:
                return arrays[0]
            out = Var(found[0], found[1], CPU, self.token)
            self.sources[id(out), op.name] = arrays[0]
        else:
            with np.errstate(all="ignore"):
                out = op.run(arrays, attrs)
            out.flags.writeable = False
        self.steps[key] = Instruction(op, tuple(arrays), attrs, (out,))
        return out

    def _cast(self, x: Any, old: DType, new: DType) -> Any:
        is_old = hasattr(x, "dtype") and x.dtype == old
        return self._write(registry["cast"], [x], {"in_dtype": old, "out_dtype": new}) if is_old else x

    def _nearer(self, op: Op, arrays: Sequence[Any], shape: Shape) -> Sequence[Any]:
        """The operands from before any reshaping or broadcasting that the op would do by itself."""
        if op.name == "reshape":
            return [self.sources.get((id(arrays[0]), "reshape"), arrays[0])]
        if not op.family.pointwise or op.name == "keep_zeros":  # which may give back its first operand
            return arrays
        narrow = [self.sources.get((id(x), "broadcast"), x) for x in arrays]
        return narrow if any(map(is_not, narrow, arrays)) and broadcast_shape(*narrow) == shape else arrays

    def needed(self, outputs: Sequence[Any], known: Sequence[Any] = ()) -> list[Instruction]:
        """The steps that lead from what is `known` to the outputs, and those that check values."""
        wanted, done, kept = set(map(id, outputs)), set(map(id, known)), []
        for step in reversed(self.steps.values()):
            (out,) = step.outputs
            if type(out) is Var and id(out) not in done and (id(out) in wanted or step.op.checks):
                kept.append(step)
                wanted.update(map(id, step.inputs))
        return kept[::-1]


class _Scripts(NamedTuple):
    forward: Script  # gives the results, and then what `backward` takes before the gradient
    has_several: bool
    backward: Script | None = None
    wanted: tuple[bool, ...] = ()


def _written(op: Composite, inputs: list[Any], attrs: Attrs, wanted: Any, writer: _Writer) -> _Scripts:
    operands = [x and wrap(x) for x in inputs]
    if any(map(is_not, op.family.prepare(op, operands), operands)):
        raise _Unsuited
    out = op.apply(operands, attrs, current_mode())
    outputs = [y._data for y in (out if type(out) is tuple else (out,))]
    forward = writer.needed(outputs)
    if type(out) is tuple or out.dtype not in FLOATS or op.constant or not any(wanted):
        return _Scripts(as_function(inputs, forward, outputs), type(out) is tuple)

    def widened(x: Any) -> Any:
        is_half = hasattr(x, "dtype") and x.dtype in HALVES
        return in_dtype(x, float32) if is_half and op.family.computes else x

    grad, saved = Var.like(out, writer.token), map(widened, op.save(operands, out, wanted))
    ends = [widened(x) if want else None for x, want in zip(operands, wanted)]
    # What the maker computes again is not written again.
    made = one_step(op, widened(wrap(grad)), list(saved), attrs, ends)
    grads = [None if g is None else g._data for g in made]
    known = [*filter(None, inputs), *(step.outputs[0] for step in forward)]
    backward = writer.needed(grads, known)
    read = set(map(id, chain(grads, *(step.inputs for step in backward))))
    kept = [x for x in known if id(x) in read]
    scripts = as_function(inputs, forward, outputs + kept), as_function([*kept, grad], backward, grads)
    return _Scripts(scripts[0], False, scripts[1], wanted)


@lru_cache(1024)
def _scripts(op: Composite, revision: int, attrs: tuple[Any, ...], *types: Any) -> _Scripts | None:
    """For operands that are None or `(shape, dtype, whether its gradient is wanted)`.

    The very first call gets a script too, so that no rounding depends on how often a shape has come.
    """
    writer = _Writer()
    inputs = [one and Var(one[0], one[1], level=writer.token) for one in types]
    if not op.is_large(inputs) and not any(x and x.dtype in COMPLEXES for x in inputs):
        with suppress(_Unsuited), using(False, writer):
            return _written(op, inputs, dict(attrs), tuple(bool(x and x[2]) for x in types), writer)
    return None


class Scripted(Composite):
    """A composite whose eager calls on the host run from a script, unless they are large enough to compile.

    >>> isinstance(gm.ops.layer_norm, gm.ops.scripts.Scripted)
    True
    """

    def on(self, args: Sequence[Any], attrs: Attrs) -> Any:
        mode = current_mode()
        if mode.level is not None or mode.autocast is not None:
            return super().on(args, attrs)
        arrays, nodes, types = [], [], []
        for x in args:
            is_tensor = isinstance(x, Tensor)
            node, x = (x._node if mode.recording else None, x._data) if is_tensor else (None, x)
            if not (x is None or (type(x) is np.ndarray and (is_tensor or mode.raw))):
                return super().on(args, attrs)
            arrays.append(x)
            nodes.append(node)
            types.append(None if x is None else (x.shape, x.dtype, node is not None))
        try:
            if scripts := _scripts(self, running.revision, tuple(attrs.items()), *types):
                forward, has_several, backward, wanted = scripts
                made = (
                    forward(*arrays)
                    if mode.timer is None
                    else mode.timer(self, _timed(forward), arrays, attrs)
                )
        except (ValueError, TypeError, IndexError):
            scripts = None  # the usual path will say what is wrong
        if not scripts:
            return super().on(args, attrs)
        out: Any = tuple(map(np.asarray, made)) if has_several else np.asarray(made[0])
        if mode.raw:
            return out
        if not (has_several or any(nodes)):
            return wrap(out)
        if backward is None:
            return self.call(lambda *_: out, args, attrs, mode.recording)
        saved = (*self.save(arrays, out, wanted), Rest(backward, *made[1:]))
        return wrap(out, Node(self, attrs, tuple(nodes), saved, out.shape, out.dtype))


def _timed(script: Callable[..., Any]) -> Callable[..., Any]:
    return lambda arrays, attrs: script(*arrays)


def scripted(
    family: Family, compile_from: int | None = None, name: str | None = None
) -> Callable[[Callable[..., Any]], Composite]:
    """`composite`, for one of many ops that reads nothing but its operands and has hashable attributes."""
    return lambda function: Scripted(function, family, compile_from, name or function.__name__)


@lru_cache(1024)
def _maker_script(
    maker: Callable[..., Any], structure: Structure, attrs: tuple[Any, ...], *leaves: Any
) -> Callable[..., Any] | None:
    """For arguments whose arrays are given as `(shape, dtype)`. Unless they nest, they need no structure."""
    writer = _Writer()
    inputs = [Var(x[0], x[1], level=writer.token) if type(x) is tuple else x for x in leaves]
    with suppress(_Unsuited), using(False, writer):
        args = [wrap(x) if type(x) is Var else x for x in inputs]
        args = args if structure is None else unflatten(structure, args)
        outputs = [maker(*args, **dict(attrs))._data]
        return as_function(inputs, writer.needed(outputs), outputs)
    return None


def script_of(function: Callable[..., Any], x: Any, **attrs: Any) -> Callable[..., Any] | None:
    """The script, if it gets one, of a function from one array like `x` to one array."""
    return _maker_script(function, None, tuple(attrs.items()), (x.shape, x.dtype))


def scripted_maker(maker: F) -> F:
    """Decorate the maker of a primitive, or a part of one, that calls many ops to make one array."""

    @wraps(maker)
    def call(*args: Any, **attrs: Any) -> Any:
        if not current_mode().raw:
            return maker(*args, **attrs)
        leaves, structure = flatten(args) if tuple in map(type, args) else (args, None)
        types: list[Any] = []
        for x in leaves:
            if type(x) is not np.ndarray and type(x) is not int and x is not None:
                return maker(*args, **attrs)
            types.append((x.shape, x.dtype) if type(x) is np.ndarray else x)
        script = _maker_script(maker, structure, tuple(attrs.items()), *types)
        return script(*leaves)[0] if script else maker(*args, **attrs)

    return cast(F, call)
