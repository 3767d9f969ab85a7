"""Losses on classes. They take logits."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import arguments
from toolkit.loss import Loss
from toolkit.operands import floating, tensor
from toolkit.ops import checks
from toolkit.ops.graph import Symbol
from toolkit.ops.softmax import LogSoftmax, SoftmaxCrossEntropy


class CrossEntropy(Loss):
    """The cross-entropy between ``softmax(output)`` and the target.

    The target is either labels (whole numbers, shaped like the output less its class axis) or
    probabilities (shaped like the output).

    Parameters
    ----------
    axis : int
        The class axis. Required above rank 2: 1 for images, -1 for sequences.
    ignore_index : int
        A label that gives no loss or gradient, and is not counted in the mean.
    reduction : {"mean", "sum", "none"}

    Examples
    --------
    >>> round(float(CrossEntropy().forward([[0.0, 0.0]], [1])), 4)
    0.6931
    """

    def __init__(
        self, *, axis: int | None = None, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(reduction)
        self.axis = None if axis is None else arguments.integer(self, "axis", axis)
        self.ignore_index = arguments.integer(self, "ignore_index", ignore_index)

    def _class_axis(self, output: Symbol) -> int:
        message = (
            "cannot tell which axis of shape {0} holds the classes; pass axis=1 for images, "
            "axis=-1 for sequences"
        )
        checks.require(output, self.axis is not None or output.ndim <= 2, message)
        axis = -1 if self.axis is None else self.axis
        checks.require(
            output,
            -output.ndim <= axis < output.ndim,
            f"expected logits with a class axis {axis}, got shape {{0}}",
        )
        return int(axis % output.ndim)

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        (output,), target = floating(output), tensor(target)
        axis = self._class_axis(output)
        message = (
            "expected labels shaped like the logits less their class axis, or probabilities "
            "shaped like the logits, "
            "got logits {0} and target {1}"
        )
        if target.ndim == output.ndim:
            output, target = floating(output, target)
            output, target = checks.require_same_shape(output, target, message)
            target = checks.require(
                target,
                (target >= 0) & (target <= 1),
                "expected probabilities in a target of shape {0}, got {value}; labels have no "
                "class axis",
            )
            log_p, target = (
                LogSoftmax()(pt.moveaxis(output, axis, -1)),
                pt.moveaxis(target, axis, -1),
            )
            return -(target * pt.switch(pt.isinf(log_p) & pt.eq(target, 0), 0, log_p)).sum(axis=-1)
        shape = checks.lengths(output)
        classes = shape.pop(axis)
        output = checks.require(
            output, checks.equal(shape, checks.lengths(target)), message, target
        )
        labels = checks.require_indices(
            target,
            classes,
            "expected whole labels from 0 to {1.last}, got {value}",
            self.ignore_index,
        )
        labels = pt.switch(pt.eq(labels, self.ignore_index), -1, labels)
        return SoftmaxCrossEntropy()(pt.moveaxis(output, axis, -1), labels, return_list=True)[0]

    def _count(self, values: Symbol, *inputs: Any, **named: Any) -> Symbol:
        target = tensor(named["target"] if "target" in named else inputs[1])
        if target.ndim > values.ndim:
            return values.size
        return pt.neq(target, np.int64(self.ignore_index)).astype(values.dtype).sum()
