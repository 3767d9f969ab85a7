"""Plans what runs along an axis, for any dtype: reductions, running totals and orderings."""

from collections.abc import Collection, Sequence
from math import prod

import numpy as np

from toolkit.kernels.array import Array, itemsize
from toolkit.kernels.build import C_TYPES
from toolkit.kernels.interface import Kernel, kernel
from toolkit.kernels.loops import cast
from toolkit.kernels.plan import Plan
from toolkit.kernels.sizes import below, least, varies

# Up to this many results, threads combine parts of the terms and a second pass combines the parts.
FEW_RESULTS = 256

SORT_COST = 16  # of an element, in streamed elements

# The ways to combine in combine.h, but for the maximum and minimum, and what each starts from.
_IDENTITIES = {"add": 0, "multiply": 1, "multiply_nonzero": 0}


def _identity(way: str, dtype: str) -> float:
    if way in _IDENTITIES:
        return _IDENTITIES[way]
    if "int" in dtype:
        return np.iinfo(dtype).min if way == "maximum" else np.iinfo(dtype).max
    low, high = (0, 1) if dtype == "bool" else (-np.inf, np.inf)
    return low if way == "maximum" else high


def _total_dtype(way: str, *dtypes: str) -> str:
    """Sums and products are taken in 64 bits. Integers wrap alike whether signed or not."""
    if way not in _IDENTITIES:
        return dtypes[0]
    return "float64" if any("float" in dtype for dtype in dtypes) else "int64"


def _combining(name: str, way: str, dtype: str, total: str) -> Kernel:
    return kernel(name, name, dtype, TOTAL=C_TYPES[total], COMBINE=way)


def reduce(
    plan: Plan, way: str, x: Array, axes: Collection[int], dtype: str | None = None
) -> Array:
    """Combines `axes` into a result of `dtype`. Where they are empty, it is the identity."""
    dtype = dtype or x.dtype
    total = _total_dtype(way, x.dtype, dtype)
    kept = [length for axis, length in enumerate(x.shape) if axis not in axes]
    if not x.size:
        return plan.constant(_identity(way, dtype), dtype).broadcast_to(kept)
    # Axes that are neighbours in memory go together, so that nothing has to be transposed.
    while runs := _runs(x, axes):
        x = _reduce_run(plan, way, x, runs[-1], total, len(runs) == 1 and dtype == "float32")
    return cast(plan, plan.reshape(x, kept), dtype)


def _runs(x: Array, axes: Collection[int]) -> list[list[int]]:
    runs: list[list[int]] = [[]]
    for axis in x.memory_order():
        if x.shape[axis] > 1 and axis in axes:
            runs[-1].append(axis)
        elif x.shape[axis] > 1:
            runs.append([])
    return [run for run in runs if run]


def _around(plan: Plan, x: Array, run: Sequence[int]) -> tuple[Array, dict[str, int]]:
    """`x` as a dense array in its own order, and its lengths before, of and after these axes."""
    order = x.memory_order()
    stored = plan.dense(x.transpose(*order))
    first, last = order.index(run[0]), order.index(run[-1]) + 1
    parts = stored.shape[:first], stored.shape[first:last], stored.shape[last:]
    return stored, dict(zip(("outer", "count", "inner"), map(prod, parts), strict=True))


def _reduce_run(
    plan: Plan, way: str, x: Array, run: Sequence[int], total: str, to_float32: bool
) -> Array:
    """Reduces neighbouring axes, and leaves them with length 1."""
    order, (terms, sizes) = x.memory_order(), _around(plan, x, run)
    shape = [1 if axis in run else x.shape[axis] for axis in order]
    function, tasks = _combining("reduce", way, x.dtype, total), plan.tasks(x.size)
    reads = [terms, plan.constant(_identity(way, total), total)]
    out = plan.empty(shape, "float32" if to_float32 else total)
    ending = {"split_count": 0, "to_float32": to_float32}
    splits = below(1, tasks) * below(tasks, sizes["count"])
    splits *= below(out.size, FEW_RESULTS + 1) * below(sizes["outer"], 4 * tasks)
    if varies(splits) or splits:
        parts = plan.empty((tasks * least(out.size, FEW_RESULTS),), total)
        args = sizes | {"split_count": 1, "to_float32": 0}
        plan.call(function, [parts], reads, args, tasks * splits)
        args = {"outer": 1, "count": tasks, "inner": out.size} | ending
        plan.call(_combining("reduce", way, total, total), [out], [parts, reads[1]], args, splits)
    if varies(splits) or not splits:
        plan.call(function, [out], reads, sizes | ending, tasks * (1 - splits))
    return out.transpose(*np.argsort(order))


def accumulate(plan: Plan, way: str, x: Array, axis: int) -> Array:
    """The running totals along an axis, in the dtype of `x`."""
    terms, sizes = _around(plan, x, [axis])
    out = plan.empty(terms.shape, x.dtype)
    function = _combining("accumulate", way, x.dtype, _total_dtype(way, x.dtype))
    plan.call(function, [out], [terms], sizes, plan.tasks(x.size))
    return out.transpose(*np.argsort(x.memory_order()))


def _ordering(name: str, dtype: str) -> Kernel:
    return kernel("order", name, dtype, KEY=f"uint{8 * itemsize(dtype)}_t")


def argmax(plan: Plan, x: Array, axes: Collection[int]) -> Array:
    """Where the first largest element, or the first NaN, is in `axes`, which count as one."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    out = plan.empty([x.shape[axis] for axis in kept], "int64")
    args = {"rows": out.size, "count": prod(x.shape[axis] for axis in axes)}
    if not args["count"]:
        raise ValueError(f"an empty axis of shape {x.shape} has no maximum")
    rows = plan.dense(x.transpose(*kept, *sorted(axes)))
    plan.call(_ordering("argmax", x.dtype), [out], [rows], args, plan.tasks(x.size, out.size))
    return out


def argsort(plan: Plan, x: Array, axis: int) -> Array:
    """The order that sorts an axis. It is stable, and puts NaN last."""
    rows = plan.dense(x.moveaxis(axis, -1))
    out = plan.empty(rows.shape, "int64")
    args = {"rows": prod(rows.shape[:-1]), "count": rows.shape[-1]}
    tasks = plan.tasks(x.size * SORT_COST, args["rows"])
    if x.size:
        scratch = plan.empty((tasks, 3, args["count"]), "int64")
        plan.call(_ordering("argsort", x.dtype), [out, scratch], [rows], args, tasks)
    return out.moveaxis(-1, axis)
