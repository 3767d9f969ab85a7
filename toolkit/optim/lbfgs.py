"""L-BFGS, which evaluates the loss several times in a step and so runs from Python."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from toolkit.optim.groups import is_parameters, parameters_in
from toolkit.support import arguments

SUFFICIENT_DECREASE, CURVATURE = 1e-4, 0.9  # the constants in Wolfe's conditions
MOST_TRIALS = 25  # of one line search
SMALLEST_CURVATURE = 1e-10  # of a step that the history takes in


class _Point(NamedTuple):
    """On the line that is searched."""

    distance: float
    loss: float
    slope: float
    gradient: np.ndarray


def _cubic_minimum(a: _Point, b: _Point) -> float:
    """Where the cubic with both points' values and slopes is least, or NaN."""
    mixed = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.distance - b.distance)
    with np.errstate(all="ignore"):
        root = np.sign(b.distance - a.distance) * np.sqrt(mixed * mixed - a.slope * b.slope)
        share = (b.slope + root - mixed) / (b.slope - a.slope + 2 * root)
    return float(b.distance - (b.distance - a.distance) * share)


def _between(guess: float, one: float, other: float, default: float) -> float:
    return default if math.isnan(guess) else min(max(guess, min(one, other)), max(one, other))


def strong_wolfe(at: Callable[[float], _Point], start: _Point, first: float, tiny: float) -> _Point:
    """A point that meets the strong Wolfe conditions, or else the lowest one found.

    It lengthens the step until a minimum is enclosed, and then narrows that interval, down to a
    width of `tiny` (Nocedal and Wright, Numerical Optimization, section 3.5).
    """
    best, beyond, distance = start, None, first
    for _ in range(MOST_TRIALS):
        new, last = at(distance), best
        enough = start.loss + SUFFICIENT_DECREASE * distance * start.slope
        if not (new.loss <= enough and new.loss < best.loss and math.isfinite(new.slope)):
            beyond = new
        elif abs(new.slope) <= -CURVATURE * start.slope:
            return new
        else:
            beyond, best = best if new.slope * (distance - best.distance) >= 0 else beyond, new
        if beyond is None:
            distance = _between(
                _cubic_minimum(last, best), 2 * distance, 10 * distance, 10 * distance
            )
            continue
        if abs(width := beyond.distance - best.distance) < tiny:
            break
        near, far = best.distance + 0.1 * width, best.distance + 0.9 * width
        distance = _between(_cubic_minimum(best, beyond), near, far, (near + far) / 2)
    return best


class LBFGS:
    """Limited-memory BFGS, which estimates the loss's curvature from its recent gradients.

    The loss must be the same function on every call, so use one whole batch and no dropout.
    ``step(closure)`` takes up to `max_iter` iterations. The closure must clear the gradients,
    accumulate new ones, and return the loss. If it raises an error, the step is undone. It is also
    called at a step's last point, which PyTorch leaves out, so that a step that diverges is caught.

    Parameters
    ----------
    params : module or parameters
        What to update. All are treated as one float64 vector.
    lr : float
        The length of a step, or of the line search's first trial.
    max_iter : int
        The most iterations in a step.
    max_eval : int, optional
        A step ends once it has called the closure this often, by default ``1.25 * max_iter`` times.
    tolerance_grad : float
        A step ends when no element of the gradient is larger than this.
    tolerance_change : float
        A step ends when the loss or the parameters change by less than this.
    history_size : int
        How many past iterations to remember. Each takes two vectors of the parameters' size.
    line_search_fn : None or "strong_wolfe"
        The line search makes it far more reliable.

    Examples
    --------
    >>> from toolkit import layers, losses
    >>> model, loss = layers.Linear(1, 1), losses.MSE()
    >>> opt = LBFGS(model.parameters(), line_search_fn="strong_wolfe")
    >>> def closure():
    ...     opt.zero_grad()
    ...     return model.accumulate_gradients([[0.0], [1.0]], [[1.0], [3.0]], loss)
    >>> _ = opt.step(closure)
    >>> round(model.weight.item(), 3), round(model.bias.item(), 3)
    (2.0, 1.0)
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if not is_parameters(params) or not (own := parameters_in("LBFGS", params)):
            raise TypeError("LBFGS: expected parameters first, as in LBFGS(model.parameters())")
        if line_search_fn is not None:
            arguments.one_of(self, "line_search_fn", line_search_fn, ["strong_wolfe"])
        most = arguments.whole(self, "max_iter", max_iter)
        self.param_groups: list[dict[str, Any]] = [
            {
                "params": own,
                "lr": arguments.number(self, "lr", lr, 0),
                "max_iter": most,
                "max_eval": arguments.whole(self, "max_eval", max_eval or most * 5 // 4),
                "tolerance_grad": arguments.number(self, "tolerance_grad", tolerance_grad, 0),
                "tolerance_change": arguments.number(self, "tolerance_change", tolerance_change, 0),
                "history_size": arguments.whole(self, "history_size", history_size),
                "line_search_fn": line_search_fn,
            }
        ]
        self._pairs: list[tuple[np.ndarray, np.ndarray]] = []  # steps, and the gradient's changes
        self._last: tuple[np.ndarray, np.ndarray] | None = None  # a step, and the gradient before

    @property
    def lr(self) -> float:
        """The rate, which can be set."""
        return float(self.param_groups[0]["lr"])

    @lr.setter
    def lr(self, value: float) -> None:
        self.param_groups[0]["lr"] = arguments.number(self, "lr", value, 0)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Sets the gradients of its parameters to zero."""
        for parameter in self.param_groups[0]["params"]:
            parameter.grad.clear()

    def _moving(self) -> list[Any]:
        return [p for p in self.param_groups[0]["params"] if p.trainable]

    def _move_to(self, x: np.ndarray) -> None:
        ends = np.cumsum([p.numel() for p in self._moving()])
        for parameter, part in zip(self._moving(), np.split(x, ends[:-1]), strict=True):
            parameter.set_value(part.reshape(parameter.type.shape))

    def _evaluate(self, closure: Callable[[], Any]) -> tuple[float, np.ndarray]:
        if (loss := closure()) is None:
            raise TypeError("LBFGS: expected the closure to return the loss")
        return float(loss), _joined([p.grad for p in self._moving()])

    def _direction(self, gradient: np.ndarray) -> np.ndarray:
        """Takes the last step into the history, and applies the two-loop recursion."""
        if self._last and self._last[0].shape != gradient.shape:  # others have been frozen
            self._pairs, self._last = [], None
        if self._last:
            step, change = self._last[0], gradient - self._last[1]
            if step @ change > SMALLEST_CURVATURE:
                self._pairs = [*self._pairs, (step, change)][
                    -self.param_groups[0]["history_size"] :
                ]
        direction, shares = -gradient, []
        for step, change in reversed(self._pairs):
            shares.append(step @ direction / (step @ change))
            direction -= shares[-1] * change
        for step, change in self._pairs[-1:]:
            direction *= step @ change / (change @ change)
        for (step, change), share in zip(self._pairs, reversed(shares), strict=True):
            direction += (share - change @ direction / (step @ change)) * step
        return direction

    def step(self, closure: Callable[[], Any]) -> float:
        """Takes up to `max_iter` iterations, and returns the loss from before the first."""
        if not callable(closure):
            raise TypeError(f"LBFGS: expected a closure, got {closure!r}")
        loss, gradient = self._evaluate(closure)
        if not np.isfinite(loss + gradient.sum()):
            raise FloatingPointError(f"LBFGS: the loss, {loss}, or its gradient is not finite")
        x, history = _joined(self._moving()), (self._pairs, self._last)
        try:
            self._iterate(closure, x, loss, gradient)
        except BaseException:
            self._move_to(x)
            self._pairs, self._last = history
            raise
        return loss

    def _iterate(
        self, closure: Callable[[], Any], x: np.ndarray, loss: float, gradient: np.ndarray
    ) -> None:
        settings, calls = self.param_groups[0], 1
        tolerance = settings["tolerance_change"]

        def at(distance: float) -> _Point:
            nonlocal calls
            self._move_to(x + distance * direction)
            (value, new), calls = self._evaluate(closure), calls + 1
            return _Point(distance, value, float(new @ direction), new)

        for _ in range(settings["max_iter"]):
            if abs(gradient).max(initial=0) <= settings["tolerance_grad"]:
                return
            direction = self._direction(gradient)
            first = self.lr * (1 if self._last else min(1, 1 / abs(gradient).sum()))
            start, reach = (
                _Point(0, loss, float(gradient @ direction), gradient),
                abs(direction).max(),
            )
            if start.slope > -tolerance:
                self._last = np.zeros_like(x), gradient
                return
            searches = settings["line_search_fn"]
            end = strong_wolfe(at, start, first, tolerance / reach) if searches else at(first)
            if not np.isfinite(end.loss + end.slope):
                raise FloatingPointError(
                    'LBFGS: the loss has diverged; pass line_search_fn="strong_wolfe", or lower lr'
                )
            self._last = end.distance * direction, gradient
            x, loss, gradient = x + self._last[0], end.loss, end.gradient
            self._move_to(x)
            has_stalled = end.distance * reach <= tolerance or abs(loss - start.loss) < tolerance
            if has_stalled or calls >= settings["max_eval"]:
                return

    def state_dict(self) -> dict[str, Any]:
        """Returns the rate and the remembered iterations, for a checkpoint."""
        last = [self._last] if self._last else []
        return {"lr": self.lr, "pairs": np.array(self._pairs), "last": np.array(last)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replaces the rate and the history."""
        if state.keys() != {"lr", "pairs", "last"}:
            raise ValueError("cannot load this state into LBFGS: it is another optimizer's")
        pairs, last = (
            [(a, b) for a, b in np.array(state[key], float)] for key in ("pairs", "last")
        )
        self.lr, self._pairs, self._last = state["lr"], pairs, last[0] if last else None

    def __repr__(self) -> str:
        settings = (f"{k}={v!r}" for k, v in self.param_groups[0].items() if k != "params")
        return f"LBFGS({', '.join(settings)})"


def _joined(variables: list[Any]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(x.readable.ravel() for x in variables)])
