"""Learning-rate schedules: functions of t, the number of updates applied so far.

One can stand wherever `lr` does, and is then evaluated inside the compiled step. It can also be
called on numbers. Any symbolic function of t serves as well.

Examples
--------
>>> schedule = warmup(10, cosine(1.0, 100))
>>> [round(float(schedule(t)), 2) for t in (0, 9, 60, 200)]
[0.1, 1.0, 0.5, 0.0]
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import is_symbol
from toolkit.support.arguments import number, one_of, whole

__all__ = [
    "ReduceOnPlateau",
    "constant",
    "cosine",
    "exponential",
    "inverse",
    "join",
    "milestones",
    "one_cycle",
    "polynomial",
    "sigmoid",
    "step",
    "warmup",
]

Rate = float | Callable[[Any], Any]


@dataclass(frozen=True)
class Schedule:
    formula: Callable[..., Any]  # of NumPy or PyTensor, t, and the arguments
    arguments: tuple[Any, ...]

    def __call__(self, t: Any) -> Any:
        if is_symbol(t):
            return self.formula(pt, t, *self.arguments)
        with np.errstate(over="ignore"):
            return np.asarray(self.formula(np, np.asarray(t, float), *self.arguments))[()]

    def __repr__(self) -> str:
        return f"{self.formula.__name__.lstrip('_')}{self.arguments}"


def _schedule(formula: Callable[..., Any], **values: Any) -> Schedule:
    name = formula.__name__.lstrip("_")
    checked = (
        whole(name, k, v) if k.endswith(("steps", "size")) else number(name, k, v, 0)
        for k, v in values.items()
    )
    return Schedule(formula, tuple(checked))


def _constant(xp: Any, t: Any, lr: float) -> Any:
    return lr * xp.ones_like(t)


def constant(lr: float) -> Schedule:
    """Returns a schedule that gives `lr` at every step."""
    return _schedule(_constant, lr=lr)


def _step(xp: Any, t: Any, lr: float, size: int, gamma: float) -> Any:
    return lr * gamma ** xp.floor(t / size)


def step(lr: float, step_size: int, gamma: float = 0.1) -> Schedule:
    """Returns the schedule ``lr * gamma^(t // step_size)``, where t counts the updates."""
    return _schedule(_step, lr=lr, step_size=step_size, gamma=gamma)


def milestones(lr: float, steps: Sequence[int], gamma: float = 0.1) -> Schedule:
    """Returns a schedule that starts at `lr`, and is multiplied by `gamma` at each of `steps`."""
    lr, gamma = number("milestones", "lr", lr, 0), number("milestones", "gamma", gamma, 0)
    return join([lr * gamma**i for i in range(len(steps) + 1)], sorted(steps))


def _exponential(xp: Any, t: Any, lr: float, gamma: float) -> Any:
    return lr * gamma**t


def exponential(lr: float, gamma: float) -> Schedule:
    """Returns the schedule ``lr * gamma^t``, where t counts the updates."""
    return _schedule(_exponential, lr=lr, gamma=gamma)


def _inverse(xp: Any, t: Any, lr: float, gamma: float, power: float) -> Any:
    return lr * (1 + gamma * t) ** -power


def inverse(lr: float, gamma: float, power: float = 1.0) -> Schedule:
    """Returns the schedule ``lr / (1 + gamma * t)^power``, where t counts the updates."""
    return _schedule(_inverse, lr=lr, gamma=gamma, power=power)


def _polynomial(xp: Any, t: Any, lr: float, steps: int, power: float, end: float) -> Any:
    return end + (lr - end) * xp.maximum(1 - t / steps, 0) ** power


def polynomial(lr: float, steps: int, power: float = 1.0, end: float = 0.0) -> Schedule:
    """Returns a schedule that falls from `lr` to `end` over `steps` updates, and stays there.

    After t updates it is ``end + (lr - end) * (1 - t / steps)^power``, by default a straight line.
    """
    return _schedule(_polynomial, lr=lr, steps=steps, power=power, end=end)


def _sigmoid(xp: Any, t: Any, lr: float, gamma: float, midpoint: float) -> Any:
    return lr / (1 + xp.exp(gamma * (t - midpoint)))


def sigmoid(lr: float, gamma: float, midpoint: float) -> Schedule:
    """Returns a schedule that falls smoothly from about `lr` to 0, and is half way at `midpoint`.

    After t updates it is ``lr / (1 + exp(gamma * (t - midpoint)))``.
    """
    return _schedule(_sigmoid, lr=lr, gamma=gamma, midpoint=midpoint)


def _cosine(xp: Any, t: Any, lr: float, steps: float, end: float) -> Any:
    return end + (lr - end) * (1 + xp.cos(math.pi * xp.minimum(t / steps, 1))) / 2


def cosine(lr: float, steps: int, end: float = 0.0) -> Schedule:
    """Returns a schedule that falls from `lr` to `end` along half a cosine wave, and stays there.

    After t updates it is ``end + (lr - end) * (1 + cos(pi * t / steps)) / 2``.
    """
    return _schedule(_cosine, lr=lr, steps=steps, end=end)


def _warmup(xp: Any, t: Any, steps: int, then: Callable[[Any], Any]) -> Any:
    return then(xp.maximum(t - steps, 0)) * xp.minimum((t + 1) / steps, 1)


def warmup(steps: int, then: Rate) -> Schedule:
    """Returns a schedule that rises linearly for `steps` updates, and then follows `then`.

    `then` is a rate or a schedule. After t updates the result is ``then(0) * (t + 1) / steps``
    during the rise, and ``then(t - steps)`` afterwards.

    Examples
    --------
    >>> [float(warmup(2, 1.0)(t)) for t in range(3)]
    [0.5, 1.0, 1.0]
    """
    return Schedule(
        _warmup, (whole("warmup", "steps", steps), then if callable(then) else constant(then))
    )


def one_cycle(
    max_lr: float,
    total_steps: int,
    pct_start: float = 0.3,
    div_factor: float = 25.0,
    final_div_factor: float = 1e4,
) -> Schedule:
    """Returns a schedule that rises to `max_lr` and falls again, along half cosine waves.

    It starts at ``max_lr / div_factor``, and rises for the share `pct_start` of `total_steps`. It
    ends, and stays, at the first rate over `final_div_factor`. The rates are those of PyTorch's
    ``OneCycleLR``, but the momentum does not change.
    """
    name = "one_cycle"
    last = whole(name, "total_steps", total_steps) - 1
    peak = number(name, "pct_start", pct_start, 0, 1) * total_steps - 1
    if not 0 < peak < last:
        raise ValueError(
            f"{name}: expected pct_start to leave steps to rise in and to fall in, got "
            f"{pct_start} of {total_steps}"
        )
    first = number(name, "max_lr", max_lr, 0) / number(name, "div_factor", div_factor, 1e-30)
    end = first / number(name, "final_div_factor", final_div_factor, 1e-30)
    return join(
        [Schedule(_cosine, (first, peak, max_lr)), Schedule(_cosine, (max_lr, last - peak, end))],
        [peak],
    )


def _join(
    xp: Any, t: Any, schedules: Sequence[Callable[[Any], Any]], boundaries: Sequence[float]
) -> Any:
    value = schedules[0](t)
    for schedule, start in zip(schedules[1:], boundaries, strict=True):
        value = xp.where(t >= start, schedule(xp.maximum(t - start, 0)), value)
    return value


def join(schedules: Sequence[Rate], boundaries: Sequence[float]) -> Schedule:
    """Returns a schedule that follows several schedules or rates, one after another.

    `boundaries` holds the steps at which the next one takes over, so it has one item fewer than
    `schedules`. Each schedule counts its own steps from 0.

    Examples
    --------
    >>> [float(join([1.0, exponential(0.5, 0.5)], [2])(t)) for t in range(4)]
    [1.0, 1.0, 0.5, 0.25]
    """
    starts = tuple(number("join", "boundary", start, 0) for start in boundaries)
    if len(schedules) != len(starts) + 1 or any(a > b for a, b in pairwise(starts)):
        raise ValueError(f"join: expected {len(schedules) - 1} rising boundaries, got {boundaries}")
    return Schedule(_join, (tuple(s if callable(s) else constant(s) for s in schedules), starts))


class ReduceOnPlateau:
    """Lowers the rate when a metric stops improving. Call ``step(metric)`` after each epoch.

    Once more than `patience` calls in a row have brought no improvement, each rate becomes
    ``max(rate * factor, min_lr)``.

    Parameters
    ----------
    opt : Optimizer
        Its `lr` must be a number, and not a schedule.
    mode : {"min", "max"}
        Whether a lower or a higher metric is better.
    threshold : float
        The share of its best value by which the metric must improve.
    cooldown : int
        How many calls after a reduction are not counted.
    """

    threshold_mode, eps = "rel", 0.0

    def __init__(
        self,
        opt: Any,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        if not isinstance(getattr(opt, "lr", None), float):
            raise TypeError(
                f"ReduceOnPlateau: expected an optimizer whose lr is a number, got {opt!r}"
            )
        self.opt, self._sign = opt, 1 if one_of(self, "mode", mode, ("min", "max")) == "min" else -1
        self.factor = number(self, "factor", factor, 0, 1)
        self.threshold = number(self, "threshold", threshold, 0)
        self.patience = whole(self, "patience", patience, 0)
        self.cooldown = whole(self, "cooldown", cooldown, 0)
        self.min_lr = number(self, "min_lr", min_lr, 0)
        self._best, self._bad, self._resting = math.inf, 0, 0

    def step(self, metric: float) -> None:
        """Notes the metric's latest value, and lowers the rates if that is due."""
        value, is_relative = self._sign * float(metric), self.threshold_mode == "rel"
        unit = 0 if math.isinf(self._best) else abs(self._best) if is_relative else 1
        margin = self.threshold * unit
        self._best, self._bad = (
            (value, 0) if value < self._best - margin else (self._best, self._bad + 1)
        )
        if self._resting:
            self._resting, self._bad = self._resting - 1, 0
        if self._bad > self.patience:
            self._resting, self._bad = self.cooldown, 0
            for group in self.opt.param_groups:
                if isinstance(rate := group.get("lr"), float):
                    lower = max(rate * self.factor, self.min_lr)
                    group["lr"] = lower if rate - lower > self.eps else rate

    def state_dict(self) -> dict[str, float]:
        """Returns its counters and the best value so far, for a checkpoint."""
        return {"best": self._best, "bad": self._bad, "resting": self._resting}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores what `state_dict` returned."""
        self._best, self._bad, self._resting = state["best"], state["bad"], state["resting"]
