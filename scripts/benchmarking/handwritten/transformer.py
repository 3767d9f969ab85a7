"""A language model in the manner of GPT, with its own attention and LayerNorm."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

import toolkit as tk
from benchmarking.handwritten.parts import Dense, gelu, random_parameter


class LayerNorm(tk.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = tk.Parameter(np.ones(width))
        self.bias = tk.Parameter(np.zeros(width))

    def symb_forward(self, x: Any) -> Any:
        mean = x.mean(axis=-1, keepdims=True)
        variance = x.var(axis=-1, keepdims=True)
        return (x - mean) / pt.sqrt(variance + 1e-5) * self.weight + self.bias


class CausalAttention(tk.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.in_proj = Dense(width, 3 * width)
        self.out_proj = Dense(width, width)

    def symb_forward(self, x: Any) -> Any:
        batch, steps, width = x.shape
        qkv = self.in_proj(x).reshape((batch, steps, 3, self.heads, self.head_width))
        queries, keys, values = qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2]
        scores = pt.einsum("bqhd,bkhd->bhqk", queries, keys) / np.sqrt(self.head_width)
        is_visible = pt.tril(pt.ones((steps, steps), dtype="bool"))
        weights = pt.special.softmax(pt.where(is_visible, scores, -np.inf), axis=-1)
        mixed = pt.einsum("bhqk,bkhd->bqhd", weights, values)
        return self.out_proj(mixed.reshape((batch, steps, width)))


class Block(tk.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)
        self.self_attn = CausalAttention(width, heads)
        self.linear1, self.linear2 = Dense(width, hidden), Dense(hidden, width)

    def symb_forward(self, x: Any) -> Any:
        x = x + self.self_attn(self.norm1(x))
        return x + self.linear2(gelu(self.linear1(self.norm2(x))))


class Transformer(tk.Module):
    """From tokens (batch, steps) to the logits of the next token at each step."""

    def __init__(
        self, vocabulary: int, steps: int, width: int, heads: int, hidden: int, depth: int
    ) -> None:
        super().__init__()
        self.table = random_parameter(vocabulary, width)
        self.positions = random_parameter(steps, width)
        self.blocks = [Block(width, heads, hidden) for _ in range(depth)]
        self.norm = LayerNorm(width)
        self.head = Dense(width, vocabulary)

    def symb_forward(self, tokens: Any) -> Any:
        x = self.table[tokens] + self.positions[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))

    def loss(self, tokens: Any, targets: Any) -> Any:
        log_probs = pt.special.log_softmax(self(tokens), axis=-1)
        return -pt.take_along_axis(log_probs, targets[..., None], axis=-1).mean()
