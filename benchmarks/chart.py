"""Draws the results of `python -m benchmarks`: `python -m benchmarks.chart RESULTS.json PICTURE`."""

import json
import sys
from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt

from benchmarks.runners import PEERS

BARS = {
    "gm.jit": (["jit"], "#1b6ec2"),
    "best of torch.compile, JAX and PyTorch": (PEERS, "#e08a1e"),
    "gradmaker eager": (["eager"], "#9cc3e8"),
}


def speeds(row: dict[str, dict[str, float]]) -> list[float]:
    """How many times as fast as eager PyTorch each bar's fastest runner is."""
    times = {runner: outcome["step"] for runner, outcome in row.items() if "step" in outcome}
    return [
        times["torch"] / min(times[name] for name in names if name in times) for names, _ in BARS.values()
    ]


def main(results: str, picture: str) -> None:
    rows = {
        name: speeds(row)
        for name, row in json.loads(Path(results).read_text())["results"]["standard"].items()
    }
    rows["geometric mean"] = list(map(geometric_mean, zip(*rows.values())))
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 10}
    figure, axes = plt.subplots(figsize=(9, 3.6), layout="constrained")
    for i, (label, (_, colour)) in enumerate(BARS.items()):
        heights = [row[i] for row in rows.values()]
        bars = axes.bar(
            [x + 0.29 * (i - 1) for x in range(len(rows))], heights, 0.28, color=colour, label=label
        )
        axes.bar_label(bars, [f"{x:.{1 if x < 9.95 else 0}f}" for x in heights], fontsize=8)
    axes.axhline(1, color="#555", linewidth=0.8, zorder=0)
    axes.set_xticks(range(len(rows)), [name.replace(" ", "\n") for name in rows])
    axes.set(yscale="log", ylim=(0.5, None), ylabel="speed of a step over PyTorch eager")
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(picture, metadata={"Date": None, "Creator": None} if picture.endswith(".svg") else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
