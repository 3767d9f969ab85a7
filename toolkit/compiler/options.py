"""The choices that shape a compiled call, other than its graph and its inputs."""

from typing import NamedTuple

from toolkit.kernels.runtime import Meter


class Options(NamedTuple):
    """Read once for each call, passed down from there, and part of its key in the cache."""

    backend: str = "auto"
    threads: int = 1
    meter: Meter | None = None  # times the kernels, for a profile
    guards_loss: bool = False  # whether a loss or a gradient that is not finite fails the call
    precision: str = "float32"  # that products may round their float32 operands to

    def for_code(self) -> "Options":
        """Those that tell two compiles of one graph apart.

        The guard is in the graph by then, and the threads are chosen when the code is bound.
        """
        return self._replace(threads=1, guards_loss=False)
