"""The models, described once for all frameworks, with their weights and batches."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

CLASSES = 10
BATCHES = 8  # taken in turn

Layer = tuple[Any, ...]  # a kind, then its sizes
Arrays = dict[str, np.ndarray]  # under PyTorch's names, in PyTorch's layouts


@dataclass(frozen=True)
class Workload:
    layers: tuple[Layer, ...]
    input_shape: tuple[int, ...]

    def batches(self) -> list[tuple[np.ndarray, np.ndarray]]:
        rng = np.random.default_rng(0)
        return [
            (
                rng.standard_normal(self.input_shape, np.float32),
                rng.integers(CLASSES, size=self.input_shape[0]),
            )
            for _ in range(BATCHES)
        ]

    def weights(self) -> Arrays:
        rng, weights = np.random.default_rng(1), {}
        for i, (kind, *sizes) in enumerate(self.layers):
            if kind in ("linear", "conv"):
                shape = (sizes[1], sizes[0], *sizes[2:] * 2)
                weights[f"{i}.weight"] = rng.uniform(-1, 1, shape) / np.sqrt(np.prod(shape[1:]))
            if kind == "linear":
                weights[f"{i}.bias"] = rng.uniform(-0.1, 0.1, sizes[1])
            if kind == "norm":
                weights[f"{i}.weight"], weights[f"{i}.bias"] = np.ones(sizes[0]), np.zeros(sizes[0])
        return {name: array.astype(np.float32) for name, array in weights.items()}

    def without_dropout(self) -> "Workload":
        layers = (("dropout", 0.0) if layer[0] == "dropout" else layer for layer in self.layers)
        return Workload(tuple(layers), self.input_shape)


def mlp(batch: int, *widths: int) -> Workload:
    layers = [
        layer for sizes in pairwise((*widths, CLASSES)) for layer in (("linear", *sizes), ("relu",))
    ]
    return Workload(tuple(layers[:-1]), (batch, widths[0]))


def convnet(batch: int, side: int, kernel: int, channels: tuple[int, ...], hidden: int) -> Workload:
    layers: list[Layer] = []
    for before, after in pairwise(channels):
        layers += [("conv", before, after, kernel), ("norm", after, 2), ("relu",), ("pool",)]
    features = channels[-1] * (side >> (len(channels) - 1)) ** 2
    layers += [("flatten",), ("linear", features, hidden), ("norm", hidden, 0), ("relu",)]
    layers += [("dropout", 0.5), ("linear", hidden, CLASSES)]
    return Workload(tuple(layers), (batch, channels[0], side, side))


WORKLOADS = {
    "tiny": mlp(32, 16, 64, 64),
    "mlp": mlp(128, 784, 256, 128),
    "wide": mlp(256, 1024, 1024, 1024),
    "lenet": convnet(64, 28, 5, (1, 32, 64), 100),
    "vgg": convnet(64, 32, 3, (3, 32, 64, 128), 128),
}


class Contestant(ABC):
    """A workload in one framework, starting from the workload's weights."""

    @abstractmethod
    def __init__(self, workload: Workload, variant: str) -> None: ...

    @abstractmethod
    def gradients(self, x: np.ndarray, y: np.ndarray) -> tuple[float, Arrays]:
        """The loss and its gradients, in train mode."""

    @abstractmethod
    def step(self, x: np.ndarray, y: np.ndarray) -> float:
        """Forward, cross-entropy, backward and Adam: NumPy batch in, loss out."""
