"""Normalisations that treat each sample by itself, alike in train and eval mode."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from toolkit import tracing
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Init, Sizes, initial_value
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.ops.norm import Standardize
from toolkit.state.variables import Parameter
from toolkit.support import arguments
from toolkit.tracing.operands import floating, on_axis


class _Norm(Module):
    def _add_affine(
        self, shape: Sequence[int], weight: bool, bias: bool, weight_init: Init, bias_init: Init
    ) -> None:
        self.weight = Parameter(initial_value(self, shape, weight_init, 1)) if weight else None
        self.bias = Parameter(initial_value(self, shape, bias_init, 0)) if weight and bias else None

    def _apply(
        self, op: Standardize, x: Symbol, rows: Sequence[Any], channel_axis: int | None = None
    ) -> Symbol:
        """Standardises the last axis of `x` reshaped to `rows`, then scales and shifts."""
        y = op(x.reshape(rows))[0].reshape(checks.lengths(x))
        weight, bias = (
            p if p is None or channel_axis is None else on_axis(p, channel_axis, x.ndim)
            for p in (self.weight, self.bias)
        )
        y = y if weight is None else y * weight
        return y if bias is None else y + bias


class _TrailingNorm(_Norm):
    def __init__(self, normalized_shape: Sizes) -> None:
        super().__init__()
        rank = max(1, np.size(normalized_shape))
        self.normalized_shape = arguments.per_axis(self, "normalized_shape", normalized_shape, rank)

    def _normalise(self, op: Standardize, x: Symbol) -> Symbol:
        shape = self.normalized_shape
        message = f"expected input of shape (..., {', '.join(map(str, shape))}), got {{0}}"
        for axis, size in enumerate(shape, -len(shape)):
            x = checks.require_length(x, axis, size, message)
        return self._apply(op, x, (*checks.lengths(x)[: -len(shape)], prod(shape)))

    def extra_repr(self) -> str:
        return str(self.normalized_shape)


class LayerNorm(_TrailingNorm):
    """Standardises the last axes, which have `normalized_shape`, then scales and shifts them.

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
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        super().__init__(normalized_shape)
        self.eps = arguments.number(self, "eps", eps, 0)
        self._add_affine(self.normalized_shape, elementwise_affine, bias, weight_init, bias_init)

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._normalise(Standardize(self.eps), *floating(x))


class RMSNorm(_TrailingNorm):
    """Divides the last axes by their root mean square, then scales them.

    `eps` is added to the mean square, and defaults to the dtype's machine epsilon.
    """

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        weight_init: Init = None,
    ) -> None:
        super().__init__(normalized_shape)
        self.eps = None if eps is None else arguments.number(self, "eps", eps, 0)
        self._add_affine(self.normalized_shape, elementwise_affine, False, weight_init, None)

    def symb_forward(self, x: Symbol) -> Symbol:
        trace = tracing.current()
        (x,) = floating(x)
        eps = (
            float(np.finfo(trace.dtype if trace else x.dtype).eps) if self.eps is None else self.eps
        )
        return self._normalise(Standardize(eps, centre=False), x)


class GroupNorm(_Norm):
    """Standardises each group of channels of ``(batch, channels, ...)``; scales each channel."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        super().__init__()
        self.num_groups = arguments.whole(self, "num_groups", num_groups)
        self.num_channels = arguments.whole(self, "num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(
                f"{type(self).__name__}: expected num_groups to divide num_channels, got "
                f"{num_groups} and {num_channels}"
            )
        self.eps = arguments.number(self, "eps", eps, 0)
        self._add_affine((num_channels,), affine, True, weight_init, bias_init)

    def symb_forward(self, x: Symbol) -> Symbol:
        channels, groups = self.num_channels, self.num_groups
        message = f"expected input of shape (batch, {channels}, ...), got {{0}}"
        x = checks.require_length(floating(x)[0], 1, channels, message)
        batch, _, *spatial = checks.lengths(x)
        size = channels // groups * prod(spatial)
        x = checks.require(
            x, size > 1, "expected more than one value to normalise over, got shape {0}"
        )
        return self._apply(Standardize(self.eps), x, (batch, groups, size), channel_axis=1)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}"


class InstanceNorm(GroupNorm):
    """`GroupNorm` with a group for each channel, for any rank from 3. Not affine by default."""

    def __init__(
        self, num_features: int, eps: float = 1e-5, *, affine: bool = False, **inits: Init
    ) -> None:
        channels = arguments.whole(self, "num_features", num_features)
        super().__init__(channels, channels, eps, affine, **inits)

    def extra_repr(self) -> str:
        return f"{self.num_channels}, eps={self.eps}" + ", affine=True" * (self.weight is not None)
