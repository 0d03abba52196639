"""`Optimizer`: parameter groups, state and stepping, for every update rule."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from gradmaker.autograd import Tensor, enable_grad, no_grad
from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.tensor import assign
from gradmaker.autograd.tracer import live
from gradmaker.autograd.tree import flatten
from gradmaker.compiler import jit
from gradmaker.devices import CPU, dtypes
from gradmaker.nn.module import snapshot
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.creation import asarray, full, zeros
from gradmaker.ops.logic import where

State = dict[str, Tensor]
Group = dict[str, Any]

COMPILE_FROM = 2048
"""With this many elements to train on the CPU, a built-in optimizer steps in machine code even eagerly."""

_PYTORCH_SWITCHES = ("amsgrad", "decoupled_weight_decay", "maximize")


class Optimizer:
    """Changes parameters by their gradients. A subclass gives the rule, as `update`.

    >>> gm.optim.SGD(gm.nn.Linear(2, 1).parameters(), lr=0.5).param_groups[0]["lr"]
    0.5
    """

    numbers: ClassVar[tuple[str, ...]] = ()
    """The settings that `update` gets as tensors, so that changing them never compiles anything."""

    optional: ClassVar[tuple[str, ...]] = ()
    """The numbers that `update` gets as None when they are 0, so that it can leave their terms out."""

    def __init__(self, params: Iterable[Tensor] | Iterable[Group], defaults: Group) -> None:
        # A set has no order, so its state could not be loaded again.
        if isinstance(params, Tensor | set) or not isinstance(params, Iterable) or hasattr(params, "forward"):
            raise TypeError(
                "an optimizer takes several parameters: pass model.parameters(), or a list of tensors"
            )
        given: list[Any] = list(params)
        if not given:
            raise ValueError(
                "the optimizer got no parameters. Make a module's tensors gm.nn.Parameter, "
                "and note that model.parameters() can be gone through only once"
            )
        level = current_mode().level
        self._made_in = level.token if level else None
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: dict[Tensor, State] = defaultdict(dict)
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, group: Group) -> None:
        """Train more parameters, `group["params"]`, with its other entries in place of the defaults.

        >>> opt = gm.optim.SGD(gm.nn.Linear(2, 2).parameters(), lr=0.5)
        >>> opt.add_param_group({"params": gm.nn.Linear(2, 1).parameters(), "lr": 0.1})
        """
        params = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        for p in params:
            if not isinstance(p, Tensor):
                raise TypeError(
                    f"an optimizer trains tensors, not {type(p).__name__}; pass model.parameters()"
                )
            if not p.is_leaf or p.dtype not in dtypes.FLOATS:
                raise ValueError(
                    "an optimizer trains leaves of a float dtype; use x.detach().requires_grad_()"
                )
        everything = [*self._parameters(), *params]
        if len(set(everything)) < len(everything):
            raise ValueError("a parameter is given to the optimizer twice, and would be stepped twice")
        group = {**self.defaults, **group, "params": params}
        self.check(group)
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def check(self, group: Group) -> None:
        """Raise a ValueError if a group's settings make no sense."""
        for name in self.numbers:
            if not all(number >= 0 for number in flatten(group[name])[0]):
                raise ValueError(f"{name} cannot be negative, got {group[name]}")
        for name in _PYTORCH_SWITCHES:
            if group.get(name) and name not in self.defaults:
                raise ValueError(f"{type(self).__name__} does not have PyTorch's {name}; leave it out")

    def slots(self, group: Group) -> tuple[str, ...]:
        """The names of each parameter's state. `"step"` is a count; the others are like the parameter."""
        raise NotImplementedError

    def update(self, p: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        """The new value of `p`. Replace the entries of `state`; the group's `numbers` are float64 tensors."""
        raise NotImplementedError

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients.

        >>> p = gm.tensor([1.0], requires_grad=True)
        >>> p.backward()
        >>> gm.optim.SGD([p]).zero_grad()
        >>> p.grad is None
        True
        """
        for group in self.param_groups:
            for p in group["params"]:
                p.grad = None if set_to_none or p.grad is None else zeros(p.shape, p.dtype, p.device)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. `closure`, if given, first computes the loss.

        >>> p = gm.tensor([1.0], requires_grad=True)
        >>> gm.optim.SGD([p], lr=0.25).step(p.backward)
        >>> p.item()
        0.75
        """
        with enable_grad():
            loss = None if closure is None else closure()
        if self._is_worth_compiling():
            if self not in _compiled_steps:
                this: Any = weakref.ref(self)
                _compiled_steps[self] = jit(lambda: this()._step())
            _compiled_steps[self]()
        else:
            self._step()
        return loss

    def _is_worth_compiling(self) -> bool:
        params = self._parameters()
        return (
            current_mode().plain
            and type(self).__module__.startswith("gradmaker.")  # a subclass may look at values, or count
            and sum(p._data.size for p in params) >= COMPILE_FROM
            and all(p.device is CPU for p in params)
        )

    @no_grad()
    def _step(self) -> None:
        writes = []
        for group in self.param_groups:
            settings: dict[Any, Group] = {}
            for p in group["params"]:
                if p.grad is None:
                    continue
                if p.device not in settings:
                    settings[p.device] = self._live_settings(group, p)
                old = self._state_of(p, group)
                new, wide = dict(old), dtypes.compute_dtype(p.dtype)
                value = p if wide == p.dtype else _master(old["master"], p)
                value = self.update(value, astype(p.grad, wide), new, settings[p.device])
                if wide != p.dtype:
                    new["master"] = value
                writes.append((p, astype(value, p.dtype)))
                # Snapshots, because a rule may keep `p` itself, or another entry, as state.
                writes += [(old[name], snapshot(new[name])) for name in old if new[name] is not old[name]]
        for target, value in writes:  # last, so that a step that fails changes nothing
            assign(target, value)

    def _live_names(self, group: Group) -> list[str]:
        return [name for name in self.numbers if name not in self.optional or group[name] != 0]

    def _live_settings(self, group: Group, p: Tensor) -> Group:
        """The group with its numbers as tensors, and None for the optional ones that are 0."""
        names = self._live_names(group)
        values = live(lambda: [group[name] for name in names], p.device.runner)
        return group | dict.fromkeys(self.optional) | dict(zip(names, values))

    def _state_of(self, p: Tensor, group: Group) -> State:
        """The state of `p`, made or moved as needed.

        That happens once, so even a trace does it for real, unless each call makes a new optimizer.
        """
        state, names = self.state[p], self.slots(group)
        wide, device = dtypes.compute_dtype(p.dtype), p.device.runner
        level = current_mode().level
        with using(False, level if level and level.token is self._made_in else None):
            if "step" in names and "step" not in state:  # any other state shows that a step was taken
                state["step"] = full((), int(any(name in state for name in names)), dtypes.int64, device)
            if wide == p.dtype:
                state.pop("master", None)
            for name in names if wide == p.dtype else (*names, "master"):
                if name not in state:
                    state[name] = zeros(p.shape, wide, device)
                state[name] = state[name].to(device, dtypes.int64 if name == "step" else wide)
        return state

    def __traced_state__(self) -> Iterable[tuple[Any, Iterable[Any] | None]]:
        yield vars(self), ["param_groups", "state"]
        yield self.state, list(self.state)
        yield self.param_groups, None
        for group in self.param_groups:
            inputs = self._live_names(group)
            yield group, [name for name in ("params", *self.defaults) if name not in inputs]

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings and the state, in PyTorch's layout.

        >>> gm.optim.Adam(gm.nn.Linear(2, 1).parameters()).state_dict()["param_groups"][0]["params"]
        [0, 1]
        """
        index = {p: i for i, p in enumerate(self._parameters())}
        return {
            "state": {
                index[p]: {name: snapshot(x) for name, x in state.items()}
                for p, state in self.state.items()
                if state and p in index
            },
            "param_groups": [
                {**group, "params": [index[p] for p in group["params"]]} for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take the settings and the state from `state_dict()`. If they do not fit, nothing changes.

        >>> opt = gm.optim.Adam(gm.nn.Linear(2, 1).parameters())
        >>> opt.load_state_dict(opt.state_dict())
        """
        saved = state_dict["param_groups"]
        ours, theirs = ([len(group["params"]) for group in groups] for groups in (self.param_groups, saved))
        if ours != theirs:
            raise ValueError(f"the state has groups of {theirs} parameters, and this optimizer of {ours}")
        missing = sorted({name for group in saved for name in self.defaults if name not in group})
        if missing:
            raise ValueError(f"the state has no {', '.join(missing)}: it is not from {type(self).__name__}")
        params = dict(zip((i for group in saved for i in group["params"]), self._parameters()))
        groups = [{**own, **group, "params": own["params"]} for own, group in zip(self.param_groups, saved)]
        for group in groups:
            self.check(group)
        state = {
            params[i]: {k: detach(asarray(x)) for k, x in one.items()}
            for i, one in state_dict["state"].items()
        }
        for p, one in state.items():
            for name, x in one.items():
                if x.shape != (() if name == "step" else p.shape):
                    raise ValueError(f"{name} has shape {x.shape}, and its parameter {p.shape}")
        for own, group in zip(self.param_groups, groups):
            own.update(group)
        self.state = defaultdict(dict, state)


_compiled_steps: weakref.WeakKeyDictionary[Optimizer, Callable[[], None]] = weakref.WeakKeyDictionary()


def _master(master: Tensor, p: Tensor) -> Tensor:
    """A 16-bit parameter is its float32 master rounded, except where it has been changed from outside."""
    return where(astype(master, p.dtype) == p, master, astype(p, master.dtype))
