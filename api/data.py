"""Datasets, and the loader that shuffles, batches, prefetches and shards them."""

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

_porting.explain_missing_from(__name__)
