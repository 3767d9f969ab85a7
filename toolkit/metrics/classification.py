"""Metrics for classifiers. The loss tells the class axis, the threshold and what does not count."""

from typing import Any

import numpy as np

from toolkit.metrics.base import Metric, require_like_columns, weighted_sum
from toolkit.metrics.decisions import Answers, Choices, readings
from toolkit.modules.meaning import Head
from toolkit.support import arguments

AVERAGES = ("macro", "micro", "weighted")
MOST_PIECES = 256  # of the scores that AUC keeps


class _OfDecisions(Metric):
    maximize = True
    needs_classes = False  # of which just one is right

    def suits(self, head: Head) -> bool:
        is_binary = head.meaning.exclusive is False
        return head.meaning.output != "values" and not (self.needs_classes and is_binary)

    def statistics(self, head: Head) -> dict[str, Any]:
        found = {
            name: self._of(read)
            for name, read in readings(head).items()
            if isinstance(read, Choices) or not self.needs_classes
        }
        if not found:
            raise ValueError("expected several classes of which one is right, not a yes or a no")
        return found

    def _of(self, read: Any) -> Any:
        raise NotImplementedError


class Accuracy(_OfDecisions):
    """The share of predictions that are right, reported as "accuracy".

    It takes the output and the target that the loss takes, such as scores of shape
    ``(batch, classes)`` and labels of shape ``(batch,)``. The prediction is the class with the
    highest score. With a yes-or-no loss such as `BCEWithLogits`, each element is a prediction of
    its own.
    """

    name = "accuracy"

    def _of(self, read: Choices | Answers) -> np.ndarray:
        if isinstance(read, Answers):
            return weighted_sum(read.guesses() == read.truth, read.weights)
        return weighted_sum(read.scores.argmax(axis=1) == read.labels, read.weights)


class TopKAccuracy(_OfDecisions):
    """The share of labels that are among the `k` classes with the highest scores.

    It takes the output and the target that the loss takes, such as scores of shape
    ``(batch, classes)`` and labels of shape ``(batch,)``. In a tie, the earlier class ranks higher.
    For ``k=5`` it is reported as "top5_accuracy".
    """

    needs_classes = True

    def __init__(self, k: int = 5) -> None:
        self.k = arguments.whole(self, "k", k)

    @property
    def name(self) -> str:  # type: ignore[override]
        """The name under which it is reported, such as "top5_accuracy"."""
        return f"top{self.k}_accuracy"

    def _of(self, read: Choices) -> np.ndarray:
        own = read.of_labels(read.scores)[:, None]
        is_earlier = np.arange(read.scores.shape[1]) < read.labels[:, None]
        is_behind = np.where(is_earlier, read.scores < own, read.scores <= own)
        return weighted_sum((~is_behind).sum(axis=1) < self.k, read.weights)


class Perplexity(_OfDecisions):
    """The perplexity, ``exp(-mean(log(p)))``, where p is the probability given to the label.

    It takes the output and the target that the loss takes, such as scores of shape
    ``(batch, classes)`` and labels of shape ``(batch,)``. Lower is better, and guessing evenly
    among n classes gives n.
    """

    name, maximize, needs_classes = "perplexity", False, True

    def _of(self, read: Choices) -> np.ndarray:
        return weighted_sum(-read.of_labels(read.log_probabilities()), read.weights)

    def value(self, statistics: np.ndarray) -> float:
        return float(np.exp(super().value(statistics)))


class _Averaged(_OfDecisions):
    def __init__(self, average: str | None = None) -> None:
        self.average = average and arguments.one_of(self, "average", average, AVERAGES)

    def _is_pooled(self, read: Choices | Answers) -> bool:
        return self.average == "micro" or (not self.average and isinstance(read, Answers))

    def _is_of_class_one(self, read: Choices | Answers) -> bool:
        return not self.average and isinstance(read, Choices) and read.scores.shape[1] == 2

    def _mean(self, values: np.ndarray, sizes: np.ndarray) -> float:
        weights = sizes if self.average == "weighted" else np.ones(len(values))
        return super().value(weighted_sum(values, weights))


class _OfCounts(_Averaged):
    """For each class: right guesses, all guesses, members, and 0 if it may be left out."""

    def _of(self, read: Choices | Answers) -> np.ndarray:
        if isinstance(read, Answers):
            guesses = read.guesses()
            events = guesses & read.truth, guesses, read.truth, 1
            counts = np.array([(event * read.weights).sum(axis=0) for event in events])
            if self.average and counts.shape[1] == 1:  # then "no" is a class too
                hits, guessed, true, total = counts[:, 0]
                noes = total - guessed - true + hits, total - guessed, total - true
                counts = np.array([*zip(noes, (hits, guessed, true), strict=True), (0, 0)])
        else:
            guesses, classes = read.scores.argmax(axis=1), read.scores.shape[1]
            hits = read.weights * (guesses == read.labels)
            pairs = (guesses, hits), (guesses, read.weights), (read.labels, read.weights)
            counts = np.array([*(np.bincount(x, w, classes) for x, w in pairs), np.zeros(classes)])
        if self._is_of_class_one(read):
            return np.array([[*counts[:3, 1], read.weights.sum()]]).T
        return counts.sum(axis=1, keepdims=True) if self._is_pooled(read) else counts

    def joined(self, first: np.ndarray, second: np.ndarray) -> Any:
        require_like_columns(first, second)
        return first + second

    def _chances(self, guessed: np.ndarray, true: np.ndarray) -> Any:
        raise NotImplementedError

    def value(self, statistics: np.ndarray) -> float:
        hits, guessed, true, _ = statistics[:, statistics.any(axis=0)]
        chances = self._chances(guessed, true)
        return self._mean(hits / np.where(chances > 0, chances, 1), true)


class Precision(_OfCounts):
    """The share of the predictions of a class that were right, ``TP / (TP + FP)``.

    TP and FP count the true and the false positives. A class that is never predicted scores 0. It
    takes the output and the target that the loss takes, such as scores of shape
    ``(batch, classes)`` and labels of shape ``(batch,)``.

    Parameters
    ----------
    average : {"macro", "micro", "weighted"}, optional
        "macro" is the mean over the classes, "weighted" weights that by their sizes, and "micro"
        pools their counts first. By default, two classes give the value of class 1, and more give
        "macro". Yes-or-no outputs, whose classes are on the last axis, default to "micro".
    """

    name = "precision"

    def _chances(self, guessed: np.ndarray, true: np.ndarray) -> np.ndarray:
        return guessed


class Recall(_OfCounts):
    """The share of the members of a class that were found, ``TP / (TP + FN)``.

    TP counts the true positives, and FN the false negatives. The shapes and `average` are as for
    `Precision`.
    """

    name = "recall"

    def _chances(self, guessed: np.ndarray, true: np.ndarray) -> np.ndarray:
        return true


class F1(_OfCounts):
    """The harmonic mean of precision and recall, ``2 * TP / (2 * TP + FP + FN)``.

    TP, FP and FN count the true positives, false positives and false negatives. The shapes and
    `average` are as for `Precision`.
    """

    name = "f1"

    def _chances(self, guessed: np.ndarray, true: np.ndarray) -> Any:
        return (guessed + true) / 2


def _area(scores: np.ndarray, yes: np.ndarray, no: np.ndarray) -> float:
    """The chance that a yes scores above a no, given their weights. A tie counts half."""
    if np.isnan(scores).any():
        return np.nan
    ranks = np.unique(scores, return_inverse=True)[1]
    yes, no = np.bincount(ranks, yes), np.bincount(ranks, no)
    return float(yes @ (no.cumsum() - no / 2) / (yes.sum() * no.sum()))


class AUC(_Averaged):
    """The area under the ROC curve: the chance that a positive scores above a negative.

    A tie counts half. It is exact, for which it keeps all scores in memory. Each class is ranked
    against the rest, and one that is always or never true is left out. The shapes and `average` are
    as for `Precision`.
    """

    name = "auc"

    def _of(self, read: Choices | Answers) -> list[np.ndarray]:
        """The scores, and the weights of the yeses and of the noes, as ``(3, rows, classes)``."""
        if isinstance(read, Answers):
            scores, truth, weights = read.scores, read.truth, read.weights
        else:
            scores = read.log_probabilities() if read.scale == "logits" else read.scores
            truth = read.labels[:, None] == np.arange(scores.shape[1])
            weights = read.weights[:, None]
        if self._is_of_class_one(read):
            scores, truth = np.diff(read.scores.astype(float)), truth[:, 1:]
        piece = np.stack([scores, truth * weights, ~truth * weights])
        return [piece.reshape(3, -1, 1) if self._is_pooled(read) else piece]

    def joined(self, first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
        require_like_columns(first[0], second[0])
        pieces = first + second
        return [np.concatenate(pieces, axis=1)] if len(pieces) > MOST_PIECES else pieces

    def value(self, statistics: list[np.ndarray]) -> float:
        classes = np.concatenate(statistics, axis=1).transpose(2, 0, 1)
        classes = classes[np.all(classes[:, 1:].any(axis=2), axis=1)]
        return self._mean(np.array([_area(*each) for each in classes]), classes[:, 1].sum(axis=1))
