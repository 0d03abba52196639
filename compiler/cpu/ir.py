"""A small builder of LLVM IR: typed values with operators, loops, branches, loads and stores.

It writes text, which LLVM parses several times faster than `llvmlite.ir` can build its objects.
Pure instructions are numbered by value, so asking twice for one expression emits it once.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np


class Type(NamedTuple):
    """A scalar or vector type. `kind` is f (float), i (signed), u (unsigned), b (bit) or p (pointer)."""

    kind: str
    bits: int
    lanes: int = 1

    def __str__(self) -> str:
        if self.kind == "f":
            element = "float" if self.bits == 32 else "double" if self.bits == 64 else "bfloat"
        else:
            element = "ptr" if self.kind == "p" else f"i{self.bits}"
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    @property
    def suffix(self) -> str:
        """This type as LLVM spells it in the name of an intrinsic."""
        element = "p0" if self.kind == "p" else f"{'f' if self.kind == 'f' else 'i'}{self.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def of(self, kind: str, bits: int | None = None) -> Type:
        """As many lanes of another element type."""
        return Type(kind, bits or self.bits, self.lanes)

    def times(self, lanes: int) -> Type:
        """Another number of lanes of this element type."""
        return Type(self.kind, self.bits, lanes)


BIT, I8, I32, I64, POINTER = Type("b", 1), Type("i", 8), Type("i", 32), Type("i", 64), Type("p", 64)

# For each operator: the instruction on floats, on signed and on unsigned integers.
_ARITHMETIC = {
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "%": ("frem", "srem", "urem"),
    "&": ("", "and", "and"),
    "|": ("", "or", "or"),
    "^": ("", "xor", "xor"),
    "<<": ("", "shl", "shl"),
    ">>": ("", "ashr", "lshr"),
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    ">": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    ">=": ("fcmp oge", "icmp sge", "icmp uge"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
}


def _operator(symbol: str, reflected: bool = False) -> Callable[[Value, Value | float], Value]:
    def apply(self: Value, other: Value | float) -> Value:
        left, right = (self.like(other), self) if reflected else (self, self.like(other))
        name = _ARITHMETIC[symbol]["fi".find(self.type.kind)]
        result = self.type.of("b", 1) if "cmp" in name else self.type
        return self.builder.pure(result, f"{name} {left}, {right.name}")

    return apply


class Value:
    """An SSA value. Python numbers mix with it freely and take its type; `/` on integers truncates."""

    __slots__ = ("builder", "name", "type")

    def __init__(self, builder: Builder, type: Type, name: str) -> None:
        self.builder, self.type, self.name = builder, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __mod__, __and__, __or__, __xor__ = _operator("%"), _operator("&"), _operator("|"), _operator("^")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    eq, ne = _operator("=="), _operator("!=")

    def __neg__(self) -> Value:
        return self.builder.pure(self.type, f"fneg {self}") if self.type.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    @property
    def is_number(self) -> bool:
        """Whether it is a constant other than NaN."""
        return not self.name.startswith("%") and "0x7ff8" not in self.name and "0xfff8" not in self.name

    def like(self, other: Value | float) -> Value:
        """`other`, as a constant of this type if it is a number."""
        return other if isinstance(other, Value) else self.builder.constant(self.type, other)

    def select(self, yes: Value | float, no: Value | float) -> Value:
        """`yes` in the lanes where this bit is set, `no` elsewhere. One of them may be a number."""
        model = yes if isinstance(yes, Value) else no
        assert isinstance(model, Value)
        return self.builder.pure(model.type, f"select {self}, {model.like(yes)}, {model.like(no)}")

    def to(self, kind: str, bits: int | None = None) -> Value:
        """The same number in another element type. A float that no integer can hold gives any integer."""
        old, new = self.type, self.type.of(kind, bits)
        if (old.kind == "f") == (new.kind == "f") and old.bits == new.bits:
            return Value(self.builder, new, self.name)
        if old.kind == "f" and new.kind != "f":
            converted = self.builder.pure(new, f"fpto{'s' if kind == 'i' else 'u'}i {self} to {new}")
            return self.builder.pure(new, f"freeze {converted}")
        if old.kind == "f":
            name = "fpext" if new.bits > old.bits else "fptrunc"
        elif new.kind == "f":
            name = "sitofp" if old.kind == "i" else "uitofp"
        else:
            name = "trunc" if new.bits < old.bits else "sext" if old.kind == "i" else "zext"
        return self.builder.pure(new, f"{name} {self} to {new}")

    def view(self, kind: str) -> Value:
        """The same bits, read as another kind of element."""
        new = self.type.of(kind)
        name = "ptrtoint" if self.type.kind == "p" else "inttoptr" if kind == "p" else "bitcast"
        return self.builder.pure(new, f"{name} {self} to {new}")

    def call(self, intrinsic: str, *others: Value | float) -> Value:
        """An LLVM intrinsic whose operands and result have this type: `sqrt`, `fabs`, `fmuladd`, `smax`."""
        name = f"llvm.{intrinsic}.{self.type.suffix}"
        return self.builder.external(name, self.type, self, *map(self.like, others), pure=True)

    def splat(self, lanes: int) -> Value:
        """This scalar in every lane."""
        if lanes == self.type.lanes:
            return self
        wide = self.type.times(lanes)
        return self.builder.pure(wide, f"insertelement {wide} poison, {self}, i32 0").shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """The chosen lanes of this vector followed by `other`."""
        if len(picks) == 1:
            return self.lane(picks[0])
        indices = self.builder.vector(I32, picks)
        return self.builder.pure(
            self.type.times(len(picks)), f"shufflevector {self}, {other or self}, {indices}"
        )

    def lane(self, index: Value | int) -> Value:
        """One lane, as a scalar."""
        if self.type.lanes == 1:
            return self
        position = index if isinstance(index, Value) else self.builder.constant(I32, index)
        return self.builder.pure(self.type.times(1), f"extractelement {self}, {position}")

    def with_lane(self, index: Value, scalar: Value) -> Value:
        """This vector with one lane replaced."""
        if self.type.lanes == 1:
            return scalar
        return self.builder.pure(self.type, f"insertelement {self}, {scalar}, {index}")

    def any(self) -> Value:
        """Whether any of these bits is set."""
        if self.type.lanes == 1:
            return self
        return self.builder.external(f"llvm.vector.reduce.or.{self.type.suffix}", BIT, self, pure=True)

    def offset(self, count: Value | int, itemsize: int = 1) -> Value:
        """This pointer moved by `count` items. A vector of counts gives a vector of pointers."""
        if isinstance(count, int):
            if count == 0:
                return self
            count = self.builder.constant(I64, count)
        moved = POINTER.times(count.type.lanes)
        return self.builder.pure(moved, f"getelementptr [{itemsize} x i8], {self}, {count}")


def _literal(type: Type, number: float) -> str:
    if type.kind == "f":
        with np.errstate(over="ignore"):
            exact = float(np.float32(number)) if type.bits == 32 else float(number)
        return "0x" + struct.pack(">d", exact).hex()
    if type.kind == "b":
        return "true" if number else "false"
    half = 1 << (type.bits - 1)
    return str((int(number) + half) % (2 * half) - half)


T = TypeVar("T")
Values = Sequence[Value]
VOID = Type("v", 0)


def _spell(result: Type) -> str:
    return "void" if result is VOID else str(result)


class Builder:
    """Writes the body of one function."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.lines: list[str] = []
        self._stack: list[str] = []
        self._known: dict[Hashable, Any] = {}
        self._block = "entry"
        self._count = 0

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, type: Type, text: str) -> Value:
        """Add an instruction."""
        name = self._fresh("%v")
        self.lines.append(text if type is VOID else f"{name} = {text}")
        return Value(self, type, name)

    def pure(self, type: Type, text: str) -> Value:
        """Add an instruction without effects, unless the same one has already run by this point."""
        name = self._known.get(text)
        if name is None:
            name = self._known[text] = self.emit(type, text).name
        return Value(self, type, name)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, unless it has already run for `key` by this point: `pure` for code that branches."""
        if key not in self._known:
            self._known[key] = make()
        result: T = self._known[key]
        return result

    def constant(self, type: Type, number: float) -> Value:
        """`number` in every lane."""
        text = _literal(type, number)
        return Value(self, type, text if type.lanes == 1 else f"splat ({type.times(1)} {text})")

    def vector(self, element: Type, numbers: Sequence[float]) -> Value:
        """A constant with a number for each lane."""
        if len(numbers) == 1:
            return self.constant(element, numbers[0])
        items = ", ".join(f"{element} {_literal(element, number)}" for number in numbers)
        return Value(self, element.times(len(numbers)), f"<{items}>")

    def table(self, element: Type, numbers: Sequence[float]) -> Value:
        """A pointer to read-only numbers."""
        items = ", ".join(f"{element} {_literal(element, number)}" for number in numbers)
        text = f"private constant [{len(numbers)} x {element}] [{items}]"
        name = self.module.tables.setdefault(text, f"@table{len(self.module.tables)}")
        return Value(self, POINTER, name)

    def stack(self, size: int) -> Value:
        """A pointer to `size` bytes that live until the function returns."""
        name = self._fresh("%v")
        self._stack.append(f"{name} = alloca [{size} x i8], align 64")
        return Value(self, POINTER, name)

    def load(self, type: Type, pointer: Value, mask: Value | None = None) -> Value:
        """Read consecutive lanes, or a lane from each of a vector of pointers. Masked-off lanes are 0."""
        if mask is None and pointer.type.lanes == 1:
            return self.emit(type, f"load {type}, {pointer}, align 1")
        kind = "load" if pointer.type.lanes == 1 else "gather"
        name = f"llvm.masked.{kind}.{type.suffix}.{pointer.type.suffix}"
        mask = mask or self.constant(type.of("b", 1), 1)
        return self.external(name, type, pointer, mask, self.constant(type, 0))

    def store(self, value: Value, pointer: Value, mask: Value | None = None) -> None:
        """Write what `load` would read."""
        if mask is None and pointer.type.lanes == 1:
            self.emit(VOID, f"store {value}, {pointer}, align 1")
            return
        kind = "store" if pointer.type.lanes == 1 else "scatter"
        name = f"llvm.masked.{kind}.{value.type.suffix}.{pointer.type.suffix}"
        self.external(name, VOID, value, pointer, mask or self.constant(value.type.of("b", 1), 1))

    def prefetch(self, pointer: Value) -> None:
        """Start to bring a line into the second-level cache. Any address is harmless."""
        self.external("llvm.prefetch.p0", VOID, pointer, *(self.constant(I32, n) for n in (0, 2, 1)))

    def atomic_load(self, pointer: Value) -> Value:
        """Read a 64-bit word that other threads write."""
        return self.emit(I64, f"load atomic i64, {pointer} acquire, align 8")

    def atomic_store(self, value: Value, pointer: Value) -> None:
        """Write a word, and publish with it everything written before."""
        self.emit(VOID, f"store atomic {value}, {pointer} release, align 8")

    def atomic(self, operation: str, pointer: Value, value: Value) -> Value:
        """Apply `add` or `xchg` to a word in one step, and return what it held."""
        return self.emit(value.type, f"atomicrmw {operation} {pointer}, {value} seq_cst")

    def compare_and_swap(self, pointer: Value, old: Value, new: Value) -> Value:
        """Replace a word that still holds `old`, and return whether it did."""
        pair = self.emit(BIT, f"cmpxchg {pointer}, {old}, {new} seq_cst seq_cst")
        return self.emit(BIT, f"extractvalue {{{old.type}, i1}} {pair.name}, 1")

    def call(self, function: Value | str, result: Type, *args: Value, pure: bool = False) -> Value:
        """Call a function of this module by name, or any function through a pointer."""
        callee = function.name if isinstance(function, Value) else self.module.callee(function)
        text = f"call {_spell(result)} {callee}({', '.join(map(str, args))})"
        return self.pure(result, text) if pure else self.emit(result, text)

    def external(self, name: str, result: Type, *args: Value, pure: bool = False) -> Value:
        """Declare and call an intrinsic or a function of the process."""
        if name not in self.module.declarations:
            types = ", ".join(str(arg.type) for arg in args)
            self.module.declarations[name] = f"declare {_spell(result)} @{name}({types})"
        return self.call(name, result, *args, pure=pure)

    def _enter(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self._block = block

    def _forget_since(self, count: int) -> None:
        while len(self._known) > count:
            self._known.popitem()

    def repeat(self, body: Callable[..., tuple[Value, Values]], *initial: Value) -> Values:
        """Run `again, carried = body(*carried)` until `again` is false, and return the last `carried`."""
        before, start, end = self._block, self._fresh("loop"), self._fresh("done")
        self.lines.append(f"br label %{start}")
        self._enter(start)
        first, known = len(self.lines), len(self._known)
        carried = [self.emit(value.type, "") for value in initial]
        again, results = body(*carried)
        for line, (old, new) in enumerate(zip(initial, results, strict=True), first):
            self.lines[line] += f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{self._block}]"
        self.lines.append(f"br {again}, label %{start}, label %{end}")
        self._enter(end)
        self._forget_since(known)
        return results

    def loop(self, count: Value | int, body: Callable[..., Values | None], *initial: Value) -> Values:
        """Run `carried = body(i, *carried)` for each `i` below `count`, which as a Value must be positive."""
        zero = self.constant(I64, 0)
        if isinstance(count, int) and count <= 1:
            return (body(zero, *initial) or ()) if count else initial

        def step(index: Value, *carried: Value) -> tuple[Value, Values]:
            results = body(index, *carried) or ()
            following = index + 1
            return following.ne(count), (following, *results)

        return self.repeat(step, zero, *initial)[1:]

    def when(
        self, condition: Value, body: Callable[[], Values | None], *otherwise: Value, rare: bool = False
    ) -> Values:
        """What `body()` gives if the scalar `condition` holds, and `otherwise` if not."""
        before, then, end = self._block, self._fresh("then"), self._fresh("end")
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rare else ""
        self.lines.append(f"br {condition}, label %{then}, label %{end}{weights}")
        self._enter(then)
        known = len(self._known)
        results, last = body() or (), self._block
        self._forget_since(known)
        self.lines.append(f"br label %{end}")
        self._enter(end)
        return [
            self.emit(old.type, f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{last}]")
            for old, new in zip(otherwise, results, strict=True)
        ]

    def text(self) -> str:
        """The instructions so far."""
        return "\n".join(["entry:", *self._stack, *self.lines])


class Target(NamedTuple):
    """The processor that code is generated for."""

    triple: str
    cpu: str
    features: frozenset[str]

    @property
    def vector_bytes(self) -> int:
        """The width of a vector register."""
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    @property
    def is_x86(self) -> bool:
        """Whether this is an x86-64 processor."""
        return self.triple.startswith("x86_64")

    @property
    def has_fma(self) -> bool:
        """Whether `fmuladd` rounds once."""
        return "fma" in self.features or not self.is_x86


class Module:
    """Functions that are compiled together."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, str] = {}
        self.tables: dict[str, str] = {}
        self._names: dict[Hashable, str] = {}
        self._definitions: list[str] = []

    def function(
        self,
        key: Hashable,
        parameters: Sequence[Type],
        body: Callable[..., Value | None],
        label: str = "f",
        attributes: str = "",
    ) -> str:
        """The name of the function `body(builder, *parameters)`, which is built once for each `key`."""
        if key not in self._names:
            name = self._names[key] = f"{label}{len(self._names)}"
            builder = Builder(self)
            values = [Value(builder, type, f"%p{i}") for i, type in enumerate(parameters)]
            result = body(builder, *values)
            head = f"define {result.type if result else 'void'} @{name}({', '.join(map(str, values))})"
            width = f'nounwind {attributes} "min-legal-vector-width"="{8 * self.target.vector_bytes}"'
            self._definitions.append(f"{head} {width} {{\n{builder.text()}\nret {result or 'void'}\n}}")
        return self._names[key]

    def callee(self, name: str) -> str:
        """How a call names a function."""
        return f"@{name}"

    def __str__(self) -> str:
        tables = [f"{name} = {text}" for text, name in self.tables.items()]
        return "\n".join([*self.declarations.values(), *tables, *self._definitions])
