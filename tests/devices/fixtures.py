"""GPUs for tests: the stand-in for CuPy or, with `--gpu`, the real thing."""

import contextlib
import sys

import pytest

import gradmaker as gm
from gradmaker.devices import backends, dtypes
from tests.devices import fake_cupy


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use a real GPU where tests would use a stand-in")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"gpu", "each_gpu"}.intersection(item.fixturenames):
            item.add_marker("gpu")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on a real GPU under `make test-gpu`")
    if config.getoption("--gpu"):
        try:
            backends.gpus()
        except RuntimeError as error:
            raise pytest.UsageError(f"these tests need a GPU. {error}") from None


@pytest.fixture
def install_cupy(monkeypatch):
    """`install_cupy(count)` makes the stand-in `cupy` and `cupyx` until the test ends, and returns `cupy`."""

    def install(count=1, driver=True):
        for name, module in fake_cupy.make(count, driver).items():
            monkeypatch.setitem(sys.modules, name, module)
        backends.gpus.cache_clear()
        return sys.modules["cupy"]

    yield install
    backends.gpus.cache_clear()


@pytest.fixture
def gpu(request, install_cupy):
    """The name of the last GPU. The stand-in has two, so that work on the current one is noticed."""
    if not request.config.getoption("--gpu"):
        install_cupy(2)
    return f"cuda:{backends.gpus().count - 1}"


@pytest.fixture(params=["only", "second"])
def each_gpu(request, install_cupy, monkeypatch):
    """The name of the only GPU, where makers run on bare arrays, or of a second, which is not current."""
    index = int(request.param == "second")
    if not request.config.getoption("--gpu"):
        install_cupy(index + 1)
    elif index >= backends.gpus().count:
        pytest.skip("needs two GPUs")
    monkeypatch.setitem(dtypes.settings, "device", dtypes.settings["device"])
    return f"cuda:{index}"


@pytest.fixture
def no_transfers():
    """A context in which neither gradmaker nor the stand-in may count a copy or a wait."""

    @contextlib.contextmanager
    def block(label=""):
        fake_cupy.machine.log.clear()
        with gm.debug.transfers() as found:
            yield
        assert (found, fake_cupy.machine.log) == ([], []), label

    return block
