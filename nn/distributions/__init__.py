"""Probability distributions whose parameters are tensors, for policies and variational models."""
