"""`Optimizer`: parameter groups, state and stepping, for every update rule."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from gradmaker.autograd import Tensor, enable_grad, no_grad
from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.tensor import assign
from gradmaker.autograd.tracer import constant, is_tracing, live
from gradmaker.autograd.tree import flatten, map_tree
from gradmaker.autograd.var import user_line
from gradmaker.devices import dtypes
from gradmaker.devices.backends import gpus, uses_gpus
from gradmaker.nn.parameter import snapshot
from gradmaker.ops.arithmetic import imag, real
from gradmaker.ops.casting import astype, detach
from gradmaker.ops.creation import asarray, full, zeros
from gradmaker.ops.logic import where
from gradmaker.ops.movement import stack
from gradmaker.ops.porting import explain_missing
from gradmaker.training.pending import Scheduled, trace_token
from gradmaker.training.stepping import step_compiled

State = dict[str, Any]
Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]

_PYTORCH_SWITCHES = ("amsgrad", "decoupled_weight_decay", "differentiable", "maximize")


class Optimizer:
    """Changes parameters by their gradients. A subclass gives `slots` and `update`, or its own `step`.

    >>> gm.optim.SGD(gm.nn.Linear(2, 1).parameters(), lr=0.5).param_groups[0]["lr"]
    0.5
    """

    numbers: ClassVar[tuple[str, ...]] = ()
    """The settings that `update` gets as tensors, so that changing them never compiles anything."""

    optional: ClassVar[tuple[str, ...]] = ()
    """The numbers that `update` gets as None when they are 0, so that it can leave their terms out."""

    param_groups: Scheduled[list[Group]] = Scheduled()

    def __init__(self, params: Params, defaults: Group) -> None:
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
        self._made_in, self._traced_in = level.token if level else None, trace_token()
        self.defaults, self._was_idle = defaults, False
        self.param_groups = []
        self.state: dict[Tensor, State] = defaultdict(dict)
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, group: Group) -> None:
        """Train more parameters, `group["params"]`, with its other entries in place of the defaults.

        >>> opt = gm.optim.SGD(gm.nn.Linear(2, 2).parameters(), lr=0.5)
        >>> opt.add_param_group({"params": gm.nn.Linear(2, 1).parameters(), "lr": 0.1})
        """
        if not isinstance(group, dict) or "params" not in group or isinstance(group["params"], set):
            raise TypeError('a parameter group is a dict with a list of tensors, as in {"params": [w, b]}')
        params: Any = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        if params and all(type(p) is tuple and len(p) == 2 for p in params):  # from named_parameters()
            group, params = {**group, "param_names": [name for name, _ in params]}, [p for _, p in params]
        for p in params:
            if not isinstance(p, Tensor):
                raise TypeError(
                    f"an optimizer trains tensors, not {type(p).__name__}; pass model.parameters()"
                )
            if not p.is_leaf or p.dtype not in dtypes.INEXACT:
                raise ValueError(
                    "an optimizer trains float or complex leaves; use x.detach().requires_grad_()"
                )
        everything = [*self._parameters(), *params]
        if len(set(everything)) < len(everything):
            raise ValueError("a parameter is given to the optimizer twice, and would be stepped twice")
        group = {**self.defaults, **group, "params": params}
        self._check_group(group)
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [p for group in vars(self)["param_groups"] for p in group["params"]]

    def _with_groups(self) -> list[tuple[Tensor, Group]]:
        return [(p, group) for group in self.param_groups for p in group["params"]]

    def _check_group(self, group: Group) -> None:
        """Raise a ValueError if a group's settings make no sense."""
        for name in self.numbers:
            if isinstance(group[name], Tensor):
                if group[name].ndim:
                    raise ValueError(f"{name} must be one number, and has shape {group[name].shape}")
            elif not all(isinstance(x, float | int | np.number) and x >= 0 for x in flatten(group[name])[0]):
                raise ValueError(f"{name} must be a number that is not negative, got {group[name]!r}")
        for name in _PYTORCH_SWITCHES:
            if group.get(name) and name not in self.defaults:
                raise ValueError(f"{type(self).__name__} does not have PyTorch's {name}; leave it out")

    def slots(self, group: Group) -> tuple[str, ...]:
        """The names of each parameter's state. `"step"` is a count; the others are like the parameter."""
        return ()

    def update(self, p: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        """The new value of `p`. Replace the entries of `state`; the group's `numbers` are float64 tensors.

        A 16-bit parameter arrives as its float32 master, and a complex one as pairs of real numbers.
        """
        raise NotImplementedError(f"{type(self).__name__} needs an update method, or a step of its own")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients.

        >>> p = gm.tensor([1.0], requires_grad=True)
        >>> p.backward()
        >>> gm.optim.SGD([p]).zero_grad()
        >>> p.grad is None
        True
        """
        for p in self._parameters():
            p.grad = None if set_to_none or p.grad is None else zeros(p.shape, p.grad_dtype, p.device)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. `closure`, if given, first computes the loss.

        >>> p = gm.tensor([1.0], requires_grad=True)
        >>> gm.optim.SGD([p], lr=0.25).step(p.backward)
        >>> p.item()
        0.75
        """
        with enable_grad():
            loss = None if closure is None else closure()
        self._step()
        return loss

    def _step(self, skip: Tensor | None = None) -> None:
        """Apply the rule, unless the 0-d `skip` is true."""
        if step_compiled(self, skip):
            self._was_idle = False
        else:
            self._warn_if_idle()
            self._step_by_ops(skip)

    def _warn_if_idle(self) -> None:
        """One step with no gradient can be meant. Two in a row, or each call of a program, hardly can."""
        is_idle = all(p.grad is None for p in self._parameters())
        if is_idle and (self._was_idle or is_tracing()):
            warnings.warn(
                f"{user_line()}: step() changes nothing, because no parameter has a gradient. Call "
                "zero_grad(), loss.backward() and step() in that order, on parameters that require one",
                stacklevel=1,
            )
        if not is_tracing():
            self._was_idle = is_idle

    @no_grad()
    def _step_by_ops(self, skip: Tensor | None, span: slice = slice(None)) -> None:
        writes, settings = [], {}
        for p, group in self._with_groups()[span]:
            if p.grad is None:
                continue
            if (key := (id(group), p.device)) not in settings:
                settings[key] = self._live_settings(group, p)
            writes += self._moved(p, p.grad, self._state_of(p, group), settings[key])
        if skip is not None:
            writes = [(old, where(skip.to(old.device.runner), old, new)) for old, new in writes]
        writes = _unless_failed(writes)
        for target, value in writes:  # last, so that a step that fails changes nothing
            assign(target, value)

    def _moved(self, p: Tensor, grad: Tensor, old: State, group: Group) -> list[tuple[Tensor, Tensor]]:
        """One parameter and the entries of its state that change, each with its new value."""
        new, start = dict(old), master_of(p, old)
        grad = astype(grad, start.dtype)
        if p.dtype in dtypes.COMPLEXES:  # the two parts are separate parameters
            names = [name for name, x in old.items() if getattr(x, "dtype", None) == p.dtype]
            new.update({name: as_pairs(old[name]) for name in names})
            value = from_pairs(self.update(as_pairs(p), as_pairs(grad), new, group))
            new.update({name: from_pairs(new[name]) for name in names})
        else:
            value = self.update(start, grad, new, group)
        if start is not p:
            new["master"] = value
        # Snapshots, because a rule may keep `p` itself, or another entry, as state.
        changes = [(x, snapshot(new[name])) for name, x in old.items() if new[name] is not x]
        return [(p, astype(value, p.dtype)), *changes]

    def _written(self) -> list[Tensor]:
        """The parameters that have gradients, and their state, which this makes if there is none yet."""
        pairs = [(p, self._state_of(p, group)) for p, group in self._with_groups() if p.grad is not None]
        return [x for x in flatten(pairs)[0] if isinstance(x, Tensor)]

    def _live_names(self, group: Group) -> list[str]:
        """The settings that are Python numbers, and that the rule uses."""
        names = [name for name in self.numbers if not isinstance(group[name], Tensor)]
        return [name for name in names if name not in self.optional or group[name] != 0]

    def _live_settings(self, group: Group, p: Tensor) -> Group:
        """The group with its numbers as tensors, and None for the optional ones that are 0."""
        names = self._live_names(group)
        values = live(lambda: [group[name] for name in names], p.device.runner)
        given = {
            k: group[k].to(p.device.runner, dtypes.float64)
            for k in self.numbers
            if isinstance(group[k], Tensor)
        }
        return group | dict.fromkeys(self.optional) | dict(zip(names, values)) | given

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
        return self._watched(self.state)

    def _watched(self, params: Iterable[Tensor]) -> Iterable[tuple[Any, Iterable[Any] | None]]:
        """What decides the ops of a step of these parameters."""
        yield vars(self), ["param_groups", "state"]
        yield self.state, [p for p in params if p in self.state]
        yield vars(self)["param_groups"], None
        for group in vars(self)["param_groups"]:
            inputs = self._live_names(group)
            yield group, [name for name in ("params", *self.defaults) if name not in inputs]

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings and the state, in PyTorch's layout.

        >>> gm.optim.Adam(gm.nn.Linear(2, 1).parameters()).state_dict()["param_groups"][0]["params"]
        [0, 1]
        """
        index = {p: i for i, p in enumerate(self._parameters())}
        saved: dict[str, Any] = saved_form(
            {
                "state": {index[p]: state for p, state in self.state.items() if state and p in index},
                "param_groups": [
                    {**group, "params": [index[p] for p in group["params"]]} for group in self.param_groups
                ],
            }
        )
        return saved

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take what our or PyTorch's `state_dict()` gave. If it does not fit, nothing changes.

        >>> opt = gm.optim.Adam(gm.nn.Linear(2, 1).parameters())
        >>> opt.load_state_dict(opt.state_dict())
        """
        if not {"state", "param_groups"} <= state_dict.keys():
            raise ValueError(
                f"an optimizer's state has 'state' and 'param_groups', not {list(state_dict)[:5]}"
            )
        saved = map_tree(_loaded_setting, state_dict["param_groups"])
        ours, theirs = ([len(group["params"]) for group in groups] for groups in (self.param_groups, saved))
        if ours != theirs:
            raise ValueError(f"the state has groups of {theirs} parameters, and this optimizer of {ours}")
        missing = sorted({name for group in saved for name in self.numbers if name not in group})
        if missing:
            raise ValueError(f"the state has no {', '.join(missing)}: it is not from {type(self).__name__}")
        params = dict(zip((i for group in saved for i in group["params"]), self._parameters()))
        groups = [{**own, **group, "params": own["params"]} for own, group in zip(self.param_groups, saved)]
        for group in groups:
            self._check_group(group)
        if unknown := [i for i in state_dict["state"] if i not in params]:
            raise ValueError(f"the state has an entry for {unknown[0]!r}, which is in none of its groups")
        group_of = {p: group for group in groups for p in group["params"]}
        state = {
            params[i]: self._loaded(one, params[i], group_of[params[i]])
            for i, one in state_dict["state"].items()
        }
        for own, group in zip(self.param_groups, groups):
            own.update(group)
        self.state = defaultdict(dict, state)

    def _loaded(self, saved: Mapping[str, Any], p: Tensor, group: Group) -> State:
        """The saved state of `p`, with its arrays as tensors of our own on the device of `p`."""

        def own(x: Any) -> Tensor:
            tensor: Tensor = detach(asarray(x, device=p.device.runner))
            return tensor

        state: State = map_tree(lambda x: own(x) if hasattr(x, "shape") else x, dict(saved))
        for name in (*self.slots(group), "master"):
            if (x := state.pop(name, None)) is not None:
                x = state[name] = own(x)
                if x.shape != (() if name == "step" else p.shape):
                    raise ValueError(f"{name} has shape {x.shape}, and its parameter {p.shape}")
        return state

    def __repr__(self) -> str:
        def settings(group: Group) -> str:
            return "".join(f", {k}={x!r}" for k, x in group.items() if k not in ("params", "param_names"))

        groups = "".join(f"  {len(g['params'])} tensor(s){settings(g)}\n" for g in self.param_groups)
        return f"{type(self).__name__}(\n{groups})"


def _unless_failed(writes: list[tuple[Tensor, Tensor]]) -> list[tuple[Tensor, Tensor]]:
    """Writes that do nothing if a GPU has found an error. Compiled code sees to that by itself."""
    if not uses_gpus() or is_tracing():
        return writes
    failed = {d: gpus().failed(d) for d in {old.device for old, _ in writes} if d.type == "cuda"}
    return [
        (old, new if failed.get(old.device) is None else where(constant(failed[old.device]), old, new))
        for old, new in writes
    ]


def master_of(p: Tensor, state: State) -> Tensor:
    """`p`, or if it has 16 bits the float32 that it was rounded from, unless changed from outside since."""
    if p.dtype not in dtypes.HALVES:
        return p
    return where(astype(state["master"], p.dtype) == p, state["master"], astype(p, dtypes.float32))


def as_pairs(x: Tensor) -> Tensor:
    """The real and imaginary parts of `x`, along a new last axis."""
    return stack([real(x), imag(x)], axis=-1)


def from_pairs(x: Tensor) -> Tensor:
    """The inverse of `as_pairs`."""
    return x[..., 0] + 1j * x[..., 1]


def saved_form(tree: Any) -> Any:
    """A copy that later steps leave alone, with NumPy's scalars as Python's."""
    return map_tree(
        lambda x: snapshot(x) if isinstance(x, Tensor) else x.item() if isinstance(x, np.generic) else x, tree
    )


def _loaded_setting(x: Any) -> Any:
    return x.item() if getattr(x, "shape", None) == () else x


explain_missing(Optimizer, "opt.")
