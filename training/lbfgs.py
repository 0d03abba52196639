"""L-BFGS. Its settings, state and trajectories are PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from gradmaker.autograd import Tensor, TraceError, enable_grad, no_grad
from gradmaker.autograd.tensor import assign, wrap
from gradmaker.autograd.tracer import is_tracing
from gradmaker.autograd.tree import map_tree
from gradmaker.autograd.var import user_line
from gradmaker.devices import CPU, dtypes
from gradmaker.ops.creation import zeros
from gradmaker.ops.movement import concat
from gradmaker.ops.porting import refuses_habits
from gradmaker.training.line_search import Point, strong_wolfe
from gradmaker.training.optimizer import Group, Optimizer, Params, State, as_pairs, from_pairs, master_of
from gradmaker.training.stepping import undone_on_failure

_HISTORY = ("old_stps", "old_dirs", "ro")  # steps, the changes of gradient over them, and 1 / their product


class LBFGS(Optimizer):
    """A quasi-Newton method for losses without noise. One `step(closure)` is up to `max_iter` iterations.

    It decides by the loss what to do next, so `step` runs outside `gm.jit`; the closure can be compiled.

    >>> p = gm.tensor([1.0], requires_grad=True)
    >>> opt = gm.optim.LBFGS([p], line_search_fn="strong_wolfe")
    >>> def closure():
    ...     opt.zero_grad()
    ...     loss = ((p - 3) ** 2).sum()
    ...     loss.backward()
    ...     return loss
    >>> opt.step(gm.jit(closure)).item(), p.item()
    (4.0, 3.0)
    """

    numbers = ("lr", "max_iter", "max_eval", "tolerance_grad", "tolerance_change", "history_size")

    @refuses_habits
    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        evaluations = max_iter * 5 // 4 if max_eval is None else max_eval
        numbers = lr, max_iter, evaluations, tolerance_grad, tolerance_change, history_size
        super().__init__(params, {**dict(zip(self.numbers, numbers)), "line_search_fn": line_search_fn})

    def add_param_group(self, group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS moves all its parameters along one line; give them as one group")
        super().add_param_group(group)

    def _check_group(self, group: Group) -> None:
        for name in ("lr", "max_iter", "max_eval"):  # a tolerance below 0 is a way to switch it off
            if not group[name] >= 0:
                raise ValueError(f"{name} cannot be negative, got {group[name]}")
        if group["history_size"] < 1:
            raise ValueError(f"history_size must be at least 1, got {group['history_size']}")
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ValueError(
                f'line_search_fn must be None or "strong_wolfe", not {group["line_search_fn"]!r}'
            )

    def __traced_state__(self) -> Any:
        # A compiled closure only clears the gradients.
        yield vars(self), ["param_groups"]
        yield vars(self)["param_groups"], None
        yield vars(self)["param_groups"][0], ["params"]

    @no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Minimise, and return the first loss. `closure` finds the gradients afresh, and returns the loss."""
        if closure is None:
            raise TypeError(
                "LBFGS.step needs a closure that calls zero_grad and backward, and returns the loss"
            )
        if is_tracing():
            raise TraceError(
                f"{user_line()}: LBFGS.step decides by the loss what to do next, so it cannot be inside "
                "gm.jit. Compile only its closure: optimizer.step(gm.jit(closure))"
            )
        params, group = self._parameters(), self.param_groups[0]
        changed = [*params, *(x for p in params if (x := self._state_of(p, group).get("master")) is not None)]
        state = {"func_evals": 0, "n_iter": 0, **self.state[params[0]]}
        with undone_on_failure(changed):
            loss = self._minimise(closure, state, group)
        self.state[params[0]].update(state)
        return loss

    def _move_to(self, x: Tensor) -> None:
        start = 0
        for p in self._parameters():
            shape = (*p.shape, 2) if p.dtype in dtypes.COMPLEXES else p.shape
            value = x[start : start + math.prod(shape)].reshape(shape)
            start += value.size
            value = from_pairs(value) if p.dtype in dtypes.COMPLEXES else value
            if p.dtype in dtypes.HALVES:
                assign(self.state[p]["master"], value.to(p.device, dtypes.float32))
            assign(p, value.to(p.device, p.dtype))

    def _minimise(self, closure: Callable[[], Any], state: State, group: Group) -> Any:
        params = self._parameters()
        losses: list[Any] = []  # one for each evaluation; only the first is kept

        def evaluate() -> tuple[float, Tensor]:
            with enable_grad():
                loss = closure()
            if loss is None:
                raise TypeError("the closure of LBFGS must return the loss")
            losses.append(None if losses else loss)
            grads = [zeros(p.shape, p.dtype, p.device) if p.grad is None else p.grad for p in params]
            return float(loss), _flat(grads)

        def along(x: Tensor, d: Tensor, t: float) -> Point:
            self._move_to(x + t * d)
            loss, grad = evaluate()
            return Point(t, loss, float(_dot(grad, d)), grad)

        x, tolerance = _flat([master_of(p, self.state[p]) for p in params]), group["tolerance_change"]
        for name in state.keys() & {"d", "prev_flat_grad", "old_stps", "old_dirs"}:  # follow the parameters
            state[name] = map_tree(lambda old: old.to(x.device, x.dtype), state[name])
        loss, grad = evaluate()
        for left in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            d = _direction(grad, state, group["history_size"])
            t = float(group["lr"]) / (1 if state["n_iter"] else max(1, float(abs(grad).sum())))
            state.update(n_iter=state["n_iter"] + 1, d=d, t=t, prev_flat_grad=grad, prev_loss=loss)
            start = Point(0, loss, float(_dot(grad, d)), grad)
            if start.slope > -tolerance:
                break
            if group["line_search_fn"]:
                budget, finest = group["max_eval"] - len(losses), 1e-9 / (_largest(d) or 1)
                t, loss, _, grad = strong_wolfe(partial(along, x, d), start, t, budget, finest)
            state["t"], x = t, x + t * d
            self._move_to(x)
            if left and not group["line_search_fn"]:
                loss, grad = evaluate()
            is_still = abs(t) * _largest(d) <= tolerance or abs(loss - start.loss) < tolerance
            if is_still or len(losses) >= group["max_eval"]:
                break
        state["func_evals"] += len(losses)
        return losses[0]


def _flat(tensors: list[Tensor]) -> Tensor:
    """One real vector, of 32 bits at least."""
    wide = [as_pairs(x) if x.dtype in dtypes.COMPLEXES else x for x in tensors]
    return concat([x.to(tensors[0].device, dtypes.compute_dtype(x.dtype)).reshape(-1) for x in wide])


def _dot(x: Any, y: Any) -> Any:
    """The product of two vectors. Between tensors, autocast would round `@` to 16 bits."""
    return (x * y).sum() if isinstance(x, Tensor) else x @ y


def _largest(x: Tensor) -> float:
    return float(abs(x).max()) if x.size else 0.0


def _direction(grad: Tensor, state: State, history_size: int) -> Tensor:
    """Note how the last step changed the gradient, and apply the inverse Hessian that all those imply."""
    if not state["n_iter"]:
        state.update({name: [] for name in _HISTORY}, H_diag=1.0)
        return -grad
    step, change = state["d"] * float(state["t"]), grad - state["prev_flat_grad"]
    if (curvature := float(_dot(step, change))) > 1e-10:
        for name, entry in zip(_HISTORY, (step, change, 1 / curvature)):
            state[name] = [*state[name], entry][-history_size:]
        state["H_diag"] = curvature / float(_dot(change, change))
    # The loops are many small calls, which on the host go straight to NumPy.
    bare: Callable[[Tensor], Any] = (lambda x: x._data) if grad.device is CPU else lambda x: x
    history = [(bare(s), bare(y), float(r)) for s, y, r in zip(*map(state.__getitem__, _HISTORY))]
    d, weights = -bare(grad), []
    for s, y, inverse in reversed(history):
        weights.append(_dot(s, d) * inverse)
        d = d - weights[-1] * y
    d = d * float(state["H_diag"])
    for s, y, inverse in history:
        d = d + (weights.pop() - _dot(y, d) * inverse) * s
    return d if isinstance(d, Tensor) else wrap(d)
