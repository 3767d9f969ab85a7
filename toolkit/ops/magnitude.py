"""The size of a set of gradients, which also tells whether all of them are finite."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, promote
from toolkit.kernels.array import Array
from toolkit.kernels.interface import kernel
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths


@dataclass(frozen=True)
class Magnitude(KernelOp):
    """The Euclidean norm of several arrays together, but at most the dtype's largest number.

    In float32 it is therefore finite if and only if they all are.
    """

    def definition(self, *arrays: Symbol) -> list[Symbol]:
        dtype = max(x.dtype for x in arrays)
        total = pt.add(*(pt.square(x.astype("float64")).sum() for x in arrays))
        is_zero = pt.eq(total, 0)  # where the gradient is 0
        norm = pt.switch(is_zero, 0, pt.sqrt(pt.switch(is_zero, 1, total)))
        largest = np.float64(np.finfo(dtype).max)
        return [pt.switch((norm > largest) & (norm < np.inf), largest, norm).astype(dtype)]

    def shapes(self, *shapes: Lengths) -> list[Lengths]:
        return [()]

    def dtypes(self, *dtypes: str) -> list[str]:
        return [max(dtypes)]

    def forward(self, plan: Plan, *arrays: Array) -> list[Array]:
        sums = plan.empty((len(arrays), plan.threads), "float64")
        for i, x in enumerate(arrays):
            terms = plan.dense(x.transpose(*x.memory_order()))
            args = {"size": x.size, "parts": plan.threads}
            function = kernel("magnitude", "squares", x.dtype)
            plan.call(function, [sums.take(i)], [terms], args, plan.tasks(x.size))
        norm = plan.empty((), max(x.dtype for x in arrays))
        ending = {"count": sums.size, "largest": float(np.finfo(norm.dtype).max)}
        plan.call(kernel("magnitude", "root", norm.dtype), [norm], [sums], ending)
        return [norm]


def global_norm(arrays: Iterable[Symbol]) -> Symbol:
    floats = [promote(pt.as_tensor_variable(x))[0] for x in arrays]
    return Magnitude()(*floats) if floats else pt.zeros((), "float32")


def is_finite(x: Symbol) -> Symbol:
    return abs(x) < np.inf
