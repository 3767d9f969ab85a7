"""The models that are classes of their own."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class MLP(nn.Module):
    def __init__(self, *widths: int, activation: Callable[[Tensor], Tensor] = torch.relu) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(widths))
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = self.activation(layer(x))
        return last(x)


class CausalAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.in_proj_weight = nn.Parameter(torch.zeros(3 * width, width))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.out_proj = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        qkv = functional.linear(x, self.in_proj_weight, self.in_proj_bias)
        parts = qkv.view(*x.shape[:2], 3, self.heads, -1).unbind(2)
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.self_attn = CausalAttention(width, heads)
        self.linear1, self.linear2 = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.self_attn(self.norm1(x))
        return x + self.linear2(functional.gelu(self.linear1(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(
        self, vocabulary: int, steps: int, width: int, heads: int, hidden: int, depth: int
    ) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(torch.zeros(steps, width))
        self.blocks = nn.Sequential(*(TransformerBlock(width, heads, hidden) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.table(tokens) + self.positions[: tokens.shape[1]]
        return self.head(self.norm(self.blocks(x)))

    def loss(self, tokens: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self(tokens).flatten(0, 1), targets.flatten())


class DecoderBlock(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.self_attn = nn.MultiheadAttention(width, heads)  # for its weights: it has no cache
        self.linear1, self.linear2 = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x: Tensor, past: Any) -> tuple[Tensor, Any]:
        attention = self.self_attn
        qkv = functional.linear(self.norm1(x), attention.in_proj_weight, attention.in_proj_bias)
        query, keys, values = qkv.view(len(x), 3, self.heads, 1, -1).unbind(1)
        if past is not None:
            keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        mixed = functional.scaled_dot_product_attention(query, keys, values)
        x = x + attention.out_proj(mixed.reshape(x.shape))
        return x + self.linear2(functional.gelu(self.linear1(self.norm2(x)))), (keys, values)


class Decoder(nn.Module):
    def __init__(
        self, vocabulary: int, steps: int, width: int, heads: int, hidden: int, depth: int
    ) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(torch.zeros(steps, width))
        self.blocks = nn.ModuleList(DecoderBlock(width, heads, hidden) for _ in range(depth))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

    def forward(self, token: Tensor, cache: Any) -> tuple[Tensor, Any]:
        x, longer = self.table(token) + self.positions[cache[0][0].shape[2] if cache else 0], []
        for block, past in zip(self.blocks, cache or [None] * len(self.blocks), strict=True):
            x, present = block(x, past)
            longer.append(present)
        return self.head(self.norm(x)), longer


class CRF(nn.Module):
    def __init__(self, tags: int) -> None:
        super().__init__()
        self.start, self.end = nn.Parameter(torch.zeros(tags)), nn.Parameter(torch.zeros(tags))
        self.transitions = nn.Parameter(torch.zeros(tags, tags))

    def gold_score(self, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        emitted = emissions.gather(2, tags[..., None]).squeeze(2)
        moved = self.transitions[tags[:, :-1], tags[:, 1:]]
        last_tags = tags.gather(1, mask.sum(1, keepdim=True) - 1).squeeze(1)
        inside = (emitted * mask).sum(1) + (moved * mask[:, 1:]).sum(1)
        return self.start[tags[:, 0]] + inside + self.end[last_tags]

    def log_partition(self, emissions: Tensor, mask: Tensor) -> Tensor:
        first, *later = emissions.unbind(1)
        alpha = self.start + first
        for emission, is_live in zip(later, mask[:, 1:, None].unbind(1), strict=True):
            new_alpha = torch.logsumexp(alpha[:, :, None] + self.transitions, 1) + emission
            alpha = torch.where(is_live, new_alpha, alpha)
        return torch.logsumexp(alpha + self.end, 1)

    def forward(self, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        return self.log_partition(emissions, mask) - self.gold_score(emissions, tags, mask)


class CRFTagger(nn.Module):
    def __init__(self, vocabulary: int, width: int, hidden: int, tags: int) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary, width)
        self.emit = MLP(width, hidden, tags, activation=torch.tanh)
        self.crf = CRF(tags)

    def loss(self, words: Tensor, tags: Tensor, lengths: Tensor) -> Tensor:
        mask = torch.arange(words.shape[1]) < lengths[:, None]
        return self.crf(self.emit(self.table(words)), tags, mask).sum() / lengths.sum()


def sum_by_sink(values: Tensor, sink: Tensor, nodes: int) -> Tensor:
    return values.new_zeros(nodes, *values.shape[1:]).index_add_(0, sink, values)


class GraphNetwork(nn.Module):
    def __init__(self, features: int, width: int, depth: int, classes: int) -> None:
        super().__init__()
        self.first, self.head = nn.Linear(features, width), nn.Linear(width, classes)
        self.messages = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.selves = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))

    def loss(self, x: Tensor, source: Tensor, sink: Tensor, labels: Tensor) -> Tensor:
        x, degrees = self.first(x), sum_by_sink(x.new_ones(len(sink), 1), sink, len(x))
        for message, own in zip(self.messages, self.selves, strict=True):
            received = sum_by_sink(message(x).index_select(0, source), sink, len(x))
            x = x + torch.relu(own(x) + received / degrees)
        return functional.cross_entropy(self.head(x), labels)


class Recommender(nn.Module):
    def __init__(self, users: int, items: int, width: int) -> None:
        super().__init__()
        self.users = nn.Embedding(users, width, sparse=True)
        self.items = nn.Embedding(items, width, sparse=True)
        self.hidden, self.head = nn.Linear(2 * width, width), nn.Linear(width, 1)

    def loss(self, pairs: Tensor, ratings: Tensor) -> Tensor:
        user, item = self.users(pairs[:, 0]), self.items(pairs[:, 1])
        hidden = torch.relu(self.hidden(torch.cat([user, item], 1)))
        return functional.mse_loss(self.head(hidden) + (user * item).sum(1, keepdim=True), ratings)


class GraphAttention(nn.Module):
    def __init__(self, before: int, heads: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(heads * width, before))
        self.bias = nn.Parameter(torch.zeros(heads * width))
        self.as_source = nn.Parameter(torch.zeros(heads, width))
        self.as_sink = nn.Parameter(torch.zeros(heads, width))

    def forward(self, x: Tensor, source: Tensor, sink: Tensor) -> Tensor:
        h = functional.linear(x, self.weight).unflatten(1, self.as_source.shape)
        sent, received = (h * self.as_source).sum(-1), (h * self.as_sink).sum(-1)
        scores = sent.index_select(0, source) + received.index_select(0, sink)
        scores = functional.leaky_relu(scores, 0.2)
        weights = (scores - scores.detach().amax(0)).exp()
        weights = weights / (sum_by_sink(weights, sink, len(x)).index_select(0, sink) + 1e-16)
        messages = weights[:, :, None] * h.index_select(0, source)
        return sum_by_sink(messages, sink, len(x)).flatten(1) + self.bias


class GraphAttentionNetwork(nn.Module):
    def __init__(self, features: int, heads: int, width: int, classes: int) -> None:
        super().__init__()
        self.first = GraphAttention(features, heads, width)
        self.second = GraphAttention(heads * width, 1, classes)

    def loss(self, x: Tensor, source: Tensor, sink: Tensor, labels: Tensor) -> Tensor:
        h = functional.elu(self.first(x, source, sink))
        return functional.cross_entropy(self.second(h, source, sink), labels)


class MixtureOfExperts(nn.Module):
    def __init__(self, width: int, hidden: int, experts: int, classes: int) -> None:
        super().__init__()
        self.router, self.head = nn.Linear(width, experts), nn.Linear(width, classes)
        self.experts = nn.ModuleList(
            MLP(width, hidden, width, activation=functional.gelu) for _ in range(experts)
        )

    def loss(self, x: Tensor, labels: Tensor) -> Tensor:
        scores = self.router(x)
        best, chosen = scores.topk(2)
        gates, mixed = best.softmax(1), torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            mixed.index_add_(0, rows, gates[rows, ranks, None] * expert(x.index_select(0, rows)))
        imbalance = len(self.experts) * scores.softmax(1).mean(0).square().sum()
        return functional.cross_entropy(self.head(x + mixed), labels) + 0.01 * imbalance


class Coupling(nn.Module):
    def __init__(self, features: int, hidden: int, seed: int) -> None:
        super().__init__()
        self.order = torch.from_numpy(np.random.default_rng(seed).permutation(features))
        self.halves = kept, changed = features // 2, features - features // 2
        self.net = MLP(kept, hidden, hidden, 2 * changed)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        kept, changed = x.index_select(1, self.order).split(self.halves, 1)
        log_scale, shift = self.net(kept).chunk(2, 1)
        log_scale = log_scale.tanh()
        return torch.cat([kept, changed * log_scale.exp() + shift], 1), log_scale.sum(1)


class Flow(nn.Module):
    def __init__(self, features: int, hidden: int, depth: int) -> None:
        super().__init__()
        self.couplings = nn.ModuleList(Coupling(features, hidden, seed) for seed in range(depth))

    def loss(self, x: Tensor) -> Tensor:
        log_determinant = 0
        for coupling in self.couplings:
            x, term = coupling(x)
            log_determinant = log_determinant + term
        log_densities = log_determinant - 0.5 * (x.square() + math.log(2 * math.pi)).sum(1)
        return -log_densities.mean() / x.shape[1]


class Contrastive(nn.Module):
    def __init__(self, features: int, hidden: int, width: int) -> None:
        super().__init__()
        self.encoder = MLP(features, hidden, hidden, width)

    def loss(self, view: Tensor, other_view: Tensor) -> Tensor:
        z = functional.normalize(self.encoder(torch.cat([view, other_view])))
        similarities = (z @ z.T / 0.2).fill_diagonal_(-math.inf)
        return functional.cross_entropy(similarities, torch.arange(len(z)).roll(len(view)))


class DenoiserBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.shift = nn.Linear(width, width), nn.Linear(width, width)
        self.net = MLP(width, width, width, activation=functional.silu)

    def forward(self, h: Tensor, time: Tensor) -> Tensor:
        return h + self.net(h * (1 + self.scale(time)) + self.shift(time))


class Diffusion(nn.Module):
    def __init__(self, features: int, width: int, depth: int, times: int) -> None:
        super().__init__()
        self.half_width = width // 2
        alpha_bar = (1 - torch.linspace(1e-4, 0.02, times, dtype=torch.float64)).cumprod(0)
        self.signal_level = nn.Buffer(alpha_bar.sqrt().float())
        self.noise_level = nn.Buffer((1 - alpha_bar).sqrt().float())
        self.embed_time = MLP(width, width, width, activation=functional.silu)
        self.first, self.last = nn.Linear(features, width), nn.Linear(width, features)
        self.blocks = nn.ModuleList(DenoiserBlock(width) for _ in range(depth))

    def loss(self, x: Tensor, t: Tensor, noise: Tensor) -> Tensor:
        exponents = torch.arange(self.half_width, dtype=x.dtype) / self.half_width
        angles = t[:, None] * 10_000**-exponents
        time = self.embed_time(torch.cat([angles.sin(), angles.cos()], 1))
        h = self.first(self.signal_level[t, None] * x + self.noise_level[t, None] * noise)
        for block in self.blocks:
            h = block(h, time)
        return functional.mse_loss(self.last(functional.silu(h)), noise)
