"""Functions that turn a function into another."""

from gradmaker.transforms.checking import gradcheck
from gradmaker.transforms.control import cond, scan, while_loop
from gradmaker.transforms.differentiation import grad, value_and_grad, vjp
from gradmaker.transforms.forward import jvp
from gradmaker.transforms.jacobians import hessian, hvp, jacobian
from gradmaker.transforms.recomputing import checkpoint
from gradmaker.transforms.tracing import trace
from gradmaker.transforms.vectorising import vmap

__all__ = [
    "checkpoint",
    "cond",
    "grad",
    "gradcheck",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "scan",
    "trace",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
