"""Transforms that bound gradients or weights."""

from typing import Any

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.ops.magnitude import global_norm
from toolkit.optim.base import Chain, PerParameter, Transform, Tree
from toolkit.optim.loss_scale import SMALLEST
from toolkit.optim.optimizer import promoted
from toolkit.optim.progress import Progress
from toolkit.optim.settings import Setting


def _shrunk(g: Symbol, bound: Symbol, norm: Symbol) -> Symbol:
    """``g * bound / max(norm, bound)``, in two halves, since the whole factor may underflow."""
    half = pt.sqrt(bound / pt.maximum(norm, bound)).astype(g.dtype)
    return g * half * half


class _ClipByValue(PerParameter):
    works_on_rows = takes_infinity = True

    def update_one(self, g: Symbol, state: None, p: Symbol, s: Any) -> tuple[Symbol, None]:
        return pt.clip(g, -s.max_value, s.max_value), None


class _ClipByNorm(PerParameter):
    works_on_rows = True

    def update_one(self, g: Symbol, state: None, p: Symbol, s: Any) -> tuple[Symbol, None]:
        return _shrunk(g, s.exact.max_norm, global_norm([g])), None


class _ClipByGlobalNorm(Chain):
    def __init__(self, bound: Setting, *inner: Transform) -> None:
        super().__init__(*inner)
        self._bound = self.settings[bound.name] = bound
        self.all_settings.append(bound)

    def run(self, progress: Progress, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        norm = global_norm(grads.values())
        steps, state = super().run(progress, grads, state, params)
        return {name: _shrunk(g, self._bound.of(name), norm) for name, g in steps.items()}, state


class _ClipWeights(PerParameter):
    def update_one(self, g: Symbol, state: None, p: Symbol, s: Any) -> tuple[Symbol, None]:
        return g, None

    def constrain(self, new: Symbol, old: Symbol, name: str) -> Symbol:
        bound = self.settings["max_weight"].of(name).astype(old.dtype)
        return pt.clip(new, -bound, bound)


def clip_by_value(max_value: float) -> Transform:
    """Clamps each element of g to ``[-max_value, max_value]``."""
    return _ClipByValue(Setting("clip_by_value", "max_value", max_value))


def clip_by_norm(max_norm: float) -> Transform:
    """``g * max_norm / max(norm(g), max_norm)``, for each parameter by itself."""
    return _ClipByNorm(Setting("clip_by_norm", "max_norm", max_norm, SMALLEST))


def clip_by_global_norm(max_norm: float, inner: Transform | None = None) -> Any:
    """`clip_by_norm`, with one norm over all gradients.

    With `inner`, the factor comes from the raw gradients but scales the result of `inner`.
    """
    bound = Setting("clip_by_global_norm", "max_norm", max_norm, SMALLEST)
    inners = [] if inner is None else [inner]
    return promoted(_ClipByGlobalNorm(bound, *inners), *inners)


def clip_weights(max_weight: float) -> Transform:
    """Clamps p to ``[-max_weight, max_weight]`` after the update, wherever it stands in a chain."""
    return _ClipWeights(Setting("clip_weights", "max_weight", max_weight))
