"""Which device a program can be compiled for, which of its ops stay on the host, and arrays on either."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradmaker.autograd import Program
from gradmaker.autograd.var import Var
from gradmaker.compiler.arrays import result_array
from gradmaker.devices import CPU, Array, Device
from gradmaker.devices.backends import ON_HOST, gpus
from gradmaker.transforms.tracing import programs_in


def on_host(x: Var) -> bool:
    """Whether a value is in the host's memory."""
    return x.device.type != "cuda"


def empty_like(x: Var, shape: tuple[int, ...] | None = None) -> Array:
    """An array for a result with the dtype and the device of `x`, and by default its shape."""
    shape = x.shape if shape is None else shape
    if on_host(x):
        return result_array(shape, x.dtype)
    with gpus().on(x.device):
        return gpus().xp.empty(shape, x.dtype)


def copy_of(array: Array) -> Array:
    """A contiguous copy on the same device."""
    if isinstance(array, ON_HOST):
        return np.array(array, order="C")
    with array.device:
        return array.copy(order="C")


def dense(array: Array) -> Array:
    """An array of either library with its elements one after another, copied if they are not."""
    return array if not isinstance(array, np.generic) and array.flags.c_contiguous else copy_of(array)


def _variables(program: Program) -> list[Var]:
    return [*program.inputs, *(x for step in program.ops for x in step.outputs)]


def gpu_of(program: Program) -> Device:
    """The first GPU that a program uses, or the CPU if it uses none."""
    return next((x.device for x in _variables(program) if not on_host(x)), CPU)


def can_compile(program: Program) -> bool:
    """Whether it uses one device, apart from numbers that go from the host to a GPU, like random state."""
    if (device := gpu_of(program)) is CPU:
        return True
    is_nvidia = not gpus().xp.cuda.runtime.is_hip  # CuPy for AMD's GPUs has no NVRTC
    return is_nvidia and _fits(program.decompose(), device, True)


def _fits(program: Program, device: Device, may_use_host: bool) -> bool:
    def fits(x: Var) -> bool:
        return may_use_host and not x.shape and x.dtype.itemsize <= 8 if on_host(x) else x.device == device

    reads_back = any(
        any(map(on_host, step.outputs)) and any(type(x) is Var and not on_host(x) for x in step.inputs)
        for step in program.ops
    )
    bodies = (body for step in program.ops for body in programs_in(step))
    return (
        not reads_back
        and all(map(fits, _variables(program)))
        and all(_fits(x, device, False) for x in bodies)
    )


class Halves(NamedTuple):
    """A program as one for the host, which runs first, and one for the GPU."""

    host: Program  # from the host's inputs to the host's outputs, and then to the numbers that are sent
    gpu: Program  # from all the inputs, and then the numbers that are sent, to the GPU's outputs


def split(program: Program) -> Halves:
    """The halves of a program that `can_compile` for a GPU."""
    host, gpu, sent, inputs = [], [], {}, set(program.inputs)
    for step in program.ops:
        if on_host(step.outputs[0]):
            host.append(step)
        elif step.name == "to_device":
            sent[step.outputs[0]] = step.inputs[0]
        else:
            gpu.append(step)
            sent.update((x, x) for x in step.inputs if type(x) is Var and on_host(x) and x not in inputs)
    return Halves(
        Program(
            tuple(filter(on_host, program.inputs)),
            tuple(host),
            (*filter(on_host, program.outputs), *sent.values()),
        ),
        replace(
            program,
            inputs=(*program.inputs, *sent),
            ops=tuple(gpu),
            outputs=tuple(x for x in program.outputs if not on_host(x)),
        ),
    )
