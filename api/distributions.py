"""Probability distributions with sampling, `log_prob` and `entropy`, as in PyTorch."""

from gradmaker.nn.distributions.base import Distribution, Independent, kl_divergence
from gradmaker.nn.distributions.continuous import Normal, Uniform
from gradmaker.nn.distributions.discrete import Bernoulli, Categorical

__all__ = ["Bernoulli", "Categorical", "Distribution", "Independent", "Normal", "Uniform", "kl_divergence"]
