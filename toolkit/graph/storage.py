"""Counts the changes of a shared variable, so that what is computed from it alone can be kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pytensor.link.basic import Container

LENT = -(2**62)  # a version below zero, as this one stays, says that changes go uncounted

_UNCOUNTED = np.array([LENT], "int64")


class CountingContainer(Container):
    """Holds a value in `cell`, and in `version` a number that grows whenever that is written.

    PyTensor reaches the value only through `storage`, and so do the functions that it compiles.
    Nobody can tell when they write, so asking for it ends the counting for good.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.version = np.zeros(1, "int64")
        super().__init__(*args, **kwargs)

    @property
    def storage(self) -> list[Any]:
        self.version[0] = LENT
        return self.cell

    @storage.setter
    def storage(self, cell: list[Any]) -> None:
        self.cell = cell


def version_of(shared: Any) -> np.ndarray:
    return getattr(shared.container, "version", _UNCOUNTED)


def lend(shared: Any) -> None:
    """Notes that the variable may change at any time from now on."""
    version_of(shared)[0] = LENT


@contextmanager
def changing(*variables: Any) -> Iterator[None]:
    """Around a write. It counts before, for an interrupt, and after, for another thread."""
    for x in variables:
        version_of(x)[0] += 1
    yield
    for x in variables:
        version_of(x)[0] += 1
