"""Turns round the filters in states from before March 2016, when `SpatialConvolution` flipped them.

Nothing in a state names its date. But until January 2016 a `BatchNormalization` saved five entries.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from toolkit.modules.module import Module
from toolkit.support import arguments

# While a state loads: the names of its entries that have the oldest form.
_oldest: ContextVar[list[str] | None] = ContextVar("oldest", default=None)


def note_oldest_form(name: str) -> None:
    if (names := _oldest.get()) is not None:
        names.append(name)


@contextmanager
def loading(model: Module, flip_filters: bool | None = None) -> Iterator[None]:
    """Surrounds the loading of a state. Only the outermost of these acts, and only on success."""
    if flip_filters not in (None, True, False):
        raise TypeError(f"expected True, False or None for flip_filters, got {flip_filters!r}")
    if _oldest.get() is not None:
        yield
        return
    layers: list[Any] = [
        m for m in Module.modules(model) if getattr(m, "_flipped_until_2016", False)
    ]
    before = {layer.W: layer.W.was_assigned for layer in layers}
    for weight in before:
        weight.was_assigned = False
    token = _oldest.set(oldest := list[str]())
    try:
        yield
        loaded = [weight for weight in before if weight.was_assigned]
    finally:
        _oldest.reset(token)
        for weight, was_assigned in before.items():
            weight.was_assigned |= was_assigned
    if not (oldest if flip_filters is None else flip_filters):
        return
    for weight in loaded:
        weight.set_value(np.flip(weight.get_value(), tuple(range(2, weight.ndim))))
    if loaded and flip_filters is None:
        is_shifted = any(layer.border == "same" for layer in layers)
        arguments.warn(
            f"{oldest[0]} shows that these weights are from before March 2016, when "
            "SpatialConvolution flipped its filters, so they have been flipped to give the same "
            "results; pass flip_filters to load_deepfried2 to choose yourself"
            + is_shifted
            * '. The border "same" of that time is "causal" here'
        )
