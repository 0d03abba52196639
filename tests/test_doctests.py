"""The examples in the package's docstrings run, and the public ops and layers all have one."""

import doctest
import importlib
import inspect
import pkgutil

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.autograd import Op


def doctests():
    """Those of each module, and those of its ops, which doctest does not take for functions."""
    finder = doctest.DocTestFinder()
    names = ["gradmaker", *(module.name for module in pkgutil.walk_packages(gm.__path__, "gradmaker."))]
    for module in map(importlib.import_module, names):
        yield from finder.find(module, globs={})
        for name, member in vars(module).items():
            if isinstance(member, Op) and member.__module__ == module.__name__:
                yield from finder.find(member.function, f"{module.__name__}.{name}", module, globs={})


DOCTESTS = {test.name: test for test in doctests() if test.examples}
PUBLIC = {
    f"{namespace.__name__}.{name}": member
    for namespace in (gm, gm.nn, F, gm.fft, gm.linalg, gm.random, gm.special)
    for name in namespace.__all__
    if isinstance(member := getattr(namespace, name), Op | type) or inspect.isfunction(member)
    if member.__module__.startswith(("gradmaker.ops.", "gradmaker.nn."))
}


@pytest.mark.parametrize("name", DOCTESTS)
def test_example(name):
    test, report = DOCTESTS[name], []
    test.globs = {"gm": gm, "F": F, "np": np}
    gm.random.seed(0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test, out=report.append).failed, "".join(report)


def test_public_ops_and_layers_have_examples():
    assert [name for name, member in PUBLIC.items() if ">>>" not in (member.__doc__ or "")] == []


def test_the_examples_of_ops_are_found():
    assert "gradmaker.ops.arithmetic.add" in DOCTESTS
