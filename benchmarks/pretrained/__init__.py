"""Training steps of the two models in examples/, with random weights."""
