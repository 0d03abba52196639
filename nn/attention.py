"""`MultiheadAttention`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.devices import DeviceLike, DTypeLike, dtypes
from gradmaker.nn import functional as F
from gradmaker.nn import init
from gradmaker.nn.layers import Linear
from gradmaker.nn.module import Module, Parameter
from gradmaker.ops.creation import asarray, positions, zeros
from gradmaker.ops.families import Shape, filled
from gradmaker.ops.layers.softmaxes import attention_weights
from gradmaker.ops.logic import where
from gradmaker.ops.movement import broadcast_to, concat, split, swapaxes


def _checked_mask(name: str, given: Any, like: Tensor, *shapes: Shape) -> Tensor:
    mask = asarray(given, device=None if isinstance(given, Tensor) else like.device)
    if mask.dtype not in (dtypes.bool_, *dtypes.FLOATS):
        raise TypeError(
            f"{name} must be float, or boolean and True where attention is NOT allowed, not {mask.dtype}; "
            "if 1 marks the real tokens, pass mask == 0"
        )
    if mask.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"{name} must have shape {wanted}, not {mask.shape}; see that batch_first is right")
    return mask


def _merged(masks: Sequence[Tensor], extra_keys: int) -> Tensor | None:
    """Masks that are True where they hide, as one for `attention`, which shows some more keys at the end."""
    if extra_keys:
        masks = [concat([x, filled((*x.shape[:-1], extra_keys), 0, x)], axis=-1) for x in masks]
    hiding, added = [[x for x in masks if (x.dtype == dtypes.bool_) is kind] for kind in (True, False)]
    total: Tensor | None = functools.reduce(operator.add, added) if added else None
    if not hiding:
        return total
    hidden: Tensor = functools.reduce(operator.or_, hiding)
    return ~hidden if total is None else where(hidden, -math.inf, total)


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in several heads, and projects the result.

    Gives the output and the attention weights. A boolean mask is True where a query may NOT look, unlike that
    of `F.scaled_dot_product_attention`. `is_causal` needs no mask, and applies on top of any. A query that
    may see no key has weights of zero, so its output is the bias of `out_proj`.

    >>> x, attend = gm.ones((1, 2, 8)), gm.nn.MultiheadAttention(8, 4, batch_first=True)
    >>> attend(x, x, x, key_padding_mask=gm.tensor([[False, True]]))[1].tolist()
    [[[1.0, 0.0], [1.0, 0.0]]]
    """

    in_proj_weight: Any = None
    q_proj_weight: Any = None
    k_proj_weight: Any = None
    v_proj_weight: Any = None
    bias_k: Any = None
    bias_v: Any = None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if embed_dim < 1 or num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"embed_dim={embed_dim} must be a positive multiple of num_heads={num_heads}")
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be from 0 to 1, got {dropout}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = embed_dim if kdim is None else kdim, embed_dim if vdim is None else vdim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        def blank(*shape: int) -> Parameter:
            return Parameter(zeros(shape, dtype, device))

        if self.kdim == self.vdim == embed_dim:
            self.in_proj_weight = init.xavier_uniform_(blank(3 * embed_dim, embed_dim))
        else:
            self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = [
                init.xavier_uniform_(blank(embed_dim, size)) for size in (embed_dim, self.kdim, self.vdim)
            ]
        self.in_proj_bias = blank(3 * embed_dim) if bias else None
        if add_bias_kv:
            self.bias_k, self.bias_v = [init.xavier_normal_(blank(1, 1, embed_dim)) for _ in range(2)]
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Any]:
        inputs = [asarray(x) for x in (query, key, value)]
        self._check(*inputs)
        is_batched = inputs[0].ndim == 3
        q, k, v = [
            x[None] if not is_batched else x if self.batch_first else swapaxes(x, 0, 1)
            for x in self._projected(inputs, is_one=query is key is value)
        ]
        masks = self._masks(q, k.shape[1], is_batched, key_padding_mask, attn_mask, is_causal)
        all_keys, all_values = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        mask = _merged(masks, all_keys.shape[1] - k.shape[1])
        heads = [
            swapaxes(x.reshape((*x.shape[:2], self.num_heads, self.head_dim)), 1, 2)
            for x in (q, all_keys, all_values)
        ]
        p, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            weights = attention_weights(heads[0], heads[1], mask, False, self.head_dim**-0.5)
            weights = F.dropout(weights.astype(q.dtype), p)
            mixed = weights @ heads[2]
            weights = weights.mean(axis=1) if average_attn_weights else weights
        else:
            mixed = F.scaled_dot_product_attention(heads[0], heads[1], heads[2], mask, p)
        out = self.out_proj(swapaxes(mixed, 1, 2).reshape(q.shape))
        if not is_batched:
            return out[0], None if weights is None else weights[0]
        return out if self.batch_first else swapaxes(out, 0, 1), weights

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch, sizes = 0 if self.batch_first else 1, [self.embed_dim, self.kdim, self.vdim]
        if (
            {query.ndim, key.ndim, value.ndim} not in ({2}, {3})
            or [x.shape[-1] for x in (query, key, value)] != sizes
            or key.shape[:-1] != value.shape[:-1]
            or (query.ndim == 3 and query.shape[batch] != key.shape[batch])
        ):
            form = "(batch, {}, {})" if self.batch_first else "({}, batch, {})"
            wanted = ", ".join(map(form.format, ("queries", "keys", "keys"), sizes))
            raise ValueError(
                f"MultiheadAttention with batch_first={self.batch_first} takes shapes {wanted}, with or "
                f"without the batch axis; got {query.shape}, {key.shape}, {value.shape}"
            )

    def _projected(self, inputs: Sequence[Tensor], is_one: bool) -> list[Tensor]:
        if self.in_proj_weight is None:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        elif is_one:
            return split(F.linear(inputs[0], self.in_proj_weight, self.in_proj_bias), 3, axis=-1)
        else:
            weights = split(self.in_proj_weight, 3)
        biases = [None] * 3 if self.in_proj_bias is None else split(self.in_proj_bias, 3)
        return list(map(F.linear, inputs, weights, biases))

    def _extended(self, x: Tensor, learnt: Tensor | None) -> Tensor:
        """Keys or values, followed by those of `add_bias_kv` and `add_zero_attn`."""
        shape = (len(x), 1, self.embed_dim)
        extra = [] if learnt is None else [broadcast_to(learnt, shape)]
        extra += [filled(shape, 0, x)] if self.add_zero_attn else []
        return concat([x, *extra], axis=1) if extra else x

    def _masks(
        self, q: Tensor, keys: int, is_batched: bool, padding: Any, pairs: Any, is_causal: bool
    ) -> list[Tensor]:
        """The masks, shaped to broadcast to `(batch, heads, queries, keys)`."""
        batch, queries, _ = q.shape
        masks = [positions(keys, q) > positions(queries, q, 1)] if is_causal else []
        if padding is not None:
            padding = _checked_mask("key_padding_mask", padding, q, (batch, keys) if is_batched else (keys,))
            masks.append(padding.reshape((batch, 1, 1, keys)))
        if pairs is not None:
            pairs = _checked_mask(
                "attn_mask", pairs, q, (queries, keys), (batch * self.num_heads, queries, keys)
            )
            masks.append(pairs if pairs.ndim == 2 else pairs.reshape((batch, self.num_heads, queries, keys)))
        return masks

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, {self.num_heads}, dropout={self.dropout}, batch_first={self.batch_first}"
