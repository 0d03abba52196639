"""One adapter for each framework: the `Ops` that the models call, and a training step around them."""
