"""Multi-head attention."""

from typing import Any

import pytensor.tensor as pt

from toolkit import init
from toolkit.functional import dropping
from toolkit.functional.attention import attention_weights, masked, scaled_scores
from toolkit.graph.nodes import Symbol, is_float, zeros
from toolkit.layers._common import Init, initial_value, require_module
from toolkit.layers._sequences import OverSequences
from toolkit.layers.linear import Linear
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.ops.dense import Dense
from toolkit.state.variables import Parameter
from toolkit.support import arguments
from toolkit.tracing.operands import floating, tensor

Cache = tuple[Symbol, Symbol]  # keys and values, as (batch, heads, time, head size)


def _checked_mask(name: str, mask: Any, shape: list[Any], axes: str) -> Symbol:
    mask = tensor(mask)
    if mask.dtype != "bool" and not is_float(mask):
        raise TypeError(
            f"expected booleans for {name}, with True for what to ignore, got {mask.dtype}; "
            "for a mask in which 1 means keep, pass mask == 0"
        )
    message = f"expected {name} of shape ({axes}), here {{1}}, got {{0}}"
    return checks.require_same_shape(mask, zeros(shape, "bool"), message)[0]


class MultiheadAttention(OverSequences):
    """Scaled dot-product attention with several heads.

    Queries, keys and values are each projected to `embed_dim` features, and split into heads of
    ``head_size = embed_dim / num_heads``. Each head computes
    ``softmax(q @ k.T / sqrt(head_size)) @ v``. The results are joined and projected once more.

    Call it as ``output, weights = layer(query, key, value, ...)``, with these arguments:

    - `query` is ``(batch, queries, embed_dim)``, and so is the output.
    - `key` is ``(batch, keys, kdim)``, and defaults to `query`.
    - `value` is ``(batch, keys, vdim)``, and defaults to `key`.
    - `key_padding_mask` is ``(batch, keys)``. In both masks True means ignore, and floats are added
      to the scores. A query with every key masked gets zero weights.
    - `attn_mask` is ``(queries, keys)``, ``(batch * heads, queries, keys)`` or
      ``(batch, heads, queries, keys)``.
    - ``is_causal=True`` makes query i ignore the keys after i. It needs no `attn_mask`.
    - The weights are ``(batch, queries, keys)``, averaged over the heads. They are
      ``(batch, heads, queries, keys)`` with ``average_attn_weights=False``, and None with
      ``need_weights=False``. Inside a model they cost nothing unless they are used.

    To generate one token at a time, pass ``use_cache=True``. The result then has a third item, the
    projected ``(keys, values)``, each ``(batch, heads, time, head_size)``. Pass that as `cache`
    with only the new positions. They attend to the old ones too, and the result holds a longer
    cache. Masks then cover all keys, and `is_causal` and `rotary` count from the cache's end.

    Parameters
    ----------
    embed_dim : int
        The number of features of the queries and of the output.
    num_heads : int
        It must divide `embed_dim`.
    dropout : float
        Applied to the attention weights in train mode.
    bias : bool
        Whether the projections have biases.
    kdim, vdim : int, optional
        The numbers of features of the keys and of the values, by default `embed_dim`.
    batch_first : bool
        True, the default, puts the batch axis first. False, PyTorch's default, puts time first.
    rotary : Module, optional
        Applied to each head's queries and keys, such as ``RotaryPositions(head_size)``.
    weight_init, bias_init : initialiser or number
        The first values of the projections.

    Notes
    -----
    With E for `embed_dim`, the state dict holds ``in_proj_weight`` of shape ``(3 * E, E)``,
    ``in_proj_bias`` of ``(3 * E,)``, ``out_proj.weight`` of ``(E, E)`` and ``out_proj.bias`` of
    ``(E,)``. If `kdim` or `vdim` differs from E, then ``q_proj_weight``, ``k_proj_weight`` and
    ``v_proj_weight``, of ``(E, E)``, ``(E, kdim)`` and ``(E, vdim)``, replace the first.

    Examples
    --------
    >>> import numpy as np
    >>> output, weights = MultiheadAttention(8, 2).forward(np.ones((1, 2, 8)), is_causal=True)
    >>> weights[0]
    array([[1. , 0. ],
           [0.5, 0.5]], dtype=float32)
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = True,
        rotary: Module | None = None,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        super().__init__()
        self.batch_first = bool(batch_first)
        self.embed_dim = size = arguments.whole(self, "embed_dim", embed_dim)
        self.num_heads = arguments.whole(self, "num_heads", num_heads)
        if size % num_heads:
            raise ValueError(
                f"{type(self).__name__}: expected num_heads to divide embed_dim, got {num_heads} "
                f"and {size}"
            )
        self.dropout = arguments.number(self, "dropout", dropout, 0, 1)
        self.kdim = size if kdim is None else arguments.whole(self, "kdim", kdim)
        self.vdim = size if vdim is None else arguments.whole(self, "vdim", vdim)

        def weight(*shape: int) -> Parameter:
            return Parameter(initial_value(self, shape, weight_init, init.glorot_uniform()))

        if self.kdim == self.vdim == size:
            self.in_proj_weight: Parameter | None = weight(3 * size, size)
        else:
            self.in_proj_weight = None
            self.q_proj_weight = weight(size, size)
            self.k_proj_weight = weight(size, self.kdim)
            self.v_proj_weight = weight(size, self.vdim)
        bias_init = 0 if bias_init is None else bias_init
        self.in_proj_bias = Parameter(initial_value(self, (3 * size,), bias_init)) if bias else None
        self.out_proj = Linear(size, size, bias, weight_init=weight_init, bias_init=bias_init)
        self.rotary = None if rotary is None else require_module(self, "for rotary", rotary)

    def _project(self, query: Symbol, key: Symbol, value: Symbol) -> list[Symbol]:
        size, packed, bias = self.embed_dim, self.in_proj_weight, self.in_proj_bias
        thirds = [slice(i * size, (i + 1) * size) for i in range(3)]
        if query is key is value and packed is not None:
            x = self._swapped(self._checked(query, size, "a query"))
            projected = Dense()(*floating(x, packed, bias))
            return list(pt.split(projected, [size] * 3, n_splits=3, axis=2))
        query = self._swapped(self._checked(query, size, "a query"))
        key = self._swapped(self._checked(key, self.kdim, "a key"))
        value = self._swapped(self._checked(value, self.vdim, "a value"))
        same = checks.equal(
            [checks.length(query, 0), *checks.lengths(key)[:2]],
            [checks.length(key, 0), *checks.lengths(value)[:2]],
        )
        message = (
            "expected one batch size, and as many keys as values, got query {1}, key {0} and "
            "value {2}"
        )
        inputs = query, checks.require(key, same, message, query, value), value
        if packed is None:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        else:
            weights = [packed[third] for third in thirds]
        biases = [None if bias is None else bias[third] for third in thirds]
        return [
            Dense()(*floating(*operands)) for operands in zip(inputs, weights, biases, strict=True)
        ]

    def _apply_masks(self, scores: Symbol, key_padding_mask: Any, attn_mask: Any) -> Symbol:
        batch, heads, queries, keys = shape = checks.lengths(scores)
        if attn_mask is not None:
            forms = {
                3: ([batch * heads, queries, keys], "batch * heads, queries, keys"),
                4: (shape, "batch, heads, queries, keys"),
            }
            mask = _checked_mask(
                "attn_mask",
                attn_mask,
                *forms.get(tensor(attn_mask).ndim, (shape[2:], "queries, keys")),
            )
            scores = masked(scores, mask.reshape(shape) if mask.ndim == 3 else mask)
        if key_padding_mask is not None:
            mask = _checked_mask("key_padding_mask", key_padding_mask, [batch, keys], "batch, keys")
            if is_float(mask):
                message = (
                    "a floating key_padding_mask is added to the scores, but this one holds "
                    "{value}; pass booleans, with True for padding"
                )
                mask = checks.require(mask, mask <= 0, message)
            scores = masked(scores, mask[:, None, None])
        return scores

    def _checked_cache(self, cache: Any, keys: Symbol) -> Cache:
        if not (isinstance(cache, tuple | list) and len(cache) == 2):
            raise TypeError("expected the cache as a pair (keys, values), as a call returned it")
        (batch, heads, _, size), (old_keys, old_values) = checks.lengths(keys), floating(*cache)
        message = "expected a cache that differs from {1} only on axis 2, got shape {0}"
        old = checks.lengths(old_keys)
        fits = checks.equal([*old[:2], *old[3:]], [batch, heads, size])
        old_keys = checks.require(old_keys, fits, message, keys, known=[None, heads, None, size])
        message = "expected keys and values of one shape in the cache, got {0} and {1}"
        return checks.require_same_shape(old_keys, old_values, message)

    def symb_forward(
        self,
        query: Symbol,
        key: Symbol | None = None,
        value: Symbol | None = None,
        key_padding_mask: Symbol | None = None,
        need_weights: bool = True,
        attn_mask: Symbol | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
        cache: Cache | None = None,
        use_cache: bool = False,
    ) -> tuple[Any, ...]:
        key = query if key is None else key
        is_own = key is query
        head_size = self.embed_dim // self.num_heads
        q, k, v = (
            x.reshape((*checks.lengths(x)[:2], self.num_heads, head_size)).swapaxes(1, 2)
            for x in self._project(query, key, key if value is None else value)
        )
        old = None if cache is None else self._checked_cache(cache, k)
        past = old and checks.length(old[0], 2)
        if self.rotary is not None:
            q, k = (self.rotary(x, past) if old else self.rotary(x) for x in (q, k))
        if old:
            k, v = (pt.concatenate(pair, axis=2) for pair in zip(old, (k, v), strict=True))
            is_causal = is_causal and not (is_own and q.type.shape[2] == 1)  # it sees all
        scores = self._apply_masks(scaled_scores(q, k), key_padding_mask, attn_mask)
        weights = attention_weights(scores, is_causal, past)
        weights = dropping.dropout(weights, self.dropout, self.training_mode)
        mixed = (weights @ v).swapaxes(1, 2)
        output = self.out_proj(mixed.reshape((*checks.lengths(mixed)[:2], self.embed_dim)))
        shown = (
            None if not need_weights else weights.mean(axis=1) if average_attn_weights else weights
        )
        return self._swapped(output), shown, *([(k, v)] if old or use_cache else [])

    def extra_repr(self) -> str:
        return (
            f"{self.embed_dim}, num_heads={self.num_heads}, dropout={self.dropout}"
            + self._shown_order()
        )
