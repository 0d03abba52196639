"""Habits from PyTorch, JAX and Paddle, with our spellings: the one table for errors and docs/porting.md."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class Habit(NamedTuple):
    """What users of another framework write, separated by spaces, and what to write here."""

    theirs: str
    ours: str


_PYTORCH = (
    Habit("dim= dims=", "`axis=`, or `axes=` in `gm.fft`"),
    Habit("in_dims= out_dims=", "`in_axes=` and `out_axes=`"),
    Habit("keepdim=", "`keepdims=`"),
    Habit("start_dim= end_dim=", "`start_axis=` and `end_axis=`"),
    Habit("unbiased=", "`ddof=1` to divide by n - 1; the default divides by n"),
    Habit("size_average= reduce=", '`reduction="mean"`, `"sum"` or `"none"`'),
    Habit("x.size(0)", "`x.shape[0]` or `x.shape`; `x.size` is the number of elements"),
    Habit("x.sum(1,True)", "`keepdims=True`: the argument after the axis is a dtype"),
    Habit("x.numel x.nelement gm.numel", "`x.size`"),
    Habit("x.dim x.ndimension", "`x.ndim`"),
    Habit("x.data", "`x.detach()` to read, or `x[...] = y` under `gm.no_grad()` to write"),
    Habit("x.view x.view_as x.reshape_as", "`x.reshape(shape)`"),
    Habit("x.unflatten", "`x.reshape(shape)` with the whole shape"),
    Habit("x.contiguous", "`x` itself: every op takes any layout"),
    Habit("x.permute gm.permute", "`gm.permute_dims(x, axes)`"),
    Habit("x.transpose(0,1)", "`x.swapaxes(0, 1)` to exchange two axes, or `gm.permute_dims(x, axes)`"),
    Habit("x.movedim gm.movedim", "`gm.moveaxis(x, source, destination)`"),
    Habit("gm.flatten", "`x.flatten(start_axis, end_axis)`"),
    Habit("x.t", "`x.T`"),
    Habit("x.unsqueeze gm.unsqueeze", "`gm.expand_dims(x, axis)` or `x[:, None]`"),
    Habit("x.expand x.expand_as", "`gm.broadcast_to(x, shape)`"),
    Habit("gm.broadcast_tensors", "`gm.broadcast_arrays(x, y)`"),
    Habit("gm.cat", "`gm.concat(tensors, axis)`"),
    Habit(
        "x.split x.chunk gm.chunk", "`gm.split(x, n, axis)`, where `n` is the number of parts, not their size"
    ),
    Habit("x.unbind gm.unbind", "`gm.unstack(x, axis)`"),
    Habit("x.repeat(2,1)", "`gm.tile(x, (2, 1))` to tile, or `x.repeat(2, axis=1)` to repeat each element"),
    Habit("x.repeat_interleave gm.repeat_interleave", "`gm.repeat(x, repeats, axis)`"),
    Habit("x.sort()", "`gm.sort(x, axis)` for the values and `x.argsort(axis)` for the indices"),
    Habit("x.median", "`gm.median(x, axis)`, which gives only values, and averages the middle two"),
    Habit("x.max(1)", "`x.max(axis=1)` for the values and `x.argmax(axis=1)` for the indices"),
    Habit("x.min(1)", "`x.min(axis=1)` for the values and `x.argmin(axis=1)` for the indices"),
    Habit(
        "x.values x.indices",
        "`gm.max` or `gm.sort` alone for the values, and `gm.argmax` or `gm.argsort` for the indices",
    ),
    Habit("x.gather gm.gather gm.take_along_dim", "`gm.take_along_axis(x, indices, axis)`"),
    Habit("x.index_select gm.index_select", "`gm.take(x, indices, axis)`"),
    Habit(
        "x.narrow gm.narrow x.select x.masked_select gm.masked_select",
        "indexing, as in `x[:, 2:5]` or `x[mask]`",
    ),
    Habit("x.masked_fill", "`gm.where(mask, value, x)`"),
    Habit("x.clamp x.clamp_min x.clamp_max gm.clamp", "`x.clip(low, high)`"),
    Habit("x.eq x.ne x.lt x.le x.gt x.ge gm.eq", "`x == y`, `x < y` and the like"),
    Habit("x.add x.sub x.mul x.div x.neg gm.sub gm.mul gm.div gm.neg", "`x + y`, `x * y` and the like"),
    Habit("x.lerp gm.lerp", "`x + weight * (y - x)`"),
    Habit("x.rsqrt gm.rsqrt", "`1 / gm.sqrt(x)`"),
    Habit("gm.complex", "`real + 1j * imag`"),
    Habit("x.erf gm.erf gm.erfc gm.erfinv gm.digamma gm.logit gm.xlogy", "`gm.special.erf(x)` and the like"),
    Habit("x.lgamma gm.lgamma", "`gm.special.gammaln(x)`"),
    Habit("x.norm gm.norm", "`gm.linalg.vector_norm(x, axis=axis, ord=p)`"),
    Habit("x.inverse gm.inverse x.det gm.det gm.svd", "`gm.linalg.inv(x)`, `gm.linalg.det(x)` and the like"),
    Habit("gm.matrix_exp", "`gm.linalg.expm(x)`"),
    Habit("gm.cholesky_solve", "`gm.linalg.cho_solve((factor, True), b)` for a lower factor"),
    Habit("x.cummax gm.cummax", "`np.maximum.accumulate(x, axis)`"),
    Habit("gm.bucketize", "`gm.searchsorted(boundaries, x)`"),
    Habit("x.mm x.bmm gm.mm gm.bmm", "`x @ y`"),
    Habit("x.relu gm.relu", "`F.relu(x)`"),
    Habit("x.sigmoid gm.sigmoid", "`F.sigmoid(x)`"),
    Habit("x.softmax gm.softmax", "`F.softmax(x, axis)`"),
    Habit("x.log_softmax gm.log_softmax", "`F.log_softmax(x, axis)`"),
    Habit("x.logsumexp gm.logsumexp", "`gm.special.logsumexp(x, axis)`"),
    Habit("x.float x.double x.half x.bfloat16", "`x.astype(gm.float32)`, or another float dtype"),
    Habit("x.long x.int x.bool x.type x.type_as", "`x.astype(dtype)`, as in `x.astype(gm.int64)`"),
    Habit("gm.float gm.double gm.half", "`gm.float32`, `gm.float64` or `gm.float16`"),
    Habit("gm.long gm.int", "`gm.int64` or `gm.int32`"),
    Habit("x.is_floating_point gm.is_floating_point", '`gm.isdtype(x.dtype, "real floating")`'),
    Habit("x.element_size", "`x.dtype.itemsize`"),
    Habit("x.cuda x.cpu", '`x.to("cuda")` or `x.to("cpu")`'),
    Habit("x.is_cuda", '`x.device.type == "cuda"`'),
    Habit("model.cuda model.cpu", '`model.to("cuda")` or `model.to("cpu")`'),
    Habit("model.float model.double model.half model.bfloat16 model.type", "`model.to(dtype)`"),
    Habit("model._modules model._parameters model._buffers", "`dict(model.named_children())` and the like"),
    Habit("model.register_backward_hook", "`model.register_full_backward_hook(hook)`"),
    Habit("x.copy_ x.fill_ x.zero_", "`x[...] = value`, under `gm.no_grad()` for a parameter"),
    Habit(
        "x.add_ x.sub_ x.mul_ x.div_ x.pow_", "`x += y` and the like, under `gm.no_grad()` for a parameter"
    ),
    Habit("x.addcmul_ x.addcdiv_ x.lerp_ x.neg_", "the formula, assigned with `x[...] = value`"),
    Habit(
        "x.clamp_ x.clip_ x.abs_ x.exp_ x.log_ x.sqrt_ x.relu_", "`x[...] = x.clip(low, high)` and the like"
    ),
    Habit("x.masked_fill_ x.scatter x.scatter_ x.index_put_", "`x[key] = value`"),
    Habit("x.normal_ x.uniform_", "`x[...] = gm.random.normal(size=x.shape)` and the like"),
    Habit("x.detach_ x.squeeze_ x.unsqueeze_", "`x = x.detach()` and the like"),
    Habit(
        "x.index_add x.index_add_ x.scatter_add x.scatter_add_",
        "`np.add.at(x, key, values)`, which writes to `x`",
    ),
    Habit(
        "x.new x.new_empty x.new_zeros x.new_ones x.new_full", "`gm.full(shape, value, x.dtype, x.device)`"
    ),
    Habit(
        "x.new_tensor gm.from_numpy gm.as_tensor gm.FloatTensor gm.LongTensor",
        "`gm.tensor(data)`, which copies",
    ),
    Habit("gm.randn gm.randn_like", "`gm.random.standard_normal(shape)`"),
    Habit("gm.rand gm.rand_like", "`gm.random.random(shape)`"),
    Habit("gm.randint", "`gm.random.integers(low, high, shape)`"),
    Habit("gm.normal", "`gm.random.normal(mean, std, shape)`"),
    Habit("x.bernoulli x.bernoulli_ gm.bernoulli", "`gm.random.random(shape) < p`"),
    Habit(
        "x.multinomial gm.multinomial",
        "`gm.random.categorical(gm.log(probs))` for one draw from each row, or `gm.random.choice`",
    ),
    Habit("gm.randperm", "`gm.random.permutation(n)`"),
    Habit(
        "gm.manual_seed gm.cuda.manual_seed gm.cuda.manual_seed_all",
        "`gm.random.seed(n)`, which covers every device",
    ),
    Habit("gm.get_rng_state gm.set_rng_state", "`gm.random.get_state()` and `gm.random.set_state(state)`"),
    Habit("gm.Generator", "`gm.random.seed(n)`, or `seed=` in `gm.data`"),
    Habit(
        "gm.backends gm.set_float32_matmul_precision gm.use_deterministic_algorithms",
        "no such setting: leave the line out",
    ),
    Habit("gm.set_num_threads", "the environment variable `OMP_NUM_THREADS`"),
    Habit("gm.cuda.set_device", '`gm.set_default_device("cuda:1")`'),
    Habit("gm.inference_mode gm.set_grad_enabled", "`gm.no_grad()` or `gm.enable_grad()`"),
    Habit("gm.is_tensor", "`isinstance(x, gm.Tensor)`"),
    Habit(
        "gm.distributed.get_rank gm.distributed.get_world_size", "`gm.distributed.rank()` and `world_size()`"
    ),
    Habit(
        "gm.distributed.init_process_group gm.distributed.destroy_process_group",
        "no such call: start the script with `mpiexec -n 2`",
    ),
    Habit("gm.distributed.ReduceOp", '`x = gm.distributed.all_reduce(x, "sum")`'),
    Habit(
        "gm.distributed.DistributedDataParallel gm.nn.parallel gm.nn.DataParallel",
        "`gm.distributed.DataParallel(model)`",
    ),
    Habit("gm.compile model.compile", "`gm.jit(f)`"),
    Habit("gm.func", "`gm.grad`, `gm.vmap`, `gm.jvp`, `gm.vjp`, `gm.jacobian` and `gm.hessian`"),
    Habit("gm.utils", "`gm.data` for `utils.data`, and `gm.checkpoint(f)(x)` for `utils.checkpoint`"),
    Habit("gm.data.DistributedSampler", "`gm.data.DataLoader`, which gives each rank its share by itself"),
    Habit(
        "gm.data.Sampler gm.data.RandomSampler gm.data.SequentialSampler gm.data.WeightedRandomSampler "
        "gm.data.SubsetRandomSampler",
        "`shuffle=`, or any iterable of indices as `sampler=`",
    ),
    Habit("gm.autocast gm.cuda.amp", "`gm.amp.autocast(dtype)` and `gm.amp.GradScaler()`"),
    Habit("gm.optim.lr_scheduler._LRScheduler", "`gm.optim.lr_scheduler.LRScheduler`"),
    Habit("gm.autograd.Variable", "the tensor itself"),
    Habit("gm.autograd.functional", "`gm.jacobian(f)(x)`, `gm.hessian(f)(x)` and the like"),
    Habit(
        "gm.autograd.Function",
        "`gm.autograd.composite` on the function, and its `grad_maker` for the backward",
    ),
)
_JAX = (
    Habit("gm.numpy", "`gm` itself, as in `gm.sin(x)`"),
    Habit("gm.scipy", "`gm.special` and `gm.linalg`"),
    Habit(
        "gm.nn.relu gm.nn.gelu gm.nn.sigmoid gm.nn.softmax gm.nn.log_softmax gm.nn.one_hot",
        "`F.relu(x)` and the like, from `gm.nn.functional`",
    ),
    Habit("x.at", "`y = x.clone()` and then `y[i] = v`; for `.add(v)`, `np.add.at(y, i, v)`"),
    Habit(
        "gm.random.PRNGKey gm.random.key gm.random.split gm.random.fold_in",
        "`gm.random.seed(n)` once, and then draws with no key, as in `gm.random.normal(size=shape)`",
    ),
    Habit(
        "gm.lax",
        "`gm.scan`, `gm.cond` and `gm.while_loop`; `gm.where` for `select`; `x.detach()` for `stop_gradient`",
    ),
    Habit("gm.stop_gradient", "`x.detach()`"),
    Habit("gm.jacrev gm.jacfwd", "`gm.jacobian(f)(x)`, which chooses the mode"),
    Habit(
        "static_argnums= static_argnames=",
        "plain `gm.jit(f)`, which traces again when Python needs an argument's new value",
    ),
    Habit("donate_argnums= donate_argnames=", "plain `gm.jit(f)`, and update tensors in place inside it"),
    Habit(
        "gm.custom_vjp gm.custom_jvp gm.custom_gradient",
        "`gm.autograd.composite` on the function, and its `grad_maker`, which serves both modes",
    ),
    Habit("gm.make_jaxpr", "`gm.trace(f, *args)`"),
    Habit("gm.remat", "`gm.checkpoint(f)`"),
    Habit("gm.tree gm.tree_util gm.tree_map", "a comprehension, or a `gm.nn.Module` with one of `gm.optim`"),
    Habit("gm.device_put gm.device_get", "`x.to(device)` or `x.numpy()`"),
    Habit("x.block_until_ready gm.block_until_ready", "`gm.cuda.synchronize()`; the CPU needs no wait"),
    Habit("gm.pmap", "`gm.distributed`, with a process for each device"),
    Habit(
        "gm.config", "`gm.set_default_dtype(gm.float64)` for 64 bits, `gm.debug.detect_anomaly()` for NaNs"
    ),
)
_PADDLE = (
    Habit("gm.to_tensor", "`gm.tensor(data, dtype, device, requires_grad)`"),
    Habit("stop_gradient=", "`requires_grad=`, which means the opposite"),
    Habit("x.stop_gradient", "`x.requires_grad`, which means the opposite, or `x.detach()` to cut the tape"),
    Habit("place=", "`device=`"),
    Habit("x.place", "`x.device`"),
    Habit("gm.CPUPlace gm.CUDAPlace gm.CUDAPinnedPlace", '`"cpu"`, `"cuda:0"` or `"pinned"`'),
    Habit("gm.set_device", '`gm.set_default_device("cuda:0")`'),
    Habit("x.cast gm.cast", "`x.astype(dtype)`"),
    Habit("x.set_value", "`x[...] = value`, under `gm.no_grad()` for a parameter"),
    Habit("gm.seed", "`gm.random.seed(n)`"),
    Habit("gm.nn.Layer gm.nn.LayerList gm.nn.LayerDict", "`gm.nn.Module`, `gm.nn.ModuleList` and the like"),
    Habit(
        "gm.nn.Conv1D gm.nn.Conv2D gm.nn.BatchNorm1D gm.nn.BatchNorm2D gm.nn.MaxPool2D gm.nn.AvgPool2D",
        "`gm.nn.Conv2d` and the like, with a small d",
    ),
    Habit("gm.nn.initializer gm.ParamAttr", "`gm.nn.init` on the parameter, once the layer is made"),
    Habit("model.create_parameter gm.create_parameter", "`gm.nn.Parameter(gm.zeros(shape))`"),
    Habit("model.sublayers model.add_sublayer", "`model.modules()` and `model.add_module(name, module)`"),
    Habit("model.set_state_dict opt.set_state_dict", "`load_state_dict(state)`"),
    Habit("gm.optimizer", "`gm.optim`"),
    Habit("parameters=", "`params=`, or the first position"),
    Habit("learning_rate=", "`lr=`"),
    Habit("grad_clip=", "`gm.nn.utils.clip_grad_norm_(model.parameters(), max_norm)` before the step"),
    Habit("opt.clear_grad model.clear_gradients", "`opt.zero_grad()`"),
    Habit("x.clear_grad x.clear_gradient", "`x.grad = None`"),
    Habit("gm.io", "`gm.data`"),
    Habit("gm.static gm.enable_static", "`gm.trace(f, *args)` for a program, or `gm.jit(f)` to compile one"),
    Habit("gm.autograd.PyLayer", "`gm.autograd.composite` on the function, and its `grad_maker`"),
)
HABITS = {"PyTorch": _PYTORCH, "JAX": _JAX, "Paddle": _PADDLE}
CURES = {
    theirs: f"`{theirs}` is {framework}'s spelling; use {habit.ours}"
    for framework, habits in HABITS.items()
    for habit in habits
    for theirs in habit.theirs.split()
}

_OTHERS = {
    **dict.fromkeys(["input=", "input1=", "input2=", "other="], "Pass the inputs by position"),
    "tensor=": "Pass the tensor by position",
    "generator=": "Call `gm.random.seed(n)` instead, or pass `seed=` in `gm.data`",
    "gm.random.rand": "Use `gm.random.random(shape)`",
    "gm.random.randn": "Use `gm.random.standard_normal(shape)`",
    "gm.random.randint": "Use `gm.random.integers(low, high, shape)`",
}
"""Cures for what has no place on the porting page."""


def advice(theirs: str) -> str:
    """The error message for one habit."""
    return CURES[theirs]


def refuse_keywords(function: str, unknown: Mapping[str, object]) -> None:
    """Raise if a function was given keywords that it does not take."""
    if unknown:
        cures = "".join(f". {advice(name + '=')}" for name in unknown if name + "=" in CURES)
        cures += "".join(f". {_OTHERS[name + '=']}" for name in unknown if name + "=" in _OTHERS)
        raise TypeError(f"{function}() got an unexpected keyword argument {next(iter(unknown))!r}{cures}")


def refuses_habits(function: F) -> F:
    """Give the cures of the table's keywords that a function lacks, even if an argument is missing too."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError:
            taken = inspect.signature(function).parameters
            habits = {k: x for k, x in kwargs.items() if k + "=" in CURES | _OTHERS and k not in taken}
            if not habits:
                raise
        return refuse_keywords(function.__qualname__.removesuffix(".__init__"), habits)

    return cast(F, checked)


def refuse_habits_in(module: str) -> None:
    """Put `refuses_habits` round each public function of a module, which becomes that function's home."""
    namespace = vars(sys.modules[module])
    for name in namespace["__all__"]:
        if inspect.isfunction(namespace[name]):
            namespace[name] = refuses_habits(namespace[name])
            namespace[name].__module__ = module  # where `pickle` looks for it


class Size(int):
    """A tensor's number of elements, which explains itself when it is called like PyTorch's method."""

    __slots__ = ()

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(advice("x.size(0)"))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        """NumPy takes only a plain int as weak, and `array / x.size` must keep the array's dtype."""
        return getattr(ufunc, method)(*[int(x) if type(x) is Size else x for x in args], **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class Missing:
    """An attribute that is not there, and says what to use. Unlike `__getattr__`, it slows no other."""

    def __init__(self, theirs: str) -> None:
        self._theirs = theirs

    def __get__(self, instance: object, owner: type | None = None) -> Missing:
        if instance is None:
            return self
        raise AttributeError(advice(self._theirs))


class Unassignable(Missing):
    """A missing attribute that cannot be set either, as in `x.data = y`."""

    def __set__(self, instance: object, value: object) -> NoReturn:
        raise AttributeError(advice(self._theirs))


def missing_from(module: str, name: str) -> NoReturn:
    """Raise for an attribute that a module lacks, with the cure if the table has one."""
    message = f"module {module!r} has no attribute {name!r}"
    if module == "gradmaker" and name in ("r_", "c_"):
        message += ". Use `gm.hstack([a, b])` for r_ and `gm.column_stack([a, b])` for c_"
    elif module == "gradmaker" and not name.startswith("_") and name in vars(sys.modules["numpy"]):
        message += f". Use NumPy's own {name}, which raises an error where it would lose a gradient"
    raise AttributeError(_cure_for(f"{module}.{name}") or message)


def _cure_for(path: str) -> str | None:
    """The error message for a missing name such as `gradmaker.random.PRNGKey`, if there is a cure."""
    theirs, (module, _, name) = path.replace("gradmaker", "gm"), path.rpartition(".")
    if theirs in _OTHERS:
        return f"module {module!r} has no attribute {name!r}. {_OTHERS[theirs]}"
    return CURES.get(theirs)


def explain_missing_from(module: str) -> None:
    """Give the table's cures to what a module lacks, whether it is read as an attribute or imported."""
    namespace = vars(sys.modules[module])
    namespace["__getattr__"] = functools.partial(missing_from, module)
    namespace.setdefault("__path__", [])  # or `from ... import` would not ask `_MissingImports`


class _MissingImports:
    """The last place where `import` looks. It gives `from gradmaker.utils import ...` its cure."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        is_habit = name.startswith("gradmaker.") and _cure_for(name)
        return ModuleSpec(name, loader) if is_habit else None

    def create_module(self, spec: ModuleSpec) -> NoReturn:
        raise ImportError(_cure_for(spec.name), name=spec.name)

    exec_module = create_module


sys.meta_path.append(_MissingImports())


def explain_missing(owner: type, prefix: str, kind: type[Missing] = Missing, hidden: str = "") -> None:
    """Give a class the table's attributes that start with `prefix`. Its `dir` omits them, and `hidden`."""
    names = [
        theirs.removeprefix(prefix) for theirs in CURES if theirs.startswith(prefix) and "(" not in theirs
    ]
    for name in names:
        assert name not in vars(owner), f"{prefix}{name} exists; take it out of the table"
        setattr(owner, name, kind(prefix + name))

    def listed(self: object) -> list[str]:
        return [
            name
            for name in object.__dir__(self)
            if name != hidden and (name not in names or hasattr(self, name))
        ]

    owner.__dir__ = listed  # type: ignore[assignment]
