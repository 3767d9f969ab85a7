"""Rows of a table, reduced in bags of any lengths."""

from typing import Any

import pytensor.tensor as pt

from toolkit.functional.dense import embedding
from toolkit.graph.nodes import Symbol, zeros
from toolkit.ops import checks
from toolkit.ops.rows import LargestInBags
from toolkit.support import arguments
from toolkit.tracing import operands

MODES = ("sum", "mean", "max")


def embedding_bag(
    input: Symbol,
    weight: Symbol,
    offsets: Symbol | None = None,
    *,
    mode: str = "mean",
    per_sample_weights: Symbol | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Symbol:
    """Looks up bags of rows in a table, and gives the sum, mean or maximum of each bag.

    `weight` is ``(num_embeddings, embedding_dim)``. The input is either ``(bags, length)``, with a
    bag of indices in each row, or a vector of all the indices, in which case the vector `offsets`
    says where each bag starts. The output is ``(bags, embedding_dim)``, with zeros for an empty
    bag. `per_sample_weights` has the input's shape and scales each row, which needs ``mode="sum"``.

    Parameters
    ----------
    mode : {"sum", "mean", "max"}
        How the rows of a bag are combined, feature by feature.
    include_last_offset : bool
        Whether `offsets` has one more entry at its end, the length of the input.
    padding_idx : int, optional
        An index that is left out of every bag, and is not counted in a mean.
    """
    arguments.one_of(None, "mode", mode, MODES)
    indices = operands.tensor(input)
    message = "expected input of shape (bags, length), or a vector and offsets, got {0}"
    checks.require(indices, indices.ndim == (2 if offsets is None else 1), message)
    rows = embedding(indices, weight, padding_idx)
    if per_sample_weights is not None:
        if mode != "sum":
            raise ValueError(f"per_sample_weights needs mode='sum', got {mode!r}")
        rows, factors = operands.floating(rows, per_sample_weights)
        message = "expected per_sample_weights of the input's shape {1}, got {0}"
        rows *= checks.require_same_shape(factors, indices, message)[0][..., None]
    counts = pt.ones_like(indices, "bool")
    if padding_idx is not None:
        counts = pt.neq(indices, padding_idx % checks.length(operands.tensor(weight), 0))
        rows = pt.switch(counts[..., None], rows, 0)

    if offsets is None:
        bags = checks.length(indices, 0)
        owners = pt.second(indices, pt.arange(bags, dtype="int64")[:, None])
    else:
        bags, owners = _divided(indices, operands.tensor(offsets), include_last_offset)

    def added(x: Symbol) -> Symbol:
        if offsets is None:
            return x.sum(axis=1)
        return zeros([bags, *checks.lengths(x)[1:]], x.dtype)[owners].inc(x)

    if mode == "max":
        return _largest(rows, pt.switch(counts, owners, -1).ravel(), bags)
    if mode == "sum":
        return added(rows)
    return added(rows) / pt.maximum(added(counts.astype(rows.dtype)), 1)[:, None]


def _divided(indices: Symbol, offsets: Symbol, includes_last: bool) -> tuple[Any, Symbol]:
    """How many bags there are, and the bag of each index."""
    checks.require(offsets, offsets.ndim == 1, "expected a vector for offsets, got shape {0}")
    length = checks.length(indices, 0)
    offsets = checks.require_indices(
        offsets, length + 1, "expected whole offsets from 0 to {1.last}, got {value}"
    )
    bounds = offsets if includes_last else pt.concatenate([offsets, pt.stack([length])])
    bounds = checks.require(bounds, bounds.shape[0] > 0, "expected at least the last offset")
    for condition, message in (
        (pt.eq(bounds[0], 0), "expected offsets that start with 0"),
        (bounds[:-1] <= bounds[1:], "expected offsets that do not decrease"),
        (pt.eq(bounds[-1], length), "expected the last offset to be the input's length"),
    ):
        bounds = checks.require(bounds, condition, message)
    starts = zeros([length + 1], "int64")[bounds[1:]].inc(1)
    return bounds.shape[0] - 1, pt.cumsum(starts[:-1])


def _largest(rows: Symbol, owners: Symbol, bags: Any) -> Symbol:
    """Of equal entries, the first gets the gradient."""
    width = checks.length(rows, -1)
    rows = rows.reshape((owners.shape[0], width))
    places = LargestInBags()(rows, owners, zeros([bags], "bool"))
    then_zeros = pt.concatenate([rows, zeros([1, width], rows.dtype)])  # which -1 names
    return then_zeros[places, pt.arange(width, dtype="int64")]
