"""The workers: the same bits at any count, and no harm to the process."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.compiler.cpu import runtime

SETUP = """
import hashlib, os, threading, time
import numpy as np
import gradmaker as gm
from gradmaker.compiler.cpu import runtime

x = np.random.default_rng(0).standard_normal((3000, 200), np.float32)
f = gm.jit(gm.value_and_grad(lambda w, x: gm.tanh(x @ w).sum()))
def digest():
    return hashlib.sha256(b"".join(y.numpy().tobytes() for y in f(x[:200, :30], x))).hexdigest()
"""


def run(code, **environment):
    command = [sys.executable, "-W", "ignore", "-c", SETUP + code]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_any_number_of_threads_gives_the_same_bits():
    report = "print(digest(), threading.active_count())"
    alone, crowd = run(report, OMP_NUM_THREADS="1"), run("runtime.thread_count = lambda: 7\n" + report)
    assert (alone[0], alone[1], crowd[1]) == (crowd[0], "1", "7")


@pytest.mark.parametrize(
    ("setting", "threads"),
    [
        ("3", 3),
        (" 2 ", 2),
        ("3,1", 3),
        ("1000", 8),
        *((odd, 8) for odd in ("", "0", "-1", "1.5", "all", ",", "²")),
    ],
)
def test_odd_thread_settings(monkeypatch, setting, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert runtime.thread_count() == threads


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_many_threads_on_one_core():
    code = """
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
runtime.thread_count = lambda: 32
print(len({digest() for _ in range(50)}), threading.active_count())
"""
    assert run(code) == ["1", "32"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_affinity_is_respected():
    assert run("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(runtime.pool().threads)") == [
        "1"
    ]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_workers_of_its_own():
    code = """
runtime.thread_count = lambda: 2
before = digest()
if os.fork() == 0:
    print(digest() == before, threading.active_count(), flush=True)
    os._exit(0)
os.wait()
print(digest() == before)
"""
    assert run(code) == ["True", "2", "True"]


def test_idle_workers_go_to_sleep_and_wake_again():
    code = """
import ctypes
runtime.thread_count = lambda: 2
before = digest()
word = runtime._FIRST_THREAD + runtime._THREAD_WORDS + runtime._ASLEEP
asleep = ctypes.c_int64.from_address(runtime.pool().address + 8 * word)
while not asleep.value:
    time.sleep(0.01)
print(digest() == before)
"""
    assert run(code) == ["True"]


def test_calls_from_several_threads():
    f = gm.jit(lambda x: (x @ x).sum())

    def work(i):
        x = gm.full((128, 128), float(i))
        return {f(x).item() for _ in range(100)}

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [{128.0**3 * i * i} for i in range(4)]


def test_large_eager_composites_run_the_same_decomposition():
    x = gm.tensor(np.random.default_rng(0).standard_normal((64, 300)), requires_grad=True)
    whole = gm.nn.functional.gelu(x.T)
    pieces = gm.stack([gm.nn.functional.gelu(row) for row in x], axis=1)
    np.testing.assert_allclose(whole.numpy(), pieces.numpy(), rtol=0, atol=1e-14)
    first, second = (gm.autograd.grad((y * y).sum(), x)[0] for y in (whole, pieces))
    np.testing.assert_allclose(first, second, rtol=0, atol=1e-14)
