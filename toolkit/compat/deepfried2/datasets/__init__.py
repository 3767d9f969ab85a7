"""DeepFried2's data sets: read from ``~/.cache/DeepFried2``, or generated. None is downloaded."""

from toolkit.compat.deepfried2.datasets import (
    cifar10,
    cifar100,
    freyface,
    images,
    mnist,
    sequence_sum,
    stanfordbg,
    svhn2,
    timeseries,
)

__all__ = [
    "cifar10",
    "cifar100",
    "freyface",
    "images",
    "mnist",
    "sequence_sum",
    "stanfordbg",
    "svhn2",
    "timeseries",
]
