"""Turns round the filters in states from before March 2016, when `SpatialConvolution` flipped them.

Nothing in a state names its date. But until January 2016 a `BatchNormalization` saved five entries.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from toolkit.support import arguments


@dataclass
class _Findings:
    is_oldest: bool = False
    convolutions: list[Any] = field(default_factory=list)  # that flipped then, and do not now


_findings: ContextVar[_Findings | None] = ContextVar("findings", default=None)


def note_oldest_form() -> None:
    if findings := _findings.get():
        findings.is_oldest = True


def note_convolution(layer: Any) -> None:
    if findings := _findings.get():
        findings.convolutions.append(layer)


@contextmanager
def loading(flip_filters: bool | None = None) -> Iterator[None]:
    """Surrounds the loading of a state. Only the outermost of these acts, and only on success."""
    if flip_filters not in (None, True, False):
        raise TypeError(f"expected True, False or None for flip_filters, got {flip_filters!r}")
    if _findings.get():
        yield
        return
    token = _findings.set(found := _Findings())
    try:
        yield
    finally:
        _findings.reset(token)
    if not (found.is_oldest if flip_filters is None else flip_filters):
        return
    for weight in {layer.W for layer in found.convolutions}:
        weight.set_value(np.flip(weight.get_value(), tuple(range(2, weight.ndim))))
    if found.convolutions and flip_filters is None:
        is_shifted = any(layer.border == "same" for layer in found.convolutions)
        arguments.warn(
            "these weights are from before March 2016, when SpatialConvolution flipped its "
            "filters, so they have been flipped to give the same results; pass flip_filters to "
            "load_deepfried2 to choose yourself"
            + is_shifted
            * '. The border "same" of that time is "causal" here'
        )
