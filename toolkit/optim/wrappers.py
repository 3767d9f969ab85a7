"""Transforms that decide when an update is applied, or watch what it does."""

from typing import Any

import pytensor.tensor as pt

from toolkit.ops.checks import all_of
from toolkit.ops.magnitude import global_norm, is_finite
from toolkit.optim.base import Chain, Transform, Tree, filled_like
from toolkit.optim.optimizer import promoted
from toolkit.optim.progress import Progress, choose, select
from toolkit.optim.settings import Setting
from toolkit.optim.state import AVERAGE, WINDOW_WEIGHT
from toolkit.support import arguments


class _Wrapper(Chain):
    """Its state is a dict, with the inner transform's under "inner"."""

    def own_state(self, params: Tree) -> dict[str, Any]:
        raise NotImplementedError

    def init(self, params: Tree) -> Any:
        return self.own_state(params) | {"inner": super().init(params)}

    def run(self, progress: Progress, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        steps, inner = super().run(progress, grads, state["inner"], params)
        return steps, state | {"inner": inner}

    def conclude(self, progress: Progress, state: Any, values: Tree) -> Any:
        return state | {"inner": super().conclude(progress, state["inner"], values)}


class _ApplyEvery(_Wrapper):
    """For a mean, "sum" is the weighted mean so far, times the number of gradients in it."""

    works_on_rows, label = False, "apply_every"
    sees_idle_parameters = True

    def __init__(self, k: int, inner: Transform, mean: bool) -> None:
        super().__init__(inner)
        self._k, self._mean = arguments.whole("apply_every", "k", k), bool(mean)

    @property
    def reads_weight(self) -> bool:  # type: ignore[override]
        return self._mean

    def own_state(self, params: Tree) -> dict[str, Any]:
        own = {"position": 0, "sum": {name: filled_like(p) for name, p in params.items()}}
        return own | {WINDOW_WEIGHT: -1.0} if self._mean else own

    def _mean_so_far(self, weight: Any, grads: Tree, state: Any) -> tuple[Tree, Any]:
        """The new "sum" and the window's weight. Where that is negative, all have weighed alike."""
        taken, noted = state["position"], state[WINDOW_WEIGHT]
        taken, weight = (pt.as_tensor_variable(x).astype(noted.dtype) for x in (taken, weight))
        before = pt.switch(noted < 0, taken * weight, noted)
        total = before + weight
        divisor = pt.switch(total > 0, total, 1)
        old = (taken + 1) * before / (pt.maximum(taken, 1) * divisor)
        new = (taken + 1) * weight / divisor
        return {
            name: old.astype(g.dtype) * state["sum"][name] + new.astype(g.dtype) * g
            for name, g in grads.items()
        }, total

    def run(self, progress: Progress, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        position = state["position"] + 1
        is_due, own = position >= self._k, {}
        if self._mean:
            sums, progress.weight = self._mean_so_far(progress.weight, grads, state)
            totals: Tree = {name: x / position.astype(x.dtype) for name, x in sums.items()}
            own[WINDOW_WEIGHT] = pt.switch(is_due, -1, progress.weight)
        else:
            totals = sums = {name: state["sum"][name] + g for name, g in grads.items()}
            progress.weight = 1
        own["position"] = pt.switch(is_due, 0, position)
        own["sum"] = {name: pt.switch(is_due, 0, x) for name, x in sums.items()}
        own = select(progress.is_due, own, state)
        progress.is_due = all_of([progress.is_due, is_due])
        waiting = progress.idle.keys() - progress.frozen  # which an earlier batch may have reached
        progress.idle |= {name: pt.neq(sums[name], 0).any() for name in waiting}
        steps, new = super().run(progress, progress.updates(totals), state, params)
        return steps, new | own


class _SkipNonfinite(_Wrapper):
    takes_infinity = takes_nan = True

    def __init__(self, inner: Transform) -> None:
        super().__init__(inner)
        self.counters += ("skipped",)

    def own_state(self, params: Tree) -> dict[str, Any]:
        return {"skipped": 0}

    def run(self, progress: Progress, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        progress.may_skip = True
        progress.is_finite = all_of([progress.is_finite, is_finite(global_norm(grads.values()))])
        return super().run(progress, grads, state, params)

    def conclude(self, progress: Progress, state: Any, values: Tree) -> Any:
        skipped = choose(progress.is_finite, state["skipped"], state["skipped"] + 1)
        return super().conclude(progress, state, values) | {"skipped": skipped}


class _Ema(_Wrapper):
    works_on_rows, label = False, "ema"
    sees_idle_parameters = True

    def __init__(self, inner: Transform, decay: float) -> None:
        super().__init__(inner)
        self._decay = self.settings["ema_decay"] = Setting("ema", "ema_decay", decay, below=1)
        self.all_settings.append(self._decay)

    def own_state(self, params: Tree) -> dict[str, Any]:
        return {AVERAGE: dict(params)}

    def conclude(self, progress: Progress, state: Any, values: Tree) -> Any:
        averages = {}
        for name, old in state[AVERAGE].items():
            new = old + (1 - self._decay.of(name)).astype(old.dtype) * (values[name] - old)
            averages[name] = choose(progress.is_applied, new, old)
        return super().conclude(progress, state, values) | {AVERAGE: averages}


def apply_every(k: int, inner: Transform, mean: bool = False) -> Any:
    """Gathers the gradients of `k` steps, and then runs `inner` once on their sum.

    This trains as if on batches that are `k` times as large. `inner` is a transform or an
    optimizer, and the result is of the same kind. Between updates, the parameters do not change,
    nor does the state of `inner` or of anything after it in a chain.

    With `mean`, the gradients are averaged. Each is then weighted by the count that its loss
    divided by, such as its batch's rows or unmasked targets.
    """
    return promoted(_ApplyEvery(k, inner, mean), inner)


def skip_nonfinite(inner: Transform) -> Any:
    """Runs `inner`, but skips every update whose gradients hold NaN or infinity.

    An update is also skipped if the optimizer keeps squared gradients and those overflow. Nothing
    changes in a skipped update, anywhere in the chain, except the optimizer's count ``skipped``.
    `inner` is a transform or an optimizer, and the result is of the same kind.
    """
    return promoted(_SkipNonfinite(inner), inner)


def ema(inner: Transform, decay: float = 0.999) -> Any:
    """Runs `inner`, and keeps an exponential moving average of the parameters.

    After each update that is applied, ``average = decay * average + (1 - decay) * p``.
    `Optimizer.averaged` returns a model with those weights. `inner` is a transform or an optimizer,
    and the result is of the same kind.
    """
    return promoted(_Ema(inner, decay), inner)
