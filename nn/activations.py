"""Activations as layers. `inplace=True` writes the result to the input, differentiably, and returns that."""

from gradmaker.nn import functional as F
from gradmaker.nn.stateless import Stateless

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softmin",
    "Softplus",
    "Softsign",
    "SwiGLU",
    "Tanh",
    "Tanhshrink",
]


class ReLU(Stateless, calls=F.relu):
    """`max(x, 0)`.

    >>> gm.nn.ReLU()(gm.tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    inplace: bool = False


class ReLU6(Stateless, calls=F.relu6):
    """`x` clipped to the range from 0 to 6.

    >>> gm.nn.ReLU6()(gm.tensor([-1.0, 7.0])).tolist()
    [0.0, 6.0]
    """

    inplace: bool = False


class LeakyReLU(Stateless, calls=F.leaky_relu):
    """`x`, times `negative_slope` below 0.

    >>> gm.nn.LeakyReLU(0.5)(gm.tensor([-1.0, 2.0])).tolist()
    [-0.5, 2.0]
    """

    negative_slope: float = 0.01
    inplace: bool = False


class ELU(Stateless, calls=F.elu):
    """`x` above 0, and `alpha * (exp(x) - 1)` below.

    >>> gm.nn.ELU()(gm.tensor([-99.0, 2.0])).tolist()
    [-1.0, 2.0]
    """

    alpha: float = 1.0
    inplace: bool = False


class CELU(Stateless, calls=F.celu):
    """`x` above 0, and `alpha * (exp(x / alpha) - 1)` below.

    >>> gm.nn.CELU(2)(gm.tensor([-99.0, 2.0])).tolist()
    [-2.0, 2.0]
    """

    alpha: float = 1.0
    inplace: bool = False


class SELU(Stateless, calls=F.selu):
    """`ELU`, scaled so that it keeps a mean of 0 and a variance of 1.

    >>> print(f"{gm.nn.SELU()(1.0):.4f}")
    1.0507
    """

    inplace: bool = False


class GELU(Stateless, calls=F.gelu):
    """The Gaussian error linear unit, exact or with `approximate="tanh"`.

    >>> gm.nn.GELU()(gm.tensor([0.0, 10.0])).tolist()
    [0.0, 10.0]
    """

    approximate: str = "none"


class SiLU(Stateless, calls=F.silu):
    """`x * sigmoid(x)`.

    >>> print(f"{gm.nn.SiLU()(1.0):.4f}")
    0.7311
    """

    inplace: bool = False


class Mish(Stateless, calls=F.mish):
    """`x * tanh(softplus(x))`.

    >>> print(f"{gm.nn.Mish()(1.0):.4f}")
    0.8651
    """

    inplace: bool = False


class Sigmoid(Stateless, calls=F.sigmoid):
    """`1 / (1 + exp(-x))`.

    >>> gm.nn.Sigmoid()(gm.tensor([0.0])).tolist()
    [0.5]
    """


class LogSigmoid(Stateless, calls=F.logsigmoid):
    """`log(sigmoid(x))`, accurate for any `x`.

    >>> gm.nn.LogSigmoid()(gm.tensor([-200.0])).tolist()
    [-200.0]
    """


class Hardsigmoid(Stateless, calls=F.hardsigmoid):
    """`x / 6 + 1 / 2`, clipped to the range from 0 to 1.

    >>> gm.nn.Hardsigmoid()(gm.tensor([0.0, 4.0])).tolist()
    [0.5, 1.0]
    """

    inplace: bool = False


class Hardswish(Stateless, calls=F.hardswish):
    """`x * hardsigmoid(x)`.

    >>> gm.nn.Hardswish()(gm.tensor([0.0, 4.0])).tolist()
    [0.0, 4.0]
    """

    inplace: bool = False


class Tanh(Stateless, calls=F.tanh):
    """The hyperbolic tangent.

    >>> gm.nn.Tanh()(gm.tensor([0, gm.inf])).tolist()
    [0.0, 1.0]
    """


class Hardtanh(Stateless, calls=F.hardtanh):
    """`x` clipped to a range.

    >>> gm.nn.Hardtanh()(gm.tensor([0.5, 4.0])).tolist()
    [0.5, 1.0]
    """

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False


class Tanhshrink(Stateless, calls=F.tanhshrink):
    """`x - tanh(x)`.

    >>> gm.nn.Tanhshrink()(gm.tensor([20.0])).tolist()
    [19.0]
    """


class Softplus(Stateless, calls=F.softplus):
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`.

    >>> print(f"{gm.nn.Softplus()(0.0):.4f}")
    0.6931
    """

    beta: float = 1.0
    threshold: float = 20.0


class Softsign(Stateless, calls=F.softsign):
    """`x / (1 + abs(x))`.

    >>> gm.nn.Softsign()(gm.tensor([3.0])).tolist()
    [0.75]
    """


class GLU(Stateless, calls=F.glu):
    """The first half along an axis, times the sigmoid of the second.

    >>> gm.nn.GLU()(gm.tensor([3.0, 0.0])).tolist()
    [1.5]
    """

    axis: int = -1


class SwiGLU(Stateless, calls=F.swiglu):
    """`silu(x) * y`, of two inputs or of the halves of one along its last axis.

    >>> gm.nn.SwiGLU()(gm.tensor([20.0, 2.0])).tolist()
    [40.0]
    """


class Softmax(Stateless, calls=F.softmax):
    """`exp(x)` scaled to sum to 1 along an axis.

    >>> gm.nn.Softmax()(gm.tensor([1.0, 1.0])).tolist()
    [0.5, 0.5]
    """

    axis: int = -1


class LogSoftmax(Stateless, calls=F.log_softmax):
    """The logarithm of `Softmax`.

    >>> gm.nn.LogSoftmax()(gm.tensor([0.0, -1000.0])).tolist()
    [0.0, -1000.0]
    """

    axis: int = -1


class Softmin(Stateless, calls=F.softmin):
    """`Softmax` of `-x`.

    >>> gm.nn.Softmin()(gm.tensor([0.0, gm.inf])).tolist()
    [1.0, 0.0]
    """

    axis: int = -1
