"""Running a user's own cell over time."""

from collections.abc import Sequence
from typing import Any

import pytensor
import pytensor.tensor as pt

from toolkit import tracing
from toolkit.compiler.narrowing import narrow
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, next_state, zeros
from toolkit.layers._common import require_module
from toolkit.layers._sequences import checked_lengths, live_steps, require_steps
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.tracing import stream
from toolkit.tracing.operands import floating, tensor


def _where_live(is_live: Symbol, new: Symbol, old: Any) -> Symbol:
    return pt.switch(pt.shape_padright(is_live, new.ndim - is_live.ndim), new, old)


class Recurrent(Module):
    """Runs a cell of your own over the steps of a sequence.

    Call it as ``output, state = layer(x, hx=None, lengths=None)``, where x is
    ``(batch, time, ...)``. At each step, ``cell(x[:, t], state)`` must return the next state: an
    array with the batch axis first, or a tuple, list or dict of such arrays. The first array is the
    step's output, and `output` stacks those as ``(batch, time, ...)``. `state` is the last state.

    Without `hx`, the first state is ``cell.initial_state(x[:, 0])`` or, if the cell has no such
    method, zeros of shape ``(batch, cell.hidden_size)``. `lengths` marks padding, as for `LSTM`.
    With `reverse`, the steps run from last to first. Dropout in the cell draws a new mask at every
    step. The cell's entries in the state dict start with ``cell.``.

    Examples
    --------
    >>> class Total(Module):
    ...     hidden_size = 1
    ...
    ...     def symb_forward(self, x, state):
    ...         return state + x
    >>> Recurrent(Total()).forward([[[1.0], [2.0], [3.0]]])[0].ravel()
    array([1., 3., 6.], dtype=float32)
    """

    def __init__(self, cell: Module, reverse: bool = False) -> None:
        super().__init__()
        self.cell, self.reverse = require_module(self, "as the cell", cell), bool(reverse)

    def _first_state(self, x: Symbol) -> Any:
        if hasattr(self.cell, "initial_state"):
            return self.cell.initial_state(x)
        if hasattr(self.cell, "hidden_size"):
            return zeros((checks.length(x, 0), self.cell.hidden_size), floating(x)[0].dtype)
        raise TypeError(
            "cannot tell the first state: pass hx, or give the cell an initial_state(x) method "
            "or a hidden_size"
        )

    def _step(self, x: Symbol, structure: tree.Structure, state: Sequence[Symbol]) -> list[Symbol]:
        new: list[Symbol] = []
        result = self.cell(x, tree.unflatten(structure, iter(state)))
        tree.flatten(result, new)
        if len(new) != len(state):
            raise TypeError(
                f"expected the cell to return a state of {len(state)} arrays, got {len(new)}"
            )
        return new

    def symb_forward(
        self, x: Symbol, hx: Any = None, lengths: Symbol | None = None
    ) -> tuple[Symbol, Any]:
        x = tensor(x)
        x = require_steps(
            checks.require(x, x.ndim > 1, "expected input of shape (batch, time, ...), got {0}")
        )
        is_live = live_steps(x, checked_lengths(x, lengths))
        x = x if lengths is None else _where_live(is_live, x, pt.zeros((), x.dtype))
        first: list[Symbol] = []
        structure = tree.flatten(self._first_state(x[:, 0]) if hx is None else hx, first)
        first = _narrowed(first)

        # A step outside the scan finds wrong shapes where they can be named, and is never computed.
        message = "expected the cell to keep the state's shape {0}, got {1}"
        with tracing.body():
            trial = self._step(x[:, 0], structure, first)
        first = [
            checks.require_same_shape(old, new, message)[0]
            for old, new in zip(first, trial, strict=True)
        ]

        def step(x: Symbol, is_live: Symbol, time: Symbol, *state: Symbol) -> list[Symbol]:
            with stream.at_step(time):
                new = _narrowed(self._step(x, structure, state))
            if lengths is not None:
                new = [
                    _where_live(is_live, y.astype(old.dtype), old)
                    for y, old in zip(new, state, strict=True)
                ]
            return list(map(next_state, new, state))

        order = slice(None, None, -1 if self.reverse else None)
        sequences = [
            x.swapaxes(0, 1)[order],
            is_live.T[order],
            pt.arange(checks.length(x, 1), dtype="int64"),
        ]
        states = pytensor.scan(step, sequences, first, return_list=True, return_updates=False)
        output = states[0][order].swapaxes(0, 1)
        output = output if lengths is None else _where_live(is_live, output, 0)
        return output, tree.unflatten(structure, (history[-1] for history in states))

    def extra_repr(self) -> str:
        return "reverse=True" * self.reverse


def _narrowed(values: Sequence[Any]) -> list[Symbol]:
    """A scan fixes its body's dtypes while tracing, so the body is narrowed beforehand."""
    symbols, trace = [tensor(value) for value in values], tracing.current()
    return narrow(symbols, ()) if trace and trace.dtype == "float32" else symbols
