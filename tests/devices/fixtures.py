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
        if "gpu_count" in item.fixturenames:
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
        cleanup.callback(backends.gpus.cache_clear)
        backends.gpus.cache_clear()
        return sys.modules["cupy"]

    with contextlib.ExitStack() as cleanup:
        yield install


@pytest.fixture
def gpu_count(request, install_cupy):
    """`gpu_count(n)` installs a stand-in with `n` GPUs, unless real ones are used, and counts the GPUs."""
    if not request.config.getoption("--gpu"):
        yield lambda count: install_cupy(count) and count
        return
    # One back end serves every test, because cached programs hold its flags.
    yield lambda _: backends.gpus().count
    backends.gpus()._uploaded.cache_clear()
    for flag in backends.gpus().flags.values():
        with contextlib.suppress(Exception):  # an error that a test left unread must not fail the next
            flag.raise_if_set()


@pytest.fixture
def gpu(gpu_count):
    """The name of the last GPU. The stand-in has two, so that work on the current one is noticed."""
    return f"cuda:{gpu_count(2) - 1}"


@pytest.fixture(params=["only", "second"])
def each_gpu(request, gpu_count, monkeypatch):
    """The name of the only GPU, where makers run on bare arrays, or of a second, which is not current."""
    index = int(request.param == "second")
    if index >= gpu_count(index + 1):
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
