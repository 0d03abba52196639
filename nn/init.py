"""Starting values for parameters.

Each function fills a tensor, or a slice of one, without recording, and returns it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from gradmaker.autograd import Tensor, no_grad
from gradmaker.devices import dtypes
from gradmaker.ops.arithmetic import maximum, minimum
from gradmaker.ops.creation import eye, full
from gradmaker.ops.distributions.continuous import normal, standard_normal, uniform
from gradmaker.ops.distributions.request import WideRequest
from gradmaker.ops.linalg.triangles import qr
from gradmaker.ops.logic import where
from gradmaker.ops.matrices import diagonal
from gradmaker.ops.porting import refuse_habits_in
from gradmaker.ops.special.error import ndtri

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR = ["linear", "sigmoid", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))]
_GAINS = {"relu": math.sqrt(2), "tanh": 5 / 3, "selu": 0.75, **dict.fromkeys(_LINEAR, 1.0)}


def _shape(tensor: Tensor, least_axes: int = 0) -> tuple[int, ...]:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"gm.nn.init fills a tensor, such as layer.weight, and got {type(tensor).__name__}")
    if tensor.ndim < least_axes:
        raise ValueError(
            f"this initialisation needs a weight (outputs, inputs, ...), and got shape {tensor.shape}; "
            "for a bias use zeros_ or uniform_"
        )
    return tensor.shape


def _fill(tensor: Tensor, values: Any) -> Tensor:
    with no_grad():
        tensor[...] = values
    return tensor


def _draw(tensor: Tensor, distribution: Callable[..., Tensor], *parameters: float) -> Tensor:
    shape = _shape(tensor)
    if tensor.dtype not in dtypes.COMPLEXES:
        return _fill(tensor, distribution(*parameters, shape, tensor.dtype, tensor.device))
    real, imag = distribution(*parameters, (2, *shape), tensor.real.dtype, tensor.device)
    return _fill(tensor, real + 1j * imag)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one value.

    >>> bias = gm.nn.Parameter(gm.zeros(4))
    >>> _ = gm.nn.init.constant_(bias[1:3], 2)
    >>> bias.tolist()
    [0.0, 2.0, 2.0, 0.0]
    """
    return _fill(tensor, full(_shape(tensor), val, tensor.dtype, tensor.device))


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0.

    >>> gm.nn.init.zeros_(gm.ones(2)).tolist()
    [0.0, 0.0]
    """
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1.

    >>> gm.nn.init.ones_(gm.zeros(2)).tolist()
    [1.0, 1.0]
    """
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with 1 on the diagonal and 0 elsewhere.

    >>> gm.nn.init.eye_(gm.ones((1, 2))).tolist()
    [[1.0, 0.0]]
    """
    if len(_shape(tensor)) != 2:
        raise ValueError(f"eye_ fills a matrix, and got shape {tensor.shape}")
    rows, columns = tensor.shape
    return _fill(tensor, eye(rows, columns, dtype=tensor.dtype, device=tensor.device))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Fill with uniform draws between `a` and `b`.

    >>> print(f"{gm.nn.init.uniform_(gm.zeros(10_000), 2, 4).mean():.1f}")
    3.0
    """
    return _draw(tensor, uniform, a, b)


def _by_fan_in(fan_in: int, *tensors: Tensor | None) -> None:
    """How linear, convolutional and recurrent layers start: uniform within `1 / sqrt(fan_in)`."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    for tensor in tensors:
        if tensor is not None:
            uniform_(tensor, -bound, bound)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fill with normal draws. The two parts of a complex number share the variance.

    >>> print(f"{gm.nn.init.normal_(gm.zeros(10_000), std=0.02).std():.3f}")
    0.020
    """
    if isinstance(tensor, Tensor) and tensor.dtype in dtypes.COMPLEXES:
        return _fill(tensor, _draw(tensor, normal, 0.0, std / math.sqrt(2)) + mean)
    return _draw(tensor, normal, mean, std)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """Fill with normal draws that lie between `a` and `b`, which are values and not multiples of `std`.

    >>> bool(abs(gm.nn.init.trunc_normal_(gm.zeros(1000))).max() <= 2)
    True
    """
    if not (std > 0 and a < b):
        raise ValueError(f"trunc_normal_ needs std above 0 and a below b; got std={std}, a={a}, b={b}")
    # Chances near 0 are exact and those near 1 are not, so a range above the mean is mirrored.
    step = -std if a > mean else std
    start, end = (math.erfc((mean - edge) / step / math.sqrt(2)) / 2 for edge in (a, b))
    if max(start, end) < 1e-290:
        raise ValueError(f"trunc_normal_ cannot draw from {a} to {b}, so many times std={std} from {mean}")
    draw = WideRequest("trunc_normal_", _shape(tensor), tensor.dtype, tensor.device)
    values = ndtri(start + (end - start) * draw.inner_fractions()) * step + mean
    return _fill(tensor, draw.result(minimum(maximum(values, a), b)))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor for weights that make up for an activation. `param` is the slope of `"leaky_relu"`.

    >>> gm.nn.init.calculate_gain("leaky_relu", 1)
    1.0
    """
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"there is no gain for {nonlinearity!r}; choose from {['leaky_relu', *_GAINS]}")
    return _GAINS[nonlinearity]


def _fans(tensor: Tensor) -> dict[str, int]:
    """How many inputs an output sees, and how many outputs see an input."""
    outputs, inputs, *window = _shape(tensor, 2)
    return {"fan_in": max(inputs * math.prod(window), 1), "fan_out": max(outputs * math.prod(window), 1)}


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in (fans := _fans(tensor)):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def _uniform_with_std(tensor: Tensor, std: float) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Fill with uniform draws whose standard deviation is `gain * sqrt(2 / (fan_in + fan_out))`.

    >>> print(f"{gm.nn.init.xavier_uniform_(gm.zeros((150, 50))).std():.2f}")
    0.10
    """
    return _uniform_with_std(tensor, _xavier_std(tensor, gain))


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Fill with normal draws whose standard deviation is `gain * sqrt(2 / (fan_in + fan_out))`.

    >>> print(f"{gm.nn.init.xavier_normal_(gm.zeros((150, 50))).std():.2f}")
    0.10
    """
    return normal_(tensor, 0.0, _xavier_std(tensor, gain))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Fill with uniform draws whose standard deviation is `calculate_gain(nonlinearity, a) / sqrt(fan)`.

    The weight is `(outputs, inputs, ...)`. For one that is used as `x @ weight`, pass `weight.T`.

    >>> print(f"{gm.nn.init.kaiming_uniform_(gm.zeros((150, 50))).std():.2f}")
    0.20
    """
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity))


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Fill with normal draws whose standard deviation is `calculate_gain(nonlinearity, a) / sqrt(fan)`.

    >>> print(f"{gm.nn.init.kaiming_normal_(gm.zeros((200, 50)), mode='fan_out').std():.2f}")
    0.10
    """
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Tensor, gain: float = 1) -> Tensor:
    """Fill with `gain` times a random matrix whose rows or columns, whichever are fewer, are orthonormal.

    All axes after the first count as columns.

    >>> w = gm.nn.init.orthogonal_(gm.zeros((2, 5)))
    >>> np.allclose((w @ w.T).numpy(), np.eye(2), atol=1e-6)
    True
    """
    rows, *others = _shape(tensor, 2)
    columns = math.prod(others)
    tall = max(rows, columns), min(rows, columns)
    q, r = qr(standard_normal(tall, dtypes.compute_dtype(tensor.dtype), tensor.device))
    q = where(diagonal(r) < 0, -q, q)  # QR favours some signs, and this makes all matrices equally likely
    return _fill(tensor, (gain * (q.T if rows < columns else q)).reshape(tensor.shape))


refuse_habits_in(__name__)
