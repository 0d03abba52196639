"""The schedules that decay or warm up. Their settings and sequences are PyTorch's."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from gradmaker.training.optimizer import Optimizer
from gradmaker.training.scheduler import LRScheduler, expect, for_each_group

Factor = Callable[[int], float]


def half_cosine(fraction: float) -> float:
    """Falls from 1 to 0 as `fraction` goes from 0 to 1."""
    return (1 + math.cos(math.pi * fraction)) / 2


class _ByFunction(LRScheduler):
    """A schedule with a function of the step for each group."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1
    ) -> None:
        self._functions = for_each_group(optimizer, "lr_lambda", lr_lambda)
        if not all(map(callable, self._functions)):
            raise TypeError(
                f"lr_lambda must be a function of the step, or one for each group, not {lr_lambda!r}"
            )
        super().__init__(optimizer, last_epoch)


class LambdaLR(_ByFunction):
    """The initial rate times `lr_lambda(step)`.

    >>> warm_up = gm.optim.lr_scheduler.LambdaLR(gm.optim.SGD([gm.ones(1)], lr=1), lambda t: min(t / 2, 1))
    >>> [warm_up.step() or warm_up.get_last_lr()[0] for _ in range(3)]
    [0.5, 1.0, 1.0]
    """

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self._functions)]


class MultiplicativeLR(_ByFunction):
    """Multiplies the rate by `lr_lambda(step)` at each step.

    >>> schedule = gm.optim.lr_scheduler.MultiplicativeLR(gm.optim.SGD([gm.ones(1)], lr=6), lambda t: 1 / t)
    >>> [schedule.step() or schedule.get_last_lr()[0] for _ in range(3)]
    [6.0, 3.0, 1.0]
    """

    def get_lr(self) -> list[float]:
        if self._is_initial:
            return self._rates()
        return [rate * factor(self.last_epoch) for rate, factor in zip(self._rates(), self._functions)]

    def _take_over(self) -> None:
        self._advance(0)  # it has no rate of its own to go back to, and carries on


class _Relative(LRScheduler):
    """A schedule that changes the present rate, and so combines with others and with changes by hand."""

    def _factor(self, step: int) -> float:
        """The rate at a step, over the initial rate."""
        raise NotImplementedError

    def _next(self, step: int, rate: float, base: float) -> float:
        now, before = self._factor(step), self._factor(step - 1) if step else 1
        return rate if now == before else rate * (now / before) if before else base * now

    def get_lr(self) -> list[float]:
        if self._is_initial and self.last_epoch:  # a loaded optimizer has this step's rates already
            return self._rates()
        return [self._next(self.last_epoch, *pair) for pair in zip(self._rates(), self.base_lrs)]


class StepLR(_Relative):
    """Multiplies the rate by `gamma` every `step_size` steps.

    >>> schedule = gm.optim.lr_scheduler.StepLR(gm.optim.SGD([gm.ones(1)], lr=1), 2, 0.5)
    >>> [schedule.step() or schedule.get_last_lr()[0] for _ in range(4)]
    [1.0, 0.5, 0.5, 0.25]
    """

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        expect(step_size > 0, f"step_size must be above 0, got {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _next(self, step: int, rate: float, base: float) -> float:
        return rate * self.gamma if step and step % self.step_size == 0 else rate


class MultiStepLR(_Relative):
    """Multiplies the rate by `gamma` at each milestone.

    >>> schedule = gm.optim.lr_scheduler.MultiStepLR(gm.optim.SGD([gm.ones(1)], lr=1), [1, 3], 0.5)
    >>> [schedule.step() or schedule.get_last_lr()[0] for _ in range(4)]
    [0.5, 0.5, 0.25, 0.25]
    """

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        steps = list(milestones)
        expect(all(step == int(step) for step in steps), f"milestones must be whole numbers, got {steps}")
        self.milestones, self.gamma = dict(Counter(map(int, steps))), gamma
        super().__init__(optimizer, last_epoch)

    def _next(self, step: int, rate: float, base: float) -> float:
        return rate * self.gamma ** self.milestones.get(step, 0)


class ExponentialLR(_Relative):
    """Multiplies the rate by `gamma` at each step.

    >>> schedule = gm.optim.lr_scheduler.ExponentialLR(gm.optim.SGD([gm.ones(1)], lr=1), 0.5)
    >>> [schedule.step() or schedule.get_last_lr()[0] for _ in range(3)]
    [0.5, 0.25, 0.125]
    """

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _next(self, step: int, rate: float, base: float) -> float:
        return rate * self.gamma if step else rate


class ConstantLR(_Relative):
    """The rate times `factor` for the first `total_iters` steps.

    >>> schedule = gm.optim.lr_scheduler.ConstantLR(gm.optim.SGD([gm.ones(1)], lr=1), 0.5, 2)
    >>> [schedule.step() or schedule.get_last_lr()[0] for _ in range(3)]
    [0.5, 1.0, 1.0]
    """

    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        expect(0 <= factor <= 1, f"factor must be between 0 and 1, got {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return self.factor if step < self.total_iters else 1


class LinearLR(_Relative):
    """The rate times a factor that goes from `start_factor` to `end_factor` in a line: the usual warm-up.

    >>> schedule = gm.optim.lr_scheduler.LinearLR(gm.optim.SGD([gm.ones(1)], lr=1), 0.5, total_iters=2)
    >>> [schedule.step() or schedule.get_last_lr()[0] for _ in range(3)]
    [0.75, 1.0, 1.0]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        expect(
            0 <= start_factor <= 1 and 0 <= end_factor <= 1,
            f"start_factor and end_factor must be between 0 and 1, got {start_factor} and {end_factor}",
        )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        if step >= self.total_iters:
            return self.end_factor
        return self.start_factor + (self.end_factor - self.start_factor) * step / self.total_iters


class PolynomialLR(_Relative):
    """The rate times `(1 - step / total_iters) ** power`, which reaches 0 and stays there.

    >>> schedule = gm.optim.lr_scheduler.PolynomialLR(gm.optim.SGD([gm.ones(1)], lr=1), 2, 2)
    >>> [schedule.step() or schedule.get_last_lr()[0] for _ in range(3)]
    [0.25, 0.0, 0.0]
    """

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        expect(total_iters > 0 and power >= 0, "total_iters must be above 0, and power cannot be negative")
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return math.pow(max(1 - step / self.total_iters, 0), self.power)


class CosineAnnealingLR(_Relative):
    """Falls to `eta_min` along half a cosine of `T_max` steps. After that, it rises again.

    >>> schedule = gm.optim.lr_scheduler.CosineAnnealingLR(gm.optim.SGD([gm.ones(1)], lr=1), 3)
    >>> [schedule.step() or round(schedule.get_last_lr()[0], 6) for _ in range(4)]
    [0.75, 0.25, 0.0, 0.25]
    """

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        expect(T_max > 0, f"T_max must be above 0, got {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return half_cosine(step / self.T_max)

    def _next(self, step: int, rate: float, base: float) -> float:
        if step == 0:
            return rate
        if self._factor(step - 1) == 0:
            return rate + (base - self.eta_min) * self._factor(step)
        return self.eta_min + super()._next(step, rate - self.eta_min, base)
