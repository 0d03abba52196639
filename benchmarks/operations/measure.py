"""Times the cases in one framework: `python -m benchmarks.operations.measure RUNNER < SETTINGS.json`."""

import json
import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import gettempdir
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.operations.cases import CASES, SIZES, smoothed


def prepared(runner: str, name: str, size: str, dtype: str, layout: str, passes: str) -> Callable[[], Any]:
    """A function that runs one case forward and backward, or forward alone under `no_grad`."""
    xp: Any = import_module("torch" if runner == "torch" else "gradmaker")
    case, sizes, rng = CASES[name], SIZES[size], np.random.default_rng(0)
    rows, columns, batch, side, channels, width = sizes.values()
    source = case.theirs if runner == "torch" and case.theirs else case.ours
    used = set(re.findall(r"\w+", source))
    shapes = {"x": (rows, columns), "y": (rows, columns), "v": (columns,), "square": (width, width)}
    shapes |= {"image": (batch, channels, side, side), "sequence": (batch, side, width), "series": (rows,)}
    names = {"xp": xp, "F": xp.nn.functional, "ids": xp.tensor(rng.integers(min(rows, columns), size=rows))}
    names |= {"np": np, "smoothed": smoothed, "rows": rows, "path": Path(gettempdir(), "state")}
    names["mask"], leaves = xp.tensor(rng.random((rows, columns)) < 0.5), []
    for key in sorted(shapes.keys() & used):
        values = rng.uniform(-1, 1, shapes[key]) + (width * np.eye(width) if key == "square" else 0)
        if layout == "strided":  # every other element of each row
            names[key] = xp.tensor(values.repeat(2, -1)).to(getattr(xp, dtype))[..., ::2].detach()
        else:
            names[key] = xp.tensor(values).to(getattr(xp, dtype))
        leaves.append(names[key].requires_grad_())
    if case.layer:
        names["layer"] = eval(case.layer, vars(xp.nn) | sizes).to(getattr(xp, dtype))
        leaves += names["layer"].parameters()
    if "path" in used:
        xp.save(names["layer"].state_dict(), names["path"])
    function = eval(f"lambda: {source}", names)
    seed = xp.ones_like(function().detach()) if passes == "both" else None

    def both() -> Any:
        out = function()
        return out.detach(), xp.autograd.grad(out, leaves, seed)

    call = both if passes == "both" else xp.no_grad()(function)
    return xp.jit(call) if runner == "jit" else call


def seconds(call: Callable[[], Any]) -> float:
    """The least time of a call, over at least five calls and 30 ms."""
    call()
    times, deadline = [], perf_counter() + 0.03
    while len(times) < 5 or perf_counter() < deadline:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return min(times)


def outcome(runner: str, setting: list[str]) -> float | None:
    if not {runner, *setting}.isdisjoint(CASES[setting[0]].skips):
        return None
    try:
        return seconds(prepared(runner, *setting))
    except (NotImplementedError, RuntimeError):  # PyTorch lacks some ops in bfloat16
        if runner != "torch":
            raise
        return None


if __name__ == "__main__":
    print(json.dumps([outcome(sys.argv[1], setting) for setting in json.load(sys.stdin)]))
