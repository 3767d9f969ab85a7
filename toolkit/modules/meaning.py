"""What a loss says of the output and the target, for metrics to read."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from toolkit.support import arguments

OUTPUTS = ("logits", "probabilities", "log-probabilities", "scores", "values")


@dataclass(frozen=True)
class Meaning:
    """How a loss reads the output and the target. `Loss.meaning` returns one.

    Parameters
    ----------
    output : {"logits", "probabilities", "log-probabilities", "scores", "values"}, optional
        The last is for regression. None leaves it open.
    exclusive : bool, optional
        True if just one class along `axis` is right, and False if each element is a yes or a no.
    axis : int, optional
        The class axis, by default the last.
    ignore_index : int, optional
        A label that does not count.
    """

    output: str | None = None
    exclusive: bool | None = None
    axis: int | None = None
    ignore_index: int | None = None

    def __post_init__(self) -> None:
        if self.output is not None:
            arguments.one_of(self, "output", self.output, OUTPUTS)


class Head(NamedTuple):
    """One output and its target, as they reach a loss through all its wrappers, in one batch."""

    output: Any
    target: Any
    meaning: Meaning
    weights: np.ndarray | None = None  # for the leading axes of the loss's values
    name: str = ""  # where a model has several outputs

    def weighted(self, weights: Any) -> "Head":
        outer = np.asarray(weights, float)
        if self.weights is None:
            return self._replace(weights=outer)
        rank = max(outer.ndim, self.weights.ndim)
        outer, inner = with_rank(outer, rank), with_rank(self.weights, rank)
        return self._replace(weights=outer * np.where(outer > 0, inner, 0))

    def weights_for(self, shape: tuple[int, ...]) -> np.ndarray:
        weights = np.ones(()) if self.weights is None else self.weights
        if weights.shape != shape[: weights.ndim]:
            raise ValueError(
                f"expected weights for the leading axes of {shape}, got {weights.shape}"
            )
        return np.broadcast_to(with_rank(weights, len(shape)), shape)


def with_rank(x: np.ndarray, rank: int) -> np.ndarray:
    return x.reshape(x.shape + (1,) * (rank - x.ndim))


def meaning_of(loss: Any) -> Meaning:
    """Of a loss that says no more, just its `axis` and `ignore_index`, if it has those."""
    return Meaning(None, None, getattr(loss, "axis", None), getattr(loss, "ignore_index", None))
