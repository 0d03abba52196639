"""Transformer layers, and stacks of them. Their masks are those of `MultiheadAttention`."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.devices import DeviceLike, DTypeLike
from gradmaker.nn import functional as F
from gradmaker.nn import init
from gradmaker.nn.attention import MultiheadAttention
from gradmaker.nn.containers import ModuleList
from gradmaker.nn.layers import Linear
from gradmaker.nn.module import Module
from gradmaker.nn.normalization import LayerNorm
from gradmaker.nn.stateless import Dropout
from gradmaker.ops.creation import full
from gradmaker.ops.matrices import triu

__all__ = [
    "MultiheadAttention",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

Function = Callable[[Any], Any]


def _attend(attention: Module, x: Any, memory: Any, mask: Any, padding: Any, is_causal: bool | None) -> Any:
    return attention(
        x,
        memory,
        memory,
        key_padding_mask=padding,
        need_weights=False,
        attn_mask=mask,
        is_causal=bool(is_causal),
    )[0]


class _Layer(Module):
    """Attention blocks and then a feed-forward one, each with a residual connection, a norm and dropout."""

    _attentions: tuple[str, ...]
    self_attn: MultiheadAttention

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if not (callable(activation) or activation in ("relu", "gelu")):
            raise ValueError(f"activation must be 'relu', 'gelu' or a function, got {activation!r}")
        common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            setattr(
                self, name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common)
            )
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        for block in range(1, len(self._attentions) + 2):
            setattr(self, f"norm{block}", LayerNorm(d_model, layer_norm_eps, **common))
            setattr(self, f"dropout{block}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = activation if callable(activation) else getattr(F, activation)

    def _feed_forward(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))

    def _through(self, x: Any, *attentions: Function) -> Any:
        for number, block in enumerate([*attentions, self._feed_forward], 1):
            norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))
        return x


class TransformerEncoderLayer(_Layer):
    """Self-attention, then a feed-forward block. The norms come after each, or before with `norm_first`.

    >>> gm.nn.TransformerEncoderLayer(8, 2, 16)(gm.ones((5, 3, 8)), is_causal=True).shape
    (5, 3, 8)
    """

    _attentions = ("self_attn",)

    def forward(
        self, src: Any, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool = False
    ) -> Any:
        return self._through(
            src, lambda x: _attend(self.self_attn, x, x, src_mask, src_key_padding_mask, is_causal)
        )


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's output `memory`, then a feed-forward block.

    It is causal only if given `tgt_is_causal` or such a mask.

    >>> gm.nn.TransformerDecoderLayer(8, 2, 16)(gm.ones((5, 3, 8)), gm.ones((7, 3, 8))).shape
    (5, 3, 8)
    """

    _attentions = ("self_attn", "multihead_attn")
    multihead_attn: MultiheadAttention

    def forward(
        self,
        tgt: Any,
        memory: Any,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Any:
        of_memory = memory, memory_mask, memory_key_padding_mask, memory_is_causal
        return self._through(
            tgt,
            lambda x: _attend(self.self_attn, x, x, tgt_mask, tgt_key_padding_mask, tgt_is_causal),
            lambda x: _attend(self.multihead_attn, x, *of_memory),
        )


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        if num_layers < 1:
            raise ValueError(f"num_layers must be positive, got {num_layers}")
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of a layer, which start with equal weights, and then an optional norm.

    `enable_nested_tensor` and `mask_check` do nothing: padded positions are computed like the others.

    >>> gm.nn.TransformerEncoder(gm.nn.TransformerEncoderLayer(8, 2, 16), 2)(gm.ones((5, 8))).shape
    (5, 8)
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool | None = None
    ) -> Any:
        return self._through(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


class TransformerDecoder(_Stack):
    """Copies of a layer, which start with equal weights, and then an optional norm.

    >>> decoder = gm.nn.TransformerDecoder(gm.nn.TransformerDecoderLayer(8, 2, 16), 2)
    >>> decoder(gm.ones((5, 8)), gm.ones((7, 8))).shape
    (5, 8)
    """

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Any,
        memory: Any,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        return self._through(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


class Transformer(Module):
    """An encoder and a decoder, without embeddings. Every matrix starts from `init.xavier_uniform_`.

    >>> model = gm.nn.Transformer(8, 2, 1, 1, 16, batch_first=True)
    >>> model(gm.ones((3, 7, 8)), gm.ones((3, 5, 8)), tgt_is_causal=True).shape
    (3, 5, 8)
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        sizes = d_model, nhead, dim_feedforward

        def built(stack: Callable[..., Module], kind: type[_Layer], count: int) -> Module:
            layer = kind(*sizes, dropout, activation, layer_norm_eps, batch_first, norm_first, **common)
            return stack(layer, count, LayerNorm(d_model, layer_norm_eps, **common))

        if custom_encoder is None:
            custom_encoder = built(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = built(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Any,
        tgt: Any,
        src_mask: Any = None,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        src_key_padding_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        return self.decoder(
            tgt,
            self.encoder(
                src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
            ),
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: DeviceLike | None = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """The float mask that keeps each position from seeing later ones.

        >>> gm.nn.Transformer.generate_square_subsequent_mask(2).tolist()
        [[0.0, -inf], [0.0, 0.0]]
        """
        return triu(full((sz, sz), -math.inf, dtype, device), 1)
