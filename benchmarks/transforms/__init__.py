"""Jacobians, Hessians and per-sample gradients, beside `torch.func` and JAX."""
