"""A module's tensors by name: copied out, loaded, or stood in for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gradmaker.autograd import Tensor, no_grad
from gradmaker.autograd.tensor import assign, local
from gradmaker.autograd.tree import map_tree
from gradmaker.autograd.var import Var
from gradmaker.devices import DType, dtypes
from gradmaker.nn.parameter import snapshot
from gradmaker.nn.structure import places
from gradmaker.ops.casting import detach, identity
from gradmaker.ops.creation import asarray
from gradmaker.ops.movement import stack
from gradmaker.transforms.arguments import substituting

if TYPE_CHECKING:
    from gradmaker.nn.module import Module


class UnmatchedKeys(NamedTuple):
    """What `load_state_dict(strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def _saved(root: Module) -> Iterator[tuple[str, Tensor, bool]]:
    """Each entry of the state dict, and whether a state that is loaded has to have it."""
    for kind in {type(module) for module in root.modules()}:
        for name in ("get_extra_state", "_save_to_state_dict", "_load_from_state_dict"):
            if hasattr(kind, name):
                raise TypeError(
                    f"PyTorch would call {kind.__name__}.{name}, and gradmaker does not. Remove it: keep "
                    "state in buffers, and change the dict after state_dict or before load_state_dict"
                )
    for key, module, name in places(root):
        if module._buffer_is_saved.get(name, True):
            yield key, vars(module)[name], name not in module._may_be_missing


def state_of(module: Module) -> dict[str, Tensor]:
    """`Module.state_dict`. Tied names get one copy, so that whoever reads it can tell."""
    own = {key: x for key, x, _ in _saved(module)}
    copies = {id(x): snapshot(x) for x in own.values()}
    return {key: copies[id(x)] for key, x in own.items()}


def _kind(dtype: DType) -> int:
    return [dtype == dtypes.bool_, dtype not in dtypes.INEXACT, dtype in dtypes.FLOATS, True].index(True)


def _fitted(value: Any, old: Tensor) -> Tensor | str:
    """`value` as a tensor like `old`, or what is wrong with it."""
    try:  # Python's floats go through NumPy, so that they are not rounded to the default dtype first
        new = detach(asarray(np.asarray(value) if isinstance(value, list | tuple | float) else value))
    except (TypeError, ValueError) as error:
        return f"is a {type(value).__name__} that cannot be read as an array of numbers ({error})"
    if new.shape != old.shape:
        return f"has shape {new.shape}, not {old.shape}"
    if _kind(new.dtype) > _kind(old.dtype):
        return f"is {new.dtype}, which {old.dtype} cannot hold (convert it with astype if that is intended)"
    return new.to(old.device, old.dtype)


def load(module: Module, state: Mapping[str, Any], strict: bool) -> UnmatchedKeys:
    """`Module.load_state_dict`."""
    if not isinstance(state, Mapping):
        raise TypeError(
            f"load_state_dict takes a dict, as state_dict() and gm.load give, not {type(state).__name__}"
        )
    entries = list(_saved(module))
    own = {key: old for key, old, _ in entries}
    first: dict[int, str] = {}  # the first name under which each tensor is given
    values: dict[str, Tensor] = {}
    faults = []
    for key, old in own.items():
        if key not in state:
            continue
        twin = first.setdefault(id(old), key)
        if twin != key and state[twin] is state[key]:
            continue
        new = _fitted(state[key], old)
        if isinstance(new, str):
            faults.append(f"{key} {new}")
        elif twin not in values:
            values[key] = new
        elif not ((new == (other := values[twin])) | ((new != new) & (other != other))).all():
            faults.append(f"{key} differs from {twin}, to which it is tied (leave one out, or untie them)")
    missing = [key for key, old, is_needed in entries if is_needed and id(old) not in first]
    unexpected = [key for key in state if key not in own]
    if strict:
        faults += [f"{key} is missing" for key in missing]
        faults += [f"{key} is unexpected" for key in unexpected]
    if faults:
        raise ValueError(f"this state does not fit {type(module).__name__}: " + "; ".join(faults))
    with no_grad():
        for key, value in values.items():
            local(own[key])._origin = None  # a buffer that began as a view could refuse, halfway through
            assign(own[key], value)
    return UnmatchedKeys(missing, unexpected)


def functional_call(
    module: Module,
    parameters: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    strict: bool = False,
) -> Any:
    """Call a module with other tensors, given by name, in place of its parameters and buffers.

    Gradients and writes go to those tensors, which must have the shapes, dtypes and devices of the module's.
    Tied weights stay tied. `args` is a tuple, or one argument. With `strict`, every tensor must be given.

    >>> layer = gm.nn.Linear(1, 1, bias=False)
    >>> gm.nn.functional_call(layer, {"weight": gm.tensor([[3.0]])}, gm.ones(1)).tolist()
    [3.0]
    """
    homes = {key: (vars(part), name) for key, part, name in places(module)}
    own = {key: space[name] for key, (space, name) in homes.items()}
    groups: Sequence[Any] = [parameters] if isinstance(parameters, Mapping) else parameters
    chosen = _substitutes(own, groups, strict)

    def apart(x: Any) -> Any:
        """One of the module's own tensors, when it comes from the caller, means itself."""
        return identity(x) if id(x) in chosen else x

    pairs = [(own[key], apart(new)) for key, new in chosen.values() if new is not own[key]]
    args, kwargs = map_tree(apart, (args if isinstance(args, tuple) else (args,), dict(kwargs or {})))
    try:
        with substituting(pairs):
            return map_tree(lambda x: local(x) if id(x) in chosen else x, module(*args, **kwargs))
    finally:  # if `forward` has rebound a buffer, as in `self.mean = new`, that too is the caller's
        for key, (space, name) in homes.items():
            if id(own[key]) in chosen and space.get(name) is not own[key]:
                rebound, space[name] = space.get(name), own[key]
                for group in groups:
                    if key in group:
                        group[key] = rebound


def _substitutes(
    own: Mapping[str, Tensor], groups: Sequence[Mapping[str, Any]], strict: bool
) -> dict[int, tuple[str, Tensor]]:
    """By the identity of each tensor that is to be stood in for: a name of it, and its substitute."""
    chosen: dict[int, tuple[str, Tensor]] = {}
    faults = []
    for key, value in [pair for group in groups for pair in group.items()]:
        if key not in own:
            faults.append(f"{key} is not one of its parameters or buffers")
            continue
        old, new = own[key], asarray(value)
        twin, earlier = chosen.setdefault(id(old), (key, new))
        if (new.shape, new.dtype, new.device.runner) != (old.shape, old.dtype, old.device.runner):
            faults.append(f"{key} is {Var.like(new)}, not {Var.like(old)}")
        elif earlier is not new:
            faults.append(f"{twin} and {key} are one tensor and got two (named_parameters() has each once)")
    if strict:
        faults += [f"{key} is missing" for key, old in own.items() if id(old) not in chosen]
    if faults:
        raise ValueError("functional_call got tensors that do not fit the module: " + "; ".join(faults))
    return chosen


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and buffers of like models, stacked into new leaves, for `vmap` of `functional_call`.

    >>> parameters, buffers = gm.nn.stack_module_state([gm.nn.Linear(4, 3) for _ in range(5)])
    >>> parameters["weight"].shape, buffers
    ((5, 3, 4), {})
    """

    def stacked(states: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
        if not states or any(state.keys() != states[0].keys() for state in states):
            raise ValueError("stack_module_state needs one or more models, whose tensors have the same names")
        return {
            key: detach(stack([state[key] for state in states])).requires_grad_(x.requires_grad)
            for key, x in states[0].items()
        }

    parameters = stacked([dict(model.named_parameters()) for model in models])
    return parameters, stacked([dict(model.named_buffers()) for model in models])
