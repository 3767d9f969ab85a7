"""Transforms that scale gradients and add to them. g is the gradient and p the parameter."""

import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import random
from toolkit.graph.nodes import Symbol
from toolkit.ops import checks
from toolkit.ops.random import Uniform, derived_stream
from toolkit.optim.base import Base, PerParameter, Transform, Tree, filled_like
from toolkit.optim.progress import TableName
from toolkit.optim.settings import Setting
from toolkit.support import arguments


class Scale(Base):
    works_on_rows = True

    def __init__(self, factor: Setting, negate: bool = False) -> None:
        super().__init__(factor)
        self._factor, self._negate, self.counters = factor, negate, ("updates",)

    def init(self, params: Tree) -> Any:
        return {"updates": 0}

    def update(self, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        steps = {}
        for name, g in grads.items():
            factor = self._factor.of(name, state["updates"])
            steps[name] = g * (-factor if self._negate else factor).astype(g.dtype)
        return steps, {"updates": state["updates"] + 1}


class _MovesAllRows(PerParameter):
    """A transform whose one setting must be 0 for a sparse parameter, which it then leaves alone.

    Settings change without a compile, so each step checks that.
    """

    works_on_rows = True

    def init(self, params: Tree) -> Tree:
        dense = {name: p for name, p in params.items() if not isinstance(name, TableName)}
        return dict.fromkeys(params) | {**super().init(dense)}

    def update(self, grads: Tree, state: Tree, params: Tree) -> tuple[Tree, Tree]:
        dense = {name: g for name, g in grads.items() if not isinstance(name, TableName)}
        steps, states = super().update(dense, state, params)
        unmoved = {
            name: g + self._zero(name).astype(g.dtype)
            for name, g in grads.items()
            if name not in dense
        }
        return {**steps, **unmoved}, {**state, **states}

    def _zero(self, name: str) -> Symbol:
        ((key, setting),) = self.settings.items()
        message = (
            f"{key} would move every row of the sparse parameter {name}; switch it off there, as "
            f"with groups={ {str(name): {key: 0}} }, or use sparse=False"
        )
        value = setting.of(name)
        return checks.require(value, pt.eq(value, 0), message.replace("{", "{{").replace("}", "}}"))


class AddDecayedWeights(_MovesAllRows):
    def __init__(self, owner: str, weight_decay: float) -> None:
        super().__init__(Setting(owner, "weight_decay", weight_decay))

    def update_one(self, g: Symbol, state: None, p: Symbol, s: Any) -> tuple[Symbol, None]:
        return g + s.weight_decay * p, None


class Momentum(_MovesAllRows):
    def __init__(self, owner: str, name: str, decay: float, nesterov: bool = False) -> None:
        super().__init__(Setting(owner, name, decay))
        self._name, self._nesterov = name, bool(nesterov)

    def init_one(self, param: np.ndarray) -> Any:
        return {"velocity": filled_like(param)}

    def update_one(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        decay = getattr(s, self._name)
        velocity = g + decay * state["velocity"]
        return g + decay * velocity if self._nesterov else velocity, {"velocity": velocity}


class DampedMomentum(Momentum):
    """As in PyTorch, the first gradient is not damped."""

    def __init__(self, owner: str, decay: float, dampening: float) -> None:
        super().__init__(owner, "momentum", decay)
        self._dampening = arguments.number(owner, "dampening", dampening, 0, 1)

    def init_one(self, param: np.ndarray) -> Any:
        return {"count": 0, **super().init_one(param)}

    def update_one(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        share = pt.switch((state["count"] > 0) & (s.momentum > 0), 1 - self._dampening, 1)
        velocity, new = super().update_one(g * share.astype(g.dtype), state, p, s)
        return velocity, {"count": state["count"] + 1, **new}


class AddNoise(Base):
    def __init__(self, eta: float, gamma: float, seed: int) -> None:
        super().__init__(Setting("add_noise", "eta", eta), Setting("add_noise", "gamma", gamma))
        self._key = random.key(arguments.whole("add_noise", "seed", seed, 0))

    def init(self, params: Tree) -> Any:
        return {"draws": 0, "key": self._key}

    def update(self, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        stream, noisy = derived_stream(state["key"], state["draws"]), {}
        for name, g in grads.items():
            eta, gamma = (setting.of(name) for setting in self.settings.values())
            deviation = pt.sqrt(eta / (1 + state["draws"]) ** gamma).astype(g.dtype)
            units = (Uniform(2 * zlib.crc32(name.encode()) + i)(g, stream) for i in range(2))
            noisy[name] = g + deviation * random.box_muller(*units)
        return noisy, {"draws": state["draws"] + 1, "key": state["key"]}


def scale(factor: float) -> Transform:
    """Returns a transform that turns a gradient g into ``factor * g``.

    An optimizer adds the result to the parameter, so descent needs a negative factor.
    """
    return Scale(Setting("scale", "factor", factor, least=-math.inf, may_be_schedule=True))


def scale_by_schedule(schedule: Callable[[Symbol], Symbol]) -> Transform:
    """Returns a transform that turns a gradient g into ``schedule(t) * g``.

    t counts the updates from 0. The sign stays, so descent needs a ``scale(-1)`` too.
    """
    if not callable(schedule):
        raise TypeError(f"scale_by_schedule: expected a function of the step, got {schedule!r}")
    return Scale(
        Setting("scale_by_schedule", "schedule", schedule, -math.inf, may_be_schedule=True)
    )


def add_decayed_weights(weight_decay: float) -> Transform:
    """Returns a transform that turns parameter p's gradient g into ``g + weight_decay * p``."""
    return AddDecayedWeights("add_decayed_weights", weight_decay)


def trace(decay: float, nesterov: bool = False) -> Transform:
    """Returns the momentum transform, which keeps a velocity ``v = g + decay * v``.

    It turns the gradient g into v or, if `nesterov`, into ``g + decay * v``.
    """
    return Momentum("trace", "decay", decay, nesterov)


def add_noise(eta: float, gamma: float, seed: int) -> Transform:
    """Returns a transform that adds normal noise of variance ``eta / (1 + t)^gamma``.

    t counts the updates from 0. The noise follows `seed`, and not `toolkit.seed`.
    """
    return AddNoise(eta, gamma, seed)
