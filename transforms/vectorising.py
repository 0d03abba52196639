"""`vmap`: runs a function of one example on a whole batch, with one call of each op."""

from __future__ import annotations

import functools
import gc
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Never

from gradmaker.autograd import Composite, Op, Tensor, TraceError
from gradmaker.autograd.foreign import own_tensor
from gradmaker.autograd.gradients import one_step
from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.op import Attrs
from gradmaker.autograd.tensor import assign, local
from gradmaker.autograd.tree import flatten, map_tree, unflatten
from gradmaker.autograd.var import Var, user_line
from gradmaker.devices import CPU, Array, device_of, dtypes, is_array
from gradmaker.ops.batching import batch_size
from gradmaker.ops.creation import asarray, iota
from gradmaker.ops.families import Plain
from gradmaker.ops.movement import along, broadcast, concat, moveaxis, stack
from gradmaker.ops.porting import refuse_keywords
from gradmaker.ops.reducers import sum_op
from gradmaker.transforms.arguments import Nest, keeps_compiled
from gradmaker.transforms.lifting import Lifting


class Shared(NamedTuple):
    """What a `BatchRule` gives for one of several results that is the same in every call."""

    tensor: Tensor


class _Batcher(Lifting):
    """The `value` of each of its variables has a first axis that runs over the examples."""

    name = "vmap"

    def __init__(self, size: int) -> None:
        super().__init__(recording=True)
        self.size = size

    def example(self, batch: Tensor) -> Var:
        data = batch._data
        var = Var(data.shape[1:], data.dtype, device_of(data), self.token)
        var.value = batch
        return var

    def batch_of(self, x: Tensor) -> Tensor:
        return self.outside(x, x._data.value)

    def lifted(self, op: Op, owned: tuple[bool, ...], operands: Sequence[Any], attrs: Attrs) -> Any:
        batches = [self.batch_of(x) if is_owned else x for x, is_owned in zip(operands, owned)]
        try:
            out = op.batch(op, owned, *batches, **attrs) if op.batch else NotImplemented
            out = _by_maker(op, owned, batches, attrs) if out is NotImplemented else out
        except (ValueError, TypeError, IndexError):
            op.infer(operands, attrs)  # whose error has the shapes that the user's code sees
            raise
        return tuple(map(self._result, out)) if type(out) is tuple else self._result(out)

    def _result(self, made: Tensor | Shared) -> Any:
        if not isinstance(made, Shared):
            return self.example(local(made))
        # A float is on the inner tape, where only this level's own tensors may depend on its values.
        is_float = made.tensor.dtype in dtypes.INEXACT
        return self.example(_repeated(made.tensor, self.size)) if is_float else local(made.tensor)._data

    def values(self, tensor: Tensor, action: str) -> Array:
        if self.owns(tensor):
            raise TraceError(
                f"{user_line()}: {action} needs a tensor's elements, and under gm.vmap they differ from one "
                "example to the next. Return the tensor, or choose between values with gm.where"
            )
        return super().values(tensor, action)

    def outer_hook(self, hook: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
        return lambda grads: map_first_axis(hook, [grads], [True])

    def copies(self) -> tuple[int, Any]:
        count, outer = super().copies()
        with using(False, self.outer):
            which = iota(length=self.size, dtype=dtypes.uint64, device=CPU) + outer * self.size
        return count * self.size, self.argument(self.example(which))


def _over_first_axis(
    function: Callable[..., Any], operands: Sequence[Any], mapped: Sequence[bool]
) -> tuple[Nest, list[bool], _Batcher]:
    """What `function` gives; whether each leaf has a first axis of examples; and the level that ran it."""
    level = _Batcher(batch_size(mapped, operands))
    batches = [own_tensor(x) if is_mapped else x for x, is_mapped in zip(operands, mapped)]
    given = [level.argument(level.example(x), x) if is_mapped else x for x, is_mapped in zip(batches, mapped)]
    with level.entered(current_mode().recording):
        result = map_tree(lambda y: local(y) if isinstance(y, Tensor) else y, function(*given))
    varies = [level.owns(y) for y in Nest(result).leaves]
    result = map_tree(lambda y: own_tensor(level.batch_of(y)) if level.owns(y) else y, result)
    written = [
        (x, level.batch_of(y)) for x, y, is_mapped in zip(operands, given, mapped) if is_mapped and y._version
    ]
    del given
    if level.overwritten() and (gc.collect(), level.overwritten())[1]:  # a cycle may hold a local tensor
        level.restore()
        raise TraceError(
            f"{user_line()}: under gm.vmap, the function writes a value that differs between examples into a "
            "tensor from outside, such as batch norm's statistics. Return the value, or call model.eval()"
        )
    for target, value in written:
        assign(target, value)
    return Nest(result), varies, level


def map_first_axis(function: Callable[..., Any], operands: Sequence[Any], mapped: Sequence[bool]) -> Any:
    """`vmap` of a function that gives tensors or None, with the examples on the first axis throughout."""
    results, varies, level = _over_first_axis(function, operands, mapped)
    return results.rebuild(y if v else _repeated(y, level.size) for y, v in zip(results.leaves, varies))


def _repeated(value: Any, size: int) -> Tensor:
    tensor = asarray(value)
    return broadcast(tensor, shape=(size, *tensor.shape))


def _by_maker(op: Op, mapped: tuple[bool, ...], operands: Sequence[Any], attrs: Attrs) -> Any:
    """Many calls of an op that has no rule for them, as one op, so that the gradient is still its maker's."""
    mode = current_mode()
    with using(mode.recording and not op.constant, mode.level):
        whole = mapped_composite if isinstance(op, Composite) else mapped_kernel
        return whole(*operands, op=op, mapped=mapped, attrs=attrs)


def _example(operands: Sequence[Any], mapped: Sequence[bool], index: int) -> list[Any]:
    return [x[index, ...] if is_mapped else x for x, is_mapped in zip(operands, mapped)]


def _stacked(results: list[Any], join: Callable[[Any], Any]) -> Any:
    return tuple(map(join, zip(*results))) if type(results[0]) is tuple else join(results)


def _each_expanded(*operands: Any, op: Composite, mapped: tuple[bool, ...], attrs: Attrs) -> Any:
    """The decomposition of a composite, for each example."""
    try:
        return map_first_axis(lambda *xs: op.expand(xs, attrs), operands, mapped)
    except TraceError:  # it looks at its inputs' elements, as a solver does
        size = batch_size(mapped, operands)
        return _stacked([op.expand(_example(operands, mapped, i), attrs) for i in range(size)], stack)


def _each_run(xp: Any, *arrays: Any, op: Op, mapped: tuple[bool, ...], attrs: Attrs) -> Any:
    """The kernel of a primitive, for one example after another."""
    if size := batch_size(mapped, arrays):
        return _stacked([op.run(_example(arrays, mapped, i), attrs) for i in range(size)], xp.stack)
    types = _each_rule(*arrays, op=op, mapped=mapped, attrs=attrs)
    return tuple(xp.empty(*one) for one in types) if type(types) is list else xp.empty(*types)


def _each_rule(*arrays: Any, op: Op, mapped: tuple[bool, ...], attrs: Attrs) -> Any:
    size = batch_size(mapped, arrays)
    types = op.infer([Var(x.shape[1:], x.dtype) if m else x for x, m in zip(arrays, mapped)], attrs)
    several = type(types) is list
    batched = [((size, *shape), dtype) for shape, dtype in (types if several else [types])]
    return batched if several else batched[0]


mapped_composite = Composite(_each_expanded, Plain(), None, "mapped_composite")
mapped_kernel = Op(_each_run, Plain(), _each_rule, "mapped_kernel")


@mapped_composite.grad_maker
@mapped_kernel.grad_maker
def mapped_grad(
    grad: Any, out: Any, *inputs: Any, wanted: Sequence[bool], op: Op, mapped: tuple[bool, ...], attrs: Attrs
) -> list[Any]:
    results, structure = flatten((grad, out))

    def pull(*values: Any) -> list[Any]:
        (grad, out), inputs = unflatten(structure, values), values[len(results) :]
        saved = op.save(inputs, out, tuple(wanted))
        return one_step(op, grad, saved, attrs, [x if want else None for x, want in zip(inputs, wanted)])

    made = map_first_axis(pull, [*results, *inputs], [*(y is not None for y in results), *mapped])
    return [
        g if g is None or is_mapped else sum_op(g, axis=(0,), keepdims=False)
        for g, is_mapped in zip(made, mapped)
    ]


def _is_axis(value: Any) -> bool:
    return not isinstance(value, list | tuple | dict)


def _has_axes(value: Any) -> bool:
    return isinstance(value, Tensor) or (is_array(value) and value.dtype.kind not in "OSUMm")


def _input_axes(args: tuple[Any, ...], kwargs: dict[str, Any], in_axes: Any) -> list[int | None]:
    """The axis to map over, for each leaf of the arguments."""
    positional = Nest(args)
    axes = positional.matching(in_axes, "in_axes, with an entry for each positional argument,", _is_axis)
    found: list[int | None] = []
    for x, axis in zip(positional.leaves, axes):
        ndim = x.ndim if _has_axes(x) else 0
        if axis is None or not (isinstance(x, int | float | complex) or hasattr(x, "dtype")):
            found.append(None)
        elif -ndim <= operator.index(axis) < ndim:
            found.append(axis % ndim)
        else:
            what = f"shape {x.shape}" if _has_axes(x) else f"the number {x}"
            raise ValueError(f"vmap cannot map over axis {axis} of {what}; give it in_axes=None to share it")
    return found + [0 if _has_axes(x) and x.ndim else None for x in Nest(kwargs).leaves]


@keeps_compiled
def vmap(
    function: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    chunk_size: int | None = None,
    **unknown: Never,
) -> Callable[..., Any]:
    """A function that gives what a loop over an axis of its arguments would, with the results stacked.

    `in_axes` and `out_axes` are an axis, None for what is shared, or such values nested as the arguments
    and results are. Modules are shared, and keyword tensors mapped over their first axis. Each example
    draws its own random numbers. With `chunk_size`, only so many examples are in memory at once.

    >>> gm.vmap(lambda x, w: x @ w, in_axes=(0, None))(gm.ones((3, 2)), gm.tensor([1.0, 2.0])).tolist()
    [3.0, 3.0, 3.0]
    """
    refuse_keywords("vmap", unknown)
    if chunk_size is not None and operator.index(chunk_size) < 1:
        raise ValueError(f"chunk_size must be at least 1, got {chunk_size}")

    @functools.wraps(function, updated=())
    def vectorised(*args: Any, **kwargs: Any) -> Any:
        arguments, axes = Nest((args, kwargs)), _input_axes(args, kwargs, in_axes)
        leaves = [asarray(x) if _has_axes(x) else x for x in arguments.leaves]
        sizes = [x.shape[axis] for x, axis in zip(leaves, axes) if axis is not None]
        if len(set(sizes)) != 1:
            raise ValueError(
                f"vmap needs axes of one length to map over, and got {sizes or 'none'}; "
                "in_axes says which axis of each argument, or None for one that is shared"
            )
        leaves = [moveaxis(x, axis, 0) if axis else x for x, axis in zip(leaves, axes)]
        mapped = [axis is not None for axis in axes]

        def call(*leaves: Any) -> Any:
            args, kwargs = arguments.rebuild(leaves)
            return function(*args, **kwargs)

        step, chunks = chunk_size or sizes[0], []
        for start in range(0, sizes[0], step) if step < sizes[0] else [None]:
            key = along(0, slice(start, (start or 0) + step))
            part = [x[key] if is_mapped and start is not None else x for x, is_mapped in zip(leaves, mapped)]
            results, varies, _ = _over_first_axis(call, part, mapped)
            chunks.append(results.leaves)
        places = results.matching(out_axes, "out_axes", _is_axis)
        return results.rebuild(map(_result, zip(*chunks), varies, places, [sizes[0]] * len(places)))

    return vectorised


def _result(chunks: Sequence[Any], varies: bool, axis: int | None, size: int) -> Any:
    first = chunks[0]
    if varies and axis is None:
        raise ValueError("out_axes is None for a result that differs between examples; give it an axis")
    if axis is None or not (isinstance(first, int | float | complex) or hasattr(first, "dtype")):
        return first
    whole = _repeated(first, size) if not varies else concat(chunks) if len(chunks) > 1 else first
    return moveaxis(whole, 0, axis) if axis else whole
