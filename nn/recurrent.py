"""Recurrent layers and their cells."""

from __future__ import annotations

from typing import Any

from gradmaker.autograd import Tensor
from gradmaker.devices import DeviceLike, DTypeLike
from gradmaker.nn import init
from gradmaker.nn.module import Module, Parameter
from gradmaker.nn.packing import PackedSequence
from gradmaker.nn.recurrence import GATES, advance, rnn
from gradmaker.ops.creation import asarray, zeros
from gradmaker.ops.families import Shape, filled
from gradmaker.ops.layers.dropout import dropout
from gradmaker.ops.layers.linear import linear
from gradmaker.ops.logic import where
from gradmaker.ops.movement import concat, stack, swapaxes

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"]


def _mode_of(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    """What layers and cells share: their parameters, and the checks of their arguments."""

    mode: str

    def __init__(self, input_size: int, hidden_size: int, bias: bool, proj_size: int = 0) -> None:
        if input_size < 1 or hidden_size < 1:
            raise ValueError(
                f"input_size and hidden_size must be positive, got {input_size} and {hidden_size}"
            )
        if proj_size and not (self.mode == "LSTM" and 0 < proj_size < hidden_size):
            raise ValueError(f"proj_size={proj_size} is only for an LSTM, and must be below its hidden_size")
        self.input_size, self.hidden_size = input_size, hidden_size
        self.bias, self.proj_size = bias, proj_size

    def _add_parameters(self, suffix: str, inputs: int, device: Any, dtype: Any) -> None:
        gates = GATES[self.mode] * self.hidden_size
        shapes: dict[str, Shape] = {"weight_ih": (gates, inputs)}
        shapes["weight_hh"] = (gates, self.proj_size or self.hidden_size)
        if self.bias:
            shapes["bias_ih"] = shapes["bias_hh"] = (gates,)
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        for name, shape in shapes.items():
            setattr(self, name + suffix, Parameter(zeros(shape, dtype, device)))

    def reset_parameters(self) -> None:
        """Draw new starting values, uniformly within `1 / sqrt(hidden_size)`."""
        init._by_fan_in(self.hidden_size, *self.parameters(recurse=False))

    def _checked_input(self, x: Any, *axes: str) -> Tensor:
        given = asarray(x)
        if given.ndim not in (len(axes), len(axes) + 1) or given.shape[-1] != self.input_size:
            raise ValueError(
                f"{type(self).__name__} takes an input of shape ({', '.join(axes)}, {self.input_size}), "
                f"with or without the batch axis; got {given.shape}"
            )
        return given

    def _checked_state(self, hx: Any, leading: Shape, like: Tensor) -> list[Tensor]:
        shapes = [(*leading, self.proj_size or self.hidden_size), (*leading, self.hidden_size)]
        shapes = shapes if self.mode == "LSTM" else shapes[:1]
        if hx is None:
            return [filled(shape, 0, like) for shape in shapes]
        state = list(map(asarray, hx if self.mode == "LSTM" and isinstance(hx, tuple | list) else [hx]))
        if [x.shape for x in state] != shapes:
            wanted = "a pair (h, c) of shapes" if self.mode == "LSTM" else "a tensor of shape"
            raise ValueError(
                f"the state of this {type(self).__name__} must be {wanted} {' and '.join(map(str, shapes))}, "
                f"not {' and '.join(str(x.shape) for x in state)}"
            )
        return state

    def _returned(self, state: list[Tensor]) -> Any:
        return tuple(state) if self.mode == "LSTM" else state[0]

    def extra_repr(self) -> str:
        usual = {"proj_size": 0, "num_layers": 1, "nonlinearity": "tanh", "bias": True, "batch_first": False}
        usual |= {"dropout": 0, "bidirectional": False}
        changed = [
            f"{k}={getattr(self, k)!r}" for k, value in usual.items() if getattr(self, k, value) != value
        ]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, proj_size)
        if num_layers < 1 or isinstance(dropout, bool) or not 0 <= dropout <= 1:
            raise ValueError(
                f"num_layers must be positive and dropout from 0 to 1, got {num_layers} and {dropout}"
            )
        self.num_layers, self.batch_first = num_layers, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            for suffix in suffixes:
                inputs = (proj_size or hidden_size) * len(suffixes) if layer else input_size
                self._add_parameters(suffix, inputs, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def flatten_parameters(self) -> None:
        """Does nothing: the parameters need no special layout."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        packed = input if isinstance(input, PackedSequence) else None
        batch_first = self.batch_first and packed is None
        axes = ("batch", "time") if batch_first else ("time", "batch")
        x = self._checked_input(input if packed is None else packed.padded, *axes)
        is_batched = x.ndim == 3
        if packed is not None and not is_batched:
            raise ValueError(
                f"each packed sequence must be (time, {self.input_size}); add an axis of features"
            )
        x = x[:, None] if not is_batched else swapaxes(x, 0, 1) if batch_first else x
        if not len(x):
            raise ValueError(f"{type(self).__name__} needs one step or more; see that batch_first is right")
        count = self.num_layers * len(self._suffixes(0))
        state = self._checked_state(
            hx, (count, x.shape[1]) if is_batched else (count,), vars(self)["weight_hh_l0"]
        )
        if not is_batched:
            y, state = self._run(x, [one[:, None] for one in state], None)
            return y[:, 0], self._returned([one[:, 0] for one in state])
        if packed is None:
            y, state = self._run(x, state, None)
            return swapaxes(y, 0, 1) if batch_first else y, self._returned(state)
        y, state = self._run(x, state, active := packed.is_active())
        return PackedSequence(where(active, y, 0), packed.lengths), self._returned(state)

    def _run(self, x: Tensor, state: list[Tensor], active: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        lasts: list[Any] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training) if layer else x
            outputs: list[Tensor] = []
            for suffix in self._suffixes(layer):
                names = "weight_ih", "bias_ih", "weight_hh", "bias_hh", "weight_hr"
                weight, bias, *hidden = [getattr(self, name + suffix, None) for name in names]
                first = [one[len(lasts)] for one in state]
                y, *rest = rnn(
                    linear(x, weight, bias), *hidden, active, *first, mode=self.mode, reverse=bool(outputs)
                )
                outputs.append(y)
                lasts.append(rest[: len(state)])
            x = concat(outputs, axis=-1) if self.bidirectional else outputs[0]
        return x, list(map(stack, zip(*lasts)))


class RNN(_Layers):
    """`h = tanh(W_ih x + b_ih + W_hh h + b_hh)` along a sequence. Gives every `h`, and the last.

    The state is `(layers * directions, batch, hidden_size)`, even with `batch_first`.

    >>> output, h = gm.nn.RNN(4, 3, num_layers=2)(gm.ones((10, 8, 4)))
    >>> output.shape, h.shape
    ((10, 8, 3), (2, 8, 3))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.nonlinearity, self.mode = nonlinearity, _mode_of(nonlinearity)
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        )


class LSTM(_Layers):
    """Long short-term memory along a sequence. Gives every step's output, and the last `(h, c)`.

    Those are `(layers * directions, batch, size)`, even with `batch_first`. The gates are in the order input,
    forget, cell, output.

    >>> output, (h, c) = gm.nn.LSTM(4, 3, batch_first=True, bidirectional=True)(gm.ones((8, 10, 4)))
    >>> output.shape, h.shape
    ((8, 10, 6), (2, 8, 3))
    """

    mode = "LSTM"


class GRU(_Layers):
    """Gated recurrent units along a sequence. Gives every step's output, and the last `h`.

    The gates are in the order reset, update, new, and the reset applies after the hidden state's product.

    >>> output, h = gm.nn.GRU(4, 3)(gm.ones((10, 4)))
    >>> output.shape, h.shape
    ((10, 3), (1, 3))
    """

    mode = "GRU"


class _Cell(_Recurrent):
    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: Parameter | None = None
    bias_hh: Parameter | None = None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_parameters("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Any, hx: Any = None) -> Any:
        x = self._checked_input(input, "batch")
        state = self._checked_state(hx, x.shape[:-1], self.weight_hh)
        gates = linear(x, self.weight_ih, self.bias_ih), linear(state[0], self.weight_hh, self.bias_hh)
        return self._returned(advance(self.mode, *gates, state))


class RNNCell(_Cell):
    """One step of `RNN`.

    >>> gm.nn.RNNCell(4, 3)(gm.ones((8, 4)), gm.zeros((8, 3))).shape
    (8, 3)
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.nonlinearity, self.mode = nonlinearity, _mode_of(nonlinearity)
        super().__init__(input_size, hidden_size, bias, device, dtype)


class LSTMCell(_Cell):
    """One step of `LSTM`, from the input and `(h, c)` to the next `(h, c)`.

    >>> h, c = gm.nn.LSTMCell(4, 3)(gm.ones((8, 4)))
    >>> c.shape
    (8, 3)
    """

    mode = "LSTM"


class GRUCell(_Cell):
    """One step of `GRU`.

    >>> gm.nn.GRUCell(4, 3)(gm.ones(4)).shape
    (3,)
    """

    mode = "GRU"
