"""Special functions, with SciPy's names."""

from gradmaker.ops.elementary import erf, erfc, expit
from gradmaker.ops.layers.softmaxes import log_softmax, softmax
from gradmaker.ops.reduction import logsumexp
from gradmaker.ops.special.bessel import i0, i0e, i1, i1e
from gradmaker.ops.special.entropy import entr, log_expit, logit, rel_entr, softplus, xlog1py, xlogy
from gradmaker.ops.special.error import erfcinv, erfcx, erfinv, log_ndtr, ndtr, ndtri
from gradmaker.ops.special.gamma import beta, betaln, digamma, gamma, gammaln, polygamma

psi = digamma

__all__ = [
    "beta",
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "expit",
    "gamma",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "rel_entr",
    "softmax",
    "softplus",
    "xlog1py",
    "xlogy",
]
