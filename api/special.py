"""Special functions, with SciPy's names."""

from gradmaker.ops.activation import log_softmax, softmax
from gradmaker.ops.elementary import erf, erfc, expit
from gradmaker.ops.reduction import logsumexp

__all__ = ["erf", "erfc", "expit", "log_softmax", "logsumexp", "softmax"]
