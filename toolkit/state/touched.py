"""Which rows of a sparse parameter's gradient have been added to, so that none else is visited."""

import numpy as np


class TouchedRows:
    """All other rows are zero, unless `may_miss_some`: the array may have been written by hand."""

    def __init__(self, length: int, may_miss_some: bool = False) -> None:
        self.length, self.may_miss_some = length, may_miss_some
        self._parts, self._count = list[np.ndarray](), 0

    def add(self, indices: np.ndarray) -> None:
        """Takes a vector of int64, in which -1 stands for no row."""
        self._parts.append(indices)
        self._count += len(indices) + 1
        if self._count > 2 * self.length:  # as when the gradient is never cleared
            self._parts = [np.unique(self.indices())]
            self._count = len(self._parts[0])

    def search(self, gradient: np.ndarray) -> None:
        self.add(np.flatnonzero(gradient.any(axis=tuple(range(1, gradient.ndim)))))

    def indices(self) -> np.ndarray:
        if len(self._parts) != 1:
            self._parts = [np.concatenate([np.zeros(0, "int64"), *self._parts])]
        return self._parts[0]


def zero_rows(array: np.ndarray, indices: np.ndarray) -> None:
    """``array[indices] = 0``, which NumPy does in half the time if a row is one item."""
    if array.size and array.flags.c_contiguous:
        rows = array.reshape(-1).view(f"V{array.nbytes // len(array)}")
        rows.put(indices, np.zeros((), rows.dtype))
    else:
        array[indices] = 0
