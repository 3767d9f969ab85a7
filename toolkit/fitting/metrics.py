"""Metrics: functions of a batch's output and target that are means over its rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from toolkit import losses
from toolkit.support import arguments, world

Metric: TypeAlias = Callable[[Any, Any], Any]
Metrics: TypeAlias = str | Metric | Sequence[str | Metric] | Mapping[str, str | Metric]


def accuracy(output: np.ndarray, target: np.ndarray, loss: Any) -> Any:
    """The loss, if there is one, tells what the output means."""
    axis = getattr(loss, "axis", None)
    is_binary = isinstance(loss, losses.BCE | losses.BCEWithLogits) or output.ndim == 1
    is_multi_label = target.shape == output.shape and not np.allclose(target.sum(axis or -1), 1)
    if is_binary or is_multi_label or (axis is None and output.shape[-1] == 1):
        are_logits = isinstance(loss, losses.BCEWithLogits | losses.Hinge)
        are_logits |= bool(np.any((output < 0) | (output > 1)))
        return (output > (0 if are_logits else 0.5)).reshape(target.shape) == (target > 0.5)
    is_unclear = axis is None and output.ndim > 2 and output.shape[1] == output.shape[-1]
    guesses = output.argmax(axis or -1)
    labels = target.argmax(axis or -1) if target.shape == output.shape else target
    if is_unclear or labels.shape != guesses.shape:
        raise ValueError(
            f"accuracy cannot tell the classes of output {output.shape} and target {target.shape}; "
            "pass a loss with an axis, or a function of your own"
        )
    is_class = (labels >= 0) & (labels < output.shape[axis or -1])
    return (guesses == labels)[is_class & (labels != getattr(loss, "ignore_index", -1))]


def _errors(output: np.ndarray, target: np.ndarray) -> Any:
    if output.shape != target.shape:
        raise ValueError(f"expected one shape, got output {output.shape} and target {target.shape}")
    return output - target


BUILT_IN: dict[str, Callable[..., Any]] = {
    "accuracy": accuracy,
    "mae": lambda output, target, loss: abs(_errors(output, target)),
    "mse": lambda output, target, loss: _errors(output, target) ** 2,
}


def _function(metric: str | Metric, loss: Any) -> Metric:
    if callable(metric):
        return metric
    built_in = BUILT_IN[arguments.one_of("metrics", "a function or a name", metric, BUILT_IN)]
    return lambda output, target: built_in(np.asarray(output), np.asarray(target), loss)


def by_name(metrics: Metrics, loss: Any) -> dict[str, Metric]:
    if not isinstance(metrics, Mapping):
        listed = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
        metrics = {str(getattr(metric, "__name__", metric)): metric for metric in listed}
        if len(metrics) < len(listed) or "<lambda>" in metrics:
            raise ValueError("metrics: expected a name for each; pass a dict of them")
    if "loss" in metrics:
        raise ValueError("metrics: the name 'loss' is taken")
    return {name: _function(metric, loss) for name, metric in metrics.items()}


class Means:
    """Weighted means, by name."""

    def __init__(self) -> None:
        self.sums: dict[str, list[float]] = {}  # of the weighted values, and of the weights

    def add(self, name: str, value: float, weight: float) -> None:
        sums = self.sums.setdefault(name, [0.0, 0.0])
        sums[0] += value * weight
        sums[1] += weight

    def measure(self, metrics: Mapping[str, Metric], output: Any, target: Any, rows: int) -> None:
        for name, metric in metrics.items():
            values = np.asarray(metric(output, target), float)
            if values.size:
                self.add(name, float(values.mean()), values.size if values.ndim else rows)

    def pooled(self) -> "Means":
        """Those of all ranks together."""
        total = Means()
        for sums in world.current.gather(self.sums):
            for name, pair in sums.items():
                total.sums[name] = np.add(total.sums.get(name, 0), pair).tolist()
        return total

    def values(self) -> dict[str, float]:
        return {name: total / (weight or 1) for name, (total, weight) in self.sums.items()}
