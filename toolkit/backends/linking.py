"""Has PyTensor link a graph, with its Numba, C or Python backend, to compute it as written.

No terms are regrouped or cancelled. No elementwise ops are fused either, so a C compiler never sees
a product and a sum together. Numba itself warns of each op that it runs in Python.
"""

import copy
import pickletools
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from filelock import FileLock
from pytensor.compile.ops import view_op
from pytensor.graph import Apply, Constant
from pytensor.scalar.basic import IntDiv, Mod
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Max, Min
from pytensor.tensor.sort import ArgSortOp

from toolkit.backends.index_checks import check_indices
from toolkit.backends.lazy_branches import lazily
from toolkit.backends.pausing import paused
from toolkit.compiler.axes import axes_of
from toolkit.graph import internals
from toolkit.graph.nodes import (
    Symbol,
    is_float,
    is_made_by,
    is_tensor,
    leaves_of,
    reapply,
    rebuild,
    typed_like,
)
from toolkit.graph.static import number
from toolkit.kernels import build
from toolkit.ops import checks
from toolkit.ops.base import inline_definition
from toolkit.support import arguments

# Larger constants become arguments: Numba would embed them, or else give up its disk cache.
LARGEST_EMBEDDED_BYTES = 4096


@cache
def warn_once(message: str) -> None:
    arguments.warn(message)


def require_numba() -> None:
    """Loads PyTensor's Numba backend, or says why it cannot be used."""
    needs = "this function needs PyTensor's Numba backend, but"
    if import_module("numba").config.DISABLE_JIT:
        raise RuntimeError(
            f"{needs} NUMBA_DISABLE_JIT is set; unset it, or call tk.set_backend('c') or ('python')"
        )
    try:
        import_module("pytensor.link.numba.dispatch")  # whose helpers keep the flags of now
    except OSError as error:
        raise RuntimeError(
            f"{needs} it cannot make its cache folder ({error}); name a writable one with "
            "PYTENSOR_FLAGS=base_compiledir=..."
        ) from error


def _as_on_the_kernels(linker: str, node: Apply, inputs: list[Symbol]) -> Symbol | None:
    """Where a backend would pass over a NaN or an empty axis, shuffle ties, or raise on x // 0."""
    y = node.outputs[0]
    if isinstance(node.op, ArgSortOp):
        stable = copy.copy(node.op)
        stable.kind = "mergesort"  # the one stable kind that Numba knows
        return stable(*inputs)
    if linker == "numba" and isinstance(node.op, Max | Min):
        (x,) = inputs
        has_entries = checks.all_of([x.shape[axis] > 0 for axis in axes_of(node.op.axis, x.ndim)])
        x = checks.require(x, has_entries, "an empty axis has no extreme")
        (y,) = reapply(node, [x])
        has_nan = pt.isnan(inputs[0]).any(node.op.axis)
        return pt.switch(has_nan, np.array(np.nan, y.dtype), y) if is_float(y) else y
    divides = is_made_by(y, Mod) or is_made_by(y, IntDiv)
    if divides and is_tensor(y) and not is_float(y) and not number(inputs[1]):
        is_zero = pt.eq(inputs[1], 0)
        result = reapply(node, [inputs[0], inputs[1] + is_zero])
        return pt.switch(is_zero, np.array(0, y.dtype), *result)
    return None


def _linkable(linker: str, node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    """With its first argument given, a rule that leaves no op to compile a graph in its own way."""
    rule = partial(_linkable, linker)
    if inner := inline_definition(node, inputs) or internals.inline_inner_graph(node, inputs):
        return rebuild(inner, rule, {x: x for x in inputs})
    if isinstance(node.op, Scan):
        return internals.linked_scan(
            node, inputs, linker, lambda body: paused(linker, rebuild(body, rule))
        )
    if isinstance(node.op, Blockwise):  # PyTensor 3.0 runs one that follows another in Python
        return reapply(node, [view_op(x) if is_made_by(x, Blockwise) else x for x in inputs])
    if (y := _as_on_the_kernels(linker, node, inputs)) is not None:
        checked: list[Symbol] | None = [typed_like(y, node.outputs[0])]
    else:
        checked = check_indices(node, inputs) if linker == "numba" else None
    return checked and rebuild(checked, inline_definition, {x: x for x in inputs})


def link(
    inputs: list[Symbol], outputs: list[Symbol], linker: str
) -> tuple[Callable[..., Any], list[Any]]:
    """A function of `inputs` and then some constants, and those constants.

    `linker` is "numba", "c", "python", or "c|py": the C backend for a graph of one node, without
    the virtual machine, which takes PyTensor a second to build and a third of that to load.
    """
    if linker == "numba":
        require_numba()
    large = [
        x
        for x in leaves_of(outputs)
        if isinstance(x, Constant) and is_tensor(x) and x.data.nbytes > LARGEST_EMBEDDED_BYTES
    ]
    given = {x: x.type() for x in large}
    results = rebuild(rebuild(outputs, partial(_linkable, linker)), given=given)
    if linker == "numba" and not internals.HAS_LAZY_NUMBA_BRANCHES:
        results = lazily(results)

    def make() -> Any:
        return pytensor.function(
            [*inputs, *given.values()],
            results,
            internals.plain_mode(linker),
            on_unused_input="ignore",
            trust_input=True,
        )

    with internals.without_blas_advice():
        function = _compile_with_numba(make) if linker == "numba" else make()
    if linker == "c|py":
        function = internals.c_entry_point(function)
    for node in internals.run_in_python(function) if linker == "c" else ():
        warn_once(f"{node.op} has neither a kernel nor C code, so it runs in Python")
    return function, [np.ascontiguousarray(x.data) for x in large]


def _compile_with_numba(make: Callable[[], Any]) -> Callable[..., Any]:
    exactly = pytensor.config.change_flags(numba__fastmath=False)  # part of its cache's keys
    # Two processes writing one entry of Numba's cache can pair an index with the other's code.
    lock = FileLock(build.writable_directory() / "numba.lock")
    with internals.guarding_numba_cache(lock), exactly:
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
