"""Datasets, and how to take a whole batch from those that are arrays in memory."""

from __future__ import annotations

import bisect
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, Generic, Never, TypeVar

import numpy as np

from gradmaker.autograd import Tensor
from gradmaker.autograd.tracer import constant
from gradmaker.autograd.tree import flatten, unflatten
from gradmaker.devices import Array, as_device, as_dtype, is_array, transfer
from gradmaker.ops.core import concat
from gradmaker.ops.creation import asarray
from gradmaker.training.data.randomness import new_key, refuse_options, shuffled

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """Samples by index: a subclass gives `__getitem__` and `__len__`. Any object with those will do.

    >>> class Squares(gm.data.Dataset):
    ...     def __len__(self):
    ...         return 3
    ...     def __getitem__(self, i):
    ...         return i * i
    >>> [batch.tolist() for batch in gm.data.DataLoader(Squares(), batch_size=2)]
    [[0, 1], [4]]
    """

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} needs a __getitem__ method")

    def __add__(self, other: Dataset[T_co]) -> ConcatDataset[T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Generic[T_co]):
    """Samples that come one after another: a subclass gives `__iter__`, which may never end.

    >>> class Countdown(gm.data.IterableDataset):
    ...     def __iter__(self):
    ...         yield from (3, 2, 1)
    >>> [batch.tolist() for batch in gm.data.DataLoader(Countdown(), batch_size=2)]
    [[3, 2], [1]]
    """

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} needs an __iter__ method")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """The rows of tensors or NumPy arrays of one length. Arrays are not copied, so they may be memory-mapped.

    >>> x, y = gm.data.TensorDataset(gm.ones((3, 2)), np.arange(3))[2]
    >>> x.tolist(), y.item()
    ([1.0, 1.0], 2)
    """

    def __init__(self, *tensors: Tensor | Array) -> None:
        for x in tensors:
            if not isinstance(x, Tensor) and not is_array(x):
                raise TypeError(
                    f"TensorDataset(x, y) takes tensors or arrays, not a {type(x).__name__}; use gm.tensor"
                )
            as_dtype(x.dtype)
        shapes = [x.shape for x in tensors]
        if len({shape[:1] for shape in shapes}) != 1 or () in shapes:
            raise ValueError(f"TensorDataset needs tensors with the same first axis, got shapes {shapes}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(asarray(x[index]) for x in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[T_co]):
    """The samples of a dataset at these indices.

    >>> list(gm.data.Subset("abcd", [3, 0]))
    ['d', 'a']
    """

    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int] | Tensor | Array) -> None:
        _check_indexed(dataset, "Subset")
        self.dataset = dataset
        self.indices = indices.tolist() if hasattr(indices, "tolist") else indices
        if len(self.indices) and isinstance(self.indices[0], bool):
            raise TypeError("Subset takes indices, not a mask; use np.flatnonzero(mask)")

    def __getitem__(self, index: Any) -> T_co:
        if isinstance(index, list):
            return self.dataset[[self.indices[i] for i in index]]
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[T_co]):
    """Several datasets, one after another.

    >>> list(gm.data.ConcatDataset(["ab", "c"]))
    ['a', 'b', 'c']
    """

    def __init__(self, datasets: Iterable[Dataset[T_co]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets:
            raise ValueError("ConcatDataset needs at least one dataset")
        for dataset in self.datasets:
            _check_indexed(dataset, "ConcatDataset")
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def _locate(self, index: Any) -> tuple[int, int]:
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"index {index} is outside a dataset of {len(self)} samples")
        index %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        return part, index - (self.cumulative_sizes[part - 1] if part else 0)

    def __getitem__(self, index: Any) -> T_co:
        part, index = self._locate(index)
        sample: T_co = self.datasets[part][index]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def is_stream(dataset: Any) -> bool:
    """Whether samples come from iterating, and not by index. PyTorch's IterableDataset counts."""
    named = any(base.__name__ == "IterableDataset" for base in type(dataset).__mro__)
    return named or (isinstance(dataset, Iterable) and not hasattr(dataset, "__getitem__"))


def _check_indexed(dataset: Any, user: str) -> None:
    if is_stream(dataset) or not hasattr(dataset, "__getitem__"):
        raise TypeError(f"{user} needs samples by index, which a {type(dataset).__name__} does not give")


def random_split(
    dataset: Dataset[T_co], lengths: Sequence[float], *, seed: int | None = None, **unknown: Never
) -> list[Subset[T_co]]:
    """Deal the samples into subsets of these lengths, or of these fractions of the whole.

    Without `seed`, the split follows `gm.random`, and every rank must call this, to get that of rank 0.

    >>> [len(part) for part in gm.data.random_split(range(11), [0.8, 0.2])]
    [9, 2]
    """
    refuse_options("random_split", unknown)
    _check_indexed(dataset, "random_split")
    total = len(dataset)  # type: ignore[arg-type]
    sizes = list(map(math.floor, lengths))
    if min(lengths, default=-1) >= 0 and math.isclose(sum(lengths), 1):
        sizes = [math.floor(total * fraction) for fraction in lengths]
        for i in range(total - sum(sizes)):
            sizes[i % len(sizes)] += 1
    elif min(lengths, default=-1) < 0 or sizes != list(lengths) or sum(sizes) != total:
        raise ValueError(f"lengths must add up to the dataset's {total}, or fractions to 1; got {lengths}")
    order = shuffled(total, new_key(seed, "split", shared=True))
    return [Subset(dataset, order[start:end]) for start, end in pairwise([0, *accumulate(sizes)])]


def _reads_as(dataset: Any, kind: type[Any]) -> bool:
    """Whether it is a `kind` whose subclass, if any, has left the reading of samples alone."""
    same = getattr(type(dataset), "__getitem__", None) is kind.__getitem__
    return same and not hasattr(dataset, "__getitems__")


def samples_at(dataset: Any, indices: list[Any]) -> list[Any]:
    """The samples at these indices, in one call if the dataset has `__getitems__`."""
    if _reads_as(dataset, Subset):
        return samples_at(dataset.dataset, [dataset.indices[i] for i in indices])
    samples: list[Any] = (
        dataset.__getitems__(indices) if hasattr(dataset, "__getitems__") else [dataset[i] for i in indices]
    )
    return samples


def is_in_memory(dataset: Any) -> bool:
    """Whether `gather` can make its batches, so that no code of the user's reads a sample."""
    if _reads_as(dataset, Subset):
        return is_in_memory(dataset.dataset)
    if _reads_as(dataset, ConcatDataset):
        return all(map(is_in_memory, dataset.datasets))
    is_numeric = type(dataset) in (np.ndarray, np.memmap) and dataset.dtype.kind not in "OSU"
    return is_numeric or _reads_as(dataset, Tensor) or _reads_as(dataset, TensorDataset)


def gather(dataset: Any, indices: list[int]) -> Any:
    """The collated batch of a dataset in memory, by one gather for each array."""
    if isinstance(dataset, Subset):
        return gather(dataset.dataset, [dataset.indices[i] for i in indices])
    if isinstance(dataset, ConcatDataset):
        parts, within = np.array(list(map(dataset._locate, indices))).T
        batches = [
            flatten(gather(dataset.datasets[p], within[parts == p].tolist())) for p in np.unique(parts)
        ]
        if len({structure for _, structure in batches}) > 1:
            raise ValueError("the parts of this ConcatDataset have different numbers of tensors")
        back = np.argsort(np.argsort(parts, kind="stable"))
        return unflatten(batches[0][1], (concat(x)[back] for x in zip(*(leaves for leaves, _ in batches))))
    rows = np.array(indices)
    if rows.dtype.kind not in "iu":
        raise TypeError(f"the rows of a tensor are chosen by integers, and the indices are {rows.dtype}")
    if isinstance(dataset, TensorDataset):
        return tuple([_rows(x, rows) for x in dataset.tensors])
    return _rows(dataset, rows)


def _rows(x: Any, rows: Array) -> Tensor:
    taken = x[rows]
    if type(taken) is np.ndarray and taken.dtype.isnative and taken.flags.c_contiguous:  # a copy already
        taken = constant(transfer(taken.view(as_dtype(taken.dtype)), as_device(None)))
    return asarray(taken)
