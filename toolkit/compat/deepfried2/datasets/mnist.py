"""MNIST, from mnist.pkl.gz."""

import numpy as np

from toolkit.compat import unpickling
from toolkit.compat.deepfried2.datasets import _reading
from toolkit.compat.deepfried2.zoo.download import download


def data() -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    """Rows of 784 pixels and their labels, for training, validation and testing."""
    path = download("http://www.iro.umontreal.ca/~lisa/deep/data/mnist/mnist.pkl.gz")
    content = unpickling.read(path)
    with _reading.expecting(path, "three pairs of images and labels"):
        train, valid, test = ((np.array(x), np.array(y)) for x, y in content)
    return train, valid, test


def labels() -> list[str]:
    return list("0123456789")
