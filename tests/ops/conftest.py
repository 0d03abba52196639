import pytest

import gradmaker as gm


@pytest.fixture(autouse=True)
def fresh_settings():
    """Each test starts seeded, and leaves the default dtype as it found it."""
    gm.random.seed(0)
    yield
    gm.set_default_dtype(gm.float32)


def _traced(function):
    return lambda *args: gm.trace(function, *args)(*args)


def _decomposed(function):
    return lambda *args: gm.trace(function, *args).decompose()(*args)


RUNNERS = {"eager": lambda function: function, "traced": _traced, "decomposed": _decomposed, "jit": gm.jit}


@pytest.fixture(params=RUNNERS)
def run(request):
    """`run(function)(*args)` calls a function eagerly, as a program, or compiled."""
    return RUNNERS[request.param]
