"""Compiled code never takes the process down. Each case runs in a child, which may crash or hang alone."""

import os
import subprocess
import sys

import pytest

SETUP = '''
import _thread, gc, os, signal, sys, threading, time
import numpy as np
import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.compiler.cpu import machine, runtime

runtime.thread_count = lambda: 2


class Training:
    def __init__(self, width=64, rows=256):
        rng = np.random.default_rng(0)
        self.x = gm.tensor(rng.standard_normal((rows, width), np.float32))
        self.weights = [gm.tensor(w / width, requires_grad=True) for w in rng.random((2, width, width), "f")]
        self.optimizer, self.count = gm.optim.Adam(self.weights), gm.zeros(1)
        self.step = gm.jit(self.plain_step)

    def plain_step(self, x=None):
        x = self.x if x is None else x
        self.optimizer.zero_grad()
        loss = (gm.tanh(x @ self.weights[0]) @ self.weights[1] - x).var()
        loss.backward()
        self.optimizer.step()
        self.count += 1
        return loss

    def state(self):
        moments = [x for state in self.optimizer.state_dict()["state"].values() for x in state.values()]
        tensors = self.count, *self.weights, *(w.grad for w in self.weights), *moments
        return [None if x is None else gm.asarray(x).numpy().tobytes() for x in tensors]


class Carrying(Training):
    """Its count is 0-d, so that adding to it rebinds the attribute."""

    def __init__(self):
        super().__init__()
        self.count = gm.zeros(())


def new_function_works(n):
    return gm.jit(lambda x: (x * x).sum())(gm.full(n, 2.0)).item() == 4 * n


def in_threads(function, count=4):
    barrier, results = threading.Barrier(count), {}

    def work(i):
        barrier.wait()
        results[i] = function(i)

    threads = [threading.Thread(target=work, args=(i,)) for i in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [results[i] for i in range(count)]


def for_ever(function):
    """Call `function(turn)` again and again in a daemon thread. Return when it has finished once."""
    started = threading.Event()

    def loop():
        for turn in range(sys.maxsize):
            function(turn)
            started.set()

    threading.Thread(target=loop, daemon=True).start()
    started.wait()


def in_child(function):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if function() else 1)
    assert os.waitpid(child, 0)[1] == 0


def interrupted(function, seconds):
    """Whether Ctrl-C, pressed after so long, stopped the function."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        function()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        return True
    return False


def megabytes(field="VmRSS"):
    gc.collect()
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def allow_only(more):
    """Limit the address space to so many more megabytes, or lift the limit."""
    import resource

    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    soft = hard if more is None else int((megabytes("VmSize") + more) * 2**20)
    resource.setrlimit(resource.RLIMIT_AS, (soft, hard))


def runs_out_of_memory(function):
    try:
        function()
    except MemoryError:
        return True
    return False
'''

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and /proc")


@pytest.fixture
def run(tmp_path):
    def in_a_process(code):
        script = tmp_path / "script.py"
        script.write_text(SETUP + code)
        command = [sys.executable, "-X", "faulthandler", "-W", "ignore", script]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return in_a_process


def test_threads_make_the_first_call_together(run):
    run("""
sys.setswitchinterval(1e-5)
f = gm.jit(lambda x: (x @ x).sum())
results = in_threads(lambda i: {f(gm.full((128, 128), float(i))).item() for _ in range(50)})
assert results == [{128.0**3 * i * i} for i in range(4)]
assert threading.active_count() == 2
""")


def test_threads_compile_and_train_models_of_their_own(run):
    run("""
def train(i):
    training = Training(48 + i)
    return [training.step().item() for _ in range(30)], training.state()

sys.setswitchinterval(1e-5)
assert in_threads(train) == list(map(train, range(4)))
""")


@pytest.mark.parametrize("kind", ["Training", "Carrying"])
def test_threads_take_turns_at_a_step_with_state(run, kind):
    run(f"""
shared, alone = {kind}(), {kind}()
sys.setswitchinterval(1e-5)
in_threads(lambda i: [shared.step() for _ in range(50)])
for _ in range(200):
    alone.step()
assert shared.state() == alone.state()
""")


def test_threads_never_draw_the_same_numbers(run):
    run("""
plain = lambda: gm.random.random(20_000, gm.float64)[0]
draws = [gm.jit(plain), gm.jit(plain), plain]
sys.setswitchinterval(1e-5)
results = in_threads(lambda i: [draws[i % 3]().item() for _ in range(200)])
assert len({x for result in results for x in result}) == 800
""")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(run, method):
    run(f"""
def train(steps):
    training = Training()
    return [training.step().item() for _ in range(steps)]

if __name__ == "__main__":
    import multiprocessing

    expected = train(3)
    with multiprocessing.get_context({method!r}).Pool(1) as processes:
        assert processes.apply(train, [3]) == expected
""")


def test_a_jitted_function_can_be_sent_to_another_process(run):
    run("""
@gm.jit
def double(x):
    return 2 * x

import multiprocessing

assert double(gm.ones(())).item() == 2
with multiprocessing.get_context("fork").Pool(1) as processes:
    assert processes.apply(double, [gm.ones(())]).item() == 2
""")


BUSY = {
    "stepping": "training.step()",
    "compiling": "new_function_works(turn + 1)",
    "compiling an eager composite": "F.softmax(gm.ones((300, 300 + turn)))",
    "drawing": "gm.random.random()",
    "carrying state": "carry()",
}
BUSY_SETUP = """
training, carried = Training(), {"h": gm.ones((300, 300))}

def rebind():
    carried["h"] = gm.tanh(carried["h"] @ carried["h"])

carry = gm.jit(rebind)
"""


@pytest.mark.parametrize("name", BUSY)
def test_a_fork_while_another_thread_is_busy(run, name):
    run(f"""{BUSY_SETUP}
def everything_works():
    for turn in range(5000, 5003):
        {BUSY[name]}
    return new_function_works(7777)

for_ever(lambda turn: {BUSY[name]})
for turn in range(5):
    time.sleep(0.003 * turn)
    in_child(everything_works)
""")


@pytest.mark.parametrize("name", ["stepping", "compiling"])
def test_exit_while_a_daemon_thread_is_busy(run, name):
    assert not run(f"{BUSY_SETUP}\nfor_ever(lambda turn: {BUSY[name]})\ntime.sleep(0.02)")


def test_exit_during_an_endless_loop_on_all_threads(run):
    assert not run("""
turn = lambda carry: (gm.tanh(carry[0] @ carry[0]), carry[1] - 1)
spin = gm.jit(lambda x, n: gm.while_loop(lambda carry: carry[1] != 0, turn, (x, n)))
for_ever(lambda turn: spin(gm.ones((200, 200)), gm.tensor(-1 if turn else 1)))
time.sleep(0.02)
""")


def test_a_step_at_exit(run):
    assert not run("import atexit\natexit.register(lambda: Training().step())\nnew_function_works(3)")


def test_ctrl_c_while_tracing_and_compiling(run):
    run("""
new_function_works(3)
training, reference = Training(), Training()
seconds = 1e-4
while interrupted(training.step, seconds) and training.count.item() == 0:
    gc.collect()
    seconds *= 1.25
training.step()
for _ in range(int(training.count.item())):
    reference.step()
assert training.state() == reference.state()
assert in_threads(lambda i: new_function_works(4 + i), 2) == [True, True]
""")


def test_ctrl_c_in_a_trace_that_has_rebound_a_name(run):
    run("""
training = Carrying()
step = gm.jit(lambda: (training.plain_step(), time.sleep(1000)))
assert interrupted(step, 0.2)
assert training.count.item() == 0
training.step()
assert training.count.item() == 1
""")


@pytest.mark.parametrize("kind", ["Training", "Carrying"])
def test_ctrl_c_during_a_step_lets_it_finish(run, kind):
    run(f"""
training, reference = {kind}(), {kind}()
for _ in range(4):
    training.step()
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.setswitchinterval(1000)  # so that the other thread gets the GIL only while native code runs
ready = threading.Event()
threading.Thread(target=lambda: (ready.wait(), _thread.interrupt_main())).start()
try:
    ready.set()
    while True:
        training.optimizer.zero_grad()
        training.step()
except KeyboardInterrupt:
    state = training.state()
for _ in range(int(training.count.item())):
    reference.step()
assert state == reference.state()
""")


@pytest.mark.parametrize(
    "turn", ["x - 1", "gm.sort(x) - 1", "gm.while_loop(lambda y: y[0] != 0, lambda y: y - 1, x)"]
)
def test_ctrl_c_ends_an_endless_loop(run, turn):
    run(f"""
calls = gm.zeros(())

@gm.jit
def count_down(x):
    calls[...] += 1
    return gm.while_loop(lambda x: x[0] != 0, lambda x: {turn}, x)

assert count_down(gm.tensor([3, 5])).tolist() == [0, 2]
assert interrupted(lambda: count_down(gm.tensor([-1, 5])), 0.05)
assert (count_down(gm.tensor([3, 5])).tolist(), calls.item()) == ([0, 2], 2)
""")


@pytest.mark.parametrize(
    "huge", ["x[:, None] * x", "gm.sort(x[:, None] * x).sum()"], ids=["result", "workspace"]
)
def test_a_failed_allocation_changes_nothing(run, huge):
    run(f"""
training = Carrying()
step = gm.jit(lambda x: (training.plain_step(), gm.random.random(), {huge}))
step(gm.ones(3))
before = training.state(), gm.random.get_state().item()
allow_only(1000)
assert runs_out_of_memory(lambda: step(gm.ones(50_000)))
assert (training.state(), gm.random.get_state().item()) == before
step(gm.ones(3))
assert training.count.item() == 2
""")


@pytest.mark.parametrize("left", [0, 2, 8])
def test_too_little_memory_to_compile(run, left):
    run(f"""
new_function_works(3)
training, reference = Training(), Training()
allow_only({left})
failed = runs_out_of_memory(training.step)
allow_only(None)
assert training.count.item() == (0 if failed else 1)
training.step()
for _ in range(int(training.count.item())):
    reference.step()
assert training.state() == reference.state()
""")


def test_kernels_need_little_of_a_thread_stack(run):
    run("""
def many_rows(x):
    rows = [gm.exp(x * n) for n in range(1, 40)]
    total = sum(rows).sum(axis=-1, keepdims=True)
    return sum(row / total for row in rows).sum(axis=-1)

threading.stack_size(64 << 10)
x, f, training = gm.zeros((64, 4096), gm.float64), gm.jit(many_rows), Training(300)
for _ in range(3):
    f(x), training.step()
assert np.allclose(in_threads(lambda i: f(x).numpy()), 1)
assert np.isfinite(in_threads(lambda i: training.step().item(), 1))
""")


def test_compiling_on_a_small_stack(run):
    run("""
threading.stack_size(256 << 10)
assert in_threads(lambda i: Training(300).step().item(), 1) == [Training(300).step().item()]
""")


@pytest.mark.parametrize("allowed", [0, 2])
def test_workers_that_cannot_start_are_done_without(run, allowed):
    run(f"""
def start(thread, original=threading.Thread.start):
    if threading.active_count() > {allowed}:
        raise RuntimeError("can't start new thread")
    original(thread)

runtime.thread_count, threading.Thread.start = lambda: 5, start
x = gm.ones((512, 512))
assert gm.jit(lambda x: x @ x)(x).min().item() == 512
assert runtime.pool().threads == {allowed} + 1
""")


def test_idle_workers_use_no_processor_time(run):
    run("""
Training().step()
(worker,) = [thread for thread in threading.enumerate() if thread.daemon]
clock, last = time.pthread_getcpuclockid(worker.ident), None
while last != (last := time.clock_gettime_ns(clock)):
    time.sleep(0.2)
""")


def test_memory_is_flat_over_steps(run):
    run("""
training = Training(8, 8)
for _ in range(1000):
    training.step()
before, blocks = megabytes(), sys.getallocatedblocks()
for _ in range(20_000):
    training.step()
assert megabytes() - before < 0.5 and sys.getallocatedblocks() - blocks < 100
""")


@pytest.mark.parametrize("function", ["gm.jit(plain)", "kept"], ids=["functions", "lengths"])
def test_memory_is_flat_over_compiles(run, function):
    run(f"""
from gradmaker.compiler import jitted, pipeline

pipeline._compiled, jitted.SIGNATURES = pipeline.Recent(4), 4
plain = lambda x: F.softmax(x @ x.T).sum()
kept = gm.jit(plain)
for length in range(110, 20, -1):
    {function}(gm.ones((length, 8)))
    if length == 60:  # every kind of tail has been met, and the caches are full
        before = megabytes()
assert megabytes() - before < 4
assert sum(type(x) is machine.MachineCode for x in gc.get_objects()) < 12
""")
