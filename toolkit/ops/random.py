"""Counter-based random numbers, equal bit for bit on every backend."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.kernels.array import Array
from toolkit.kernels.interface import kernel
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths

GOLDEN = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
HASH_COST = 2  # in streamed elements


def _word(number: int) -> Symbol:
    return pt.constant(np.array([number], dtype="uint64"))


def _times(z: Symbol, factor: int) -> Symbol:
    """In two halves, because PyTensor's rewrites pass a product's constants through a float."""
    low = factor % 2**32
    return z * _word(low) + z * _word(factor - low)


def _mix(z: Symbol) -> Symbol:
    """The hash of random.h. PyTensor has no shifts, so these are divisions."""
    for shift, factor in ROUNDS:
        z = z ^ (z // _word(2**shift))
        z = _times(z, factor) if factor > 1 else z
    return z


def derived_key(key: np.ndarray, number: int) -> np.ndarray:
    """`derived_stream`, on an array."""
    z = key ^ np.uint64((number + 1) * GOLDEN % 2**64)
    for shift, factor in ROUNDS:
        z = (z ^ (z >> shift)) * np.uint64(factor)
    return np.asarray(z)


def derived_stream(stream: Symbol, number: Symbol) -> Symbol:
    """An independent stream for each value of an integer."""
    return _mix(stream ^ _times((number + 1).astype("uint64"), GOLDEN))


@dataclass(frozen=True)
class Uniform(KernelOp):
    """Numbers in [0, 1), with the shape and dtype of the first input.

    They are a function of the second, a seed and a count of calls as two uint64, and of `site`.
    """

    site: int

    shape_only = slice(1)

    def definition(self, like: Symbol, stream: Symbol) -> list[Symbol]:
        key = _mix(_mix(stream[0, None] ^ _times(stream[1, None], GOLDEN)) ^ _word(self.site))
        counters = pt.arange(like.size, dtype="int64").astype("uint64")
        precision = np.finfo(like.dtype).nmant + 1
        bits = _mix(key ^ _times(counters, GOLDEN)) // _word(2 ** (64 - precision))
        numbers = bits.astype(like.dtype) * np.array(2.0**-precision, like.dtype)
        return [numbers.reshape(like.shape, ndim=like.ndim)]

    def shapes(self, like: Lengths, stream: Lengths) -> list[Lengths]:
        return [like]

    def forward(self, plan: Plan, like: Array, stream: Array) -> list[Array]:
        assert (stream.shape, stream.dtype) == ((2,), "uint64")
        out = plan.empty(like.shape, like.dtype)
        function, tasks = kernel("random", "uniform", out.dtype), plan.tasks(out.size * HASH_COST)
        plan.call(
            function, [out], [plan.dense(stream)], {"size": out.size, "site": self.site}, tasks
        )
        return [out]
