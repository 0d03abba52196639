"""What distributions share, and those operations that take any of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.devices import dtypes
from gradmaker.ops.axes import inexact
from gradmaker.ops.casting import detach
from gradmaker.ops.creation import as_shape, asarray
from gradmaker.ops.distributions.request import Domain, common_device, require
from gradmaker.ops.elementary import sqrt
from gradmaker.ops.families import Shape, operand
from gradmaker.ops.movement import broadcast_to


def _has_precision(x: Any) -> bool:
    """Whether this is a tensor or an array. Numbers, NumPy's too, and lists take the dtype of the others."""
    return hasattr(x, "dtype") and not isinstance(x, np.generic)


class Distribution:
    """A batch of distributions of `batch_shape`, each over values of `event_shape`.

    Parameters and values are checked, under `jit` when the program runs, unless `validate_args` is False.
    """

    has_rsample = False

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape, self.event_shape = as_shape(batch_shape), as_shape(event_shape)
        self._validates = validate_args is None or validate_args

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A draw of shape `sample_shape + batch_shape + event_shape`, with no gradient."""
        return detach(self.rsample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A draw that passes gradients to the parameters."""
        raise NotImplementedError(
            f"{type(self).__name__} has no differentiable draw; use sample and log_prob"
        )

    def log_prob(self, value: Any) -> Tensor:
        """The logarithm of the probability or density of each value, which broadcasts against the batch."""
        raise NotImplementedError(f"{type(self).__name__} has no log_prob")

    def entropy(self) -> Tensor:
        """The entropy in nats, of `batch_shape`."""
        raise NotImplementedError(f"{type(self).__name__} has no entropy")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise NotImplementedError(f"{type(self).__name__} has no mean")

    @property
    def variance(self) -> Tensor:
        """The expected squared distance from the mean."""
        raise NotImplementedError(f"{type(self).__name__} has no variance")

    @property
    def stddev(self) -> Tensor:
        """The root of the variance."""
        return sqrt(self.variance)

    def _divergence(self, other: Any) -> Tensor:
        """`kl_divergence` from another of the same class."""
        raise NotImplementedError(f"there is no kl_divergence for {type(self).__name__}")

    def _require(self, what: str, values: Tensor, domain: Domain) -> None:
        if self._validates:
            require(type(self).__name__, what, values, domain)

    def _draw_shape(self, sample_shape: Sequence[int]) -> Shape:
        return as_shape(sample_shape) + self.batch_shape

    def _in_batch(self, x: Tensor) -> Tensor:
        return x if x.shape == self.batch_shape else broadcast_to(x, self.batch_shape)

    def _broadcast(self, *shapes: Shape) -> Shape:
        try:
            return np.broadcast_shapes(*shapes)
        except ValueError:
            listed = " and ".join(map(str, shapes))
            raise ValueError(f"{type(self).__name__} got shapes {listed}, which do not broadcast") from None

    def _value(self, value: Any, like: Tensor) -> Tensor:
        """An argument of `log_prob` as a tensor that fits the batch. Python's numbers become like `like`."""
        x = operand(value) if _has_precision(value) else asarray(value, like.dtype, like.device.runner)
        self._broadcast(x.shape, self.batch_shape)
        return x

    def _floats(self, *values: Any) -> list[Tensor]:
        """Parameters as float tensors of one dtype. Those that are so already stay the same objects."""
        given = [inexact(operand(x)).dtype for x in values if _has_precision(x)]
        dtype = dtypes.common_dtype(given) if given else dtypes.get_default_dtype()
        if dtype not in dtypes.FLOATS:
            raise TypeError(f"{type(self).__name__} needs real parameters, not {dtype}")
        device = common_device(type(self).__name__, values, None)
        return [asarray(x, dtype, device) for x in values]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape}, event_shape={self.event_shape})"


class Independent(Distribution):
    """Another distribution with its last batch axes taken as one event, so that `log_prob` sums over them.

    >>> normal = gm.distributions.Normal(gm.zeros((8, 3)), 1.0)
    >>> gm.distributions.Independent(normal, 1).log_prob(normal.sample()).shape
    (8,)
    """

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        base, count = base_distribution, reinterpreted_batch_ndims
        if not 0 <= count <= len(base.batch_shape):
            raise ValueError(f"Independent cannot take {count} axes from batch shape {base.batch_shape}")
        self.base_dist, self.reinterpreted_batch_ndims, self.has_rsample = base, count, base.has_rsample
        kept = len(base.batch_shape) - count
        super().__init__(base.batch_shape[:kept], base.batch_shape[kept:] + base.event_shape, validate_args)

    def _summed(self, x: Tensor) -> Tensor:
        total: Tensor = x.sum(axis=tuple(range(-self.reinterpreted_batch_ndims, 0)))
        return total

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Any) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def _divergence(self, other: Independent) -> Tensor:
        return self._summed(kl_divergence(self.base_dist, other.base_dist))


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over draws from `p`, exactly, for two of one kind.

    >>> Normal = gm.distributions.Normal
    >>> gm.distributions.kl_divergence(Normal(0.0, 1.0), Normal(2.0, 1.0)).item()
    2.0
    """
    if not (isinstance(p, Distribution) and type(p)._divergence is getattr(type(q), "_divergence", None)):
        raise NotImplementedError(
            f"kl_divergence needs two distributions of one kind, not {type(p).__name__} and "
            f"{type(q).__name__}; estimate it with p.log_prob(x) - q.log_prob(x) for draws x from p"
        )
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence got event shapes {p.event_shape} and {q.event_shape}")
    p._broadcast(p.batch_shape, q.batch_shape)
    return p._divergence(q)
