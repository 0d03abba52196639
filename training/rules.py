"""The update rules. Their settings and trajectories are PyTorch's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.ops.arithmetic import maximum
from gradmaker.ops.elementary import sqrt
from gradmaker.ops.logic import where
from gradmaker.ops.porting import refuse_keywords, refuses_habits
from gradmaker.training.optimizer import Group, Optimizer, Params, State

_IMPLEMENTATIONS = ("foreach", "fused", "capturable", "differentiable")
"""With these, PyTorch chooses among its ways to compute one result. There is only one here."""


class _Rule(Optimizer):
    """What the built-in rules share."""

    def __init__(self, params: Params, ignored: Mapping[str, bool | None], **defaults: Any) -> None:
        refuse_keywords(type(self).__name__, {k: x for k, x in ignored.items() if k not in _IMPLEMENTATIONS})
        if ignored.get("differentiable"):
            raise ValueError("a step cannot be differentiated; write the update with gm.grad, as p - lr * g")
        super().__init__(params, defaults)

    @staticmethod
    def _uses(group: Group, name: str) -> bool:
        """Whether an optional number is in use, in a group as the user or as `update` sees it."""
        return isinstance(group[name], Tensor) or bool(group[name])


def _slope(p: Tensor, grad: Tensor, group: Group) -> Tensor:
    """The gradient of what is minimised, which includes the penalty on the weights."""
    decay: Tensor | None = None if group.get("decoupled_weight_decay") else group["weight_decay"]
    grad = -grad if group["maximize"] else grad
    return grad if decay is None else grad + decay.astype(p.dtype) * p


def _average(state: State, name: str, decay: Tensor, *factors: Tensor) -> Tensor:
    """Move a running mean towards the product of `factors`, and return it."""
    term = (1 - decay).astype(factors[0].dtype)
    for factor in factors:
        term = term * factor
    mean: Tensor = decay.astype(term.dtype) * state[name] + term
    state[name] = mean
    return mean


class SGD(_Rule):
    """Stochastic gradient descent, optionally with momentum.

    >>> p = gm.tensor([1.0], requires_grad=True)
    >>> (p * p).backward()
    >>> gm.optim.SGD([p], lr=0.25, momentum=0.9).step()
    >>> p.item()
    0.5
    """

    numbers = ("lr", "momentum", "dampening", "weight_decay")
    optional = ("momentum", "dampening", "weight_decay")

    @refuses_habits
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        **ignored: bool | None,
    ) -> None:
        numbers = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, ignored, **numbers, nesterov=nesterov, maximize=maximize)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if group["nesterov"] and (group["momentum"] == 0 or group["dampening"] != 0):
            raise ValueError("nesterov needs a momentum above 0 and no dampening")

    def slots(self, group: Group) -> tuple[str, ...]:
        if not self._uses(group, "momentum"):
            return ()
        return ("momentum_buffer", "step") if self._uses(group, "dampening") else ("momentum_buffer",)

    def update(self, p: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        lr: Tensor = group["lr"].astype(p.dtype)
        direction = grad = _slope(p, grad, group)
        if group["momentum"] is not None:
            momentum = group["momentum"].astype(p.dtype)
            if group["dampening"] is not None:  # which spares the first step
                undamped = (state["step"] == 0) | (momentum == 0)
                grad = grad * where(undamped, 1, 1 - group["dampening"]).astype(p.dtype)
                state["step"] = state["step"] + 1
            velocity = state["momentum_buffer"] = momentum * state["momentum_buffer"] + grad
            direction = grad + momentum * velocity if group["nesterov"] else velocity
        return p - lr * direction


class Adam(_Rule):
    """Steps by the running mean of the gradient over the root of the running mean of its square.

    >>> p = gm.tensor([1.0], requires_grad=True)
    >>> (p * p).backward()
    >>> gm.optim.Adam([p], lr=0.25).step()
    >>> round(p.item(), 6)
    0.75
    """

    numbers = ("lr", "betas", "eps", "weight_decay")
    optional = ("weight_decay",)

    @refuses_habits
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        **ignored: bool | None,
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        switches = {
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, ignored, **numbers, **switches)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        betas = group["betas"]
        if not isinstance(betas, tuple | list) or len(betas) != 2 or max(betas) >= 1:
            raise ValueError(f"betas must be two numbers below 1, got {betas}")

    def slots(self, group: Group) -> tuple[str, ...]:
        return "step", "exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if group["amsgrad"] else [])

    def update(self, p: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        (beta1, beta2), grad = group["betas"], _slope(p, grad, group)
        step = state["step"] = state["step"] + 1
        mean = _average(state, "exp_avg", beta1, grad)
        square = _average(state, "exp_avg_sq", beta2, grad, grad)
        if group["amsgrad"]:
            square = state["max_exp_avg_sq"] = maximum(state["max_exp_avg_sq"], square)
        if group["decoupled_weight_decay"] and group["weight_decay"] is not None:
            p = p * (1 - group["lr"] * group["weight_decay"]).astype(p.dtype)
        # Both bias corrections are moved into scalars, which leaves one root and one division an element.
        correction = sqrt(1 - beta2**step)
        size: Tensor = (group["lr"] * correction / (1 - beta1**step)).astype(p.dtype)
        eps: Tensor = (group["eps"] * correction).astype(p.dtype)
        return p - size * (mean / (sqrt(square) + eps))


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, instead of joining the gradient.

    >>> p = gm.tensor([1.0], requires_grad=True)
    >>> (0 * p).backward()
    >>> gm.optim.AdamW([p], lr=0.5, weight_decay=0.5).step()
    >>> p.item()
    0.75
    """

    @refuses_habits
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        **ignored: bool | None,
    ) -> None:
        switches = {"maximize": maximize, "decoupled_weight_decay": True}
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, **switches, **ignored)  # type: ignore[arg-type]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take what `state_dict()` gave. Adam's state fits too, and the decay stays decoupled."""
        super().load_state_dict(state_dict)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


class RMSprop(_Rule):
    """Steps by the gradient over the root of the running mean of its square, or variance if `centered`.

    >>> p = gm.tensor([1.0], requires_grad=True)
    >>> (p * p).backward()
    >>> gm.optim.RMSprop([p], lr=0.125, alpha=0.75).step()
    >>> p.item()
    0.75
    """

    numbers = ("lr", "alpha", "eps", "weight_decay", "momentum")
    optional = ("weight_decay", "momentum")

    @refuses_habits
    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        **ignored: bool | None,
    ) -> None:
        numbers = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, ignored, **numbers, centered=centered, maximize=maximize)

    def slots(self, group: Group) -> tuple[str, ...]:
        wanted = {"momentum_buffer": self._uses(group, "momentum"), "grad_avg": group["centered"]}
        return "step", "square_avg", *filter(wanted.get, wanted)

    def update(self, p: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        lr: Tensor = group["lr"].astype(p.dtype)
        grad = _slope(p, grad, group)
        state["step"] = state["step"] + 1
        square = _average(state, "square_avg", group["alpha"], grad, grad)
        if group["centered"]:
            mean = _average(state, "grad_avg", group["alpha"], grad)
            square = maximum(square - mean * mean, 0)  # rounding can take a steady gradient's below 0
        direction: Tensor = grad / (sqrt(square) + group["eps"].astype(p.dtype))
        if group["momentum"] is not None:
            kept = group["momentum"].astype(p.dtype) * state["momentum_buffer"]
            direction = state["momentum_buffer"] = kept + direction
        return p - lr * direction


class Adadelta(_Rule):
    """Steps by the gradient times the size of recent steps over that of recent gradients.

    >>> p = gm.tensor([1.0], requires_grad=True)
    >>> (p * p).backward()
    >>> gm.optim.Adadelta([p], lr=0.25, rho=0.25, eps=1).step()
    >>> p.item()
    0.75
    """

    numbers = ("lr", "rho", "eps", "weight_decay")
    optional = ("weight_decay",)

    @refuses_habits
    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **ignored: bool | None,
    ) -> None:
        super().__init__(
            params, ignored, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize
        )

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if not isinstance(group["rho"], Tensor) and group["rho"] > 1:
            raise ValueError(f"rho must be from 0 to 1, got {group['rho']}")

    def slots(self, group: Group) -> tuple[str, ...]:
        return "step", "square_avg", "acc_delta"

    def update(self, p: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        lr: Tensor = group["lr"].astype(p.dtype)
        grad, eps = _slope(p, grad, group), group["eps"].astype(p.dtype)
        state["step"] = state["step"] + 1
        square = _average(state, "square_avg", group["rho"], grad, grad)
        delta = sqrt(state["acc_delta"] + eps) / sqrt(square + eps) * grad
        _average(state, "acc_delta", group["rho"], delta, delta)
        return p - lr * delta


class Adagrad(_Rule):
    """Steps by the gradient over the root of the sum of all its squares so far.

    >>> p = gm.tensor([1.0], requires_grad=True)
    >>> (p * p).backward()
    >>> gm.optim.Adagrad([p], lr=0.25).step()
    >>> p.item()
    0.75
    """

    numbers = ("lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")
    optional = ("weight_decay", "initial_accumulator_value")

    @refuses_habits
    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        **ignored: bool | None,
    ) -> None:
        numbers = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        super().__init__(
            params, ignored, **numbers, initial_accumulator_value=initial_accumulator_value, maximize=maximize
        )

    def slots(self, group: Group) -> tuple[str, ...]:
        return "step", "sum"

    def update(self, p: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        grad, step, total = _slope(p, grad, group), state["step"], state["sum"]
        if group["initial_accumulator_value"] is not None:
            total = where(step == 0, group["initial_accumulator_value"].astype(p.dtype), total)
        state["step"], state["sum"] = step + 1, total + grad * grad
        size: Tensor = (group["lr"] / (1 + step * group["lr_decay"])).astype(p.dtype)
        eps: Tensor = group["eps"].astype(p.dtype)
        return p - size * (grad / (sqrt(state["sum"]) + eps))
