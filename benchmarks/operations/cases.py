"""The operations, as source that runs in either framework, where `xp` and `F` are its namespaces.

`x` and `y` are matrices, `v` a vector as long as a row and `series` as a column, `square` a well-conditioned
matrix, `image` and `sequence` batches, and `ids` and `mask` integers and booleans. The gradient of every
float used is taken. The file `path` holds the state of `layer`.
"""

from typing import Any, NamedTuple


class Case(NamedTuple):
    """An expression, and PyTorch's if that differs. A `layer` is built first, and called as `layer`."""

    ours: str
    theirs: str | None = None
    layer: str | None = None
    skips: tuple[str, ...] = ()  # runners and passes that make no sense for it


def smoothed(series: Any) -> Any:
    """A loop that reads and writes one element at a time."""
    out = series.clone()
    for i in range(1, len(out)):
        out[i] = 0.5 * out[i - 1] + series[i]
    return out


_MODEL, _FILES = "Sequential(*[Linear(columns, rows) for _ in range(8)])", ("jit", "both")

CASES = {
    "add, broadcast": Case("x + v"),
    "multiply": Case("x * y"),
    "divide": Case("x / (y + 5)"),
    "power": Case("x**3"),
    "exp": Case("xp.exp(x)"),
    "sin": Case("xp.sin(x)"),
    "tanh": Case("xp.tanh(x)"),
    "erf": Case("xp.special.erf(x)"),
    "gammaln": Case("xp.special.gammaln(x + 9)"),
    "hypot": Case("xp.hypot(x, y)"),
    "logaddexp": Case("xp.logaddexp(x, y)"),
    "where": Case("xp.where(mask, x, y)"),
    "maximum": Case("xp.maximum(x, y)"),
    "clip": Case("xp.clip(x, -0.5, 0.5)"),
    "abs": Case("abs(x)"),
    "sum of rows": Case("x.sum(1)"),
    "sum of columns": Case("x.sum(0)"),
    "mean": Case("x.mean()"),
    "max": Case("x.max(axis=1)", "x.amax(1)"),
    "var": Case("x.var(1)", "x.var(1, correction=0)"),
    "prod": Case("(1 + x / 99).prod(1)"),
    "logsumexp": Case("xp.special.logsumexp(x, 1)"),
    "norm": Case("xp.linalg.vector_norm(x, axis=1)", "xp.linalg.vector_norm(x, dim=1)"),
    "cumsum": Case("x.cumsum(1)"),
    "sort": Case("xp.sort(x)", "xp.sort(x).values"),
    "topk": Case("xp.topk(x, 3).values"),
    "median": Case("xp.median(x, 1)", "xp.median(x, 1).values"),
    "zeros": Case("xp.zeros(x.shape, dtype=x.dtype)", skips=("both",)),
    "normal draws": Case(
        "xp.random.normal(size=x.shape, dtype=x.dtype)", "xp.randn(x.shape, dtype=x.dtype)", skips=("both",)
    ),
    "transpose and copy": Case("x.T.reshape(-1)"),
    "slice": Case("x[1:, ::2]"),
    "concat": Case("xp.concat([x, y], 1)"),
    "stack": Case("xp.stack([x, y])"),
    "roll": Case("xp.roll(x, 1, 1)"),
    "pad": Case("F.pad(x, (1, 1, 1, 1))"),
    "rows by index": Case("x[ids]"),
    "take_along_axis": Case(
        "xp.take_along_axis(x, ids[:, None], 1)", "xp.take_along_dim(x, ids[:, None], 1)"
    ),
    "loop of reads": Case("sum(series[i] for i in range(rows))", skips=("jit",)),
    "loop of writes": Case("smoothed(series)", skips=("jit",)),
    "np.sin": Case("np.sin(x)", "xp.sin(x)"),
    "np.sum": Case("np.sum(x, axis=1)", "xp.sum(x, 1)"),
    "matmul": Case("x @ y.T"),
    "matrix by vector": Case("x @ v"),
    "einsum": Case("xp.einsum('bti,bsi->bts', sequence, sequence)"),
    "solve": Case("xp.linalg.solve(square, square.T)"),
    "cholesky": Case("xp.linalg.cholesky(square @ square.T)"),
    "svd": Case("xp.linalg.svdvals(square)"),
    "rfft": Case("abs(xp.fft.rfft(x))"),
    "relu": Case("F.relu(x)"),
    "gelu": Case("F.gelu(x)"),
    "silu": Case("F.silu(x)"),
    "softplus": Case("F.softplus(x)"),
    "softmax": Case("F.softmax(x, -1)"),
    "dropout": Case("F.dropout(x, 0.1)"),
    "cross entropy": Case("F.cross_entropy(x, ids)"),
    "squared error": Case("F.mse_loss(x, y)"),
    "logistic loss": Case("F.binary_cross_entropy_with_logits(x, y * y)"),
    "attention": Case("F.scaled_dot_product_attention(image, image, image, is_causal=True)"),
    "max pool": Case("F.max_pool2d(image, 2)"),
    "average pool": Case("F.avg_pool2d(image, 2)"),
    "upsample": Case("F.interpolate(image, scale_factor=2, mode='bilinear')"),
    "Linear": Case("layer(sequence)", layer="Linear(width, width)"),
    "LayerNorm": Case("layer(sequence)", layer="LayerNorm(width)"),
    "BatchNorm2d": Case("layer(image)", layer="BatchNorm2d(channels)"),
    "GroupNorm": Case("layer(image)", layer="GroupNorm(2, channels)"),
    "Embedding": Case("layer(ids)", layer="Embedding(50 * rows, width)"),
    "Embedding, wide": Case("layer(ids)", layer="Embedding(50_000, columns)"),
    "Conv2d": Case("layer(image)", layer="Conv2d(channels, channels, 3, padding=1)"),
    "Conv2d, strided": Case("layer(image)", layer="Conv2d(channels, channels, 3, 2, 1)"),
    "Conv2d, depthwise": Case(
        "layer(image)", layer="Conv2d(channels, channels, 3, padding=1, groups=channels)"
    ),
    "ConvTranspose2d": Case("layer(image)", layer="ConvTranspose2d(channels, channels, 4, 2, 1)"),
    "LSTM": Case("layer(sequence)[0]", layer="LSTM(width, width, batch_first=True)"),
    "GRU": Case("layer(sequence)[0]", layer="GRU(width, width, batch_first=True)"),
    "TransformerEncoderLayer": Case(
        "layer(sequence)", layer="TransformerEncoderLayer(width, 2, width, 0.0, batch_first=True)"
    ),
    "save": Case("xp.save(layer.state_dict(), path)", layer=_MODEL, skips=_FILES),
    "load": Case("layer.load_state_dict(xp.load(path))", layer=_MODEL, skips=_FILES),
}

SIZES = {
    "tiny": {"rows": 6, "columns": 10, "batch": 2, "side": 6, "channels": 4, "width": 6},
    "large": {"rows": 500, "columns": 700, "batch": 12, "side": 30, "channels": 24, "width": 100},
    "tenfold": {"rows": 5000, "columns": 700, "batch": 120, "side": 30, "channels": 24, "width": 100},
}
