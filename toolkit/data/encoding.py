"""From a table's text and units to numbers that suit a network, and back.

All three are learnt by `fit`, and go into a checkpoint like a model.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from toolkit.data import numbers, rows
from toolkit.data.batching import Batches
from toolkit.data.tables import MEANT_AS_TEXT, column
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.state.variables import Buffer
from toolkit.support import arguments, extras
from toolkit.tracing.operands import floating, on_axis

MOST_CATEGORIES = 1000
FEW_CATEGORIES = 20  # above which a column whose values hardly repeat is taken for an identifier
ELEMENTS_AT_A_TIME = 1 << 20


def _series(values: Any) -> Any:
    return values if rows.is_pandas(values) else extras.need("pandas", "tables").Series(values)


def _slip(series: Any) -> str:
    """Names the cell that keeps a column of numbers from being one, if it looks like that."""
    is_meant = series.dtype == "category" or series.name in series.attrs.get(MEANT_AS_TEXT, ())
    if is_meant or series.dtype.kind != "O":
        return ""
    cells = list(map(str, (series := series.dropna()).tolist()))
    if (odd := numbers.odd_one(cells)) is None:
        return ""
    return f"{rows.place(series, cells.index(odd))}: {odd!r} is not a number like the others"


def _warn_of_slip(series: Any) -> None:
    if slip := _slip(series):
        arguments.warn(
            f"{slip}, so all count as categories; correct it or, if that is meant, list the column "
            "under read_table's text or give it the dtype 'category'"
        )


def _distinct(series: Any) -> list[Any]:
    found = series.dropna().unique().tolist()
    if not all(isinstance(value, str | int | float) for value in found):
        raise TypeError(f"column {series.name!r} holds {series.dtype}; make it numbers or text")
    spellings: dict[str, Any] = {}
    for value in found:
        if (first := spellings.setdefault(str(value).casefold(), value)) != value:
            arguments.warn(f"column {series.name!r} has {first!r} and {value!r}, which stay apart")
    return sorted(found, key=lambda value: (isinstance(value, str), value))


def _indices(series: Any, known: list[Any], is_lenient: bool = False) -> np.ndarray:
    """Each value's place in `known` or, if `is_lenient`, -1."""
    places = {value: i for i, value in enumerate(known)}
    found = np.array([places.get(value, -1) for value in series.tolist()], "int64")
    if not is_lenient and (found < 0).any():
        rows.refuse_missing(series)
        at = int(np.argmin(found))
        shown = ", ".join(map(repr, known[:10])) + ", ..." * (len(known) > 10)
        raise ValueError(f"{rows.place(series, at)}: {series.tolist()[at]!r} is none of {shown}")
    return found


class Labels:
    """Turns class names into the indices that a loss takes, and back.

    After `fit`, the list ``classes`` holds the names in sorted order.

    Examples
    --------
    >>> labels = Labels().fit(["dog", "cat", "dog"])
    >>> labels.encode(["dog"]), labels.decode([0])
    (array([1]), ['cat'])
    """

    def __init__(self) -> None:
        self.classes: list[Any] = []

    def fit(self, values: Any) -> Self:
        """Learns the classes from a column of values, and returns this object."""
        rows.refuse_missing(series := _series(values))
        if rows.is_pandas(values):
            _warn_of_slip(series)
        self.classes = _distinct(series)
        return self

    def encode(self, values: Any) -> np.ndarray:
        """Returns each value's class index, of shape ``(rows,)``. An unknown value is an error."""
        return _indices(_series(values), self._known())

    def decode(self, indices: ArrayLike) -> list[Any]:
        """Returns a list of the classes that a vector of indices stands for."""
        classes, array = self._known(), np.asarray(indices)
        if array.ndim != 1 or not np.isin(array, range(len(classes))).all():
            raise ValueError(f"Labels: expected a vector of indices from 0 to {len(classes) - 1}")
        return [classes[int(i)] for i in array]

    def _known(self) -> list[Any]:
        if not self.classes:
            raise ValueError("these Labels know no classes yet; call fit, or load them")
        return self.classes

    def state_dict(self) -> dict[str, Any]:
        """Returns the classes, for a checkpoint."""
        return {"classes": list(self.classes)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores what `state_dict` returned."""
        self.classes = list(state["classes"])


class Encoder:
    """Turns a DataFrame into a float32 matrix for a network.

    A column of numbers stays one column. A column of text becomes one column of 0 and 1 for each of
    its categories. Call `fit` on the training table, and then `encode` on any table.

    Parameters
    ----------
    fill : bool
        Whether a missing number becomes its column's mean, and missing or unknown text all zeros.
        Otherwise they are errors.

    Attributes
    ----------
    columns : dict
        For each name, the mean of its numbers or the list of its categories.
    """

    def __init__(self, fill: bool = False) -> None:
        self.fill = bool(fill)
        self.columns: dict[Any, float | list[Any]] = {}

    def fit(self, table: Any) -> Self:
        """Learns each column's mean or categories from a DataFrame, and returns this object."""
        if not hasattr(table, "columns") or not table.size:
            raise ValueError("Encoder: expected a DataFrame with at least one row and one column")
        self.columns = {name: self._learn(series) for name, series in table.items()}
        return self

    def _learn(self, series: Any) -> float | list[Any]:
        if series.isna().all():
            raise ValueError(f"column {series.name!r} is empty; leave it out")
        if series.dtype.kind in "fiub":
            return float(np.nanmean(self._numbers(series, np.nan)))
        count = series.nunique()
        if count > min(MOST_CATEGORIES, max(FEW_CATEGORIES, len(series) // 2)):
            slip = _slip(series)
            raise ValueError(
                f"column {series.name!r} has {count} different texts, such as "
                f"{series.dropna().iloc[0]!r}, too many for categories; leave it out, or turn it "
                "into numbers" + f" ({slip})" * bool(slip)
            )
        _warn_of_slip(series)
        return _distinct(series)

    def _numbers(self, series: Any, mean: float) -> np.ndarray:
        if not self.fill:
            rows.refuse_missing(series)
        is_missing = series.isna().to_numpy()
        values = extras.need("pandas", "tables").to_numeric(series, errors="coerce")
        values = values.to_numpy("float64", na_value=np.nan)
        if (is_bad := ~(abs(values) <= np.finfo("float32").max) & ~is_missing).any():
            at = int(np.argmax(is_bad))
            raise ValueError(
                _slip(series)
                or f"{rows.place(series, at)}: {series.tolist()[at]!r} is no finite number"
            )
        return np.where(is_missing, mean, values)

    def encode(self, table: Any) -> np.ndarray:
        """Returns the ``(rows, features)`` matrix. It finds columns by name, and ignores others."""
        if not self.columns:
            raise ValueError("this Encoder knows no columns yet; call fit, or load it")
        parts = []
        for name, known in self.columns.items():
            series = column(table, name)
            if isinstance(known, list):
                parts.append(_indices(series, known, self.fill)[:, None] == np.arange(len(known)))
            else:
                parts.append(self._numbers(series, known)[:, None])
        return np.concatenate(parts, axis=1, dtype="float32")

    def state_dict(self) -> dict[str, Any]:
        """Returns what `fit` has learnt, for a checkpoint."""
        return {"fill": self.fill, "columns": dict(self.columns)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores what `state_dict` returned."""
        self.fill, self.columns = state["fill"], dict(state["columns"])


class Standardize(Module):
    """A layer that computes ``(x - mean) / std``, with fixed statistics that `fit` sets.

    The input has `num_features` on `axis`, as in ``(batch, num_features, ...)``, and the output has
    the same shape. The state dict holds the buffers ``mean`` and ``std``, each ``(num_features,)``.

    Examples
    --------
    >>> Standardize(1).fit([[1.0], [5.0]]).forward([[7.0]])
    array([[2.]], dtype=float32)
    """

    def __init__(self, num_features: int, axis: int = 1) -> None:
        super().__init__()
        self.num_features = arguments.whole(self, "num_features", num_features)
        self.axis = arguments.integer(self, "axis", axis)
        self.mean, self.std = Buffer(np.zeros(num_features)), Buffer(np.ones(num_features))

    def fit(self, x: Any) -> Self:
        """Sets each feature's mean and standard deviation from `x`, and returns this layer.

        It reads `x` a piece at a time, so that may be memory-mapped. A constant feature gets a
        ``std`` of 1.
        """
        row = int(np.prod((x.shape if hasattr(x, "shape") else np.shape(x))[1:]))
        count, mean, squares = 0, np.zeros(self.num_features), np.zeros(self.num_features)
        for piece in Batches(x, batch_size=1 + ELEMENTS_AT_A_TIME // max(row, 1), shard=False):
            piece = tree.to_array(piece).astype("float64")
            if piece.ndim <= max(1, self.axis) or piece.shape[self.axis] != self.num_features:
                raise ValueError(f"Standardize: {self._expected.format(np.shape(x))}")
            piece = np.moveaxis(piece, self.axis, -1).reshape(-1, self.num_features)
            shift, share = piece.mean(axis=0) - mean, len(piece) / (count + len(piece))
            squares += piece.var(axis=0) * len(piece) + shift**2 * count * share
            count, mean = count + len(piece), mean + shift * share
        if not count or not np.isfinite(squares).all():
            raise ValueError("Standardize: expected at least one row, and no NaN or infinity")
        std = np.sqrt(squares / count)
        self.mean.set_value(mean)
        self.std.set_value(np.where(std > 1e-12 * abs(mean), std, 1))
        return self

    @property
    def _expected(self) -> str:
        return f"expected {self.num_features} features on axis {self.axis}, got shape {{0}}"

    def _operands(self, x: Symbol) -> list[Symbol]:
        x, *vectors = floating(x, self.mean, self.std)
        x = checks.require_length(x, self.axis, self.num_features, self._expected)
        return [x, *(on_axis(vector, self.axis, x.ndim) for vector in vectors)]

    def symb_forward(self, x: Symbol) -> Symbol:
        x, mean, std = self._operands(x)
        return (x - mean) / std

    def inverse(self, y: Any) -> Any:
        """Returns ``y * std + mean``, in the original units, for an array or a symbol."""
        if is_symbol(y):
            y, mean, std = self._operands(y)
            return y * std + mean
        y = tree.to_array(y)
        if y.shape[self.axis :][:1] != (self.num_features,):
            raise ValueError(f"Standardize: {self._expected.format(y.shape)}")
        y = np.moveaxis(y, self.axis, -1) * self.std.readable + self.mean.readable
        return np.moveaxis(y, -1, self.axis)

    def extra_repr(self) -> str:
        return f"{self.num_features}" + f", axis={self.axis}" * (self.axis != 1)
