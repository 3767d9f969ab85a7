"""A pass that checks the indices in a user's own expressions."""

from pytensor.graph import Apply

from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, reapply
from toolkit.ops import checks


def check_indices(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    """A rule for `rebuild`. Numba follows arrays of indices without looking at them."""
    checked = list(inputs)
    for position, axis in internals.index_arrays(node):
        index, length = inputs[position], checks.length(inputs[0], axis)
        is_inside = (index.astype("int64") >= -length) & (index < length)
        checked[position] = checks.require(index, is_inside, "index {value} is out of range")
    return reapply(node, checked)
