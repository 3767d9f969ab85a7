"""The small pieces that several of the models use."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt

import toolkit as tk


def random_parameter(*shape: int, std: float = 0.02) -> tk.Parameter:
    return tk.Parameter(tk.init.normal(std=std)(shape))


def relu(x: Any) -> Any:
    return pt.maximum(x, 0)


def gelu(x: Any) -> Any:
    return 0.5 * x * (1 + pt.erf(x / np.sqrt(2)))


def silu(x: Any) -> Any:
    return x * pt.sigmoid(x)


def cross_entropy(logits: Any, labels: Any) -> Any:
    """The mean over rows, for logits (rows, classes) and labels (rows,)."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_probs = shifted - pt.log(pt.exp(shifted).sum(axis=1, keepdims=True))
    return -log_probs[pt.arange(labels.shape[0]), labels].mean()


class Dense(tk.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.w = random_parameter(before, after, std=before**-0.5)
        self.b = tk.Parameter(np.zeros(after))

    def symb_forward(self, x: Any) -> Any:
        return x @ self.w + self.b


class MLP(tk.Module):
    """Dense layers from the first width to the last, with `activation` between them."""

    def __init__(self, *widths: int, activation: Callable[[Any], Any] = relu) -> None:
        super().__init__()
        self.layers = [Dense(before, after) for before, after in pairwise(widths)]
        self.activation = activation

    def symb_forward(self, x: Any) -> Any:
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        return self.layers[-1](x)
