"""The processes that train together. There is one, until `toolkit.distributed` is imported."""

from typing import TypeVar

import numpy as np

Value = TypeVar("Value")


class World:
    """A process that is alone. In a larger world, all ranks must make the same calls in turn."""

    rank, size = 0, 1

    def gather(self, value: Value) -> list[Value]:
        """Each rank's value."""
        return [value]

    def broadcast(self, value: Value) -> Value:
        """Rank 0's value."""
        return value

    def add_up(self, array: np.ndarray) -> None:
        """Replaces a vector by its sum over the ranks."""

    def follow_root(self) -> None:
        """Waits until rank 0 has made this call. Rank 0 itself waits for nobody."""


current = World()
