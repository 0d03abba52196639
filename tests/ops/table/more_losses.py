"""Losses for ranking and embeddings, and negative log-likelihoods."""

import numpy as np

from gradmaker.ops import more_losses
from tests.ops.record import REALS, Data, Record, Sample, floating, positive


BIG = Data(130, 127)


def loss(name, reference, *samples):
    return Record(name, getattr(more_losses, name), reference, samples, REALS, floating)


def triplet(anchor, positive, negative):
    near, far = (np.linalg.norm(1.0 * anchor - other + 1e-6, axis=-1) for other in (positive, negative))
    return np.maximum(1 + near - far, 0).mean()


RECORDS = [
    loss(
        "margin_ranking_loss",
        lambda x1, x2, y, margin: np.maximum(margin - y * (1.0 * x1 - x2), 0).mean(),
        Sample(Data(3, 19), Data(3, 19), Data(3, 19), 0.5),
        Sample(BIG, BIG, BIG, 0.0),
    ),
    loss("triplet_margin_loss", triplet, Sample(Data(5, 3), Data(5, 3), Data(5, 3)), Sample(BIG, BIG, BIG)),
    loss(
        "poisson_nll_loss",
        lambda x, y: (np.exp(1.0 * x) - 1.0 * y * x).mean(),
        Sample(Data(3, 19), positive(3, 19)),
        Sample(BIG, positive(130, 127)),
    ),
    loss(
        "gaussian_nll_loss",
        lambda x, y, var: (np.log(1.0 * var) + (1.0 * x - y) ** 2 / var).mean() / 2,
        Sample(Data(3, 19), Data(3, 19), positive(3, 1)),
        Sample(BIG, BIG, positive(130, 127)),
    ),
]
