"""The update rules. Their settings and trajectories are PyTorch's."""

from __future__ import annotations

from collections.abc import Iterable

from gradmaker.autograd import Tensor
from gradmaker.ops.elementary import sqrt
from gradmaker.ops.logic import where
from gradmaker.training.optimizer import Group, Optimizer, State


def _decayed(p: Tensor, grad: Tensor, group: Group) -> Tensor:
    decay: Tensor | None = group["weight_decay"]
    return grad if decay is None else grad + decay.astype(p.dtype) * p


class SGD(Optimizer):
    """Stochastic gradient descent, optionally with momentum.

    >>> p = gm.tensor([1.0], requires_grad=True)
    >>> (p * p).backward()
    >>> gm.optim.SGD([p], lr=0.25, momentum=0.9).step()
    >>> p.item()
    0.5
    """

    numbers = ("lr", "momentum", "dampening", "weight_decay")
    optional = ("momentum", "dampening", "weight_decay")

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Group],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        numbers = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**numbers, "nesterov": nesterov})

    def check(self, group: Group) -> None:
        super().check(group)
        if group["nesterov"] and (group["momentum"] == 0 or group["dampening"] != 0):
            raise ValueError("nesterov needs a momentum above 0 and no dampening")

    def slots(self, group: Group) -> tuple[str, ...]:
        if not group["momentum"]:
            return ()
        return ("momentum_buffer", "step") if group["dampening"] else ("momentum_buffer",)

    def update(self, p: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        lr: Tensor = group["lr"].astype(p.dtype)
        direction = grad = _decayed(p, grad, group)
        if group["momentum"] is not None:
            momentum = group["momentum"].astype(p.dtype)
            if group["dampening"] is not None:  # which spares the first step
                undamped = (state["step"] == 0) | (momentum == 0)
                grad = grad * where(undamped, 1, 1 - group["dampening"]).astype(p.dtype)
                state["step"] = state["step"] + 1
            velocity = state["momentum_buffer"] = momentum * state["momentum_buffer"] + grad
            direction = grad + momentum * velocity if group["nesterov"] else velocity
        return p - lr * direction


class Adam(Optimizer):
    """Steps by the running mean of the gradient over the root of the running mean of its square.

    >>> p = gm.tensor([1.0], requires_grad=True)
    >>> (p * p).backward()
    >>> gm.optim.Adam([p], lr=0.25).step()
    >>> round(p.item(), 6)
    0.75
    """

    numbers = ("lr", "betas", "eps", "weight_decay")
    optional = ("weight_decay",)

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Group],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    def check(self, group: Group) -> None:
        super().check(group)
        if len(group["betas"]) != 2 or max(group["betas"]) >= 1:
            raise ValueError(f"betas must be two numbers below 1, got {group['betas']}")

    def slots(self, group: Group) -> tuple[str, ...]:
        return "step", "exp_avg", "exp_avg_sq"

    def update(self, p: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        def narrow(number: Tensor) -> Tensor:
            return number.astype(p.dtype)

        (beta1, beta2), grad = group["betas"], _decayed(p, grad, group)
        step = state["step"] = state["step"] + 1
        mean = state["exp_avg"] = narrow(beta1) * state["exp_avg"] + narrow(1 - beta1) * grad
        square = state["exp_avg_sq"] = narrow(beta2) * state["exp_avg_sq"] + narrow(1 - beta2) * grad * grad
        # Both bias corrections are moved into scalars, which leaves one root and one division an element.
        correction = sqrt(1 - beta2**step)
        size = narrow(group["lr"] * correction / (1 - beta1**step))
        return p - size * (mean / (sqrt(square) + narrow(group["eps"] * correction)))
