"""Normalisation over a batch, over groups of channels, or over each sample's last axes."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import tracing
from toolkit.functional._checks import Length, items_of, per_axis, require_length, require_shape
from toolkit.graph.nodes import Symbol, broadcast, is_shared, is_symbol, zeros
from toolkit.ops import checks
from toolkit.ops.norm import BatchNorm, GroupNorm, Standardize
from toolkit.support import arguments
from toolkit.tracing.operands import floating, on_axis, tensor
from toolkit.tracing.trace import Purpose

FEWEST_CHANNELS = 8  # that fill enough of a vector for a group norm to work channels-last


def batch_operands(
    x: Symbol, size: Length, axis: int, weight: Symbol | None, bias: Symbol | None
) -> list[Symbol]:
    """`x` with its `size` features last, the weight and the bias, all checked."""

    def filled(value: float) -> Any:
        if is_symbol(size):
            return broadcast(pt.constant(value, dtype="float32"), [size])
        return np.full(size, value, "float32")

    x, scale, shift = floating(
        x, filled(1) if weight is None else weight, filled(0) if bias is None else bias
    )
    message = f"expected a batch with {{size}} features on axis {axis}, got shape {{0}}"
    return [
        pt.moveaxis(require_length(x, axis, size, message, x.ndim > 1), axis, -1),
        scale if weight is None else require_shape(scale, "weight", [size]),
        shift if bias is None else require_shape(shift, "bias", [size]),
    ]


def standardised(
    x: Symbol, mean: Symbol, variance: Symbol, weight: Symbol, bias: Symbol, eps: float, axis: int
) -> Symbol:
    """The features move from the last axis to `axis` first, so that what follows joins the loop."""
    scale = weight / pt.sqrt(variance + np.array(eps, variance.dtype))
    mean, scale, bias = (on_axis(vector, axis, x.ndim) for vector in (mean, scale, bias))
    return (pt.moveaxis(x, -1, axis) - mean) * scale + bias


def require_spread(y: Symbol, count: Any, batch: Symbol) -> Symbol:
    message = (
        "expected more than one value per feature in train mode, got shape {1}; use a larger "
        "batch, or call eval()"
    )
    return checks.require(y, count > 1, message, batch)


def _running(
    mean: Symbol | None, variance: Symbol | None, flag: str, updates: bool
) -> list[Symbol]:
    running = [tensor(r) for r in (mean, variance) if r is not None]
    if len(running) == 1 or not (running or updates):
        raise ValueError(f"expected running_mean and running_var, or neither and {flag}=True")
    if updates and not all(map(is_shared, running)):
        raise TypeError(
            f"with {flag}=True, expected running_mean and running_var to be tk.Buffers, which "
            "can be updated, or None"
        )
    return running


def _momentum(value: Any) -> Any:
    return value if is_symbol(value) else arguments.number(None, "momentum", value, 0, 1)


def _fold_in(running: Sequence[Symbol], mean: Symbol, variance: Symbol, momentum: Any) -> None:
    """In a gradient call, moves the running statistics, if there are any, toward a batch's."""
    trace = tracing.current()
    if running and trace and trace.purpose is Purpose.GRADIENTS:
        news = {"running_mean": mean, "running_var": variance}
        for stored, (name, new) in zip(running, news.items(), strict=True):
            old = require_shape(trace.latest(stored), name, checks.lengths(new))
            share = momentum if is_symbol(momentum) else np.array(momentum, old.dtype)
            trace.update(stored, old + share.astype(old.dtype) * (new - old))


def batch_norm(
    input: Symbol,
    running_mean: Symbol | None,
    running_var: Symbol | None,
    weight: Symbol | None = None,
    bias: Symbol | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    axis: int = 1,
) -> Symbol:
    """Standardises each feature over the batch, then scales and shifts it.

    It computes ``(x - mean) / sqrt(variance + eps) * weight + bias``, with one mean and variance
    for each feature, taken over all other axes. The input is ``(batch, features, ...)``, and the
    output has the same shape.

    Parameters
    ----------
    running_mean, running_var : array or None
        Of shape ``(features,)``. They are the statistics to use unless `training` is true. In
        training they must be None, or `Buffer` objects for gradient calls to update.
    weight, bias : array, optional
        Of shape ``(features,)``.
    training : bool
        Whether to use the batch's own statistics.
    momentum : float
        A running statistic r becomes ``(1 - momentum) * r + momentum * new``.
    axis : int
        The axis that holds the features.
    """
    eps, axis = arguments.number(None, "eps", eps, 0), arguments.integer(None, "axis", axis)
    running = _running(running_mean, running_var, "training", training)
    momentum = _momentum(momentum)
    if running:
        message = "expected running_mean of shape (features,), got {0}"
        (size,) = checks.lengths(checks.require(running[0], running[0].ndim == 1, message))
    else:
        x, message = tensor(input), f"expected a batch with an axis {axis}, got shape {{0}}"
        size = checks.length(checks.require(x, -x.ndim <= axis < x.ndim, message), axis)
    x, weight, bias = batch_operands(input, size, axis, weight, bias)
    if training:
        return pt.moveaxis(_by_batch(x, weight, bias, running, momentum, eps, axis), -1, axis)
    mean, variance = floating(running[0], require_shape(running[1], "running_var", [size]))
    return standardised(x, mean, variance, weight, bias, eps, axis)


def _by_batch(
    x: Symbol,
    weight: Symbol,
    bias: Symbol,
    running: Sequence[Symbol],
    momentum: float,
    eps: float,
    axis: int,
) -> Symbol:
    count = prod(checks.lengths(x)[:-1])
    y, mean, variance = BatchNorm(eps)(
        require_spread(x, count, pt.moveaxis(x, -1, axis)), weight, bias
    )
    _fold_in(running, mean, variance * (count / (count - 1)), momentum)
    return y


def _standardise(
    op: Standardize,
    x: Symbol,
    rows: Sequence[Length],
    shape: Sequence[Length],
    weight: Symbol | None,
    bias: Symbol | None,
    channel_axis: int | None = None,
) -> Symbol:
    """Standardises the last axis of `x` reshaped to `rows`. The weight and bias have `shape`."""

    def placed(name: str, value: Symbol) -> Symbol:
        value = require_shape(floating(value)[0], name, shape)
        return value if channel_axis is None else on_axis(value, channel_axis, x.ndim)

    y = op(x.reshape(rows))[0].reshape(checks.lengths(x))
    y = y if weight is None else y * placed("weight", weight)
    return y if bias is None else y + placed("bias", bias)


def _over_last_axes(
    op: Standardize, x: Symbol, normalized_shape: Any, weight: Symbol | None, bias: Symbol | None
) -> Symbol:
    given = items_of(normalized_shape)
    rank = max(1, len(given)) if isinstance(given, tuple | list) else 1
    shape = per_axis(None, "normalized_shape", given, rank)
    if any(map(is_symbol, shape)):
        message = "expected input whose shape ends in {1}, got {0}"
        fits = checks.equal(checks.lengths(x)[-rank:], shape)
        x = checks.require(x, fits, message, zeros(shape, "bool"))
    else:
        message = f"expected input of shape (..., {', '.join(map(str, shape))}), got {{0}}"
        for axis, size in enumerate(shape, -rank):
            x = checks.require_length(x, axis, size, message)
    return _standardise(op, x, (*checks.lengths(x)[:-rank], prod(shape)), shape, weight, bias)


def layer_norm(
    input: Symbol,
    normalized_shape: Length | Sequence[Length],
    weight: Symbol | None = None,
    bias: Symbol | None = None,
    eps: float = 1e-5,
) -> Symbol:
    """Standardises each sample over its last axes, then scales and shifts it.

    It computes ``(x - mean) / sqrt(variance + eps) * weight + bias``. The input is
    ``(..., *normalized_shape)``, and the mean and variance are taken over those last axes. `weight`
    and `bias` have `normalized_shape`, and the output has the input's shape.
    """
    op = Standardize(arguments.number(None, "eps", eps, 0))
    return _over_last_axes(op, floating(input)[0], normalized_shape, weight, bias)


def rms_norm(
    input: Symbol,
    normalized_shape: Length | Sequence[Length],
    weight: Symbol | None = None,
    eps: float | None = None,
) -> Symbol:
    """Divides each sample by the root mean square of its last axes, then scales it.

    It computes ``x / sqrt(mean(x^2) + eps) * weight``. The input is ``(..., *normalized_shape)``,
    `weight` has `normalized_shape`, and the output has the input's shape. `eps` defaults to the
    dtype's machine epsilon.
    """
    (x,), trace = floating(input), tracing.current()
    eps = float(np.finfo(trace.dtype if trace else x.dtype).eps) if eps is None else eps
    op = Standardize(arguments.number(None, "eps", eps, 0), centre=False)
    return _over_last_axes(op, x, normalized_shape, weight, None)


def _with_channels(x: Symbol) -> Symbol:
    (x,) = floating(x)
    return checks.require(x, x.ndim > 1, "expected input of shape (batch, channels, ...), got {0}")


def _over_groups(
    x: Symbol, groups: Length, width: Length, weight: Symbol | None, bias: Symbol | None, eps: float
) -> Symbol:
    """Each group has `width` channels."""
    op = Standardize(arguments.number(None, "eps", eps, 0))
    batch, channels, *spatial = checks.lengths(x)
    size = width * prod(spatial)
    x = checks.require(x, size > 1, "expected more than one value to normalise over, got shape {0}")
    if spatial and not is_symbol(channels) and channels >= FEWEST_CHANNELS:
        vectors = [
            pt.full((channels,), default, x.dtype)
            if value is None
            else require_shape(floating(value)[0], name, [channels])
            for name, value, default in (("weight", weight, 1), ("bias", bias, 0))
        ]
        if all(vector.dtype == x.dtype for vector in vectors):
            return GroupNorm(op.eps, width)(x, *vectors)[0]
    return _standardise(op, x, (batch, groups, size), [channels], weight, bias, channel_axis=1)


def group_norm(
    input: Symbol,
    num_groups: int,
    weight: Symbol | None = None,
    bias: Symbol | None = None,
    eps: float = 1e-5,
) -> Symbol:
    """Standardises each group of channels in each sample, then scales and shifts each channel.

    It computes ``(x - mean) / sqrt(variance + eps) * weight + bias``, with the statistics of a
    group's channels at all positions. The input is ``(batch, channels, ...)``, and the output has
    the same shape. `num_groups` must divide the channels. `weight` and `bias` are ``(channels,)``.
    """
    x, groups = _with_channels(input), arguments.whole(None, "num_groups", num_groups)
    channels = checks.length(x, 1)
    message = f"expected num_groups to divide the channels, got {groups} for shape {{0}}"
    x = checks.require(x, checks.equal([channels % groups], [0]), message)
    return _over_groups(x, groups, channels // groups, weight, bias, eps)


def instance_norm(
    input: Symbol,
    running_mean: Symbol | None = None,
    running_var: Symbol | None = None,
    weight: Symbol | None = None,
    bias: Symbol | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Symbol:
    """Standardises each channel of each sample over its positions, then scales and shifts it.

    It computes ``(x - mean) / sqrt(variance + eps) * weight + bias``. The input is
    ``(batch, channels, ...)``, and the output has the same shape.

    Parameters
    ----------
    running_mean, running_var : array, optional
        Of shape ``(channels,)``. With `use_input_stats` they must be None, or `Buffer` objects that
        gradient calls move toward the mean of the samples' statistics.
    weight, bias : array, optional
        Of shape ``(channels,)``.
    use_input_stats : bool
        Whether to use each sample's own statistics, and not the running ones.
    momentum : float
        The weight of a new batch in the running statistics.
    """
    running = _running(running_mean, running_var, "use_input_stats", use_input_stats)
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    x = _with_channels(input)
    if running:
        rows = x.reshape((*checks.lengths(x)[:2], prod(checks.lengths(x)[2:])))
        moments = rows.mean(axis=(0, 2)), rows.var(axis=2, ddof=1).mean(axis=0)
        _fold_in(running, *moments, _momentum(momentum))
    return _over_groups(x, checks.length(x, 1), 1, weight, bias, eps)
