"""`GradScaler`: keeps float16 gradients from underflowing, without reading anything back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial, reduce
from operator import and_, or_
from typing import Any, TypeVar

import numpy as np

from gradmaker.autograd import Tensor, TraceError, no_grad
from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.tensor import assign
from gradmaker.autograd.tracer import after_call, is_tracing
from gradmaker.autograd.tree import map_tree
from gradmaker.autograd.var import user_line
from gradmaker.devices import CPU, Device, dtypes
from gradmaker.ops.creation import full
from gradmaker.ops.logic import isfinite, where
from gradmaker.training.optimizer import Optimizer
from gradmaker.training.pending import pending

T = TypeVar("T")

_SMALLEST, _LARGEST = 2.0**-126, float(np.finfo(np.float32).max)
"""The scale and its inverse stay finite in float32."""


class GradScaler:
    """Multiplies the loss so that small gradients survive in float16, and skips steps in which one overflows.

    A skip shrinks the scale by `backoff_factor`; `growth_interval` good steps in a row make it grow.
    The scale lives on the device of the loss, whatever `device` says.

    >>> p = gm.tensor([1.0], requires_grad=True)
    >>> opt, scaler = gm.optim.SGD([p], lr=0.25), gm.amp.GradScaler()
    >>> for slope in (np.inf, 1.0):
    ...     opt.zero_grad()
    ...     scaler.scale(slope * p).backward()
    ...     scaler.step(opt)
    ...     scaler.update()
    >>> p.item(), scaler.get_scale()
    (0.75, 32768.0)
    """

    def __init__(
        self,
        device: str | Device | None = None,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not isinstance(device, str | Device | None):
            raise TypeError(f"GradScaler's first argument is a device; write init_scale={device!r}")
        self._enabled = enabled
        self._stages: dict[int, str] = {}  # by an optimizer's identity: its last call since `update`
        self._overflows: dict[int, Tensor] = {}  # by the same: whether its gradients were not finite
        self._configure(init_scale, growth_factor, backoff_factor, growth_interval, 0)

    def _configure(self, scale: float, growth: float, backoff: float, interval: int, good_steps: int) -> None:
        _check_scale(scale)
        if not (growth > 1 and 0 < backoff < 1 and interval >= 1):
            raise ValueError(
                "GradScaler needs growth_factor above 1, backoff_factor between 0 and 1 and growth_interval "
                f"at least 1, got {growth}, {backoff} and {interval}"
            )
        self._settings = float(growth), float(backoff), int(interval)
        with using(False):
            self._scale = full((), float(scale), dtypes.float32, CPU)
            self._good_steps = full((), int(good_steps), dtypes.int64, CPU)

    def __traced_state__(self) -> Iterable[tuple[Any, Iterable[Any] | None]]:
        yield vars(self), None

    def _move_to(self, device: Device) -> None:
        """Leave the host for the first other device that is met. Even a trace does that for real."""
        if self._scale.device is CPU and device.runner is not CPU:
            with using(False):
                self._scale, self._good_steps = self._scale.to(device), self._good_steps.to(device)

    def _stages_now(self) -> dict[int, str]:
        stages: dict[int, str] = pending().get(id(self), self._stages)
        return stages

    def _set_stages(self, stages: dict[int, str]) -> None:
        pending()[id(self)] = stages
        after_call(partial(_replace_contents, self._stages, stages))

    def _refuse_after(self, optimizer: Optimizer, call: str, *stages: str) -> None:
        if (stage := self._stages_now().get(id(optimizer))) in stages:
            raise RuntimeError(
                f"scaler.{call} cannot follow scaler.{stage} on one optimizer; call scaler.update() first"
            )

    def scale(self, outputs: T) -> T:
        """The loss times the scale, in float32 at least; or each loss in a list, tuple or dict."""

        def scaled(loss: Tensor) -> Tensor:
            if not isinstance(loss, Tensor):
                raise TypeError(f"scaler.scale takes tensors, not {type(loss).__name__}")
            self._move_to(loss.device)
            return loss * self._scale.to(loss.device.runner)

        result: T = map_tree(scaled, outputs) if self._enabled else outputs
        return result

    @no_grad()
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale, as clipping needs. Those of 16 bits become float32."""
        if not self._enabled:
            return
        self._refuse_after(optimizer, "unscale_", "unscale_", "step")
        grads = {p: p.grad for g in optimizer.param_groups for p in g["params"] if p.grad is not None}
        if not grads:
            raise RuntimeError("the optimizer has no gradients; call scaler.scale(loss).backward() first")
        self._move_to(next(iter(grads)).device)
        device, inverse = self._scale.device, 1 / self._scale.astype(dtypes.float64)
        with np.errstate(all="ignore"):
            for p, grad in grads.items():
                wide = dtypes.compute_dtype(grad.dtype)
                grads[p] = grad.astype(wide) * inverse.to(grad.device.runner, dtypes.real_dtype(wide))
        finite = reduce(and_, [isfinite(grad).all().to(device) for grad in grads.values()])
        if id(optimizer) not in self._overflows or self._overflows[id(optimizer)].device != device:
            with using(False):
                self._overflows[id(optimizer)] = full((), False, dtypes.bool_, device)
        assign(self._overflows[id(optimizer)], ~finite)
        for p, grad in grads.items():
            p.grad = grad
        self._set_stages({**self._stages_now(), id(optimizer): "unscale_"})

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """`unscale_` if that has not been done, and `optimizer.step()` unless a gradient is inf or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or any(map(callable, args)):
            raise TypeError("scaler.step cannot take a closure, whose gradients it would not unscale")
        is_rule = getattr(optimizer.step, "__func__", None) is Optimizer.step and not (args or kwargs)
        if is_tracing() and not is_rule:
            raise TraceError(
                f"{user_line()}: {type(optimizer).__name__} has a step of its own, which gm.jit cannot skip. "
                "Call scaler.step outside, or give the optimizer `slots` and `update` instead"
            )
        self._refuse_after(optimizer, "step", "step")
        if id(optimizer) not in self._stages_now():
            self.unscale_(optimizer)
        overflow, result = self._overflows[id(optimizer)], None
        if is_rule and not (current_mode().plain and overflow.device is CPU):  # where looking is not free
            with np.errstate(all="ignore"):
                optimizer._step(skip=overflow)
        elif not overflow:
            result = optimizer.step(*args, **kwargs)
        self._set_stages({**self._stages_now(), id(optimizer): "step"})
        return result

    @no_grad()
    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the scale, or set it, once every optimizer has been stepped."""
        if not self._enabled:
            return
        scale, (growth, backoff, interval) = self._scale, self._settings
        if isinstance(new_scale, Tensor):
            assign(scale, new_scale.reshape(()).to(scale.device, scale.dtype))
        elif new_scale is not None:
            _check_scale(new_scale)
            assign(scale, full((), new_scale, scale.dtype, scale.device))
        elif not self._stages_now():
            raise RuntimeError("scaler.update() has no gradients to go by; call scaler.step(optimizer) first")
        else:
            overflow = reduce(or_, [self._overflows[key].to(scale.device) for key in self._stages_now()])
            good_steps = where(overflow, 0, self._good_steps + 1)
            with np.errstate(all="ignore"):
                new = where(overflow, scale * backoff, where(good_steps >= interval, scale * growth, scale))
            assign(scale, where((new >= _SMALLEST) & isfinite(new), new, scale))
            assign(self._good_steps, where(good_steps >= interval, 0, good_steps))
        self._set_stages({})

    def get_scale(self) -> float:
        """The scale, or 1 if the scaler is off. On a GPU, this waits for the device."""
        return float(self._scale._number("get_scale()")) if self._enabled else 1.0

    def is_enabled(self) -> bool:
        """Whether it scales. If not, `step` is the optimizer's, and the other methods do nothing."""
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        """Its settings and state as Python numbers, by PyTorch's keys; empty if the scaler is off."""
        if not self._enabled:
            return {}
        return dict(zip(_KEYS, (self.get_scale(), *self._settings, self._good_steps.item())))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take what `state_dict()` gave, unless the scaler is off. If it does not fit, nothing changes."""
        if not self._enabled:
            return
        if missing := ", ".join(key for key in _KEYS if key not in state_dict):
            raise ValueError(f"the state has no {missing}: it is not from a GradScaler that was enabled")
        self._configure(*(state_dict[key] for key in _KEYS))


_KEYS = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


def _check_scale(scale: float) -> None:
    if not _SMALLEST <= scale <= _LARGEST:
        raise ValueError(f"the scale must be above 0 and finite in float32, got {scale}")


def _replace_contents(target: dict[int, str], source: dict[int, str]) -> None:
    target.clear()
    target.update(source)
