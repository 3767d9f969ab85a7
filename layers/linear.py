"""Fully connected layers."""

from toolkit.functional.dense import linear
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import Init, weight_and_bias
from toolkit.modules.module import Module
from toolkit.support import arguments


class Linear(Module):
    """``x @ weight.T + bias``, from ``(..., in_features)`` to ``(..., out_features)``.

    `weight_init` and `bias_init` take an initialiser from `toolkit.init`, a number or an array.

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
