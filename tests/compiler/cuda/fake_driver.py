"""Adds to the stand-in for CuPy what compiled programs use: modules, streams, events and graphs.

Work is done at once. But each stream knows which of the others' work it has waited for, and a launch is
refused if it could overtake any earlier work. Capture refuses what CUDA's does.
"""

import itertools
import sys
import threading

import numpy as np

from gradmaker.compiler import eager, pipeline
from gradmaker.compiler.cuda import cublas, driver
from tests.compiler.cuda import fake_cublas, on_host, real_nvrtc
from tests.devices.fake_cupy.arrays import Device, machine, ndarray

_addresses = itertools.count(1 << 40, 64)
_current = threading.local()


class Activity:
    """What the GPUs have been asked to do."""

    def __init__(self):
        self.streams, self.products = {}, []
        self.launches = self.captures = self.replays = 0
        self.null = {}
        self.latest = {}  # for each GPU: the stream that had the last work, and how much that had by then


activity = Activity()


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.device_id = 0 if null else next(_addresses), Device().id
        self._waited = {self: 0}  # how much work of each stream comes before the next of this one
        self._captured = None
        activity.streams[self.ptr] = self

    def __enter__(self):
        vars(_current).setdefault("streams", []).append(self)
        return self

    def __exit__(self, *_):
        _current.streams.pop()

    def submit(self, work):
        assert self.device_id == Device().id, "cudaErrorInvalidResourceHandle"
        if self._captured is not None:
            self._captured.append(work)
            return
        other, count = activity.latest.get(self.device_id, (self, 0))
        assert self._waited.get(other, 0) >= count, "this work could overtake that of another stream"
        self._waited[self] += 1
        activity.latest[self.device_id] = self, self._waited[self]
        work()

    def record(self):
        assert self._captured is None
        return dict(self._waited)

    def wait_event(self, event):
        assert self._captured is None, "cudaErrorStreamCaptureIsolation"
        self._waited |= {stream: max(count, self._waited.get(stream, 0)) for stream, count in event.items()}

    def begin_capture(self):
        if not self.ptr:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        assert self._captured is None, "cudaErrorIllegalState"
        self._captured, self._before = [], (len(machine.log), activity.latest.get(self.device_id))

    def end_capture(self):
        captured, self._captured = self._captured, None
        assert (len(machine.log), activity.latest.get(self.device_id)) == self._before, (
            "work escaped a capture"
        )
        activity.captures += 1
        return Graph(captured)


def get_current_stream():
    here = Device().id
    entered = [x for x in vars(_current).get("streams", []) if x.device_id == here]
    return entered[-1] if entered else activity.null.get(here) or activity.null.setdefault(here, Stream(True))


class Graph:
    def __init__(self, work):
        self._work = work

    def launch(self, stream=None):
        activity.replays += 1
        (stream or get_current_stream()).submit(lambda: [work() for work in self._work])


def _bytes(argument):
    """A kernel's argument as CuPy passes it: an array's address, and anything of NumPy's by value."""
    if isinstance(argument, ndarray):
        assert argument.device == Device()
        return np.uint64(argument.data.ptr).tobytes()
    assert argument.size == 1
    return argument.tobytes()


class Module:
    def load(self, image):
        self._kernels, self._device = on_host.kernels(image.decode()), Device()

    def get_function(self, name):
        kernel = self._kernels[name]

        def launch(grid, block, args, shared_mem=0, stream=None):
            assert self._device == Device() and type(grid) is type(block) is type(args) is tuple
            frozen = list(map(_bytes, args))
            activity.launches += 1
            (stream or get_current_stream()).submit(lambda: kernel(grid, block, frozen))

        return launch


def install(monkeypatch):
    """Complete the stand-in that is in `sys.modules`. Every source goes through the real NVRTC too."""

    def compile_source(source, architecture):
        real_nvrtc.submit(source, architecture)
        return source.encode()

    activity.__init__()
    vars(sys.modules["cupy"].cuda).update(Module=Module, Stream=Stream, get_current_stream=get_current_stream)
    sys.modules["cupy"].cuda.runtime.is_hip = False
    monkeypatch.setattr(Device, "compute_capability", "90", raising=False)
    monkeypatch.setattr(driver, "compile_source", compile_source)
    monkeypatch.setattr(cublas, "load", lambda: fake_cublas.library(activity.streams, activity.products))
    # Programs that were compiled for an earlier stand-in have its flag and its streams.
    monkeypatch.setattr(pipeline, "_compiled", pipeline.Recent(128))
    monkeypatch.setattr(eager, "_kernels", pipeline.Recent(256))
