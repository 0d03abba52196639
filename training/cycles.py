"""The schedules that rise and fall. Their settings and sequences are PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from gradmaker.training.optimizer import Group, Optimizer
from gradmaker.training.scheduler import LRScheduler, expect, for_each_group, groups_of
from gradmaker.training.schedules import half_cosine

PerGroup = float | Sequence[float]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls to `eta_min` along half a cosine of `T_0` steps, and starts again, `T_mult` times as slowly.

    >>> opt = gm.optim.SGD([gm.ones(1)], lr=1)
    >>> schedule = gm.optim.lr_scheduler.CosineAnnealingWarmRestarts(opt, 2)
    >>> [schedule.step() or schedule.get_last_lr()[0] for _ in range(3)]
    [0.5, 1.0, 0.5]
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        for name, value in (("T_0", T_0), ("T_mult", T_mult)):
            expect(value >= 1 and value == int(value), f"{name} must be a whole number above 0, got {value}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Move on by one, or to `epoch`, which may have a fraction."""
        expect(epoch is None or 0 <= epoch < math.inf, f"epoch cannot be negative or infinite, got {epoch}")
        self._run(partial(self._advance, epoch))

    def get_lr(self) -> list[float]:
        position, length = self.last_epoch, self.T_0
        while self.T_mult > 1 and position >= length:
            position, length = position - length, length * self.T_mult
        self.T_cur, self.T_i = position % length, length
        return [self.eta_min + (x - self.eta_min) * half_cosine(self.T_cur / length) for x in self.base_lrs]


class _Cycle(LRScheduler):
    """A schedule that can also move the momentum, or Adam's first beta, against the rate."""

    _moves = ("lr", "momentum", "betas")

    def _momenta(self, optimizer: Optimizer, cycled: bool, low: PerGroup, high: PerGroup) -> None:
        self._low = for_each_group(optimizer, "base_momentum", low)
        self._high = for_each_group(optimizer, "max_momentum", high)
        expect(
            not cycled or "momentum" in optimizer.defaults or "betas" in optimizer.defaults,
            f"{type(optimizer).__name__} has no momentum to cycle; pass cycle_momentum=False",
        )
        self.cycle_momentum = cycled

    def _lower_momenta(self, depth: float) -> None:
        """Set each group's momentum, which is highest at depth 0 and lowest at 1."""
        groups: list[Group] = self.optimizer.param_groups if self.cycle_momentum else []
        for group, low, high in zip(groups, self._low, self._high):
            momentum = float(high - (high - low) * depth)
            if "betas" in self.optimizer.defaults:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum


class CyclicLR(_Cycle):
    """Goes up and down between `base_lr` and `max_lr` in straight lines, and the momentum the other way.

    The peaks halve each cycle in mode "triangular2", and shrink by `gamma` each step in "exp_range".

    >>> schedule = gm.optim.lr_scheduler.CyclicLR(gm.optim.SGD([gm.ones(1)]), 1, 2, step_size_up=2)
    >>> [schedule.step() or schedule.get_last_lr()[0] for _ in range(4)]
    [1.5, 2.0, 1.5, 1.0]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        modes, down = ("triangular", "triangular2", "exp_range"), step_size_down
        expect(mode in modes or scale_fn is not None, f"mode must be one of {modes}, not {mode!r}")
        expect(scale_mode in ("cycle", "iterations"), 'scale_mode must be "cycle" or "iterations"')
        expect(
            step_size_up > 0 and (down or 0) >= 0, "step_size_up must be above 0, step_size_down at least 0"
        )
        self._lowest = for_each_group(optimizer, "base_lr", base_lr)
        self.max_lrs = for_each_group(optimizer, "max_lr", max_lr)
        self._momenta(optimizer, cycle_momentum, base_momentum, max_momentum)
        self.total_size = step_size_up + (step_size_up if down is None else down)
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_mode = mode, gamma, scale_mode
        self._functions = [] if scale_fn is None else [scale_fn]
        for group, lowest in zip(groups_of(optimizer), self._lowest):
            group.setdefault("initial_lr", lowest)
        super().__init__(optimizer, last_epoch)

    def _peak(self, cycles_done: int) -> float:
        if self._functions:
            return self._functions[0](cycles_done + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.mode == "exp_range":
            return math.pow(self.gamma, self.last_epoch)
        return 0.5**cycles_done if self.mode == "triangular2" else 1

    def get_lr(self) -> list[float]:
        cycles_done, position = divmod(self.last_epoch, self.total_size)
        x, turn = position / self.total_size, self.step_ratio
        height = (x / turn if x <= turn else (1 - x) / (1 - turn)) * self._peak(int(cycles_done))
        self._lower_momenta(height)
        return [low + (high - low) * height for low, high in zip(self._lowest, self.max_lrs)]


class OneCycleLR(_Cycle):
    """Rises to `max_lr` and then falls far below its start, once, and the momentum goes the other way.

    It starts at `max_lr / div_factor` and ends at that over `final_div_factor`. Step it after each batch.

    >>> schedule = gm.optim.lr_scheduler.OneCycleLR(gm.optim.Adam([gm.ones(1)]), 1, 4, pct_start=0.5)
    >>> [schedule.step() or round(schedule.get_last_lr()[0], 3) for _ in range(3)]
    [1.0, 0.5, 0.0]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        expect(total > 0, "give total_steps, or epochs and steps_per_epoch, as numbers above 0")
        expect(0 <= pct_start <= 1, f"pct_start must be between 0 and 1, got {pct_start}")
        expect(anneal_strategy in ("cos", "linear"), 'anneal_strategy must be "cos" or "linear"')
        expect(div_factor > 0 and final_div_factor > 0, "div_factor and final_div_factor must be above 0")
        self._peaks = for_each_group(optimizer, "max_lr", max_lr)
        self._momenta(optimizer, cycle_momentum, base_momentum, max_momentum)
        self.total_steps, self._anneal_func_type = total, anneal_strategy
        rise, start = pct_start * total - 1, 1 / div_factor
        # Where the phases meet: the step, the rate over `max_lr`, and how far down the momentum is.
        self._corners = [
            (0, start, 0),
            (rise, 1, 1),
            *([(2 * rise, start, 0)] if three_phase else []),
            (total - 1, start / final_div_factor, 0),
        ]
        for group, peak in zip(groups_of(optimizer), self._peaks):
            group["initial_lr"] = peak / div_factor
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, phases = self.last_epoch, list(zip(self._corners, self._corners[1:]))
        expect(step <= self.total_steps, f"OneCycleLR is over after {self.total_steps} steps; give it more")
        first, last = next((phase for phase in phases if step <= phase[1][0]), phases[-1])
        done = (step - first[0]) / (last[0] - first[0]) if last[0] != first[0] else 1
        left = half_cosine(done) if self._anneal_func_type == "cos" else 1 - done
        rate, depth = (end + (start - end) * left for start, end in zip(first[1:], last[1:]))
        self._lower_momenta(depth)
        return [peak * rate for peak in self._peaks]
