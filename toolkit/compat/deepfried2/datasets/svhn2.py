"""The cropped Street View House Numbers, from train_32x32.mat and its two companions."""

import numpy as np

from toolkit.compat.deepfried2.datasets import _reading
from toolkit.compat.deepfried2.zoo.download import download


def _read(path: str) -> tuple[np.ndarray, np.ndarray]:
    with _reading.expecting(path, "images X and labels y"):
        content = _reading.matlab(path)
        images = _reading.unit_range(content["X"].transpose(3, 2, 0, 1))
        return images, content["y"].ravel().astype("int64")


def data() -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    """Images and labels, from 1 to 10, of the training, test and extra sets."""
    site = "http://ufldl.stanford.edu/housenumbers"
    paths = [download(f"{site}/{part}_32x32.mat") for part in ("train", "test", "extra")]
    return tuple(map(_read, paths))
