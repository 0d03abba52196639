"""The native loop that runs a plan, and the threads that help it.

A plan is a list of 64-bit words:

    plan:  stage count, array count, log, then for each stage: item count, whether to share it, its items
    item:  chunk number, call count, its calls' address
    call:  kernel, argument count, then for each: slot, offset, bytes a chunk, bytes a thread
    log:   none, or the clock, a count, then for each call made: its address, the thread, two times

Each thread has a range of a stage's items, which it takes from the front, so that it meets the same data in
every stage. When that is empty, it takes from the back of the others'. A worker touches a plan only after it
has claimed an item, so nobody ever waits for one that is asleep or has been descheduled.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gradmaker.compiler.cpu.ir import BIT, I32, I64, POINTER, VOID, Builder, Module, Type, Value, Values
from gradmaker.compiler.cpu.machine import MachineCode, host
from gradmaker.devices.locks import new_lock

MOST_ARGUMENTS = 2048
HEADER_WORDS = 9
"""A workspace starts with a line for the failure flag and the log, a null for slot 0, and the addresses."""

ENTRY = np.dtype([("call", "i8"), ("thread", "i8"), ("times", np.dtype("i8, l", align=True), 2)])
"""Of a log. A time is C's `timespec`: seconds and nanoseconds."""

# Words of the pool. Those that different threads write are on different cache lines.
_BUSY, _SPARE_STACK, _THREADS, _TICKET, _ITEMS, _WORKSPACE, _PENDING = 0, 1, 16, 32, 33, 34, 48
_FIRST_THREAD, _THREAD_WORDS = 64, 32
_RANGE, _ASLEEP, _LOCK = 0, 16, 17

_SPINS = 1 << 14
"""How often an idle worker looks for work before it sleeps: a few hundred microseconds."""

_STACK_BYTES = 16 << 20
"""More than any kernel uses. Only the pages that are touched take memory."""

_LIST_ITEMS = object.__basicsize__ + 8  # where CPython keeps a list's items
_ARRAY_DATA = object.__basicsize__  # where NumPy's C API keeps an array's address


def _word(pointer: Value, index: Value | int) -> Value:
    return pointer.offset(index, 8)


def _get(pointer: Value, index: Value | int) -> Value:
    return pointer.builder.load(I64, _word(pointer, index))


def _follow(pointer: Value, offset: int) -> Value:
    return pointer.builder.load(POINTER, pointer.offset(offset))


def _of_thread(pool: Value, thread: Value, word: int) -> Value:
    return _word(pool, thread * _THREAD_WORDS + (_FIRST_THREAD + word))


def _address(builder: Builder, function: Any) -> Value:
    return builder.constant(I64, ctypes.cast(function, ctypes.c_void_p).value or 0).view("p")


def _system(builder: Builder, function: Any, *args: Value) -> None:
    builder.call(_address(builder, function), VOID, *args)


def _on_large_stack(builder: Builder, pool: Value, body: Callable[[], Value]) -> Value:
    """Run `body` on a stack from the heap: kernels keep rows and panels there, and a thread's may be small.

    The thread's own has to do if there is no memory, and on Windows, which checks where the stack is.
    """
    if sys.platform == "win32":
        return body()
    libc, spare, zero = ctypes.CDLL(None), _word(pool, _SPARE_STACK), builder.constant(I64, 0)
    stack = builder.atomic("xchg", spare, zero)
    allocate = lambda: [builder.call(_address(builder, libc.malloc), I64, zero + _STACK_BYTES)]  # noqa: E731
    (stack,) = builder.when(stack.eq(0), allocate, stack, rare=True)
    # Room whose size is not constant makes LLVM find this function's values without the stack pointer.
    room = builder.emit(POINTER, f"alloca i64, {(stack & 1) + 1}")
    builder.emit(VOID, f"store volatile {zero}, {room}")
    own = builder.external("llvm.stacksave.p0", POINTER)
    top = ((stack + _STACK_BYTES) & -64).view("p")
    builder.external("llvm.stackrestore.p0", VOID, stack.eq(0).select(own, top))
    result = body()
    builder.external("llvm.stackrestore.p0", VOID, own)
    extra = builder.atomic("xchg", spare, stack)
    builder.when(extra.ne(0), lambda: _system(builder, libc.free, extra), rare=True)
    return result


def _wait(builder: Builder, spins: Value) -> None:
    """Idle for a moment, and now and then let any other thread have this core."""
    if builder.module.target.is_x86:
        builder.external("llvm.x86.sse2.pause", VOID)
    if sys.platform == "win32":
        give_way = ctypes.windll.kernel32.SwitchToThread
    else:
        give_way = ctypes.CDLL(None).sched_yield
    builder.when((spins & 255).eq(255), lambda: _system(builder, give_way), rare=True)


def new_log(calls: int) -> Any:
    """The words of an empty log with room for this many calls. Its clock is that of `time.time_ns`."""
    log = np.zeros(2 + calls * ENTRY.itemsize // 8, np.int64)
    clock = (
        ctypes.cdll.ucrtbase._timespec64_get if sys.platform == "win32" else ctypes.CDLL(None).timespec_get
    )
    log[0] = ctypes.cast(clock, ctypes.c_void_p).value or 0
    return log


def _read_clock(log: Value, time: Value) -> None:
    log.builder.call(_follow(log, 0), VOID, time, log.builder.constant(I32, 1))


def _start_entry(log: Value, call: Value, thread: Value) -> Value:
    builder = log.builder
    entry = _word(log, 2).offset(builder.atomic("add", _word(log, 1), thread.like(1)), ENTRY.itemsize)
    builder.store(call, entry)
    builder.store(thread, _word(entry, 1))
    _read_clock(log, _word(entry, 2))
    return entry


def _run_item(builder: Builder, item: Value, workspace: Value, thread: Value) -> None:
    table, chunk, log = builder.stack(8 * MOST_ARGUMENTS), _get(item, 0), _get(workspace, 1)

    def run_call(_: Value, call: Value) -> Values:
        def place(i: Value) -> None:
            slot, offset, per_chunk, per_thread = (_get(_word(call, i * 4), 2 + k) for k in range(4))
            address = (
                _get(workspace, slot + (HEADER_WORDS - 1)) + offset + chunk * per_chunk + thread * per_thread
            )
            builder.store(address, _word(table, i))

        count = _get(call, 1)
        builder.loop(count, place)
        (entry,) = builder.when(
            log.ne(0), lambda: [_start_entry(log.view("p"), call, thread)], call, rare=True
        )
        builder.call(_follow(call, 0), VOID, table, workspace)
        builder.when(log.ne(0), lambda: _read_clock(log.view("p"), _word(entry, 4)), rare=True)
        return [_word(call, count * 4 + 2)]

    builder.loop(_get(item, 1), run_call, _follow(item, 16))


def _call_item(builder: Builder, items: Value, index: Value, workspace: Value, thread: Value) -> None:
    name = builder.module.function("item", [POINTER, POINTER, I64], _run_item, "item")
    builder.call(name, VOID, _word(items, index * 3), workspace, thread)


def _drain(builder: Builder, pool: Value, thread: Value) -> None:
    """Claim and run items until there are none left."""
    threads = _get(pool, _THREADS)

    def from_range(turn: Value) -> None:
        word, own = _of_thread(pool, (thread + turn) % threads, _RANGE), turn.eq(0)

        def claim(done: Value) -> tuple[Value, Values]:
            old = builder.atomic_load(word)
            first, end = old & 0xFFFFFFFF, old >> 32

            def run() -> Values:
                workspace = _follow(pool, 8 * _WORKSPACE)
                _call_item(builder, _follow(pool, 8 * _ITEMS), own.select(first, end - 1), workspace, thread)
                return [done + 1]

            def try_claim() -> Values:
                return builder.when(
                    builder.compare_and_swap(word, old, own.select(old + 1, old - (1 << 32))), run, done
                )

            return first < end, builder.when(first < end, try_claim, done)

        (done,) = builder.repeat(claim, turn.like(0))

        def report() -> None:
            builder.atomic("add", _word(pool, _PENDING), -done)

        builder.when(done.ne(0), report)

    builder.loop(threads, from_range)


def _call_drain(builder: Builder, pool: Value, thread: Value) -> None:
    builder.call(builder.module.function("drain", [POINTER, I64], _drain, "drain"), VOID, pool, thread)


def _share(builder: Builder, pool: Value, items: Value, count: Value, workspace: Value) -> None:
    """Run a stage with the workers' help."""
    threads = _get(pool, _THREADS)
    builder.store(items, _word(pool, _ITEMS))
    builder.store(workspace, _word(pool, _WORKSPACE))
    builder.store(count, _word(pool, _PENDING))

    def hand_out(thread: Value) -> None:
        first, end = ((count * t + threads - 1) / threads for t in (thread, thread + 1))
        builder.atomic_store(first | (end << 32), _of_thread(pool, thread, _RANGE))

    def wake(thread: Value) -> None:
        asleep = _of_thread(pool, thread, _ASLEEP)

        def release() -> None:
            lock = _follow(_of_thread(pool, thread, _LOCK), 0)
            was_asleep = builder.atomic("xchg", asleep, count.like(0)).ne(0)
            builder.when(was_asleep, lambda: _system(builder, ctypes.pythonapi.PyThread_release_lock, lock))

        builder.when(builder.atomic_load(asleep).ne(0), release, rare=True)

    def wait(spins: Value) -> tuple[Value, Values]:
        unfinished = builder.atomic_load(_word(pool, _PENDING)).ne(0)
        builder.when(unfinished, lambda: _wait(builder, spins))
        return unfinished, [spins + 1]

    builder.loop(threads, hand_out)
    builder.atomic_store(_get(pool, _TICKET) + 1, _word(pool, _TICKET))
    builder.loop(threads, wake)
    _call_drain(builder, pool, count.like(0))
    builder.repeat(wait, count.like(0))


def _workspace_of(
    builder: Builder, plan: Value, arrays: Value, moved: Callable[[Value], Value | int]
) -> Value:
    """The first of a Python list of arrays, with the address of each, `moved` on, in its header."""
    objects = _follow(arrays, _LIST_ITEMS)
    workspace = _follow(_follow(objects, 0), _ARRAY_DATA)
    zero = builder.constant(I64, 0)
    builder.store(zero, workspace)
    builder.store(_get(plan, 2), _word(workspace, 1))
    builder.store(zero, _word(workspace, HEADER_WORDS - 1))

    def note(i: Value) -> None:
        address = _follow(_follow(_word(objects, i), 0), _ARRAY_DATA)
        builder.store(address.offset(moved(i)), _word(workspace, i + HEADER_WORDS))

    builder.loop(_get(plan, 1), note)
    return workspace


def _call_stages(builder: Builder, plan: Value, workspace: Value, pool: Value) -> Value:
    name = builder.module.function("stages", [POINTER] * 3, _stages, "stages")
    return builder.call(name, I64, plan, workspace, pool)


def _run(builder: Builder, plan: Value, arrays: Value, pool: Value) -> Value:
    """Run a plan on a Python list of arrays, with the workspace first. Return whether it failed."""
    workspace = _workspace_of(builder, plan, arrays, lambda _: 0)
    return _on_large_stack(builder, pool, lambda: _call_stages(builder, plan, workspace, pool))


def _repeat(
    builder: Builder,
    plan: Value,
    arrays: Value,
    pool: Value,
    rows: Value,
    start: Value,
    stop: Value,
    is_while: Value,
) -> Value:
    """`_run` for each turn from `start` towards `stop`, on that row of each array, whose bytes are `rows`."""

    def turn(t: Value, _: Value) -> tuple[Value, Values]:
        workspace = _workspace_of(builder, plan, arrays, lambda i: t * _get(rows, i))
        failed = _call_stages(builder, plan, workspace, pool)

        def flag() -> Values:
            return [builder.load(Type("u", 8), _follow(workspace, 8 * (HEADER_WORDS + 1))).ne(0)]

        (goes_on,) = builder.when(is_while.ne(0), flag, builder.constant(BIT, 1))
        following = (start < stop).select(t + 1, t - 1)
        return goes_on & following.ne(stop) & failed.eq(0), [following, failed]

    return _on_large_stack(builder, pool, lambda: builder.repeat(turn, start, start)[1])


def _stages(builder: Builder, plan: Value, workspace: Value, pool: Value) -> Value:
    zero = builder.constant(I64, 0)

    def run_stage(i: Value) -> tuple[Value, Values]:
        stage = _word(plan, i * 3 + 3)
        count, items = _get(stage, 0), _follow(stage, 16)
        wanted = _get(stage, 1).ne(0) & (_get(pool, _THREADS) > 1)
        # While another Python thread has the workers, this one works alone.
        take = lambda: [builder.compare_and_swap(_word(pool, _BUSY), zero, zero + 1)]  # noqa: E731
        (shared,) = builder.when(wanted, take, builder.constant(BIT, 0))

        def together() -> None:
            _share(builder, pool, items, count, workspace)
            builder.atomic_store(zero, _word(pool, _BUSY))

        builder.when(shared, together)
        builder.when(
            ~shared, lambda: builder.loop(count, lambda j: _call_item(builder, items, j, workspace, zero))
        )
        return (i + 1 < _get(plan, 0)) & _get(workspace, 0).eq(0), [i + 1]

    builder.repeat(run_stage, zero)
    return _get(workspace, 0)


def _work(builder: Builder, pool: Value, thread: Value) -> None:
    """A worker's whole life."""

    def turn(seen: Value, spins: Value) -> tuple[Value, Values]:
        ticket = builder.atomic_load(_word(pool, _TICKET))

        def sleep() -> None:
            builder.atomic_store(spins.like(1), _of_thread(pool, thread, _ASLEEP))
            lock = _follow(_of_thread(pool, thread, _LOCK), 0)
            _system(builder, ctypes.pythonapi.PyThread_acquire_lock, lock, builder.constant(I32, 1))

        is_new, is_tired = ticket.ne(seen), spins >= _SPINS
        builder.when(is_new, lambda: _call_drain(builder, pool, thread))
        builder.when(~is_new, lambda: _wait(builder, spins))
        builder.when(~is_new & is_tired, sleep, rare=True)
        return builder.constant(BIT, 1), [ticket, (is_new | is_tired).select(0, spins + 1)]

    _on_large_stack(builder, pool, lambda: builder.repeat(turn, thread.like(0), thread.like(0))[0])


def _keep_for_ever(thing: object) -> None:
    """Workers may still be running native code while the interpreter frees everything at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


@cache
def _entry_points() -> list[Any]:
    module, word, pointer = Module(host()), ctypes.c_int64, ctypes.c_void_p
    plain = word, pointer, ctypes.py_object, pointer
    entries: dict[str, Any] = {
        module.function("run", [POINTER] * 3, _run, "run"): plain,
        module.function("repeat", [POINTER] * 4 + [I64] * 3, _repeat, "repeat"): (
            *plain,
            pointer,
            word,
            word,
            word,
        ),
        module.function("work", [POINTER, I64], _work, "work"): (None, pointer, word),
    }
    code = MachineCode(module)
    _keep_for_ever(code)
    return [ctypes.CFUNCTYPE(*types)(code.address(name)) for name, types in entries.items()]


def thread_count() -> int:
    """The number of cores that this process may use, or `OMP_NUM_THREADS` if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(asked) or cores) if asked.isdecimal() else cores


class Pool:
    """The threads of this process. `run(plan, arrays, address)` runs a plan."""

    def __init__(self) -> None:
        self.threads = thread_count()
        self.run, self.repeat, work = _entry_points()
        words = np.zeros(_FIRST_THREAD + _THREAD_WORDS * self.threads + 16, np.int64)
        _keep_for_ever(words)
        words = words[-words.ctypes.data % 128 // 8 :]
        self.address = words.ctypes.data
        words[_THREADS] = self.threads
        new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        for thread in range(1, self.threads):
            lock = words[_FIRST_THREAD + _THREAD_WORDS * thread + _LOCK] = new_lock()
            ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
            worker = threading.Thread(target=work, args=(self.address, thread), name="gradmaker", daemon=True)
            try:
                worker.start()
            except RuntimeError:  # the system allows no more
                words[_THREADS] = self.threads = thread
                break


_pools: list[Pool] = []
_starting = new_lock()


@cache
def pool() -> Pool:
    """The only pool, however many threads ask for it at once."""
    with _starting:
        if not _pools:
            _pools.append(Pool())
        return _pools[0]


def _forget_threads() -> None:
    _pools.clear()
    pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
