"""Datasets, and the loader that shuffles, batches, prefetches and shards them."""

import typing as _typing

from gradmaker.ops import porting as _porting
from gradmaker.training.data.collating import default_collate
from gradmaker.training.data.datasets import (
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from gradmaker.training.data.loader import DataLoader

__all__ = [
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "Subset",
    "TensorDataset",
    "default_collate",
    "random_split",
]

if not _typing.TYPE_CHECKING:
    __path__ = []  # so that `from ... import` asks the finder of `porting` for a name that is missing

    def __getattr__(name: str) -> object:
        _porting.missing_from(__name__, name)
