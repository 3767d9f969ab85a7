"""The Stanford background set, from iccv09Data.tar.gz."""

from io import BytesIO
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from toolkit.compat.deepfried2.datasets import _reading
from toolkit.compat.deepfried2.datasets.images import imread
from toolkit.compat.deepfried2.zoo.download import download
from toolkit.support import arguments

CLASSES = ("sky", "tree", "road", "grass", "water", "building", "mountain", "foreground", "object")


def data(fold: int | bool = False) -> tuple[Any, Any, Any]:
    """Lists of images and of label maps, and an encoder. With a `fold`, the first two results
    are such pairs of lists, for training and for testing."""
    if fold is not False and arguments.whole("stanfordbg", "fold", fold, 0) >= nfold():
        raise ValueError(f"stanfordbg: expected a fold below {nfold()}, got {fold}")
    path = download("http://dags.stanford.edu/data/iccv09Data.tar.gz")
    images, regions = {}, {}
    with _reading.expecting(path, "the Stanford background set"):
        for name, content in _reading.members(path):
            key = PurePosixPath(name).name
            if name.startswith("iccv09Data/images/"):
                images[key.removesuffix(".jpg")] = imread(BytesIO(content))
            elif name.endswith(".regions.txt"):
                regions[key.removesuffix(".regions.txt")] = np.loadtxt(BytesIO(content), "int32")
        if not images:
            raise KeyError("iccv09Data/images")
        x, y = list(images.values()), [regions[key] for key in images]
    if fold is False:
        return x, y, _reading.encoder(CLASSES)
    held_out = slice(fold * ntest(), (fold + 1) * ntest())
    test = x[held_out], y[held_out]
    del x[held_out], y[held_out]
    return (x, y), test, _reading.encoder(CLASSES)


def nfold() -> int:
    return 5


def ntest() -> int:
    return 143


def ntrain() -> int:
    return (nfold() - 1) * ntest()
