"""Where the time of each compiled step goes, and its share of the processor's measured peak."""

import argparse
import ctypes
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from time import perf_counter

import gradmaker as gm
from benchmarks.measure import run_for
from benchmarks.runners import trainer
from benchmarks.workloads import SIZES, WORKLOADS
from gradmaker.compiler.cpu.ir import I64, POINTER, Builder, Module, Type, Value
from gradmaker.compiler.cpu.machine import MachineCode, host
from gradmaker.compiler.cpu.runtime import thread_count

CHAINS, TURNS = 12, 20_000_000
PARTS = ("matrix products", "copies", "other loops", "Python and waiting")


def peak_flops() -> float:
    """The float32 operations a second of all cores, in a loop of multiply-adds that stays in registers."""
    type, module, threads = Type("f", 32, host().vector_bytes // 4), Module(host()), thread_count()

    def loop(builder: Builder, data: Value, turns: Value) -> None:
        x, *starts = [builder.load(type, data.offset(i, 4 * type.lanes)) for i in range(CHAINS + 1)]
        for i, total in enumerate(
            builder.loop(turns, lambda _, *ys: [x.call("fmuladd", x, y) for y in ys], *starts)
        ):
            builder.store(total, data.offset(i, 4 * type.lanes))

    name, code = module.function("peak", [POINTER, I64], loop), MachineCode(module)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(code.address(name))
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(10):
            start = perf_counter()
            list(pool.map(lambda _: function((ctypes.c_float * 1024)(), TURNS), range(threads)))
            times.append(perf_counter() - start)
    return 2 * CHAINS * type.lanes * TURNS * threads / min(times)


def part_of(kernel: str) -> str:
    name = kernel.partition(" [")[0]
    return PARTS[0 if name == "matmul" else 1 if name in ("copy", "transpose") else 2]


def row(workload: str, sizes: str, peak: float) -> str:
    """Shares are of the time of all the threads that work on a step."""
    train = trainer(workload, "jit", sizes)
    step, profiles = median(run_for(train, 1, 9)[1]), []
    for _ in range(25):
        with gm.debug.profile() as found:
            train()
        profiles.append(found.rows)
    rows = sorted(profiles, key=lambda rows: sum(row.seconds for row in rows))[len(profiles) // 2]
    busy = [sum(row.seconds for row in rows if part_of(row.name) == part) for part in PARTS[:-1]]
    total = max(step * (thread_count() if sum(busy) > step else 1), sum(busy))
    shares = " | ".join(f"{seconds / total:.0%}" for seconds in (*busy, total - sum(busy)))
    flops = sum(row.flops for row in rows) / step
    return f"| `{workload}` | {shares} | {flops / 1e9:.0f} | {flops / peak:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profiles", description=__doc__)
    parser.add_argument("--sizes", choices=SIZES, default="standard")
    sizes, peak = parser.parse_args().sizes, peak_flops()
    print(f"| | {' | '.join(PARTS)} | GFLOP/s | of the peak |\n| --- |{' ---: |' * (len(PARTS) + 2)}")
    for workload in WORKLOADS:
        print(row(workload, sizes, peak))
    print(f"\nThe peak is {peak / 1e9:.0f} GFLOP/s.")


if __name__ == "__main__":
    main()
