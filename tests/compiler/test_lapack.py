"""Small factorisations, which generated code hands to LAPACK itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradmaker as gm
from gradmaker import linalg as la
from tests.compiler.random_programs import compiling_for

FUNCTIONS = {
    "solve": la.solve,
    "upper": la.solve_triangular,
    "lower": lambda a, b: la.solve_triangular(a, b[..., ::-1], lower=True),
    "inv": lambda a, b: la.inv(a.mT),
    "det": lambda a, b: la.det(a[..., ::-1] / a.shape[-1]),  # near 1, since it is made from its logarithm
    "slogdet": lambda a, b: gm.stack(la.slogdet(-a[..., ::-1, :])),
    "cholesky": lambda a, b: la.cholesky(a @ a.mT),
    "cholesky of one triangle": lambda a, b: la.cholesky(gm.tril(a @ a.mT) + gm.triu(a, 1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    ("batch", "n", "k", "dtype"),
    [((), 1, 1, "float64"), ((2, 19), 3, 5, "float32"), ((3,), 21, 2, "float64")],
)
def test_values_and_gradients_are_the_eager_ones(name, batch, n, k, dtype):
    rng = np.random.default_rng(n)
    a = gm.tensor(rng.uniform(-1, 1, (*batch, n, n)) + (n + 1) * np.eye(n), dtype)
    b = gm.tensor(rng.normal(size=(*batch, n, k)), dtype)

    def with_gradients(a, b):
        out, pull = gm.vjp(FUNCTIONS[name], a, b)
        return out, *pull(gm.cos(gm.arange(out.size, dtype=dtype)).reshape(out.shape))

    compiled = gm.jit(with_gradients)
    with compiling_for(cores=3):
        for found, expected in zip(compiled(a, b), with_gradients(a, b), strict=True):
            tolerance = 50 * np.finfo(dtype).eps * abs(expected).max().item()
            assert_allclose(found.numpy(), expected.numpy(), rtol=0, atol=tolerance, strict=True)
        assert name == "det" or "(NumPy" not in str(compiled.kernels())


def test_determinants_of_singular_and_overflowing_matrices():
    a = gm.tensor([[[1, 2], [2, 4]], [[0, 0], [0, 0]], [[0, 1e200], [1e200, 0]]], gm.float64)
    det, (sign, size) = gm.jit(lambda a: (la.det(a), la.slogdet(a)))(a)
    assert (det.tolist(), sign.tolist()) == ([0, 0, -np.inf], [0, 0, -1])
    assert_allclose(size.numpy(), [-np.inf, -np.inf, 400 * np.log(10)])


def test_a_singular_matrix_in_a_loop_raises():
    @gm.jit
    def filtered(matrices):
        return gm.scan(lambda x, a: (la.solve(a, x), None), gm.ones(2), matrices)[0]

    matrices = np.tile(np.float32([[0, 2], [1, 0]]), (4, 1, 1))
    assert filtered(matrices).tolist() == [0.25, 0.25]
    matrices[2] = 1
    with pytest.raises(la.LinAlgError, match="Singular"):
        filtered(matrices)


@pytest.mark.parametrize("in_loop", [False, True])
def test_a_matrix_that_fails_only_by_rounding_raises_what_others_do(in_loop):
    def factor(x):
        return la.cholesky(gm.exp(-((x[:, None] - x) ** 2) / 0.3))

    compiled = gm.jit(
        lambda x: gm.scan(lambda _, row: (None, factor(row)), None, x)[1] if in_loop else factor(x[0])
    )
    messages = []
    for x in np.random.default_rng(0).random((100, 2, 8), np.float32):
        try:
            compiled(x)
        except la.LinAlgError as error:
            messages.append(str(error))
    assert messages
    assert all(text.startswith("cholesky: ") and "multiple of the identity" in text for text in messages)
