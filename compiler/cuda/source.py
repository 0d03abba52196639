"""A small builder of CUDA C, whose values have the interface that the shared expressions use."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

PRELUDE = """\
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef bool b1;
struct c64 { f32 real, imag; };
struct c128 { f64 real, imag; };
"""


class Type(NamedTuple):
    """`kind` is f (float), i (signed), u (unsigned), b (bit) or c (complex, which is only copied)."""

    kind: str
    bits: int

    def __str__(self) -> str:
        return f"{self.kind}{self.bits}"

    def of(self, kind: str, bits: int | None = None) -> Type:
        """Another kind, by default with as many bits."""
        return Type(kind, bits or self.bits)


BIT, I32, I64 = Type("b", 1), Type("i", 32), Type("i", 64)

_FROM_BITS = {32: "__int_as_float", 64: "__longlong_as_double"}
_TO_BITS = {32: "__float_as_int", 64: "__double_as_longlong"}


def _operator(symbol: str, reflected: bool = False) -> Callable[[Value, Value | float], Value]:
    def apply(self: Value, other: Value | float) -> Value:
        left, right = (self.like(other), self) if reflected else (self, self.like(other))
        type = self.type
        if symbol in ("<", "<=", ">", ">=", "==", "!="):
            return self.builder.pure(BIT, f"{left} {symbol} {right}")
        if type.kind == "f":
            return self.builder.pure(type, f"{left} {symbol} {right}")
        # NumPy's integers wrap round. In C only unsigned ones do, and narrow ones become signed first.
        wide = f"(u{max(type.bits, 32)})" if symbol in ("+", "-", "*", "<<") else ""
        return self.builder.pure(type, f"({type})({wide}{left} {symbol} {wide}{right})")

    return apply


class Value:
    """A variable or a literal. Python numbers mix with it and take its type; `/` on integers truncates."""

    __slots__ = ("builder", "is_number", "name", "type")

    def __init__(self, builder: Builder, type: Type, name: str, is_number: bool = False) -> None:
        self.builder, self.type, self.name, self.is_number = builder, type, name, is_number

    def __str__(self) -> str:
        return self.name

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __mod__, __and__, __or__, __xor__ = _operator("%"), _operator("&"), _operator("|"), _operator("^")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    eq, ne = _operator("=="), _operator("!=")

    def __neg__(self) -> Value:
        return self.builder.pure(self.type, f"-{self}") if self.type.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def like(self, other: Value | float) -> Value:
        """`other`, as a constant of this type if it is a number."""
        return other if isinstance(other, Value) else self.builder.constant(self.type, other)

    def select(self, yes: Value | float, no: Value | float) -> Value:
        """`yes` if this bit is set, and `no` if not. One of them may be a number."""
        model = yes if isinstance(yes, Value) else no
        assert isinstance(model, Value)
        return self.builder.pure(model.type, f"{self} ? {model.like(yes)} : {model.like(no)}")

    def to(self, kind: str, bits: int | None = None) -> Value:
        """The same number in another type. A float that no integer can hold gives any integer."""
        new = self.type.of(kind, bits)
        return self if new == self.type else self.builder.pure(new, f"({new}){self}")

    def view(self, kind: str) -> Value:
        """The same bits, read as another kind."""
        bits = self.type.bits
        if (kind == "f") == (self.type.kind == "f"):
            return self.to(kind)
        if kind == "f":
            return self.builder.pure(Type("f", bits), f"{_FROM_BITS[bits]}({self.to('i')})")
        return self.builder.pure(Type("i", bits), f"{_TO_BITS[bits]}({self})").to(kind)

    def call(self, function: str, *others: Value | float) -> Value:
        """A function of CUDA's maths library, by its name for doubles."""
        operands = ", ".join(str(self.like(x)) for x in (self, *others))
        return self.builder.pure(self.type, f"{function}{'f' * (self.type.bits == 32)}({operands})")

    def any(self) -> Value:
        """This bit. A thread has one lane."""
        return self


def _literal(type: Type, number: float) -> str:
    if type.kind == "b":
        return "true" if number else "false"
    if type.kind != "f":
        return f"(({type}){int(number) % 2**type.bits}{'ull' if type.bits == 64 else 'u'})"
    with np.errstate(over="ignore"):
        exact = np.array(number, f"f{type.bits // 8}")
    if math.isfinite(exact):
        return f"({float(exact)!r}{'f' * (type.bits == 32)})"
    word = int(exact.view(f"u{type.bits // 8}"))  # NVRTC has no INFINITY or NAN
    return f"{_FROM_BITS[type.bits]}({_literal(type.of('i'), word)})"


class Builder:
    """Writes the body of one kernel. Asking twice for one pure expression writes it once."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._known: dict[str, Value] = {}
        self._depth, self._count = 1, 0

    def line(self, text: str) -> None:
        """Add a statement."""
        self.lines.append("  " * self._depth + text)

    def fresh(self) -> str:
        """A name that is not in use."""
        self._count += 1
        return f"v{self._count}"

    def emit(self, type: Type, text: object) -> Value:
        """A new variable that starts with this value."""
        name = self.fresh()
        self.line(f"{type} {name} = {text};")
        return Value(self, type, name)

    def pure(self, type: Type, text: str) -> Value:
        """A variable with the value of an expression that has no effects and reads no memory."""
        if text not in self._known:
            self._known[text] = self.emit(type, text)
        return self._known[text]

    def constant(self, type: Type, number: float) -> Value:
        """A literal."""
        return Value(self, type, _literal(type, number), number == number)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        """The statements written inside are the body of `head`, such as a `for` or an `if`."""
        self.line(f"{head} {{")
        known = len(self._known)
        self._depth += 1
        yield
        self._depth -= 1
        while len(self._known) > known:
            self._known.popitem()
        self.line("}")

    @contextmanager
    def loop(self, type: Type, start: object, stop: int, step: int) -> Iterator[Value]:
        """A counted loop, which gives its counter."""
        name = self.fresh()
        with self.block(f"for ({type} {name} = {start}; {name} < {stop}; {name} += {step})"):
            yield Value(self, type, name)

    def repeat(self, body: Callable[..., tuple[Value, Sequence[Value]]], *initial: Value) -> list[Value]:
        """Run `again, carried = body(*carried)` until `again` is false, and return the last `carried`."""
        carried = [self.emit(x.type, x) for x in initial]
        with self.block("while (true)"):
            again, results = body(*[self.emit(x.type, x) for x in carried])
            for old, new in zip(carried, results, strict=True):
                self.line(f"{old} = {new};")
            self.line(f"if (!{again}) break;")
        return carried
