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


def bilinear(input1: Symbol, input2: Symbol, weight: Symbol, bias: Symbol | None = None) -> Symbol:
    """``input1 @ weight[o] @ input2 + bias[o]`` for each output o.

    From ``(..., in1)`` and ``(..., in2)`` to ``(..., out)``, with a weight of ``(out, in1, in2)``.
    """
    a, b, weight, *biases = floating(input1, input2, weight, bias)
    message = "expected weight of shape (out_features, in1_features, in2_features), got {0}"
    outputs, first, second = checks.lengths(checks.require(weight, weight.ndim == 3, message))
    a = require_length(a, -1, first, "expected input1 of shape (..., {size}), got {0}")
    b = require_length(b, -1, second, "expected input2 of shape (..., {size}), got {0}")
    lead = checks.lengths(a)[:-1]
    message = "expected inputs that differ only on the last axis, got shapes {1} and {0}"
    b = checks.require(b, checks.equal(checks.lengths(b)[:-1], lead), message, a)
    halves = Dense()(b, weight.reshape((outputs * first, second))).reshape((*lead, outputs, first))
    y = (halves * a[..., None, :]).sum(axis=-1)
    return sum((require_shape(each, "bias", [outputs]) for each in biases), start=y)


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
