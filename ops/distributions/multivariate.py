"""The multivariate normal distribution."""

from __future__ import annotations

from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.autograd.mode import without_autocast
from gradmaker.devices import DeviceLike, DTypeLike
from gradmaker.ops.creation import ShapeLike, positions
from gradmaker.ops.distributions.continuous import unit_normal
from gradmaker.ops.distributions.request import FINITE, REAL, WideRequest, rounding
from gradmaker.ops.linalg import cholesky
from gradmaker.ops.logic import where


@without_autocast()
def multivariate_normal(
    mean: Any,
    cov: Any,
    size: ShapeLike | None = None,
    *,
    method: str = "cholesky",
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Normal vectors with this mean and covariance, along a last axis that follows those of `size`.

    `cov` may be singular; if it is not positive semidefinite, this raises `LinAlgError`. Every `method`
    of NumPy's gives the same distribution, and here each means Cholesky's, whose gradient is smooth.

    >>> x = gm.random.multivariate_normal([0, 5], [[1, 1], [1, 1]], size=3)
    >>> gm.round(x[:, 1] - x[:, 0], 3).tolist()
    [5.0, 5.0, 5.0]
    """
    name = "multivariate_normal"
    if method not in ("svd", "eigh", "cholesky"):
        raise ValueError(f"{name} takes method='svd', 'eigh' or 'cholesky', got {method!r}")
    vectors, matrices = REAL._replace(axes=1), FINITE._replace(axes=2)
    draw = WideRequest(name, size, dtype, device, mean=(mean, vectors), cov=(cov, matrices))
    error = max(rounding(cov), 2.0**-51)
    mean, cov = draw.parameters
    n = mean.shape[-1]
    if cov.shape[-2:] != (n, n):
        raise ValueError(f"{name} needs a {n} by {n} cov for a mean of shape {mean.shape}, got {cov.shape}")
    # Rounding can leave a singular matrix a little indefinite, so the variances grow by as much as that.
    padded = cov * (1 + min(n * error, 1e-4 + error)) + 1e-300
    factor = cholesky(where(positions(n, cov, 1) == positions(n, cov), padded, cov))
    z = unit_normal(draw, n)
    return draw.result(mean + (z @ factor.mT if factor.ndim == 2 else (factor @ z[..., None])[..., 0]))
