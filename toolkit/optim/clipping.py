"""Transforms that bound gradients or weights."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.ops.magnitude import global_norm
from toolkit.optim.base import Chain, PerParameter, Transform, Tree
from toolkit.optim.groups import parameters_in
from toolkit.optim.loss_scale import SMALLEST
from toolkit.optim.optimizer import promoted
from toolkit.optim.progress import Progress
from toolkit.optim.settings import Setting
from toolkit.support import arguments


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
    """Returns a transform that clips each element of a gradient to ``[-max_value, max_value]``."""
    return _ClipByValue(Setting("clip_by_value", "max_value", max_value))


def clip_by_norm(max_norm: float) -> Transform:
    """Returns a transform that limits the norm of each parameter's gradient separately.

    A gradient g becomes ``g * max_norm / max(norm(g), max_norm)``, with the Euclidean norm.
    """
    return _ClipByNorm(Setting("clip_by_norm", "max_norm", max_norm, SMALLEST))


def clip_by_global_norm(max_norm: float, inner: Transform | None = None) -> Any:
    """Returns a transform that limits the norm of all gradients taken together.

    Each is multiplied by ``max_norm / max(norm, max_norm)``, where norm is the root of the sum of
    all their squares. Put it before an optimizer, as in
    ``chain(clip_by_global_norm(1.0), Adam())``.

    With `inner`, a transform or an optimizer, the factor still comes from the raw gradients, but it
    scales the result of `inner`.
    """
    bound = Setting("clip_by_global_norm", "max_norm", max_norm, SMALLEST)
    inners = [] if inner is None else [inner]
    return promoted(_ClipByGlobalNorm(bound, *inners), *inners)


def clip_weights(max_weight: float) -> Transform:
    """Returns a transform that clips the parameters to ``[-max_weight, max_weight]``.

    That happens after each update, wherever the transform stands in a chain.
    """
    return _ClipWeights(Setting("clip_weights", "max_weight", max_weight))


def clip_grad_norm_(parameters: Any, max_norm: float, norm_type: float = 2.0) -> float:
    """Scales accumulated gradients down to a joint norm of `max_norm`, and returns the old norm.

    `parameters` is a module or an iterable of parameters, and `norm_type` is the p of the p-norm.
    Gradients with a smaller norm stay as they are.

    Call it between `Module.accumulate_gradients` and the optimizer's step. A `TrainStep`
    accumulates no gradients, so chain `clip_by_global_norm` before its optimizer instead.
    """
    grads = [p.grad for p in parameters_in("clip_grad_norm_", parameters) if p.trainable]
    bound = (
        np.inf
        if max_norm == np.inf
        else arguments.number("clip_grad_norm_", "max_norm", max_norm, 0)
    )
    with np.errstate(over="ignore"):
        norms = [np.linalg.norm(g.readable.ravel(), float(norm_type)) for g in grads if g.numel()]
    if not np.isfinite(norms).all():  # the squares may have overflowed
        norms = [np.linalg.norm(g.numpy().astype(float).ravel(), float(norm_type)) for g in grads]
    norm = float(np.linalg.norm(np.array([0, *norms], float), float(norm_type)))
    for g in grads if bound < norm < np.inf else ():
        g.array[...] *= bound / (norm + 1e-6)
    return norm


def clip_grad_value_(parameters: Any, clip_value: float) -> None:
    """Clips each element of the accumulated gradients to ``[-clip_value, clip_value]``.

    `parameters` is a module or an iterable of parameters. Call it between
    `Module.accumulate_gradients` and the optimizer's step. With a `TrainStep`, use `clip_by_value`.
    """
    bound = arguments.number("clip_grad_value_", "clip_value", clip_value, 0)
    for parameter in parameters_in("clip_grad_value_", parameters):
        np.clip(parameter.grad.array, -bound, bound, out=parameter.grad.array)
