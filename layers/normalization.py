"""Normalisations that treat each sample by itself, alike in train and eval mode."""

from collections.abc import Sequence

import numpy as np

from toolkit.functional.normalization import group_norm, layer_norm, rms_norm
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Init, Sizes, initial_value
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.state.variables import Parameter
from toolkit.support import arguments
from toolkit.tracing.operands import floating


class _Norm(Module):
    def _add_affine(
        self, shape: Sequence[int], weight: bool, bias: bool, weight_init: Init, bias_init: Init
    ) -> None:
        self.weight = Parameter(initial_value(self, shape, weight_init, 1)) if weight else None
        self.bias = Parameter(initial_value(self, shape, bias_init, 0)) if weight and bias else None


class _TrailingNorm(_Norm):
    def __init__(self, normalized_shape: Sizes) -> None:
        super().__init__()
        rank = max(1, np.size(normalized_shape))
        self.normalized_shape = arguments.per_axis(self, "normalized_shape", normalized_shape, rank)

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
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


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
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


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
        message = f"expected input of shape (batch, {self.num_channels}, ...), got {{0}}"
        x = checks.require_length(floating(x)[0], 1, self.num_channels, message)
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)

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
