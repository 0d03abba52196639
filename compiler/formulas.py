"""Follows what a function does with numbers and NumPy arrays that differ from call to call.

The function is traced with stand-ins for them, which write down the Python arithmetic done on them. Each
later call repeats that arithmetic on the real values. What reaches an op becomes an input of the program,
and what Python looks at, as in `if step > 100`, must come out as it did.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gradmaker.autograd import Tensor, TraceError
from gradmaker.autograd.program import Place
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.tracer import Tracer, Varying
from gradmaker.autograd.tree import flatten, unflatten
from gradmaker.autograd.var import Var, user_line
from gradmaker.compiler.carried import is_number, is_plain_array
from gradmaker.compiler.reach import ATOMS
from gradmaker.compiler.replay import borrow
from gradmaker.devices import CPU


def _type_of(value: Any) -> Any:
    return (value.shape, value.dtype) if type(value) is np.ndarray else type(value)


class _Earlier(NamedTuple):
    """An operand that an earlier step computed."""

    position: int


class _Step(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Any, ...]
    summary: Callable[[Any], Any]  # of the result: its type, or its text if Python has seen it
    expected: Any
    line: str | None  # the user's, if Python has seen the result


class Formula:
    """The arithmetic on some of a call's arguments."""

    def __init__(self, tracer: Tracer, arguments: Sequence[Any], positions: Sequence[int]) -> None:
        self._tracer: Tracer | None = tracer
        self._positions, self._first_input = positions, len(arguments)
        self._steps: list[_Step] = []
        self._inputs: dict[int, Var] = {}  # by the position of the value
        self.missed: tuple[int, str] | None = None  # the step and line at which the last call did not fit
        self.has_failed = False  # even if the function caught the error
        self.stand_ins = [_stand_in(self, i, arguments[position]) for i, position in enumerate(positions)]

    def __len__(self) -> int:
        return len(self._steps)

    def finish(self) -> None:
        """Let go of the trace."""
        self._tracer, self.stand_ins = None, []

    def refuse(self) -> NoReturn:
        """Give up on following this function."""
        self.has_failed = True
        raise TraceError(
            "a number or an array that changes between calls is used in a way that cannot be followed"
        )

    def record(self, function: Callable[..., Any], *operands: Any, is_seen: bool = False) -> Any:
        """`function(*operands)`: a stand-in, or a real value that Python sees and that may not change."""
        kept = []
        for x in operands:
            if isinstance(x, StandIn):
                kept.append(_Earlier(x._position) if x._formula is self else self.refuse())
            elif type(x) in ATOMS or isinstance(x, np.generic | np.dtype | type) or is_plain_array(x):
                kept.append(x.copy() if is_plain_array(x) else x)
            else:
                self.refuse()
        try:
            value = function(*[x._value if isinstance(x, StandIn) else x for x in operands])
        except Exception:  # which the function may catch, as with a division by zero
            self.has_failed = True
            raise
        is_followed = not is_seen and (is_number(value) or is_plain_array(value))
        if self._tracer is None or not (is_followed or all(map(_is_simple, flatten(value)[0]))):
            self.refuse()
        summary, line = (_type_of, None) if is_followed else (repr, user_line())
        self._steps.append(_Step(function, tuple(kept), summary, summary(value), line))
        return _stand_in(self, len(self._positions) + len(self._steps) - 1, value) if is_followed else value

    def record_call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """`record` for any arguments. Beside a tensor, it leaves the call to that."""
        leaves, structure = flatten((args, kwargs))
        if any(isinstance(x, Tensor) for x in leaves):
            return NotImplemented
        if "out" in kwargs:
            self.refuse()
        ends = [[x.start, x.stop, x.step] if type(x) is slice else [x] for x in leaves]
        widths = list(map(len, ends))

        def call(*values: Any) -> Any:
            given = iter(values)
            leaves = [next(given) if n == 1 else slice(next(given), next(given), next(given)) for n in widths]
            args, kwargs = unflatten(structure, leaves)
            return function(*args, **kwargs)

        return self.record(call, *[x for part in ends for x in part])

    def input(self, stand_in: StandIn) -> Tensor:
        """The input of the program that has this value."""
        if self._tracer is None:
            self.refuse()
        if stand_in._position not in self._inputs:
            place = Place(self._first_input + len(self._inputs), "data")
            self._inputs[stand_in._position] = self._tracer.read(
                place, _as_tensor(stand_in._value)._data
            )._data
        return wrap(self._inputs[stand_in._position])

    def __call__(self, arguments: Sequence[Any]) -> tuple[list[Any], list[Tensor]] | None:
        """The value of each step and the program's further inputs; or None if the trace does not apply."""
        values, self.missed = [arguments[position] for position in self._positions], None
        try:
            for function, operands, summary, expected, line in self._steps:
                values.append(function(*[values[x[0]] if type(x) is _Earlier else x for x in operands]))
                if summary(values[-1]) != expected:
                    self.missed = (len(values), line) if line else None
                    return None
            return values, [_as_tensor(values[position]) for position in self._inputs]
        except Exception:  # the function itself will meet it, with the user's line
            return None


def _is_simple(value: Any) -> bool:
    """Whether `repr` tells `value` from all others. None is what methods that change an array give."""
    return value is not None and (type(value) in ATOMS or isinstance(value, np.generic | np.dtype))


def _as_tensor(value: Any) -> Tensor:
    if type(value) is np.ndarray:
        return borrow(value, CPU)
    return wrap(np.array(value, np.float64 if isinstance(value, float | np.floating) else np.int64))


class StandIn(Varying):
    """Passes for the number or the array that it has in this call, also with `isinstance`."""

    __slots__ = ("_formula", "_position", "_value")

    def __init__(self, formula: Formula, position: int, value: Any) -> None:
        self._formula, self._position, self._value = formula, position, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)

    def as_input(self) -> Tensor:
        return self._formula.input(self)

    def as_constant(self) -> Any:
        return self._formula.record(operator.pos, self, is_seen=True)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if not callable(getattr(self._value, name)):
            return self._formula.record(getattr, self, name)
        method = getattr(type(self._value), name)
        return lambda *args, **kwargs: _or_refuse(
            self, self._formula.record_call(method, (self, *args), kwargs)
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.as_constant(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "at":  # which writes even to a read-only array
            self._formula.refuse()
        return self._formula.record_call(getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
        return self._formula.record_call(function, args, kwargs)


class _ArrayStandIn(StandIn):
    """Only this one passes for something with items."""

    __slots__ = ()

    def __len__(self) -> int:
        return len(self._value)

    def __getitem__(self, key: Any) -> Any:
        return _or_refuse(self, self._formula.record_call(operator.getitem, (self, key), {}))

    def __iter__(self) -> Any:
        return iter([self[i] for i in range(len(self))])


def _stand_in(formula: Formula, position: int, value: Any) -> StandIn:
    if type(value) is not np.ndarray:
        return StandIn(formula, position, value)
    view = value.view()
    view.flags.writeable = False  # the plain trace has made any change to it already
    return _ArrayStandIn(formula, position, view)


def _or_refuse(stand_in: StandIn, result: Any) -> Any:
    return stand_in._formula.refuse() if result is NotImplemented else result


def _following(
    function: Callable[..., Any], order: int = 1, is_seen: bool = False, in_place: bool = False
) -> Any:
    def method(self: StandIn, *others: Any) -> Any:
        if any(isinstance(x, Tensor) for x in others) and not in_place:
            return NotImplemented
        if in_place:  # a number is replaced, which Python does next; an array would change
            return self._formula.refuse() if type(self._value) is np.ndarray else NotImplemented
        return self._formula.record(function, *(self, *others)[::order], is_seen=is_seen)

    return method


for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():  # noqa: SIM905
    _function = getattr(operator, f"__{_name}__")
    setattr(StandIn, f"__{_name}__", _following(_function))
    setattr(StandIn, f"__r{_name}__", _following(_function, order=-1))
    setattr(StandIn, f"__i{_name}__", _following(_function, in_place=True))
for _name in "neg pos abs invert lt le gt ge eq ne".split():  # noqa: SIM905
    setattr(StandIn, f"__{_name}__", _following(getattr(operator, _name)))
for _function in (round, divmod, math.floor, math.ceil, math.trunc):
    setattr(StandIn, f"__{_function.__name__}__", _following(_function))
for _function in (bool, int, float, complex, operator.index, hash, repr, str, format):
    setattr(StandIn, f"__{_function.__name__}__", _following(_function, is_seen=True))
