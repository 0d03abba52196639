"""Losses for ranking and embeddings, and negative log-likelihoods."""

import numpy as np

import gradmaker.nn.functional as F
from tests.ops.record import REALS, Data, Record, Sample, floating, positive


def loss(name, formula, *inputs):
    def reference(*arrays, reduction="mean"):
        losses = formula(*(1.0 * x for x in arrays))
        return losses.mean() if reduction == "mean" else losses

    samples = [Sample(*(x(3, 19) for x in inputs)), Sample(*(x(5500, 3) for x in inputs), reduction="none")]
    return Record(name, getattr(F, name), reference, samples, REALS, floating)


def triplet(anchor, positive, negative):
    near, far = (np.linalg.norm(anchor - other + 1e-6, axis=-1) for other in (positive, negative))
    return np.maximum(1 + near - far, 0)


RECORDS = [
    loss("margin_ranking_loss", lambda x1, x2, y: np.maximum(y * (x2 - x1), 0), Data, Data, Data),
    loss("triplet_margin_loss", triplet, Data, Data, Data),
    loss("poisson_nll_loss", lambda x, y: np.exp(x) - y * x, Data, positive),
    loss("gaussian_nll_loss", lambda x, y, var: (np.log(var) + (x - y) ** 2 / var) / 2, Data, Data, positive),
]
