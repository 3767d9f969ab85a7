"""DeepFried2's saved states: nested lists of arrays, without names."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from toolkit.state.variables import State

# A name for errors; a variable, or a module with a __setstate__ of its own; and the new value.
Assignments = list[tuple[str, Any, Any]]


class Saved(list[Any]):
    """A state that `np.save` takes although it is ragged, as the NumPy of its day did."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.fromiter(self, object, len(self))
        return array if dtype in (None, object) else np.array([*self], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ([*self],)


def entries(state: Any, name: str, *counts: int) -> list[Any]:
    """The items of a saved list, which NumPy may have turned into an array."""
    if not isinstance(state, list | tuple | np.ndarray) or getattr(state, "ndim", 1) == 0:
        raise ValueError(f"{name}: expected a list, got {type(state).__name__}")
    if counts and len(state) not in counts:
        raise ValueError(f"{name}: expected {counts[0]} entries, got {len(state)}")
    return list(state)


def assign(assignments: Assignments) -> None:
    """Sets all values or none."""
    values: dict[State, tuple[str, np.ndarray]] = {}
    with ExitStack() as undo:
        for name, target, value in assignments:
            try:
                if not isinstance(target, State):
                    undo.callback(target.__setstate__, target.__getstate__())
                    target.__setstate__(value)
                    continue
                array = target.converted(value, name)
            except (TypeError, ValueError, IndexError) as error:
                raise ValueError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
            first_name, first = values.setdefault(target, (name, array))
            if not np.array_equal(first, array, equal_nan=True):
                raise ValueError(
                    f"{first_name} and {name} are shared here, but their values differ"
                )
        undo.pop_all()
    for variable, (_, array) in values.items():
        variable.set_value(array)
