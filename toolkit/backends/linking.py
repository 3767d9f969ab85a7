"""Has PyTensor link a graph, with its Numba, C or Python backend."""

import pickletools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pytensor
from filelock import FileLock
from pytensor.compile.mode import Mode
from pytensor.graph import Constant

from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, is_tensor, leaves_of, rebuild
from toolkit.kernels import build
from toolkit.ops.base import interpretable

# Larger constants become arguments: Numba would embed them, or else give up its disk cache.
LARGEST_EMBEDDED_BYTES = 4096


def link(
    inputs: list[Symbol], outputs: list[Symbol], linker: str
) -> tuple[Callable[..., Any], list[Any]]:
    """A function of `inputs` and then some constants, and those constants."""
    large = [
        x
        for x in leaves_of(outputs)
        if isinstance(x, Constant) and is_tensor(x) and x.data.nbytes > LARGEST_EMBEDDED_BYTES
    ]
    given = {x: x.type() for x in large}
    mode = {
        "numba": Mode("numba", "fast_run"),
        "c": Mode("cvm", "fast_run").excluding("BlasOpt"),  # the kernels do the products
        "python": Mode("py", "fast_compile"),
    }[linker]

    def make() -> Any:
        results = rebuild(interpretable(outputs) if linker == "python" else outputs, given=given)
        return pytensor.function(
            [*inputs, *given.values()], results, mode, on_unused_input="ignore", trust_input=True
        )

    with internals.without_blas_advice():
        function = _compile_with_numba(make) if linker == "numba" else make()
    return function, [np.ascontiguousarray(x.data) for x in large]


def _compile_with_numba(make: Callable[[], Any]) -> Callable[..., Any]:
    # Two processes writing one entry of Numba's cache can pair an index with the other's code.
    with FileLock(build.writable_directory() / "numba.lock"):
        try:
            return internals.numba_entry_point(make())
        except Exception as error:
            if not isinstance(error, OSError) and not _discard_damaged_cache_files():
                raise
        with suppress(Exception):
            return internals.numba_entry_point(make())
        with pytensor.config.change_flags(numba__cache=False):  # the cache is read-only
            return internals.numba_entry_point(make())


def _discard_damaged_cache_files() -> bool:
    """Whether Numba's cache held any truncated pickle. An index file is two pickles, data one."""
    found = False
    for path in internals.numba_cache_directory().glob("*.nb[ic]"):
        try:
            with path.open("rb") as file:
                for _ in range(2 if path.suffix == ".nbi" else 1):
                    list(pickletools.genops(file))
        except (ValueError, OSError):
            found = True
            with suppress(OSError):
                path.unlink()
    return found
