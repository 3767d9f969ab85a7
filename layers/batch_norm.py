"""Batch normalisation, and its statistics."""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar
from weakref import WeakSet

import numpy as np
import pytensor.tensor as pt

from toolkit import tracing
from toolkit.functional.normalization import (
    batch_norm,
    batch_operands,
    require_spread,
    standardised,
)
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Init, batch_counter, initial_value
from toolkit.modules import gradient_pooling
from toolkit.modules.module import Module
from toolkit.ops import checks, norm
from toolkit.ops.magnitude import is_finite
from toolkit.state.variables import Buffer, Parameter
from toolkit.support import arguments
from toolkit.tracing.operands import rounded_for, tensor
from toolkit.tracing.trace import Purpose, Trace

_warned: WeakSet[Buffer] = WeakSet()  # running means that were used before they had been set


# What accumulate_statistics has seen: a count, the mean and the sum of squared deviations.
Pool = tuple[Buffer, ...]


def empty_pool(size: int) -> Pool:
    parts = 0, np.zeros(size), np.zeros(size)
    return tuple(Buffer(x, dtype="float64", persistent=False) for x in parts)


def _pooling(
    trace: Trace, x: Symbol, pool: Pool, running: Sequence[Any], affine: Any, eps: float, axis: int
) -> Symbol:
    """Merges a batch into the pooled statistics, by the update of Chan, Golub and LeVeque."""
    x, weight, bias = batch_operands(x, running[0].numel(), axis, *affine)
    count = prod(checks.lengths(x)[:-1])
    seen, old_mean, old_squares = map(trace.latest, pool)
    old_mean, old_squares = (pt.switch(seen > 0, old, 0) for old in (old_mean, old_squares))
    message = "the batch is empty: got shape {1}"
    x = checks.require(x, count > 0, message, pt.moveaxis(x, -1, axis))
    _, mean, variance = norm.BatchNorm(eps)(x, weight, bias)
    count, mean, variance = gradient_pooling.current.moments(count, mean, variance)
    total = seen + count
    mean = require_spread(mean, total, pt.moveaxis(x, -1, axis))
    message = "the batch has NaN or infinity, or numbers too large to have a variance"
    mean = checks.require(mean, is_finite(variance), message)
    shift = mean - old_mean
    pooled_mean = old_mean + shift * count / total
    squares = old_squares + variance.astype("float64") * count + shift**2 * seen * count / total
    targets = (*pool, *running)
    for target, new in zip(
        targets, (total, pooled_mean, squares, pooled_mean, squares / (total - 1)), strict=True
    ):
        trace.update(target, new)
    # A batch of one value has no spread of its own, so later layers get it by the pooled one.
    has_spread = pt.gt(count, 1)
    mean = pt.switch(has_spread, mean, rounded_for(pooled_mean, mean))
    variance = pt.switch(has_spread, variance, rounded_for(squares / total, variance))
    return standardised(x, mean, variance, weight, bias, eps, axis)


def collecting_norm(
    x: Symbol,
    pool: Pool,
    mean: Any,
    variance: Any,
    weight: Symbol | None,
    bias: Symbol | None,
    training: bool,
    momentum: Any,
    eps: float,
    axis: int,
) -> Symbol:
    """`batch_norm`, which in `Module.accumulate_statistics` makes the running statistics exact."""
    trace = tracing.current()
    if trace and trace.purpose is Purpose.GRADIENTS and not tracing.is_inside_scan():
        trace.update(pool[0], 0)
    if training and trace and trace.purpose is Purpose.STATISTICS:
        return _pooling(trace, x, pool, (mean, variance), (weight, bias), eps, axis)
    return batch_norm(x, mean, variance, weight, bias, training, momentum, eps, axis=axis)


class BatchNorm(Module):
    """Standardises each feature over the batch, then scales and shifts it.

    It computes ``(x - mean) / sqrt(variance + eps) * weight + bias``, with one mean and variance
    for each feature, taken over all other axes. The input is ``(batch, num_features, ...)``, of any
    rank from 2 up, and the output has the same shape.

    Train mode uses the batch's own statistics, and each call that computes gradients moves the
    running statistics toward them. Eval mode uses the running statistics.
    `Module.accumulate_statistics` replaces those by the exact ones of a data set.

    The state dict holds ``weight``, ``bias``, ``running_mean`` and ``running_var``, each of shape
    ``(num_features,)``.

    Parameters
    ----------
    num_features : int
        The length of `axis`.
    eps : float
        Added to the variance.
    momentum : float
        A running statistic r becomes ``(1 - momentum) * r + momentum * new``.
    affine : bool
        Whether there are a learnt ``weight`` and ``bias``.
    axis, channel_axis : int
        Two names for the axis of the features. 1 suits tables and images. Use -1 for
        ``(batch, time, features)`` and for channels-last images.
    weight_init, bias_init : initialiser, number or array
        The first values. An initialiser comes from `toolkit.init`.

    Examples
    --------
    >>> layer = BatchNorm(1)
    >>> layer.accumulate_statistics([[1.0], [2.0]])
    >>> layer.accumulate_statistics([[6.0]])
    >>> layer.running_mean.get_value(), layer.running_var.get_value()
    (array([3.], dtype=float32), array([7.], dtype=float32))
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        *,
        axis: int = 1,
        channel_axis: int | None = None,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        super().__init__()
        self.num_features = arguments.whole(self, "num_features", num_features)
        self.eps = arguments.number(self, "eps", eps, 0)
        self.momentum = arguments.number(self, "momentum", momentum, 0, 1)
        self.axis = arguments.integer(self, "axis", axis if channel_axis is None else channel_axis)
        if axis not in (1, self.axis):
            raise ValueError(f"{type(self).__name__}: expected axis or channel_axis, got both")
        zeros, ones = np.zeros(num_features), np.ones(num_features)
        self.weight = Parameter(initial_value(self, ones.shape, weight_init, 1)) if affine else None
        self.bias = Parameter(initial_value(self, ones.shape, bias_init, 0)) if affine else None
        self.running_mean, self.running_var = Buffer(zeros), Buffer(ones)
        self._pooled = empty_pool(num_features)

    def symb_forward(self, x: Symbol) -> Symbol:
        trace, state = (
            tracing.current(),
            (self.running_mean, self.running_var, self.weight, self.bias),
        )
        settings = self.training_mode, self._share(trace), self.eps, self.axis
        y = collecting_norm(x, self._pooled, *state, *settings)
        if not self.training_mode:
            self._warn_if_unset(trace)
        return y

    def _share(self, trace: Trace | None) -> Any:
        """The weight of this batch in the running averages."""
        return self.momentum

    def _warn_if_unset(self, trace: Trace | None) -> None:
        mean, variance = self.running_mean, self.running_var
        is_set = mean.was_assigned or mean.readable.any() or (variance.readable != 1).any()
        if not is_set and mean not in _warned:
            _warned.add(mean)
            arguments.warn(
                f"{trace.name_of(self) if trace else type(self).__name__} is in eval mode but "
                "has no statistics; train it, call accumulate_statistics in train mode, or load "
                "weights"
            )

    def _collects_statistics(self) -> bool:
        return True

    def reset_statistics(self) -> None:
        """Makes the next `accumulate_statistics` start afresh."""
        self._pooled[0].set_value(0)

    def _after_loading(self) -> None:
        self.reset_statistics()  # what was pooled came from other weights

    def extra_repr(self) -> str:
        text = f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"
        return (
            text
            + ", affine=False" * (self.weight is None)
            + f", axis={self.axis}" * (self.axis != 1)
        )


class _BatchNormOfRank(BatchNorm):
    ranks: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        channel_axis: int = 1,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        inits: dict[str, Any] = {"weight_init": weight_init, "bias_init": bias_init}
        BatchNorm.__init__(
            self, num_features, eps, momentum or 0, affine, axis=channel_axis, **inits
        )
        self.track_running_stats = bool(track_running_stats)
        self.num_batches_tracked = batch_counter()
        absent = ["momentum"] * (momentum is None)
        absent += ["running_mean", "running_var", "num_batches_tracked"] * (not track_running_stats)
        vars(self).update(dict.fromkeys(absent))

    def _collects_statistics(self) -> bool:
        return self.running_mean is not None

    def _share(self, trace: Trace | None) -> Any:
        if not (self.training_mode and trace and trace.purpose is Purpose.GRADIENTS):
            return 0
        trace.update(self.num_batches_tracked, count := trace.latest(self.num_batches_tracked) + 1)
        return 1 / count if self.momentum is None else self.momentum

    def symb_forward(self, x: Symbol) -> Symbol:
        x, ranks = tensor(x), " or ".join(map(str, self.ranks))
        message = f"expected input of rank {ranks}, with the batch first, got shape {{0}}"
        checks.require(x, x.ndim in self.ranks, message)
        if self.running_mean is not None:
            return super().symb_forward(x)
        message = (
            f"expected a batch with {self.num_features} features on axis {self.axis}, got {{0}}"
        )
        x = checks.require_length(x, self.axis, self.num_features, message)
        return batch_norm(x, None, None, self.weight, self.bias, True, 0, self.eps, axis=self.axis)


class BatchNorm1d(_BatchNormOfRank):
    """Batch normalisation for tables and signals.

    The input is ``(batch, num_features)`` or ``(batch, num_features, length)``, and the output has
    the same shape. The formula, the arguments and the state dict are those of `BatchNorm2d`.
    """

    ranks = (2, 3)


class BatchNorm2d(_BatchNormOfRank):
    """Standardises each channel over a batch of images, then scales and shifts it.

    It computes ``(x - mean) / sqrt(variance + eps) * weight + bias``, with statistics over the
    batch and all pixels. The input is ``(batch, num_features, H, W)``, and the output has the same
    shape. Train mode uses the batch's statistics and eval mode the running ones, as in `BatchNorm`.

    The state dict is PyTorch's: ``weight``, ``bias``, ``running_mean`` and ``running_var``, each
    ``(num_features,)``, and the count ``num_batches_tracked``.

    Parameters
    ----------
    momentum : float or None
        The weight of a new batch in the running statistics. None gives all batches equal weight.
    affine : bool
        Whether there are a learnt ``weight`` and ``bias``.
    track_running_stats : bool
        If False there are no running statistics, and eval mode uses each batch's own too.
    channel_axis : int
        Where the input and the output have their channels. Use -1 for channels-last data.
    weight_init, bias_init : initialiser, number or array
        The first values. An initialiser comes from `toolkit.init`.
    """

    ranks = (4,)


class BatchNorm3d(_BatchNormOfRank):
    """Batch normalisation for volumes.

    The input is ``(batch, num_features, D, H, W)``, and the output has the same shape. The formula,
    the arguments and the state dict are those of `BatchNorm2d`.
    """

    ranks = (5,)
