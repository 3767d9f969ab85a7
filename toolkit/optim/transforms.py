"""The built-in gradient transforms. In the formulas g is the gradient and p the parameter."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.ops.graph import Symbol
from toolkit.optim.base import PerParameter, Setting, Transform


def _zeros_like(param: np.ndarray) -> np.ndarray:
    return np.broadcast_to(param.dtype.type(0), param.shape)


class Scale(PerParameter):
    def __init__(self, factor: Setting, negate: bool = False) -> None:
        super().__init__(factor)
        self._factor, self._negate = factor, negate

    def update_one(self, grad: Symbol, state: None, param: Symbol) -> tuple[Symbol, None]:
        scaled = grad * self._factor.like(grad)
        return -scaled if self._negate else scaled, None


class AddDecayedWeights(PerParameter):
    def __init__(self, owner: str, weight_decay: float) -> None:
        self._decay = Setting(owner, "weight_decay", weight_decay)
        super().__init__(self._decay)

    def update_one(self, grad: Symbol, state: None, param: Symbol) -> tuple[Symbol, None]:
        return grad + self._decay.like(grad) * param, None


class Momentum(PerParameter):
    def __init__(self, decay: Setting, nesterov: bool) -> None:
        super().__init__(decay)
        self._decay, self._nesterov = decay, bool(nesterov)

    def init_one(self, param: np.ndarray) -> np.ndarray:
        return _zeros_like(param)

    def update_one(self, grad: Symbol, state: Symbol, param: Symbol) -> tuple[Symbol, Symbol]:
        decay = self._decay.like(grad)
        velocity = grad + decay * state
        return grad + decay * velocity if self._nesterov else velocity, velocity


class ScaleByAdam(PerParameter):
    """Each parameter has its own count, so one that is unfrozen late is bias-corrected too."""

    def __init__(self, owner: str, betas: Any, eps: float) -> None:
        self._betas = Setting(owner, "betas", betas, below=1, count=2)
        self._eps = Setting(owner, "eps", eps)
        super().__init__(self._betas, self._eps)

    def init_one(self, param: np.ndarray) -> dict[str, Any]:
        return {"count": np.int64(0), "mean": _zeros_like(param), "square": _zeros_like(param)}

    def update_one(
        self, grad: Symbol, state: dict[str, Symbol], param: Symbol
    ) -> tuple[Symbol, Any]:
        b1, b2, count = self._betas.symbol[0], self._betas.symbol[1], state["count"] + 1
        mean = state["mean"] + (1 - b1).astype(grad.dtype) * (grad - state["mean"])
        square = b2.astype(grad.dtype) * state["square"] + (1 - b2).astype(grad.dtype) * grad * grad
        mean_correction = (1 / (1 - b1**count)).astype(grad.dtype)
        root_correction = (1 / pt.sqrt(1 - b2**count)).astype(grad.dtype)
        step = mean * mean_correction / (pt.sqrt(square) * root_correction + self._eps.like(grad))
        return step, {"count": count, "mean": mean, "square": square}


def scale(factor: float) -> Transform:
    """``factor * g``. An optimizer adds its result to p, so descent needs a negative factor."""
    return Scale(Setting("scale", "factor", factor, least=-math.inf))


def add_decayed_weights(weight_decay: float) -> Transform:
    """``g + weight_decay * p``."""
    return AddDecayedWeights("add_decayed_weights", weight_decay)


def trace(decay: float, nesterov: bool = False) -> Transform:
    """Momentum: ``v = g + decay * v``. The result is v, or ``g + decay * v`` if `nesterov`."""
    return Momentum(Setting("trace", "decay", decay), nesterov)


def scale_by_adam(b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Transform:
    """``m / (sqrt(v) + eps)``, for bias-corrected moving averages m of g and v of g squared."""
    return ScaleByAdam("scale_by_adam", (b1, b2), eps)
