"""Where a call's options come from: the user's choices, and the blocks that it is made in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from toolkit.backends.registry import BACKENDS
from toolkit.compiler.options import Options
from toolkit.kernels.runtime import MAX_THREADS, usable_cpus
from toolkit.support import arguments, extras

PRECISIONS = ("float32", "bfloat16", "tensorfloat32", "float16")


def _default_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # the outermost level's
    if asked.isdecimal() and int(asked):
        return min(int(asked), usable_cpus())
    if asked:
        arguments.warn(f"OMP_NUM_THREADS is ignored: expected a positive number, got {asked!r}")
    return usable_cpus()


_chosen = Options(threads=_default_threads())
_overrides: ContextVar[dict[str, Any] | None] = ContextVar("overrides", default=None)


def options() -> Options:
    """Those of a call that is made here and now."""
    overrides = _overrides.get()
    return _chosen._replace(**overrides) if overrides else _chosen


@contextmanager
def overriding(**overrides: Any) -> Iterator[None]:
    """Changes some options for this block, in this thread alone."""
    token = _overrides.set((_overrides.get() or {}) | overrides)
    try:
        yield
    finally:
        _overrides.reset(token)


def set_backend(backend: str) -> None:
    """Chooses what runs compiled functions, from the next call on.

    ``"numba"`` and ``"c"`` call the kernels, and compile the operations that have none. ``"auto"``,
    the default, takes for each function the one that starts sooner. ``"python"`` compiles nothing
    and runs each operation's definition in NumPy: it is slow, and meant for debugging. ``"jax"``
    runs on JAX's default device.
    """
    global _chosen
    if arguments.one_of("set_backend", "backend", backend, BACKENDS) == "jax":
        extras.need("jax", "jax")
    _chosen = _chosen._replace(backend=backend)


def get_backend() -> str:
    """Returns the name that was last given to `set_backend`, or the default, ``"auto"``."""
    return _chosen.backend


def set_num_threads(n: int) -> None:
    """Sets how many threads the kernels use.

    The default is one for each CPU that the process may use, and at most ``OMP_NUM_THREADS``.
    """
    global _chosen
    _chosen = _chosen._replace(threads=min(arguments.whole("set_num_threads", "n", n), MAX_THREADS))


def get_num_threads() -> int:
    """Returns how many threads the kernels use. See `set_num_threads`."""
    return _chosen.threads


def set_matmul_precision(precision: str) -> None:
    """Lets products, convolutions and attention round their operands, from the next call on.

    Sums, and all that is stored, stay float32. Nothing in float64 is ever rounded.

    Parameters
    ----------
    precision : {"float32", "bfloat16", "tensorfloat32", "float16"}
        The default, "float32", rounds nothing. The kernels use "bfloat16" on processors with
        AVX-512 BF16, for the products that it makes faster, and `profile` shows which those are.
        The last two are for the JAX backend; on the others they act as "float32".
    """
    global _chosen
    chosen = arguments.one_of("set_matmul_precision", "precision", precision, PRECISIONS)
    _chosen = _chosen._replace(precision=chosen)


def get_matmul_precision() -> str:
    """Returns what was last given to `set_matmul_precision`, or the default, ``"float32"``."""
    return _chosen.precision
