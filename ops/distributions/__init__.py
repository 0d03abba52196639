"""The distributions of `gm.random`. Each is a function of the bits from `gradmaker.ops.random`."""

from gradmaker.ops.distributions import rejection, request  # noqa: F401 (importing registers ops)
