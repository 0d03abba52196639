"""DistilGPT2 and ResNet-18, written once for all frameworks, without dropout or running statistics."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from numpy.random import Generator

from benchmarks.models import affine, layer, norm, normal
from benchmarks.problem import Array, Ops, Params, Problem


@dataclass(frozen=True)
class MoreOps:
    """A framework's spelling of what these models need beyond `Ops`."""

    tanh_gelu: Callable[[Array], Array]
    tied_linear: Callable[[Array, Array], Array]  # x, an embedding table
    conv: Callable[[Array, Array, int, int], Array]  # x, weight, stride, padding
    batch_norm: Callable[[Array, Array, Array], Array]  # x, weight, bias; by the batch's statistics
    pool3x3: Callable[[Array], Array]  # the maximum, with stride 2 and padding 1


def distilgpt2(
    rng: Generator,
    more: MoreOps,
    *,
    blocks: int,
    width: int,
    heads: int,
    tokens: int,
    length: int,
    batch: int,
) -> Problem:
    def loss(ops: Ops, p: Params, ids: Array, targets: Array) -> Array:
        def normed(x: Array, name: str) -> Array:
            return ops.layer_norm(x, *affine(p, name))

        x = ops.embedding(ids, p["tokens"]) + p["positions"][:length]
        for i in range(blocks):
            qkv = ops.split(ops.linear(normed(x, f"{i}.norm1"), *affine(p, f"{i}.qkv")), 3)
            mixed = ops.causal_attention(*[part.reshape((batch, length, heads, -1)) for part in qkv])
            x = x + ops.linear(mixed.reshape(x.shape), *affine(p, f"{i}.out"))
            wide = ops.linear(normed(x, f"{i}.norm2"), *affine(p, f"{i}.up"))
            x = x + ops.linear(more.tanh_gelu(wide), *affine(p, f"{i}.down"))
        return ops.cross_entropy(
            more.tied_linear(normed(x, "norm").reshape((-1, width)), p["tokens"]), targets
        )

    params = {
        "tokens": normal(rng, tokens, width, scale=0.02),
        "positions": normal(rng, 1024, width, scale=0.02),
    }
    for i in range(blocks):
        params |= norm(f"{i}.norm1", width) | norm(f"{i}.norm2", width)
        params |= layer(rng, f"{i}.qkv", width, 3 * width) | layer(rng, f"{i}.out", width, width)
        params |= layer(rng, f"{i}.up", width, 4 * width) | layer(rng, f"{i}.down", 4 * width, width)
    data = rng.integers(tokens, size=(batch, length)), rng.integers(tokens, size=batch * length)
    return Problem(params | norm("norm", width), data, loss)


def resnet18(rng: Generator, more: MoreOps, *, width: int, side: int, classes: int, batch: int) -> Problem:
    widths = [width << stage for stage in (0, 0, 0, 1, 1, 2, 2, 3, 3)]
    convs = {"stem": (3, width, 7, 2)}  # inputs, outputs, size, stride
    for i, (inputs, outputs) in enumerate(pairwise(widths)):
        convs |= {
            f"{i}.first": (inputs, outputs, 3, outputs // inputs),
            f"{i}.second": (outputs, outputs, 3, 1),
        }
        convs |= {f"{i}.shortcut": (inputs, outputs, 1, 2)} if outputs > inputs else {}

    def loss(ops: Ops, p: Params, x: Array, labels: Array) -> Array:
        def unit(x: Array, name: str) -> Array:
            if name not in convs:
                return x
            *_, size, stride = convs[name]
            return more.batch_norm(
                more.conv(x, p[f"{name}.weight"], stride, size // 2), *affine(p, f"{name}.norm")
            )

        x = more.pool3x3(ops.relu(unit(x, "stem")))
        for i in range(len(widths) - 1):
            x = ops.relu(unit(ops.relu(unit(x, f"{i}.first")), f"{i}.second") + unit(x, f"{i}.shortcut"))
        return ops.cross_entropy(ops.linear(ops.xp.mean(x, (2, 3)), *affine(p, "head")), labels)

    params = layer(rng, "head", widths[-1], classes)
    for name, (inputs, outputs, size, _) in convs.items():
        # Batch norm makes the scale a free choice. At this one, Adam's first steps are small beside the
        # weights, so that frameworks which round differently still agree on the losses.
        params |= {f"{name}.weight": normal(rng, outputs, inputs, size, size)} | norm(f"{name}.norm", outputs)
    return Problem(params, (normal(rng, batch, 3, side, side), rng.integers(classes, size=batch)), loss)


MODELS: dict[str, Callable[..., Problem]] = {"distilgpt2": distilgpt2, "resnet18": resnet18}
SIZES: dict[str, dict[str, dict[str, Any]]] = {
    "standard": {
        "distilgpt2": {"blocks": 6, "width": 768, "heads": 12, "tokens": 50257, "length": 128, "batch": 2},
        "resnet18": {"width": 64, "side": 224, "classes": 1000, "batch": 8},
    },
    "tiny": {
        "distilgpt2": {"blocks": 1, "width": 6, "heads": 2, "tokens": 11, "length": 5, "batch": 2},
        "resnet18": {"width": 2, "side": 35, "classes": 5, "batch": 3},
    },
}
