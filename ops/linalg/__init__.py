"""Linear algebra on the matrices in the last two axes, with the names of NumPy and SciPy."""

from numpy.linalg import LinAlgError

from gradmaker.ops.contraction import matmul
from gradmaker.ops.linalg.determinants import det, slogdet
from gradmaker.ops.linalg.eigen import eig, eigh, eigvals, eigvalsh
from gradmaker.ops.linalg.least_squares import lstsq, matrix_rank, pinv
from gradmaker.ops.linalg.norms import cond, matrix_norm, norm, squared_l2_norm, vector_norm
from gradmaker.ops.linalg.powers import expm, matrix_power
from gradmaker.ops.linalg.products import cross, diagonal, multi_dot, outer, trace
from gradmaker.ops.linalg.singular import svd, svdvals
from gradmaker.ops.linalg.solving import cho_solve, inv, solve, solve_triangular, tensorinv, tensorsolve
from gradmaker.ops.linalg.triangles import cho_factor, cholesky, qr
from gradmaker.ops.movement import matrix_transpose
from gradmaker.ops.products import tensordot, vecdot

__all__ = [
    "LinAlgError",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "squared_l2_norm",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
