"""The words at the start of a workspace, through which a graph finds what differs from call to call.

A graph freezes its kernels' arguments. So an argument is a *place*: a distance into the workspace or, if
negative, the word that holds the address of one of the caller's arrays and a distance into that.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gradmaker.devices import Array

BAD_INDEX, BAD_VALUE = 0, 1
"""The words with the codes that failed checks store in the GPU's flag."""

ELSEWHERE = 2
"""0, or the address of a boolean that says whether a check has failed on another GPU."""

FIRST_SLOT = 3
"""Then comes the address of each array, and after those the bits of any numbers from the host."""

CHUNK = 256
"""The words that one launch of `set_words` takes. They travel as its argument, so no copy can lag behind."""

_BITS = 44

SOURCE = f"""\
// Without this, each thread copies a whole argument before it indexes it with a variable.
#if __CUDA_ARCH__ >= 700
#define UNCOPIED const __grid_constant__
#else
#define UNCOPIED const
#endif

template <int N> struct Words {{ i64 word[N]; }};

extern "C" __global__ void set_words(char* workspace, i64 first, UNCOPIED Words<{CHUNK}> words) {{
  ((i64*)workspace)[first + threadIdx.x] = words.word[threadIdx.x];
}}

static __device__ inline bool has_failed(char* workspace, i32* failed) {{
  const bool* elsewhere = ((bool**)workspace)[{ELSEWHERE}];
  return *failed || (elsewhere && *elsewhere);
}}

static __device__ inline char* locate(char* workspace, i64 place) {{
  if (place >= 0) return workspace + place;
  return ((char**)workspace)[~place >> {_BITS}] + (~place & {2**_BITS - 1}ll);
}}
"""


def as_words(numbers: Sequence[int], count: int) -> Array:
    """An argument of the type `Words<count>` that starts with these signed numbers."""
    argument = np.zeros(1, [("word", np.int64, (count,))])
    argument["word"][0, : len(numbers)] = numbers
    return argument


def place_in_slot(slot: int, offset: int) -> int:
    """The place `offset` bytes into one of the caller's arrays."""
    return ~((FIRST_SLOT + slot) << _BITS | offset)
