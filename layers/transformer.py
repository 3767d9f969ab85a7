"""The layers of a transformer."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Init
from toolkit.layers._sequences import OverSequences
from toolkit.layers.activation import GELU, ReLU
from toolkit.layers.attention import Cache, MultiheadAttention
from toolkit.layers.dropout import Dropout
from toolkit.layers.linear import Linear
from toolkit.layers.normalization import LayerNorm
from toolkit.modules.module import Module
from toolkit.support import arguments

ACTIVATIONS = {"relu": ReLU, "gelu": GELU}


class _TransformerLayer(OverSequences):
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
        self.batch_first = bool(batch_first)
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
        attention = partial(MultiheadAttention, d_model, nhead, dropout, batch_first=batch_first)
        self.self_attn = attention(rotary=rotary, **shared)
        if self.is_decoder:
            self.multihead_attn = attention(**shared)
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

    def _before(self, x: Symbol, norm: Module) -> Symbol:
        return norm(x) if self.norm_first else x

    def _added(self, x: Symbol, branch: Symbol, norm: Module) -> Symbol:
        y = x + self.dropout(branch)
        return y if self.norm_first else norm(y)

    def _attended(
        self, x: Symbol, attention: Module, norm: Module, *memory: Symbol, **named: Any
    ) -> tuple[Any, ...]:
        """The sum with that branch, and then the cache if one is wanted."""
        y, _, *cache = attention(self._before(x, norm), *memory, need_weights=False, **named)
        return self._added(x, y, norm), *cache

    def _fed_forward(self, x: Symbol, norm: Module, cache: list[Cache]) -> Any:
        hidden = self.dropout(self.activation(self.linear1(self._before(x, norm))))
        y = self._added(x, self.linear2(hidden), norm)
        return (y, *cache) if cache else y


def _caching(cache: Cache | None, use_cache: bool) -> dict[str, Any]:
    """Nothing unless it is wanted, for the sake of a user's own attention in the layer."""
    return {"cache": cache, "use_cache": True} if use_cache or cache is not None else {}


class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention and then a feed-forward network, each added to its input and normalised.

    Leaving out dropout, it computes::

        x = norm1(x + self_attn(x))
        x = norm2(x + linear2(activation(linear1(x))))

    Call it as ``layer(src, src_mask, src_key_padding_mask, is_causal)``. `src` and the output are
    ``(batch, time, d_model)``. `src_mask` is ``(time, time)`` and `src_key_padding_mask` is
    ``(batch, time)``, and in both True means ignore. The masks, `cache` and `use_cache` work as in
    `MultiheadAttention`. With a cache, the result is ``(output, longer_cache)``.

    The state dict holds the entries of ``self_attn``, a `MultiheadAttention`; of ``linear1`` and
    ``linear2``, from `d_model` to `dim_feedforward` and back; and of ``norm1`` and ``norm2``, which
    are `LayerNorm` layers.

    Parameters
    ----------
    d_model : int
        The number of features at each position.
    nhead : int
        The number of attention heads. It must divide `d_model`.
    dim_feedforward : int
        The width of the feed-forward network's hidden layer.
    dropout : float
        Applied to the attention weights, the hidden layer and the output of each branch.
    activation : "relu", "gelu", a module or a symbolic function
        That of the hidden layer.
    layer_norm_eps : float
        The `eps` of the norms.
    batch_first : bool
        True, the default, puts the batch axis first. False, PyTorch's default, puts time first.
    norm_first : bool
        Whether to normalise each branch's input in place of the sum, as ``x + branch(norm(x))``.
    bias : bool
        Whether the projections and the norms have biases.
    rotary : Module, optional
        Such as `RotaryPositions`, for the self-attention.
    weight_init, bias_init : initialiser or number
        The first values of the projections.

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
        cache: Cache | None = None,
        use_cache: bool = False,
    ) -> Any:
        x, *longer = self._attended(
            *(self._checked(src, self.d_model), self.self_attn, self.norm1),
            attn_mask=src_mask,
            key_padding_mask=src_key_padding_mask,
            is_causal=is_causal,
            **_caching(cache, use_cache),
        )
        return self._fed_forward(x, self.norm2, longer)


class TransformerDecoderLayer(_TransformerLayer):
    """Self-attention, attention to an encoder's output, and then a feed-forward network.

    Leaving out dropout, it computes::

        x = norm1(x + self_attn(x))
        x = norm2(x + multihead_attn(x, memory))
        x = norm3(x + linear2(activation(linear1(x))))

    Call it as ``layer(tgt, memory, ...)``. `tgt` and the output are ``(batch, T, d_model)``, and
    `memory` is ``(batch, S, d_model)``. `tgt_mask` is ``(T, T)``, `memory_mask` is ``(T, S)``,
    `tgt_key_padding_mask` is ``(batch, T)`` and `memory_key_padding_mask` is ``(batch, S)``. In all
    of them True means ignore. ``tgt_is_causal=True`` hides later positions without a mask.

    The arguments and the cache, which is the self-attention's, are as for
    `TransformerEncoderLayer`. So is the state dict, with ``multihead_attn`` and ``norm3`` added.
    """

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
        cache: Cache | None = None,
        use_cache: bool = False,
    ) -> Any:
        x, *longer = self._attended(
            *(self._checked(tgt, self.d_model, "tgt"), self.self_attn, self.norm1),
            attn_mask=tgt_mask,
            key_padding_mask=tgt_key_padding_mask,
            is_causal=tgt_is_causal,
            **_caching(cache, use_cache),
        )
        (x,) = self._attended(
            *(x, self.multihead_attn, self.norm2, self._checked(memory, self.d_model, "memory")),
            attn_mask=memory_mask,
            key_padding_mask=memory_key_padding_mask,
            is_causal=memory_is_causal,
        )
        return self._fed_forward(x, self.norm3, longer)
