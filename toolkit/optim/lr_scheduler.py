"""PyTorch's schedulers: objects that set an optimizer's rates whenever you call their `step`.

Call it after each epoch or each batch, as you would there. Setting a rate compiles nothing. To
have the compiled step follow a formula by itself, pass one of `schedules` as `lr` instead.

Examples
--------
>>> from toolkit import optim
>>> opt = optim.SGD(lr=1.0)
>>> scheduler = StepLR(opt, step_size=2, gamma=0.5)
>>> for epoch in range(4):
...     scheduler.step()
>>> opt.lr
0.25
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from toolkit.optim import schedules
from toolkit.support import habits
from toolkit.support.arguments import number, one_of, whole

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

PerGroup = float | Sequence[float]


def _rated_groups(owner: object, optimizer: Any) -> list[Any]:
    groups = [group for group in getattr(optimizer, "param_groups", ()) if "lr" in group]
    if not groups or any(callable(group["lr"]) for group in groups):
        raise TypeError(
            f"{type(owner).__name__}: expected an optimizer whose lr is a number, got {optimizer!r}"
        )
    return groups


def _for_each_group(owner: object, optimizer: Any, name: str, value: Any) -> list[Any]:
    count = len(_rated_groups(owner, optimizer))
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"{type(owner).__name__}: expected one {name} or {count}, got {value}")
    return [x if callable(x) else number(owner, name, x, 0) for x in values]


def _half_cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


class LRScheduler:
    """The base class of schedulers, which set an optimizer's rates at each call of `step`.

    A subclass writes `get_lr`. It can read ``last_epoch``, the number of the present step, and
    ``base_lrs``, the first rate of each parameter group. Making a scheduler already sets the rates
    for step 0.

    Parameters
    ----------
    optimizer : Optimizer
        Its rates must be numbers, and not schedules.
    last_epoch : int
        The number of the step before the first one. The default, -1, starts at the beginning.
    """

    def __init__(self, optimizer: Any, last_epoch: int = -1) -> None:
        self.optimizer, self.last_epoch = optimizer, whole(self, "last_epoch", last_epoch, -1)
        groups = _rated_groups(self, optimizer)
        self.base_lrs = [group.setdefault("initial_lr", group["lr"]) for group in groups]
        self.step()

    def get_lr(self) -> list[float]:
        """Computes each group's rate for step `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} needs a get_lr method")

    def get_last_lr(self) -> list[float]:
        """Returns a list with the present rate of each parameter group."""
        return [group["lr"] for group in _rated_groups(self, self.optimizer)]

    def _set(self, rates: Iterable[float]) -> None:
        for group, rate in zip(_rated_groups(self, self.optimizer), rates, strict=True):
            group["lr"] = float(rate)

    def step(self) -> None:
        """Counts a step, and sets the rates."""
        self.last_epoch += 1
        self._set(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """Returns its settings and counters. The present rates are in the optimizer's state."""

        def is_plain(x: Any) -> bool:
            return (
                all(map(is_plain, x)) if isinstance(x, list) else isinstance(x, int | float | str)
            )

        inner = [each.state_dict() for each in getattr(self, "_schedulers", ())]
        own = {name: x for name, x in vars(self).items() if is_plain(x)}
        return own | ({"_schedulers": inner} if inner else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores the `state_dict` of a scheduler of the same kind."""
        if wrong := state.keys() ^ self.state_dict().keys():
            raise ValueError(
                f"cannot load this state into {type(self).__name__}: missing or unexpected "
                f"{', '.join(sorted(wrong))}"
            )
        inner = getattr(self, "_schedulers", ())
        for scheduler, own in zip(inner, state.get("_schedulers", ()), strict=True):
            scheduler.load_state_dict(own)
        vars(self).update({name: x for name, x in state.items() if name != "_schedulers"})


class _Scaling(LRScheduler):
    """It multiplies the rates as it finds them, so several can act on one optimizer."""

    def _factor(self, t: int) -> float:
        """Of step t's rate over that of the step before."""
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        """Computes each group's rate for step `last_epoch`."""
        return [rate * self._factor(self.last_epoch) for rate in self.get_last_lr()]


class _Shaped(_Scaling):
    def _level(self, t: int) -> float:
        """Of step t's rate over the first rate."""
        raise NotImplementedError

    def _factor(self, t: int) -> float:
        before = self._level(t - 1) if t else 1
        return self._level(t) / before if before else 1


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` every `step_size` steps.

    The rate is ``lr * gamma^(t // step_size)``, where t is the number of calls of `step` so far.
    """

    def __init__(
        self, optimizer: Any, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size = whole(self, "step_size", step_size)
        self.gamma = number(self, "gamma", gamma, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, t: int) -> float:
        return self.gamma if t and t % self.step_size == 0 else 1


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at every step.

    The rate is ``lr * gamma^t``, where t is the number of calls of `step` so far.
    """

    def __init__(self, optimizer: Any, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each of the `milestones`.

    The rate is ``lr * gamma^k``, where k counts the milestones that the number of calls of `step`
    has reached.
    """

    def __init__(
        self, optimizer: Any, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones = [whole(self, "milestones", t, 0) for t in milestones]
        self.gamma = number(self, "gamma", gamma, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, t: int) -> float:
        return self.gamma ** self.milestones.count(t)


class ConstantLR(_Shaped):
    """Uses ``lr * factor`` for the first `total_iters` steps, and the full rate after that."""

    def __init__(
        self, optimizer: Any, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        self.factor = number(self, "factor", factor, 1e-30, 1)
        self.total_iters = whole(self, "total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch)

    def _level(self, t: int) -> float:
        return self.factor if t < self.total_iters else 1


class LinearLR(_Shaped):
    """Scales the rate by a factor that changes linearly, as for a warm-up.

    The rate is ``lr * (start_factor + (end_factor - start_factor) * min(t / total_iters, 1))``,
    where t is the number of calls of `step` so far.
    """

    def __init__(
        self,
        optimizer: Any,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor = number(self, "start_factor", start_factor, 1e-30, 1)
        self.end_factor = number(self, "end_factor", end_factor, 0, 1)
        self.total_iters = whole(self, "total_iters", total_iters)
        super().__init__(optimizer, last_epoch)

    def _level(self, t: int) -> float:
        share = min(t / self.total_iters, 1)
        return (1 - share) * self.start_factor + share * self.end_factor


class PolynomialLR(_Shaped):
    """Lowers the rate to 0 over `total_iters` steps.

    The rate is ``lr * max(1 - t / total_iters, 0)^power``, where t is the number of calls of `step`
    so far.
    """

    def __init__(
        self, optimizer: Any, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters = whole(self, "total_iters", total_iters)
        self.power = number(self, "power", power, 0)
        super().__init__(optimizer, last_epoch)

    def _level(self, t: int) -> float:
        return float(max(1 - t / self.total_iters, 0) ** self.power)


class LambdaLR(LRScheduler):
    """Sets the rate to the first rate times a function of your own.

    The rate is ``lr * lr_lambda(t)``, where t is the number of calls of `step` so far. A list gives
    each parameter group its own function.
    """

    def __init__(self, optimizer: Any, lr_lambda: Any, last_epoch: int = -1) -> None:
        self.lr_lambdas = _for_each_group(self, optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """Computes each group's rate for step `last_epoch`."""
        return [x * f(self.last_epoch) for x, f in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class MultiplicativeLR(LambdaLR):
    """Multiplies the present rate by ``lr_lambda(t)`` at each call of `step`.

    t counts those calls from 1. A list gives each parameter group its own function.
    """

    def get_lr(self) -> list[float]:
        """Computes each group's rate for step `last_epoch`."""
        pairs = zip(self.get_last_lr(), self.lr_lambdas, strict=True)
        return [x * f(self.last_epoch) if self.last_epoch else x for x, f in pairs]


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine wave of `T_max` steps.

    The rate is ``eta_min + (lr - eta_min) * (1 + cos(pi * t / T_max)) / 2``, where t is the number
    of calls of `step` so far. After `T_max` steps it rises again.
    """

    def __init__(
        self, optimizer: Any, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = whole(self, "T_max", T_max), number(self, "eta_min", eta_min, 0)
        self._start = last_epoch + 1
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """Computes each group's rate for step `last_epoch`."""
        t, low = self.last_epoch, self.eta_min
        now, before = (_half_cosine(1, 0, step / self.T_max) for step in (t, t - 1))
        if t == 0:
            return self.get_last_lr()
        if t == self._start or (t - 1) % (2 * self.T_max) == self.T_max:
            return [low + (first - low) * now for first in self.base_lrs]
        return [low + (rate - low) * now / before for rate in self.get_last_lr()]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Lowers the rate along half a cosine wave, and then starts again from the top.

    At step t of a wave of T steps, the rate is
    ``eta_min + (lr - eta_min) * (1 + cos(pi * t / T)) / 2``. The first wave has `T_0` steps, and
    each later one is `T_mult` times as long as the one before.
    """

    def __init__(
        self, optimizer: Any, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_0, self.T_mult = whole(self, "T_0", T_0), whole(self, "T_mult", T_mult)
        self.eta_min = number(self, "eta_min", eta_min, 0)
        super().__init__(optimizer, last_epoch)

    def _at(self, t: float) -> list[float]:
        t, length = t % self.T_0 if self.T_mult == 1 else t, self.T_0
        while t >= length:
            t, length = t - length, length * self.T_mult
        return [_half_cosine(first, self.eta_min, t / length) for first in self.base_lrs]

    def get_lr(self) -> list[float]:
        """Computes each group's rate for step `last_epoch`."""
        return self._at(self.last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Counts a step, or goes to `epoch`, which may be a fraction; and sets the rates."""
        t = self.last_epoch + 1 if epoch is None else number(self, "epoch", epoch, 0)
        self.last_epoch = math.floor(t)
        self._set(self._at(t))


class _Cycling(LRScheduler):
    """It may move the momentum, or Adam's first beta, against the rate."""

    def _cycle_momentum(self, optimizer: Any, is_on: bool, low: PerGroup, high: PerGroup) -> None:
        self.cycle_momentum = bool(is_on)
        self.base_momentums = _for_each_group(self, optimizer, "base_momentum", low)
        self.max_momentums = _for_each_group(self, optimizer, "max_momentum", high)
        if is_on and not {"momentum", "betas"} & {*optimizer.param_groups[0]}:
            raise ValueError(
                f"{type(self).__name__}: the optimizer has no momentum; pass cycle_momentum=False"
            )

    def _height(self) -> float:
        """How far the rate has risen, and the momentum fallen, from 0 to 1."""
        raise NotImplementedError

    def step(self) -> None:
        """Counts a step, and sets the rates and the momenta."""
        super().step()
        groups = _rated_groups(self, self.optimizer) if self.cycle_momentum else ()
        for group, low, high in zip(groups, self.base_momentums, self.max_momentums, strict=False):
            value = high - (high - low) * self._height()
            if "betas" in group:
                group["betas"] = value, group["betas"][1]
            elif "momentum" in group:
                group["momentum"] = value


def _restart(owner: object, optimizer: Any, rates: Iterable[float]) -> None:
    for group, rate in zip(_rated_groups(owner, optimizer), rates, strict=True):
        group["initial_lr"] = rate


class OneCycleLR(_Cycling):
    """Raises the rate to `max_lr` once, and then lowers it to far below its start (Smith, 2018).

    Call `step` after each batch, at most `total_steps` times. The optimizer's own rate is replaced.

    Parameters
    ----------
    max_lr : float, or one for each parameter group
        The rate at the peak.
    total_steps, epochs, steps_per_epoch : int, optional
        The length of the cycle. Give the first, or else the other two.
    pct_start : float
        The share of the steps in which the rate rises.
    anneal_strategy : {"cos", "linear"}
        Whether the rate follows half cosine waves or straight lines.
    cycle_momentum : bool
        Whether the momentum, or Adam's first beta, falls from `max_momentum` to `base_momentum` as
        the rate rises, and goes back as it falls.
    div_factor, final_div_factor : float
        The first rate is ``max_lr / div_factor``, and the last is that over `final_div_factor`.
    three_phase : bool
        Whether the rate first falls back to its start as fast as it rose.
    """

    def __init__(
        self,
        optimizer: Any,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None and (epochs is None or steps_per_epoch is None):
            raise ValueError("OneCycleLR: expected total_steps, or epochs and steps_per_epoch")
        product = (epochs or 0) * (steps_per_epoch or 0)
        self.total_steps = whole(
            self, "total_steps", product if total_steps is None else total_steps
        )
        self.anneal_strategy = one_of(self, "anneal_strategy", anneal_strategy, ("cos", "linear"))
        peak = number(self, "pct_start", pct_start, 0, 1) * self.total_steps - 1
        self._turns = [0.0, peak, *[2 * peak] * three_phase, self.total_steps - 1]
        self.max_lrs = _for_each_group(self, optimizer, "max_lr", max_lr)
        self.final_div_factor = number(self, "final_div_factor", final_div_factor, 1e-30)
        divisor = number(self, "div_factor", div_factor, 1e-30)
        self._cycle_momentum(optimizer, cycle_momentum, base_momentum, max_momentum)
        _restart(self, optimizer, [rate / divisor for rate in self.max_lrs])
        super().__init__(optimizer, last_epoch)

    def _along(self, first: float, peak: float, last: float) -> float:
        t, turns = self.last_epoch, self._turns
        values = [first, peak, *[first] * (len(turns) - 3), last]
        i = next((i for i in range(len(turns) - 2) if t <= turns[i + 1]), len(turns) - 2)
        share = (t - turns[i]) / ((turns[i + 1] - turns[i]) or 1)
        if self.anneal_strategy == "cos":
            return _half_cosine(values[i], values[i + 1], share)
        return values[i] + (values[i + 1] - values[i]) * share

    def _height(self) -> float:
        return self._along(0, 1, 0)

    def get_lr(self) -> list[float]:
        """Computes each group's rate for step `last_epoch`."""
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR: it has already taken its {self.total_steps} steps")
        pairs = zip(self.base_lrs, self.max_lrs, strict=True)
        return [max(self._along(x, top, x / self.final_div_factor), 0) for x, top in pairs]


class CyclicLR(_Cycling):
    """Moves the rate up and down between two bounds, in straight lines (Smith, 2017).

    The rate is ``base_lr + (max_lr - base_lr) * scale * h``, where h goes from 0 to 1 and back in
    each cycle. Call `step` after each batch.

    Parameters
    ----------
    base_lr, max_lr : float, or one for each parameter group
        The bounds.
    step_size_up, step_size_down : int
        The steps of the rise and of the fall. The second defaults to the first.
    mode : {"triangular", "triangular2", "exp_range"}
        The scale is 1 in the first, halves with each cycle in the second, and is ``gamma^t`` at
        step t in the third.
    scale_fn : function, optional
        Gives the scale in place of `mode`.
    scale_mode : {"cycle", "iterations"}
        Whether `scale_fn` gets the number of the cycle, from 1, or that of the step.
    cycle_momentum : bool
        Whether the momentum, or Adam's first beta, moves against the rate, between `max_momentum`
        and `base_momentum`.
    """

    def __init__(
        self,
        optimizer: Any,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self.step_size_up = whole(self, "step_size_up", step_size_up)
        self.step_size_down = whole(self, "step_size_down", step_size_down or step_size_up)
        self.mode = one_of(self, "mode", mode, ("triangular", "triangular2", "exp_range"))
        self.scale_mode = one_of(self, "scale_mode", scale_mode, ("cycle", "iterations"))
        self.gamma, self.scale_fn = number(self, "gamma", gamma, 0), scale_fn
        self.max_lrs = _for_each_group(self, optimizer, "max_lr", max_lr)
        self._cycle_momentum(optimizer, cycle_momentum, base_momentum, max_momentum)
        _restart(self, optimizer, _for_each_group(self, optimizer, "base_lr", base_lr))
        super().__init__(optimizer, last_epoch)

    def _height(self) -> float:
        t, up, down = self.last_epoch, self.step_size_up, self.step_size_down
        done, place = divmod(t, up + down)
        scale = {"triangular2": 0.5**done, "exp_range": self.gamma**t}.get(self.mode, 1)
        if self.scale_fn:
            scale = self.scale_fn(done + 1 if self.scale_mode == "cycle" else t)
        return scale * min(place / up, (up + down - place) / down)

    def get_lr(self) -> list[float]:
        """Computes each group's rate for step `last_epoch`."""
        pairs = zip(self.base_lrs, self.max_lrs, strict=True)
        return [low + (high - low) * self._height() for low, high in pairs]


def _on_one_optimizer(
    owner: object, schedulers: Iterable[LRScheduler], optimizer: Any
) -> list[Any]:
    found = list(schedulers)
    if not found or not all(isinstance(x, LRScheduler) and x.optimizer is optimizer for x in found):
        raise ValueError(
            f"{type(owner).__name__}: expected schedulers of one optimizer, none of which needs "
            "a metric"
        )
    return found


class SequentialLR(LRScheduler):
    """Uses several schedulers one after another, such as a warm-up and then a decay.

    `milestones` has one item fewer than `schedulers`. At each of those steps the next scheduler
    takes over, from its own step 0. All must have been made for `optimizer`.
    """

    def __init__(
        self,
        optimizer: Any,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._schedulers = _on_one_optimizer(self, schedulers, optimizer)
        self.milestones = [whole(self, "milestones", t, 0) for t in milestones]
        if len(milestones) != len(self._schedulers) - 1 or sorted(milestones) != self.milestones:
            raise ValueError(
                f"SequentialLR: expected {len(schedulers) - 1} rising milestones, got {milestones}"
            )
        super().__init__(optimizer)
        for _ in range(whole(self, "last_epoch", last_epoch, -1) + 1):
            self.step()

    def step(self) -> None:
        """Counts a step, and sets the rates."""
        self.last_epoch += 1
        scheduler = self._schedulers[bisect_right(self.milestones, self.last_epoch)]
        if self.last_epoch in (0, *self.milestones):
            self._set(self.base_lrs)
            _rewind(scheduler)
        scheduler.step()


def _rewind(scheduler: LRScheduler) -> None:
    scheduler.last_epoch = -1
    for inner in getattr(scheduler, "_schedulers", ()):
        _rewind(inner)


class ChainedScheduler(LRScheduler):
    """Steps several schedulers of one optimizer together, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Any = None) -> None:
        self.optimizer = optimizer or getattr(next(iter(schedulers), None), "optimizer", None)
        self._schedulers, self.last_epoch = _on_one_optimizer(self, schedulers, self.optimizer), 0

    def step(self) -> None:
        """Counts a step, and sets the rates."""
        self.last_epoch += 1
        for scheduler in self._schedulers:
            scheduler.step()


class ReduceLROnPlateau(schedules.ReduceOnPlateau):
    """Lowers the rate when a metric stops improving. Call ``step(metric)`` after each epoch.

    Once more than `patience` calls in a row have brought no improvement, each rate becomes
    ``max(rate * factor, min_lr)``.

    Parameters
    ----------
    mode : {"min", "max"}
        Whether a lower or a higher metric is better.
    threshold : float
        By how much the metric must beat its best value to count as an improvement.
    threshold_mode : {"rel", "abs"}
        Whether `threshold` is a share of the best value, or an amount.
    cooldown : int
        How many calls after a reduction are not counted.
    eps : float
        A reduction of this size or less is skipped.
    """

    def __init__(
        self,
        optimizer: Any,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0.0,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(optimizer, mode, factor, patience, threshold, cooldown, min_lr)
        self.optimizer, self.eps = optimizer, number(self, "eps", eps, 0)
        self.threshold_mode = one_of(self, "threshold_mode", threshold_mode, ("rel", "abs"))

    def get_last_lr(self) -> list[float]:
        """Returns a list with the present rate of each parameter group."""
        return [group["lr"] for group in _rated_groups(self, self.optimizer)]


__getattr__ = habits.missing_names(__name__, __all__, {"_LRScheduler": "write LRScheduler"})
