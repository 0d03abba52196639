"""What compiled programs need of a GPU: NVRTC, a stream to capture on, and graphs that run in order."""

from __future__ import annotations

import gc
import importlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from gradmaker.compiler.caching import cached_property
from gradmaker.compiler.cuda import cublas
from gradmaker.devices import Device
from gradmaker.devices.backends import gpus
from gradmaker.devices.dtypes import uint8
from gradmaker.devices.locks import new_lock

# Every operation rounds as NumPy's does. This is why CuPy does not compile for us: it flushes denormals.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


def compile_source(source: str, architecture: int) -> bytes:
    """Machine code for `sm_<architecture>`, or PTX for the driver to finish if that is too new for NVRTC."""
    nvrtc = importlib.import_module("cupy_backends.cuda.libs.nvrtc")
    known = max((x for x in nvrtc.getSupportedArchs() if x <= architecture), default=architecture)
    target = f"-arch={'sm' if known == architecture else 'compute'}_{known}"
    program = nvrtc.createProgram(source, "gradmaker.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*OPTIONS, target])
        image: bytes = nvrtc.getCUBIN(program) if known == architecture else nvrtc.getPTX(program)
        return image
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"NVRTC could not compile a program:\n{nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


class Turns:
    """A context for using some memory on the current stream, after whatever stream used it last."""

    def __init__(self, cuda: Any) -> None:
        self._cuda, self._lock, self._last = cuda, new_lock(), cuda.get_current_stream()

    def __enter__(self) -> Any:
        stream = self._cuda.get_current_stream()
        self._lock.acquire()
        try:
            if stream.ptr != self._last.ptr:
                stream.wait_event(self._last.record())
                self._last = stream
        except BaseException:
            self._lock.release()
            raise
        return stream

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class Gpu:
    """What all the programs on one GPU share. It must be the current GPU whenever this is used."""

    def __init__(self, device: Device) -> None:
        self.xp, self.flag = gpus().xp, gpus().flag(device).array
        self.architecture = int(gpus().on(device).compute_capability)
        self.stream = self.xp.cuda.Stream(non_blocking=True)
        self.turns = Turns(self.xp.cuda)  # at that stream, and at cuBLAS's workspace

    @cached_property
    def cublas(self) -> cublas.Cublas:
        """Loaded for the first program with a large product."""
        return cublas.Cublas(self.stream.ptr, self.xp.empty(cublas.WORKSPACE_BYTES, uint8))

    def load(self, source: str) -> Any:
        """The module of this CUDA C."""
        module = self.xp.cuda.Module()
        module.load(compile_source(source, self.architecture))
        return module


_shared: weakref.WeakKeyDictionary[Any, dict[Device, Gpu]] = weakref.WeakKeyDictionary()


def gpu_for(device: Device) -> Gpu:
    """The one `Gpu` of `device`, which must be current."""
    known = _shared.setdefault(gpus(), {})
    return known.get(device) or known.setdefault(device, Gpu(device))


class Graph:
    """Launches that go to the GPU's private stream. After a first run, they are replayed as a CUDA graph."""

    def __init__(self, gpu: Gpu, launches: Sequence[Callable[[], None]]) -> None:
        self._gpu, self._launches = gpu, launches
        self._is_warm = False
        self._graph: Any = None

    def __call__(self) -> None:
        """Run after the work of the current stream, and before any that it gets later."""
        with self._gpu.turns as current:
            if not self._is_warm:
                self._warm_up(current)
                return
            if self._graph is None:
                with gpus().capturing:
                    self._graph = self._captured()
            self._graph.launch(current)

    def _launch_all(self) -> None:
        for launch in self._launches:
            launch()

    def _warm_up(self, current: Any) -> None:
        """A real run, in which the driver and cuBLAS load their kernels."""
        private = self._gpu.stream
        private.wait_event(current.record())
        try:
            self._launch_all()
        finally:
            current.wait_event(private.record())
        self._is_warm = True

    def _captured(self) -> Any:
        # Collecting another program would unload its module, which waits for the GPU and ends a capture.
        private, collects = self._gpu.stream, gc.isenabled()
        gc.disable()
        try:
            private.begin_capture()
            try:
                self._launch_all()
            finally:
                graph = private.end_capture()
        finally:
            if collects:
                gc.enable()
        return graph
