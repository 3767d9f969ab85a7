"""Losses over classes. Targets are labels or probabilities, told apart by their rank."""

import pytensor.tensor as pt
from numpy.typing import ArrayLike

from toolkit.graph.nodes import Symbol
from toolkit.losses._common import paired, probabilities, weighted_log, weights_buffer
from toolkit.modules.loss import Loss, counted
from toolkit.modules.meaning import Meaning
from toolkit.ops import checks
from toolkit.ops.softmax import LogSoftmax, SoftmaxCrossEntropy, is_label
from toolkit.ops.take import Take
from toolkit.support import arguments
from toolkit.tracing.operands import floating, tensor

SHAPES = (
    "expected labels shaped like the logits less their class axis, or probabilities shaped like "
    "the logits, got logits {0} and target {1}"
)


class _OverClasses(Loss):
    def __init__(self, axis: int | None, reduction: str) -> None:
        super().__init__(reduction)
        self.axis = None if axis is None else arguments.integer(self, "axis", axis)

    def _class_axis(self, output: Symbol) -> int:
        message = (
            "cannot tell which axis of shape {0} holds the classes; pass axis=1 for images, "
            "axis=-1 for sequences"
        )
        checks.require(output, self.axis is not None or output.ndim <= 2, message)
        axis = -1 if self.axis is None else self.axis
        message = f"expected logits with a class axis {axis}, got shape {{0}}"
        checks.require(output, -output.ndim <= axis < output.ndim, message)
        return int(axis % output.ndim)

    def _labelled(
        self, output: Symbol, target: Symbol, ignore_index: int | None = None
    ) -> tuple[Symbol, Symbol]:
        """The output with its classes last, and int64 labels, of which the ignored ones are -1."""
        x, labels = checks.require_labels(
            output, target, self._class_axis(output), SHAPES, ignore_index
        )
        if ignore_index is not None:
            labels = pt.switch(pt.eq(labels, ignore_index), -1, labels)
        return x, labels


class NLL(_OverClasses):
    """The negative log-likelihood, for a model that ends in `LogSoftmax`.

    The output holds log-probabilities of shape ``(batch, classes)``. For labels of shape
    ``(batch,)``, each value is ``-output[label]``. For probabilities of the output's shape, it is
    ``-sum(target * output)``. The arguments, and outputs of higher rank, are as for `CrossEntropy`.
    """

    label_smoothing = 0.0

    def __init__(
        self,
        weight: ArrayLike | None = None,
        *,
        axis: int | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
    ) -> None:
        super().__init__(axis, reduction)
        self.ignore_index = arguments.integer(self, "ignore_index", ignore_index)
        self.weight = weights_buffer(self, "weight", weight)
        if self.weight is not None and self.weight.ndim != 1:
            raise ValueError(
                f"{type(self).__name__}: expected one weight for each class, got shape "
                f"{self.weight.type.shape}"
            )

    def meaning(self) -> Meaning:
        return Meaning("log-probabilities", True, self.axis, self.ignore_index)

    def _log_probabilities(self, x: Symbol) -> Symbol:
        return x

    def _surprise(self, x: Symbol, labels: Symbol) -> Symbol:
        return pt.switch(is_label(x, labels), -x, 0).sum(axis=-1)

    def _with_weights(self, x: Symbol) -> tuple[Symbol, Symbol | int]:
        if self.weight is None:
            return x, 1
        (count,) = self.weight.type.shape
        message = (
            f"expected {count} classes, one for each weight, got shape {{0}} with the classes last"
        )
        return checks.require_length(x, -1, count, message), self.weight

    def _probability_axis(self, output: Symbol, target: Symbol) -> int | None:
        return self._class_axis(output) if target.ndim == output.ndim else None

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        (output,), target, smoothing = floating(output), tensor(target), self.label_smoothing
        if (axis := self._probability_axis(output, target)) is not None:
            output, target = floating(output, target)
            output, target = checks.require_same_shape(output, target, SHAPES)
            target = probabilities(target, "probabilities", "; labels have no class axis")
            x, weights = self._with_weights(pt.moveaxis(output, axis, -1))
            target = (1 - smoothing) * pt.moveaxis(target, axis, -1) + smoothing / checks.length(
                x, -1
            )
            return -weighted_log(weights * target, self._log_probabilities(x)).sum(axis=-1)

        x, labels = self._labelled(output, target, self.ignore_index)
        x, weights = self._with_weights(x)
        values, shares = self._surprise(x, labels), (labels >= 0).astype(x.dtype)
        if self.weight is not None:
            shares *= Take(0)(weights, pt.maximum(labels, 0).ravel()).reshape(
                checks.lengths(labels)
            )
            values *= shares
        if smoothing:
            spread = -(weights * self._log_probabilities(x)).mean(axis=-1)
            values = (1 - smoothing) * values + smoothing * pt.switch(labels >= 0, spread, 0)
        return counted(values, shares)


class CrossEntropy(NLL):
    """The usual loss for classification, on raw scores (logits).

    The output is ``(batch, classes)``, or has further axes and its classes on `axis`. The target is
    one of two kinds:

    - Labels are whole numbers, shaped like the output without its class axis. Each value is
      ``-log_softmax(output)[label]``.
    - Probabilities have the output's shape. Each value is ``-sum(target * log_softmax(output))``
      over the classes.

    Unreduced, the values have the output's shape without its class axis.

    Parameters
    ----------
    weight : array, optional
        A factor for each class, of shape ``(classes,)``. With labels, the mean divides by the sum
        of their factors.
    axis : int, optional
        The class axis. It is required above rank 2: 1 for images, and -1 for sequences.
    ignore_index : int
        A label that gives no loss or gradient, and is not counted in the mean.
    reduction : {"mean", "sum", "none"}
        Whether to return the mean of the values, their sum, or the values themselves.
    label_smoothing : float
        The share of the target that is spread evenly over the classes.

    Examples
    --------
    >>> round(float(CrossEntropy().forward([[0.0, 0.0]], [1])), 4)
    0.6931
    """

    def __init__(
        self,
        weight: ArrayLike | None = None,
        *,
        axis: int | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, axis=axis, ignore_index=ignore_index, reduction=reduction)
        self.label_smoothing = arguments.number(self, "label_smoothing", label_smoothing, 0, 1)

    def meaning(self) -> Meaning:
        return Meaning("logits", True, self.axis, self.ignore_index)

    def _log_probabilities(self, x: Symbol) -> Symbol:
        return LogSoftmax()(x)

    def _surprise(self, x: Symbol, labels: Symbol) -> Symbol:
        return SoftmaxCrossEntropy()(x, labels)[0]


class Hinge(_OverClasses):
    """The margin loss of support vector machines.

    It takes two kinds of target:

    - A target of the output's shape holds 1 for yes, and -1 or 0 for no. Each element's value is
      ``max(0, margin - sign * output)``, where sign is 1 for yes and -1 for no.
    - Labels are ``(batch,)`` for an output of ``(batch, classes)``. Each row's value is
      ``max(0, margin - output[label] + output[c])``, summed over the other classes c and divided by
      the number of classes, as in PyTorch's ``MultiMarginLoss``.

    `axis` and `reduction` are as for `CrossEntropy`.
    """

    def __init__(
        self, margin: float = 1.0, *, axis: int | None = None, reduction: str = "mean"
    ) -> None:
        super().__init__(axis, reduction)
        self.margin = arguments.number(self, "margin", margin)

    def meaning(self) -> Meaning:
        return Meaning("scores", axis=self.axis)

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        (output,), target = floating(output), tensor(target)
        if target.ndim == output.ndim:
            output, target = paired(output, target)
            is_binary = pt.eq(abs(target), 1) | pt.eq(target, 0)
            target = checks.require(
                target, is_binary, "expected a target of 1, -1 or 0, got {value}"
            )
            shortfall = self.margin - pt.switch(target > 0, output, -output)
            return pt.switch(shortfall <= 0, 0, shortfall)
        x, labels = self._labelled(output, target)
        message = (
            "expected two classes or more, got shape {0}; for a binary target, give it the "
            "output's shape"
        )
        x = checks.require(x, checks.length(x, -1) > 1, message)
        is_right = is_label(x, labels)
        shortfall = self.margin - pt.switch(is_right, x, 0).sum(axis=-1, keepdims=True) + x
        return pt.switch(is_right | (shortfall <= 0), 0, shortfall).mean(axis=-1)
