"""What a built-in metric is."""

from typing import Any

import numpy as np

from toolkit.modules.meaning import Head


class Metric:
    """Takes statistics of each batch, which join to give those of the whole set.

    By default they are a weighted sum and the sum of the weights, and the value is their quotient.
    """

    name: str
    maximize: bool  # whether higher is better

    def suits(self, head: Head) -> bool:
        """Returns whether the metric applies to this one of a model's several outputs."""
        raise NotImplementedError

    def statistics(self, head: Head) -> dict[str, Any]:
        """For each reading of the head that this batch allows, by the reading's name.

        Where the loss leaves the meaning open, the whole set gets the first reading, in the order
        of their names, that every batch has allowed.
        """
        raise NotImplementedError

    def joined(self, first: Any, second: Any) -> Any:
        return first + second

    def value(self, statistics: Any) -> float:
        total, weight = statistics
        return float(total / weight) if weight else np.nan

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


def weighted_sum(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.array([(values * weights).sum(), weights.sum()])


def require_like_columns(first: np.ndarray, second: np.ndarray) -> None:
    if first.shape[-1] != second.shape[-1]:
        raise ValueError(
            f"expected one length for the output's last axis, got {first.shape[-1]} and then "
            f"{second.shape[-1]}"
        )


def arrays_in(head: Head) -> tuple[np.ndarray, np.ndarray]:
    for name, x in (("output", head.output), ("target", head.target)):
        if x is None or isinstance(x, tuple | dict):
            raise ValueError(
                f"expected one array as the {name}, got {type(x).__name__}; pass a loss that takes "
                "it apart, as WeightedSum and Masked do, or a function of your own"
            )
    return np.asarray(head.output), np.asarray(head.target)
