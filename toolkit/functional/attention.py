"""Scaled dot-product attention."""

import numpy as np
import pytensor.tensor as pt

from toolkit.functional._checks import Length, Number, broadcasts, is_one, number
from toolkit.functional.dropping import dropout
from toolkit.graph.nodes import Symbol, is_float, is_symbol
from toolkit.ops import checks
from toolkit.ops.softmax import Softmax
from toolkit.ops.take import Take
from toolkit.support import arguments
from toolkit.tracing.operands import floating, tensor


def scaled_scores(query: Symbol, key: Symbol, scale: Number | None = None) -> Symbol:
    if scale is None:
        size = checks.length(query, -1)
        scale = size.astype(query.dtype) ** -0.5 if is_symbol(size) else size**-0.5
    return (query @ key.mT) * number(query, "scale", scale)


def masked(scores: Symbol, mask: Symbol) -> Symbol:
    """Adds a floating mask. A boolean one is True for what to ignore."""
    if is_float(mask):
        return scores + mask
    return pt.switch(mask, np.array(-np.inf, scores.dtype), scores)


def attention_weights(scores: Symbol, is_causal: bool, past: Length | None = None) -> Symbol:
    """A row in which all is masked gives zeros. `past` keys come before the first query."""
    if is_causal:
        queries, keys = map(pt.arange, checks.lengths(scores)[-2:])
        scores = masked(scores, (queries if past is None else queries + past)[:, None] < keys)
    return Softmax(may_be_empty=True)(scores)


def _for_each_head(x: Symbol, query: Symbol) -> Symbol:
    """Repeats each head of keys or values for its group of the queries' heads."""
    message = "with enable_gqa, expected the heads of {0} to divide those of the query {1}"
    checks.require(x, min(x.ndim, query.ndim) > 2, message, query)
    own, heads = checks.length(x, -3), checks.length(query, -3)
    if is_one(own):
        return x
    x = checks.require(
        x, checks.all_of([own > 0, checks.equal([heads % own], [0])]), message, query
    )
    return Take(x.ndim - 3)(x, pt.arange(heads, dtype="int64") * own // heads)


def _checked_mask(mask: Symbol, scores: Symbol) -> Symbol:
    if mask.dtype != "bool" and not is_float(mask):
        raise TypeError(
            f"expected booleans for attn_mask, with True for what to attend to, got {mask.dtype}; "
            "for a mask in which 1 means keep, pass mask == 1"
        )
    pairs = zip(checks.lengths(mask)[::-1], checks.lengths(scores)[::-1], strict=False)
    fits = [checks.equal([own], [full]) for own, full in pairs if not is_one(own)]
    message = "expected attn_mask to broadcast to (..., queries, keys), here {1}, got {0}"
    return checks.require(mask, checks.all_of([mask.ndim <= scores.ndim, *fits]), message, scores)


def scaled_dot_product_attention(
    query: Symbol,
    key: Symbol,
    value: Symbol,
    attn_mask: Symbol | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Number | None = None,
    enable_gqa: bool = False,
) -> Symbol:
    """Attention, ``softmax(scale * query @ key.mT) @ value``.

    Each query gets a mean of the values, weighted by how well it matches their keys. A query for
    which every key is masked gets zeros. Leading axes, such as batch and heads, are broadcast.

    Parameters
    ----------
    query : array
        Of shape ``(..., queries, size)``.
    key : array
        Of shape ``(..., keys, size)``.
    value : array
        Of shape ``(..., keys, value_size)``.
    attn_mask : array, optional
        It must broadcast to ``(..., queries, keys)``. True means attend, which is the opposite of
        its meaning in `MultiheadAttention`. Floats are added to the scores.
    dropout_p : float
        Dropout on the weights. It is applied in any mode, so pass 0 to evaluate.
    is_causal : bool
        Whether query i ignores the keys after position i.
    scale : float, optional
        By default ``1 / sqrt(size)``.
    enable_gqa : bool
        Whether keys and values may have fewer heads, on axis -3, than the queries. Each of their
        heads then serves a group of the queries' heads.

    Returns
    -------
    array
        Of shape ``(..., queries, value_size)``.
    """
    q, k, v = floating(query, key, value)
    message = (
        "expected query (..., queries, size), key (..., keys, size) and value (..., keys, _), got "
        "{1}, {2} and {3}"
    )
    given = q, k, v
    checks.require(q, min(x.ndim for x in given) > 1, message, *given)
    if enable_gqa:
        k, v = _for_each_head(k, q), _for_each_head(v, q)
    keys, size = checks.lengths(k)[-2:]
    fits = [checks.equal([checks.length(q, -1), checks.length(v, -2)], [size, keys])]
    fits += [broadcasts(a, b, skip=2) for a, b in ((q, k), (q, v), (k, v))]
    scores = scaled_scores(checks.require(q, checks.all_of(fits), message, *given), k, scale)
    if attn_mask is not None:
        mask = _checked_mask(tensor(attn_mask), scores)
        scores = masked(scores, mask if is_float(mask) else ~mask)
    p = arguments.number(None, "dropout_p", dropout_p, 0, 1)
    return dropout(attention_weights(scores, is_causal), p) @ v
