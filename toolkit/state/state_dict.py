"""Moving a module's state to and from dicts of NumPy arrays, under PyTorch's names."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from toolkit.state.members import Holder, named, walk
from toolkit.state.variables import State

IGNORED_NAME = "num_batches_tracked"


class LoadResult(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def saved_state(root: Holder) -> dict[str, State]:
    """Parameters and persistent buffers. A tied one stands under each of its names."""
    return {
        name: x for name, x in walk(root) if isinstance(x, State) and getattr(x, "persistent", True)
    }


def values(root: Holder) -> dict[str, np.ndarray]:
    return {name: variable.get_value() for name, variable in saved_state(root).items()}


def prepare(
    root: Holder, values: Mapping[str, Any], strict: bool = True
) -> Callable[[], LoadResult]:
    """Checks every entry, and returns a function that assigns them."""
    if not isinstance(values, Mapping):
        raise TypeError(f"expected a dict of names and arrays, got {type(values).__name__}")
    own, problems = saved_state(root), []
    found = ((x, x._sized_for(values, path and f"{path}.")) for path, x in named(root, Holder))
    twins = [(module, twin) for module, twin in found if twin is not None]
    sized = {
        old: new
        for module, twin in twins
        for (_, old), (_, new) in zip(named(module, State), named(twin, State), strict=True)
    }
    pending: dict[State, tuple[str, np.ndarray]] = {}
    for name, variable in own.items():
        if name not in values:
            continue
        try:
            array = sized.get(variable, variable).converted(values[name], name).copy()
        except (ValueError, TypeError) as error:
            problems.append(str(error) if str(error).startswith(name) else f"{name}: {error}")
            continue
        first_name, first = pending.setdefault(variable, (name, array))
        if first is not array and not np.array_equal(first, array, equal_nan=True):
            problems.append(f"{first_name} and {name} are tied here, but their values differ")
    supplied = {variable for name, variable in own.items() if name in values}
    missing = [name for name, x in own.items() if x not in supplied and not x.may_be_missing]
    unexpected = [
        name for name in values if name not in own and str(name).rpartition(".")[2] != IGNORED_NAME
    ]
    for label, names in (("missing", missing), ("unexpected", unexpected)):
        if strict and names:
            problems.append(f"{label} keys: {', '.join(map(str, names))}")
    if problems:
        raise ValueError(
            "\n  ".join([f"cannot load this state into {type(root).__name__}:", *problems])
        )

    def assign() -> LoadResult:
        for module, twin in twins:
            module._take_sizes(twin)
        for variable, (_, array) in pending.items():
            variable.set_value(array)
        for _, module in named(root, Holder):
            module._after_loading()
        return LoadResult(missing, unexpected)

    return assign
