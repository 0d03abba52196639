import gc

import pytest

from gradmaker.autograd import registry


@pytest.fixture(autouse=True)
def ops_forgotten():
    """Take the ops that a test defines out of the registry."""
    before = set(registry)
    yield
    for name in set(registry) - before:
        if not registry[name].__module__.startswith("gradmaker."):  # ours load on first use, and only once
            del registry[name]


@pytest.fixture
def no_collector():
    """Leave freeing to reference counts, so that a cycle shows as a leak."""
    gc.disable()
    yield
    gc.enable()
