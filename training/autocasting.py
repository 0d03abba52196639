"""`autocast`: runs products in a 16-bit type, and what needs range or precision in float32."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from gradmaker import ops
from gradmaker.autograd import Op, Tensor
from gradmaker.autograd.mode import Mode, current_mode, switching, using
from gradmaker.devices import DType, DTypeLike, as_dtype, dtypes, is_array
from gradmaker.ops.families import in_dtype, operand
from gradmaker.ops.porting import refuse_keywords

LOW = frozenset(
    """
    attention contract convolve convolve_transposed einsum linear matmul
    """.split()  # noqa: SIM905
)
WIDE = frozenset(
    """
    exp exp2 expm1 log log2 log10 log1p logaddexp pow reciprocal sum mean prod cumsum cumprod logsumexp
    softmax log_softmax softmin softplus layer_norm group_norm instance_norm batch_norm rms_norm standardize
    vector_norm squared_l2_norm normalize cosine_similarity
    cross_entropy binary_cross_entropy binary_cross_entropy_with_logits kl_div
    """.split()  # noqa: SIM905
)
"""Also every op whose name ends in `_loss`."""


@dataclass(frozen=True)
class _Policy:
    """Equal policies share compiled code."""

    dtype: DType
    moved: frozenset[tuple[str, DType | None]]

    @functools.cached_property
    def _targets(self) -> dict[str, DType | None]:
        return dict.fromkeys(LOW, self.dtype) | dict.fromkeys(WIDE, dtypes.float32) | dict(self.moved)

    def __call__(self, op: Op, args: Sequence[Any], attrs: dict[str, Any]) -> Any:
        mode = current_mode()
        target = self._targets.get(op.name, dtypes.float32 if op.name.endswith("_loss") else None)
        with using(mode.recording, mode.level):  # an op is one unit, whatever it is made of
            if target is not None and not any(getattr(x, "dtype", None) in _NEVER_CAST for x in args):
                args = [in_dtype(operand(x), target) if _is_float(x) else x for x in args]
            return op(*args, **attrs)


_NEVER_CAST = {dtypes.float64, *dtypes.COMPLEXES}


def _is_float(x: Any) -> bool:
    return (isinstance(x, Tensor) or is_array(x)) and x.dtype in dtypes.FLOATS


class autocast(switching):
    """Mixed precision in a `with` block or a decorated function. One object can be used again and again.

    Matrix products, convolutions and attention run in `dtype`; exponentials, logarithms, powers, sums,
    softmax, norms and losses in float32; all else follows its inputs. `low`, `wide` and `follow` move ops,
    given by name, to one of those three. float64 and integers are never cast.

    >>> with gm.amp.autocast(gm.bfloat16):
    ...     product = gm.ones((2, 2)) @ gm.ones(2)
    ...     print(product.dtype, product.sum().dtype)
    bfloat16 float32
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here, because Python itself would refuse `autocast("cuda", dtype=...)` before `__init__` could.
        first = args[0] if args else kwargs.get("dtype")
        if "device_type" in kwargs or str(first).partition(":")[0] in ("cpu", "cuda"):
            raise TypeError("autocast takes no device, and works on all: write gm.amp.autocast(gm.bfloat16)")
        return super().__new__(cls)

    def __init__(
        self,
        dtype: DTypeLike = "bfloat16",
        enabled: bool = True,
        *,
        low: Iterable[str | Op] = (),
        wide: Iterable[str | Op] = (),
        follow: Iterable[str | Op] = (),
        **unknown: Any,
    ) -> None:
        refuse_keywords("autocast", unknown)
        dtype = as_dtype(dtype)
        if enabled and dtype not in dtypes.HALVES:
            raise TypeError(
                f"autocast needs float16 or bfloat16, not {dtype}; to turn it off, pass enabled=False"
            )
        lists = (low, dtype), (wide, dtypes.float32), (follow, None)
        moved = {(_name_of(op), target) for chosen, target in lists for op in _several(chosen)}
        if len(dict(moved)) < len(moved):
            raise ValueError("an op can be in only one of low, wide and follow")
        self._policy = _Policy(dtype, frozenset(moved)) if enabled else None

    def changed(self, mode: Mode) -> Mode:
        return Mode(mode.recording, mode.level, mode.raw, self._policy, mode)


def _several(chosen: Iterable[str | Op] | Op) -> Iterable[str | Op]:
    return [chosen] if isinstance(chosen, str | Op) else chosen


def _name_of(op: Any) -> str:
    """The name of an op, given that, the op, or the function of the same name."""
    name = op if isinstance(op, str) else getattr(op, "name", None) or getattr(op, "__name__", repr(op))
    if name not in dir(ops):
        raise ValueError(f"there is no op named {name!r}; gm.trace(f, x) shows the ops that a function calls")
    return name
