"""What a call of a compiled function costs on top of its kernels: `python -m benchmarks.calls`."""

import itertools
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import gradmaker as gm
from benchmarks.system import describe_system
from gradmaker.compiler.cpu import runtime


def microseconds(call: Callable[[], Any]) -> float:
    for _ in range(10):
        call()
    return min(timeit.repeat(call, number=100, repeat=40)) / 100 * 1e6


def overhead(call: Callable[[], Any]) -> float:
    """The time of a call less that of its native code, which is run again and again on the same arrays."""
    total, pool, seen = microseconds(call), runtime.pool(), []
    run, pool.run = pool.run, lambda *args: seen.append(args)
    call()
    pool.run = run
    ((plan, arrays, address),) = seen
    rows = np.zeros(len(arrays), np.int64)
    kernels = microseconds(lambda: pool.repeat(plan, arrays, address, rows.ctypes.data, 0, 100, 0)) / 100
    return total - kernels


def training_step(layers: int, optimizer: Callable[..., Any]) -> Callable[[], Any]:
    model = gm.nn.Sequential(*[gm.nn.Linear(2, 2) for _ in range(layers)])
    opt, x, y = optimizer(model.parameters(), lr=0.0), gm.ones((1, 2)), gm.ones((1, 2))

    @gm.jit
    def step(x: gm.Tensor, y: gm.Tensor) -> gm.Tensor:
        opt.zero_grad()
        loss = ((model(x) - y) ** 2).sum()
        loss.backward()
        opt.step()
        return loss

    return lambda: step(x, y)


def main() -> None:
    x, array, counter = gm.ones(4), np.ones(4, "float32"), itertools.count()
    y, one, two = gm.ones(4), gm.jit(lambda x: x + 1), gm.jit(lambda x, y: x + y)
    cases = {
        "one tensor": lambda: one(x),
        "a NumPy array": lambda: one(array),
        "a keyword argument": lambda: two(x, y=y),
        "a step counter": lambda: two(x, next(counter)),
    }
    for optimizer, layers in itertools.product((gm.optim.SGD, gm.optim.Adam), (1, 10, 50)):
        cases[f"a step of {optimizer.__name__}, {2 * layers} parameters"] = training_step(layers, optimizer)
    print("| Call | µs besides the kernels |\n| --- | ---: |")
    for name, call in cases.items():
        print(f"| {name} | {overhead(call):.1f} |")
    print(f"\nMeasured on {describe_system()}.")


if __name__ == "__main__":
    main()
