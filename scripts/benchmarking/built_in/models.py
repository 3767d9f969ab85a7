"""The models that are classes of their own. Some are in `handwritten` too."""

from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt

import toolkit as tk
from toolkit import functional, layers, losses


class Classifier(tk.Module):
    criterion = losses.CrossEntropy(axis=-1)


class Transformer(Classifier):
    def __init__(
        self, vocabulary: int, steps: int, width: int, heads: int, hidden: int, depth: int
    ) -> None:
        super().__init__()
        self.table = layers.Embedding(vocabulary, width)
        self.positions = tk.Parameter(np.zeros((steps, width)))
        self.blocks = [
            layers.TransformerEncoderLayer(width, heads, hidden, 0, "gelu", norm_first=True)
            for _ in range(depth)
        ]
        self.norm, self.head = layers.LayerNorm(width), layers.Linear(width, vocabulary)

    def symb_forward(self, tokens: Any) -> Any:
        x = self.table(tokens) + self.positions[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x, is_causal=True)
        return self.head(self.norm(x))


class Decoder(Transformer):
    """From one token, and each block's keys and values so far, to logits and a longer cache."""

    def symb_forward(self, token: Any, cache: Any = None) -> tuple[Any, Any]:
        x, longer = self.table(token) + self.positions[cache[0][0].shape[2] if cache else 0], []
        for block, past in zip(self.blocks, cache or [None] * len(self.blocks), strict=True):
            x, present = block(x, is_causal=True, cache=past, use_cache=True)
            longer.append(present)
        return self.head(self.norm(x)), longer


class GraphNetwork(tk.Module):
    """Each round adds to a node a function of itself and of the mean of its senders' messages."""

    def __init__(self, features: int, width: int, depth: int, classes: int) -> None:
        super().__init__()
        self.first, self.head = layers.Linear(features, width), layers.Linear(width, classes)
        self.messages = [layers.Linear(width, width) for _ in range(depth)]
        self.selves = [layers.Linear(width, width) for _ in range(depth)]
        self.cross_entropy = losses.CrossEntropy()

    def symb_forward(self, x: Any, source: Any, sink: Any) -> Any:
        x, degrees = self.first(x), pt.zeros(x.shape[0], x.dtype)[sink].inc(1)
        for message, own in zip(self.messages, self.selves, strict=True):
            received = pt.zeros_like(x)[sink].inc(message(x)[source])
            x = x + functional.relu(own(x) + received / degrees[:, None])
        return self.head(x)

    def loss(self, x: Any, source: Any, sink: Any, labels: Any) -> Any:
        return self.cross_entropy(self(x, source, sink), labels)


class Recommender(tk.Module):
    """From pairs of a user and an item to ratings."""

    criterion = losses.MSE()

    def __init__(self, users: int, items: int, width: int) -> None:
        super().__init__()
        self.users = layers.Embedding(users, width, sparse=True)
        self.items = layers.Embedding(items, width, sparse=True)
        self.hidden, self.head = layers.Linear(2 * width, width), layers.Linear(width, 1)

    def symb_forward(self, pairs: Any) -> Any:
        user, item = self.users(pairs[:, 0]), self.items(pairs[:, 1])
        hidden = functional.relu(self.hidden(pt.concatenate([user, item], 1)))
        return self.head(hidden) + (user * item).sum(1, keepdims=True)


class Perceptron(Classifier):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = [layers.Linear(before, after) for before, after in pairwise(widths)]
        self.relu = layers.ReLU()

    def symb_forward(self, x: Any) -> Any:
        for layer in self.layers[:-1]:
            x = self.relu(layer(x))
        return self.layers[-1](x)


class BagOfWords(Classifier):
    def __init__(self, vocabulary: int, width: int, classes: int) -> None:
        super().__init__()
        self.table, self.head = layers.Embedding(vocabulary, width), layers.Linear(width, classes)

    def symb_forward(self, words: Any) -> Any:
        return self.head(self.table(words).mean(axis=1))


class GRUClassifier(Classifier):
    def __init__(self, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.gru, self.head = layers.GRU(features, hidden), layers.Linear(hidden, classes)

    def symb_forward(self, x: Any) -> Any:
        _, last_state = self.gru(x)
        return self.head(last_state[0])
