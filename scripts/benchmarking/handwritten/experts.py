"""A sparse mixture of experts: each row goes to two of them, and no other expert sees it."""

from typing import Any

import pytensor.tensor as pt

import toolkit as tk
from benchmarking.handwritten.parts import MLP, Dense, cross_entropy, gelu


class MixtureOfExperts(tk.Module):
    """From rows (batch, width) to logits, and a penalty for loading the experts unevenly."""

    def __init__(self, width: int, hidden: int, experts: int, classes: int) -> None:
        super().__init__()
        self.router = Dense(width, experts)
        self.experts = [MLP(width, hidden, width, activation=gelu) for _ in range(experts)]
        self.head = Dense(width, classes)

    def symb_forward(self, x: Any) -> tuple[Any, Any]:
        scores = self.router(x)
        chosen = pt.argsort(-scores, axis=1)[:, :2]
        gates = pt.special.softmax(pt.take_along_axis(scores, chosen, axis=1), axis=1)

        mixed = pt.zeros_like(x)
        for number, expert in enumerate(self.experts):
            rows, ranks = pt.eq(chosen, number).nonzero()
            mixed = mixed[rows].inc(gates[rows, ranks][:, None] * expert(x[rows]))

        loads = pt.special.softmax(scores, axis=1).mean(axis=0)
        return self.head(x + mixed), len(self.experts) * (loads**2).sum()

    def loss(self, x: Any, labels: Any) -> Any:
        logits, imbalance = self(x)
        return cross_entropy(logits, labels) + 0.01 * imbalance
