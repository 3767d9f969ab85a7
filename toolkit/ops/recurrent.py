"""The RNN, GRU and LSTM recurrences, over whole sequences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, next_state, zeros
from toolkit.kernels.algebra import MULTIPLIES, contract, packed, sum_over
from toolkit.kernels.array import Array
from toolkit.kernels.interface import kernel
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths
from toolkit.ops.checks import length, lengths
from toolkit.ops.relu import relu

# From the input's and the state's projections, each split into gates, h and c, to the next h and c.
Rule = Callable[[Sequence[Symbol], Sequence[Symbol], Symbol, Symbol], tuple[Symbol, Symbol]]


def _tanh(x: Sequence[Symbol], s: Sequence[Symbol], h: Symbol, c: Symbol) -> tuple[Symbol, Symbol]:
    return pt.tanh(x[0] + s[0]), c


def _relu(x: Sequence[Symbol], s: Sequence[Symbol], h: Symbol, c: Symbol) -> tuple[Symbol, Symbol]:
    return relu(x[0] + s[0]), c


def _gru(x: Sequence[Symbol], s: Sequence[Symbol], h: Symbol, c: Symbol) -> tuple[Symbol, Symbol]:
    reset, update = pt.sigmoid(x[0] + s[0]), pt.sigmoid(x[1] + s[1])
    candidate = pt.tanh(x[2] + reset * s[2])
    return candidate + update * (h - candidate), c


def _lstm(x: Sequence[Symbol], s: Sequence[Symbol], h: Symbol, c: Symbol) -> tuple[Symbol, Symbol]:
    i, f, g, o = (a + b for a, b in zip(x, s, strict=True))
    c = pt.sigmoid(f) * c + pt.sigmoid(i) * pt.tanh(g)
    return pt.sigmoid(o) * pt.tanh(c), c


class Kind(NamedTuple):
    number: int  # in recurrent.c
    gates: int
    saved: int  # vectors that the kernel keeps of each step
    rule: Rule

    def step(self, x: Symbol, s: Symbol, h: Symbol, c: Symbol) -> tuple[Symbol, Symbol]:
        size = length(h, -1)
        gates = [slice(i * size, (i + 1) * size) for i in range(self.gates)]
        return self.rule([x[..., gate] for gate in gates], [s[..., gate] for gate in gates], h, c)


KINDS = {
    "tanh": Kind(0, 1, 1, _tanh),
    "relu": Kind(1, 1, 1, _relu),
    "gru": Kind(2, 3, 4, _gru),
    "lstm": Kind(3, 4, 5, _lstm),
}


@dataclass(frozen=True)
class Recurrence(KernelOp):
    """One layer in one direction.

    Inputs: the inputs' projections ``(batch, time, gates * hidden)``, the first h and c, the
    state's weight and bias, and int64 lengths. Outputs: h at every step (zero past a row's length),
    the last h and c, and two arrays for the backward kernel alone. All but the LSTM pass c through.
    """

    kind: str
    reverse: bool

    cotangents = 3

    def definition(
        self, x: Symbol, h: Symbol, c: Symbol, weight: Symbol, bias: Symbol, ends: Symbol
    ) -> list[Symbol]:
        def step(
            projected: Symbol, is_live: Symbol, h: Symbol, c: Symbol, weight: Symbol, bias: Symbol
        ) -> list[Symbol]:
            new = KINDS[self.kind].step(projected, h @ weight.T + bias, h, c)
            return [
                next_state(pt.switch(is_live[:, None], value, old), old)
                for value, old in zip(new, (h, c), strict=True)
            ]

        order = slice(None, None, -1 if self.reverse else None)
        is_live = pt.arange(length(x, 1))[:, None] < ends
        first = [pt.specify_shape(state, (x.type.shape[0], None)) for state in (h, c)]
        sequences = [x.swapaxes(0, 1)[order], is_live[order]]
        hs, cs = pytensor.scan(step, sequences, first, [weight, bias], return_updates=False)
        y = pt.switch(is_live[..., None], hs[order], 0).swapaxes(0, 1)
        unused = [zeros(shape, x.dtype) for shape in self.shapes(lengths(x), lengths(h))[3:]]
        return [y, hs[-1], cs[-1], *unused]

    def shapes(self, x: Lengths, h: Lengths, *others: Lengths) -> list[Lengths]:
        y, last = (*x[:2], h[1]), (x[0], h[1])
        return [y, last, last, (*x[:2], KINDS[self.kind].saved * h[1]), y]

    def _call(
        self,
        plan: Plan,
        name: str,
        inputs: Sequence[Array],
        writes: list[Array],
        reads: list[Array],
    ) -> None:
        x, h, c, weight, bias, ends = inputs
        kind, (batch, steps, wide), hidden = KINDS[self.kind], x.shape, h.shape[1]
        expected = [(batch, hidden), (batch, hidden), (wide, hidden), (wide,), (batch,)]
        if wide != kind.gates * hidden or [a.shape for a in (h, c, weight, bias, ends)] != expected:
            raise ValueError(f"shapes {[a.shape for a in inputs]} do not make a recurrence")
        assert ends.dtype == "int64"
        args = {"kind": kind.number, "gates": kind.gates, "saved": kind.saved}
        args |= {"batch": batch, "steps": steps, "hidden": hidden, "reverse": self.reverse}
        tasks = plan.tasks(2 * x.size + x.size * hidden // MULTIPLIES, batch)
        # The kernels go on from what their states hold, so those count as read as well.
        reads = [*map(plan.dense, (*reads, ends)), *(array for array in writes if array.ndim == 2)]
        plan.call(kernel("recurrent", name, x.dtype), writes, reads, args, tasks)

    def forward(self, plan: Plan, *inputs: Array) -> list[Array]:
        x, h, c, weight, bias, _ = inputs
        y, _, _, saved, old_h = (
            plan.empty(shape, x.dtype) for shape in self.shapes(x.shape, h.shape)
        )
        outputs = [y, plan.copy(h), plan.copy(c), saved, old_h]
        self._call(
            plan, "recur", inputs, outputs, [x, *_matrix(plan, weight.transpose(1, 0)), bias]
        )
        return outputs

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], *douts: Array
    ) -> list[Array]:
        (x, _, _, weight, _, _), (saved, old_h), (dy, dh, dc) = inputs, outputs[3:], douts
        dx, dweight = plan.empty(x.shape, x.dtype), plan.empty(weight.shape, x.dtype)
        ds = plan.empty(x.shape, x.dtype) if self.kind == "gru" else dx
        dh, dc = plan.copy(dh), plan.copy(dc)
        self._call(
            plan,
            "recur_gradient",
            inputs,
            [dx, ds, dh, dc],
            [dy, saved, old_h, *_matrix(plan, weight)],
        )
        contract(plan, dweight, ds.moveaxis(-1, 0), old_h, 0, 2)
        return [dx, dh, dc, dweight, sum_over(plan, ds, [0, 1])]


def _matrix(plan: Plan, b: Array) -> list[Array]:
    return [packed(plan, b), plan.constant(np.arange(b.shape[0]), "int64")]
