"""The engine: ops and their grad makers, tensors, the tape, and programs.

To read it, start at `op.py`, then `tensor.py`, `node.py` and `tape.py`. Transforms build on `level.py`
and `tracer.py`. A first reading can skip `operators.py` and `running.py`, which are mostly for speed, and
`explaining/`, which only prints programs.
"""

from gradmaker.autograd.composite import Composite, composite
from gradmaker.autograd.gradients import grad
from gradmaker.autograd.maker import Patch, zero_maker
from gradmaker.autograd.mode import enable_grad, no_grad
from gradmaker.autograd.op import Op, primitive, registry
from gradmaker.autograd.program import Program
from gradmaker.autograd.tensor import Tensor
from gradmaker.autograd.var import TraceError

__all__ = [
    "Composite",
    "Op",
    "Patch",
    "Program",
    "Tensor",
    "TraceError",
    "composite",
    "enable_grad",
    "grad",
    "no_grad",
    "primitive",
    "registry",
    "zero_maker",
]
