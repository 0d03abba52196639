"""`Op`, the registry, and the path that every op call takes."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

from gradmaker.autograd import running
from gradmaker.autograd.family import Family, Rule
from gradmaker.autograd.maker import Maker, zero_maker
from gradmaker.autograd.mode import Mode, current_mode, using
from gradmaker.autograd.node import Node
from gradmaker.autograd.running import LARGE, as_arrays, in_float32, made_up, named, recast
from gradmaker.autograd.tensor import Tensor, wrap
from gradmaker.autograd.var import Var, refuse_leaked
from gradmaker.devices import CPU, Array, Device, DType, backend, device_of
from gradmaker.devices.dtypes import HALVES, INEXACT, bool_, float16, float32

F = TypeVar("F", bound=Callable[..., Any])
Attrs = dict[str, Any]
registry: dict[str, Op] = {}


class Op:
    """An operation: a kernel, a shape-and-dtype rule and a grad maker. Calling it runs and records it.

    >>> gm.ops.cast
    <op cast(x, in_dtype=, out_dtype=)>
    """

    function: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], family: Family, rule: Rule | None, name: str) -> None:
        parameters = self._parameters(function)
        self.name = self.__name__ = name
        self.__doc__ = self.doc = function.__doc__
        self.__module__ = str(function.__module__)
        self.is_builtin = self.__module__.startswith("gradmaker.ops.")
        self.function, self.family, self.rule = function, family, rule or family.rule
        self.inputs = tuple(p.name for p in parameters if p.kind is not p.KEYWORD_ONLY)
        self.attrs = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        self.defaults = {
            p.name: p.default for p in parameters if p.name in self.attrs and p.default is not p.empty
        }
        self.arity = None if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(self.inputs)
        self.kernel: Callable[..., Array] = function
        self.maker: Maker | None = None
        self.short_maker: Callable[..., Any] | None = None  # its function, if that needs no `pullback`
        self._usual: Collection[DType] = ()  # the dtypes that take the short way through `on`
        self._halves: Collection[DType] = ()
        if type(self).apply is Op.apply:
            self._shorten(halves=type(self).run is Op.run)
        # From how many elements an eager call runs as machine code.
        self.compile_from = LARGE if self.is_builtin and family.pointwise and not self.attrs else sys.maxsize
        self._conditions: int = getattr(family, "conditions", 0)  # how many leading operands are booleans
        self._takes_indices: bool = getattr(family, "takes_indices", False)  # after the first operand
        self._as_they_are = {float, int} if family.pointwise else {type(None)}
        self.batch = family.batch
        self.forward: Callable[..., Any] | None = None
        self.reduces = False  # whether a large call on 16-bit floats is compiled, so that none is stored wide
        self.checks = False  # whether it may raise for some values, and so runs even if its result is unused
        self.communicates = False  # whether other processes take part, so that one cannot repeat it alone
        self.constant = False  # whether it has the zero maker
        self.guarded = False  # whether its maker could turn a zero gradient into NaN
        self._register()

    def _shorten(self, halves: bool) -> None:
        self._usual = frozenset(self.family.usual) - HALVES
        self._halves = HALVES if halves and float16 in self.family.usual else ()

    def _register(self) -> None:
        """Names are unique. A user's op that meets another module's gets its own module's name in front."""
        other = registry.get(self.name)
        if other is not None and other.__module__ != self.__module__:
            is_ours = self.__module__.startswith("gradmaker.")  # which may be loaded after the user's
            assert not (is_ours and other.__module__.startswith("gradmaker.")), self.name
            renamed = other if is_ours else self
            renamed.name = f"{renamed.__module__}.{renamed.name}"
            registry[renamed.name] = renamed
        registry[self.name] = self

    @staticmethod
    def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
        return list(inspect.signature(function).parameters.values())[1:]

    def grad_maker(self, function: F, reads: Mapping[str, str] | None = None, selects: bool = False) -> F:
        """Decorate this op's grad maker (see `Maker`). One that `selects` only passes or drops entries."""
        old, self.maker = self.maker, Maker(function, self.inputs, reads)
        if self.is_builtin and old is not None and not (old.is_ours and self.maker.is_ours):
            running.revision += 1
        self.constant = function is zero_maker
        self.short_maker = self.maker.short(self.attrs) if type(self) is Op else None
        self.guarded = self.family.pointwise and not selects and bool(self.maker.needs)
        return function

    def grad_maker_with(self, *, selects: bool = False, **reads: str) -> Callable[[F], F]:
        """`grad_maker` with options: `x="y out"` says that the gradient of `x` reads only `y` and `out`."""
        return lambda function: self.grad_maker(function, reads or None, selects)

    def batch_rule(self, rule: F) -> F:
        """Decorate the `BatchRule` of an op for which its family's does not hold."""
        self.batch = rule
        return rule

    def forward_rule(self, rule: F) -> F:
        """For an op that holds a program, whose forward mode is that of the program.

        The rule goes from `(inputs, tangents, **attributes)` to the results and their tangents.
        """
        self.forward = rule
        return rule

    def __call__(self, *args: Any, **attrs: Any) -> Tensor:
        if len(args) != self.arity and self.arity is not None:
            raise TypeError(f"{self.name} takes {self.arity} input(s) by position, got {len(args)}: {self!r}")
        if self.defaults:
            attrs = self.defaults | attrs
        result: Tensor = self.on(args, attrs)
        return result

    def on(self, args: Sequence[Any], attrs: Attrs) -> Any:
        """The result for a caller's arguments. This is the whole of the usual call, on the host."""
        mode = current_mode()
        if not mode.direct:
            if mode.autocast is not None:
                return mode.autocast(self, args, attrs)
            return self.apply(self.family.prepare(self, args), attrs, mode)
        arrays: list[Any] = []
        has_number, kernel, large = False, self.kernel, self.compile_from
        nodes, dtype, wanted = [], None, 1  # a bit for each operand, after the first 1
        for x in args:
            if isinstance(x, Tensor):
                node, x = x._node, x._data
            elif type(x) in self._as_they_are or mode.raw:
                node = None
            else:
                break
            if type(x) is ndarray:
                if x.dtype is not dtype:
                    if len(arrays) < self._conditions:
                        if x.dtype is not bool_:
                            break
                    elif dtype is not None:
                        if not (self._takes_indices and x.dtype.kind == "i"):
                            break
                    elif (dtype := x.dtype) not in self._usual:
                        if dtype not in self._halves:
                            break
                        if self.family.computes:
                            kernel, large = partial(in_float32, kernel, dtype), min(large >> 4, LARGE)
                if x.size >= large:
                    break
            elif type(x) not in self._as_they_are or len(arrays) < self._conditions:
                break
            else:
                has_number = True
            arrays.append(x)
            nodes.append(node)
            wanted += wanted + (node is not None)
        else:
            if dtype is None:
                is_usual = not args and attrs.get("device") is CPU
            else:  # a number may turn integers into floats, and is rounded to be compared with 16-bit floats
                is_usual = not (has_number and (dtype.kind in "bi" or (self.constant and dtype in HALVES)))
            if is_usual:
                try:
                    out = kernel(np, *arrays, **attrs) if attrs else kernel(np, *arrays)
                except (ValueError, TypeError, IndexError) as error:
                    raise self._explained(error, arrays, attrs) from None
                if type(out) is not ndarray:
                    out = as_arrays(out)
                if mode.raw:
                    return out
                if not (mode.recording and wanted & (wanted - 1)) or self.constant:
                    return wrap(out) if type(out) is not tuple else tuple(map(wrap, out))
                if type(out) is tuple or out.dtype is not dtype or self.maker is None:
                    return self.record(arrays, attrs, tuple(nodes), out)
                saved = self.maker.savers[wanted](arrays, out)
                return wrap(out, Node(self, attrs, tuple(nodes), saved, out.shape, dtype))
        return self.apply(self.family.prepare(self, args), attrs, mode)

    def apply(self, operands: Sequence[Any], attrs: Attrs, mode: Mode) -> Any:
        """Run this op on prepared operands, or hand it to the transform in progress."""
        if (level := mode.level) is not None:
            operands = [level.stand_in(x) if isinstance(x, Tensor) else x for x in operands]
            return level.apply(self, operands, attrs, mode.recording)
        run = self.run if mode.timer is None else partial(mode.timer, self, self.run)
        return run(operands, attrs) if mode.raw else self.call(run, operands, attrs, mode.recording)

    def call(self, run: Callable[..., Any], operands: Sequence[Any], attrs: Attrs, recording: bool) -> Any:
        """What `run(arrays, attrs)` gives, as tensors, which are on the tape if any operand is."""
        arrays, nodes = [], []
        for operand in operands:
            if isinstance(operand, Tensor):
                arrays.append(operand._data)
                nodes.append(operand._node)
            else:
                arrays.append(operand)
                nodes.append(None)
        out = run(arrays, attrs)
        if recording and any(nodes) and not self.constant:
            return self.record(arrays, attrs, tuple(nodes), out)
        return tuple(map(wrap, out)) if type(out) is tuple else wrap(out)

    def record(self, arrays: Sequence[Any], attrs: Attrs, nodes: tuple[Node | None, ...], out: Any) -> Any:
        """The result of a call, as a tensor or tensors on the tape."""
        several = type(out) is tuple
        if not several and out.dtype not in INEXACT:
            return wrap(out)
        saved = (
            self.save(arrays, out, tuple(map(bool, nodes))) if self.maker is None or self.maker.needs else ()
        )
        if several:
            return results_of(Node(self, attrs, nodes, saved, (len(out),), None), out)
        return wrap(out, Node(self, attrs, nodes, saved, out.shape, out.dtype))

    def save(self, inputs: Sequence[Any], out: Any, wanted: tuple[bool, ...]) -> tuple[Any, ...]:
        """What the maker needs of a call, for the wanted gradients."""
        if self.maker is None:
            raise TypeError(f"{self.name} has no grad maker; add one with @{self.name}.grad_maker")
        return self.maker.save(inputs, out, wanted)

    def run(self, arrays: Sequence[Any], attrs: Attrs) -> Any:
        """The result for bare arrays."""
        half, on_host = None, "device" not in attrs
        for array in arrays:
            if type(array) is ndarray and array.dtype is float32:
                continue
            if hasattr(array, "dtype"):
                on_host = on_host and isinstance(array, (ndarray, np.generic))
                if array.dtype in HALVES and self.family.computes:
                    half = array.dtype
        if on_host and self.compile_from <= LARGE and type(self) is Op:
            function = self if half is None else lambda *xs: recast(self(*xs), float32, half)
            if (out := running.as_loop(self, function, arrays, self.compile_from)) is not NotImplemented:
                return out
        elif on_host and half is not None and self.reduces and arrays[0].size >= LARGE:
            return running.compiled((self, repr(attrs)), partial(self, **attrs), arrays)
        elif not on_host:
            arrays = [self._bare(array) for array in arrays]
            device = self.device(arrays, attrs)
        kernel = self.kernel if half is None else partial(in_float32, self.kernel, half)
        try:
            if on_host:
                out = kernel(np, *arrays, **attrs)
            else:
                out = backend(device).run(device, kernel, arrays, attrs)
        except (ValueError, TypeError, IndexError) as error:
            raise self._explained(error, arrays, attrs) from None
        return out if type(out) is ndarray else as_arrays(out)

    def is_large(self, operands: Sequence[Any]) -> bool:
        """Whether an eager call on these operands runs as code that is compiled for their shapes."""
        return False

    def _bare(self, operand: Any) -> Any:
        """The array of an operand. Code that runs on bare arrays may still close over a tensor."""
        array = operand._data if isinstance(operand, Tensor) else operand
        if type(array) is Var:
            refuse_leaked()
        return array

    def device(self, arrays: Sequence[Any], attrs: Attrs) -> Device:
        """The device of the result."""
        if "device" in attrs:
            chosen: Device = attrs["device"]
            return chosen
        device, *others = {device_of(array).runner for array in arrays if hasattr(array, "dtype")} or {CPU}
        if others:
            names = " and ".join(sorted(map(str, (device, *others))))
            raise ValueError(f"{self.name} got tensors on {names}; move them to one device with .to(device=)")
        return device

    def infer(self, arrays: Sequence[Any], attrs: Attrs) -> Any:
        """The `(shape, dtype)` of the result, or a list of them, without running anything."""
        if attrs.keys() != set(self.attrs):
            is_numpys = self.is_builtin and attrs.keys() & {"out", "where"}
            cure = ". For out= and where=, call NumPy's own function with the tensors" if is_numpys else ""
            raise TypeError(f"{self.name} takes the attributes {list(self.attrs)}, got {list(attrs)}{cure}")
        if self.rule is None:
            return self._types_by_trial(arrays, attrs)
        try:
            return self.rule(*arrays, **attrs)
        except (ValueError, TypeError, IndexError) as error:
            raise named(error, self.name, arrays) from None

    def variables(self, arrays: Sequence[Any], attrs: Attrs, level: object) -> Any:
        """A new variable for the result, or a tuple of them."""
        device, types = self.device(arrays, attrs), self.infer(arrays, attrs)
        if type(types) is list:
            return tuple(Var(shape, dtype, device, level) for shape, dtype in types)
        return Var(types[0], types[1], device, level)

    def _types_by_trial(self, arrays: Sequence[Any], attrs: Attrs) -> Any:
        """For an op without a rule: the types of what its kernel gives for made-up elements."""
        try:
            with using(False), np.errstate(all="ignore"):
                out = self.run(made_up(arrays), attrs)
        except Exception as error:
            error.add_note(f"{self.name} has no rule=, so it was run on made-up values to find its shape")
            raise
        return [(y.shape, y.dtype) for y in out] if type(out) is tuple else (out.shape, out.dtype)

    def _explained(self, error: Exception, arrays: Sequence[Any], attrs: Attrs) -> Exception:
        """Kernels check nothing, for speed; once one has failed, the rule says why more clearly."""
        if self.rule is not None:
            self.infer(arrays, attrs)
        return named(error, self.name, arrays)

    def pullback(self, grad: Any, saved: Sequence[Any], attrs: Attrs, wanted: Sequence[Any]) -> list[Any]:
        """The gradients of the wanted inputs, given that of the result."""
        assert self.maker is not None
        return self.maker.call(grad, saved, attrs, wanted)

    def __reduce__(self) -> tuple[Any, ...]:
        return _registered, (self.name, self.__module__)

    def __repr__(self) -> str:
        return f"<op {self.name}({', '.join([*self.inputs, *(name + '=' for name in self.attrs)])})>"


def _registered(name: str, module: str) -> Op:
    if name not in registry:
        importlib.import_module(module)
    return registry[name]


def results_of(call: Node, arrays: Sequence[Array]) -> tuple[Tensor, ...]:
    """A tensor for each result of a recorded call that has several."""
    results = tuple(map(wrap, arrays))
    for position, result in enumerate(results):
        if result.dtype in INEXACT:
            result._node = Node(None, position, (call,), (), result.shape, result.dtype)
    return results


def primitive(
    family: Family | None = None, rule: Rule | None = None, name: str | None = None
) -> Callable[[Any], Op]:
    """Make an op of a kernel `(xp, <inputs>, *, <attributes>)`, where `xp` is NumPy or CuPy.

    With no family, it takes tensors as they come. With no rule either, `jit` finds the result's shape by
    running the kernel on made-up values.

    >>> from gradmaker.ops.families import floating
    >>> @gm.autograd.primitive(floating)
    ... def cube(xp, x):
    ...     return xp.power(x, 3)
    >>> @cube.grad_maker
    ... def cube_grad(grad, x):
    ...     return grad * 3 * x * x
    >>> gm.grad(gm.grad(cube))(2.0).item()
    12.0
    >>> del gm.autograd.registry["cube"]
    """
    chosen = family_or_plain(family, "primitive")
    return lambda kernel: Op(kernel, chosen, rule, name or kernel.__name__)


def family_or_plain(family: Family | None, decorator: str) -> Family:
    """The family of a new op. Without one, it prepares nothing, like `identity`."""
    if callable(family):
        raise TypeError(f"write @{decorator}() with parentheses, or @{decorator}(family)")
    return registry["identity"].family if family is None else family
