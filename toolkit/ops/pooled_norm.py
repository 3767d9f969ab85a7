"""BatchNorm, ReLU and max-pooling in a row, with most of the work done after the pooling.

Both of the former keep or reverse the order of a channel's values, so the winners can be found
first. That takes four passes over the large array, forward and backward together, for fifteen.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, equal_computations
from pytensor.scalar.basic import Switch
from pytensor.tensor.elemwise import DimShuffle

from toolkit.graph.nodes import Symbol, attribute, is_made_by, origin_of, typed_like
from toolkit.kernels.array import Array
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths
from toolkit.ops.checks import unchecked
from toolkit.ops.norm import BatchNorm
from toolkit.ops.pool import MaxPool


def relu(x: Symbol) -> Symbol:
    return pt.switch(x <= 0, 0, x)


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
        y = self.norm.normalise(plan, picked.moveaxis(1, -1), weight, bias, mean, variance)
        return [y.moveaxis(-1, 1), winner, picked]

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        (x, weight, _, mean, variance), (_, winner, picked) = inputs, outputs
        picked, dy = (plan.dense(array.moveaxis(1, -1)) for array in (picked, dout))
        rows = x.size // x.shape[1]
        dweight, dbias, factors = self.norm.sum_gradients(
            plan, picked, dy, weight, mean, variance, rows
        )
        reads = dy.moveaxis(-1, 1), winner, x, mean, plan.reshape(factors, [factors.size])
        (dx,) = self.pool.call(plan, "pooled_norm_gradient", x, [(x.shape, x.dtype)], *reads)
        return [dx, dweight, dbias]


def _before_relu(x: Symbol) -> Symbol | None:
    if not is_made_by(x, Switch):
        return None
    source = x.owner.inputs[2]
    return source if equal_computations([x], [relu(source)], [source], [source]) else None


def _norm_of(x: Symbol) -> Apply | None:
    """The BatchNorm node of whose result `x` is the channels-first view."""
    if not is_made_by(x, DimShuffle) or [*x.owner.op.new_order] != [
        0,
        x.ndim - 1,
        *range(1, x.ndim - 1),
    ]:
        return None
    (y,) = x.owner.inputs
    return y.owner if is_made_by(y, BatchNorm) and y.index == 0 else None


def pool_early(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    """A rule for `rebuild`, before differentiation. What it bypasses stays for other users."""
    if not isinstance(node.op, MaxPool):
        return None
    x, check = unchecked(inputs[0])
    source = _before_relu(x)
    norm = _norm_of(x if source is None else source)
    if norm:
        images, *parameters = norm.inputs
        op = PooledNorm(norm.op, node.op)
        y = op(check(pt.moveaxis(images, -1, 1)), *parameters, *norm.outputs[1:])[0]
    elif source is not None:
        y = node.op(check(source))[0]
    else:
        return None
    attribute([y], origin_of(node.outputs[0]))
    y = typed_like(y if source is None else relu(y), node.outputs[0])
    return [y, node.op(*inputs)[1]]
