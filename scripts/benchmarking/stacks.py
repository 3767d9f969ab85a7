"""Models that are a stack of layers, described once for all frameworks."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from benchmarking.case import CLASSES, Arrays, Batch, Case, labelled

Layer = tuple[Any, ...]  # a kind, then its sizes; the kinds that hold layers take lists of them

GROUPS = 4  # of a GroupNorm
VISCOSITY = 0.1  # in Burgers' equation


def shapes_of(kind: str, *sizes: Any) -> dict[str, tuple[int, ...]]:
    """A layer's parameters, for the kinds that JAX and DeepFried2 are given."""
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
            return {at + k: v for at, part in parts.items() for k, v in shapes_of(*part).items()}
    return {}


def first_weights(case: Case) -> Arrays:
    return {
        f"{i}.{name}": case.fill(f"{i}.{name}", np.empty(shape, "float32"))
        for i, layer in enumerate(case.sizes)
        for name, shape in shapes_of(*layer).items()
    }


def flops(case: Case) -> int:
    """Of a step's matrix products and convolutions, done the textbook way, for the same kinds."""
    batch, *sample = next(case.batches())[0].shape
    positions = prod(sample[1:]) if len(sample) == 3 else prod(sample[:-1])
    total = 0
    for i, (kind, *sizes) in enumerate(case.sizes):
        matrices = [prod(shape) for shape in shapes_of(kind, *sizes).values() if shape[1:]]
        products = (
            3 * sum(matrices) + 6 * positions * sizes[0] * (kind == "encoder") if matrices else 0
        )
        if i == 0 and kind != "encoder":  # nothing needs the input's gradient
            products -= matrices[0]
        total += 2 * batch * positions * products
        if kind == "pool":
            positions = (int(positions**0.5) // 2) ** 2
        elif kind in ("flatten", "last", "mean"):
            positions = 1
    return total


def classifier(layers: list[Layer], batch: int, *sample: int) -> Case:
    return Case("Stack", tuple(layers), partial(labelled, sample), (batch,))


def with_jax(case: Case) -> Case:
    return replace(case, peers=(*case.peers, "jax"))


def _dense(widths: tuple[int, ...], kind: str, activation: str) -> list[Layer]:
    return [layer for sizes in pairwise(widths) for layer in ((kind, *sizes), (activation,))][:-1]


def mlp(batch: int, widths: tuple[int, ...]) -> Case:
    return with_jax(classifier(_dense((*widths, CLASSES), "linear", "relu"), batch, widths[0]))


def plain(batch: int, widths: tuple[int, ...]) -> Case:
    return with_jax(classifier(_dense((*widths, CLASSES), "plain", "tanh"), batch, widths[0]))


def convnet(batch: int, side: int, kernel: int, channels: tuple[int, ...], hidden: int) -> Case:
    if kernel % 2 == 0 or side >> (len(channels) - 1) == 0:
        raise ValueError("the kernel must be odd, and the side large enough for every pooling")
    layers: list[Layer] = []
    for before, after in pairwise(channels):
        layers += [("conv", before, after, kernel), ("norm", after, 2), ("relu",), ("pool",)]
    features = channels[-1] * (side >> (len(channels) - 1)) ** 2
    layers += [("flatten",), ("linear", features, hidden), ("norm", hidden, 0), ("relu",)]
    layers += [("dropout", 0.5), ("linear", hidden, CLASSES)]
    return with_jax(classifier(layers, batch, channels[0], side, side))


def lstm(batch: int, steps: int, features: int, hidden: int) -> Case:
    layers: list[Layer] = [("lstm", features, hidden), ("last",), ("linear", hidden, CLASSES)]
    return with_jax(classifier(layers, batch, steps, features))


def encoder(batch: int, steps: int, width: int, heads: int, hidden: int, depth: int) -> Case:
    if width % heads:
        raise ValueError("heads must divide width")
    blocks: list[Layer] = [("encoder", width, heads, hidden)] * depth
    layers = [*blocks, ("mean",), ("linear", width, CLASSES)]
    return with_jax(classifier(layers, batch, steps, width))


def _normed(before: int, after: int, size: int, stride: int = 1, groups: int = 1) -> list[Layer]:
    return [("conv", before, after, size, stride, groups), ("norm", after, 2)]


def resnet(batch: int, side: int, channels: tuple[int, ...], blocks: int, stem: int) -> Case:
    """A stem larger than 3 has a stride and a pooling, as for ImageNet."""
    before = channels[0]
    layers = [*_normed(3, before, stem, 1 + (stem > 3)), ("relu",)]
    layers += [("pool", 3, 2, 1)] * (stem > 3)
    for stage, after in enumerate(channels):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            body = [*_normed(before, after, 3, stride), ("relu",), *_normed(after, after, 3)]
            shortcut = [_normed(before, after, 1, stride)] * (stride > 1)
            layers += [("residual", body, *shortcut), ("relu",)]
            before = after
    return classifier([*layers, ("average",), ("linear", before, CLASSES)], batch, 3, side, side)


def mobilenet(batch: int, side: int, channels: tuple[int, ...], expansion: int) -> Case:
    """Inverted residuals: at each width, one that halves the sides and one that keeps them."""

    def block(before: int, after: int, stride: int) -> list[Layer]:
        wide = expansion * before
        expand, depthwise = _normed(before, wide, 1), _normed(wide, wide, 3, stride, wide)
        return [*expand, ("silu",), *depthwise, ("silu",), *_normed(wide, after, 1)]

    layers = [*_normed(3, channels[0], 3, 2), ("silu",)]
    for before, after in pairwise(channels):
        layers += [*block(before, after, 2), ("residual", block(after, after, 1))]
    wide = expansion * channels[-1]
    layers += [*_normed(channels[-1], wide, 1), ("silu",), ("average",), ("linear", wide, CLASSES)]
    return classifier(layers, batch, 3, side, side)


def _segmented(side: int, rng: np.random.Generator, batch: int) -> Batch:
    images = rng.standard_normal((batch, 3, side, side))
    return images, rng.integers(CLASSES, size=(batch, side, side))


def unet(batch: int, side: int, channels: tuple[int, ...]) -> Case:
    if side % 2 ** (len(channels) - 1) or any(count % GROUPS for count in channels):
        raise ValueError(f"every pooling must halve the side, and {GROUPS} divide the channels")

    def conv(before: int, after: int) -> list[Layer]:
        return [("conv", before, after, 3), ("group norm", GROUPS, after), ("silu",)]

    def level(before: int, own: int, *deeper: int) -> list[Layer]:
        layers = conv(before, own) + conv(own, own)
        if deeper:
            layers.append(("join", [("pool",), *level(own, *deeper), ("upsample",)]))
            layers += conv(own + deeper[0], own) + conv(own, own)
        return layers

    layers = *level(3, *channels), ("pointwise", channels[0], CLASSES)
    return Case("Stack", layers, partial(_segmented, side), (batch,))


def dilated(batch: int, steps: int, features: int, channels: int, depth: int) -> Case:
    layers: list[Layer] = [("dilated", features, channels, 1)]
    for level in range(depth):
        layers.append(("residual", [("dilated", channels, channels, 2**level), ("relu",)]))
    layers += [("average",), ("linear", channels, CLASSES)]
    return classifier(layers, batch, features, steps)


def bigru(batch: int, steps: int, features: int, hidden: int, depth: int) -> Case:
    layers: list[Layer] = [("bigru", features, hidden, depth), ("outputs",), ("mean",)]
    return classifier([*layers, ("linear", 2 * hidden, CLASSES)], batch, steps, features)


def _collocation(rng: np.random.Generator, batch: int) -> Batch:
    """Points (x, t) inside the domain, and points at its start with their values."""
    start = rng.uniform((-1, 0), (1, 0), (1 + batch // 10, 2))
    return rng.uniform((-1, 0), (1, 1), (batch, 2)), start, -np.sin(np.pi * start[:, :1])


def pinn(batch: int, width: int, depth: int) -> Case:
    layers = _dense((2, *[width] * depth, 1), "linear", "tanh")
    return with_jax(Case("Burgers", tuple(layers), _collocation, (batch,), gain=2))
