"""Linear algebra. Random matrices are moved to where they are well conditioned, and results are combined
in forms that do not depend on the signs or phases of vectors."""

import numpy as np
import scipy.linalg

import gradmaker as gm
from gradmaker.devices.dtypes import HALVES, compute_dtype, promote, real_dtype
from tests.ops.record import ALL, NUMBERS, Data, Record, Sample, always, floating, positive, reductions

la = gm.linalg


def small(*shape):
    return Data(*shape, low=-1, high=1)


def real_result(dtype):
    return real_dtype(floating(dtype))


def complex_result(dtype):
    return promote(floating(dtype), gm.complex64)


def h(x):
    return x.conj().mT


def spread(xp, a):
    """A matrix near `diag(2, 4, 6, ...)`, with distinct eigenvalues and singular values."""
    m, n = a.shape[-2:]
    like = {"dtype": a.dtype, "device": a.device}
    return a * 0.25 + xp.eye(m, n, **like) * xp.arange(2, 2 * n + 2, 2, **like)


def record(name, function, samples, result=floating, reference=None, **options):
    """A record of `function(xp, a, ...)` for `gm` and for NumPy, where `a` is `spread`."""

    def ours(a, *args, **kwargs):
        dtype = floating(a.dtype)
        wide = compute_dtype(dtype)  # so that the steps around the function round nothing to 16 bits
        args = [x.astype(wide) if isinstance(x, gm.Tensor) else x for x in args]
        out = function(gm, spread(gm, a.astype(wide)), *args, **kwargs)
        return out.astype(dtype) if dtype in HALVES and out.dtype == wide else out

    def theirs(a, *args, **kwargs):
        return (reference or function)(np, spread(np, a * 1.0), *args, **kwargs)

    return Record(name, ours, theirs, samples, ALL, result, **options)


def plain(name, samples, result=floating, **options):
    """A record of the function of that name in `linalg`."""
    return record(
        name, lambda xp, *args, **kw: getattr(xp.linalg, name)(*args, **kw), samples, result, **options
    )


def joined(xp, *parts):
    return xp.concat([part.reshape(-1) for part in parts])


def each(function, a, b):
    """A function of SciPy's, broadcast over the leading axes."""
    return np.vectorize(
        function, [b.dtype], signature="(n,n),(n)->(n)" if b.ndim == 1 else "(n,n),(n,k)->(n,k)"
    )(a, b)


def minors(a):
    out = np.empty_like(a)
    for i, j in np.ndindex(a.shape[-2:]):
        out[..., i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, -2), j, -1))
    return out


def eigh(xp, a, **kwargs):
    w, v = xp.linalg.eigh(a, **kwargs)
    return joined(xp, w, v * xp.arange(a.shape[-1], dtype=a.dtype, device=a.device) @ h(v))


def eig(xp, a):
    w, v = xp.linalg.eig(a)
    return (v / w[..., None, :] @ h(v)).astype(np.promote_types(a.dtype, np.complex64))


def svd(xp, a, **kwargs):
    u, s, vh = xp.linalg.svd(a, **kwargs)
    k = s.shape[-1]
    mixed = u[..., :k] * xp.arange(1, k + 1, dtype=a.dtype, device=a.device) @ vh[..., :k, :]
    return joined(xp, s, mixed, u[..., 1:] @ h(u[..., 1:]), h(vh[..., 1:, :]) @ vh[..., 1:, :])


def qr(xp, a, **kwargs):
    q, r = xp.linalg.qr(a, **kwargs)
    k = min(a.shape[-2:])
    return joined(xp, q[..., :k], r, q[..., k:] @ h(q[..., k:]))


def lstsq(xp, a, b, **kwargs):
    x, residuals, _, s = xp.linalg.lstsq(a, b, **kwargs)
    return joined(xp, x, residuals, s)


def mirrored(xp, a):
    return xp.tril(a, -1) + h(xp.tril(a, -1)) + xp.tril(xp.triu(a.real))


SQUARE = [Sample(small(2, 3, 3)), Sample(small(0, 0)), Sample(small(0, 2, 2))]
OBLONG = [Sample(small(2, 4, 2)), Sample(small(2, 4)), Sample(small(0, 2))]
SYSTEMS = [
    Sample(small(2, 3, 3), small(2, 3, 2)),
    Sample(small(3, 3), small(3)),
    Sample(small(2, 1, 2, 2), small(3, 2, 1)),
    Sample(small(0, 0), small(0, 2)),
]
PAIRS = [Sample(small(2, 3, 3), small(2, 3, 3)), Sample(small(2, 2), small(3, 2, 2))]

RECORDS = [
    plain("solve", SYSTEMS),
    plain("inv", SQUARE),
    record(
        "solve_triangular",
        lambda xp, a, b, **kwargs: la.solve_triangular(a, b, **kwargs),
        [
            *SYSTEMS,
            Sample(small(3, 3), small(3, 2), lower=True, unit_diagonal=True),
            Sample(small(3, 3), small(3), trans="C"),
            Sample(small(35, 35), small(35), trans=1),
        ],
        reference=lambda xp, a, b, **kw: each(lambda a, b: scipy.linalg.solve_triangular(a, b, **kw), a, b),
    ),
    record(
        "cho_solve",
        lambda xp, a, b, lower: la.cho_solve(la.cho_factor(a, lower), b),
        [Sample(small(2, 3, 3), small(3, 2), True), Sample(small(3, 3), small(3), False)],
        reference=lambda xp, a, b, lower: np.linalg.solve(mirrored(np, a if lower else h(a)), b),
    ),
    record(
        "tensorsolve",
        lambda xp, a, b: xp.linalg.tensorsolve(a.reshape(2, 2, 4), b),
        [Sample(small(4, 4), small(2, 2))],
    ),
    record("tensorinv", lambda xp, a: xp.linalg.tensorinv(a.reshape(4, 2, 2), 1), [Sample(small(4, 4))]),
    plain("det", SQUARE),
    record("cofactors", lambda xp, a: gm.ops.cofactors(a), SQUARE, reference=lambda xp, a: minors(a)),
    record(
        "cofactors_slope",
        lambda xp, a, step: gm.ops.cofactors_slope(a, step),
        PAIRS,
        reference=lambda xp, a, step: (minors(a + step) - minors(a - step)) / 2,  # exact up to 3 rows
    ),
    record("slogdet", lambda xp, a: joined(xp, *xp.linalg.slogdet(a)), SQUARE),
    record(
        "symmetrise",
        lambda xp, a: xp.stack([gm.ops.symmetrise(x)[0] for x in (a, a + h(a))]),
        SQUARE,
        reference=lambda xp, a: np.stack([mirrored(np, a), a + h(a)]),
    ),
    plain("cholesky", [*SQUARE, Sample(small(3, 3), upper=True)]),
    record("qr", qr, [*OBLONG, Sample(small(4, 2), mode="complete")]),
    record("qr/r", lambda xp, a: xp.linalg.qr(a, "r"), OBLONG[:2]),
    record("qr/q", lambda xp, a: xp.linalg.qr(a).Q, OBLONG[:2]),
    record("eigh", eigh, [*SQUARE, Sample(small(3, 3), UPLO="U")]),
    plain("eigvalsh", SQUARE, real_result),
    record("eig", eig, SQUARE, complex_result),
    record("eigvals", lambda xp, a: xp.sum(1 / xp.linalg.eigvals(a), axis=-1), SQUARE[:1], complex_result),
    record(
        "svd", svd, [*OBLONG, Sample(small(3, 3), hermitian=False), Sample(small(4, 2), full_matrices=False)]
    ),
    plain("svdvals", OBLONG, real_result),
    plain("pinv", [*OBLONG, Sample(small(4, 3), 0.5), Sample(small(2, 3, 4), rtol=0.5)]),
    record("lstsq", lstsq, [Sample(small(4, 2), small(4, 3)), Sample(small(3, 4), small(3), rcond=0.5)]),
    plain("matrix_rank", [Sample(small(2, 3, 4), rtol=0.5), Sample(small(3, 3), 5)], always(gm.int64)),
    record(
        "expm",
        lambda xp, a: la.expm(a * -0.5),
        SQUARE,
        reference=lambda xp, a: scipy.linalg.expm(a * -0.5) if a.size else a,
    ),
    record(
        "expm_slope",
        lambda xp, a, step: gm.ops.expm_slope(a / 4, step),
        PAIRS,
        reference=lambda xp, a, step: np.vectorize(
            lambda a, step: scipy.linalg.expm_frechet(a / 4, step)[1], signature="(n,n),(n,n)->(n,n)"
        )(a, step),
    ),
    plain("matrix_power", [Sample(small(2, 3, 3), 3), *(Sample(small(2, 2), n) for n in (-2, 0, 1))]),
    plain("cond", [Sample(small(2, 3, 2)), Sample(small(3, 3), "fro"), Sample(small(3, 3), -2)], real_result),
    plain(
        "matrix_norm",
        [Sample(small(2, 3, 2), ord=p, keepdims=p == 1) for p in ("nuc", "fro", 1, -2, np.inf)],
        real_result,
    ),
    plain("norm", [Sample(small(2, 3, 2), -1, (2, 0), True), Sample(small(2, 3), 3, 0)], real_result),
    Record(
        "vector_norm",
        la.vector_norm,
        np.linalg.vector_norm,
        [
            *reductions(),
            Sample(Data(2, 0), axis=1),
            *(Sample(positive(2, 3), axis=1, ord=p) for p in (0, 1, 3, -1.5, np.inf, -np.inf)),
        ],
        ALL,
        real_result,
    ),
    Record(
        "squared_l2_norm",
        la.squared_l2_norm,
        lambda x, **kwargs: np.sum(abs(x) ** 2, **kwargs),
        reductions(),
        ALL,
        real_result,
    ),
    Record("linalg.cross", la.cross, np.linalg.cross, [Sample(Data(3, 2), Data(3, 1), axis=-2)], NUMBERS),
    Record("linalg.outer", la.outer, np.linalg.outer, [Sample(Data(3), Data(2))]),
    Record("linalg.diagonal", la.diagonal, np.linalg.diagonal, [Sample(Data(2, 3, 4), offset=1)]),
    record("linalg.trace", lambda xp, a: xp.linalg.trace(a, offset=-1), [Sample(small(2, 3, 4))]),
    Record(
        "multi_dot",
        lambda *xs: la.multi_dot(xs),
        lambda *xs: np.linalg.multi_dot(xs),
        [Sample(Data(3), Data(3, 4), Data(4, 2)), Sample(Data(4, 2), Data(2, 4), Data(4, 3), Data(3))],
    ),
]
