"""CIFAR-10, from cifar-10-python.tar.gz."""

from typing import Any

import numpy as np

from toolkit.compat.deepfried2.datasets import _reading
from toolkit.compat.deepfried2.zoo.download import download


def _joined(batches: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = (np.concatenate([b[key] for b in batches]) for key in ("data", "labels"))
    return _reading.unit_range(pixels).reshape(-1, 3, 32, 32), labels


def data() -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    """Images and labels for training (batches 1 to 4), validation (batch 5) and testing."""
    path = download("http://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz")
    names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    with _reading.expecting(path, "CIFAR-10"):
        *train, valid, test = _reading.pickles(path, "cifar-10-batches-py", names)
        return _joined(train), _joined([valid]), _joined([test])
