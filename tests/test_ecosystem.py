"""SciPy and scikit-learn on tensors. They read SCIPY_ARRAY_API on import, so each test is a process."""

import os
import subprocess
import sys

import pytest


def run(check):
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    done = subprocess.run([sys.executable, __file__, check.__name__], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def through_scipy():
    import numpy as np
    from scipy import fft, integrate, signal, special, stats
    from scipy.spatial.transform import Rotation

    import gradmaker as gm

    array = np.random.default_rng(0).uniform(0.1, 0.9, (4, 9))
    everywhere = [stats.skew, stats.kurtosis, stats.zscore, special.logsumexp, special.softmax]
    others = [
        *(stats.gmean, stats.entropy, stats.circmean, stats.sem, stats.iqr),
        *(special.log_softmax, special.erf, special.gammaln, special.psi, special.ndtri, special.cbrt),
        *(fft.fft, fft.irfft, fft.fftn, integrate.trapezoid, integrate.romb, signal.hilbert),
        lambda x: special.logsumexp(x, axis=1, b=x),
        lambda x: Rotation.from_rotvec(x[:, :3]).apply(x[:, 6:]),
    ]
    x = gm.tensor(array, requires_grad=True)
    for function in everywhere + others:
        np.testing.assert_allclose(function(x).numpy(), function(array), 1e-10, 1e-12)
        assert function(x).requires_grad and gm.gradcheck(function, [x], fast=True)
    for function in everywhere:
        np.testing.assert_allclose(gm.jit(function)(x).numpy(), function(array), 1e-10)
        np.testing.assert_allclose(gm.vmap(function)(x).numpy(), [function(row) for row in array], 1e-10)
    np.testing.assert_array_equal(special.j0(x.detach()).numpy(), special.j0(array))
    with pytest.raises(TypeError, match="would lose"):
        special.j0(x)


def through_scikit_learn():
    import numpy as np
    import sklearn
    from sklearn import metrics, preprocessing
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.linear_model import Ridge

    import gradmaker as gm

    sklearn.set_config(array_api_dispatch=True)
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 3)) * [1, 2, 3]
    targets = features.sum(1) + rng.normal(size=40)
    differentiable = [
        lambda x, y: PCA(2, svd_solver="full").fit_transform(x),
        lambda x, y: PCA(2, svd_solver="covariance_eigh", whiten=True).fit(x).transform(x),
        lambda x, y: Ridge(solver="svd").fit(x, y).predict(x),
    ]
    others = [
        lambda x, y: LinearDiscriminantAnalysis().fit(x, y > 0).predict_proba(x),
        lambda x, y: preprocessing.StandardScaler().fit_transform(x),
        lambda x, y: preprocessing.MinMaxScaler().fit_transform(x),
        lambda x, y: metrics.confusion_matrix(y > 0, x[:, 2] > 0),
        lambda x, y: metrics.pairwise.rbf_kernel(x),
    ]
    x, y = gm.tensor(features), gm.tensor(targets)
    for function in differentiable + others:
        np.testing.assert_allclose(function(x, y).numpy(), function(features, targets), 1e-9, 1e-12)
    assert metrics.r2_score(y, x[:, 2]) == pytest.approx(metrics.r2_score(targets, features[:, 2]))
    for function in differentiable:
        assert gm.gradcheck(function, [x, y], fast=True, forward=False)


def test_gradients_flow_through_scipy():
    pytest.importorskip("scipy", "1.17")
    run(through_scipy)


def test_scikit_learn_runs_on_tensors():
    pytest.importorskip("sklearn", "1.8")
    run(through_scikit_learn)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
