"""A classifier's batch in one form, whatever its loss's axis, masks and kind of target."""

from typing import NamedTuple

import numpy as np

from toolkit.metrics.base import arrays_in
from toolkit.modules.meaning import Head


class Choices(NamedTuple):
    """Rows in each of which one class is right. Those that do not count are gone."""

    scores: np.ndarray  # (rows, classes)
    labels: np.ndarray
    weights: np.ndarray
    scale: str  # as `Meaning.output`

    def log_probabilities(self) -> np.ndarray:
        scores = self.scores.astype(float)
        if self.scale == "probabilities":
            return np.log(scores)
        if self.scale == "log-probabilities":
            return scores
        scores -= scores.max(axis=1, keepdims=True)
        logs: np.ndarray = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
        return logs

    def of_labels(self, values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, self.labels[:, None], 1)[:, 0]


class Answers(NamedTuple):
    """A yes or a no for each element. All three have the shape ``(rows, last axis)``."""

    scores: np.ndarray
    truth: np.ndarray
    weights: np.ndarray
    scale: str

    def guesses(self) -> np.ndarray:
        return self.scores > {"probabilities": 0.5, "log-probabilities": -np.log(2)}.get(
            self.scale, 0
        )


def _unclear(output: np.ndarray, target: np.ndarray) -> ValueError:
    return ValueError(
        f"cannot tell the classes of output {output.shape} and target {target.shape}; pass a loss "
        "with an axis, or a function of your own"
    )


def _choices(head: Head, output: np.ndarray, target: np.ndarray) -> Choices:
    axis = head.meaning.axis
    if axis is None and output.ndim > 2 and output.shape[1] == output.shape[-1]:
        raise _unclear(output, target)
    scores = np.moveaxis(output, axis := -1 if axis is None else axis, -1)
    if target.shape == output.shape:  # a row of zeros names no class
        labels = np.where(target.any(axis), target.argmax(axis), -1)
    elif target.shape == scores.shape[:-1]:
        ignored = head.meaning.ignore_index
        labels = target if ignored is None else np.where(target == ignored, np.int8(-1), target)
    else:
        raise _unclear(output, target)
    weights = head.weights_for(labels.shape)
    counts = (weights > 0) & (labels >= 0) & (labels < scores.shape[-1])
    return Choices(scores[counts], labels[counts].astype(int), weights[counts], "")


def _answers(head: Head, output: np.ndarray, target: np.ndarray) -> Answers:
    if output.size != target.size or np.squeeze(output).shape != np.squeeze(target).shape:
        raise _unclear(output, target)
    shape = -1, output.shape[-1] if output.ndim > 1 else 1
    weights = head.weights_for(target.shape).reshape(shape)
    scores = np.where(weights > 0, output.reshape(shape), 0)
    return Answers(scores, target.reshape(shape) > 0.5, weights, "")


def _may_be_exclusive(head: Head, output: np.ndarray, target: np.ndarray) -> list[bool]:
    meaning = head.meaning
    if meaning.exclusive is not None:
        return [meaning.exclusive]
    if output.ndim < 2 or (meaning.axis is None and output.shape[-1] == 1):
        return [False]
    if target.shape != output.shape:
        return [True]
    is_weighted_by_class = head.weights is not None and head.weights.ndim == output.ndim
    if meaning.output not in (None, "values") or is_weighted_by_class:
        return [False]
    axis = -1 if meaning.axis is None else meaning.axis
    sums = np.where(head.weights_for(target.shape) > 0, target, 0).sum(axis)
    return [True, False] if (np.isclose(sums, 1) | (sums == 0)).all() else [False]


# The readings' names, the most particular first.
_NAMES = {
    (True, True): "1 classes, probabilities",
    (True, False): "2 classes",
    (False, True): "3 yes or no, probabilities",
    (False, False): "4 yes or no",
}


def readings(head: Head) -> dict[str, Choices | Answers]:
    """One if the loss says what it means, and else all that this batch's values allow."""
    output, target = arrays_in(head)
    found: dict[str, Choices | Answers] = {}
    for is_exclusive in _may_be_exclusive(head, output, target):
        read = (_choices if is_exclusive else _answers)(head, output, target)
        is_nan = np.isnan(read.scores)  # which spoils a metric, and does not pass for a guess
        is_nan = is_nan.any(axis=1) if is_exclusive else is_nan
        read = read._replace(weights=np.where(is_nan, np.nan, read.weights))
        scales = [head.meaning.output or "values"]
        if scales == ["values"]:
            is_outside = ((read.scores < 0) | (read.scores > 1)).any()
            scales = ["logits"] if is_outside else ["probabilities", "logits"]
        for scale in scales:
            found[_NAMES[is_exclusive, scale == "probabilities"]] = read._replace(scale=scale)
    return found
