"""CIFAR-100, from cifar-100-python.tar.gz."""

from typing import Any

import numpy as np

from toolkit.compat.deepfried2.datasets import _reading
from toolkit.compat.deepfried2.zoo.download import download

HELD_OUT = 10_000  # the last training images, which serve for validation


def _arrays(part: Any) -> tuple[np.ndarray, ...]:
    images = _reading.unit_range(part["data"]).reshape(-1, 3, 32, 32)
    return images, np.array(part["coarse_labels"]), np.array(part["fine_labels"])


def data() -> tuple[tuple[Any, ...], ...]:
    """Images, coarse and fine labels for training, validation and testing; then two encoders."""
    path = download("http://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz")
    with _reading.expecting(path, "CIFAR-100"):
        train, test, meta = _reading.pickles(path, "cifar-100-python", ["train", "test", "meta"])
        known = _arrays(train)
        return (
            tuple(x[:-HELD_OUT] for x in known),
            tuple(x[-HELD_OUT:] for x in known),
            _arrays(test),
            tuple(_reading.encoder(meta[f"{kind}_label_names"]) for kind in ("coarse", "fine")),
        )
