"""The loader's order, workers, position and shards."""

import gc
import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
import traceback
import weakref

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.data import DataLoader, IterableDataset


def epoch(batches):
    return [batch.tolist() for batch in batches]


class Calling:
    def __init__(self, function, length=10):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, i):
        return self.function(i)


class Shuffling(IterableDataset):
    """Serves as a stream and as a sampler."""

    def __iter__(self):
        return iter(gm.random.permutation(10))


NOISY = Calling(lambda i: i + gm.random.random())
KINDS = {
    "plain": {"dataset": range(10)},
    "shuffled": {"dataset": np.arange(10), "shuffle": True},
    "seeded": {"dataset": range(10), "shuffle": True, "seed": 1, "drop_last": True},
    "noisy": {"dataset": NOISY, "shuffle": True},
    "sampled": {"dataset": NOISY, "sampler": Shuffling()},
    "stream": {"dataset": Shuffling()},
}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": 2}, [[0, 1], [2, 3], [4]]),
        ({"batch_size": 2, "drop_last": True}, [[0, 1], [2, 3]]),
        ({"batch_size": 9, "drop_last": True}, []),
        ({"batch_size": None}, [0, 1, 2, 3, 4]),
        ({"batch_size": 2, "sampler": gm.tensor([4, 4, 0])}, [[4, 4], [0]]),
        ({"batch_sampler": [[3], np.array([0, 1])]}, [[3], [0, 1]]),
        ({"batch_size": 3, "collate_fn": sum, "pin_memory": True}, [3, 7]),
        ({"batch_sampler": [[3], [0, 1], [2]], "rank": 1, "world_size": 2, "seed": 0}, [[0, 1], [2]]),
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_and_length(options, expected, workers):
    loader = DataLoader(np.arange(5), num_workers=workers, **options)
    assert epoch(loader) == epoch(loader) == expected and len(loader) == len(iter(loader)) == len(expected)


def test_each_epoch_has_a_fresh_order_that_follows_the_seed():
    loader = DataLoader(range(20), 20, shuffle=True)
    gm.random.seed(0)
    first, second = epoch(loader), epoch(loader)
    gm.random.seed(0)
    assert epoch(loader) == first != second and sorted(first[0]) == list(range(20))
    a, b = (DataLoader(range(20), 20, shuffle=True, seed=3) for _ in range(2))
    state = gm.random.get_state()
    assert next(iter(a)).tolist() == next(iter(b)).tolist() != next(iter(a)).tolist()
    assert gm.random.get_state() == state


def test_all_orders_are_equally_likely():
    loader = DataLoader(range(3), 3, shuffle=True, seed=0, collate_fn=tuple)
    orders = [next(iter(loader)) for _ in range(1200)]
    counts = [orders.count(order) for order in itertools.permutations(range(3))]
    assert sum((count - 200) ** 2 / 200 for count in counts) < 20.5  # chi-squared, at p = 0.001


def test_batches_come_in_order_although_later_ones_finish_first():
    second_is_done = threading.Event()

    def read(i):
        assert i > 0 or second_is_done.wait(10)
        second_is_done.set()
        return i

    assert epoch(DataLoader(Calling(read, 3), num_workers=2)) == [[0], [1], [2]]


@pytest.mark.parametrize("wrap", [lambda f: f, gm.jit], ids=["eager", "jit"])
def test_draws_in_workers_do_not_depend_on_other_threads(wrap):
    noise = wrap(lambda: gm.random.normal(size=2))

    def run(workers):
        noise()
        gm.random.seed(0)
        loader = DataLoader(Calling(lambda i: noise()), 2, num_workers=workers)
        return [(batch.tolist(), gm.random.random().item()) for _ in range(2) for batch in loader]

    alone = run(1)
    assert run(4) == alone and len(np.unique([batch for batch, _ in alone])) == 40


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_arrives_in_its_turn_with_its_traceback(workers):
    def faulty(i):
        return 6 // (i - 1)

    batches = iter(DataLoader(Calling(faulty, 3), num_workers=workers))
    assert next(batches).tolist() == [-6]
    with pytest.raises(ZeroDivisionError) as raised:
        next(batches)
    assert traceback.extract_tb(raised.tb)[-1].name == "faulty" and epoch(batches) == [[6]]
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(DataLoader(Calling(lambda i: next(iter([]))), num_workers=workers))


def test_an_interrupted_batch_is_not_counted():
    def interrupted(i):
        raise KeyboardInterrupt

    loader = DataLoader(Calling(interrupted))
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    assert loader.state_dict()["batch"] == 0


@pytest.mark.parametrize("is_stream", [False, True])
def test_an_abandoned_loop_leaves_no_thread_and_no_batch(is_stream):
    made = []

    def collate(samples):
        made.append(weakref.ref(batch := gm.tensor(samples)))
        return batch

    loader = DataLoader(itertools.count() if is_stream else range(99), num_workers=2, collate_fn=collate)
    gc.disable()
    try:
        assert epoch(itertools.islice(loader, 2)) == [[0], [1]]
        for thread in threading.enumerate():
            if thread.name.startswith("gradmaker-data"):
                thread.join(10)
                assert not thread.is_alive()
        assert 2 <= len(made) <= 6 and all(ref() is None for ref in made)
    finally:
        gc.enable()


def test_a_streams_grad_mode_stays_its_own():
    class Quiet(IterableDataset):
        def __iter__(self):
            with gm.no_grad():
                yield from range(3)

    x, batches = gm.ones(1, requires_grad=True), iter(DataLoader(Quiet()))
    assert (x * next(batches)).requires_grad
    with gm.no_grad():
        del batches
        assert not (x * 2).requires_grad


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_a_loop_resumes_from_every_position(kind, workers):
    def run(loader):
        for _ in range(loader.epoch, 2):
            for batch in loader:
                yield batch.tolist(), loader.state_dict(), gm.random.get_state()
            yield "end", loader.state_dict(), gm.random.get_state()

    gm.random.seed(0)
    whole = list(run(DataLoader(batch_size=4, num_workers=workers, **KINDS[kind])))
    for i, (_, position, state) in enumerate(whole):
        loader = DataLoader(batch_size=4, num_workers=workers, **KINDS[kind])
        loader.load_state_dict(position)
        gm.random.set_state(state)
        assert list(run(loader)) == whole[i + 1 :]


def test_set_epoch_keeps_a_loaded_position_only_in_its_own_epoch():
    loader = DataLoader(range(9), 3, shuffle=True, seed=0)
    first, second = epoch(loader), epoch(loader)
    loader.set_epoch(0)
    assert next(iter(loader)).tolist() == first[0]
    position = loader.state_dict()
    for number, expected in enumerate([first[1:], second]):
        loader.load_state_dict(position)
        loader.set_epoch(number)
        assert epoch(loader) == expected


def test_a_position_in_another_order_is_refused():
    loader = DataLoader(range(8), 2, sampler=range(8))
    next(iter(loader))
    for other in (DataLoader(range(8), 4, sampler=range(8)), DataLoader(range(8), 2, sampler=range(8)[::-1])):
        other.load_state_dict(loader.state_dict())
        with pytest.raises(RuntimeError, match="order in which its position was saved"):
            iter(other)
    with pytest.raises(ValueError, match="not a DataLoader's state"):
        loader.load_state_dict({"epoch": 1})


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("ranks", [2, 3, 4, 11])
@pytest.mark.parametrize("kind", ["shuffled", "stream"])
def test_the_ranks_batches_make_up_those_of_one_process(kind, ranks, drop_last):
    options = KINDS[kind] | {"seed": 0, "drop_last": drop_last}
    whole = epoch(DataLoader(batch_size=2 * ranks, **options))
    shards = [epoch(DataLoader(batch_size=2, rank=r, world_size=ranks, **options)) for r in range(ranks)]
    for batch, *shares in zip(whole, *shards, strict=True):
        assert list(itertools.chain(*shares)) == (batch * ranks)[: max(ranks, len(batch))]
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_real_ranks_agree_although_seeded_differently(tmp_path):
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec", path=os.path.dirname(sys.executable)) or shutil.which("mpiexec")
    if mpiexec is None:
        pytest.skip("needs mpiexec")
    code = """
import json, pathlib, gradmaker as gm
rank = gm.distributed.rank()
gm.random.seed(rank)
loader = gm.data.DataLoader(gm.data.random_split(range(12), [8, 4])[0], 2, shuffle=True, num_workers=1)
seen = [batch.tolist() for _ in range(2) for batch in loader]
try:
    iter(gm.data.DataLoader(range(4), sampler=range(rank, 4, 2)))
except RuntimeError as error:
    seen.append(str(error))
pathlib.Path(str(rank)).write_text(json.dumps(seen))
"""
    subprocess.run([mpiexec, "-n", "2", sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=60)
    first, second = (json.loads((tmp_path / rank).read_text()) for rank in "01")
    gm.random.seed(0)
    alone = DataLoader(gm.data.random_split(range(12), [8, 4])[0], 4, shuffle=True)
    assert [a + b for a, b in zip(first[:4], second)] == epoch(alone) + epoch(alone)
    assert "pass world_size=1" in second[4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "at least 1"),
        ({"batch_size": 2.0}, "whole number"),
        ({"num_workers": -1}, "at least 0"),
        ({"shuffle": True, "sampler": [0]}, "leave out shuffle"),
        ({"batch_size": 2, "batch_sampler": [[0]]}, "leave out batch_size"),
        ({"dataset": Shuffling(), "shuffle": True}, "its own order"),
        ({"dataset": gm.data.Dataset()}, "__len__"),
        ({"generator": 0}, "seed="),
        ({"world_size": 2}, "pass rank="),
        ({"rank": 1}, "less than world_size"),
        ({"shuffle": True, "rank": 0, "world_size": 2}, "the same seed="),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        DataLoader(**{"dataset": range(4)} | options)


def test_a_loop_inside_jit_is_refused():
    loader = DataLoader(range(4))
    with pytest.raises(gm.TraceError, match="pass each batch in"):
        gm.jit(lambda: next(iter(loader)))()
