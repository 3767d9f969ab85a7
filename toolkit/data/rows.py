"""Taking rows from nests of arrays, whether those are in memory or on disk."""

import mmap
from collections.abc import Callable
from typing import Any

import numpy as np

from toolkit.graph import tree


def is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc")


def is_mapped(array: Any) -> bool:
    return isinstance(array, Subset) or _mapping_of(array) is not None


def _mapping_of(array: Any) -> mmap.mmap | None:
    """The file mapping behind an array, unless it has private changes that the file lacks."""
    while isinstance(array, np.ndarray):
        if isinstance(array.base, mmap.mmap):
            return array.base if getattr(array, "mode", "c") != "c" else None
        array = array.base
    return None


class Subset:
    """Some rows of a mapped array, which are read only when they are asked for."""

    def __init__(self, array: Any, rows: np.ndarray) -> None:
        self._read, self._rows = reader(array), rows
        self.shape, self.dtype = (len(rows), *array.shape[1:]), array.dtype

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> Any:
        return self._read(self._rows[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def reader(array: Any) -> Callable[[Any], Any]:
    """A function from a slice or an array of row numbers to those rows."""
    mapping = _mapping_of(array)
    if mapping is None:
        read: Callable[[Any], Any] = (array.iloc if is_pandas(array) else array).__getitem__
        return read

    def read_and_release(rows: Any) -> np.ndarray:
        result = np.array(array[rows])
        mapping.madvise(mmap.MADV_DONTNEED)  # or every page that was read would stay resident
        return result

    return read_and_release


def refuse_missing(table: Any) -> None:
    """Raises ValueError if a DataFrame or Series has a missing cell."""
    frame = table.to_frame() if table.ndim == 1 else table
    rows, columns = np.nonzero(frame.isna().to_numpy())
    if len(rows):
        raise ValueError(
            f"{place(frame.iloc[:, columns[0]], rows[0])} is missing"
            + f", as are {len(rows) - 1} other cells" * (len(rows) > 1)
            + "; drop such rows, or fill them in"
        )


def place(series: Any, position: int) -> str:
    """Names a cell. The tables of `read_table` are indexed by line."""
    return f"{series.index.name or 'row'} {series.index[position]}, column {series.name!r}"


def numeric(table: Any) -> np.ndarray:
    refuse_missing(table)
    try:
        return tree.to_array(table)
    except TypeError:
        frame = table.to_frame() if table.ndim == 1 else table
        names = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "fiub"]
        raise TypeError(
            f"expected numbers in the columns {names}; convert text with data.Encoder, and labels "
            "with data.Labels"
        ) from None


def count_rows(nest: Any) -> int:
    """The length that all arrays of a nest share."""
    leaves = tree.leaves_by_path(nest, lists_are_arrays=True).values()
    shapes = [x.shape if hasattr(x, "shape") else np.shape(x) for x in leaves]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise ValueError(f"expected arrays with equally many rows, got shapes {shapes}")
    return int(shapes[0][0])


def batch_rows(batch: Any) -> int:
    """The length of the first array in a batch; 1 if there is none."""
    first = batch[0] if type(batch) is tuple and batch else batch
    if type(first) is np.ndarray and first.ndim:
        return len(first)
    leaves = tree.leaves_by_path(batch, lists_are_arrays=True).values()
    return next((len(leaf) for leaf in leaves if np.ndim(leaf)), 1)
