"""Checks on indices, for Numba and JAX, which follow them without looking at the lengths."""

from pytensor.graph import Apply

from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, reapply
from toolkit.ops import checks


def check_indices(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    """A rule for `rebuild` that checks the masks and arrays of indices of a gather or scatter."""
    is_write = isinstance(node.op, internals.ADVANCED_WRITES)
    if not is_write and not isinstance(node.op, internals.ADVANCED_READS):
        return None
    checked, lengths = list(inputs), checks.lengths(inputs[0])
    for entry in internals.indices_in_place(node.op, range(1 + is_write, node.nin)):
        if isinstance(entry, slice):
            del lengths[0]
            continue
        index = inputs[entry]
        if index.dtype == "bool":
            fits = checks.equal(checks.lengths(index), lengths[: index.ndim])
            message = "a mask of shape {0} does not fit an array of shape {1}"
            checked[entry] = checks.require(index, fits, message, inputs[0])
            del lengths[: index.ndim]
        else:
            wide, length = index.astype("int64"), lengths.pop(0)
            is_inside = (wide >= -length) & (wide < length)
            checked[entry] = checks.require(index, is_inside, "an index is out of range")
    return reapply(node, checked)
