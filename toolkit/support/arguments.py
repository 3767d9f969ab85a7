"""Checks on constructors' arguments, and warnings that point at the user's line."""

import math
import sys
import warnings
from collections.abc import Collection
from numbers import Integral, Real
from types import FrameType
from typing import Any


def prefix(owner: object) -> str:
    """How an error starts. An owner of None leaves the name to a caller further out."""
    if owner is None:
        return ""
    return f"{owner if isinstance(owner, str) else type(owner).__name__}: "


def whole(owner: object, name: str, value: Any, least: float = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{prefix(owner)}expected an integer for {name}, got {value!r}")
    if int(value) < least:
        raise ValueError(f"{prefix(owner)}expected {name} of at least {least}, got {value}")
    return int(value)


def integer(owner: object, name: str, value: Any) -> int:
    return whole(owner, name, value, least=-math.inf)


def per_axis(owner: object, name: str, value: Any, axes: int, least: int = 1) -> tuple[int, ...]:
    """One integer for each axis, from one integer or a sequence of them."""
    values = value if isinstance(value, tuple | list) else [value] * axes
    if len(values) != axes:
        raise ValueError(f"{prefix(owner)}expected one integer or {axes} for {name}, got {value}")
    return tuple(whole(owner, name, item, least) for item in values)


def number(
    owner: object, name: str, value: Any, least: float = -math.inf, most: float = math.inf
) -> float:
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, float | Real):
        raise TypeError(f"{prefix(owner)}expected a number for {name}, got {value!r}")
    if not (math.isfinite(value) and least <= float(value) <= most):
        bounds = (
            f" in [{least}, {most}]"
            if most < math.inf
            else f" of at least {least}" * (least > -math.inf)
        )
        raise ValueError(f"{prefix(owner)}expected a finite {name}{bounds}, got {value}")
    return float(value)


def one_of(owner: object, name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{prefix(owner)}expected {name} to be one of {listed}, got {value!r}")
    return value


def warn(message: str) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "toolkit":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
