"""Fully connected layers."""

from toolkit.functional.dense import bilinear, linear
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Init, initial_value, weight_and_bias, within
from toolkit.modules.module import Module
from toolkit.state.variables import Parameter
from toolkit.support import arguments


class Linear(Module):
    """A fully connected layer, ``x @ weight.T + bias``.

    The input is ``(..., in_features)`` and the output ``(..., out_features)``. The state dict holds
    ``weight``, of shape ``(out_features, in_features)``, and ``bias``, of shape
    ``(out_features,)``. By default both start uniform within ``1 / sqrt(in_features)`` of zero.

    Parameters
    ----------
    bias : bool
        Whether there is a bias.
    weight_init, bias_init : initialiser, number or array
        The first values. An initialiser comes from `toolkit.init`.

    Examples
    --------
    >>> Linear(3, 2).forward([[1.0, 2.0, 3.0]]).shape
    (1, 2)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        super().__init__()
        self.in_features = arguments.whole(self, "in_features", in_features)
        self.out_features = arguments.whole(self, "out_features", out_features)
        self.weight, self.bias = weight_and_bias(
            self,
            (out_features, in_features),
            out_features if bias else None,
            weight_init,
            bias_init,
        )

    def symb_forward(self, x: Symbol) -> Symbol:
        return linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}" + ", bias=False" * (self.bias is None)


class Bilinear(Module):
    """Combines two vectors, giving ``input1 @ weight[o] @ input2 + bias[o]`` for each output o.

    The inputs are ``(..., in1_features)`` and ``(..., in2_features)``, with equal leading axes, and
    the output is ``(..., out_features)``. The state dict holds ``weight``, of shape
    ``(out_features, in1_features, in2_features)``, and ``bias``, of shape ``(out_features,)``. The
    other arguments are as for `Linear`.

    Examples
    --------
    >>> Bilinear(1, 2, 1, bias=False, weight_init=1).forward([[2.0]], [[3.0, 4.0]])
    array([[14.]], dtype=float32)
    """

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        *,
        weight_init: Init = None,
        bias_init: Init = None,
    ) -> None:
        super().__init__()
        self.in1_features = arguments.whole(self, "in1_features", in1_features)
        self.in2_features = arguments.whole(self, "in2_features", in2_features)
        self.out_features = arguments.whole(self, "out_features", out_features)
        shape, default = (out_features, in1_features, in2_features), within(in1_features)
        self.weight = Parameter(initial_value(self, shape, weight_init, default))
        self.bias = Parameter(initial_value(self, shape[:1], bias_init, default)) if bias else None

    def symb_forward(self, input1: Symbol, input2: Symbol) -> Symbol:
        return bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"{self.in1_features}, {self.in2_features}, {self.out_features}"
        return sizes + ", bias=False" * (self.bias is None)
