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
    """The affine map ``input @ weight.T + bias``.

    The input is ``(..., in_features)``, `weight` is ``(out_features, in_features)`` and `bias` is
    ``(out_features,)``. The output is ``(..., out_features)``.
    """
    x, weight, *biases = floating(input, weight, bias)
    message = "expected weight of shape (out_features, in_features), got {0}"
    outputs, inputs = checks.lengths(checks.require(weight, weight.ndim == 2, message))
    x = require_length(x, -1, inputs, "expected input of shape (..., {size}), got {0}")
    return Dense()(x, weight, *(require_shape(b, "bias", [outputs]) for b in biases))


def bilinear(input1: Symbol, input2: Symbol, weight: Symbol, bias: Symbol | None = None) -> Symbol:
    """Combines two vectors, giving ``input1 @ weight[o] @ input2 + bias[o]`` for each output o.

    The inputs are ``(..., in1)`` and ``(..., in2)``, with equal leading axes. `weight` is
    ``(out, in1, in2)``, `bias` is ``(out,)`` and the output is ``(..., out)``.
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
    """Looks up rows of a table, as ``weight[input]`` does.

    `weight` is ``(num_embeddings, embedding_dim)``. The input has any shape, and holds whole
    numbers from 0 to ``num_embeddings - 1``. The output is ``(*input.shape, embedding_dim)``. The
    row `padding_idx` gets no gradient.
    """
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
    """Turns each class index into a vector of zeros with a 1 at that index.

    The input has any shape, and the output is int64 of shape ``(*tensor.shape, num_classes)``. By
    default `num_classes` is one more than the largest index.

    Examples
    --------
    >>> from toolkit import functional
    >>> functional.one_hot([2, 0], 3).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    indices, count = operands.tensor(tensor), whole(None, "num_classes", num_classes, -1)
    if not is_symbol(count) and count == -1:
        message = "cannot count the classes in shape {0}; give num_classes"
        largest = checks.require(indices, indices.size > 0, message).max().astype("int64")
        count = pt.maximum(largest, 0) + 1
    indices = checks.require_indices(indices, count, _BAD_INDEX)
    return pt.eq(indices[..., None], pt.arange(count, dtype="int64")).astype("int64")
