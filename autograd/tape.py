"""The backward pass: visit nodes from newest to oldest, and hand each gradient to the node's maker."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from heapq import heappop, heappush
from operator import attrgetter
from types import FunctionType
from typing import Any

import numpy as np
from numpy import ndarray

from gradmaker.autograd import running
from gradmaker.autograd.foreign import foreign_pullback
from gradmaker.autograd.maker import OUT, Patch
from gradmaker.autograd.mode import Mode, current_mode, restore_mode, using
from gradmaker.autograd.node import Node, Rest, unrounded
from gradmaker.autograd.op import Op, registry, results_of
from gradmaker.autograd.running import LARGE, LARGE_HALVES
from gradmaker.autograd.tensor import Tensor, local, wrap
from gradmaker.devices import DType
from gradmaker.devices.backends import NUMPY, uses_several_gpus
from gradmaker.devices.dtypes import COMPLEXES, HALVES, compute_dtype, float32, float64
from gradmaker.devices.finite import is_surely_finite

_NUMBERS = (int, float)
_order = attrgetter("order")


def ancestors(roots: Iterable[Node], targets: Collection[Node]) -> list[Node]:
    """`roots` and the nodes that they depend on, oldest first, going back no further than any target."""
    oldest = max(map(_order, targets)) if targets else -math.inf
    seen = set(roots)
    nodes = list(seen)
    for node in nodes:  # which grows
        if node.order <= oldest:
            for parent in node.inputs:
                if parent is not None and parent not in seen:
                    seen.add(parent)
                    nodes.append(parent)
    nodes.sort(key=_order, reverse=True)
    return nodes


def between(roots: Iterable[Node], targets: Collection[Node]) -> tuple[set[Node], bool]:
    """The nodes on paths from `targets` to `roots`, and whether `roots` depend on any other leaf."""
    seen, useful = ancestors(roots, targets), set(targets)
    for node in seen:
        if not useful.isdisjoint(node.inputs):
            useful.add(node)
    return useful, not useful.issuperset(seen)


class Backward:
    """One pass over the tape.

    If nothing records or transforms, gradients are bare arrays, and so is everything that our makers see.
    """

    def __init__(self, useful: set[Node] | None, retain: bool, create_graph: bool) -> None:
        self.useful, self.retain, self.create_graph = useful, retain, create_graph
        self.level = current_mode().level
        # The operators of bare CuPy arrays run on the current GPU, which must be the arrays' own.
        self.raw = not create_graph and self.level is None and not uses_several_gpus()
        self.shown = conjugate  # between gradients as makers see them, and as the caller does
        self.heap: list[tuple[int, Node]] = []
        self.sums: dict[Node, Any] = {}
        self.patches: dict[Node, tuple[list[Patch], int]] = {}
        self.private: set[Node] = set()  # nodes whose sum is an array that only this pass holds
        self.recomputed: dict[Any, Any] = {}  # for `checkpoint`

    def run(
        self, seeds: Sequence[tuple[Node, Tensor]], targets: Collection[Node] | None
    ) -> dict[Node, Tensor]:
        """The gradients of `targets`, or of every node whose owner wants one."""
        found: dict[Node, Tensor] = {}
        outer, level = current_mode(), self.level
        watcher = None if level is None else level.watcher()
        try:
            restore_mode(Mode(self.create_graph, level, self.raw, None, outer))
            if watcher is None:
                self._visit(seeds, targets, found, None, outer.timer if level is None else None)
            else:
                with np.errstate(all="ignore"), watcher.in_backward(seeds, found):
                    self._visit(seeds, targets, found, watcher, None)
        finally:
            restore_mode(outer)
        return found

    @np.errstate(all="ignore")
    def _visit(
        self,
        seeds: Sequence[tuple[Node, Tensor]],
        targets: Any,
        found: dict[Node, Tensor],
        watcher: Any,
        timer: Any,
    ) -> None:
        heap, sums, patches = self.heap, self.sums, self.patches
        writes = {registry["set_slice"], registry["set_items"]}
        for node, seed in seeds:
            self._add(node, self.shown(seed._data if self.raw else seed))
        while heap:
            node = heappop(heap)[1]
            if watcher is not None:
                watcher.before_node(node)
            if patches and node in patches:
                self._assemble(node)
            grad = sums.pop(node)
            is_target = node.owner is not None if targets is None else node in targets
            if node.op in writes and not (is_target or node.hooks) and self._can_write(node, grad):
                self._step_in_place(node, grad)
                continue
            if node.dtype is not float32 and node.dtype in HALVES:
                grad = _cast(grad, float32 if unrounded in node.hooks else node.dtype)
            if node.hooks:
                grad = self._call_hooks(node, grad)
            if is_target:
                found[node] = self._tensor(grad)
            if node.op is None:
                if node.inputs:  # one result of several
                    self._add_result(node, grad)
            elif watcher is not None:
                with watcher.in_maker(node, grad):
                    self._step(node, grad)
            elif timer is not None:
                timer(node, self._step, node, grad)
            else:
                self._step(node, grad)

    def _step(self, node: Any, grad: Any) -> None:
        """Call the maker of `node`, and add what it gives to the sums of its inputs."""
        op, saved, wanted = node.op, node.saved, node.inputs
        if saved is None:
            raise _freed(node)
        if (useful := self.useful) is not None and not useful.issuperset(wanted):
            wanted = tuple([parent if parent in useful else None for parent in wanted])
            if not any(wanted):
                return
        if type(saved) is not tuple:
            saved = saved(self.recomputed)
        guarded = False
        if op.guarded:
            for x in saved:  # zero times anything but a modest number may be NaN
                if x is not None and not (type(x) in _NUMBERS and 1e-30 < abs(x) < 1e30):
                    guarded = True
        try:
            is_short = op.short_maker and type(grad) is ndarray and grad.size < op.compile_from
            if is_short and node.dtype is not float32 and node.dtype is not float64:
                is_short = node.dtype in HALVES and grad.size < min(LARGE_HALVES, op.compile_from >> 4)
                if is_short and op.family.computes:
                    grad, saved = grad.astype(float32), saved and map(widen, saved)
            if is_short:
                if node.attrs and op.maker.takes_keywords:
                    gradients = op.short_maker(grad, *saved, **node.attrs)
                else:
                    gradients = op.short_maker(grad, *saved)
                if type(gradients) is not tuple and type(gradients) is not list:
                    gradients = (gradients,)
            elif saved and type(saved[-1]) is Rest and self.raw:
                gradients, guarded = saved[-1](grad), False
            else:
                grad, gradients, guarded = self._call_maker(node, grad, saved, wanted, guarded)
            position = -1
            for parent in wanted:
                position += 1
                if parent is None or (made := gradients[position]) is None:
                    continue
                if type(made) is FunctionType:
                    made = made()
                is_ready = (
                    type(made) is ndarray
                    and (made.dtype is parent.dtype or (made.dtype is float32 and parent.dtype in HALVES))
                    and made.shape == parent.shape
                )
                if type(made) is Patch:
                    self._add_patch(parent, made)
                elif not is_ready or (guarded and not is_surely_finite(made)):
                    self._add_fitted(node, parent, made, grad if guarded else None)
                elif parent in self.sums:
                    self._add(parent, made)
                else:
                    self.sums[parent] = made
                    heappush(self.heap, (parent.order, parent))
        except Exception as error:
            error.add_note(f"in the grad maker of {op.name}")
            raise
        if not self.retain:
            node.saved = None

    def _call_maker(
        self, node: Any, grad: Any, saved: Any, wanted: Sequence[Node | None], guarded: bool
    ) -> tuple[Any, Sequence[Any], bool]:
        """`grad` as the maker got it, the gradients that it made, and whether they still need a guard."""
        op, dtype = node.op, node.dtype
        if not self.raw:
            saved = self._as_tensors(node, saved)
        elif (
            op.short_maker and type(op) is Op and op.compile_from <= LARGE and type(grad) is ndarray and saved
        ):
            flags = tuple(map(bool, wanted))
            maker = partial(_guarded_maker, op, flags)
            made = running.as_loop((op, flags), maker, (grad, *saved), op.compile_from)
            if made is not NotImplemented:
                return grad, made, False
        if dtype is not float32 and dtype is not float64:
            if dtype is None:  # several results
                grad, guarded = tuple(grad), False
            if (dtype is None or dtype in HALVES) and op.family.computes:
                is_exact = op.is_builtin and op.family.pointwise and not saved  # as for a sum
                if not (is_exact or (self.raw and dtype and op.is_builtin and op.is_large((grad, *saved)))):
                    grad, saved = widen(grad), widen(saved)
        if op.maker.takes_arrays:
            return grad, op.pullback(grad, saved, node.attrs, wanted), guarded
        return grad, foreign_pullback(op, grad, saved, node.attrs, wanted), guarded

    def _add_fitted(self, node: Node, parent: Node, made: Any, guard: Any) -> None:
        """Add a gradient that has yet to be kept zero where `guard` is, un-broadcast or converted."""
        if made is None:
            return
        summed = None
        if guard is not None and made.shape == node.shape:
            if self.raw and made.shape != parent.shape and type(made) is ndarray:
                summed = _unbroadcast(made, parent.shape, node.name)  # which is less to look through
            if not is_surely_finite(summed if summed is not None else made if self.raw else made._data):
                made, summed = registry["keep_zeros"](made, guard), None
        if summed is None:
            summed = made if made.shape == parent.shape else _unbroadcast(made, parent.shape, node.name)
        self._add(parent, summed if summed.dtype is parent.dtype else _for_summing(summed, parent.dtype))

    def _can_write(self, node: Node, grad: Any) -> bool:
        """Whether to hand one gradient down a run of writes. For a tensor, the changes are ops too."""
        if type(grad) is ndarray:
            return True
        overwrites = not self.raw and (self.level is None or self.level.overwrites)
        return overwrites and node.op is registry["set_slice"] and node.dtype not in HALVES

    def _step_in_place(self, node: Node, grad: Any) -> None:
        """The maker of `x[key] = values`, on one array that is handed down a whole run of writes."""
        if node.saved is None:
            raise _freed(node)
        x, values = (
            parent if self.useful is None or parent in self.useful else None for parent in node.inputs
        )
        if node not in self.private:
            grad = np.array(grad, compute_dtype(grad.dtype)) if self.raw else grad.clone()
        taken = grad[node.attrs["key"]].copy() if self.raw else grad[node.attrs["key"]]
        if any(hasattr(item, "dtype") for item in node.attrs["key"]):
            # Only an element's last writer gets its gradient. Repeating the write with numbers finds it.
            order = grad[node.attrs["key"]] = np.arange(taken.size).reshape(taken.shape)
            taken = np.where(grad[node.attrs["key"]] == order, taken, 0)
        grad[node.attrs["key"]] = 0
        if values is not None:
            self._add(values, taken)
        if x is not None:
            self._add(x, grad)
            self.private.add(x)
        if not self.retain and (x or values):
            node.saved = None

    def _add(self, node: Node, grad: Any) -> None:
        earlier = self.sums.get(node, self)
        if earlier is self:
            heappush(self.heap, (node.order, node))
        elif type(earlier) is type(grad) is ndarray and earlier.dtype is grad.dtype and grad.itemsize > 2:
            if node in self.private:
                earlier += grad
                return
            grad = earlier + grad
            if grad.ndim:
                self.private.add(node)
        elif earlier is not None:
            grad = widen(earlier) + widen(grad) if node.dtype in HALVES else earlier + grad
        self.sums[node] = grad

    def _add_result(self, node: Node, grad: Any) -> None:
        call = node.call
        if self.useful is None or call in self.useful:
            if call not in self.sums:
                self._add(call, [None] * call.shape[0])
            grads = self.sums[call]
            grads[node.attrs] = grad if grads[node.attrs] is None else grads[node.attrs] + grad

    def _add_patch(self, node: Node, patch: Patch) -> None:
        if node not in self.sums:
            self._add(node, None)
        patches, size = self.patches.get(node) or ([], 0)
        patches.append(patch)
        self.patches[node] = patches, size + patch.values.size
        if size > 4 * math.prod(node.shape):  # overlapping slices must not pile up
            self._assemble(node)

    def _assemble(self, node: Node) -> None:
        patches = self.patches.pop(node)[0]
        keys, pieces = zip(*patches)
        if self.raw and node.dtype is not None and isinstance(pieces[0], ndarray | np.generic):
            total, dtype = self.sums[node], compute_dtype(node.dtype)
            if total is None and len(keys) == 1 and ndarray not in map(type, keys[0]):  # nothing to add up
                total = self.sums[node] = np.zeros(
                    node.shape, node.dtype if pieces[0].dtype is node.dtype else dtype
                )
                total[keys[0]] = _cast(pieces[0], total.dtype)
                return
            if total is None and (joined := _joined(patches, node.shape, dtype)) is not None:
                self.sums[node] = joined
                self.private.add(node)
                return
            if total is None or node not in self.private or type(total) is not ndarray:
                total = np.zeros(node.shape, dtype) if total is None else np.array(total, dtype)
            for key, piece in zip(keys, pieces):
                piece = piece if piece.dtype is dtype else _cast(piece, dtype)
                if ndarray in map(type, key) and any(np.asarray(item).dtype.kind in "iu" for item in key):
                    NUMPY.add_at(total, key, piece)
                else:
                    total[key] += piece
            self.sums[node] = total
            self.private.add(node)
            return
        if not self.raw and node in self.private and not any(hasattr(x, "dtype") for k in keys for x in k):
            for key, piece in zip(keys, pieces):
                self.sums[node][key] = self.sums[node][key] + piece
            return
        whole = registry["assemble"](*widen(pieces), shape=node.shape, keys=keys)
        self._add(node, _for_summing(whole, node.dtype))

    def _as_tensors(self, node: Node, saved: tuple[Any, ...]) -> tuple[Any, ...]:
        """Saved arrays, each put back on the tape where it was."""
        assert node.op is not None and node.op.maker is not None
        tensors = []
        for value, source in zip(saved, node.op.maker.sources(len(node.inputs))):
            if source == OUT and type(value) is tuple:
                value = value if isinstance(value[0], Tensor) else results_of(node, value)
            elif hasattr(value, "dtype") and not isinstance(value, Tensor):
                value = wrap(value, node if source == OUT else node.inputs[source])
            tensors.append(value)
        return tuple(tensors)

    def _tensor(self, grad: Any) -> Tensor:
        """A new tensor for each taker, so that a write to one gradient reaches no other."""
        grad = self.shown(grad)
        if self.raw:
            return wrap(np.asarray(grad) if isinstance(grad, np.generic) else grad)
        grad = local(grad)
        if grad.requires_grad and not self.create_graph:
            grad = registry["detach"](grad)
        elif grad.requires_grad and grad.is_leaf:  # a seed, whose node is its owner's alone
            grad = registry["identity"](grad)
        return wrap(grad._data, grad._node)

    def _call_hooks(self, node: Node, grad: Any) -> Any:
        tensor = self._tensor(grad)
        with using(self.create_graph, self.level):
            for hook in node.hooks:
                replaced = hook(tensor)
                if replaced is None:
                    continue
                if not isinstance(replaced, Tensor) or replaced.shape != node.shape:
                    raise ValueError(
                        f"a hook must return None or a tensor of shape {node.shape}, got {replaced!r}"
                    )
                tensor = _cast(replaced, tensor.dtype)
        return conjugate(tensor._data if self.raw else tensor)


def _joined(patches: Sequence[Patch], shape: tuple[int, ...], dtype: DType) -> Any:
    """The sum of patches in one pass, if they are all the parts of a `split` from the last back, or None."""
    axis = len(patches[0].key) - 1
    if not 0 <= axis < len(shape):
        return None
    whole, end, before, after = (slice(None),) * axis, shape[axis], shape[:axis], shape[axis + 1 :]
    for key, piece in patches:
        if set(map(type, key)) != {slice} or key != (*whole, slice(start := key[-1].start or 0, end)):
            return None
        if (
            type(piece) is not ndarray
            or piece.dtype != dtype
            or piece.shape != (*before, end - start, *after)
        ):
            return None
        end = start
    return None if end else np.concatenate([piece for _, piece in patches[::-1]], axis)


def _guarded_maker(op: Op, wanted: tuple[bool, ...], grad: Tensor, *saved: Any) -> list[Any]:
    """An elementwise maker together with its guard, to be compiled as one loop."""
    made = op.pullback(grad, saved, {}, wanted)
    return [registry["keep_zeros"](x, grad) if op.guarded and x is not None else x for x in made]


def conjugate(grad: Any) -> Any:
    """Switch between a complex gradient as users see it (PyTorch's convention) and as makers do.

    Makers get and give its conjugate. That makes them plain transposes, the same as for real numbers.
    """
    return registry["conj"](grad) if grad.dtype in COMPLEXES else grad


def _freed(node: Node) -> RuntimeError:
    return RuntimeError(
        f"backward has already been through this graph (at {node.name}) and freed it. Pass "
        "retain_graph=True the first time, or detach() what is carried over from an earlier step"
    )


def _cast(grad: Any, dtype: DType | None) -> Any:
    if type(grad) is ndarray and grad.dtype.kind != "c" and grad.size < LARGE_HALVES:  # quicker than the op
        return grad.astype(dtype, copy=False)
    return grad if grad.dtype == dtype else registry["cast"](grad, in_dtype=grad.dtype, out_dtype=dtype)


def _for_summing(grad: Any, dtype: DType | None) -> Any:
    """`grad` in its input's dtype, but not yet rounded to 16 bits: that happens once the sum is complete."""
    return _cast(grad, float32 if dtype in HALVES and grad.dtype != dtype else dtype)


def widen(value: Any) -> Any:
    """`value`, or each value in a tuple, with 16-bit floats as float32."""
    if type(value) is ndarray and value.size < LARGE_HALVES:
        return value.astype(float32) if value.dtype in HALVES else value
    if type(value) is tuple:
        return tuple(map(widen, value))
    return _cast(value, float32) if hasattr(value, "dtype") and value.dtype in HALVES else value


def _unbroadcast(grad: Any, shape: tuple[int, ...], op_name: str) -> Any:
    """Sum a gradient over the axes along which its input was broadcast."""
    extra = grad.ndim - len(shape)
    if extra < 0 or any(n not in (1, m) for n, m in zip(shape, grad.shape[extra:])):
        raise ValueError(f"the grad maker of {op_name} gave shape {grad.shape} for an input of shape {shape}")
    stretched = [extra + axis for axis, n in enumerate(shape) if n != grad.shape[extra + axis]]
    attrs = {"axis": (*range(extra), *stretched), "keepdims": not extra}
    if type(grad) is ndarray and grad.size >= LARGE and grad.dtype in HALVES:  # so that it is not stored wide
        total = running.compiled((_unbroadcast, shape), lambda x: registry["sum"](widen(x), **attrs), [grad])
    else:
        total = registry["sum"].on([widen(grad)], attrs)
    return total if total.shape == shape else registry["reshape"](total, shape=shape)
