"""Normalisation by an array's own statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, zeros
from toolkit.kernels.array import Array
from toolkit.kernels.interface import kernel
from toolkit.kernels.moments import Normaliser
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths
from toolkit.ops.checks import lengths


@dataclass(frozen=True)
class BatchNorm(KernelOp):
    """Standardises over all axes but the last, then scales and shifts.

    Also returns the mean and the biased variance.
    """

    eps: float

    def definition(self, x: Symbol, weight: Symbol, bias: Symbol) -> list[Symbol]:
        rows = tuple(range(x.ndim - 1))
        mean = x.mean(axis=rows)
        variance = pt.square(x - mean).mean(axis=rows)
        scale = weight / pt.sqrt(variance + np.array(self.eps, x.dtype))
        return [(x - mean) * scale + bias, mean, variance]

    def shapes(self, x: Lengths, weight: Lengths, bias: Lengths) -> list[Lengths]:
        return [x, weight, weight]

    def forward(self, plan: Plan, x: Array, weight: Array, bias: Array) -> list[Array]:
        return _normalised(Normaliser(plan, self.eps), x, weight, bias)

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        return Normaliser(plan, self.eps).gradients(inputs[0], dout, inputs[1], *outputs[1:])


@dataclass(frozen=True)
class GroupNorm(KernelOp):
    """Standardises groups of `width` channels of ``(batch, channels, ...)``; scales and shifts.

    It works channels-last, as convolutions do. Two more outputs are for the backward kernel alone.
    """

    eps: float
    width: int

    def definition(self, x: Symbol, weight: Symbol, bias: Symbol) -> list[Symbol]:
        batch, channels, *spatial = lengths(x)
        groups = x.reshape((batch, channels // self.width, self.width * prod(spatial)))
        y = Standardize(self.eps)(groups)[0].reshape(lengths(x))
        weight, bias = (pt.shape_padright(vector, len(spatial)) for vector in (weight, bias))
        return [y * weight + bias, *[zeros((batch, channels), x.dtype)] * 2]

    def shapes(self, x: Lengths, weight: Lengths, bias: Lengths) -> list[Lengths]:
        return [x, x[:2], x[:2]]

    def _normaliser(self, plan: Plan, x: Array) -> Normaliser:
        if x.shape[1] % self.width:
            raise ValueError(f"cannot divide shape {x.shape} into groups of {self.width} channels")
        return Normaliser(plan, self.eps, self.width, by_sample=True)

    def forward(self, plan: Plan, x: Array, weight: Array, bias: Array) -> list[Array]:
        y, *moments = _normalised(self._normaliser(plan, x), x.moveaxis(1, -1), weight, bias)
        return [y.moveaxis(-1, 1), *moments]

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        x, weight, _ = inputs
        if not x.size:
            nothing = plan.constant(0, x.dtype).broadcast_to(weight.shape)
            return [x, nothing, nothing]
        pictures = x.moveaxis(1, -1), dout.moveaxis(1, -1)
        dx, *others = self._normaliser(plan, x).gradients(*pictures, weight, *outputs[1:])
        return [dx.moveaxis(-1, 1), *others]


def _normalised(normaliser: Normaliser, x: Array, weight: Array, bias: Array) -> list[Array]:
    if 0 in x.shape[normaliser.by_sample :] or not x.shape[-1:] == weight.shape == bias.shape:
        raise ValueError(f"cannot normalise shape {x.shape} with weights of shape {weight.shape}")
    moments = normaliser.moments(x := normaliser.plan.dense(x))
    return [normaliser.output(x, weight, bias, *moments), *moments]


@dataclass(frozen=True)
class Standardize(KernelOp):
    """Scales the last axis to a root mean square of 1, after taking out its mean if `centre`.

    Also returns each row's scale.
    """

    eps: float
    centre: bool = True

    def definition(self, x: Symbol) -> list[Symbol]:
        x = x - x.mean(axis=-1, keepdims=True) if self.centre else x
        scale = 1 / pt.sqrt(pt.square(x).mean(axis=-1) + np.array(self.eps, x.dtype))
        return [x * scale[..., None], scale]

    def shapes(self, x: Lengths) -> list[Lengths]:
        return [x, x[:-1]]

    def _call(self, plan: Plan, name: str, writes: list[Array], *reads: Array) -> list[Array]:
        like = writes[0]
        rows, width = prod(like.shape[:-1]), like.shape[-1]
        args = {"rows": rows, "width": width, "centre": self.centre, "eps": self.eps}
        function, tasks = kernel("standardize", name, like.dtype), plan.tasks(2 * like.size)
        plan.call(function, writes, [plan.dense(array) for array in reads], args, tasks)
        return writes

    def forward(self, plan: Plan, x: Array) -> list[Array]:
        return self._call(
            plan, "standardize", [plan.empty(s, x.dtype) for s in self.shapes(x.shape)], x
        )

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        return self._call(
            plan, "standardize_gradient", [plan.empty(dout.shape, dout.dtype)], dout, *outputs
        )
