"""What batching adds to a compiled step, and what a checkpoint costs: `python -m benchmarks.data`."""

import os
import tempfile
import timeit
from collections.abc import Callable
from itertools import chain, repeat
from time import perf_counter
from typing import Any

import numpy as np

import gradmaker as gm
from benchmarks.runners import trainer

SAMPLES = 60_000


def quick_seconds(calls: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """The tenth percentile of each call's times. They take turns, so that a busy machine slows all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start = perf_counter()
            call()
            times[name].append(perf_counter() - start)
    return {name: sorted(seconds)[rounds // 10] for name, seconds in times.items()}


def batching() -> None:
    train = trainer("mlp_wide", "jit")
    arrays = [np.resize(x.numpy(), (SAMPLES, *x.shape[1:])) for x in train.batch]

    def steps(batches: Any) -> Callable[[], Any]:
        return lambda: train.step(*next(batches)).item()

    def loaded(columns: Any, **options: Any) -> Any:
        data, size = gm.data.TensorDataset(*columns), len(train.batch[0])
        return chain.from_iterable(repeat(gm.data.DataLoader(data, size, True, drop_last=True, **options)))

    calls = {
        "one batch, reused": steps(repeat(train.batch)),
        "shuffled arrays": steps(loaded(arrays)),
        "shuffled tensors": steps(loaded(map(gm.tensor, arrays))),
        "shuffled arrays, one worker": steps(loaded(arrays, num_workers=1)),
    }
    times = quick_seconds(calls, 500)
    for name, seconds in times.items():
        print(f"{name}: {seconds * 1e3:.3f} ms a step, {seconds / times['one batch, reused'] - 1:+.1%}")
    batches, count = loaded(arrays), SAMPLES // len(train.batch[0])
    seconds = min(timeit.repeat(batches.__next__, number=count, repeat=9)) / count
    print(f"the loader alone, with each epoch's shuffle: {seconds * 1e6:.0f} microseconds a batch")


def checkpoints(path: str) -> None:
    import safetensors.torch
    import torch

    rng = np.random.default_rng(0)
    ours = {f"layer{i}.weight": gm.tensor(rng.random((1000, 1000), "float32")) for i in range(75)}
    theirs = {name: torch.from_numpy(x.numpy()) for name, x in ours.items()}

    def synced(save: Callable[[Any, str], None], path: str) -> None:
        save(theirs, path)
        with open(path, "r+b") as file:
            os.fsync(file.fileno())

    calls = {
        "gm.save": lambda: gm.save(ours, path),
        "safetensors save_file, then fsync": lambda: synced(safetensors.torch.save_file, path + ".theirs"),
        "torch.save, then fsync": lambda: synced(torch.save, path + ".pt"),
        "gm.load": lambda: gm.load(path),
        # load_file only maps the file, and reads it when a tensor is used.
        "safetensors load_file, then clone": lambda: [
            x.clone() for x in safetensors.torch.load_file(path + ".theirs").values()
        ],
        "torch.load": lambda: torch.load(path + ".pt"),
    }
    for name, seconds in quick_seconds(calls, 9).items():
        print(f"{name}: {seconds:.2f} s for 300 MB")


if __name__ == "__main__":
    batching()
    with tempfile.TemporaryDirectory() as folder:
        checkpoints(os.path.join(folder, "model"))
