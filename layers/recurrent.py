"""Recurrent layers over ``(batch, time, features)``, and their cells."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt

from toolkit.functional import dropping
from toolkit.graph.nodes import Symbol, zeros
from toolkit.layers._common import Init, initial_value, within
from toolkit.layers._sequences import OverSequences, checked_lengths, live_steps
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.ops.dense import Dense
from toolkit.ops.recurrent import KINDS, Recurrence
from toolkit.state.variables import Parameter
from toolkit.support import arguments
from toolkit.tracing.operands import floating

ROLES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Gated(Module):
    """What cells and layers share: sets of four parameters, and a state of h or (h, c)."""

    kind: ClassVar[str]

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size = arguments.whole(self, "input_size", input_size)
        self.hidden_size = arguments.whole(self, "hidden_size", hidden_size)
        self.bias = bool(bias)

    @property
    def _kind(self) -> str:
        if self.kind == "rnn":
            return arguments.one_of(
                self, "nonlinearity", vars(self)["nonlinearity"], ("tanh", "relu")
            )
        return self.kind

    def _add_parameters(
        self, suffix: str, inputs: int, weight_init: Init, recurrent_init: Init, bias_init: Init
    ) -> None:
        size, gates = self.hidden_size, KINDS[self._kind].gates
        shapes = [(size, inputs), (size, size), (size,), (size,)][: 4 if self.bias else 2]
        inits: Sequence[Any] = (weight_init, recurrent_init, bias_init, bias_init)
        for role, shape, chosen in zip(ROLES, shapes, inits, strict=False):
            if callable(chosen) or np.ndim(chosen) == 0:  # each gate by itself
                value = np.concatenate(
                    [initial_value(self, shape, chosen, within(size)) for _ in range(gates)]
                )
            else:
                value = initial_value(self, (gates * size, *shape[1:]), chosen)
            setattr(self, role + suffix, Parameter(value))

    def _operands(self, suffix: str, x: Symbol, h: Symbol, c: Symbol) -> list[Symbol]:
        """The input's projection, h, c, and the state's weight and bias, in one dtype."""
        weights = [getattr(self, role + suffix, None) for role in ROLES]
        x, h, c, weight_ih, weight_hh, *biases = floating(x, h, c, *weights)
        bias_hh = biases[1] if biases else zeros(checks.lengths(weight_hh)[:1], x.dtype)
        return [Dense()(x, weight_ih, *biases[:1]), h, c, weight_hh, bias_hh]

    def _first_state(self, hx: Any, x: Symbol, stacked: Sequence[int] = ()) -> list[Symbol]:
        """h and c, checked. All but the LSTM get a c of zeros, which nothing reads."""
        shape = [*stacked, checks.length(x, 0), self.hidden_size]
        nothing = zeros(shape, x.dtype)
        if hx is None:
            return [nothing, nothing]
        if self.kind == "lstm" and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError("expected the state as a pair (h, c)")
        message = "expected a state of shape {1}, got {0}"
        given = [
            checks.require_same_shape(floating(state)[0], nothing, message)[0]
            for state in (hx if self.kind == "lstm" else [hx])
        ]
        return [*given, nothing][:2]

    def _state(self, h: Symbol, c: Symbol) -> Any:
        return (h, c) if self.kind == "lstm" else h

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}" + ", bias=False" * (not self.bias)


class _Cell(_Gated):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        weight_init: Init = None,
        recurrent_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_parameters("", input_size, weight_init, recurrent_init, bias_init)

    def initial_state(self, x: Symbol) -> Any:
        """Returns a state of zeros for one step's input `x`, of shape ``(batch, input_size)``."""
        return self._state(*self._first_state(None, floating(x)[0]))

    def symb_forward(self, x: Symbol, hx: Any = None) -> Any:
        (x,) = floating(x)
        message = f"expected input of shape (batch, {self.input_size}), got {{0}}"
        x = checks.require_length(x, 1, self.input_size, message, x.ndim == 2)
        projected, h, c, weight, bias = self._operands("", x, *self._first_state(hx, x))
        return self._state(*KINDS[self._kind].step(projected, Dense()(h, weight, bias), h, c))


class RNNCell(_Cell):
    """One step of `RNN`, with its formula, called as ``h = cell(x, h)``.

    x is ``(batch, input_size)``, and h is ``(batch, hidden_size)``. A state that is left out is
    zeros. The state dict holds ``weight_ih`` of shape ``(hidden_size, input_size)``, ``weight_hh``
    of ``(hidden_size, hidden_size)``, and ``bias_ih`` and ``bias_hh`` of ``(hidden_size,)``. The
    arguments are as for `RNN`.
    """

    kind = "rnn"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        **inits: Init,
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, **inits)


class GRUCell(_Cell):
    """One step of `GRU`, with its formula, called as ``h = cell(x, h)``.

    x is ``(batch, input_size)``, and h is ``(batch, hidden_size)``. A state that is left out is
    zeros. The state dict holds ``weight_ih`` of shape ``(3 * hidden_size, input_size)``,
    ``weight_hh`` of ``(3 * hidden_size, hidden_size)``, and ``bias_ih`` and ``bias_hh`` of
    ``(3 * hidden_size,)``. The arguments are as for `GRU`.
    """

    kind = "gru"


class LSTMCell(_Cell):
    """One step of `LSTM`, with its formula, called as ``h, c = cell(x, (h, c))``.

    x is ``(batch, input_size)``, and h and c are ``(batch, hidden_size)``. A state that is left out
    is zeros. The state dict holds ``weight_ih`` of shape ``(4 * hidden_size, input_size)``,
    ``weight_hh`` of ``(4 * hidden_size, hidden_size)``, and ``bias_ih`` and ``bias_hh`` of
    ``(4 * hidden_size,)``. The arguments are as for `LSTM`.
    """

    kind = "lstm"


class _Stack(_Gated, OverSequences):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        weight_init: Init = None,
        recurrent_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.batch_first = bool(batch_first)
        self.num_layers = arguments.whole(self, "num_layers", num_layers)
        self.dropout = arguments.number(self, "dropout", dropout, 0, 1)
        self.bidirectional = bool(bidirectional)
        for layer in range(num_layers):
            inputs = hidden_size * len(self._suffixes(0)) if layer else input_size
            for suffix in self._suffixes(layer):
                self._add_parameters(suffix, inputs, weight_init, recurrent_init, bias_init)

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def symb_forward(
        self, x: Symbol, hx: Any = None, lengths: Symbol | None = None
    ) -> tuple[Symbol, Any]:
        x = self._swapped(self._checked(x, self.input_size))
        ends = checked_lengths(x, lengths)
        if lengths is not None:  # not even NaN in the padding may reach the weights' gradients
            x = pt.switch(live_steps(x, ends)[..., None], x, 0)
        first_h, first_c = self._first_state(hx, x, [self.num_layers * len(self._suffixes(0))])
        last_h: list[Symbol] = []
        last_c: list[Symbol] = []
        for layer in range(self.num_layers):
            x = dropping.dropout(x, self.dropout if layer else 0, self.training_mode)
            outputs: list[Symbol] = []
            for suffix in self._suffixes(layer):
                operands = self._operands(suffix, x, first_h[len(last_h)], first_c[len(last_c)])
                y, h, c, *_ = Recurrence(self._kind, suffix.endswith("reverse"))(*operands, ends)
                for results, result in ((outputs, y), (last_h, h), (last_c, c)):
                    results.append(result)
            x = pt.concatenate(outputs, axis=2)
        return self._swapped(x), self._state(pt.stack(last_h), pt.stack(last_c))

    def extra_repr(self) -> str:
        text = super().extra_repr() + f", num_layers={self.num_layers}" * (self.num_layers > 1)
        return (
            text
            + f", dropout={self.dropout}" * (self.dropout > 0)
            + ", bidirectional=True" * self.bidirectional
            + self._shown_order()
        )


class RNN(_Stack):
    """Elman's simple recurrent network, run over whole sequences.

    Each step computes ``h = tanh(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)``, or the
    same with a ReLU if `nonlinearity` is "relu".

    Call it as ``output, h = layer(x, hx=None, lengths=None)``. x is ``(batch, time, input_size)``
    and the output ``(batch, time, directions * hidden_size)``. The last state h and the first state
    `hx` are ``(num_layers * directions, batch, hidden_size)``. The further arguments (`bias`,
    `batch_first`, `dropout`, `bidirectional` and the initialisers) and the state dict are those of
    `LSTM`, with `hidden_size` rows in each weight and bias.
    """

    kind = "rnn"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *args: Any,
        **named: Any,
    ) -> None:
        self.nonlinearity = nonlinearity
        settings = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *settings, *args, **named)


class GRU(_Stack):
    """Gated recurrent units, run over whole sequences.

    At each step, ``a = x @ weight_ih.T + bias_ih`` and ``b = h @ weight_hh.T + bias_hh`` are each
    cut into three parts r, z and n, and the state moves on::

        r = sigmoid(a_r + b_r)
        z = sigmoid(a_z + b_z)
        h = z * h + (1 - z) * tanh(a_n + r * b_n)

    Call it as ``output, h = layer(x, hx=None, lengths=None)``. x is ``(batch, time, input_size)``
    and the output ``(batch, time, directions * hidden_size)``. The last state h and the first state
    `hx` are ``(num_layers * directions, batch, hidden_size)``. The arguments and the state dict are
    those of `LSTM`, with ``3 * hidden_size`` rows in each weight and bias.
    """

    kind = "gru"


class LSTM(_Stack):
    """Long short-term memory, run over whole sequences.

    At each step, ``x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh`` is cut into four parts
    i, f, g and o, and the state moves on::

        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    Call it as ``output, (h, c) = lstm(x, hx=None, lengths=None)``, with these shapes:

    - x is ``(batch, time, input_size)``.
    - The output is the last layer's h at each step, ``(batch, time, directions * hidden_size)``.
    - The last h and c are each ``(num_layers * directions, batch, hidden_size)``. The first state
      `hx` is such a pair too, and zeros by default.
    - `lengths` is ``(batch,)``. The steps after a row's length are padding: their output is zero,
      and they affect neither the last state nor the reverse direction.

    Parameters
    ----------
    num_layers : int
        How many layers are stacked, each reading the output of the one before.
    bias : bool
        Whether there are biases.
    batch_first : bool
        True, the default, puts the batch axis first. False, PyTorch's default, puts time first.
    dropout : float
        Applied between layers, in train mode.
    bidirectional : bool
        Whether each layer also runs backward in time. There are then 2 directions, and else 1.
    weight_init, recurrent_init, bias_init : initialiser, number or array
        The first values of the input's weights, the state's weights and both biases. An initialiser
        is applied gate by gate. All default to uniform within ``1 / sqrt(hidden_size)`` of zero.

    Notes
    -----
    For layer 0 the state dict holds ``weight_ih_l0`` of shape ``(4 * hidden_size, input_size)``,
    ``weight_hh_l0`` of ``(4 * hidden_size, hidden_size)``, and ``bias_ih_l0`` and ``bias_hh_l0`` of
    ``(4 * hidden_size,)``. Later layers have ``directions * hidden_size`` inputs. The backward
    direction's names end in ``_reverse``.

    Examples
    --------
    >>> import numpy as np
    >>> output, (h, c) = LSTM(3, 8, bidirectional=True).forward(np.ones((2, 5, 3)), lengths=[5, 2])
    >>> output.shape, h.shape
    ((2, 5, 16), (2, 2, 8))
    """

    kind = "lstm"
