"""Every op, with its grad maker beside it. `gm.ops.<name>` is the `Op` of that name.

`gm.ops.families` is public too: an op of your own joins one of those, such as `floating`.
"""

import importlib.util

from gradmaker.autograd import Op, Tensor, registry
from gradmaker.ops import families as families
from gradmaker.ops import methods

_ON_FIRST_USE = (
    "layers.classification",
    "layers.convolution",
    "layers.embedding",
    "layers.gates",
    "layers.linear",
    "layers.normalization",
    "layers.resampling",
    "layers.scoring",
    "namespace",
)
"""Modules that register ops, and that `import gradmaker` need not wait for."""

methods.bind(Tensor)


def __getattr__(name: str) -> Op:
    # `from gradmaker.ops import module` asks here first, and must not load all the others.
    if name not in registry and (importlib.util.find_spec(f"{__name__}.{name}") or name not in __dir__()):
        raise AttributeError(f"there is no op named {name!r}")
    return registry[name]


def __dir__() -> list[str]:
    for module in _ON_FIRST_USE:
        importlib.import_module(f"{__name__}.{module}")
    return sorted(registry)
