"""Every op, with its grad maker beside it. `gm.ops.<name>` is the `Op` of that name."""

from gradmaker.autograd import Op, Tensor, registry
from gradmaker.ops import activation, convolution, loss, methods  # noqa: F401 (importing registers ops)

methods.bind(Tensor)


def __getattr__(name: str) -> Op:
    if name not in registry:
        raise AttributeError(f"there is no op named {name!r}")
    return registry[name]


def __dir__() -> list[str]:
    return sorted(registry)
