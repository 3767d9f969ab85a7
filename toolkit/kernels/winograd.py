"""Plans 3x3 and 5x5 convolutions by minimal filtering (Lavin and Gray, 2016), where that pays.

Images are ``(batch, height, width, channels)``, and filters ``(size, size, in, out)``. Nothing here
rounds to bfloat16, since the transforms would magnify that error several times.
"""

from collections.abc import Sequence
from functools import cache
from math import prod

import numpy as np

from toolkit.kernels import bfloat16, build
from toolkit.kernels.algebra import MULTIPLIES, contract, matmul, packed, tile_shape
from toolkit.kernels.array import Array
from toolkit.kernels.interface import Arguments, Kernel, kernel_in
from toolkit.kernels.plan import Plan

OUT = 4  # the side of a square of outputs
GATHER, MULTIPLY, SCATTER, ALL_PHASES = 1, 2, 4, 7  # as in winograd.c

# For each filter size, where the polynomials are evaluated, besides at infinity. Numbers near 1 and
# their reciprocals lose the least to rounding. After 0, each is followed by its negative.
NODES = {3: (0, 0.75, -0.75, 1.5, -1.5), 5: (0, 1, -1, 2, -2, 0.5, -0.5)}

TRANSFORM_COST, READING_COST = 20, 8  # of an element, in multiplications
FEWEST_SQUARES, MOST_SQUARES = 24, 96  # in a chunk: whole tiles of tiles.h


@cache
def _matrices(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom and Cook's B, G and A, for which a correlation is ``A @ ((G @ taps) * (B @ x))``."""
    nodes = np.array(NODES[size], float)

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(nodes, terms, increasing=True), np.eye(terms)[-1]])

    others = [np.delete(nodes, i) for i in range(len(nodes))]
    inputs = np.array([*(np.append(np.poly(x)[::-1], 0) for x in others), np.poly(nodes)[::-1]])
    scales = [*(np.prod(node - x) for node, x in zip(nodes, others, strict=True)), 1]
    return inputs, evaluation(size) / np.array(scales)[:, None], evaluation(OUT).T


@cache
def _kernel(name: str, size: int, dtype: str) -> Kernel:
    inputs, _, outputs = _matrices(size)
    constants = {"OUT": OUT, "SIDE": len(inputs), "INPUT_MATRIX": inputs, "OUTPUT_MATRIX": outputs}
    braces = str.maketrans("[]", "{}")
    header = "".join(
        f"#define {key} {str(np.asarray(value).tolist()).translate(braces)}\n"
        for key, value in constants.items()
    )
    return kernel_in(header + build.source_of("winograd", dtype), name)


def _filter_transform(plan: Plan, size: int, dtype: str) -> Array:
    """The ``(points, taps)`` matrix that applies G along both axes."""
    g = _matrices(size)[1]
    return plan.constant(np.kron(g, g), dtype)


def _padded(channels: int, dtype: str) -> int:
    lanes = tile_shape(dtype).lanes
    return -(-channels // lanes) * lanes


def _squares(y: Array) -> list[int]:
    return [y.shape[0], *(-(-length // OUT) for length in y.shape[1:3])]


def pays(plan: Plan, y: Array, filters: Sequence[int], is_steady: bool) -> bool:
    """Whether this is the faster way to `y`, for filters of that shape, which may be kept."""
    size, other_size, inputs, outputs = filters
    if size != other_size or size not in NODES:
        return False
    pairs, channels = inputs * _padded(outputs, y.dtype), (inputs, outputs)
    for_square = pairs + TRANSFORM_COST * sum(_padded(n, y.dtype) for n in channels)
    for_filters = pairs * (READING_COST if is_steady else size**2 + 2 * TRANSFORM_COST)
    cost = (OUT + size - 1) ** 2 * (prod(_squares(y)) * for_square + for_filters)
    pixels, terms = prod(y.shape[:3]), size**2 * inputs
    is_rounded = plan.rounding(y.dtype) and bfloat16.pays(pixels, terms, outputs, size * inputs)
    percent = bfloat16.percent_of_time(_padded(outputs, y.dtype)) if is_rounded else 100
    return 100 * cost < percent * pixels * size**2 * pairs


class _Layout:
    """How the kernels divide the work, for input `x` and an output like `y`."""

    def __init__(self, plan: Plan, x: Array, y: Array, size: int, before: Sequence[int]) -> None:
        self.plan, self.points, squares = plan, (OUT + size - 1) ** 2, _squares(y)
        self.inputs, self.outputs = (_padded(a.shape[-1], a.dtype) for a in (x, y))
        # A chunk takes about as much room as the filters, which are read once for each chunk.
        balanced = self.inputs * self.outputs // (self.inputs + self.outputs)
        self.chunk = min(-(-balanced // FEWEST_SQUARES) * FEWEST_SQUARES, MOST_SQUARES)
        for_square = self.inputs * self.outputs + TRANSFORM_COST * (self.inputs + self.outputs)
        work = self.points * (prod(squares) + READING_COST) * for_square // MULTIPLIES
        self.tasks = self.workspaces = plan.tasks(work)
        self.most_squares = self.chunk * plan.threads  # in any chunk
        self.is_shared = prod(squares) < self.tasks * self.chunk and self.tasks > 1
        if self.is_shared:
            self.chunk, self.workspaces = prod(squares), 1
        # One cache line more, or the points of a square would share a few sets of the cache.
        strides = [self.chunk * channels + 16 for channels in (self.inputs, self.outputs)]
        self.workspace = plan.empty((self.workspaces, self.points * sum(strides)), x.dtype)
        self.args = {
            "squares": prod(squares),
            "down": squares[1],
            "across": squares[2],
            "chunk": self.chunk,
            "workspace": self.workspace.shape[1],
            "filter_stride": x.shape[-1] * self.outputs,
            "has_bias": False,
            "in": _pictures(x, before, strides[0]),
            "out": _pictures(y, (0, 0), strides[1]),
            "has_epilogue": False,
        }

    def run(
        self, function: Kernel, phases: Sequence[int], result: Array, reads: Sequence[Array]
    ) -> None:
        """Only the last of the `phases` writes the result."""
        for phase in phases if self.is_shared else [ALL_PHASES]:
            first = result if phase & phases[-1] else self.plan.empty((0,), result.dtype)
            args, writes = self.args | {"phases": phase}, [first, self.workspace]
            self.plan.call(function, writes, [*reads, self.workspace], args, self.tasks)


def _pictures(x: Array, before: Sequence[int], point_stride: int) -> Arguments:
    fields = ("height", "width", "channels", "top", "left", "point_stride")
    return dict(zip(fields, (*x.shape[1:], *before, point_stride), strict=True))


def convolve(
    plan: Plan, y: Array, x: Array, filters: Array, before: Sequence[int], *bias: Array
) -> None:
    """Correlates `x`, padded with so many zeros `before` and any number after, into a dense `y`."""
    size = int(filters.shape[0])
    assert y.is_dense
    if filters.shape[2:] != (x.shape[3], y.shape[3]) or any(b.shape != y.shape[3:] for b in bias):
        raise ValueError(f"cannot convolve shape {x.shape} with filters of shape {filters.shape}")
    layout = _Layout(plan, x, y, size, before)
    taps = plan.reshape(packed(plan, filters, 2), (size**2, x.shape[3] * layout.outputs))
    transformed = matmul(plan, _filter_transform(plan, size, x.dtype), taps, may_round=False)
    depths = plan.constant(np.arange(x.shape[3]), "int64")
    reads = [plan.dense(x), transformed, depths, *map(plan.dense, bias)]
    layout.args["has_bias"] = bool(bias)
    layout.run(_kernel("convolve", size, x.dtype), (GATHER, MULTIPLY, SCATTER), y, reads)


def filter_gradient(plan: Plan, out: Array, x: Array, dy: Array, before: Sequence[int]) -> None:
    """Writes the gradient of `convolve` for its filters."""
    size = int(out.shape[0])
    layout = _Layout(plan, x, dy, size, before)
    sums = plan.empty((layout.workspaces, layout.points, x.shape[3], layout.outputs), x.dtype)
    depths = plan.constant(np.arange(layout.most_squares) * layout.inputs, "int64")
    reads = [plan.dense(x), plan.dense(dy), depths]
    layout.run(_kernel("filter_gradient", size, x.dtype), (GATHER, MULTIPLY), sums, reads)

    back = _filter_transform(plan, size, x.dtype).split(1, size)
    back = back.broadcast_to((layout.workspaces, *back.shape)).transpose(2, 3, 0, 1)
    taps = plan.empty((size, size, *sums.shape[2:]), x.dtype)
    contract(plan, taps, back, sums, 0, 2, may_round=False)
    plan.assign(out, taps.take(*[slice(None)] * 3, slice(dy.shape[3])))
