"""Normalisations that treat each sample by itself."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt

from toolkit.functional.normalization import group_norm, instance_norm, layer_norm, rms_norm
from toolkit.graph.nodes import Symbol
from toolkit.layers._channels import OverChannels
from toolkit.layers._common import Init, Sizes, batch_counter, initial_value
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.state.variables import Buffer, Parameter
from toolkit.support import arguments
from toolkit.tracing.operands import floating


class _Norm(Module):
    def _add_affine(
        self, shape: Sequence[int], weight: bool, bias: bool, weight_init: Init, bias_init: Init
    ) -> None:
        self.weight = Parameter(initial_value(self, shape, weight_init, 1)) if weight else None
        self.bias = Parameter(initial_value(self, shape, bias_init, 0)) if weight and bias else None


class _TrailingNorm(_Norm):
    channel_axis: int | None = None

    def __init__(self, normalized_shape: Sizes, channel_axis: int | None) -> None:
        super().__init__()
        rank = max(1, np.size(normalized_shape))
        self.normalized_shape = arguments.per_axis(self, "normalized_shape", normalized_shape, rank)
        if channel_axis is not None:
            self.channel_axis = arguments.integer(self, "channel_axis", channel_axis)
            arguments.per_axis(self, "normalized_shape with a channel_axis", normalized_shape, 1)

    def _channels_last(self, function: Callable[[Symbol], Symbol], x: Symbol) -> Symbol:
        if (axis := self.channel_axis) is None:
            return function(x)
        (x,), (size,) = floating(x), self.normalized_shape
        message = f"expected {size} channels on axis {axis}, got shape {{0}}"
        x = checks.require_length(x, axis, size, message)
        return pt.moveaxis(function(pt.moveaxis(x, axis, -1)), -1, axis)

    def extra_repr(self) -> str:
        axis = self.channel_axis
        return str(self.normalized_shape) + f", channel_axis={axis}" * (axis is not None)


class LayerNorm(_TrailingNorm):
    """Standardises each sample over its last axes, then scales and shifts it.

    It computes ``(x - mean) / sqrt(variance + eps) * weight + bias``, alike in train and eval mode.
    The input is ``(..., *normalized_shape)``, and the output has the same shape. The state dict
    holds ``weight`` and ``bias``, both of `normalized_shape`.

    Parameters
    ----------
    normalized_shape : int or sequence of int
        The lengths of the last axes, over which the mean and variance are taken.
    elementwise_affine : bool
        Whether there are a learnt ``weight`` and ``bias``.
    bias : bool
        False leaves out only the bias.
    channel_axis : int, optional
        One axis to standardise in place of the last. With 1, each pixel of
        ``(batch, channels, H, W)`` is standardised over its channels.
    weight_init, bias_init : initialiser, number or array
        The first values. An initialiser comes from `toolkit.init`.

    Examples
    --------
    >>> LayerNorm(2, eps=0).forward([[1.0, 5.0]])
    array([[-1.,  1.]], dtype=float32)
    """

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        channel_axis: int | None = None,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        super().__init__(normalized_shape, channel_axis)
        self.eps = arguments.number(self, "eps", eps, 0)
        self._add_affine(self.normalized_shape, elementwise_affine, bias, weight_init, bias_init)

    def symb_forward(self, x: Symbol) -> Symbol:
        settings = self.normalized_shape, self.weight, self.bias, self.eps
        return self._channels_last(lambda x: layer_norm(x, *settings), x)


class RMSNorm(_TrailingNorm):
    """Divides each sample by the root mean square of its last axes, then scales it.

    It computes ``x / sqrt(mean(x^2) + eps) * weight``. The input is ``(..., *normalized_shape)``,
    and the output has the same shape. The state dict holds ``weight``, of `normalized_shape`. `eps`
    defaults to the dtype's machine epsilon, and the other arguments are as for `LayerNorm`.
    """

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        channel_axis: int | None = None,
        weight_init: Init = None,
    ) -> None:
        super().__init__(normalized_shape, channel_axis)
        self.eps = None if eps is None else arguments.number(self, "eps", eps, 0)
        self._add_affine(self.normalized_shape, elementwise_affine, False, weight_init, None)

    def symb_forward(self, x: Symbol) -> Symbol:
        settings = self.normalized_shape, self.weight, self.eps
        return self._channels_last(lambda x: rms_norm(x, *settings), x)


class GroupNorm(_Norm, OverChannels):
    """Standardises each group of channels in each sample, then scales and shifts each channel.

    It computes ``(x - mean) / sqrt(variance + eps) * weight + bias``, with the statistics of a
    group's channels at all positions, alike in train and eval mode. The input is
    ``(batch, num_channels, ...)``, and the output has the same shape.

    Parameters
    ----------
    num_groups : int
        It must divide `num_channels`.
    affine : bool
        Whether the state dict has a learnt ``weight`` and ``bias``, each ``(num_channels,)``.
    channel_axis : int
        Where the input and the output have their channels. Use -1 for channels-last data.
    weight_init, bias_init : initialiser, number or array
        The first values. An initialiser comes from `toolkit.init`.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        channel_axis: int = 1,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        super().__init__()
        self._set_channel_axis(channel_axis)
        self.num_groups = arguments.whole(self, "num_groups", num_groups)
        self.num_channels = arguments.whole(self, "num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(
                f"{type(self).__name__}: expected num_groups to divide num_channels, got "
                f"{num_groups} and {num_channels}"
            )
        self.eps = arguments.number(self, "eps", eps, 0)
        self._add_affine((num_channels,), affine, True, weight_init, bias_init)

    def _normalise(self, x: Symbol) -> Symbol:
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,), size = floating(x), self.num_channels
        if self.channel_axis == 1:
            message = f"expected input of shape (batch, {size}, ...), got {{0}}"
            x = checks.require_length(x, 1, size, message)
        return self._channels_second(self._normalise, x, channels=size)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}{self._shown_axis()}"


class InstanceNorm(GroupNorm):
    """Standardises each channel of each sample over its positions.

    It computes ``(x - mean) / sqrt(variance + eps)``, which is `GroupNorm` with one channel in each
    group. The input is ``(batch, num_features, ...)``, of any rank from 3 up, and the output has
    the same shape. With `affine`, a learnt ``weight`` and ``bias``, each ``(num_features,)``, then
    scale and shift it; `inits` may be their `weight_init` and `bias_init`.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        *,
        affine: bool = False,
        channel_axis: int = 1,
        **inits: Init,
    ) -> None:
        channels = arguments.whole(self, "num_features", num_features)
        super().__init__(channels, channels, eps, affine, channel_axis=channel_axis, **inits)

    def extra_repr(self) -> str:
        text = f"{self.num_channels}, eps={self.eps}"
        return text + ", affine=True" * (self.weight is not None) + self._shown_axis()


class _InstanceNormOfRank(InstanceNorm):
    axes: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        channel_axis: int = 1,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        inits: dict[str, Any] = {"weight_init": weight_init, "bias_init": bias_init}
        super().__init__(num_features, eps, affine=affine, channel_axis=channel_axis, **inits)
        self.num_features = self.num_channels
        self.momentum = arguments.number(self, "momentum", momentum, 0, 1)
        self.track_running_stats = tracks = bool(track_running_stats)
        self.running_mean = Buffer(np.zeros(num_features)) if tracks else None
        self.running_var = Buffer(np.ones(num_features)) if tracks else None
        self.num_batches_tracked = batch_counter() if tracks else None  # PyTorch's stays 0 too

    def _normalise(self, x: Symbol) -> Symbol:
        state = self.running_mean, self.running_var, self.weight, self.bias
        is_own = self.training_mode or self.running_mean is None
        return instance_norm(x, *state, is_own, self.momentum, self.eps)

    def symb_forward(self, x: Symbol) -> Symbol:
        (x,), rank = floating(x), self.axes + 2
        message = f"expected input of rank {rank}, with the batch first, got shape {{0}}"
        return super().symb_forward(checks.require(x, x.ndim == rank, message))


class InstanceNorm1d(_InstanceNormOfRank):
    """Standardises each channel of each of a batch of signals over its positions.

    The input is ``(batch, num_features, length)``, and the output has the same shape. The formula,
    the arguments and the state dict are those of `InstanceNorm2d`.
    """

    axes = 1


class InstanceNorm2d(_InstanceNormOfRank):
    """Standardises each channel of each image over its pixels.

    It computes ``(x - mean) / sqrt(variance + eps)``. The input is ``(batch, num_features, H, W)``,
    and the output has the same shape. By default the state dict is empty.

    Parameters
    ----------
    momentum : float
        The weight of a new batch in the running statistics.
    affine : bool
        Whether a learnt ``weight`` and ``bias``, each ``(num_features,)``, scale and shift the
        result.
    track_running_stats : bool
        Whether training keeps averages of the images' statistics for eval mode to use. The state
        dict then has ``running_mean``, ``running_var`` and ``num_batches_tracked``.
    channel_axis : int
        Where the input and the output have their channels. Use -1 for channels-last data.
    weight_init, bias_init : initialiser, number or array
        The first values. An initialiser comes from `toolkit.init`.
    """

    axes = 2


class InstanceNorm3d(_InstanceNormOfRank):
    """Standardises each channel of each of a batch of volumes over its positions.

    The input is ``(batch, num_features, D, H, W)``, and the output has the same shape. The formula,
    the arguments and the state dict are those of `InstanceNorm2d`.
    """

    axes = 3
