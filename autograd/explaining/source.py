"""Prints a `Program` as Python."""

from __future__ import annotations

import ast
import cmath
import sys
import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gradmaker.autograd.explaining.listing import Listing, Names
from gradmaker.autograd.explaining.notes import Origin
from gradmaker.autograd.op import Op, registry
from gradmaker.autograd.var import Var
from gradmaker.devices import Device, backend_of
from gradmaker.devices.dtypes import INEXACT, float32

if TYPE_CHECKING:
    from gradmaker.autograd.program import Instruction, Place, Program

SPELLED_OUT = 64
"""A captured tensor of up to this many elements is printed; a larger one becomes a parameter."""

_ARITHMETIC = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "pow": "**",
    "matmul": "@",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "bitwise_left_shift": "<<",
    "bitwise_right_shift": ">>",
}
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_UNARY = {"negative": "-", "bitwise_invert": "~"}
_ROLES = {
    "maker": "backward of",
    "tangent": "tangent of",
    "seed": "starts at",
    "total": "adds to the .grad of",
}
_WIDEST = 72  # a longer line does not push the comments of the others to the right


def _number(value: float | complex) -> str:
    is_literal = cmath.isfinite(value) and repr(ast.literal_eval(repr(value))) == repr(value)
    if is_literal:  # -1j is not: it has a real part of -0
        return repr(value)
    return f"{type(value).__name__}({repr(value)!r})"


def _briefly(value: Any) -> Any:
    """Nested float32 numbers, each with no more digits than it takes to get it back."""
    if type(value) is list:
        return list(map(_briefly, value))
    short = float(str(np.float32(value)))
    return short if np.float32(short) == value else value


def mark(origin: Origin, names: Mapping[Var, str]) -> str:
    """Words that lead from a line to the forward line that it comes from."""
    known = [names[var] for var in origin.results if var in names]
    results = ", ".join(known if len(known) <= 4 else [*known[:3], "..."])
    if origin.op == "identity" and origin.role == "maker":  # which passes its gradient on, and writes nothing
        return f"adds up the gradient of {results or 'a tensor'}"
    op = origin.op if origin.op is None or origin.op.isidentifier() else repr(origin.op)
    subject = f"{results} ({op})" if results and op else results or op or "a tensor"
    return f"{_ROLES[origin.role]} {subject}"


def _heading(listing: Listing, number: int) -> str:
    if number == 0:
        return "# After the backward pass"
    return f"# Backward pass {listing.passes[number]}" if len(listing.passes) > 1 else "# Backward pass"


def _aligned(lines: list[tuple[str, str, str]]) -> list[str]:
    """Each line of code with its types and its mark, in columns."""
    column = max((len(code) for code, types, _ in lines if types and len(code) <= _WIDEST), default=0)
    second = max((len(types) for _, types, marked in lines if marked and len(types) <= 24), default=0)
    return [
        f"{code:{column}}  # {types:{second}}  {marked}".rstrip() if types else code
        for code, types, marked in lines
    ]


class Speller:
    """Writes expressions, and collects what they need: imports, users' ops, and objects with no spelling."""

    prefix, ops_prefix = "gm.", "gm.ops."

    def __init__(self) -> None:
        self.free = Names()
        self.imports = {"import gradmaker as gm"}
        self.definitions: list[str] = []
        self.captured: dict[str, Any] = {}
        self.known: dict[int, str] = {}  # by the identity of an op, a body or an object

    def _object(self, value: Any) -> str:
        if id(value) not in self.known:
            name = self.known[id(value)] = self.free.numbered("object")
            self.captured[name] = value
        return self.known[id(value)]

    def _op(self, op: Op) -> str:
        if registry.get(op.name) is not op:
            return self._object(op)
        if op.is_builtin:
            is_public = getattr(sys.modules["gradmaker"], op.name, None) is op
            return (self.prefix if is_public else self.ops_prefix) + op.name
        if op.__module__.startswith("gradmaker."):
            self.imports.add(f"import {op.__module__}")
            return self.ops_prefix + op.name
        if id(op) not in self.known:
            self.known[id(op)] = self.free.like(f"{op.name}_op")
            self.definitions.append(f"{self.known[id(op)]} = gm.autograd.registry[{op.name!r}]")
        return self.known[id(op)]

    def spell(self, value: Any, names: Mapping[Var, str]) -> str:
        """An expression for `value`. Strings go through `repr`, so they stay strings."""
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, int) and type(value).__module__.startswith("gradmaker."):  # such as `x.size`
            value = int(value)
        kind = type(value)
        if kind is Var:
            return names[value]
        if value is None or value is ... or kind in (bool, int, str, bytes):
            return "..." if value is ... else repr(value)
        if kind in (float, complex):
            return _number(value)
        if isinstance(value, np.dtype) and hasattr(sys.modules["gradmaker"], value.name):
            return self.prefix + value.name
        if isinstance(value, Op):
            return self._op(value)
        if isinstance(value, Device):
            return f"gm.device({str(value)!r})"
        if kind is slice:
            return f"slice{self.spell((value.start, value.stop, value.step), names)}"
        if kind is np.ndarray and 0 < value.size <= SPELLED_OUT and value.dtype.kind in "biufc":
            self.imports.add("import numpy as np")
            return f"np.array({self.spell(value.tolist(), names)}, {value.dtype.name!r})"
        if isinstance(value, dict):
            pairs = (f"{self.spell(k, names)}: {self.spell(v, names)}" for k, v in value.items())
            return f"{{{', '.join(pairs)}}}"
        if kind in (list, tuple):
            items = ", ".join(self.spell(item, names) for item in value)
            return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
        if isinstance(value, tuple) and kind.__module__.startswith("gradmaker.transforms."):
            self.imports.add(f"from {kind.__module__} import {kind.__name__}")
            return f"{kind.__name__}({', '.join(self._keywords(value._asdict(), names))})"  # type: ignore[attr-defined]
        return self._object(value)

    def _keywords(self, values: Mapping[str, Any], names: Mapping[Var, str]) -> list[str]:
        return [f"{name}={self.spell(value, names)}" for name, value in values.items()]

    def _index(self, item: Any) -> str:
        if type(item) is not slice:
            return self.spell(item, {})
        parts = (item.start, item.stop) if item.step is None else (item.start, item.stop, item.step)
        return ":".join("" if part is None else str(part) for part in parts)

    def filled(self, function: str, like: Var) -> str:
        """A call of `gm.zeros` or `gm.ones`."""
        return f"{self.prefix}{function}{self.spell((like.shape, like.dtype, str(like.device)), {})}"

    def call(self, step: Instruction, names: Mapping[Var, str], may_be_view: bool = True) -> str:
        """An expression for a call, with an operator if that calls the very same op."""
        operands = [self.spell(x, names) for x in step.inputs]
        name, is_tensor = step.name if step.op.is_builtin else "", [type(x) is Var for x in step.inputs]
        if name in _ARITHMETIC and any(is_tensor):
            left = f"({operands[0]})" if name == "pow" and operands[0].startswith("-") else operands[0]
            return f"{left} {_ARITHMETIC[name]} {operands[1]}"
        if name in _COMPARISONS and is_tensor[0]:  # Python would turn `0 < x` into `x > 0`
            return f"{operands[0]} {_COMPARISONS[name]} {operands[1]}"
        if name in _UNARY and is_tensor[0]:
            return _UNARY[name] + operands[0]
        if name == "get_slice" and may_be_view:
            return f"{operands[0]}[{', '.join(map(self._index, step.attrs['key'])) or '()'}]"
        if name == "full" and repr(step.attrs["value"]) in ("0", "0.0", "1", "1.0"):
            return self.filled("ones" if step.attrs["value"] else "zeros", step.outputs[0])
        return f"{self._op(step.op)}({', '.join(operands + self._keywords(step.attrs, names))})"


class Source(Speller):
    """Python that ends by defining `program`, from a program's inputs to its results and new state."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        listing, boundary = Listing(program, self.free), program.boundary
        parameters = {}
        for i, var in enumerate(program.inputs):
            name, place = listing.names[var], boundary.reads[i] if boundary else None
            if place is None or type(place.holder) is int or not self._define(name, var, place):
                is_grad = place is not None and place.field == "grad"
                parameters[name] = repr(var) + ", a .grad" * is_grad
        result: Any = listing.outputs
        if boundary is not None:
            result = boundary.result(result)
            if boundary.writes:
                result = (result, *listing.outputs[-len(boundary.writes) :])
        body = self._body(program, listing, _plain(result))
        body[-1:-1] = _about_state(program, listing.names)
        for name in self.captured:
            parameters[name] = f"{parameters.get(name, 'an object')}, from program.captured"
        head = [*sorted(self.imports, key=lambda line: ("from " in line, " as " not in line, line))]
        head += ["", *self.definitions] if self.definitions else []
        self.text = "\n".join([*head, "", "", *_function("program", parameters, body)]) + "\n"

    def _define(self, name: str, var: Var, place: Place) -> bool:
        """Write a captured tensor out, if it is small and stays as it is. Otherwise the caller passes it."""
        tensor = place.holder() if place.field == "live" else place.get(())
        if place.field == "grad" or var.size > SPELLED_OUT or type(tensor._data) is Var:
            self.captured[name] = tensor
            return False
        values = backend_of(tensor._data).to_host(tensor._data).tolist()
        values = self.spell(_briefly(values) if var.dtype == float32 else values, {})
        text = f"{name} = gm.tensor({values}, {self.spell(var.dtype, {})}, {str(var.device)!r})"
        text += f".reshape({var.shape})" * (var.size == 0)
        self.definitions += textwrap.wrap(
            text, 100 + len(name), subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
        )
        return True

    def _inner_function(self, program: Program) -> list[str]:
        """Lines that make the body of a loop or a branch."""
        name = self.known[id(program)] = self.free.numbered("body")
        listing = Listing(program, self.free)
        parameters = {listing.names[var]: repr(var) for var in program.inputs}
        examples = [self.filled("zeros", var) for var in program.inputs]
        lines = _function(name, parameters, self._body(program, listing, listing.outputs))
        return ["", *lines, "", f"{name} = gm.trace({', '.join([name, *examples])})"]

    def headings(self, step: Instruction) -> list[str]:
        """Comments that start a new part of the function with this line."""
        return []

    def _body(self, program: Program, listing: Listing, result: Any) -> list[str]:
        names, returned = listing.names, set(listing.outputs)
        lines: list[tuple[str, str, str]] = []
        is_recording, part = True, 0
        for step in listing.lines:
            is_used = step.outputs[0] not in listing.unused
            if (number := step.origin.backward_pass if step.origin else 0) != part:
                lines += [("", "", ""), (_heading(listing, part := number), "", "")]
                is_recording = True
            lines += [(heading, "", "") for heading in self.headings(step)]
            for inner in step.attrs.get("of", ()) if step.op.forward and is_used else ():
                if type(inner) is type(program):  # anew each time: the last may be local to another body
                    lines += [(line, "", "") for line in self._inner_function(inner)]
                    is_recording = True
            if is_used and not step.op.constant and any(var.dtype in INEXACT for var in step.outputs):
                lines += [("with gm.no_grad():", "", "")] * (is_recording and not step.recorded)
                is_recording = step.recorded
            # A comment needs no imports or parameters, and a result must not write through to an argument.
            call = (self if is_used else Speller()).call(step, names, step.outputs[0] not in returned)
            code = f"{'    ' * (not is_recording)}{'# ' * (not is_used)}{_targets(step, names)} = {call}"
            remarks = [mark(step.origin, names)] if step.origin else []
            remarks += [] if is_used else ["not needed"]
            lines.append((code, ", ".join(map(repr, step.outputs)), ", ".join(remarks)))
        return [*_aligned(lines), f"return {self.spell(result, names)}"]


def _targets(step: Instruction, names: Mapping[Var, str]) -> str:
    """The left side of a line. An op may give a tuple of one."""
    text = ", ".join(names[var] for var in step.outputs)
    is_tuple = len(step.outputs) == 1 and type(step.op.infer(step.inputs, step.attrs)) is list
    return f"({text},)" if is_tuple else text


def _about_state(program: Program, names: Mapping[Var, str]) -> list[str]:
    """A comment on the values that follow the result, if the function changes tensors or their `.grad`."""
    if program.boundary is None or not program.boundary.writes:
        return []

    def key(place: Place) -> tuple[bool, int]:
        return (True, place.holder) if type(place.holder) is int else (False, id(place.holder))

    reads = zip(program.boundary.reads, program.inputs)
    holders = {key(place): names[var] for place, var in reads if place.field == "data"}
    changed = [
        holders.get(key(x), "a tensor") + ".grad" * (x.field == "grad") for x in program.boundary.writes
    ]
    text = f"The result, then the new values of {', '.join(changed)}"
    return ["", *textwrap.wrap(text, 100, initial_indent="# ", subsequent_indent="# ")]


def _plain(result: Any) -> Any:
    """A function's result, with tuples for named tuples."""
    if isinstance(result, dict):
        return {key: _plain(value) for key, value in result.items()}
    if isinstance(result, list | tuple):
        return (list if isinstance(result, list) else tuple)(map(_plain, result))
    return result


def _function(name: str, parameters: Mapping[str, str], body: list[str]) -> list[str]:
    lines = [f"# {parameter}: {about}" for parameter, about in parameters.items()] + body
    return [f"def {name}({', '.join(parameters)}):", *(f"    {line}" if line else "" for line in lines)]
