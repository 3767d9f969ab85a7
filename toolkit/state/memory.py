"""Noticing that an input lies in the memory of state, as ``get_value(borrow=True)`` does."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.lib.array_utils import byte_bounds


def _owner(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Memory:
    """Where some arrays lie. The caller keeps them alive."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self.owners = {id(_owner(array)) for array in arrays}
        self._is_foreign = any(_owner(array).base is not None for array in arrays)
        bounds = sorted(map(byte_bounds, arrays))
        self._starts = [start for start, _ in bounds]
        self._ends = list(accumulate((end for _, end in bounds), max))

    def kept_apart(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """`inputs`, with copies in place of those that share this memory.

        Reading an address is slow, so it is spared while all belong to other arrays of NumPy's own.
        """
        for array in inputs:
            owner = array.base
            if owner is None:
                owner = array
            elif type(owner) is not np.ndarray or owner.base is not None:
                break
            if id(owner) in self.owners or self._is_foreign:
                break
        else:
            return inputs
        return [array.copy() if self._has(array) else array for array in inputs]

    def _has(self, array: np.ndarray) -> bool:
        start, end = byte_bounds(array)
        before = bisect_left(self._starts, end)
        return before > 0 and self._ends[before - 1] > start
