"""Resize, with all its ways to place the new elements among the old."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.functional import resizing
from toolkit.graph.nodes import Symbol, is_float, is_symbol
from toolkit.graph.static import measured_axis
from toolkit.onnx.importing.conversion import Node, fixed
from toolkit.onnx.importing.table import UnsupportedError, converter
from toolkit.ops import checks
from toolkit.tracing.operands import double

# From the new indices, a function that scales back, and both lengths: places among the old.
_PLACES: dict[str, Callable[..., Symbol]] = {
    "half_pixel": lambda i, back, old, new: back(i + 0.5) - 0.5,
    "half_pixel_symmetric": lambda i, back, old, new: back(i + 0.5) - 0.5 + (old - back(new)) / 2,
    "pytorch_half_pixel": lambda i, back, old, new: pt.switch(new > 1, back(i + 0.5) - 0.5, 0),
    "align_corners": lambda i, back, old, new: i * (old - 1) / pt.maximum(new - 1, 1),
    "asymmetric": lambda i, back, old, new: back(i),
    "tf_half_pixel_for_nn": lambda i, back, old, new: back(i + 0.5),
}
_ROUNDINGS: dict[str, Callable[[Symbol], Symbol]] = {
    "round_prefer_floor": lambda place: pt.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: pt.floor(place + 0.5),
    "floor": pt.floor,
    "ceil": pt.ceil,
}


def _scaled(length: Any, scale: float) -> Any:
    """Rounded down, from a product in float32 as runtimes take it."""
    if scale.is_integer():
        return length * int(scale)
    if is_symbol(length):
        return (length.astype("float32") * np.float32(scale)).astype("int64")
    return int(np.float32(length) * np.float32(scale))


def _targets(
    node: Node, x: Symbol, axes: list[int], scales: Any, sizes: Any
) -> dict[int, tuple[Any, float | None]]:
    """For each axis that changes, its new length, and its scale if that was given."""
    if sizes is None or 0 in sizes.type.shape:
        pairs = zip(axes, node.constant(scales, "scales").tolist(), strict=True)
        return {i: (_scaled(checks.length(x, i), s), s) for i, s in pairs if s != 1}

    def changes(axis: int, n: Any) -> bool:
        return measured_axis(n) != (x, axis) if is_symbol(n) else n != x.type.shape[axis]

    pairs = zip(axes, node.lengths(sizes, "sizes"), strict=True)
    return {axis: (n, None) for axis, n in pairs if changes(axis, n)}


@converter(
    "Resize",
    settings=("roi", "scales", "sizes"),
    only={
        "antialias": [0],
        "coordinate_transformation_mode": _PLACES,
        "exclude_outside": [0],
        "keep_aspect_ratio_policy": ["stretch"],
        "mode": ["nearest", "linear", "cubic"],
        "nearest_mode": _ROUNDINGS,
    },
)
def _resize(
    node: Node,
    x: Symbol,
    roi: Any = None,  # for a mode that is refused, as is `extrapolation_value`
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Symbol:
    if not is_float(x):
        raise UnsupportedError(f"resizing {x.dtype} is not supported")
    chosen = list(range(x.ndim)) if axes is None else node.axes(axes, x.ndim)
    for axis, (count, scale) in reversed(_targets(node, x, chosen, scales, sizes).items()):
        is_whole = scale is None or float(scale * (x.type.shape[axis] or 1)).is_integer()
        if coordinate_transformation_mode == "align_corners" and not is_whole:
            raise UnsupportedError(
                "runtimes disagree on align_corners with such a scale; give sizes"
            )
        old, new = double(checks.length(x, axis)), double(count)
        ratio = (old, new) if scale is None else (1, np.float64(scale))
        indices = double(pt.arange(count, dtype="int64"))
        place = _PLACES[coordinate_transformation_mode](
            indices, lambda i, ratio=ratio: i * ratio[0] / ratio[1], old, new
        )
        if mode == "nearest":
            x = resizing.pick(x, axis, old, pt.maximum(_ROUNDINGS[nearest_mode](place), 0))
        elif mode == "linear":
            x = resizing.linear(x, axis, old, pt.maximum(place, 0))
        else:
            x = resizing.cubic(x, axis, old, place, cubic_coeff_a)
        x = fixed(x, axis, count)
    return x
