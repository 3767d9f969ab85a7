"""BatchNorm, ReLU and max-pooling in a row, with most of the work done after the pooling.

Both of the former keep or reverse the order of a channel's values, so the winners can be found
first. That takes four passes over the large array, forward and backward together, for fifteen.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.kernels.array import Array
from toolkit.kernels.moments import Normaliser
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths
from toolkit.ops.norm import BatchNorm
from toolkit.ops.pool import MaxPool


@dataclass(frozen=True)
class PooledNorm(KernelOp):
    """`pool` of `norm` of a channels-first `x`.

    Inputs: `x`, the weight and bias, and the mean and variance that `norm` gives, to save work.
    Outputs: the result, the winning taps, and the values of `x` there.
    """

    norm: BatchNorm
    pool: MaxPool

    def definition(self, x: Symbol, weight: Symbol, bias: Symbol, *moments: Symbol) -> list[Symbol]:
        normalised = pt.moveaxis(self.norm(pt.moveaxis(x, 1, -1), weight, bias)[0], -1, 1)
        y, winner = self.pool(normalised)
        return [y, winner, pt.zeros_like(y)]  # the last is for the backward kernel alone

    def shapes(self, x: Lengths, *others: Lengths) -> list[Lengths]:
        return self.pool.shapes(x)[:1] * 3

    def dtypes(self, *dtypes: str) -> list[str]:
        return [*self.pool.dtypes(*dtypes), dtypes[0]]

    def differentiable(self, inputs: Sequence[Symbol]) -> list[int]:
        return [0, 1, 2]

    def forward(self, plan: Plan, x: Array, *vectors: Array) -> list[Array]:
        weight, bias, mean, variance = vectors
        results = list(zip(self.pool.shapes(x.shape), self.pool.dtypes(x.dtype), strict=True))
        picked, winner = self.pool.call(plan, "directed_max_pool", x, results, x, weight)
        y = Normaliser(plan, self.norm.eps).output(
            picked.moveaxis(1, -1), weight, bias, mean, variance
        )
        return [y.moveaxis(-1, 1), winner, picked]

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        (x, weight, _, mean, variance), (_, winner, picked) = inputs, outputs
        picked, dy = (plan.dense(array.moveaxis(1, -1)) for array in (picked, dout))
        rows = x.size // x.shape[1]
        dweight, dbias, factors = Normaliser(plan, self.norm.eps).sum_gradients(
            picked, dy, weight, mean, variance, rows=rows
        )
        reads = dy.moveaxis(-1, 1), winner, x, mean, plan.reshape(factors, [factors.size])
        (dx,) = self.pool.call(plan, "pooled_norm_gradient", x, [(x.shape, x.dtype)], *reads)
        return [dx, dweight, dbias]
