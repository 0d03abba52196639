"""`LRScheduler`: stepping, saving and combining, for every schedule. Schedules are plain Python."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from gradmaker.autograd import Tensor, TraceError
from gradmaker.autograd.tracer import after_call
from gradmaker.autograd.var import user_line
from gradmaker.training.optimizer import Optimizer, saved_form
from gradmaker.training.pending import Scheduled, pending, trace_token

_NOT_SAVED = ("optimizer", "_schedulers", "_functions")


def expect(holds: bool, message: str) -> None:
    """Raise a ValueError unless a setting makes sense."""
    if not holds:
        raise ValueError(message)


def groups_of(optimizer: Optimizer) -> list[dict[str, Any]]:
    """The groups of an optimizer that can be given a scheduler here."""
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"a scheduler takes an optimizer first, not {type(optimizer).__name__}")
    if _must_wait(optimizer):
        raise TraceError(f"{user_line()}: make a scheduler where its optimizer is made, outside gm.jit")
    if any(isinstance(group["lr"], Tensor) for group in optimizer.param_groups):
        raise TypeError("a scheduler needs lr as a Python number; changing that compiles nothing either")
    return optimizer.param_groups


def for_each_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """A setting that is given once, or once for each parameter group."""
    count = len(groups_of(optimizer))
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    expect(len(values) == count, f"{name} has {len(values)} values, and the optimizer {count} group(s)")
    return values


def _must_wait(optimizer: Optimizer) -> bool:
    """Whether this is a trace, and the optimizer outlives it."""
    return trace_token() not in (None, getattr(optimizer, "_traced_in", None))


class LRScheduler:
    """Sets an optimizer's learning rates, once when made and then at each `step`.

    A subclass gives `get_lr`: the rate of each group at `self.last_epoch`, from `self.base_lrs`.

    >>> class Harmonic(gm.optim.lr_scheduler.LRScheduler):
    ...     def get_lr(self):
    ...         return [lr / (1 + self.last_epoch) for lr in self.base_lrs]
    >>> schedule = Harmonic(gm.optim.SGD([gm.ones(1)], lr=1))
    >>> schedule.step()
    >>> schedule.get_last_lr()
    [0.5]
    """

    # Not a method here: `jit` watches whatever an override reads, and would trace again on each step.
    get_lr: Callable[[], Sequence[float]]

    last_epoch: Scheduled[Any] = Scheduled()
    _schedulers: Sequence[LRScheduler] = ()  # its parts
    _functions: Sequence[Callable[..., float]] = ()  # the user's
    _moves: ClassVar[tuple[str, ...]] = ("lr",)  # the settings that it may change
    _is_initial = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        groups = groups_of(optimizer)
        expect(
            last_epoch == -1 or all("initial_lr" in group for group in groups),
            f"last_epoch={last_epoch} resumes a run, so load the optimizer's state first",
        )
        self.optimizer = optimizer
        self.base_lrs = [group.setdefault("initial_lr", group["lr"]) for group in groups]
        self._start(last_epoch)

    def _start(self, last_epoch: int = -1) -> None:
        """Take the first step, on top of the present rates."""
        self.last_epoch, self._step_count, self._is_initial = last_epoch, 0, True
        self.step()
        self._is_initial = False

    def _take_over(self) -> None:
        """Start at a milestone, where the present rates are another schedule's."""
        self._set_rates(group["initial_lr"] for group in self.optimizer.param_groups)
        self._start()

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        rates, groups = list(map(float, rates)), self.optimizer.param_groups
        expect(
            len(rates) == len(groups),
            f"the schedule has {len(rates)} rate(s) for {len(groups)} groups; make it after add_param_group",
        )
        for group, rate in zip(groups, rates):
            group["lr"] = rate
        self._last_lr = rates

    def step(self, epoch: None = None) -> None:
        """Move on by one. Inside `gm.jit`, this happens each time that the function returns."""
        if epoch is not None:
            raise TypeError(f"{type(self).__name__}.step takes no epoch or loss; call step() once an epoch")
        self._run(self._advance)

    def _run(self, advance: Callable[[], None]) -> None:
        if _must_wait(self.optimizer):
            pending().update(dict.fromkeys(map(id, [self, *self._schedulers, self.optimizer])))
            after_call(advance)
        else:
            advance()

    def _advance(self, epoch: float | None = None) -> None:
        before = self.last_epoch
        self.last_epoch = before + 1 if epoch is None else epoch
        self._step_count += 1
        try:
            self._set_rates(self.get_lr())
        except BaseException:
            self.last_epoch, self._step_count = before, self._step_count - 1
            raise

    def get_last_lr(self) -> list[float]:
        """The rate of each group, as the last step left it."""
        if _must_wait(self.optimizer):
            raise TraceError(f"{user_line()}: get_last_lr() changes between calls; call it outside gm.jit")
        return list(self._last_lr)

    def __traced_state__(self) -> Iterable[tuple[Any, Iterable[Any] | None]]:
        yield vars(self), ["optimizer"]

    def state_dict(self) -> dict[str, Any]:
        """Its settings and position as plain data, with the present rates. Functions are left out."""
        state = {name: x for name, x in vars(self).items() if name not in _NOT_SAVED}
        state["_groups"] = [{k: g[k] for k in self._moves if k in g} for g in self.optimizer.param_groups]
        state["_schedulers"] = [part.state_dict() for part in self._schedulers]
        state["_functions"] = [dict(_attributes(function)) for function in self._functions]
        saved: dict[str, Any] = saved_form(state)
        return saved

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take what our or PyTorch's `state_dict()` gave. If it does not fit, nothing changes.

        It also puts the saved rates back in the optimizer, so the two can be made and loaded in any order.
        """
        self._check(state_dict)
        state = saved_form(dict(state_dict))
        for part, saved in zip(self._schedulers, state.get("_schedulers", ())):
            part.load_state_dict(saved)
        for function, saved in zip(self._functions, state.get("_functions", ())):
            _attributes(function).update(saved)
        groups = state.pop("_groups", None) or [{"lr": rate} for rate in state["_last_lr"]]
        for group, saved in zip(self.optimizer.param_groups, groups):
            group.update(saved)
        vars(self).update({name: x for name, x in state.items() if name not in _NOT_SAVED})

    def _check(self, state: Mapping[str, Any]) -> None:
        needed = [name for name in vars(self) if not name.startswith("_") and name != "optimizer"]
        missing = ", ".join(name for name in (*needed, "_last_lr") if name not in state)
        expect(not missing, f"the state has no {missing}: it is not from {type(self).__name__}")
        parts = state.get("_schedulers", ())
        for what, theirs, ours in [
            ("group(s)", state.get("_groups") or state["_last_lr"], self.optimizer.param_groups),
            ("scheduler(s)", parts, self._schedulers),
        ]:
            expect(len(theirs) == len(ours), f"the state is for {len(theirs)} {what}, not {len(ours)}")
        for part, saved in zip(self._schedulers, parts):
            part._check(saved)


def _attributes(function: Callable[..., float]) -> dict[str, Any]:
    """The state of a callable object. Functions, methods and their wrappers have none."""
    return {} if hasattr(function, "__name__") else getattr(function, "__dict__", {})


def _parts(schedulers: Iterable[LRScheduler], optimizer: Optimizer | None) -> list[LRScheduler]:
    parts = list(schedulers)
    expect(bool(parts), "give at least one scheduler")
    for part in parts:
        if not isinstance(part, LRScheduler):
            raise TypeError(f"expected a list of schedulers, and it has a {type(part).__name__}")
        expect(not isinstance(part, ReduceLROnPlateau), "ReduceLROnPlateau needs a loss; step it by itself")
        expect(part.optimizer is (optimizer or parts[0].optimizer), "the schedulers need the same optimizer")
    return parts


class SequentialLR(LRScheduler):
    """Each scheduler in turn, as for a warm-up. The next starts from the initial rate at each milestone.

    >>> opt, lr = gm.optim.SGD([gm.ones(1)], lr=1), gm.optim.lr_scheduler
    >>> schedule = lr.SequentialLR(opt, [lr.LinearLR(opt, 0.5, 1, 2), lr.ExponentialLR(opt, 0.1)], [2])
    >>> [schedule.step() or schedule.get_last_lr()[0] for _ in range(3)]
    [0.75, 1.0, 0.1]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self.optimizer, self._schedulers = optimizer, _parts(schedulers, optimizer)
        self._milestones = list(milestones)
        expect(
            len(self._milestones) == len(self._schedulers) - 1 and self._milestones == sorted(milestones),
            f"give one milestone between each two schedulers, in order, not {milestones}",
        )
        self._take_over()
        for _ in range(last_epoch + 1):
            self._advance()

    def _start(self, last_epoch: int = -1) -> None:
        self.last_epoch = 0
        self._schedulers[bisect_right(self._milestones, 0)]._start()
        self._last_lr = self._rates()

    def _advance(self, epoch: float | None = None) -> None:
        now = self.last_epoch + 1
        part = self._schedulers[bisect_right(self._milestones, now)]
        if now in self._milestones:
            part._take_over()
        else:
            part.step()
        self.last_epoch, self._last_lr = now, self._rates()


class ChainedScheduler(LRScheduler):
    """Several schedulers at once, each acting on the rates that the one before it left.

    >>> opt, lr = gm.optim.SGD([gm.ones(1)], lr=1), gm.optim.lr_scheduler
    >>> schedule = lr.ChainedScheduler([lr.ExponentialLR(opt, 0.5), lr.StepLR(opt, 2)])
    >>> [schedule.step() or schedule.get_last_lr()[0] for _ in range(2)]
    [0.5, 0.025]
    """

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        self._schedulers = _parts(schedulers, optimizer)
        self.optimizer = self._schedulers[0].optimizer
        self._last_lr = self._rates()

    def _start(self, last_epoch: int = -1) -> None:
        for part in self._schedulers:
            part._start()
        self._last_lr = self._rates()

    def _advance(self, epoch: float | None = None) -> None:
        for part in self._schedulers:
            part.step()
        self._last_lr = self._rates()


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rates by `factor` when a metric has not improved for more than `patience` steps.

    >>> opt = gm.optim.SGD([gm.ones(1)], lr=1)
    >>> schedule = gm.optim.lr_scheduler.ReduceLROnPlateau(opt, patience=1)
    >>> [schedule.step(loss) or schedule.get_last_lr()[0] for loss in (3, 2, 2, 2)]
    [1.0, 1.0, 1.0, 0.1]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        expect(mode in ("min", "max"), f'mode must be "min" or "max", not {mode!r}')
        expect(
            threshold_mode in ("rel", "abs"), f'threshold_mode must be "rel" or "abs", not {threshold_mode!r}'
        )
        expect(0 <= factor < 1, f"factor must be at least 0 and below 1, got {factor}")
        self.min_lrs = for_each_group(optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.cooldown, self.eps = cooldown, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._rates()

    def step(self, metrics: float | Tensor) -> None:  # type: ignore[override]
        """Note the latest value of the metric, a number or a tensor with one element."""
        if isinstance(metrics, Tensor):
            metrics = metrics._number("ReduceLROnPlateau.step")
        self._run(partial(self._observe, float(metrics)))

    def _improves(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def _observe(self, metric: float) -> None:
        rates = self._rates()
        if len(rates) != len(self.min_lrs):  # a group was added
            given = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            self.min_lrs = for_each_group(self.optimizer, "min_lr", given)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lowered = [max(rate * self.factor, floor) for rate, floor in zip(rates, self.min_lrs)]
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lowered)]
        self._set_rates(rates)
