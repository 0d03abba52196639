"""Training steps timed side by side with PyTorch and JAX. See `python -m benchmarks --help`."""
