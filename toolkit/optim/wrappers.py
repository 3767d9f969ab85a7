"""Transforms that decide when another one runs, or watch what it does."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.optim.base import Chain, Transform, Tree, filled_like
from toolkit.optim.optimizer import promoted
from toolkit.optim.settings import Setting
from toolkit.optim.state import AVERAGE, select
from toolkit.support import arguments


class _Wrapper(Chain):
    """Its state is a dict, with the inner transform's under "inner"."""

    def own_state(self, params: Tree) -> dict[str, Any]:
        raise NotImplementedError

    def init(self, params: Tree) -> Any:
        return self.own_state(params) | {"inner": super().init(params)}

    def after_overflow(self, state: Any) -> Any:
        return state | {"inner": super().after_overflow(state["inner"])}


class _Gate(_Wrapper):
    def run_if(self, condition: Symbol, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        steps, inner = Chain.update(self, grads, state["inner"], params)
        # Adding minus zero leaves every number as it is, bit for bit.
        steps = {
            name: pt.switch(condition, step, np.array(-0.0, step.dtype))
            for name, step in steps.items()
        }
        return steps, {"inner": select(condition, inner, state["inner"])}

    def constrain(self, new: Symbol, old: Symbol, name: str) -> Symbol:
        constrained = super().constrain(new, old, name)
        return new if constrained is new else pt.switch(pt.eq(new, old), old, constrained)


class _ApplyEvery(_Gate):
    works_on_rows, label = False, "apply_every"

    def __init__(self, k: int, inner: Transform, mean: bool) -> None:
        super().__init__(inner)
        self._k, self._mean = arguments.whole("apply_every", "k", k), bool(mean)

    def own_state(self, params: Tree) -> dict[str, Any]:
        return {"position": 0, "sum": {name: filled_like(p) for name, p in params.items()}}

    def update(self, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        position = (state["position"] + 1) % self._k
        sums = {name: state["sum"][name] + g for name, g in grads.items()}
        is_due = pt.eq(position, 0)
        totals = {name: total / self._k for name, total in sums.items()} if self._mean else sums
        steps, new = self.run_if(is_due, totals, state, params)
        return steps, new | {
            "position": position,
            "sum": {k: pt.switch(is_due, 0, x) for k, x in sums.items()},
        }

    def after_overflow(self, state: Any) -> Any:
        return super().after_overflow(state) | {
            "position": 0,
            "sum": dict.fromkeys(state["sum"], 0),
        }


class _SkipNonfinite(_Gate):
    def __init__(self, inner: Transform) -> None:
        super().__init__(inner)
        self.counters += ("skipped",)

    def own_state(self, params: Tree) -> dict[str, Any]:
        return {"skipped": 0}

    def update(self, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        faults = pt.add(*((~(abs(g) < np.inf)).astype(g.dtype).sum() for g in grads.values()))
        steps, new = self.run_if(pt.eq(faults, 0), grads, state, params)
        return steps, new | {"skipped": state["skipped"] + (faults > 0)}


class _Ema(_Wrapper):
    works_on_rows, label = False, "ema"

    def __init__(self, inner: Transform, decay: float) -> None:
        super().__init__(inner)
        self._decay = self.settings["ema_decay"] = Setting("ema", "ema_decay", decay, below=1)
        self.all_settings.append(self._decay)

    def own_state(self, params: Tree) -> dict[str, Any]:
        return {AVERAGE: dict(params)}

    def update(self, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        steps, inner = Chain.update(self, grads, state["inner"], params)
        averages = {}
        for name, old in state[AVERAGE].items():
            new = self.constrain(params[name] + steps[name], params[name], name)
            averages[name] = old + (1 - self._decay.of(name)).astype(old.dtype) * (new - old)
        return steps, {AVERAGE: averages, "inner": inner}


def apply_every(k: int, inner: Transform, mean: bool = False) -> Any:
    """Sums `k` gradients, or averages them if `mean`, and then runs `inner` once.

    In between, the parameters and the state of `inner` stand still.
    """
    return promoted(_ApplyEvery(k, inner, mean), inner)


def skip_nonfinite(inner: Transform) -> Any:
    """Runs `inner` only on finite gradients. The optimizer's `skipped` counts the others."""
    return promoted(_SkipNonfinite(inner), inner)


def ema(inner: Transform, decay: float = 0.999) -> Any:
    """Runs `inner`, and keeps a moving average of the parameters for `Optimizer.averaged`."""
    return promoted(_Ema(inner, decay), inner)
