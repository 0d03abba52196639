"""Writes complex arithmetic as arithmetic on real and imaginary parts, by the formulas that NumPy uses."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from gradmaker.autograd import Program, primitive
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.compiler.passes.rewriting import Rewriter, rewrite
from gradmaker.devices import Array, DType
from gradmaker.devices.dtypes import COMPLEXES, bool_, complex64, promote, real_dtype
from gradmaker.ops import trigonometry  # noqa: F401  (it registers hypot, which is called by name)
from gradmaker.ops.families import movement
from gradmaker.transforms.tracing import without_dead_ops

Call = Callable[..., Var]
Parts = tuple[Var, Var]

_LINEAR = frozenset(
    """add subtract negative where sum cumsum reshape permute broadcast get_slice set_slice assemble concat
    rotate windows overlap_add gather scatter_add again later""".split()  # noqa: SIM905
)
"""Ops that do the same to each part."""


@primitive(movement, lambda real, imag: (real.shape, promote(real.dtype, complex64)))
def from_parts(xp: Any, real: Array, imag: Array) -> Array:
    """The complex numbers with these parts, which have one shape."""
    out = xp.empty(real.shape, promote(real.dtype, complex64))
    out.real, out.imag = real, imag
    return out


def _product(f: Call, times: Call, a: Var, b: Var, c: Var, d: Var) -> Parts:
    return f("subtract", times(a, c), times(b, d)), f("add", times(a, d), times(b, c))


def _quotient(f: Call, a: Var, b: Var, c: Var, d: Var) -> Parts:
    """Smith's way: the divisor is scaled by its larger part, so that nothing is squared."""
    is_flat = f("greater_equal", f("abs", c), f("abs", d))
    p, q, large, small = (f("where", is_flat, *pair) for pair in ((a, b), (b, a), (c, d), (d, c)))
    is_zero = f("equal", large, 0.0)
    ratio = f("where", is_zero, 0.0, f("divide", small, large))
    scale = f("divide", 1.0, f("where", is_zero, 0.0, f("add", large, f("multiply", small, ratio))))
    of_p, of_q = (f("where", is_zero, 0.0, f("multiply", x, ratio)) for x in (p, q))
    imag = f("where", is_flat, f("subtract", q, of_p), f("subtract", of_p, q))
    return f("multiply", f("add", p, of_q), scale), f("multiply", imag, scale)


def _exp(f: Call, a: Var, b: Var) -> Parts:
    is_large = f("greater", a, 64.0)  # then in two factors, since the result may fit where exp(a) does not
    first = f("exp", f("where", is_large, f("multiply", a, 0.5), a))
    second = f("where", is_large, first, 1.0)
    angle = f("where", f("equal", a, float("-inf")), f("where", f("isfinite", b), b, 0.0), b)
    real, imag = (f("multiply", f("multiply", first, f(name, angle)), second) for name in ("cos", "sin"))
    return real, f("where", f("equal", b, 0.0), b, imag)


def _sign(f: Call, a: Var, b: Var) -> Parts:
    size = f("hypot", a, b)

    def part(x: Var, other: Var) -> Var:
        is_on_axis = f("not_equal", f("isinf", x), f("isinf", other))
        scaled = f("where", is_on_axis, f("where", f("isinf", x), f("sign", x), 0.0), f("divide", x, size))
        return f("where", f("equal", size, 0.0), 0.0, scaled)

    return part(a, b), part(b, a)


def _each(name: str, joined_by: str) -> Callable[..., Var]:
    return lambda f, *parts: f(joined_by, f(name, *parts[::2]), f(name, *parts[1::2]))


def _keep_zeros(f: Call, a: Var, b: Var, c: Var, d: Var) -> Parts:
    is_zero = f("bitwise_and", f("equal", c, 0.0), f("equal", d, 0.0))
    return f("where", is_zero, 0.0, a), f("where", is_zero, 0.0, b)


_RULES: dict[str, Callable[..., Var | Parts]] = {
    "multiply": lambda f, *parts: _product(f, partial(f, "multiply"), *parts),
    "contract": lambda f, *parts, spec: _product(f, partial(f, "contract", spec=spec), *parts),
    "divide": _quotient,
    "exp": _exp,
    "sign": _sign,
    "keep_zeros": _keep_zeros,
    "conj": lambda f, a, b: (a, f("negative", b)),
    "imag": lambda f, a, b: b,
    "abs": lambda f, a, b: f("hypot", a, b),
    "equal": _each("equal", "bitwise_and"),
    "not_equal": _each("not_equal", "bitwise_or"),
    "isfinite": _each("isfinite", "bitwise_and"),
    "isinf": _each("isinf", "bitwise_or"),
}


def _is_complex(x: Any) -> bool:
    return type(x) is Var and x.dtype in COMPLEXES


def _filled(new: Rewriter, like: Var, shape: tuple[int, ...], number: complex) -> Parts:
    attrs = {"shape": shape, "dtype": real_dtype(like.dtype), "device": like.device}
    return new.call("full", value=number.real, **attrs), new.call("full", value=number.imag, **attrs)


def _cast(new: Rewriter, x: Var, dtype: DType) -> Var:
    return x if x.dtype == dtype else new.call("cast", x, in_dtype=x.dtype, out_dtype=dtype)


def _parts(new: Rewriter, x: Any, like: Var) -> Parts:
    """Of a complex value or a number. An index or a condition goes with both parts."""
    if type(x) is not Var:
        return _filled(new, like, (), complex(x))
    if not _is_complex(x):
        return x, x
    if made := new.made_by(x, "from_parts"):
        return made.inputs[0], made.inputs[1]
    return _cast(new, x, real_dtype(x.dtype)), new.call("imag", x)


def _in_parts(new: Rewriter, step: Instruction) -> Var | None:
    out, variables = step.outputs[0], [x for x in (*step.inputs, *step.outputs) if type(x) is Var]
    like = next(filter(_is_complex, variables), None)
    if like is None or not all(x.size for x in variables):
        return None
    found: Any = None
    if step.name == "full":
        found = _filled(new, out, out.shape, complex(step.attrs["value"]))
    elif step.name == "cast" and out.dtype != bool_:
        (x,) = step.inputs
        both = _parts(new, x, like) if _is_complex(x) else (x, _filled(new, out, out.shape, 0)[1])
        real, imag = (_cast(new, part, real_dtype(out.dtype)) for part in both)
        found = (real, imag) if _is_complex(out) else real
    elif step.name in _LINEAR:
        sides = zip(*(_parts(new, x, like) for x in step.inputs))
        found = tuple(new.call(step.name, *side, **step.attrs) for side in sides)
    elif step.name in _RULES:
        parts = [part for x in step.inputs for part in _parts(new, x, like)]
        found = _RULES[step.name](new.call, *parts, **step.attrs)
    return new.call("from_parts", *found) if type(found) is tuple else found


def split(program: Program) -> Program:
    """`program`, with complex values only at its ends and round the ops that have no rule here."""
    if not any(_is_complex(x) for step in program.ops for x in (*step.inputs, *step.outputs)):
        return program
    return without_dead_ops(rewrite(program, [_in_parts]))
