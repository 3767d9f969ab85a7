"""An encoder trained with SimCLR's contrastive loss, NT-Xent (Chen and others, 2020)."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

import toolkit as tk
from benchmarking.handwritten.parts import MLP


def nt_xent(z: Any, temperature: float = 0.2) -> Any:
    """Each row of z should pick its partner, half a batch away, from all the other rows."""
    count = z.shape[0]
    z = z / pt.linalg.norm(z, axis=1, keepdims=True)
    similarities = pt.where(pt.eye(count, dtype="bool"), -np.inf, z @ z.T / temperature)
    log_probs = pt.special.log_softmax(similarities, axis=1)
    rows = pt.arange(count)
    return -log_probs[rows, pt.roll(rows, count // 2)].mean()


class Contrastive(tk.Module):
    def __init__(self, features: int, hidden: int, width: int) -> None:
        super().__init__()
        self.encoder = MLP(features, hidden, hidden, width)

    def symb_forward(self, x: Any) -> Any:
        return self.encoder(x)

    def loss(self, view: Any, other_view: Any) -> Any:
        return nt_xent(self(pt.concatenate([view, other_view])))
