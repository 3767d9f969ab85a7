"""Loss, the base class of every loss."""

from typing import Any

import pytensor.tensor as pt

from toolkit import arguments, tracing
from toolkit.module import Module
from toolkit.ops.graph import Symbol, is_symbol

REDUCTIONS = ("mean", "sum", "none")


class Loss(Module):
    """A loss. Subclasses write ``symb_forward(output, target)``: a scalar, or unreduced values.

    Calling it on symbols gives the reduced loss as a symbol; `forward` evaluates it on arrays.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}
    """

    reduction = "mean"

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = arguments.one_of(self, "reduction", reduction, REDUCTIONS)

    def _symbolic(self, *inputs: Any, **named: Any) -> Symbol:
        values = self.symb_forward(*inputs, **named)
        if not is_symbol(values):
            raise TypeError(
                f"expected a symbol from {type(self).__name__}.symb_forward, got "
                f"{type(values).__name__}"
            )
        reduction = arguments.one_of(self, "reduction", self.reduction, REDUCTIONS)
        if reduction == "none" or values.ndim == 0:
            return values
        total = values.sum()
        if reduction == "sum":
            return total
        with tracing.located(type(self).__name__, tracing.current()):
            return total / pt.maximum(self._count(values, *inputs, **named), 1)

    def _count(self, values: Symbol, *inputs: Any, **named: Any) -> Symbol:
        """What the mean divides by."""
        return values.size

    def extra_repr(self) -> str:
        return f"reduction={self.reduction!r}"
