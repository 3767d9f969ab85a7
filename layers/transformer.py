"""The layers of a transformer, on ``(batch, time, d_model)``. Masks are `MultiheadAttention`'s."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Init
from toolkit.layers._sequences import require_batch_first, require_sequences
from toolkit.layers.activation import GELU, ReLU
from toolkit.layers.attention import MultiheadAttention
from toolkit.layers.dropout import Dropout
from toolkit.layers.linear import Linear
from toolkit.layers.normalization import LayerNorm
from toolkit.modules.module import Module
from toolkit.support import arguments

ACTIVATIONS = {"relu": ReLU, "gelu": GELU}


class _TransformerLayer(Module):
    is_decoder: ClassVar[bool]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Symbol], Symbol] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = True,
        norm_first: bool = False,
        bias: bool = True,
        *,
        rotary: Module | None = None,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        super().__init__()
        require_batch_first(self, batch_first)
        self.d_model, self.norm_first = arguments.whole(self, "d_model", d_model), bool(norm_first)
        if d_model % arguments.whole(self, "nhead", nhead):
            raise ValueError(
                f"{type(self).__name__}: expected nhead to divide d_model, got {nhead} and "
                f"{d_model}"
            )
        arguments.whole(self, "dim_feedforward", dim_feedforward)
        arguments.number(self, "dropout", dropout, 0, 1)
        shared: dict[str, Any] = {"bias": bias, "weight_init": weight_init, "bias_init": bias_init}
        norm = partial(
            LayerNorm,
            d_model,
            arguments.number(self, "layer_norm_eps", layer_norm_eps, 0),
            bias=bias,
        )
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, rotary=rotary, **shared)
        if self.is_decoder:
            self.multihead_attn = MultiheadAttention(d_model, nhead, dropout, **shared)
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        self.norm1, self.norm2 = norm(), norm()
        if self.is_decoder:
            self.norm3 = norm()
        self.dropout = Dropout(dropout)
        if not callable(activation):
            activation = ACTIVATIONS[
                arguments.one_of(self, "activation", activation, ACTIVATIONS)
            ]()
        self.activation = activation

    def _add(self, x: Symbol, norm: Module, branch: Callable[[Symbol], Symbol]) -> Symbol:
        if self.norm_first:
            return x + self.dropout(branch(norm(x)))
        return norm(x + self.dropout(branch(x)))

    def _feed_forward(self, x: Symbol) -> Symbol:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attend(
    attention: Module,
    memory: Symbol | None,
    mask: Symbol | None,
    padding: Symbol | None,
    is_causal: bool,
    x: Symbol,
) -> Symbol:
    return attention(
        x, memory, key_padding_mask=padding, need_weights=False, attn_mask=mask, is_causal=is_causal
    )[0]


class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention, then a feed-forward network, each added to its input and normalised.

    Parameters
    ----------
    d_model, nhead, dim_feedforward : int
    dropout, layer_norm_eps : float
    activation : "relu", "gelu", a module or a symbolic function
    norm_first : bool
        Normalises each branch's input instead of the sum.
    bias : bool
    rotary : Module
        Such as `RotaryPositions`, for the self-attention.
    weight_init, bias_init : initialiser or number

    Examples
    --------
    >>> import numpy as np
    >>> TransformerEncoderLayer(8, 2, 16).forward(np.ones((3, 5, 8)), is_causal=True).shape
    (3, 5, 8)
    """

    is_decoder = False

    def symb_forward(
        self,
        src: Symbol,
        src_mask: Symbol | None = None,
        src_key_padding_mask: Symbol | None = None,
        is_causal: bool = False,
    ) -> Symbol:
        x = require_sequences(src, self.d_model)
        x = self._add(
            x,
            self.norm1,
            partial(_attend, self.self_attn, None, src_mask, src_key_padding_mask, is_causal),
        )
        return self._add(x, self.norm2, self._feed_forward)


class TransformerDecoderLayer(_TransformerLayer):
    """`TransformerEncoderLayer`, with attention to `memory` after the self-attention."""

    is_decoder = True

    def symb_forward(
        self,
        tgt: Symbol,
        memory: Symbol,
        tgt_mask: Symbol | None = None,
        memory_mask: Symbol | None = None,
        tgt_key_padding_mask: Symbol | None = None,
        memory_key_padding_mask: Symbol | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Symbol:
        x = require_sequences(tgt, self.d_model, "tgt")
        memory = require_sequences(memory, self.d_model, "memory")
        x = self._add(
            x,
            self.norm1,
            partial(_attend, self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal),
        )
        masks = memory_mask, memory_key_padding_mask, memory_is_causal
        x = self._add(x, self.norm2, partial(_attend, self.multihead_attn, memory, *masks))
        return self._add(x, self.norm3, self._feed_forward)
