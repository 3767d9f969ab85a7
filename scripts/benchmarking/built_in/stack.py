"""A stack of layers, from its description in `stacks`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

import toolkit as tk
from benchmarking.stacks import VISCOSITY, Layer
from toolkit import layers, losses


class Plain(tk.Module):
    """A layer as a user would write it."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.w, self.bias = tk.Parameter(np.zeros((before, after))), tk.Parameter(np.zeros(after))

    def symb_forward(self, x: Any) -> Any:
        return x @ self.w + self.bias


LAYERS: dict[str, Callable[..., tk.Module]] = {
    "linear": layers.Linear,
    "conv": lambda before, after, size, stride=1, groups=1: layers.Conv2d(
        before, after, size, stride, size // 2, groups=groups, bias=False
    ),
    "pointwise": lambda before, after: layers.Conv2d(before, after, 1),
    "dilated": lambda before, after, gap: layers.Conv1d(before, after, 3, 1, gap, gap),
    "group norm": layers.GroupNorm,
    "silu": layers.SiLU,
    "average": layers.GlobalAvgPool,
    "upsample": lambda: layers.Upsample(scale_factor=2),
    "residual": lambda *ways: layers.Residual(*(Stack(*way) for way in ways)),
    "join": lambda way: layers.Concat(layers.Identity(), Stack(*way)),
    "bigru": lambda before, after, depth: layers.GRU(before, after, depth, bidirectional=True),
    "outputs": lambda: layers.Lambda(lambda output, state: output),
    "norm": lambda features, axes: layers.BatchNorm(features),
    "relu": layers.ReLU,
    "pool": lambda size=2, *rest: layers.MaxPool2d(size, *rest),
    "flatten": layers.Flatten,
    "dropout": layers.Dropout,
    "lstm": layers.LSTM,
    "last": lambda: layers.Lambda(lambda output, state: output[:, -1]),
    "encoder": lambda width, heads, hidden: layers.TransformerEncoderLayer(width, heads, hidden, 0),
    "mean": lambda: layers.Lambda(lambda x: x.mean(axis=1)),
    "plain": Plain,
    "tanh": lambda: layers.Lambda(pt.tanh),
}


class Stack(layers.Sequential):
    criterion: Any = losses.CrossEntropy(axis=1)

    def __init__(self, *described: Layer) -> None:
        super().__init__(*(LAYERS[kind](*sizes) for kind, *sizes in described))


class Burgers(Stack):
    """A function of (x, t) that learns to solve Burgers' equation."""

    criterion = None

    def loss(self, inside: Any, start: Any, values: Any) -> Any:
        u = self(inside)[:, 0]
        slopes = pt.grad(u.sum(), inside)
        u_x, u_t = slopes[:, 0], slopes[:, 1]
        u_xx = pt.grad(u_x.sum(), inside)[:, 0]
        residual = u_t + u * u_x - VISCOSITY * u_xx
        return (residual**2).mean() + ((self(start) - values) ** 2).mean()
