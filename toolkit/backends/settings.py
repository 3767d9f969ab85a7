"""The process-wide choices: backend and thread count."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from toolkit.kernels.runtime import MAX_THREADS, Meter, usable_cpus
from toolkit.support import arguments, extras

BACKENDS = ("numba", "c", "python", "jax")


@dataclass
class Settings:
    backend: str = "numba"
    threads: int = usable_cpus()
    meter: Meter | None = None  # while profiling
    is_guarding: bool = False  # whether a loss that is not finite fails its gradient call


current = Settings()


@contextmanager
def guarding() -> Iterator[None]:
    before, current.is_guarding = current.is_guarding, True
    try:
        yield
    finally:
        current.is_guarding = before


def set_backend(backend: str) -> None:
    """Chooses what runs compiled functions, from the next call on.

    ``"numba"`` (the default) and ``"c"`` call the kernels. ``"python"`` compiles nothing and runs
    each operation's definition in NumPy: it is slow, and meant for debugging. ``"jax"`` runs on
    JAX's default device.
    """
    if arguments.one_of("set_backend", "backend", backend, BACKENDS) == "jax":
        extras.need("jax", "jax")
    current.backend = backend


def get_backend() -> str:
    return current.backend


def set_num_threads(n: int) -> None:
    """Sets how many threads the kernels use. The default is one for each usable CPU."""
    current.threads = min(arguments.whole("set_num_threads", "n", n), MAX_THREADS)


def get_num_threads() -> int:
    return current.threads
