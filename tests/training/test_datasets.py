"""Datasets, collation, and the one gather that stands in for both."""

import collections

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.autograd.tree import map_tree
from gradmaker.data import ConcatDataset, DataLoader, Subset, TensorDataset, default_collate, random_split

X, Y = np.arange(24, dtype="float32").reshape(12, 2), np.arange(12, dtype="uint8")
BOTH = TensorDataset(gm.tensor(X), Y)
IN_MEMORY = {
    "tensors and arrays": BOTH,
    "other layouts": TensorDataset(np.asfortranarray(X), X.astype(">f8"), X.astype(gm.bfloat16)),
    "a tensor": gm.tensor(X),
    "an array": Y,
    "subsets": Subset(Subset(BOTH, gm.arange(11, 0, -1)), [0, 3, -1, 3, 5, 6]),
    "joined": ConcatDataset([Subset(BOTH, range(3)), Subset(BOTH, []), BOTH + TensorDataset(-X, Y)]),
}


def described(batch):
    return map_tree(lambda x: (x.dtype, x.tolist()) if isinstance(x, gm.Tensor) else x, batch)


@pytest.mark.parametrize("name", IN_MEMORY)
def test_a_gather_gives_what_collating_samples_gives(name, monkeypatch):
    def batches(**options):
        return described(list(DataLoader(IN_MEMORY[name], 5, shuffle=True, seed=0, **options)))

    collated = batches(collate_fn=lambda samples: default_collate(samples))
    for kind in (TensorDataset, Subset, ConcatDataset):
        monkeypatch.setattr(kind, "__getitem__", lambda *_: pytest.fail("it read one sample"))
    assert batches() == collated


def test_a_subclass_that_reads_samples_its_own_way_is_not_bypassed():
    class Doubled(TensorDataset):
        def __getitem__(self, i):
            return 2 * super().__getitem__(i)[0]

    class Negated(Subset):
        def __getitem__(self, i):
            return -super().__getitem__(i)

    doubled, plain = Doubled(np.arange(2)), np.arange(2)
    cases = [doubled, Subset(doubled, [0, 1]), ConcatDataset([doubled]), Negated(plain * -2, [0, 1])]
    assert [next(iter(DataLoader(dataset, 2))).tolist() for dataset in cases] == [[0, 2]] * 4


def test_getitems_reads_a_batch_at_once():
    class Table(list):
        def __getitems__(self, indices):
            return [10 * self[i] + len(indices) for i in indices]

    assert [x.tolist() for x in DataLoader(Subset(Table([1, 2, 3]), [2, 1, 0]), 2)] == [[32, 22], [11]]


def test_a_batch_shares_nothing_with_its_dataset(tmp_path):
    np.save(tmp_path / "x.npy", X)
    for source in (X.copy(), np.load(tmp_path / "x.npy", mmap_mode="r+")):
        (batch,) = next(iter(DataLoader(TensorDataset(source), 2)))
        source[0] = batch[1] = -1
        assert batch[0].tolist() == [0, 1] and source[1].tolist() == [2, 3]


@pytest.mark.parametrize("workers", [0, 2])
def test_gradients_reach_the_dataset_unless_the_loop_is_under_no_grad(workers):
    x = gm.ones(3, requires_grad=True)
    loader = DataLoader(TensorDataset(x), 2, sampler=[0, 0, 2], num_workers=workers)
    sum(batch.sum() for (batch,) in loader).backward()
    with gm.no_grad():
        assert not any(batch.requires_grad for (batch,) in loader)
    assert x.grad.tolist() == [2, 0, 1]


def test_collation_keeps_the_nesting():
    Pair = collections.namedtuple("Pair", "a b")
    samples = [{"p": Pair(i, [0.5, i > 0]), "t": (np.float64(i), gm.ones(1), str(i))} for i in range(2)]
    batch = default_collate(samples)
    assert type(batch["p"]) is Pair
    assert described(batch) == {
        "p": ((gm.int64, [0, 1]), [(gm.float32, [0.5, 0.5]), (gm.bool, [False, True])]),
        "t": ((gm.float64, [0, 1]), (gm.float32, [[1], [1]]), ["0", "1"]),
    }
    assert default_collate([1, 2.5]).tolist() == [1, 2.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: default_collate([{"x": X}, {"x": X[1:]}]), r"sample\['x'\] has shape \(12, 2\).*\(11, 2\)"),
        (lambda: default_collate([{"x": 1}, {"x": 1, "y": 2}]), "keys"),
        (lambda: default_collate([[1], [1, 2]]), "length 1.*length 2.*pads"),
        (lambda: default_collate([(1, None)]), r"sample\[1\], which is a NoneType"),
        (lambda: TensorDataset(X, Y[1:]), r"\(12, 2\), \(11,\)"),
        (lambda: TensorDataset([1, 2]), "use gm.tensor"),
        (lambda: Subset(BOTH, Y > 3), "not a mask"),
        (lambda: ConcatDataset([iter(X)]), "by index"),
        (lambda: (BOTH + BOTH)[24], "outside a dataset of 24"),
        (lambda: list(DataLoader(BOTH, sampler=[True])), "integers"),
        (lambda: random_split(BOTH, [5, 5]), "add up to the dataset's 12"),
        (lambda: random_split(BOTH, [13, -1]), "add up"),
        (lambda: random_split(BOTH, [6, 6], generator=0), "seed="),
    ],
)
def test_errors(call, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        call()


def test_random_split_deals_each_sample_once():
    def split(lengths, **options):
        return [list(part) for part in random_split(range(11), lengths, **options)]

    gm.random.seed(0)
    first, second = split([0.5, 0.25, 0.25]), split([6, 3, 2])
    assert list(map(len, first)) == [6, 3, 2] and sorted(np.concatenate(first)) == list(range(11))
    gm.random.seed(0)
    assert split([6, 3, 2]) == first != second
    assert split([5, 6], seed=1) == split([5, 6], seed=1) != split([5, 6], seed=2)
