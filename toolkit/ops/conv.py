"""Convolution in any number of dimensions, as contractions over sliding-window views.

The kernel side works channels-last, and hands results back as transposed views, so a chain of
layers never moves its data to the user's channels-first order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import gcd, prod

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, zeros
from toolkit.kernels import winograd
from toolkit.kernels.algebra import contract, sum_over
from toolkit.kernels.array import Array
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths
from toolkit.ops.checks import lengths
from toolkit.ops.window import PADDINGS, Sweep, Window


@dataclass(frozen=True)
class Conv(KernelOp):
    """Cross-correlates ``x (batch, in, ...)`` and ``weight (out, in / groups, ...)``, plus bias."""

    window: Window
    groups: int = 1

    def definition(self, x: Symbol, weight: Symbol, *bias: Symbol) -> list[Symbol]:
        patches = self.window.patches(x, 0)
        outputs, taps, batch, _ = lengths(patches)
        filters, channels, *_ = lengths(weight)
        rows = patches.reshape((outputs, taps, batch, self.groups, channels)).transpose(
            3, 0, 2, 4, 1
        )
        rows = rows.reshape((self.groups, outputs * batch, channels * taps))
        columns = weight.reshape((self.groups, filters // self.groups, channels * taps))
        y = (rows @ columns.mT).transpose(1, 0, 2).reshape((outputs, batch, filters))
        return [self.window.unflatten(pt.add(y, *bias), x)]

    def shapes(self, x: Lengths, weight: Lengths, *bias: Lengths) -> list[Lengths]:
        return [(x[0], weight[0], *self.window.output_lengths(x))]

    def tangent(self, inputs: Sequence[Symbol], tangents: dict[int, Symbol]) -> Symbol:
        return _bilinear_tangent(self, inputs, tangents)

    def forward(self, plan: Plan, x: Array, weight: Array, *bias: Array) -> list[Array]:
        y = _channels_last(plan, self.shapes(x.shape, weight.shape)[0], x.dtype)
        if self._suits_winograd(
            plan, y, taps := self._filters(weight).take(0), plan.is_steady(weight)
        ):
            winograd.convolve(plan, _last(y), _last(x), taps, self._before, *bias)
            return [y]
        biases = [b.split(0, self.groups) for b in bias]
        patches, filters = self._patches(plan, x), self._filters(_taps_outside(plan, weight))
        contract(plan, self._grouped(y), patches, filters, 1, x.ndim - 1, *biases)
        return [y]

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        x, weight, *bias = inputs
        dout = plan.dense(_last(dout)).moveaxis(-1, 1)
        dbias = [sum_over(plan, dout, [0, *range(2, x.ndim)]) for _ in bias]
        dweight = self.weight_gradient(plan, x, dout, weight.shape)
        return [self.input_gradient(plan, dout, weight, x.shape), dweight, *dbias]

    def weight_gradient(self, plan: Plan, x: Array, dout: Array, shape: Sequence[int]) -> Array:
        dweight = plan.empty(shape, x.dtype)
        if self._suits_winograd(plan, dout, taps := self._filters(dweight).take(0)):
            winograd.filter_gradient(plan, taps, _last(x), _last(dout), self._before)
            return dweight
        taps_first = self._patches(plan, x).transpose(
            0, *range(x.ndim, 2 * x.ndim - 1), *range(1, x.ndim)
        )
        contract(plan, self._filters(dweight), taps_first, self._grouped(dout), 1, x.ndim - 1)
        return dweight

    def input_gradient(self, plan: Plan, dout: Array, weight: Array, shape: Sequence[int]) -> Array:
        """Input positions that are equal modulo the stride meet the same taps, so each such phase
        is a stride-1 convolution of `dout`, and no product with an inserted zero is computed."""
        sweeps, filters = self.window.sweeps, self._filters(weight).moveaxis(-1, -2)
        dx = _channels_last(plan, shape, dout.dtype)
        if self._suits_winograd(plan, dx, filters.take(0)):
            flipped = filters.take(0, slice(None, None, -1), slice(None, None, -1))
            before = [s.size - 1 - s.before for s in sweeps]
            winograd.convolve(plan, _last(dx), _last(dout), flipped, before)
            return dx
        before = [max(0, (s.extent - 1 - s.before) // s.stride) for s in sweeps]
        after = [
            max(0, (length - 1 + s.before) // s.stride - (count - 1))
            for s, length, count in zip(sweeps, shape[2:], dout.shape[2:], strict=True)
        ]
        padded = self._grouped(_pad(plan, dout, before, after))
        filters = self._filters(_taps_outside(plan, weight)).moveaxis(-1, -2)
        for phase in product(*(range(s.stride) for s in sweeps)):
            every = [slice(first, None, s.stride) for s, first in zip(sweeps, phase, strict=True)]
            target = self._grouped(dx).take(slice(None), slice(None), *every)
            taps, starts, steps = zip(*map(_phase_taps, sweeps, phase, before), strict=True)
            chosen = filters.take(slice(None), *taps)
            ones = [1] * len(sweeps)
            patches = _slide(padded, target.shape[2:-1], ones, chosen.shape[1:-2], steps, starts)
            contract(plan, target, patches, chosen, 1, len(sweeps) + 1)
        return dx

    def _suits_winograd(
        self, plan: Plan, y: Array, filters: Array, is_steady: bool = False
    ) -> bool:
        is_plain = all(s.stride == s.dilation == 1 for s in self.window.sweeps)
        is_planar = y.ndim == 4 and self.groups == 1
        return is_plain and is_planar and winograd.pays(plan, _last(y), filters.shape, is_steady)

    @property
    def _before(self) -> list[int]:
        return [sweep.before for sweep in self.window.sweeps]

    def _grouped(self, x: Array) -> Array:
        """As ``(group, batch, *spatial, channel)``."""
        return x.split(1, self.groups).transpose(1, 0, *range(3, x.ndim + 1), 2)

    def _filters(self, weight: Array) -> Array:
        """As ``(group, *taps, input channel, output channel)``."""
        return weight.split(0, self.groups).transpose(0, *range(3, weight.ndim + 1), 2, 1)

    def _patches(self, plan: Plan, x: Array) -> Array:
        size, stride, before, after, dilation, _ = zip(*self.window.sweeps, strict=True)
        padded = self._grouped(_pad(plan, x, before, [max(0, n) for n in after]))
        outputs = self.window.output_lengths(x.shape)
        return _slide(padded, outputs, stride, size, dilation, [0] * len(size))


@dataclass(frozen=True)
class ConvTranspose(KernelOp):
    """The gradient of `conv` for its input, as a function of a cotangent and the weight.

    The output is the shortest input for which `conv` gives the cotangent's shape, so the padding
    after an axis may be negative, to lengthen it.
    """

    conv: Conv

    def definition(self, x: Symbol, weight: Symbol) -> list[Symbol]:
        origin = zeros(self.shapes(lengths(x), lengths(weight))[0], x.dtype)
        return self.conv.defined_gradients([origin, weight], [0], {0: x})

    def shapes(self, x: Lengths, weight: Lengths) -> list[Lengths]:
        axes = zip(self.conv.window.sweeps, x[2:], strict=True)
        spatial = [(n - 1) * s.stride + s.extent - s.before - s.after for s, n in axes]
        return [(x[0], weight[1] * self.conv.groups, *spatial)]

    def tangent(self, inputs: Sequence[Symbol], tangents: dict[int, Symbol]) -> Symbol:
        return _bilinear_tangent(self, inputs, tangents)

    def forward(self, plan: Plan, x: Array, weight: Array) -> list[Array]:
        return [self.conv.input_gradient(plan, x, weight, self.shapes(x.shape, weight.shape)[0])]

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        x, weight = inputs
        return [
            *self.conv.forward(plan, dout, weight),
            self.conv.weight_gradient(plan, dout, x, weight.shape),
        ]


@dataclass(frozen=True)
class AnySizeConv(KernelOp):
    """A `Conv` or, with `output_padding`, a `ConvTranspose`, of whatever size its weight has.

    It stands for them where that size is not known while tracing.
    """

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[int, ...] | str  # for both sides of each axis; "half"; or a key of PADDINGS
    groups: int
    output_padding: tuple[int, ...] | None = None

    def _pads(self, axis: int, sweep: Sweep) -> tuple[int, int]:
        if not isinstance(self.padding, str):
            return self.padding[axis], self.padding[axis]
        if self.padding == "half":
            return sweep.extent // 2, sweep.extent // 2
        if self.output_padding is None or self.padding not in ("same", "causal"):
            return PADDINGS[self.padding](sweep.extent - 1)
        surplus = sweep.extent - sweep.stride  # over stride outputs for each input
        before = surplus // 2 * (surplus > 0) if self.padding == "same" else 0
        return before, surplus - before

    def window(self, weight: Lengths) -> Window:
        sweeps = []
        for axis, size in enumerate(weight[2:]):
            sweep = Sweep(size, self.strides[axis], dilation=self.dilations[axis])
            before, after = self._pads(axis, sweep)
            extra = self.output_padding[axis] if self.output_padding else 0
            sweeps.append(sweep._replace(before=before, after=after - extra))
        return Window(tuple(sweeps))

    def sized(self, weight: Lengths) -> KernelOp:
        """The op for a weight of these lengths. Only with integers may it be part of a graph."""
        conv = Conv(self.window(weight), self.groups)
        return conv if self.output_padding is None else ConvTranspose(conv)

    def definition(self, *inputs: Symbol) -> list[Symbol]:
        return self.sized(lengths(inputs[1])).definition(*inputs)

    def shapes(self, *shapes: Lengths) -> list[Lengths]:
        return self.sized(shapes[1]).shapes(*shapes)

    def tangent(self, inputs: Sequence[Symbol], tangents: dict[int, Symbol]) -> Symbol:
        return _bilinear_tangent(self, inputs, tangents)

    def forward(self, plan: Plan, *inputs: Array) -> list[Array]:
        return self.sized(inputs[1].shape).forward(plan, *inputs)

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        return self.sized(inputs[1].shape).backward(plan, inputs, outputs, dout)


def _bilinear_tangent(
    op: KernelOp, inputs: Sequence[Symbol], tangents: dict[int, Symbol]
) -> Symbol:
    x, weight = inputs[:2]
    terms: dict[int, Callable[[Symbol], Symbol]] = {
        0: lambda dx: op(dx, weight),
        1: lambda dweight: op(x, dweight),
        2: lambda dbias: pt.shape_padleft(pt.shape_padright(dbias, x.ndim - 2)),
    }
    return pt.add(*(terms[i](tangent) for i, tangent in tangents.items()))


def _phase_taps(sweep: Sweep, phase: int, padding: int) -> tuple[slice, int, int]:
    """The taps that reach input `phase`, the padded output that the first reads, and its change."""
    period = sweep.stride // gcd(sweep.stride, sweep.dilation)
    for tap in range(min(period, sweep.size)):
        output, misses = divmod(phase + sweep.before - tap * sweep.dilation, sweep.stride)
        if not misses:
            return (
                slice(tap, None, period),
                output + padding,
                -period * sweep.dilation // sweep.stride,
            )
    return slice(0), 0, 0


def _last(x: Array) -> Array:
    return x.moveaxis(1, -1)


def _channels_last(plan: Plan, shape: Sequence[int], dtype: str) -> Array:
    return plan.empty((shape[0], *shape[2:], shape[1]), dtype).moveaxis(-1, 1)


def _taps_outside(plan: Plan, weight: Array) -> Array:
    """The weight with its input channels side by side, from where it is quickly packed."""
    return plan.dense(_last(weight)).moveaxis(-1, 1)


def _pad(plan: Plan, x: Array, before: Sequence[int], after: Sequence[int]) -> Array:
    if not any(before) and not any(after):
        return plan.dense(_last(x)).moveaxis(-1, 1)
    spatial = [sum(parts) for parts in zip(before, x.shape[2:], after, strict=True)]
    padded = _channels_last(plan, (*x.shape[:2], *spatial), x.dtype)
    middle = padded
    for axis, (start, length) in enumerate(zip(before, x.shape[2:], strict=True), 2):
        every = [slice(None)] * axis
        for border in (slice(start), slice(start + length, None)):
            plan.fill(middle.take(*every, border), 0)
        middle = middle.take(*every, slice(start, start + length))
    plan.assign(middle, x)
    return padded


def _slide(x: Array, *geometry: Sequence[int]) -> Array:
    """From ``(group, batch, *spatial, channel)`` to ``(group, batch, *outputs, *taps, channel)``.

    `geometry` gives, for each axis, the outputs and their step, the taps and theirs, and the start.
    """
    outputs, output_steps, taps, tap_steps, starts = geometry

    def in_memory(steps: Sequence[int]) -> list[int]:
        return [prod(pair) for pair in zip(steps, x.strides[2:-1], strict=True)]

    return x.view(
        (*x.shape[:2], *outputs, *taps, x.shape[-1]),
        (*x.strides[:2], *in_memory(output_steps), *in_memory(tap_steps), x.strides[-1]),
        sum(in_memory(starts)),
    )
