"""SciPy's special functions."""

from functools import partial

import numpy as np
import scipy.special

import gradmaker as gm
from gradmaker.ops.families import COMPILE_FROM
from tests.ops.record import REALS, Data, Record, Sample, floating, positive, unary


def special(name, samples, dtypes=REALS):
    return Record(name, getattr(gm.special, name), getattr(scipy.special, name), samples, dtypes, floating)


def of_probabilities(name, *more):
    """No integer lies between 0 and 1, so integers are tried at the ends."""
    samples = unary(partial(Data, low=0, high=1))
    return special(name, [Sample(Data(9, low=0, high=1)), *samples[1:], *more])


def first_fraction(x):
    return 1 / (np.sqrt(np.pi) * scipy.special.erfcx(x)) - x


PAIRS = [Sample(positive(3, 19), positive(19)), Sample(positive(0, 1), positive()), Sample(True, positive(4))]
WIDE = unary(partial(Data, low=-40, high=40))

RECORDS = [
    *map(of_probabilities, ("erfinv", "erfcinv", "ndtri")),
    of_probabilities("logit", Sample(Data(COMPILE_FROM, low=0.01, high=0.99))),
    *(special(name, unary()) for name in ("ndtr", "log_expit", "softplus", "i0", "i1")),
    *(special(name, unary(positive)) for name in ("gamma", "entr")),
    *(special(name, [*unary(positive), Sample(positive(COMPILE_FROM))]) for name in ("gammaln", "digamma")),
    special("log_ndtr", [*unary(), Sample(Data(COMPILE_FROM))]),
    Record("library_log_ndtr", gm.ops.library_log_ndtr, scipy.special.log_ndtr, unary(), REALS, floating),
    Record(
        "library_gamma",
        partial(gm.ops.library_gamma, name="gammaln"),
        scipy.special.gammaln,
        unary(positive),
        REALS,
        floating,
    ),
    *(special(name, WIDE) for name in ("i0e", "i1e")),
    special("erfcx", unary(partial(Data, low=-1, high=9))),
    Record(
        "erfc_fraction",
        lambda x: gm.ops.erfc_fraction(x, start=1),
        first_fraction,
        unary(partial(Data, high=5)),
        REALS,
        floating,
    ),
    *(special(name, PAIRS) for name in ("betaln", "beta", "xlogy", "xlog1py", "rel_entr")),
    Record(
        "trigamma",
        gm.ops.trigamma,
        partial(scipy.special.polygamma, 1),
        [Sample(positive(3, 19)), Sample(positive(COMPILE_FROM))],
        REALS,
        floating,
    ),
    special("polygamma", [Sample(np.array([0, 1, 2], np.uint8), positive(2, 1)), Sample(1, positive())]),
]
