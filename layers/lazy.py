"""Layers that learn the size of their input from the first one, or from a state dict."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from pytensor.graph import Apply

from toolkit import tracing
from toolkit.graph.nodes import Symbol, is_float, rebuild, zeros
from toolkit.layers._common import Init, Sizes
from toolkit.layers.batch_norm import BatchNorm, BatchNorm1d, BatchNorm2d, BatchNorm3d
from toolkit.layers.conv import Conv1d, Conv2d, Conv3d, _Conv
from toolkit.layers.linear import Linear
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.ops.base import KernelOp
from toolkit.state.members import named
from toolkit.state.variables import State
from toolkit.tracing.operands import tensor


def _shapes_only(node: Apply, inputs: list[Symbol]) -> Sequence[Symbol] | None:
    """A rule for `rebuild` that spares NumPy the heavy operations, when only a length counts."""
    op = node.op
    if not isinstance(op, KernelOp) or isinstance(op, checks.Require):
        return None
    shapes = zip(op.shapes(*map(checks.lengths, inputs)), node.outputs, strict=True)
    return [zeros(list(s), y.dtype) for s, y in shapes] if is_float(node.outputs[0]) else None


def _first_length(x: Symbol, axis: int) -> int:
    """The length that an axis has in the call which is being traced."""
    trace, length = tracing.current(), x.type.shape[axis]
    if length is None and trace:
        (length,) = trace.evaluate(
            rebuild([x.shape[axis]], _shapes_only), trace.inputs, trace.origin
        )
    if length is None:
        raise ValueError("cannot tell the input's size here; first call the model on an array")
    checks.require(x, bool(length), "cannot learn a size from shape {0}")
    return int(length)


class _Lazy(Module):
    """Its variables exist from the start, but are empty. They keep their identity when they get
    their sizes, so that freezing, ties and optimizers may come before that."""

    _size: ClassVar[str]  # the attribute that is learnt
    _make: Callable[[int], Module] | None = None  # a plain layer of a size, until that is known

    def _defer(self, plain: type[Module], least: int, *args: Any, **named: Any) -> None:
        plain.__init__(self, least, *args, **named | {"weight_init": 0, "bias_init": 0})  # type: ignore[call-arg]
        self._forget_sizes(partial(_plain_layer, plain, args, named))

    def _arrays(self) -> list[State]:
        return [x for _, x in named(self, State) if x.ndim]

    def _forget_sizes(self, make: Callable[[int], Module]) -> None:
        for variable in self._arrays():
            variable.resize(np.zeros(0))
        self._make, vars(self)[self._size] = make, 0

    def _take_sizes(self, twin: Module) -> None:
        for own, new in zip(self._arrays(), _Lazy._arrays(twin), strict=True):  # type: ignore[arg-type]
            own.resize(new.readable)
        self._make, vars(self)[self._size] = None, getattr(twin, self._size)

    def _size_in(self, shapes: Mapping[str, tuple[int, ...]]) -> int:
        """What the shapes of its entries in a state dict say, or 0."""
        return (*shapes.get("weight", ()), 0, 0)[1] * getattr(self, "groups", 1)

    def _sized_for(self, values: Mapping[str, Any], prefix: str) -> Module | None:
        if not self._make:
            return None
        names = [name for name, _ in named(self, State) if prefix + name in values]
        size = self._size_in({name: np.shape(values[prefix + name]) for name in names})
        return self._make(size) if size else None

    def _learn(self, x: Symbol, axis: int, has_rank: bool = True) -> Symbol:
        if make := self._make:
            x, message = tensor(x), f"cannot learn {self._size} from axis {axis} of shape {{0}}"
            checks.require(x, has_rank and -x.ndim <= axis < x.ndim, message)
            self._take_sizes(make(_first_length(x, axis)))
            if trace := tracing.current():
                trace.undo.append(partial(self._forget_sizes, make))
        return x


def _plain_layer(cls: type[Module], args: Any, named: Any, size: int) -> Module:
    return cls(size, *args, **named)  # type: ignore[call-arg]


class LazyLinear(_Lazy, Linear):
    """A `Linear` layer that takes `in_features` from its first input or from a state dict.

    It maps ``(..., in_features)`` to ``(..., out_features)``, and has the state dict of `Linear`.
    Until it knows its size, its parameters are empty and `in_features` is 0. Afterwards, an input
    of another size is refused.

    Examples
    --------
    >>> layer = LazyLinear(2)
    >>> layer.forward(np.ones((5, 3))).shape, layer.in_features
    ((5, 2), 3)
    """

    _size = "in_features"

    def __init__(
        self,
        out_features: int,
        bias: bool = True,
        *,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        self._defer(Linear, 1, out_features, bias, weight_init=weight_init, bias_init=bias_init)

    def symb_forward(self, x: Symbol) -> Symbol:
        return super().symb_forward(self._learn(x, -1))


class _LazyConv(_Lazy, _Conv):
    _size = "in_channels"

    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        channel_axis: int = 1,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        self._defer(
            (Conv1d, Conv2d, Conv3d)[self.axes - 1],
            groups,
            *(out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode),
            channel_axis=channel_axis,
            weight_init=weight_init,
            bias_init=bias_init,
        )

    def symb_forward(self, x: Symbol) -> Symbol:
        has_rank = tensor(x).ndim == self.axes + 2
        return super().symb_forward(self._learn(x, self.channel_axis, has_rank))


class LazyConv1d(_LazyConv, Conv1d):
    """A `Conv1d` that takes `in_channels` from its first input or from a state dict.

    Until then its parameters are empty. Afterwards, an input with another number of channels is
    refused. The input is ``(batch, in_channels, length)`` and the output
    ``(batch, out_channels, length_out)``. The output's lengths, the other arguments and the state
    dict are those of `Conv1d`.
    """


class LazyConv2d(_LazyConv, Conv2d):
    """A `Conv2d` that takes `in_channels` from its first input or from a state dict.

    Until then its parameters are empty. Afterwards, an input with another number of channels is
    refused. The input is ``(batch, in_channels, H, W)`` and the output
    ``(batch, out_channels, H_out, W_out)``. The output's lengths, the other arguments and the state
    dict are those of `Conv2d`.
    """


class LazyConv3d(_LazyConv, Conv3d):
    """A `Conv3d` that takes `in_channels` from its first input or from a state dict.

    Until then its parameters are empty. Afterwards, an input with another number of channels is
    refused. The input is ``(batch, in_channels, D, H, W)`` and the output
    ``(batch, out_channels, D_out, H_out, W_out)``. The output's lengths, the other arguments and
    the state dict are those of `Conv3d`.
    """


class LazyBatchNorm(_Lazy, BatchNorm):
    """A `BatchNorm` that takes `num_features` from its first input or from a state dict.

    Until then its parameters are empty. Afterwards, an input with another number of channels is
    refused. The input and the output are ``(batch, num_features, ...)``. The other arguments and
    the state dict are those of `BatchNorm`.
    """

    _size = "num_features"

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        *,
        channel_axis: int = 1,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        named = {"channel_axis": channel_axis, "weight_init": weight_init, "bias_init": bias_init}
        self._defer(BatchNorm, 1, eps, momentum, affine, **named)

    def _size_in(self, shapes: Mapping[str, tuple[int, ...]]) -> int:
        return next((shape[0] for shape in shapes.values() if shape), 0)

    def symb_forward(self, x: Symbol) -> Symbol:
        return super().symb_forward(self._learn(x, self.axis))


class _LazyBatchNormOfRank(LazyBatchNorm):
    _plain: ClassVar[type[BatchNorm]]

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        channel_axis: int = 1,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        named = {"channel_axis": channel_axis, "weight_init": weight_init, "bias_init": bias_init}
        self._defer(self._plain, 1, eps, momentum, affine, track_running_stats, **named)


class LazyBatchNorm1d(_LazyBatchNormOfRank, BatchNorm1d):
    """A `BatchNorm1d` that takes `num_features` from its first input or from a state dict.

    Until then its parameters are empty. Afterwards, an input with another number of channels is
    refused. The input and the output are ``(batch, num_features)`` or
    ``(batch, num_features, length)``. The other arguments and the state dict are those of
    `BatchNorm1d`.

    """

    _plain = BatchNorm1d


class LazyBatchNorm2d(_LazyBatchNormOfRank, BatchNorm2d):
    """A `BatchNorm2d` that takes `num_features` from its first input or from a state dict.

    Until then its parameters are empty. Afterwards, an input with another number of channels is
    refused. The input and the output are ``(batch, num_features, H, W)``. The other arguments and
    the state dict are those of `BatchNorm2d`.

    """

    _plain = BatchNorm2d


class LazyBatchNorm3d(_LazyBatchNormOfRank, BatchNorm3d):
    """A `BatchNorm3d` that takes `num_features` from its first input or from a state dict.

    Until then its parameters are empty. Afterwards, an input with another number of channels is
    refused. The input and the output are ``(batch, num_features, D, H, W)``. The other arguments
    and the state dict are those of `BatchNorm3d`.

    """

    _plain = BatchNorm3d
