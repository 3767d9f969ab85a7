"""Whole transformers: stacks of the layers in `transformer.py`."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import init
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.layers._common import require_module
from toolkit.layers.attention import Cache
from toolkit.layers.containers import ModuleList
from toolkit.layers.normalization import LayerNorm
from toolkit.layers.transformer import TransformerDecoderLayer, TransformerEncoderLayer
from toolkit.modules.module import Module
from toolkit.support import arguments


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        require_module(self, "as the layer", layer)
        self.num_layers = arguments.whole(self, "num_layers", num_layers)
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.norm = None if norm is None else require_module(self, "as the norm", norm)

    def _run(
        self, x: Symbol, cache: Sequence[Cache] | None, use_cache: bool, *others: Any, **named: Any
    ) -> Any:
        if cache is not None and len(cache) != len(self.layers):
            raise ValueError(
                f"expected a cache for each of {len(self.layers)} layers, got {len(cache)}"
            )
        longer = []
        for i, layer in enumerate(self.layers):
            if use_cache or cache is not None:
                x, own = layer(x, *others, **named, cache=cache and cache[i], use_cache=True)
                longer.append(own)
            else:
                x = layer(x, *others, **named)
        x = x if self.norm is None else self.norm(x)
        return (x, longer) if longer else x


class TransformerEncoder(_Stack):
    """Applies `num_layers` copies of an encoder layer in turn, and then `norm` if there is one.

    Call it as ``encoder(src, mask, src_key_padding_mask, is_causal)``. `src` and the output are
    ``(batch, time, d_model)``, and the masks are as for `TransformerEncoderLayer`. With
    ``is_causal=True`` it is the body of a GPT. With `use_cache` or a `cache`, it returns
    ``(output, cache)``, where the cache is a list with an item for each layer.

    The copies start with equal weights. The keys in the state dict start with ``layers.0.``,
    ``layers.1.`` and so on, and with ``norm.``. PyTorch's `enable_nested_tensor` and `mask_check`
    are accepted, and change nothing.

    Examples
    --------
    >>> model = TransformerEncoder(TransformerEncoderLayer(8, 2, 16), 3).eval()
    >>> y, cache = model.forward(np.ones((1, 5, 8)), is_causal=True, use_cache=True)
    >>> y, cache = model.forward(np.ones((1, 1, 8)), is_causal=True, cache=cache)
    >>> y.shape, cache[0][0].shape
    ((1, 1, 8), (1, 2, 6, 4))
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def symb_forward(
        self,
        src: Symbol,
        mask: Symbol | None = None,
        src_key_padding_mask: Symbol | None = None,
        is_causal: bool | None = None,
        cache: Sequence[Cache] | None = None,
        use_cache: bool = False,
    ) -> Any:
        masks = {"src_mask": mask, "src_key_padding_mask": src_key_padding_mask}
        return self._run(src, cache, use_cache, **masks, is_causal=bool(is_causal))


class TransformerDecoder(_Stack):
    """Applies `num_layers` copies of a decoder layer in turn, and then `norm` if there is one.

    Call it as ``decoder(tgt, memory, ...)``, with the masks of `TransformerDecoderLayer`. `tgt` and
    the output are ``(batch, T, d_model)``, and every copy attends to `memory`, of shape
    ``(batch, S, d_model)``. The cache and the state dict are as for `TransformerEncoder`.
    """

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def symb_forward(
        self,
        tgt: Symbol,
        memory: Symbol,
        tgt_mask: Symbol | None = None,
        memory_mask: Symbol | None = None,
        tgt_key_padding_mask: Symbol | None = None,
        memory_key_padding_mask: Symbol | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
        cache: Sequence[Cache] | None = None,
        use_cache: bool = False,
    ) -> Any:
        return self._run(
            *(tgt, cache, use_cache, memory),
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


class Transformer(Module):
    """An encoder and a decoder, each ending in a `LayerNorm` (Vaswani et al., 2017).

    It computes ``decoder(tgt, encoder(src))``. `src` is ``(batch, S, d_model)``, and `tgt` and the
    output are ``(batch, T, d_model)``. Embeddings and positions are not included. The masks of a
    call and the arguments are those of `TransformerEncoderLayer` and `TransformerDecoderLayer`.
    `custom_encoder` and `custom_decoder` are modules to use in place of the usual stacks.

    The keys in the state dict start with ``encoder.`` and ``decoder.``. All matrices, those of a
    custom stack too, start from `init.glorot_uniform`.

    Examples
    --------
    >>> model = Transformer(8, 2, 1, 1, 16)
    >>> model.forward(np.ones((3, 7, 8)), np.ones((3, 5, 8)), tgt_is_causal=True).shape
    (3, 5, 8)
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Symbol], Symbol] = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = True,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, bool(batch_first)
        settings: tuple[Any, ...] = (d_model, nhead, dim_feedforward, dropout, activation)
        settings += (layer_norm_eps, batch_first, norm_first, bias)

        def half(custom: Module | None, stack: Any, layer: Any, count: int) -> Module:
            if custom is not None:
                return require_module(self, "as the encoder or decoder", custom)
            return stack(layer(*settings), count, LayerNorm(d_model, layer_norm_eps, bias=bias))

        self.encoder = half(
            custom_encoder, TransformerEncoder, TransformerEncoderLayer, num_encoder_layers
        )
        self.decoder = half(
            custom_decoder, TransformerDecoder, TransformerDecoderLayer, num_decoder_layers
        )
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def symb_forward(
        self,
        src: Symbol,
        tgt: Symbol,
        src_mask: Symbol | None = None,
        tgt_mask: Symbol | None = None,
        memory_mask: Symbol | None = None,
        src_key_padding_mask: Symbol | None = None,
        tgt_key_padding_mask: Symbol | None = None,
        memory_key_padding_mask: Symbol | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Symbol:
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(sz: Any) -> Any:
        """An ``(sz, sz)`` mask of 0, with minus infinity above the diagonal.

        `sz` may be a symbol. ``is_causal=True`` does the same, and is faster.
        """
        xp = pt if is_symbol(sz) else np
        is_future = xp.arange(sz)[:, None] < xp.arange(sz)
        return xp.where(is_future, np.float32(-np.inf), np.float32(0))
