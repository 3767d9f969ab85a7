"""RNN, GRU and LSTM: on the recurrent kernel in their usual forms, and otherwise as a scan."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from toolkit.functional import activations as functions
from toolkit.functional._checks import require_shape
from toolkit.functional.dense import linear
from toolkit.graph.nodes import Symbol, next_state, zeros
from toolkit.layers._sequences import checked_lengths, live_steps, require_steps
from toolkit.onnx.importing.conversion import Node, literal
from toolkit.onnx.importing.table import UnsupportedError, converter
from toolkit.onnx.layers import RECURRENCES
from toolkit.ops import checks
from toolkit.ops.recurrent import Recurrence

USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
ACTIVATIONS = {name: getattr(functions, name) for name in ("sigmoid", "tanh", "relu", "softsign")}
DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

Step = Callable[[Symbol, Symbol, Symbol], tuple[Symbol, Symbol]]  # from the projected x, h and c


def _gates(x: Symbol, count: int, size: int) -> list[Symbol]:
    return [x[..., i * size : (i + 1) * size] for i in range(count)]


def _cell(
    op_type: str,
    weight: Symbol,
    bias: Symbol,
    peepholes: Symbol | None,
    acts: Sequence[Callable[[Symbol], Symbol]],
    resets_late: bool,
) -> Step:
    """One step, with the gates in ONNX's order."""
    size = checks.length(weight, 1)

    def rnn(x: Symbol, h: Symbol, c: Symbol) -> tuple[Symbol, Symbol]:
        return acts[0](x + linear(h, weight, bias)), c

    def gru(x: Symbol, h: Symbol, c: Symbol) -> tuple[Symbol, Symbol]:
        given, own = _gates(x, 3, size), _gates(linear(h, weight, bias), 3, size)
        update, reset = (acts[0](given[i] + own[i]) for i in range(2))
        last = slice(2 * size, None)
        memory = reset * own[2] if resets_late else linear(reset * h, weight[last], bias[last])
        return (1 - update) * acts[1](given[2] + memory) + update * h, c

    def lstm(x: Symbol, h: Symbol, c: Symbol) -> tuple[Symbol, Symbol]:
        i, o, f, g = _gates(x + linear(h, weight, bias), 4, size)
        peep = [literal(0, x)] * 3 if peepholes is None else _gates(peepholes, 3, size)
        c = acts[0](f + peep[2] * c) * c + acts[0](i + peep[0] * c) * acts[1](g)
        return acts[0](o + peep[1] * c) * acts[2](c), c

    return {"RNN": rnn, "GRU": gru, "LSTM": lstm}[op_type]


def _scanned(
    cell: Step, x: Symbol, state: Sequence[Symbol], ends: Symbol, reverse: bool
) -> list[Symbol]:
    def step(x: Symbol, is_live: Symbol, *state: Symbol) -> list[Symbol]:
        pairs = zip(cell(x, *state), state, strict=True)
        return [next_state(pt.switch(is_live[:, None], new, old), old) for new, old in pairs]

    order, is_live = slice(None, None, -1 if reverse else None), live_steps(x, ends)
    sequences = [x.swapaxes(0, 1)[order], is_live.T[order]]
    hs, cs = pytensor.scan(step, sequences, list(state), return_updates=False)
    return [pt.switch(is_live[..., None], hs[order].swapaxes(0, 1), 0), hs[-1], cs[-1]]


def _kernel_for(op_type: str, names: list[str], resets_late: bool) -> str | None:
    if op_type == "RNN":
        return names[0] if names[0] in RECURRENCES else None
    return (
        op_type.lower() if names == USUAL[op_type] and (op_type == "LSTM" or resets_late) else None
    )


@converter("RNN", "GRU", "LSTM", only={"direction": DIRECTIONS, "input_forget": [0]})
def _recurrent(
    node: Node,
    x: Symbol,
    w: Symbol,
    r: Symbol,
    b: Symbol | None = None,
    sequence_lens: Symbol | None = None,
    initial_h: Symbol | None = None,
    initial_c: Symbol | None = None,
    p: Symbol | None = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Symbol, ...]:
    ways, usual, size = DIRECTIONS[direction], USUAL[node.op_type], hidden_size or r.type.shape[2]
    names = [name.lower() for name in activations] or usual * len(ways)
    if not size or not ACTIVATIONS.keys() >= {*names} or len(names) < len(usual) * len(ways):
        raise UnsupportedError(
            f"activations={activations} and hidden_size={size} are not supported"
        )
    wide = size * {"RNN": 1, "GRU": 3, "LSTM": 4}[node.op_type]
    x = require_steps(x if layout else x.swapaxes(0, 1))
    ends, shape = checked_lengths(x, sequence_lens), [len(ways), checks.length(x, 0), size]
    r = require_shape(r, "R", [len(ways), wide, size])
    b = zeros([len(ways), 2 * wide], x.dtype) if b is None else b
    firsts = [
        zeros(shape, x.dtype)
        if s is None
        else require_shape(s.swapaxes(0, layout), "a state", shape)
        for s in (initial_h, initial_c)
    ]
    results = []
    for i, reverse in enumerate(ways):
        own, state = names[i * len(usual) :][: len(usual)], [first[i] for first in firsts]
        weights = [w[i], b[i, :wide], r[i], b[i, wide:]]
        if p is None and (kind := _kernel_for(node.op_type, own, bool(linear_before_reset))):
            rows = np.arange(wide).reshape(-1, size)[np.argsort(RECURRENCES[kind][1])].ravel()
            weights = [each[rows] for each in weights]
            operands = linear(x, *weights[:2]), *state, *weights[2:], ends
            results.append(Recurrence(kind, reverse)(*operands)[:3])
        else:
            acts, peepholes = [ACTIVATIONS[name] for name in own], None if p is None else p[i]
            cell = _cell(
                node.op_type, weights[2], weights[3], peepholes, acts, bool(linear_before_reset)
            )
            results.append(_scanned(cell, linear(x, *weights[:2]), state, ends, reverse))
    ys, *lasts = zip(*results, strict=True)
    y: Any = pt.stack(ys, axis=2)
    return y if layout else y.transpose(1, 2, 0, 3), *(pt.stack(last, layout) for last in lasts)
