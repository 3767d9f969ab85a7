"""Metrics on real-valued targets, computed in float64. Output and target must have one shape."""

from typing import Any

import numpy as np

from toolkit.metrics.base import Metric, arrays_in, require_like_columns, weighted_sum
from toolkit.modules.meaning import Head, Meaning


def _probabilities(x: np.ndarray, meaning: Meaning) -> np.ndarray:
    if meaning.output == "logits":
        axis = -1 if meaning.axis is None else meaning.axis
        x = x - (
            np.logaddexp.reduce(x, axis, keepdims=True) if meaning.exclusive else np.logaddexp(x, 0)
        )
    return np.asarray(np.exp(x))


class _OfErrors(Metric):
    maximize = False

    def suits(self, head: Head) -> bool:
        return head.meaning.output in (None, "values")

    def statistics(self, head: Head) -> dict[str, Any]:
        output, target = arrays_in(head)
        if output.shape != target.shape:
            raise ValueError(
                f"expected one shape, got output {output.shape} and target {target.shape}"
            )
        if head.meaning.output in ("logits", "log-probabilities"):
            output = _probabilities(output.astype(float), head.meaning)
        weights = head.weights_for(target.shape)
        output, target = (np.where(weights > 0, x.astype(float), 0) for x in (output, target))
        return {"values": self._of(output - target, target, weights)}

    def _of(self, errors: np.ndarray, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weighted_sum(errors**2, weights)


class MAE(_OfErrors):
    """The mean absolute error, ``mean(abs(output - target))``.

    The output and the target may have any shape, but the same one.
    """

    name = "mae"

    def _of(self, errors: np.ndarray, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weighted_sum(abs(errors), weights)


class MSE(_OfErrors):
    """The mean squared error, ``mean((output - target)^2)``.

    The output and the target may have any shape, but the same one.
    """

    name = "mse"


class RMSE(_OfErrors):
    """The root mean squared error, ``sqrt(mean((output - target)^2))``.

    The output and the target may have any shape, but the same one. The mean is over the whole data
    set, not over each batch.
    """

    name = "rmse"

    def value(self, statistics: np.ndarray) -> float:
        return float(np.sqrt(super().value(statistics)))


class R2(_OfErrors):
    """The share of the target's variance that the output explains.

    It is ``1 - sum((output - target)^2) / sum((target - mean(target))^2)``. The output and the
    target are both ``(batch,)`` or both ``(..., columns)``, and the columns' scores are averaged. A
    constant column scores 1 if the output is exact, and otherwise 0.
    """

    name, maximize = "r2", True

    def _of(self, errors: np.ndarray, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each column: the weight, the mean, the squares about that, and the squared errors."""
        shape = -1, target.shape[-1] if target.ndim > 1 else 1
        errors, target, weights = (x.reshape(shape) for x in (errors, target, weights))
        total = weights.sum(axis=0)
        start = target[weights.argmax(axis=0), np.arange(len(total))]  # so a constant is exact
        mean = start + (weights * (target - start)).sum(axis=0) / np.where(total > 0, total, 1)
        squares = [(weights * x**2).sum(axis=0) for x in (target - mean, errors)]
        return np.array([total, mean, *squares])

    def joined(self, first: np.ndarray, second: np.ndarray) -> Any:
        require_like_columns(first, second)
        both, shift = first + second, second[1] - first[1]
        part = second[0] / np.where(both[0] > 0, both[0], 1)
        both[1] = first[1] + shift * part
        both[2] += shift**2 * first[0] * part
        return both

    def value(self, statistics: np.ndarray) -> float:
        _, _, spread, errors = statistics[:, statistics[0] > 0]
        scores = np.where(spread > 0, 1 - errors / np.where(spread > 0, spread, 1), errors == 0)
        return super().value(np.array([scores.sum(), len(scores)]))
