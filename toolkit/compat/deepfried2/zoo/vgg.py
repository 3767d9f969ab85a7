"""What VGG-16 and VGG-19 share: their plan, and the reading of MatConvNet's weight files."""

from typing import Any

import numpy as np

from toolkit.compat.deepfried2 import layers
from toolkit.compat.deepfried2.basic import XAVIER
from toolkit.compat.deepfried2.containers import Sequential
from toolkit.compat.deepfried2.module import Module
from toolkit.compat.deepfried2.zoo.download import download
from toolkit.support.files import PathLike

Weights = tuple[list[np.ndarray], np.ndarray, np.ndarray]
Pretrained = tuple[Sequential, np.ndarray, np.ndarray]

WIDTHS = (64, 128, 256, 512, 512)  # of the five stages, each of which halves the image
HIDDEN, CLASSES, LAST_SIDE = 4096, 1000, 7


def _depths(large: bool) -> tuple[int, ...]:
    return (2, 2, *[4 if large else 3] * 3)


def model_head(fully_conv: bool = True, init: Any = XAVIER) -> list[Module]:
    """The classifier, as convolutions or as dense layers."""
    flat = WIDTHS[-1] * LAST_SIDE**2
    head: list[Module] = [] if fully_conv else [layers.Reshape(-1, flat)]
    for nin, nout, side in (
        (WIDTHS[-1], HIDDEN, LAST_SIDE),
        (HIDDEN, HIDDEN, 1),
        (HIDDEN, CLASSES, 1),
    ):
        if fully_conv:
            head.append(layers.SpatialConvolutionCUDNN(nin, nout, (side, side), init=init))
        else:
            head.append(layers.Linear(nin * side**2, nout, init))
        head += [layers.ReLU(), layers.Dropout(0.5)]
    return [*head[:-2], layers.SpatialSoftMaxCUDNN() if fully_conv else layers.SoftMax()]


def network(large: bool, fully_conv: bool, init: Any = XAVIER) -> Sequential:
    model, nin = Sequential(), 3
    for width, depth in zip(WIDTHS, _depths(large), strict=True):
        for _ in range(depth):
            model.add(layers.SpatialConvolutionCUDNN(nin, width, (3, 3), border="same", init=init))
            model.add(layers.ReLU())
            nin = width
        model.add(layers.PoolingCUDNN((2, 2)))
    model.add(*model_head(fully_conv, init))
    return model


def params(large: bool = True, fully_conv: bool = True, fname: PathLike | None = None) -> Weights:
    """The weights and biases in the model's order, the mean colour, and the classes' names."""
    from scipy.io import loadmat

    depth = sum(_depths(large)) + 3
    url = f"http://www.vlfeat.org/matconvnet/models/imagenet-vgg-verydeep-{depth}.mat"
    path = fname or download(url, saveas=f"vgg{depth}-imagenet.mat")
    content = loadmat(path)
    try:
        records = [layer[0, 0] for layer in content["layers"][0]]
        pairs = [record["weights"][0] for record in records if record["type"][0] == "conv"]
        meta = content["meta"][0, 0]
        mean = meta["normalization"][0, 0]["averageImage"][0, 0]
        classes = np.concatenate(meta["classes"][0, 0]["name"][0])
    except (KeyError, IndexError, ValueError) as error:
        raise ValueError(f"{path} is not a network of MatConvNet's ({error!r})") from None
    if len(pairs) != depth:
        raise ValueError(f"{path}: expected {depth} layers with weights, got {len(pairs)}")
    values = []
    for number, (weight, bias) in enumerate(pairs):
        filters = weight.transpose(3, 2, 0, 1)
        is_dense = not fully_conv and number >= depth - 3
        values += [filters.reshape(len(filters), -1).T if is_dense else filters, bias.ravel()]
    return values, mean, classes


def pretrained(large: bool, fully_conv: bool, fname: PathLike | None) -> Pretrained:
    values, mean, classes = params(large, fully_conv, fname)
    model = network(large, fully_conv, init=0)
    for parameter, value in zip(model.parameters(), values, strict=True):
        parameter.set_value(value)
    return model, mean, classes
