import pytest

from tests.compiler.random_programs import check


@pytest.mark.parametrize("seed", range(200))
def test_compiled_agrees_with_eager(seed):
    check(seed)
