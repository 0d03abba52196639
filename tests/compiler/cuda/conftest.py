import pytest

from gradmaker.devices import backends, dtypes
from tests.compiler.cuda import fake_driver, real_nvrtc


@pytest.fixture(scope="module", autouse=True)
def nvrtc_accepts_every_kernel():
    yield
    real_nvrtc.finish()


@pytest.fixture
def cuda(request, gpu, monkeypatch):
    """The name of a GPU that compiles: the real one with `--gpu`, and otherwise the completed stand-in."""
    monkeypatch.setitem(dtypes.settings, "device", dtypes.settings["device"])
    if not request.config.getoption("--gpu"):
        fake_driver.install(monkeypatch)
    return gpu


@pytest.fixture
def activity(request, cuda):
    """What the stand-in has been asked to do, which a real GPU does not tell."""
    if request.config.getoption("--gpu"):
        pytest.skip("counts the stand-in's calls")
    return fake_driver.activity


@pytest.fixture
def cupy(cuda):
    return backends.gpus().xp
