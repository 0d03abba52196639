"""Compiled code on a GPU against eager code on the CPU."""

import numpy as np

import gradmaker as gm
from gradmaker.compiler.functions import Function
from gradmaker.compiler.placement import can_compile
from tests.ops.test_table import assert_same


def normal(*shape, dtype=gm.float32):
    return gm.tensor(np.random.default_rng(shape).standard_normal(shape)).astype(dtype)


def compiled(cuda, function, *tensors):
    """The list that `function` returns, from one program for the GPU, and that program's plan."""
    tensors = [x.to(cuda) for x in tensors]
    program = gm.trace(function, *tensors)
    assert can_compile(program)
    call = Function(program)
    results = call([place.get(tensors)._data for place in program.boundary.reads])
    return [gm.asarray(x).to("cpu") for x in results], call._code.executable.plan


def assert_agrees(cuda, function, *tensors):
    """`function` returns a list of tensors. The plan is returned."""
    results, plan = compiled(cuda, function, *tensors)
    assert_same(results, function(*tensors), function.__name__)
    return plan
