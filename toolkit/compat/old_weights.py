"""Loads the weight files of DeepFried2 and Lasagne into built models."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from toolkit import layers
from toolkit.compat import deepfried2, unpickling
from toolkit.compat.deepfried2 import flipping
from toolkit.compat.deepfried2.states import Assignments, assign, entries
from toolkit.modules.module import Module
from toolkit.state.members import children, named
from toolkit.state.variables import State
from toolkit.support.files import PathLike


def load_deepfried2(
    model: deepfried2.Module, path: PathLike, *, flip_filters: bool | None = None
) -> None:
    """Loads a saved ``model.__getstate__()``: all of it or, on any mismatch, nothing.

    `flip_filters` says whether it is from before March 2016, when `SpatialConvolution` flipped its
    filters. By default only a file that shows its age is taken to be, with a warning.
    """
    if not isinstance(model, deepfried2.Module):
        raise TypeError(f"expected a model of DeepFried2's layers, got {type(model).__name__}")
    state = unpickling.read(path)
    try:
        with flipping.loading(model, flip_filters):
            model.__setstate__(
                state["arr_0"] if isinstance(state, dict) and "arr_0" in state else state
            )
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None


class _Slot(NamedTuple):
    """One of Lasagne's arrays: its name and shape there, and how it becomes one of ours."""

    name: str
    variable: State
    shape: tuple[int, ...]
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray


def _slot(name: str, variable: Any, convert: Any = np.asarray) -> list[_Slot]:
    if variable is None:
        return []
    shape = variable.type.shape[:: -1 if convert is np.transpose else 1]
    return [_Slot(name, variable, shape, convert)]


def _variance(inv_std: np.ndarray, eps: float) -> np.ndarray:
    """That with which a layer divides by what Lasagne's did, whatever its own eps."""
    if (inv_std < 0).any():
        raise ValueError("an inv_std is negative; are the layers in Lasagne's order?")
    with np.errstate(all="ignore"):  # an inv_std of 0 is an infinite variance
        return inv_std.astype(float) ** -2 - eps


def _slots(layer: Any, flip_filters: bool | None) -> list[_Slot]:
    if isinstance(layer, layers.Linear):
        return _slot("W", layer.weight, np.transpose) + _slot("b", layer.bias)
    if isinstance(layer, layers.Embedding):
        return _slot("W", layer.weight)
    if isinstance(layer, layers.Conv1d | layers.Conv2d | layers.Conv3d):
        if flip_filters is None:
            raise ValueError(
                "pass flip_filters=True if it was trained with Lasagne's usual convolutions, or "
                "False if with its cuDNN ones"
            )
        axes = tuple(range(2, layer.weight.ndim)) if flip_filters else ()
        return _slot("W", layer.weight, lambda w: np.flip(w, axes)) + _slot("b", layer.bias)
    if isinstance(layer, layers.BatchNorm):
        variance = _slot("inv_std", layer.running_var, lambda x: _variance(x, layer.eps))
        shift, gain = _slot("beta", layer.bias), _slot("gamma", layer.weight)
        return shift + gain + _slot("mean", layer.running_mean) + variance
    inherited = {x for _, child in children(layer) for _, x in named(child, State)}
    if any(x not in inherited for _, x in named(layer, State)):
        raise ValueError(
            "only Linear, Conv, BatchNorm and Embedding of toolkit.layers can be loaded"
        )
    return []


def _all_slots(model: Any, flip_filters: bool | None) -> Iterator[_Slot]:
    for path, layer in named(model, Module):
        title = f"{path} ({type(layer).__name__})".strip()
        try:
            for slot in _slots(layer, flip_filters):
                yield slot._replace(name=f"{slot.name} of {title}")
        except ValueError as error:
            raise ValueError(f"{title}: {error}") from None


def _listed(content: Any) -> Any:
    if isinstance(content, np.ndarray) and not content.nbytes:
        return []  # however many empty rows it claims
    if not isinstance(content, dict):
        return content
    if key := next((key for key in ("param values", "values") if key in content), None):
        return content[key]
    names = [f"arr_{i}" for i in range(len(content))]
    if set(names) != content.keys():
        raise ValueError(f"expected 'param values', 'values' or arr_0, arr_1..., got {[*content]}")
    return (
        content["arr_0"] if isinstance(content.get("arr_0"), list) else [*map(content.get, names)]
    )


def load_lasagne(
    model: Module | Sequence[Module], path: PathLike, *, flip_filters: bool | None = None
) -> None:
    """Loads a saved ``get_all_param_values`` into the toolkit's own layers: all, or nothing.

    Parameters
    ----------
    model : Module, or a list of layers
        Layers are filled in the order in which they were assigned, so give a list if that is not
        Lasagne's order: inputs before consumers.
    flip_filters : bool
        Needed with convolutions: True for Lasagne's default, False for its cuDNN classes.
    """
    content = unpickling.read(path)
    try:
        unique = {slot.variable: slot for slot in _all_slots(model, flip_filters)}
        slots, values = list(unique.values()), entries(_listed(content), "the file")
        pending: Assignments = []
        for number, (slot, value) in enumerate(zip(slots, values, strict=False)):
            label = f"entry {number}, for {slot.name}"
            if (array := np.asarray(value)).shape != slot.shape or array.dtype.kind not in "fiu":
                raise ValueError(
                    f"{label}: expected shape {slot.shape}, got {array.dtype} {array.shape}"
                )
            pending.append((label, slot.variable, slot.convert(array)))
        if len(slots) > len(values):
            raise ValueError(
                f"it has {len(values)} entries, and none for {slots[len(values)].name}"
            )
        if len(slots) < len(values):
            raise ValueError(
                f"it has {len(values)} entries, and the model none for entry {len(slots)}"
            )
        assign(pending)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    for _, layer in named(model, Module):
        layer._after_loading()
