"""Optimizers, built as chains of gradient transforms."""

from toolkit.optim.named import SGD, Adam
from toolkit.optim.optimizer import Optimizer, chain
from toolkit.optim.transforms import add_decayed_weights, scale, scale_by_adam, trace

__all__ = [
    "SGD",
    "Adam",
    "Optimizer",
    "add_decayed_weights",
    "chain",
    "scale",
    "scale_by_adam",
    "trace",
]
