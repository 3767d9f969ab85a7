"""The models, described once for all frameworks, with their weights and batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, pairwise
from math import prod
from typing import Any, TypeVar

import numpy as np

CLASSES = 10
BATCHES = 8  # taken in turn

Layer = tuple[Any, ...]  # a kind, then its sizes
Arrays = dict[str, np.ndarray]  # under PyTorch's names, in PyTorch's layouts
T = TypeVar("T")


def _shapes(kind: str, *sizes: Any) -> dict[str, tuple[int, ...]]:
    """A layer's parameters."""
    match kind, sizes:
        case "linear", (before, after):
            return {"weight": (after, before), "bias": (after,)}
        case "plain", (before, after):
            return {"w": (before, after), "bias": (after,)}
        case "conv", (before, after, size):
            return {"weight": (after, before, size, size)}
        case "norm", (features, _):
            return {"weight": (features,), "bias": (features,)}
        case "lstm", (before, after):
            wide = 4 * after
            shapes = {"weight_ih_l0": (wide, before), "weight_hh_l0": (wide, after)}
            return shapes | {"bias_ih_l0": (wide,), "bias_hh_l0": (wide,)}
        case "encoder", (width, _, hidden):
            parts: dict[str, Layer] = {
                "self_attn.in_proj_": ("linear", width, 3 * width),
                "self_attn.out_proj.": ("linear", width, width),
                "linear1.": ("linear", width, hidden),
                "linear2.": ("linear", hidden, width),
                "norm1.": ("norm", width, 0),
                "norm2.": ("norm", width, 0),
            }
            return {at + k: v for at, part in parts.items() for k, v in _shapes(*part).items()}
    return {}


def initial_weight(rng: np.random.Generator, name: str, shape: tuple[int, ...]) -> np.ndarray:
    bound = prod(shape[1:]) ** -0.5 if shape[1:] else 0.1
    is_gain = name.endswith("weight") and not shape[1:]
    return (is_gain + rng.uniform(-bound, bound, shape)).astype("f4")


@dataclass(frozen=True)
class Workload:
    layers: tuple[Layer, ...]
    input_shape: tuple[int, ...]

    is_changing = False

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rng, shape = np.random.default_rng(0), self.input_shape
        return cycle(
            [
                (rng.standard_normal(shape, np.float32), rng.integers(CLASSES, size=shape[0]))
                for _ in range(BATCHES)
            ]
        )

    def weights(self) -> Arrays:
        rng, weights = np.random.default_rng(1), {}
        for i, layer in enumerate(self.layers):
            for name, shape in _shapes(*layer).items():
                weights[f"{i}.{name}"] = initial_weight(rng, name, shape)
        return weights

    def without_dropout(self) -> "Workload":
        layers = (("dropout", 0.0) if layer[0] == "dropout" else layer for layer in self.layers)
        return replace(self, layers=tuple(layers))

    def flops(self) -> int:
        """Of a step's matrix products and convolutions, done the textbook way."""
        batch, *sample = self.input_shape
        positions = prod(sample[1:]) if len(sample) == 3 else prod(sample[:-1])
        total = 0
        for i, (kind, *sizes) in enumerate(self.layers):
            matrices = [prod(shape) for shape in _shapes(kind, *sizes).values() if shape[1:]]
            products = (
                3 * sum(matrices) + 6 * positions * sizes[0] * (kind == "encoder")
                if matrices
                else 0
            )
            if i == 0 and kind != "encoder":  # nothing needs the input's gradient
                products -= matrices[0]
            total += 2 * batch * positions * products
            if kind == "pool":
                positions = (int(positions**0.5) // 2) ** 2
            elif kind in ("flatten", "last", "mean"):
                positions = 1
        return total


def mlp(
    batch: int, widths: tuple[int, ...], kinds: tuple[str, str] = ("linear", "relu")
) -> Workload:
    pairs = pairwise((*widths, CLASSES))
    layers = [layer for sizes in pairs for layer in ((kinds[0], *sizes), (kinds[1],))]
    return Workload(tuple(layers[:-1]), (batch, widths[0]))


def convnet(batch: int, side: int, kernel: int, channels: tuple[int, ...], hidden: int) -> Workload:
    if kernel % 2 == 0 or side >> (len(channels) - 1) == 0:
        raise ValueError("the kernel must be odd, and the side large enough for every pooling")
    layers: list[Layer] = []
    for before, after in pairwise(channels):
        layers += [("conv", before, after, kernel), ("norm", after, 2), ("relu",), ("pool",)]
    features = channels[-1] * (side >> (len(channels) - 1)) ** 2
    layers += [("flatten",), ("linear", features, hidden), ("norm", hidden, 0), ("relu",)]
    layers += [("dropout", 0.5), ("linear", hidden, CLASSES)]
    return Workload(tuple(layers), (batch, channels[0], side, side))


def lstm(batch: int, steps: int, features: int, hidden: int) -> Workload:
    layers = ("lstm", features, hidden), ("last",), ("linear", hidden, CLASSES)
    return Workload(layers, (batch, steps, features))


def encoder(batch: int, steps: int, width: int, heads: int, hidden: int, depth: int) -> Workload:
    if width % heads:
        raise ValueError("heads must divide width")
    layers = *[("encoder", width, heads, hidden)] * depth, ("mean",), ("linear", width, CLASSES)
    return Workload(layers, (batch, steps, width))


FAMILIES: dict[str, partial[Workload]] = {
    "tiny": partial(mlp, batch=32, widths=(16, 64, 64)),
    "mlp": partial(mlp, batch=128, widths=(784, 256, 128)),
    "wide": partial(mlp, batch=256, widths=(1024, 1024, 1024)),
    "lenet": partial(convnet, batch=64, side=28, kernel=5, channels=(1, 32, 64), hidden=100),
    "vgg": partial(convnet, batch=64, side=32, kernel=3, channels=(3, 32, 64, 128), hidden=128),
    "lstm": partial(lstm, batch=64, steps=28, features=28, hidden=128),
    "encoder": partial(encoder, batch=32, steps=64, width=128, heads=4, hidden=512, depth=2),
    "plain": partial(
        lambda **sizes: mlp(**sizes, kinds=("plain", "tanh")), batch=128, widths=(784, 256, 128)
    ),
}

AWKWARD = (
    "mlp:batch=77,widths=501x203x99",
    "lenet:batch=50,side=27,channels=3x21x45,hidden=77",
    "vgg:batch=37,side=30,channels=3x27x51x99,hidden=101",
    "lstm:batch=45,steps=33,features=19,hidden=101",
    "encoder:batch=21,steps=51,width=102,heads=3,hidden=333",
)


def family_of(text: str) -> str:
    return text.partition(":")[0]


def parse(text: str) -> Workload:
    return sized(text, FAMILIES)


def sized(text: str, families: Mapping[str, partial[T]]) -> T:
    """A family's name, perhaps with other sizes: ``mlp:batch=77,widths=501x203x99``."""
    name, _, changes = text.partition(":")
    if name not in families:
        raise ValueError(f"unknown workload {name!r}; there are {', '.join(families)}")
    sizes = dict(families[name].keywords)
    for change in filter(None, changes.split(",")):
        key, _, value = change.partition("=")
        if key not in sizes:
            raise ValueError(f"{name} has no size {key!r}, only {', '.join(sizes)}")
        numbers = tuple(int(n) if n.isdecimal() else 0 for n in value.split("x"))
        is_list = isinstance(sizes[key], tuple)
        if min(numbers) < 1 or (len(numbers) > 1) != is_list:
            form = "positive integers joined by x" if is_list else "a positive integer"
            raise ValueError(f"expected {form} for {key}, got {value!r}")
        sizes[key] = numbers if is_list else numbers[0]
    return families[name](**sizes)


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

    @abstractmethod
    def predictor(self) -> Callable[[np.ndarray], np.ndarray]:
        """The forward pass in eval mode, from NumPy to NumPy, for models without statistics."""
