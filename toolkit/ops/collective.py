"""Sums over the ranks of a data-parallel job, in the middle of a compiled call."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_int64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph import Apply

from toolkit.graph.nodes import Symbol
from toolkit.kernels.array import Array
from toolkit.kernels.interface import kernel
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp, Lengths
from toolkit.support import world


@ctypes.CFUNCTYPE(None, c_void_p, c_int64, c_int64)
def _add_up(address: int, size: int, character: int) -> None:
    dtype = np.dtype(chr(character))
    memory = (ctypes.c_char * (size * dtype.itemsize)).from_address(address)
    world.current.add_up(np.frombuffer(memoryview(memory), dtype))


def through_one_buffer(xp: Any, arrays: Sequence[Any], add_up: Callable[[Any], Any]) -> list[Any]:
    """`add_up` applied to all `arrays` at once. `xp` is NumPy or a library like it."""
    total = add_up(xp.concatenate([xp.ravel(x) for x in arrays]))
    pieces = xp.split(total, np.cumsum([x.size for x in arrays])[:-1])
    return [piece.reshape(x.shape) for piece, x in zip(pieces, arrays, strict=True)]


def summed(vector: np.ndarray) -> np.ndarray:
    world.current.add_up(vector := np.array(vector))
    return vector


@dataclass(frozen=True)
class SumOverRanks(KernelOp):
    """Sums arrays of one dtype, in one message. It has no definition and no gradient."""

    is_pure = False

    def shapes(self, *shapes: Lengths) -> list[Lengths]:
        return list(shapes)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        for cell, total in zip(output_storage, through_one_buffer(np, inputs, summed), strict=True):
            cell[0] = total

    def forward(self, plan: Plan, *inputs: Array) -> list[Array]:
        flat, start, totals = plan.empty([sum(x.size for x in inputs)], inputs[0].dtype), 0, []
        for x in inputs:
            totals.append(plan.reshape(flat.take(slice(start, start := start + x.size)), x.shape))
            plan.assign(totals[-1], x)
        add_up = ctypes.cast(_add_up, c_void_p).value
        args = {"add_up": add_up, "size": flat.size, "type": ord(np.dtype(flat.dtype).char)}
        function = kernel("collective", "sum_over_ranks")
        plan.call(function, [flat], [flat], args, may_fail=True)  # so that it is never dropped
        return totals


def sum_over_ranks(*values: Symbol) -> list[Symbol]:
    return list(SumOverRanks().make_node(*values).outputs)
