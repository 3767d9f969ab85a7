"""Initialisers: each gives a function ``(shape, fan)``, which draws from `numpy.random`."""

from collections.abc import Callable
from functools import partial
from math import prod, sqrt
from typing import Any

import numpy as np

from toolkit.compat.deepfried2.spellings import also_takes

__all__ = [
    "array",
    "concat",
    "const",
    "eye",
    "normal",
    "ortho_qr",
    "ortho_svd",
    "prelu",
    "preluN",
    "uniform",
    "xavier",
    "xavierN",
    "xavierSigm",
    "xavierSigmN",
]

Shape = tuple[int, ...]
Initializer = Callable[[Shape, Any], Any]

SQRT2 = sqrt(2)


def draw(init: Any, shape: Shape, fan: Any) -> np.ndarray:
    """The value that an initialiser, a number or an array gives."""
    value = np.asarray(init(shape, fan) if callable(init) else init)
    if value.shape not in ((), tuple(shape)):
        raise ValueError(f"expected an initial value of shape {shape}, got {value.shape}")
    return np.broadcast_to(value, shape)


def _full(value: Any, shape: Shape, fan: Any) -> np.ndarray:
    return np.full(shape, value)


def const(value: float) -> Initializer:
    return partial(_full, value)


def _copy(value: np.ndarray, shape: Shape, fan: Any) -> np.ndarray:
    return draw(value, shape, fan).copy()


@also_takes(value="a")
def array(a: Any) -> Initializer:
    return partial(_copy, np.array(a))


def _eye(gain: float, shape: Shape, fan: Any) -> np.ndarray:
    return gain * np.eye(shape[0], prod(shape[1:])).reshape(shape)


def eye(gain: float = 1) -> Initializer:
    return partial(_eye, gain)


def _normal(std: float, shape: Shape, fan: Any) -> Any:
    return np.random.normal(0, std, shape)


def normal(std: float) -> Initializer:
    return partial(_normal, std)


def _uniform(low: float, high: float, shape: Shape, fan: Any) -> Any:
    return np.random.uniform(low, high, shape)


def uniform(low: float, high: float) -> Initializer:
    return partial(_uniform, low, high)


def _xavier(gain: float, is_normal: bool, shape: Shape, fan: Any) -> Any:
    if fan is None:
        raise ValueError("this initialiser needs the fan; pass fan=(inputs, outputs)")
    std = gain / sqrt(np.mean(fan))
    return (normal(std) if is_normal else uniform(-sqrt(3) * std, sqrt(3) * std))(shape, fan)


def xavier(gain: float = 1) -> Initializer:
    """Uniform, with variance ``gain^2 / mean(fan)``."""
    return partial(_xavier, gain, False)


def xavierN(gain: float = 1) -> Initializer:
    return partial(_xavier, gain, True)


def prelu(gain: float = 1) -> Initializer:
    return xavier(gain * SQRT2)


def preluN(gain: float = 1) -> Initializer:
    return xavierN(gain * SQRT2)


xavierSigm, xavierSigmN = prelu, preluN


def _orthogonal(gain: float, by_svd: bool, shape: Shape, fan: Any) -> Any:
    rows, columns = shape[0], prod(shape[1:])
    if by_svd:
        u, _, vt = np.linalg.svd(np.random.standard_normal((rows, columns)), full_matrices=False)
        return gain * (vt if rows < columns else u).reshape(shape)
    left, right = (np.linalg.qr(np.random.standard_normal((n, n)))[0] for n in (rows, columns))
    return gain * (left[:, :columns] @ right[:rows]).reshape(shape)


def ortho_qr(gain: float = SQRT2) -> Initializer:
    return partial(_orthogonal, gain, False)


def ortho_svd(gain: float = SQRT2) -> Initializer:
    return partial(_orthogonal, gain, True)


def _concat(inits: tuple[Any, ...], axis: int, shape: Shape, fan: Any) -> np.ndarray:
    part = list(shape)
    part[axis], rest = divmod(shape[axis], len(inits))
    if rest:
        raise ValueError(f"cannot divide axis {axis} of {shape} among {len(inits)} initialisers")
    if fan is not None and -len(fan) <= axis < len(fan):
        fan = list(fan)
        fan[axis] //= len(inits)
    return np.concatenate([draw(init, tuple(part), fan) for init in inits], axis)


def concat(*inits: Any, axis: int = -1) -> Initializer:
    """Gives each initialiser an equal part of an axis, and of the fan's entry with that index."""
    return partial(_concat, inits, axis)
