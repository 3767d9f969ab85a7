"""Plans the contraction that everything linear is made of."""

import ctypes
from collections.abc import Collection, Mapping
from functools import cache
from math import prod
from typing import Any, NamedTuple

from toolkit.kernels import bfloat16, build
from toolkit.kernels.array import Array, itemsize, layout, merge_axes
from toolkit.kernels.interface import kernel
from toolkit.kernels.loops import cast
from toolkit.kernels.plan import Plan
from toolkit.kernels.reduction import reduce
from toolkit.kernels.sizes import below, call, ceil_div, varies

MULTIPLIES = 24  # that take as long as streaming one element
FEW_ROWS = 3  # as in contract.c
SKINNY = 4  # one side of a matrix over the other


def sum_over(plan: Plan, x: Array, axes: Collection[int]) -> Array:
    return reduce(plan, "add", x, axes)


class TileShape(NamedTuple):
    rows: int
    columns: int
    lanes: int  # of a vector


@cache
def tile_shape(dtype: str) -> TileShape:
    library = build.load(build.source_of("runtime"))
    rows, vectors, vector_bytes = (ctypes.c_int64 * 3).in_dll(library, "tile_shape")
    lanes = vector_bytes // itemsize(dtype)
    return TileShape(rows, vectors * lanes, lanes)


def _words(terms: int, rounding: Mapping[str, str]) -> int:
    return ceil_div(terms, 2) if rounding else terms


def packed(plan: Plan, b: Array, batch_axes: int = 0, k_axes: int = 1, **rounding: str) -> Array:
    """Matrices in the panels of tiles.h, for a kernel that multiplies by them many times."""
    groups = {
        "batch": slice(batch_axes),
        "k": slice(batch_axes, batch_axes + k_axes),
        "n": slice(batch_axes + k_axes, None),
    }
    args: dict[str, Any] = {name: prod(b.shape[axes]) for name, axes in groups.items()}
    args |= {f"b_{name}": layout(b.shape, b.strides, axes) for name, axes in groups.items()}
    lanes = tile_shape(b.dtype).lanes
    size = _words(args["k"], rounding) * ceil_div(args["n"], lanes) * lanes
    out = plan.empty((*b.shape[:batch_axes], size), b.dtype)
    function = kernel("contract", "pack_matrices", b.dtype, **rounding)
    plan.call(function, [out], [b], args, plan.tasks(b.size))
    return out


def contract(
    plan: Plan,
    c: Array,
    a: Array,
    b: Array,
    batch_axes: int,
    k_axes: int,
    bias: Array | None = None,
    *,
    may_round: bool = True,
) -> None:
    """``c[batch, m, n] = bias[batch, n] + sum over k of a[batch, m, k] * b[batch, k, n]``.

    `batch` is the first `batch_axes` axes, `k` the last `k_axes` of `a`; `m` and `n` are the rest.
    If it `may_round`, it follows the plan's precision.
    """
    batch, m = slice(batch_axes), slice(batch_axes, a.ndim - k_axes)
    a_k, b_k = slice(m.stop, None), slice(batch_axes, batch_axes + k_axes)
    b_n, c_n = slice(b_k.stop, None), a_k
    if (
        (a.shape[batch], a.shape[a_k]) != (b.shape[batch], b.shape[b_k])
        or c.shape != a.shape[: m.stop] + b.shape[b_n]
        or (bias is not None and bias.shape != b.shape[batch] + b.shape[b_n])
    ):
        raise ValueError(f"shapes {a.shape} and {b.shape} cannot be multiplied")
    assert a.dtype == b.dtype == c.dtype == (bias or c).dtype
    sizes = (prod(a.shape[batch]), prod(a.shape[m]), prod(a.shape[a_k]), prod(b.shape[b_n]))
    if bias is not None:
        bias = plan.dense(bias)
    if 0 in sizes:
        start = bias or plan.constant(0, c.dtype).broadcast_to(c.shape[batch] + c.shape[c_n])
        strides = start.strides[batch] + (0,) * len(c.shape[m]) + start.strides[batch_axes:]
        plan.assign(c, start.view(c.shape, strides))
        return

    if c.dtype not in build.REAL_DTYPES:
        assert bias is None
        product = plan.empty(c.shape, "int64")
        reads = [plan.dense(cast(plan, x, "int64")) for x in (a, b)]
        lengths = dict(zip(("batch", "m", "k", "n"), sizes, strict=True))
        function = kernel("integers", "multiply", "int64")
        plan.call(function, [product], reads, lengths, plan.tasks(prod(sizes)))
        plan.assign(c, cast(plan, product, c.dtype))
        return

    if sizes[3] == 1 and batch_axes == 1 and sizes[0] > 1 and a.strides[0] == 1:
        _contract_lanes(plan, c, a, b, k_axes, bias)
        return

    is_matrices = bias is None and not batch_axes and a.ndim == b.ndim == k_axes + 1
    if is_matrices and a.strides[0] == 1 and _is_better_transposed(*sizes[1:], c.dtype):
        swapped = c.transpose(1, 0), b.moveaxis(-1, 0), a.moveaxis(0, -1)
        contract(plan, *swapped, 0, k_axes, may_round=may_round)
        return

    rounding = plan.rounding(c.dtype) if may_round else {}
    if rounding and not bfloat16.pays(*sizes[1:], _run(a, a_k) or _run(a, m)):
        rounding = {}
    work = *sizes[:2], _words(sizes[2], rounding), sizes[3]
    tasks, parts = plan.tasks(prod(sizes) // MULTIPLIES), [1, 1, 1, 1]
    if varies(tasks) or tasks > 1:
        divide = build.address(build.source_of("runtime"), "divide")
        parts = call(divide, [tasks, tile_shape(c.dtype).columns, *work], len(parts))
    is_direct = merge_axes(c.shape[c_n], c.strides[c_n])[1] == [[1]]
    out = c if is_direct else plan.empty(c.shape, c.dtype)
    partial_sums = plan.empty([(parts[2] - 1) * c.size], c.dtype)
    args = {
        **dict(zip(("batch", "m", "k", "n"), sizes, strict=True)),
        **dict(zip(("batch_parts", "m_parts", "k_parts", "n_parts"), parts, strict=True)),
        "has_bias": bias is not None,
        "a_batch": layout(a.shape, a.strides, batch),
        "a_m": layout(a.shape, a.strides, m),
        "a_k": layout(a.shape, a.strides, a_k),
        "b_batch": layout(b.shape, b.strides, batch),
        "b_k": layout(b.shape, b.strides, b_k),
        "b_n": layout(b.shape, b.strides, b_n),
        "c_batch": layout(c.shape, out.strides, batch),
        "c_m": layout(c.shape, out.strides, m),
        "bias_batch": layout(c.shape, (bias or c).strides, batch),
        "has_epilogue": False,
    }
    is_weight = plan.is_steady(b) and not plan.is_steady(a) and all(b.strides[batch])
    is_matrix = len(merge_axes(b.shape[b_k], b.strides[b_k])[0]) == 1
    args["is_packed"] = is_weight and not (is_matrix and sizes[1] <= FEW_ROWS)
    if args["is_packed"]:
        b = packed(plan, b, batch_axes, k_axes, **rounding)
        args["b_batch"] = layout(b.shape, b.strides, batch)
    reads = [a, b] if bias is None else [a, b, bias]
    writes = [out, partial_sums]
    plan.call(kernel("contract", "contract", c.dtype, **rounding), writes, reads, args, prod(parts))
    if varies(parts[2]) or parts[2] > 1:
        tasks = plan.tasks(parts[2] * c.size) * below(1, parts[2])
        function = kernel("contract", "add_parts", c.dtype, **rounding)
        plan.call(function, [out], [partial_sums], args, tasks)
    if not is_direct:
        plan.assign(c, out)


def _run(x: Array, axes: slice) -> int:
    """How many elements lie side by side along the last of these axes, or 0 if none do."""
    shape, (strides,) = merge_axes(x.shape[axes], x.strides[axes])
    return shape[-1] if strides[-1] == 1 else 0


def _is_better_transposed(m: int, k: int, n: int, dtype: str) -> bool:
    """For an `a` that is dense along m, as in a weight's gradient. Few columns hardly use it."""
    panel = tile_shape(dtype).columns
    return n <= panel and m >= SKINNY * n and k >= SKINNY * panel


def _contract_lanes(
    plan: Plan, c: Array, a: Array, b: Array, k_axes: int, bias: Array | None
) -> None:
    """`contract` for one column and a dense batch axis: a depthwise convolution."""
    m, k = slice(1, a.ndim - k_axes), slice(a.ndim - k_axes, None)
    sizes = [a.shape[0], prod(a.shape[m]), prod(a.shape[k])]
    b = plan.dense(b.moveaxis(0, -1))
    tasks = plan.tasks(prod(sizes) // 4, max(sizes[1:]))
    k_parts = tasks if sizes[2] > sizes[1] else 1
    is_direct = k_parts == 1 and c.strides[0] == 1
    out = c if is_direct else plan.empty((k_parts, *c.shape[1:], sizes[0]), c.dtype)
    args = {
        **dict(zip(("lanes", "m", "k"), sizes, strict=True)),
        "k_parts": k_parts,
        "has_bias": bias is not None,
        "a_m": layout(a.shape, a.strides, m),
        "a_k": layout(a.shape, a.strides, k),
        "c_m": layout(a.shape, out.strides, m),
        "has_epilogue": False,
    }
    reads = [a, b] if bias is None else [a, b, bias]
    plan.call(kernel("depthwise", "contract_lanes", c.dtype), [out], reads, args, tasks)
    if not is_direct:
        plan.assign(c, sum_over(plan, out, [0]).moveaxis(-1, 0))


def matmul(
    plan: Plan, a: Array, b: Array, bias: Array | None = None, *, may_round: bool = True
) -> Array:
    """``a @ b + bias`` for a matrix `b`."""
    c = plan.empty((*a.shape[:-1], b.shape[1]), a.dtype)
    contract(plan, c, a, b, 0, 1, bias, may_round=may_round)
    return c
