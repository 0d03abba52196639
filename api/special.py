"""Special functions, with SciPy's names."""

from gradmaker.ops.elementary import erf, erfc, expit
from gradmaker.ops.reduction import logsumexp
from gradmaker.ops.softmaxes import log_softmax, softmax

__all__ = ["erf", "erfc", "expit", "log_softmax", "logsumexp", "softmax"]
