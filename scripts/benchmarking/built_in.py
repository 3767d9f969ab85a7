"""Some of the hand-written models again, made of the toolkit's layers and losses."""

from itertools import pairwise
from typing import Any

import numpy as np

import toolkit as tk
from toolkit import layers, losses


class Classifier(tk.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cross_entropy = losses.CrossEntropy(axis=-1)

    def loss(self, x: Any, labels: Any) -> Any:
        return self.cross_entropy(self(x), labels)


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
