from tests.devices.fixtures import gpu, install_cupy, pytest_addoption, pytest_configure  # noqa: F401
