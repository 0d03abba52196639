"""Factorises small matrices by calling LAPACK from generated code, with no return to Python.

These are the routines that NumPy calls, in float64 as it does, so the same matrices count as singular. Each
works in place on a block: the matrix and then any right-hand sides, by columns, and then two more numbers.
"""

from __future__ import annotations

import ctypes
import importlib
import math
from collections.abc import Iterable
from functools import cache

from numpy.linalg import LinAlgError

from gradmaker.autograd.program import Instruction
from gradmaker.compiler.cpu import maths, vectors
from gradmaker.compiler.cpu.ir import I8, I32, I64, VOID, Builder, Type, Value, Values
from gradmaker.compiler.graph import constant
from gradmaker.compiler.lowering import Lowering
from gradmaker.compiler.modes import Dims
from gradmaker.compiler.tasks import Buffer, View
from gradmaker.devices import DType
from gradmaker.devices.dtypes import bool_, float32, float64, int32

LARGEST_BLOCK = 4096
"""For more elements, Python's share of the time is small, and LAPACK may start threads of its own."""

_ROUTINES = dict.fromkeys(("solve", "solve_triangular", "inv"), "dgesv")
_ROUTINES |= {"det": "dgetrf", "slogdet": "dgetrf", "cholesky": "dpotrf"}
_F64 = Type("f", 64)


@cache
def _address(routine: str) -> int:
    """SciPy publishes these for Cython, each in a capsule that is named after its signature."""
    capsule = importlib.import_module("scipy.linalg.cython_lapack").__pyx_capi__[routine]
    takes = ctypes.c_void_p, ctypes.py_object
    name = ctypes.PYFUNCTYPE(*takes)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(
        ctypes.PYFUNCTYPE(*takes, ctypes.c_void_p)(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    )


def emit(
    builder: Builder, table: Value, _: Value, dims: Dims, __: int, strides: Dims, routine: str, n: int, k: int
) -> None:
    """Call a routine on each block. Its last numbers become the status or, for `dgetrf`, `slogdet`."""

    def stored(type: Type, number: int) -> Value:
        builder.store(builder.constant(type, number), pointer := builder.stack(4))
        return pointer

    rows, columns, lower, status = stored(I32, n), stored(I32, k), stored(I8, ord("L")), stored(I32, 0)
    swaps, (first,) = builder.stack(4 * n), vectors.arguments(table, 1)

    def factorise(indices: Values) -> None:
        a = vectors.moved(first, indices, strides, 8)
        arguments = {
            "dgesv": (rows, columns, a, rows, swaps, a.offset(n * n, 8), rows),
            "dgetrf": (rows, rows, a, rows, swaps),
            "dpotrf": (lower, rows, a, rows),
        }
        builder.call(builder.constant(I64, _address(routine)).view("p"), VOID, *arguments[routine], status)

        def with_pivot(i: Value, sign: Value, size: Value) -> Values:
            pivot = builder.load(_F64, a.offset(i, 8 * (n + 1)))
            is_swapped = builder.load(I32, swaps.offset(i, 4)).to("i", 64).ne(i + 1)
            return (is_swapped ^ (pivot < 0)).select(-sign, sign), size + maths.log(pivot.call("fabs"))

        failed = builder.load(I32, status).ne(0)
        results = [failed.to("u", 32).to("f", 64)]
        if routine == "dgetrf":
            sign, size = builder.loop(n, with_pivot, builder.constant(_F64, 1), builder.constant(_F64, 0))
            results = [failed.select(0, sign), failed.select(-math.inf, size)]
        for place, number in enumerate(results, n * (n + k)):
            builder.store(number, a.offset(place, 8))

    vectors.nest(builder, dims, factorise)


def refuse_borderline(ops: Iterable[str]) -> None:
    """Raise if one of these may have failed in generated code, which rounds otherwise than NumPy does."""
    if names := sorted({name for name in ops if _ROUTINES.get(name) in ("dgesv", "dpotrf")}):
        raise LinAlgError(
            f"{' or '.join(names)}: a matrix is singular or not positive definite, if only by rounding; "
            "add a small multiple of the identity, or use float64"
        )


class CpuLowering(Lowering):
    """The tasks of a program, in which small factorisations are not library calls."""

    def library_call(self, step: Instruction) -> None:
        if step.name not in _ROUTINES:
            return super().library_call(step)
        a, routine = step.inputs[0], _ROUTINES[step.name]
        n, k = a.shape[-1], step.inputs[-1].shape[-1] * (routine == "dgesv")
        if a.dtype not in (float32, float64) or not step.inputs[-1].size or n * (n + k) > LARGEST_BLOCK:
            return super().library_call(step)
        count, size = a.size // (n * n), n * (n + k) + 2
        blocks = Buffer(float64, count * size).whole
        # As in its kernel, a lower triangle is turned round, since LU leaves an upper one as it is.
        is_turned = step.attrs.get("lower", False)

        def part(start: int, columns: int) -> View:
            walk = [(n, -1), (columns, -n)] if is_turned else [(n, 1), (columns, n)]
            return View(blocks.buffer, (), start + is_turned * (n * columns - 1)).along(
                [(count, size), *walk]
            )

        def number(place: int) -> View:
            return View(blocks.buffer, (), n * (n + k) + place).along([(count, size)])

        def compared(op: str) -> View:
            places = Buffer(int32, n, "iota").whole
            return self.map(op, [places.over((count, n, n), walk) for walk in ((0, 1, 0), (0, 0, 1))], bool_)

        def triangle(view: View, is_lower: bool) -> View:
            kept = compared("greater_equal" if is_lower else "less_equal")
            return self.map("where", [kept, view, constant(0, view.buffer.dtype, a.size)], view.buffer.dtype)

        operands = [self.views[x] for x in step.inputs] + ([compared("equal")] if step.name == "inv" else [])
        if step.name == "solve_triangular":
            operands[0] = triangle(operands[0], is_turned)
        places = part(0, n), part(n * n, k)
        filled = [self.store(self._cast(view, float64), place) for view, place in zip(operands, places)]
        self.add("lapack", step.name, [], [blocks.along([(count, size)])], (routine, n, k), filled)
        if routine != "dgetrf":
            self.refuse(self._cast(number(0), bool_))
            results = [places[1] if k else triangle(places[0], True)]
        elif step.name == "det":
            results = [self.map("multiply", [number(0), self.map("exp", [number(1)], float64)], float64)]
        else:
            results = [number(0), number(1)]
        self.views.update((x, self._cast(view, a.dtype)) for x, view in zip(step.outputs, results))

    def _cast(self, view: View, dtype: DType) -> View:
        return view if view.buffer.dtype == dtype else self.map("cast", [view], dtype)
