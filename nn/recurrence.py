"""The recurrences of RNN, LSTM and GRU, and the op that runs one along a sequence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.autograd.gradients import pull_back
from gradmaker.ops.contraction import contract
from gradmaker.ops.creation import zeros_like
from gradmaker.ops.elementary import expit, tanh
from gradmaker.ops.layers.activation import relu
from gradmaker.ops.layers.common import keeping
from gradmaker.ops.layers.linear import linear
from gradmaker.ops.logic import where
from gradmaker.ops.movement import split
from gradmaker.ops.scripts import scripted

State = Sequence[Tensor]
"""The hidden state and, for an LSTM, the cell state."""

GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}

COMPILE_FROM = 512
"""With this many elements in a weight or a sequence, the loop is machine code even eagerly."""


def advance(mode: str, from_input: Tensor, from_hidden: Tensor, state: State) -> list[Tensor]:
    """The next state, given what the input and the hidden state contribute to the gates."""
    if mode == "LSTM":
        i, f, g, o = split(from_input + from_hidden, 4, axis=-1)
        c = expit(f) * state[1] + expit(i) * tanh(g)
        return [expit(o) * tanh(c), c]
    if mode == "GRU":
        (xr, xz, xn), (hr, hz, hn) = split(from_input, 3, axis=-1), split(from_hidden, 3, axis=-1)
        n = tanh(xn + expit(xr + hr) * hn)
        return [n + expit(xz + hz) * (state[0] - n)]
    return [(relu if mode == "RNN_RELU" else tanh)(from_input + from_hidden)]


def _step(mode: str, active: Any, x: Tensor, hidden: Tensor, projection: Any, *state: Tensor) -> State:
    """`advance`, and the projection. A sequence that is not `active` keeps its state."""
    new = advance(mode, x, hidden, state)
    if projection is not None:
        new[0] = linear(new[0], projection)
    return tuple(new if active is None else [where(active, a, b) for a, b in zip(new, state)])


def _plus(x: Any, y: Any) -> Any:
    return x if y is None else x + y


@scripted(keeping(4), COMPILE_FROM)
def rnn(
    xs: Tensor,
    weight: Tensor,
    bias: Any,
    projection: Any,
    active: Any,
    *state: Tensor,
    mode: str,
    reverse: bool,
) -> tuple[Tensor, ...]:
    """Run along `xs`, the inputs' contributions to the gates, which are `(time, batch, gates)`.

    Gives each step's output, and the last state. Then, for the maker, the hidden state's contribution at each
    step and the state before it.
    """
    from gradmaker.transforms.control import scan

    transposed = weight.T  # outside the loop, so that it is laid out for the product once

    def step(before: State, row: Any) -> Any:
        x, is_active = row
        hidden = _plus(before[0] @ transposed, bias)
        after = _step(mode, is_active, x, hidden, projection, *before)
        return after, (after[0], hidden, *before)

    last, (ys, *saved) = scan(step, state, (xs, active), reverse=reverse)
    return (ys, *last, *saved)


@scripted(keeping(3), COMPILE_FROM)
def rnn_back(
    xs: Tensor, weight: Tensor, projection: Any, active: Any, *rest: Any, mode: str, reverse: bool
) -> tuple[Tensor, ...]:
    """The gradients of the inputs that `rnn` was given, from what it saved and its results' gradients.

    The loop makes only those of the gates, so that the weight's is one product over all steps.
    """
    from gradmaker.transforms.control import scan

    count = 2 if mode == "LSTM" else 1
    (hiddens, *befores), (y_grads, *grads) = rest[: 1 + count], rest[1 + count :]

    def step(carry: Any, row: Any) -> Any:
        (h_grad, *c_grad), total = carry
        x, is_active, hidden, before, y_grad, (hidden_grad, *before_grads) = row
        inputs = [x, hidden, projection, *before]
        made = pull_back(
            lambda *values: _step(mode, is_active, *values),
            inputs,
            [one is not None for one in inputs],
            (_plus(h_grad, y_grad), *c_grad),
        )
        hidden_grad = _plus(made[1], hidden_grad)
        earlier = [_plus(hidden_grad @ weight, made[3]), *made[4:]]
        return (list(map(_plus, earlier, before_grads)), _plus(total, made[2])), (made[0], hidden_grad)

    last = [zeros_like(x[0]) if grad is None else grad for x, grad in zip(befores, grads)]
    (first, total), (x_grads, hidden_grads) = scan(
        step,
        (last, None if projection is None else zeros_like(projection)),
        (xs, active, hiddens, befores, y_grads, grads[count:]),
        reverse=not reverse,
    )
    if mode != "GRU" and grads[count] is None:  # the gates see only the sum, so one array serves for both
        x_grads = hidden_grads
    weight_grad = contract(hidden_grads, befores[0], spec="tbj,tbk->jk")
    return (x_grads, weight_grad, hidden_grads.sum(axis=(0, 1)), *([] if total is None else [total]), *first)


@rnn.grad_maker
def rnn_grad(
    grad: Any, out: Any, xs: Tensor, weight: Tensor, projection: Any, active: Any, *, mode: str, reverse: bool
) -> list[Any]:
    saved = out[len(out) // 2 :]
    made: Any = rnn_back(xs, weight, projection, active, *saved, *grad, mode=mode, reverse=reverse)
    return [*made[:3], *([None] if projection is None else made[3:4]), None, *made[1 - len(saved) :]]


assert rnn.maker is not None
rnn.maker.takes_arrays = False  # `scan` needs tensors
