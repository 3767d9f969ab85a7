"""Softmax and its relatives, over the last axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from toolkit.graph.nodes import Symbol, broadcast
from toolkit.kernels.array import Array
from toolkit.kernels.interface import kernel
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths
from toolkit.ops.checks import length, lengths

EXP_COST = 4  # in streamed elements


def is_label(x: Symbol, labels: Symbol) -> Symbol:
    """A mask like `x`, true at the place on the last axis that each label names."""
    return pt.eq(pt.arange(length(x, -1), dtype="int64"), labels[..., None])


def _largest(x: Symbol) -> Symbol:
    """Each row's maximum, to shift it by. That of an empty row is minus infinity."""
    x = disconnected_grad(x)
    if not x.type.shape[-1]:
        floor = broadcast(pt.constant(-np.inf, dtype=x.dtype), [*lengths(x)[:-1], 1])
        x = pt.concatenate([x, floor], axis=-1)
    return x.max(axis=-1, keepdims=True)


def _over_rows(
    plan: Plan,
    name: str,
    x: Array,
    writes: Sequence[Array],
    *reads: Array,
    may_be_empty: bool = False,
) -> None:
    rows, classes = prod(x.shape[:-1]), x.shape[-1]
    dense = [plan.dense(array) for array in reads]
    tasks = plan.tasks(x.size * EXP_COST, rows)
    args = {"rows": rows, "classes": classes, "may_be_empty": may_be_empty}
    plan.call(kernel("softmax", name, x.dtype), writes, dense, args, tasks)


@dataclass(frozen=True)
class Softmax(KernelOp):
    """``exp(x) / sum(exp(x))``. If `may_be_empty`, a row of minus infinities gives zeros."""

    may_be_empty: bool = False

    def definition(self, x: Symbol) -> list[Symbol]:
        top = _largest(x)
        is_empty = pt.eq(top, -np.inf) & np.array(self.may_be_empty)
        weights = pt.exp(x - pt.switch(is_empty, 0, top))
        return [weights / (weights.sum(axis=-1, keepdims=True) + is_empty)]

    def shapes(self, x: Lengths) -> list[Lengths]:
        return [x]

    def forward(self, plan: Plan, x: Array) -> list[Array]:
        p = plan.empty(x.shape, x.dtype)
        _over_rows(plan, "softmax", x, [p], x, may_be_empty=self.may_be_empty)
        return [p]

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        dx = plan.empty(dout.shape, dout.dtype)
        _over_rows(plan, "softmax_gradient", dx, [dx], dout, *outputs)
        return [dx]


@dataclass(frozen=True)
class LogSoftmax(KernelOp):
    """``x - log(sum(exp(x)))``."""

    def definition(self, x: Symbol) -> list[Symbol]:
        shifted = x - _largest(x)
        return [shifted - pt.log(pt.exp(shifted).sum(axis=-1, keepdims=True))]

    def shapes(self, x: Lengths) -> list[Lengths]:
        return [x]

    def forward(self, plan: Plan, x: Array) -> list[Array]:
        log_p = plan.empty(x.shape, x.dtype)
        _over_rows(plan, "log_softmax", x, [log_p], x)
        return [log_p]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Symbol]:
        (log_p,), (dout,) = outputs, cotangents
        return [dout - pt.exp(log_p) * dout.sum(axis=-1, keepdims=True)]


@dataclass(frozen=True)
class LogSumExp(KernelOp):
    """``log(sum(exp(x)))``. A row of minus infinities has a gradient of zeros."""

    def definition(self, x: Symbol) -> list[Symbol]:
        top = _largest(x)
        top = pt.switch(pt.isinf(top), 0, top)
        return [pt.log(pt.exp(x - top).sum(axis=-1)) + top[..., 0]]

    def shapes(self, x: Lengths) -> list[Lengths]:
        return [x[:-1]]

    def forward(self, plan: Plan, x: Array) -> list[Array]:
        total = plan.empty(x.shape[:-1], x.dtype)
        _over_rows(plan, "log_sum_exp", x, [total], x)
        return [total]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Symbol]:
        return [Softmax(may_be_empty=True)(*inputs) * cotangents[0][..., None]]


@dataclass(frozen=True)
class SoftmaxCrossEntropy(KernelOp):
    """``-log_softmax(x)[label]`` for int64 labels, and the log-softmax itself.

    A label that is no class gives a loss of 0.
    """

    def definition(self, x: Symbol, labels: Symbol) -> list[Symbol]:
        log_p = LogSoftmax()(x)
        return [pt.switch(is_label(x, labels), -log_p, 0).sum(axis=-1), log_p]

    def shapes(self, x: Lengths, labels: Lengths) -> list[Lengths]:
        return [x[:-1], x]

    def forward(self, plan: Plan, x: Array, labels: Array) -> list[Array]:
        if (labels.shape, labels.dtype) != (x.shape[:-1], "int64"):
            raise ValueError(f"{labels.dtype} labels of shape {labels.shape} for logits {x.shape}")
        results = [plan.empty(shape, x.dtype) for shape in self.shapes(x.shape, labels.shape)]
        _over_rows(plan, "cross_entropy", x, results, x, labels)
        return results

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        x, labels = inputs
        dx = plan.empty(x.shape, x.dtype)
        _over_rows(plan, "cross_entropy_gradient", x, [dx], dout, outputs[1], labels)
        return [dx]
