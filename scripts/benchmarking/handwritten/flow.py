"""A normalising flow of affine couplings, as in Real NVP (Dinh and others, 2017)."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

import toolkit as tk
from benchmarking.handwritten.parts import MLP


class Coupling(tk.Module):
    """Permutes the features, then scales and shifts one half by functions of the other."""

    def __init__(self, features: int, hidden: int, seed: int) -> None:
        super().__init__()
        self.order = np.random.default_rng(seed).permutation(features)
        self.kept, self.changed = features // 2, features - features // 2
        self.net = MLP(self.kept, hidden, hidden, 2 * self.changed)

    def symb_forward(self, x: Any) -> tuple[Any, Any]:
        x = x[:, self.order]
        kept, changed = x[:, : self.kept], x[:, self.kept :]
        log_scale, shift = pt.split(self.net(kept), [self.changed, self.changed], axis=1)
        log_scale = pt.tanh(log_scale)
        y = pt.concatenate([kept, changed * pt.exp(log_scale) + shift], axis=1)
        return y, log_scale.sum(axis=1)


class Flow(tk.Module):
    """From rows (batch, features) to their log-densities."""

    def __init__(self, features: int, hidden: int, depth: int) -> None:
        super().__init__()
        self.couplings = [Coupling(features, hidden, seed) for seed in range(depth)]

    def symb_forward(self, x: Any) -> Any:
        log_determinant = 0
        for coupling in self.couplings:
            x, term = coupling(x)
            log_determinant += term
        return log_determinant - 0.5 * (x**2 + np.log(2 * np.pi)).sum(axis=1)

    def loss(self, x: Any) -> Any:
        return -self(x).mean() / x.shape[1]
