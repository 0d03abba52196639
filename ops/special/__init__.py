"""SciPy's special functions. Their kernels are SciPy's, or CuPy's versions of them."""

from gradmaker.ops.special import bessel, entropy, error, gamma  # noqa: F401 (importing registers ops)
