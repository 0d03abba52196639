"""Finding elements: where they are, where they belong, which are distinct and how many there are."""

from gradmaker.ops.searching.bisection import digitize, searchsorted
from gradmaker.ops.searching.bisection import searchsorted_op as searchsorted_op
from gradmaker.ops.searching.histograms import bincount, histogram
from gradmaker.ops.searching.places import (
    argwhere,
    count_nonzero,
    extract,
    flatnonzero,
    nonzero,
    ravel_multi_index,
    unravel_index,
)
from gradmaker.ops.searching.sets import (
    isin,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)

__all__ = [
    "argwhere",
    "bincount",
    "count_nonzero",
    "digitize",
    "extract",
    "flatnonzero",
    "histogram",
    "isin",
    "nonzero",
    "ravel_multi_index",
    "searchsorted",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unravel_index",
]
