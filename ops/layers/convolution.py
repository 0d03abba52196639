"""Convolutions: three ops with the same attributes, each of which has the other two as its gradients."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gradmaker.autograd import Op, Tensor
from gradmaker.ops.batching import all_mapped, batch_size
from gradmaker.ops.contraction import contract
from gradmaker.ops.families import COMPILE_FROM, Shape, layer, operand
from gradmaker.ops.layers import winograd
from gradmaker.ops.layers.common import per_channel
from gradmaker.ops.movement import Axes, assemble, flip, get_slice, moveaxis, reshape_op
from gradmaker.ops.reducers import sum_op
from gradmaker.ops.scripts import scripted
from gradmaker.ops.sliding import (
    LANES,
    Margins,
    axis_names,
    channels_last,
    even_margins,
    for_each_rank,
    images,
    padded_shape,
    per_axis,
    row_major,
    window_counts,
    windows,
    with_margins,
)


def _grouped(x: Tensor, axis: int, groups: int) -> Tensor:
    return x.reshape((*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _joined(x: Tensor, axis: int) -> Tensor:
    """`x` with an axis and the next as one."""
    return reshape_op(x, shape=(*x.shape[:axis], math.prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]))


def _labels(rank: int) -> tuple[str, str, str]:
    """Labels for the windows, for the places in one, and for the places in one stride.

    The other labels are n for the batch, g for the group, and c and m for a filter's channels in and out.
    """
    return "DHW"[-rank:], "dhw"[-rank:], "pqr"[-rank:]


def transposed_shape(counts: Shape, size: Shape, stride: Shape, padding: Margins, dilation: Shape) -> Shape:
    """The lengths that so many windows cover, without the margins."""
    spans = zip(counts, size, stride, padding, dilation)
    return tuple((m - 1) * s + d * (k - 1) + 1 - a - b for m, k, s, (a, b), d in spans)


def _tight(lengths: Shape, size: Shape, stride: Shape, padding: Margins, dilation: Shape) -> Margins:
    """Margins that end where the last window does, so that any two of the three shapes give the third."""
    counts = window_counts(padded_shape(lengths, padding), size, stride, dilation)
    covered = transposed_shape(counts, size, stride, padding, dilation)
    return tuple((a, b + m - n) for (a, b), m, n in zip(padding, covered, lengths))


def _stored_for(x: Tensor, channels: int, groups: int) -> Tensor:
    """`x`, laid out for a result whose `channels` are too few in each group to fill vectors, if they are."""
    if 2 * channels < LANES <= x.shape[-1] and x.size >= 1 << 12:
        return row_major(x)
    return channels_last(x, x.ndim - 2) if channels == groups else x


def _with_bias(out: Tensor, bias: Tensor | None) -> Tensor:
    return out if bias is None else out + per_channel(bias, out)


def _bias_grad(grad: Tensor) -> Tensor:
    return sum_op(grad, axis=(0, *range(2, grad.ndim)), keepdims=False)


@scripted(layer, COMPILE_FROM // 4)
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    stride: Shape,
    padding: Margins,
    dilation: Shape,
    groups: int,
    masked: bool = False,
) -> Tensor:
    """Each window of `x` (batch, channels, positions) times each filter of `weight`, summed.

    If `masked`, a weight of 0 hides its element exactly, and not only up to rounding.
    """
    (at, within, _), size = _labels(len(stride)), weight.shape[2:]
    if not masked and winograd.pays(x, weight.shape[0], size, padding, *stride, *dilation, groups):
        return _with_bias(winograd.convolve(x, weight, padding, transposed=False), bias)
    x = _stored_for(x, weight.shape[0], groups)
    padded = with_margins(x, _tight(x.shape[2:], size, stride, padding, dilation))
    seen = windows(padded, size=size, stride=stride, dilation=dilation)
    # Channels come last in memory, because they fill vectors whatever the size of the image.
    out = contract(
        _grouped(seen, 1, groups), _grouped(weight, 0, groups), spec=f"ngc{at}{within},gmc{within}->n{at}gm"
    )
    return _with_bias(moveaxis(_joined(out, out.ndim - 2), -1, 1), bias)


@convolve.grad_maker_with(x="weight x_shape weight_shape", weight="x x_shape weight_shape", bias="")
def convolve_grad(
    grad: Tensor, x: Tensor, weight: Tensor, x_shape: Shape, weight_shape: Shape, **attrs: Any
) -> Any:
    def tight() -> dict[str, Any]:
        geometry = attrs["stride"], attrs["padding"], attrs["dilation"]
        return attrs | {"padding": _tight(x_shape[2:], weight_shape[2:], *geometry)}

    return (
        lambda: convolve_transposed(grad, weight, None, **tight()),
        lambda: correlate_channels(x, grad, **tight()),
        lambda: _bias_grad(grad),
    )


class _Phase(NamedTuple):
    """Neighbouring places in each stride of a transposed convolution, which all read the same inputs."""

    places: slice
    taps: slice  # of a filter, from the first that the first place uses to the last that the last does
    depth: int  # how many taps, and so inputs, each place uses
    start: int  # the first of those inputs, for the first stride


def _phases(size: int, stride: int, before: int, dilation: int) -> Iterator[_Phase]:
    """The phases along one axis. Places that no tap reaches are in none."""
    taps: dict[int, list[int]] = {}
    for tap in range(size):
        taps.setdefault((tap * dilation - before) % stride, []).append(tap)

    def reading(place: int) -> tuple[int, int, int]:
        used = taps[place]
        return len(used), (place + before - used[-1] * dilation) // stride, used[0] - place

    for (count, start, _), run in itertools.groupby(sorted(taps), reading):
        places = list(run)
        first, last = places[0], places[-1]
        yield _Phase(slice(first, last + 1), slice(taps[first][0], taps[last][-1] + 1), count, start)


@scripted(layer, COMPILE_FROM // 4)
def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    stride: Shape,
    padding: Margins,
    dilation: Shape,
    groups: int,
    masked: bool = False,
) -> Tensor:
    """The transpose of `convolve`: each element of `x` spreads its filters over a window of the result.

    It is one dense convolution for each phase, so nothing is added twice or multiplied by inserted zeros.
    """
    rank, lengths, size = len(stride), x.shape[2:], weight.shape[2:]
    at, within, place = _labels(rank)
    margins = tuple((k - 1 - a, k - 1 - b) for k, (a, b) in zip(size, padding))
    if not masked and winograd.pays(x, weight.shape[1], size, margins, *stride, *dilation, groups):
        return _with_bias(winograd.convolve(x, weight, margins, transposed=True), bias)
    shape = transposed_shape(lengths, size, stride, padding, dilation)
    # A lone window has no stride. With one as long as itself, it is a plain product.
    stride = tuple(s if m > 1 else n for s, m, n in zip(stride, lengths, shape))
    strides = [-(-n // s) for n, s in zip(shape, stride)]  # the last of which may be cut short
    tap_step, input_step = zip(
        *[(s // math.gcd(s, d), d // math.gcd(s, d)) for s, d in zip(stride, dilation)]
    )
    by_axis = [list(_phases(k, s, a, d)) for k, s, (a, _), d in zip(size, stride, padding, dilation)]
    starts = [min(phase.start for phase in phases) for phases in by_axis]
    ends = [
        max(phase.start + (phase.depth - 1) * step for phase in phases) + m
        for phases, step, m in zip(by_axis, input_step, strides)
    ]
    x = _stored_for(x, weight.shape[1] * groups, groups)
    padded = with_margins(x, tuple((-a, b - n) for a, b, n in zip(starts, ends, lengths)))
    ones, pieces, keys = (1,) * rank, [], []
    interleaved = "".join(map("".join, zip(at, place)))
    for phases in itertools.product(*by_axis):
        places, taps, counts, firsts = zip(*phases)
        seen = windows(padded, size=counts, stride=ones, dilation=input_step)
        key = [slice(first - start, first - start + m) for first, start, m in zip(firsts, starts, strides)]
        seen = get_slice(seen, key=(slice(None), slice(None), *key))
        widths = tuple(run.stop - run.start for run in places)
        filters = windows(get_slice(weight, key=(..., *taps)), size=widths, stride=tap_step, dilation=ones)
        filters = _grouped(flip(filters, range(2, 2 + rank)), 0, groups)
        spec = f"ngm{at}{within},gmc{within}{place}->n{interleaved}gc"
        pieces.append(contract(_grouped(seen, 1, groups), filters, spec=spec))
        keys.append((slice(None), *(item for run in places for item in (slice(None), run))))
    blocks = (x.shape[0], *itertools.chain(*zip(strides, stride)), groups, weight.shape[1])
    whole = [m * s for m, s in zip(strides, stride)]
    out = assemble(*pieces, shape=blocks, keys=tuple(keys))
    out = moveaxis(out.reshape((x.shape[0], *whole, groups * weight.shape[1])), -1, 1)
    return _with_bias(with_margins(out, tuple((0, n - m) for n, m in zip(shape, whole))), bias)


@convolve_transposed.grad_maker_with(x="weight", weight="x", bias="")
def convolve_transposed_grad(grad: Tensor, x: Tensor, weight: Tensor, **attrs: Any) -> Any:
    return (
        lambda: convolve(grad, weight, None, **attrs),
        lambda: correlate_channels(grad, x, **attrs),
        lambda: _bias_grad(grad),
    )


@scripted(layer, COMPILE_FROM // 4)
def correlate_channels(
    x: Tensor,
    y: Tensor,
    *,
    stride: Shape,
    padding: Margins,
    dilation: Shape,
    groups: int,
    masked: bool = False,
) -> Tensor:
    """The gradient of the filters of `convolve`, if that of its result is `y`."""
    size = window_counts(padded_shape(x.shape[2:], padding), y.shape[2:], dilation, stride)
    if not masked and winograd.pays(x, y.shape[1], size, padding, *stride, *dilation, groups):
        return winograd.correlate_channels(x, y, padding)
    if y.shape[1] == groups:
        x, y = channels_last(x, len(stride)), channels_last(y, len(stride))
    (at, within, _), padded = _labels(len(stride)), with_margins(x, padding)
    seen = _grouped(windows(padded, size=size, stride=stride, dilation=dilation), 1, groups)
    made = contract(seen, _grouped(y, 1, groups), spec=f"ngc{at}{within},ngm{at}->g{within}cm")
    return _joined(moveaxis(made, (-1, -2), (1, 2)), 0)


@correlate_channels.grad_maker_with(x="y", y="x")
def correlate_channels_grad(grad: Tensor, x: Tensor, y: Tensor, **attrs: Any) -> Any:
    return lambda: convolve_transposed(y, grad, None, **attrs), lambda: convolve(x, grad, None, **attrs)


def _side_by_side(x: Tensor) -> Tensor:
    """Examples of shape (batch, channels, positions), as one batch with the channels of them all."""
    return _joined(moveaxis(x, 0, 1), 1)


@convolve.batch_rule
@convolve_transposed.batch_rule
def convolve_batch(op: Op, mapped: Sequence[bool], *operands: Any, groups: int, **attrs: Any) -> Any:
    """Examples that share their filters make a larger batch. With filters of their own, more groups."""
    size = batch_size(mapped, operands)
    if size == 0:
        return NotImplemented
    if not any(mapped[1:]):
        return _grouped(op(_joined(operands[0], 0), *operands[1:], groups=groups, **attrs), 0, size)
    x, weight, bias = all_mapped(mapped, operands)
    bias = None if bias is None else _joined(bias, 0)
    out = op(_side_by_side(x), _joined(weight, 0), bias, groups=size * groups, **attrs)
    return moveaxis(_grouped(out, 1, size), 1, 0)


@correlate_channels.batch_rule
def correlate_channels_batch(
    op: Op, mapped: Sequence[bool], *operands: Any, groups: int, **attrs: Any
) -> Any:
    size = batch_size(mapped, operands)
    if size == 0:
        return NotImplemented
    return _grouped(
        op(*map(_side_by_side, all_mapped(mapped, operands)), groups=size * groups, **attrs), 0, size
    )


def margins_of(padding: Axes | str, size: Shape, stride: Shape, dilation: Shape) -> Margins:
    """The `padding` argument of a convolution."""
    if not isinstance(padding, str):
        return even_margins(padding, len(size))
    if padding == "same" and max(stride) == 1:
        return tuple((d * (k - 1) // 2, (d * (k - 1) + 1) // 2) for k, d in zip(size, dilation))
    if padding != "valid":
        raise ValueError(f"padding must be numbers, 'valid', or 'same' with a stride of 1; got {padding!r}")
    return ((0, 0),) * len(size)


def _channels_cure(shape: tuple[int, ...], rank: int, channels: int) -> str:
    if shape[-1] == channels:
        return f". If the channels come last, use gm.moveaxis(x, -1, {len(shape) - rank - 1})"
    if channels == 1 and len(shape) == rank + 1:
        return ". For a batch with no channel axis, pass x[:, None]"
    return f". Make the layer with in_channels={shape[-rank - 1]}"


def _operands(
    name: str, rank: int, x: Any, weight: Any, bias: Any, groups: int, transposed: bool
) -> tuple[Tensor, Tensor]:
    x, weight = images(x, rank, name), operand(weight)
    per_axis(groups, 1, "groups")
    fits = weight.ndim == rank + 2 and weight.shape[0] % groups == 0 and 0 not in weight.shape[2:]
    channels = (weight.shape[1] * groups, weight.shape[0])[:: -1 if transposed else 1] if fits else ()
    if channels[:1] != (x.shape[-rank - 1],):
        filters = "channels, out / groups" if transposed else "out, channels / groups"
        raise ValueError(
            f"{name} got an input of shape {x.shape} and a weight of shape {weight.shape} with "
            f"groups={groups}; they must be (batch, channels, {axis_names(rank)}) and "
            f"({filters}, {axis_names(rank)})" + (_channels_cure(x.shape, rank, channels[0]) if fits else "")
        )
    if bias is not None and operand(bias).shape != channels[1:]:
        raise ValueError(f"{name} needs a bias of shape {channels[1:]}, got {operand(bias).shape}")
    return x, weight


def _batched(op: Op, x: Tensor, weight: Tensor, bias: Any, **attrs: Any) -> Tensor:
    attrs["masked"] = winograd.is_masked(weight)
    if x.ndim == weight.ndim:
        return op(x, weight, bias, **attrs)
    return _joined(op(x[None], weight, bias, **attrs), 0)


def _conv(
    rank: int,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve `(batch, channels, *positions)` with filters `(out, channels / groups, *size)`.

    As in PyTorch, the filters are not mirrored, and the batch axis may be left out.

    >>> F.conv2d(gm.ones((8, 3, 6, 6)), gm.ones((5, 3, 3, 3)), stride=2, padding=1).shape
    (8, 5, 3, 3)
    """
    x, weight = _operands(f"conv{rank}d", rank, x, weight, bias, groups, transposed=False)
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    margins = margins_of(padding, weight.shape[2:], stride, dilation)
    return _batched(
        convolve, x, weight, bias, stride=stride, padding=margins, dilation=dilation, groups=groups
    )


def _conv_transpose(
    rank: int,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Axes = 1,
    padding: Axes = 0,
    output_padding: Axes = 0,
    groups: int = 1,
    dilation: Axes = 1,
) -> Tensor:
    """The transpose of a convolution, with filters `(channels, out / groups, *size)`.

    `padding` is cut off both ends of the result, and `output_padding` is given back to the far one.

    >>> F.conv_transpose1d([[1.0, 2.0]], [[[1.0, 10.0, 100.0]]], stride=2).tolist()
    [[1.0, 10.0, 102.0, 20.0, 200.0]]
    """
    name = f"conv_transpose{rank}d"
    x, weight = _operands(name, rank, x, weight, bias, groups, transposed=True)
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    extra = per_axis(output_padding, rank, "output_padding", least=0)
    if any(n >= max(s, d) for n, s, d in zip(extra, stride, dilation)):
        raise ValueError(f"{name} needs output_padding {extra} below stride {stride} or dilation {dilation}")
    margins = tuple((a, b - n) for (a, b), n in zip(even_margins(padding, rank), extra))
    shape = transposed_shape(x.shape[-rank:], weight.shape[2:], stride, margins, dilation)
    if min(shape) < 1:
        raise ValueError(f"{name} of shape {x.shape} would have {shape} positions; use less padding")
    attrs = {"stride": stride, "padding": margins, "dilation": dilation, "groups": groups}
    return _batched(convolve_transposed, x, weight, bias, **attrs)


conv1d, conv2d, conv3d = for_each_rank(_conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = for_each_rank(_conv_transpose)
