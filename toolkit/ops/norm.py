"""Normalisation by an array's own statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.kernels.array import Array
from toolkit.kernels.interface import kernel
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths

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

    def _prepare(self, plan: Plan, x: Array) -> tuple[Array, dict[str, float], int]:
        """The array for the tasks' sums, the kernels' arguments, and the number of tasks."""
        rows, channels = prod(x.shape[:-1]), x.shape[-1]
        tasks, padded = plan.tasks(x.size, rows), -(-channels // MOST_LANES) * MOST_LANES
        sums = plan.empty((tasks, 2, padded), "float64")
        args = {"rows": rows, "channels": channels, "parts": tasks, "padded": padded}
        return sums, args | {"eps": self.eps}, tasks

    def forward(self, plan: Plan, x: Array, weight: Array, bias: Array) -> list[Array]:
        if not x.size or not x.shape[-1:] == weight.shape == bias.shape:
            raise ValueError(
                f"cannot normalise shape {x.shape} with weights of shape {weight.shape}"
            )
        x, mean, variance = plan.dense(x), *(plan.empty(weight.shape, x.dtype) for _ in range(2))
        sums, args, tasks = self._prepare(plan, x)
        plan.call(kernel("batchnorm", "moment_sums", x.dtype), [sums], [x], args, tasks)
        plan.call(kernel("batchnorm", "moments", x.dtype), [mean, variance], [sums, x], args)
        return [self.normalise(plan, x, weight, bias, mean, variance), mean, variance]

    def normalise(self, plan: Plan, x: Array, *vectors: Array) -> Array:
        """The output for a dense `x`, given the weight, bias, mean and variance."""
        weight, bias, mean, variance = map(plan.dense, vectors)
        _, args, tasks = self._prepare(plan, x)
        y, scale = plan.empty(x.shape, x.dtype), plan.empty(weight.shape, x.dtype)
        plan.call(kernel("batchnorm", "scales", x.dtype), [scale], [variance, weight], args)
        function = kernel("batchnorm", "normalize", x.dtype)
        plan.call(function, [y], [x, mean, scale, bias], args, tasks, [x])
        return y

    def sum_gradients(
        self,
        plan: Plan,
        x: Array,
        dy: Array,
        weight: Array,
        mean: Array,
        variance: Array,
        rows: int,
    ) -> list[Array]:
        """The parameters' gradients and the coefficients of the input's, for a batch of `rows`.

        The dense `x` and `dy` may leave out those rows in which `dy` is zero.
        """
        weight, mean, variance = map(plan.dense, (weight, mean, variance))
        sums, args, tasks = self._prepare(plan, x)
        results = [plan.empty((*lead, *weight.shape), x.dtype) for lead in ((), (), (3,))]
        plan.call(kernel("batchnorm", "gradient_sums", x.dtype), [sums], [x, dy, mean], args, tasks)
        function = kernel("batchnorm", "parameter_gradients", x.dtype)
        plan.call(function, results, [sums, variance, weight], args | {"rows": rows})
        return results

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        x, weight, mean, variance, dout = map(plan.dense, (*inputs[:2], *outputs[1:], dout))
        rows, dx = prod(x.shape[:-1]), plan.empty(x.shape, x.dtype)
        dweight, dbias, factors = self.sum_gradients(plan, x, dout, weight, mean, variance, rows)
        _, args, tasks = self._prepare(plan, x)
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
