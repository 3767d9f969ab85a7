"""Normalisation by an array's own statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pytensor.tensor as pt

from toolkit.kernels.array import Array
from toolkit.kernels.build import kernel
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths
from toolkit.ops.graph import Symbol

MOST_LANES = 16  # in any vector of common.h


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

    def _prepare(self, plan: Plan, x: Array) -> tuple[Array, list[int | float], int]:
        """The array for the tasks' sums, the kernels' arguments, and the number of tasks."""
        rows, channels = prod(x.shape[:-1]), x.shape[-1]
        tasks, padded = plan.tasks(x.size, rows), -(-channels // MOST_LANES) * MOST_LANES
        sums = plan.empty((tasks, 2, padded), "float64")
        return sums, [rows, channels, tasks, padded, float(self.eps)], tasks

    def forward(self, plan: Plan, *inputs: Array) -> list[Array]:
        x, weight, bias = map(plan.dense, inputs)
        if not x.size or not x.shape[-1:] == weight.shape == bias.shape:
            raise ValueError(
                f"cannot normalise shape {x.shape} with weights of shape {weight.shape}"
            )
        sums, args, tasks = self._prepare(plan, x)
        y, mean, variance, scale = (plan.empty(like.shape, x.dtype) for like in (x, *[weight] * 3))
        plan.call(kernel("batchnorm", "moment_sums", x.dtype), [sums], [x], args, tasks)
        plan.call(
            kernel("batchnorm", "moments", x.dtype),
            [mean, variance, scale],
            [sums, x, weight],
            args,
        )
        plan.call(
            kernel("batchnorm", "normalize", x.dtype), [y], [x, mean, scale, bias], args, tasks, [x]
        )
        return [y, mean, variance]

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        x, weight, mean, variance, dout = map(plan.dense, (*inputs[:2], *outputs[1:], dout))
        sums, args, tasks = self._prepare(plan, x)
        dx, dweight, dbias = (plan.empty(like.shape, x.dtype) for like in inputs)
        factors = plan.empty((3, *weight.shape), x.dtype)
        plan.call(
            kernel("batchnorm", "gradient_sums", x.dtype), [sums], [x, dout, mean], args, tasks
        )
        function = kernel("batchnorm", "parameter_gradients", x.dtype)
        plan.call(function, [dweight, dbias, factors], [sums, variance, weight], args)
        function = kernel("batchnorm", "input_gradient", x.dtype)
        plan.call(function, [dx], [x, dout, mean, factors], args, tasks, [dout])
        return [dx, dweight, dbias]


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
        args = [prod(like.shape[:-1]), like.shape[-1], self.centre, float(self.eps)]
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
