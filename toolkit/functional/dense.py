"""Products with a matrix of weights, and the look-up of its rows."""

import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from toolkit.functional._checks import Length, require_length, require_shape, whole
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.ops import checks
from toolkit.ops.dense import Dense
from toolkit.ops.take import Take
from toolkit.support import arguments
from toolkit.tracing import operands
from toolkit.tracing.operands import floating

_BAD_INDEX = "expected whole indices from 0 to {1.last}, got {value}"


def linear(input: Symbol, weight: Symbol, bias: Symbol | None = None) -> Symbol:
    """``input @ weight.T + bias``, from ``(..., in)`` to ``(..., out)``."""
    x, weight, *biases = floating(input, weight, bias)
    message = "expected weight of shape (out_features, in_features), got {0}"
    outputs, inputs = checks.lengths(checks.require(weight, weight.ndim == 2, message))
    x = require_length(x, -1, inputs, "expected input of shape (..., {size}), got {0}")
    return Dense()(x, weight, *(require_shape(b, "bias", [outputs]) for b in biases))


def embedding(input: Symbol, weight: Symbol, padding_idx: int | None = None) -> Symbol:
    """The rows of `weight` that the indices in `input` name. Row `padding_idx` gets no gradient."""
    (table,), indices = floating(weight), operands.tensor(input)
    message = "expected weight of shape (num_embeddings, embedding_dim), got {0}"
    count, size = checks.lengths(checks.require(table, table.ndim == 2, message))
    indices = checks.require_indices(indices, count, _BAD_INDEX)
    if padding_idx is not None:
        row = arguments.integer(None, "padding_idx", padding_idx)
        message = f"expected padding_idx to name a row of the weight {{0}}, got {row}"
        table = checks.require(table, count > max(row, -row - 1), message)
    rows = Take(0)(table, indices.ravel()).reshape((*checks.lengths(indices), size))
    if padding_idx is None:
        return rows
    is_padding = pt.eq(indices, row + count if row < 0 else row)
    return pt.switch(is_padding[..., None], disconnected_grad(rows), rows)


def one_hot(tensor: Symbol, num_classes: Length = -1) -> Symbol:
    """int64 zeros on a new last axis, with a 1 at each index.

    By default there are as many classes as the largest index needs.
    """
    indices, count = operands.tensor(tensor), whole(None, "num_classes", num_classes, -1)
    if not is_symbol(count) and count == -1:
        message = "cannot count the classes in shape {0}; give num_classes"
        largest = checks.require(indices, indices.size > 0, message).max().astype("int64")
        count = pt.maximum(largest, 0) + 1
    indices = checks.require_indices(indices, count, _BAD_INDEX)
    return pt.eq(indices[..., None], pt.arange(count, dtype="int64")).astype("int64")
