"""`Executable`: a program of primitives as CUDA graphs, over a workspace of its own."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from gradmaker.autograd import Program
from gradmaker.autograd.mode import current_mode, using
from gradmaker.autograd.program import Instruction
from gradmaker.autograd.var import Var
from gradmaker.compiler import placement
from gradmaker.compiler.cuda import header
from gradmaker.compiler.cuda.driver import Graph, Turns, gpu_for
from gradmaker.compiler.cuda.plan import Call, Launch, Plan
from gradmaker.compiler.cuda.points import THREADS
from gradmaker.compiler.cuda.products import Product
from gradmaker.compiler.kernels import Explanation
from gradmaker.compiler.passes.narrow import narrow
from gradmaker.compiler.tasks import View
from gradmaker.devices import CPU, Array, Device, failures, transfer
from gradmaker.devices.backends import ON_HOST, gpus
from gradmaker.devices.dtypes import HALVES, float16, uint8
from gradmaker.devices.watching import user_line

_address = attrgetter("data.ptr")


class Executable:
    """It is called like the CPU's, whose options it has. Any 0-d input may be a NumPy array.

    A call never waits for the GPU. A check that fails sets the GPU's flag, and while that is set no output
    in `state` is written.
    """

    def __init__(
        self, program: Program, state: Mapping[int, int | None], any_layout: bool, device: Device
    ) -> None:
        self._device, self._on = device, gpus().on(device)
        self._host, program_of_gpu = placement.split(program)
        self._inputs = len(program.inputs)
        self._host_inputs = [i for i, x in enumerate(program.inputs) if placement.on_host(x)]
        self._host_outputs = [i for i, x in enumerate(program.outputs) if placement.on_host(x)]
        self._numbers = [i for i, x in enumerate(program_of_gpu.inputs) if not x.shape]
        kept = [i for i, x in enumerate(program.outputs) if not placement.on_host(x)]
        state = {new: state[old] for new, old in enumerate(kept) if old in state}
        with self._on:
            self._gpu = gpu = gpu_for(device)
            narrowed = narrow(program_of_gpu, HALVES if gpu.architecture >= 80 else [float16])
            self.plan = plan = Plan(narrowed, state, any_layout)
            self._module = gpu.load(plan.source)
            self._set_words = self._module.get_function("set_words")
            self._workspace, self._turns = gpu.xp.empty(plan.bytes, uint8), Turns(gpu.xp.cuda)
            self._parts: list[Graph | Call] = []
            for is_library, group in itertools.groupby(plan.calls, lambda x: type(x.what) is Instruction):
                calls = list(group)
                self._parts += calls if is_library else [Graph(gpu, list(map(self._launcher, calls)))]
        layouts = dict(zip(kept, plan.layouts))
        self.layouts = [layouts.get(i, ()) for i in range(len(program.outputs))]
        self._words: dict[int, list[int]] = {}  # what each chunk of the header holds

    def explained(self) -> Explanation:
        """Its kernels and their CUDA C."""
        places = {"library": "CuPy", "contract": "cuBLAS"}
        remarks = {kernel: places.get(kernel.kind, "CUDA C") for kernel in self.plan.kernels}
        return Explanation(self.plan.lowering, remarks, self.plan.source)

    def _launcher(self, call: Call) -> Callable[[], None]:
        what, plan, gpu = call.what, self.plan, self._gpu
        if isinstance(what, Product):
            a, b, c = (self._workspace.data.ptr + plan.offset(view) for view in call.views)
            dtypes = call.views[0].buffer.dtype, call.views[2].buffer.dtype
            return partial(gpu.cublas.multiply, what, a, b, c, *dtypes)
        assert isinstance(what, Launch)
        places = header.as_words(list(map(plan.place, call.views)), len(call.views))
        kernel, arguments = self._module.get_function(what.name), (self._workspace, gpu.flag, places)
        return partial(kernel, (what.blocks,), (THREADS,), arguments, stream=gpu.stream)

    def __call__(self, arrays: list[Any], elsewhere: Array | None = None) -> bool:
        """Start the work on the current stream. The result is True: a failure is raised by a later wait.

        If the boolean `elsewhere` is true, state is held back as it is by the flag.
        """
        if (timer := current_mode().timer) is not None:
            return bool(timer(self, lambda _: self(arrays, elsewhere), []))
        inputs, outputs = arrays[1 : 1 + self._inputs], arrays[1 + self._inputs :]
        if self._host.outputs or self._host.ops:
            with using(False, raw=True), np.errstate(all="ignore"):
                values = self._host.evaluate([inputs[i] for i in self._host_inputs])
            inputs += map(np.asarray, values[len(self._host_outputs) :])
            for i, value in reversed(list(zip(self._host_outputs, values))):
                outputs.pop(i)[...] = value
        slots = inputs + outputs
        with self._on, self._turns:
            self._point_at(slots, elsewhere)
            for part in self._parts:
                if isinstance(part, Graph):
                    part()
                else:
                    self._call_library(part, slots)
        return True

    def _point_at(self, slots: Sequence[Array], elsewhere: Array | None) -> None:
        """Bring the header up to date. In a loop that reuses its arrays, that takes no launch."""
        words, arrays = [0] * header.FIRST_SLOT, list(slots)
        if elsewhere is not None:
            words[header.ELSEWHERE] = _address(elsewhere)
        if self.plan.has_checks:
            line = user_line()
            words[header.BAD_INDEX] = failures.note(IndexError, "an index is out of range", line)
            words[header.BAD_VALUE] = failures.note(ValueError, "a value is outside its op's domain", line)
        from_host = [i for i in self._numbers if isinstance(slots[i], ON_HOST)]
        for i in from_host:
            arrays[i] = self._workspace
        words += map(_address, arrays)
        for i in from_host:
            words[header.FIRST_SLOT + i] += 8 * len(words)
            words.append(int.from_bytes(slots[i].tobytes(), "little", signed=True))
        for first in range(0, len(words), header.CHUNK):
            if (chunk := words[first : first + header.CHUNK]) != self._words.get(first):
                argument = header.as_words(chunk, header.CHUNK)
                self._words.pop(first, None)  # in case of Ctrl-C before the next line but one
                self._set_words((1,), (header.CHUNK,), (self._workspace, np.int64(first), argument))
                self._words[first] = chunk

    def _call_library(self, call: Call, slots: Sequence[Array]) -> None:
        step, views = call.what, iter(call.views)
        assert isinstance(step, Instruction)
        operands = [self._array(x, next(views), slots) if type(x) is Var else x for x in step.inputs]
        results = step.op.run(operands, step.attrs)
        for x, result in zip(step.outputs, results if type(results) is tuple else [results], strict=True):
            if (result.shape, result.dtype) != (x.shape, x.dtype):
                raise TypeError(f"the kernel of {step.name} gave {Var.like(result)}, and its rule says {x}")
            self._array(x, next(views), slots)[...] = result

    def _array(self, like: Var, view: View, slots: Sequence[Array]) -> Array:
        """A contiguous view as an array for a kernel."""
        xp, slot = self._gpu.xp, view.buffer.slot
        if like.size == 0:
            return xp.empty(like.shape, like.dtype)
        if slot is not None and placement.on_host(like):
            return slots[slot]
        whole = self._workspace if slot is None else transfer(slots[slot], self._device)
        return xp.ndarray(like.shape, like.dtype, whole.data + self.plan.offset(view))

    def repeat(self, arrays: list[Array], moves: list[bool], length: int | None, reverse: bool) -> bool:
        """Run `length` times, or while the first array is true. One that `moves` gives a row each time."""
        with self._on:
            while length is None and transfer(arrays[0], CPU):
                self([None, *arrays])
            for t in range(length or 0)[:: -1 if reverse else 1]:
                self([None, *[x[t] if moving else x for x, moving in zip(arrays, moves)]])
        return True
