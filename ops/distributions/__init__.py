"""The distributions of `gm.random`. Each is a function of the bits from `gradmaker.ops.random`."""
