"""`gm.nn.utils.rnn`: batches of sequences of different lengths."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from gradmaker.autograd import Tensor
from gradmaker.devices import dtypes
from gradmaker.ops.checks import require
from gradmaker.ops.creation import asarray, positions
from gradmaker.ops.families import filled
from gradmaker.ops.logic import where
from gradmaker.ops.movement import concat, stack, swapaxes

__all__ = ["PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence"]

sys.modules["gradmaker.nn.utils.rnn"] = sys.modules[__name__]  # as `os.path` is, so that it can be imported


class PackedSequence(NamedTuple):
    """Sequences as a padded tensor `(time, batch, ...)` and their lengths, so that no shape depends on those.

    >>> gm.nn.utils.rnn.pack_sequence([gm.ones(2), gm.ones(1)]).padded.tolist()
    [[1.0, 1.0], [1.0, 0.0]]
    """

    padded: Tensor
    lengths: Tensor

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a PackedSequence has no {name} here, only padded and lengths. Use pad_packed_sequence, "
            "or packed._replace(padded=f(packed.padded))"
        )

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """The sequences on another device, or in another dtype."""
        padded = self.padded.to(*args, **kwargs)
        return PackedSequence(padded, self.lengths.to(padded.device))

    def is_active(self) -> Tensor:
        """Whether each position is within its sequence, shaped to broadcast against `padded`."""
        within = positions(len(self.padded), self.padded, 1) < self.lengths
        return within.reshape(within.shape + (1,) * (self.padded.ndim - 2))


def _with_length(x: Tensor, length: int, value: float, left: bool = False) -> Tensor:
    if len(x) >= length:
        return x[:length]
    padding = filled((length - len(x), *x.shape[1:]), value, x)
    return concat([padding, x] if left else [x, padding])


def pad_sequence(
    sequences: Sequence[Any],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences `(time, ...)`, each padded to the length of the longest.

    >>> gm.nn.utils.rnn.pad_sequence([gm.tensor([1, 2]), gm.tensor([3])], batch_first=True).tolist()
    [[1, 2], [3, 0]]
    """
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side must be 'left' or 'right', got {padding_side!r}")
    tensors = list(map(asarray, sequences))
    if len({x.shape[1:] for x in tensors}) != 1 or not all(x.ndim for x in tensors):
        raise ValueError(
            "pad_sequence needs one sequence or more, which differ only in their first axis; "
            f"got shapes {[x.shape for x in tensors][:8]}"
        )
    length = max(map(len, tensors))
    padded = [_with_length(x, length, padding_value, padding_side == "left") for x in tensors]
    return stack(padded, axis=0 if batch_first else 1)


def pack_padded_sequence(
    input: Any, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Mark where each sequence ends, so that a recurrent layer stops there. They may come in any order.

    With `lengths` as a tensor, other lengths cost `gm.jit` no new trace.

    >>> gm.nn.utils.rnn.pack_padded_sequence(gm.ones((2, 2)), [1, 2]).padded.tolist()
    [[1.0, 1.0], [0.0, 1.0]]
    """
    x = asarray(input)
    lengths = asarray(lengths, device=x.device)
    if x.ndim < 2 or lengths.shape != (x.shape[0 if batch_first else 1],):
        raise ValueError(
            f"pack_padded_sequence needs one length for each sequence; got lengths of shape {lengths.shape} "
            f"for an input of shape {x.shape}, with batch_first={batch_first}"
        )
    if lengths.dtype not in dtypes.INTEGERS:
        raise TypeError(f"lengths must be integers, not {lengths.dtype}; use lengths.astype(gm.int64)")
    x, lengths = swapaxes(x, 0, 1) if batch_first else x, lengths.astype(dtypes.int64)
    require((lengths > 0) & (lengths <= len(x)), message=f"each length must be from 1 to {len(x)}")
    # Cleared, because a NaN in the padding would reach a weight's gradient through the matrix product.
    return PackedSequence(where(PackedSequence(x, lengths).is_active(), x, filled((), 0, x)), lengths)


def pack_sequence(sequences: Sequence[Any], enforce_sorted: bool = True) -> PackedSequence:
    """`pad_sequence`, then `pack_padded_sequence`.

    >>> gm.nn.utils.rnn.pack_sequence([gm.ones(2), gm.ones(3)]).lengths.tolist()
    [2, 3]
    """
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences])


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The sequences padded to the longest, and their lengths. Under `gm.jit`, give the `total_length`.

    >>> rnn = gm.nn.utils.rnn
    >>> rnn.pad_packed_sequence(rnn.pack_sequence([gm.ones(1)]), True, -1, total_length=2)[0].tolist()
    [[1.0, -1.0]]
    """
    if not isinstance(sequence, PackedSequence):
        raise TypeError(f"pad_packed_sequence takes a PackedSequence, not {type(sequence).__name__}")
    x, lengths = sequence
    if total_length is None:
        total_length = int(
            lengths._values("pad_packed_sequence, unless it is given total_length=,").max(initial=0)
        )
    elif total_length < len(x):
        require(lengths <= total_length, message=f"a sequence is longer than total_length={total_length}")
    x = _with_length(
        where(sequence.is_active(), x, filled((), padding_value, x)), total_length, padding_value
    )
    return swapaxes(x, 0, 1) if batch_first else x, lengths
