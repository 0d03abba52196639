"""`gradcheck`: proves a function's derivatives against finite differences, and finds the maker at fault."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gradmaker.autograd import Tensor, enable_grad, no_grad
from gradmaker.autograd.foreign import OpaqueMaker, own_tensor
from gradmaker.autograd.gradients import watch
from gradmaker.autograd.mode import using
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.tensor import wrap
from gradmaker.autograd.tree import Structure, flatten, unflatten
from gradmaker.autograd.var import Var
from gradmaker.devices import DType, device_of, dtypes, is_array, to_array
from gradmaker.ops import random
from gradmaker.ops.creation import tensor
from gradmaker.ops.logic import where
from gradmaker.transforms.arguments import as_result, is_module, substituting
from gradmaker.transforms.differences import Differences, Space, Tolerance, Vector, Weights, signed, weighted
from gradmaker.transforms.differentiation import vjp
from gradmaker.transforms.forward import jvp
from gradmaker.transforms.recomputing import Recorder

Function = Callable[[Sequence[Tensor]], list[Tensor]]

WHOLE = 256
"""With up to this many numbers in the inputs, and in the results, each pair of them is tried alone."""


class _Options(NamedTuple):
    forward: bool | None
    second_order: bool | None
    fast: bool | None
    tolerance: Tolerance


class _Fault(NamedTuple):
    message: str
    at_kink: bool = False
    ignores_gradient: bool = False


class _Keeper(Recorder):
    """A recorder that keeps every tensor, so that any call can be tried alone."""

    def __init__(self) -> None:
        super().__init__(None)
        self.tensors: dict[Var, Tensor] = {}

    def variable(self, tensor: Tensor, is_new: bool) -> Var:
        var = super().variable(tensor, is_new)
        self.tensors[var] = wrap(tensor._data, tensor._node)
        return var


def _wide(dtype: DType) -> DType:
    return dtypes.promote(dtype, dtypes.float64) if dtype in dtypes.INEXACT else dtype


def _paths(structure: Structure, path: str) -> list[str]:
    """A name for each leaf."""
    if structure is None:
        return [path]
    _, keys, children = structure
    return [
        x
        for key, child in zip(keys or range(len(children)), children)
        for x in _paths(child, f"{path}[{key!r}]")
    ]


@contextmanager
def _in_double_precision(state: Sequence[Tensor]) -> Iterator[Callable[[], None]]:
    """Widens some tensors and the default dtype for a while. It gives a way to undo what a call changes."""
    default, state = dtypes.get_default_dtype(), [*state, random.counter]
    originals = [x._data for x in state]
    widened = [to_array(data, _wide(data.dtype), device_of(data)) for data in originals]

    def reset(arrays: Sequence[Any] = widened) -> None:
        for x, data in zip(state, arrays):
            x._data = data

    try:
        dtypes.set_default_dtype(dtypes.float64)
        reset()
        yield reset
    finally:
        dtypes.set_default_dtype(default)
        reset(originals)


def _first_order(
    function: Function, inputs: Space, point: Vector, results: Space, options: _Options
) -> _Fault | None:
    """What is wrong in reverse mode, or else in forward mode."""
    if not (inputs.size and results.size):
        return None
    rng, xs = np.random.default_rng(0), inputs.tensors(point)

    def values(vector: Vector) -> Vector:
        with enable_grad():  # the function may take gradients itself
            return Space.vector(function(inputs.tensors(vector)))

    pull = vjp(function, xs)[1]
    fast = max(inputs.size, results.size) > WHOLE if options.fast is None else options.fast
    weights = np.array(list(results.directions(fast, rng)))

    @functools.lru_cache(1)
    def row(u: bytes) -> Vector:
        return Space.vector(pull(results.tensors(np.frombuffer(u)))[0])

    whole = np.array([row(u.tobytes()) for u in weights])

    def reverse(us: Weights, v: Vector) -> Vector:
        assert us is not None
        return weighted(whole if us is weights else row(us.tobytes())[None], v)

    def forward(us: Weights, v: Vector) -> Vector:
        length = min(abs(v).max(), 1) or 1  # so that a tangent is not lost to underflow in a narrow dtype
        return weighted(us, Space.vector(jvp(function, [xs], [inputs.tensors(v / length)])[1])) * length

    differences = Differences(values, point, options.tolerance)
    mode, found = "reverse", differences.mismatch(weights, inputs.directions(fast, rng), reverse)
    if not found and options.forward is not False:
        try:
            mode, found = "forward", differences.mismatch(None, inputs.directions(True, rng), forward)
        except OpaqueMaker as error:
            return _Fault(str(error)) if options.forward else None
    if not found:
        return None
    gives, ignores = f"{found.computed:.9g}", False
    if mode == "reverse":  # `computed` has the gradient that was sent divided out, as if makers were linear
        unit = np.eye(1, results.size, found.result)[0]
        first, second = (row((unit * sent).tobytes())[found.input] + 0.0 for sent in (1, -2))
        if np.isfinite([first, second]).all() and not np.isclose(second, -2 * first, 1e-3, 0):
            gives, ignores = (
                f"{first:.9g} for a gradient of 1 and {second:.9g} for one of -2",
                first == second,
            )
    return _Fault(
        f"for the derivative of {results.describe(found.result)} with respect to "
        f"{inputs.describe(found.input)} (= {point[found.input]:.9g}), {mode} mode gives {gives}, "
        f"and finite differences give {found.expected:.9g}",
        found.at_kink and not ignores,
        ignores,
    )


def _fault(
    given: Function,
    xs: Sequence[Tensor],
    names: Sequence[str],
    result_names: Sequence[str],
    options: _Options,
) -> _Fault | None:
    """What is wrong with the first derivatives, or else with the second."""
    with enable_grad():
        ys = given([wrap(x._data) for x in xs])
    results, finite = Space(ys, result_names), [np.isfinite(y.numpy()) for y in ys]
    masks = [None if mask.all() else tensor(mask, device=y.device) for y, mask in zip(ys, finite)]

    def function(values: Sequence[Tensor]) -> list[Tensor]:  # what is not finite has no slope
        return [y if mask is None else where(mask, y, 0) for y, mask in zip(given(values), masks)]

    scale = abs(np.nan_to_num(Space.vector(ys), posinf=0, neginf=0)).max(initial=0)
    options = options._replace(tolerance=options.tolerance._replace(scale=scale))
    found = _first_order(function, Space(xs, names), Space.vector(xs), results, options)
    if found or options.second_order is False:
        return found
    count = len(xs)
    both = [*xs, *results.tensors(signed(np.random.default_rng(1), results.size))]
    inputs = Space(both, [*names, *(f"the gradient that reaches {name}" for name in result_names)])

    def gradient(values: Sequence[Tensor]) -> list[Tensor]:
        return list(vjp(function, list(values[:count]))[1](list(values[count:]))[0])

    gradients = Space(xs, [f"the gradient of {name}" for name in names])
    # A gradient that is nearly 0 by cancellation, as a confident classifier's is, has no clean slopes.
    coarser = options.tolerance._replace(scale=100 * max(scale, 1))
    second = options._replace(forward=False, fast=options.fast is not False, tolerance=coarser)
    try:
        found = _first_order(gradient, inputs, Space.vector(both), gradients, second)
    except OpaqueMaker as error:
        return _Fault(str(error)) if options.second_order else None
    return found and _Fault(f"at second order, {found.message}", found.at_kink)


def _fault_of_call(step: Instruction, recorder: _Keeper, options: _Options) -> _Fault | None:
    """What is wrong with one op, at the values that it was given."""
    operands = [recorder.tensors[x] if type(x) is Var else x for x in step.inputs]
    places = [i for i, x in enumerate(operands) if isinstance(x, Tensor) and x._node]
    operands = [wrap(x._data) if isinstance(x, Tensor) else x for x in operands]
    kept = [i for i, y in enumerate(step.outputs) if y.dtype in dtypes.INEXACT]

    def call(values: Sequence[Tensor]) -> list[Tensor]:
        given = dict(zip(places, values))
        out = flatten(step.op(*[given.get(i, x) for i, x in enumerate(operands)], **step.attrs))[0]
        return [out[i] for i in kept]

    names = [f"its input {step.op.inputs[min(i, len(step.op.inputs) - 1)]}" for i in places]
    quick = options._replace(fast=True if step.op.is_builtin else options.fast)
    return _fault(call, [operands[i] for i in places], names, ["its result"] * len(kept), quick)


def _cause(recorder: _Keeper, options: _Options) -> str:
    """Which call is at fault. Users' ops are tried first."""
    steps = [x for x in recorder.instructions if any(recorder.tensors[y]._node for y in x.outputs)]
    is_alone = sum(step.name != "identity" for step in steps) == 1  # then its numbers have just been given
    for step in sorted(steps, key=lambda step: step.op.is_builtin)[:500]:
        if found := _fault_of_call(step, recorder, options):
            assert step.op.maker is not None
            if found.at_kink:
                return (
                    f"{step.name} has a kink, a jump or a pole at its inputs; check at a point away from it"
                )
            maker = step.op.maker.function
            code = getattr(maker, "__code__", None)
            place = f" ({maker.__name__}, {code.co_filename}:{code.co_firstlineno})" if code else ""
            verdict = f"The grad maker of {step.name}{place} is wrong"
            if found.ignores_gradient:
                return f"{verdict}: it ignores the gradient that it is given. Return grad times the slope"
            return verdict if is_alone else f"{verdict}: {found.message}"
    return (
        "No op's maker is wrong at these values. Look for a kink, a hook, random numbers that are not "
        "gm.random's, or a path that leaves the tape: detach(), .item(), .numpy(), no_grad, gm.tensor(x)"
    )


def gradcheck(
    function: Callable[..., Any],
    inputs: Any,
    *,
    forward: bool | None = None,
    second_order: bool | None = None,
    fast: bool | None = None,
    rtol: float = 1e-5,
    atol: float = 1e-5,
) -> bool:
    """True if the derivatives of `function(*inputs)` match finite differences; else an `AssertionError`.

    It checks the parameters of `function` and of modules among `inputs`, and the inputs that require a
    gradient, or else all float and complex ones. It works in double precision, with random draws fixed,
    and changes nothing. Forward mode and the second order are checked if the makers offer them; pass True
    to insist, or False to skip. `fast`, the default for large tensors, tries random directions instead of
    each element. A difference passes within `rtol`, plus the noise that it measures, up to `atol`.
    Results that are not finite are left out.

    >>> gm.gradcheck(lambda x, y: gm.sin(x) * y, (gm.tensor([1.0, 2.0]), gm.tensor(3.0)))
    True
    >>> gm.gradcheck(lambda x: x * x.detach(), gm.tensor([3.0]))
    Traceback (most recent call last):
    AssertionError: gradcheck failed: for the derivative of the result, element [0] with respect to
    inputs[0], element [0] (= 3), reverse mode gives 3, and finite differences give 6. ...
    """
    leaves, structure = flatten(tuple(inputs) if isinstance(inputs, list | tuple | Iterator) else (inputs,))
    paths = _paths(structure, "inputs")
    owners = [(x, f"{path}.") for x, path in zip(leaves, paths) if is_module(x)]
    inner = inspect.unwrap(function)  # a module may come through a transform, or as one of its methods
    owners += [(owner, "parameter ")] if is_module(owner := getattr(inner, "__self__", inner)) else []
    if not (owners or any(isinstance(x, Tensor) or is_array(x) for x in leaves)):
        leaves = [np.array(x + 0.0) if type(x) in (int, float, complex) else x for x in leaves]
    leaves = [tensor(x) if is_array(x) else x for x in leaves]
    floats = [i for i, x in enumerate(leaves) if isinstance(x, Tensor) and x.dtype in dtypes.INEXACT]
    places = [i for i in floats if leaves[i].requires_grad] or floats
    # What requires a gradient is replaced wherever the function finds it: as an argument, or by a closure.
    parameters = {id(leaves[i]): (leaves[i], paths[i]) for i in places if leaves[i].requires_grad}
    for module, prefix in owners:
        parameters |= {id(x): (x, prefix + name) for name, x in module.named_parameters() if x.requires_grad}
    places = [i for i in places if id(leaves[i]) not in parameters]
    checked = [*((leaves[i], paths[i]) for i in places), *parameters.values()]
    if not checked:
        raise ValueError("gradcheck needs a float or complex input, or a module with trainable parameters")
    state = [x for module, _ in owners for x in (*module.parameters(), *module.buffers())]
    result_names: list[str] = []

    def call(values: Sequence[Tensor]) -> list[Tensor]:
        reset()
        # Each is on the tape if the caller's is, since the function may ask `autograd.grad` about it.
        values = [own_tensor(watch(value) if x._node else value) for (x, _), value in zip(checked, values)]
        given = {i: wrap(leaves[i]._data) for i in floats if not leaves[i].requires_grad}
        given.update(zip(places, values))
        with substituting([(x, value) for (x, _), value in zip(checked, values)][len(places) :]):
            results, nesting = flatten(
                function(*unflatten(structure, [given.get(i, x) for i, x in enumerate(leaves)]))
            )
            pairs = [
                (as_result(y), name)
                for y, name in zip(results, _paths(nesting, "the result"))
                if y is not None
            ]
        result_names[:] = [name for y, name in pairs if y.dtype in dtypes.INEXACT]
        if not result_names:
            raise ValueError("gradcheck needs a function that gives a float or complex result")
        return [y for y, _ in pairs if y.dtype in dtypes.INEXACT]

    with (
        _in_double_precision([*state, *(leaves[i] for i in floats)]) as reset,
        np.errstate(all="ignore"),
        no_grad(),
    ):
        xs, recorder = [wrap(x._data) for x, _ in checked], _Keeper()
        with using(True, recorder):
            ys = call([wrap(x._data).requires_grad_() for x in xs])
        if (numbers := Space.vector(ys)).size and not np.isfinite(numbers).any():
            raise AssertionError("gradcheck failed: no result is finite at these inputs, so none has a slope")
        on_tape = {x.dtype for x in recorder.tensors.values() if x._node}
        precision = max(float(dtypes.float_info(dtype).eps) for dtype in {dtypes.float64, *on_tape})
        options = _Options(forward, second_order, fast, Tolerance(rtol, atol, precision))
        found = _fault(call, xs, [name for _, name in checked], result_names, options)
        if found:
            raise AssertionError(f"gradcheck failed: {found.message}.\n{_cause(recorder, options)}.")
    return True
