"""Gives the root of a sum of squares a gradient of 0 at 0, where the chain rule gives NaN."""

from collections.abc import Iterable

import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.scalar.basic import (
    Abs,
    Add,
    Cast,
    Maximum,
    Mul,
    Pow,
    Sqr,
    Sqrt,
    Switch,
    TrueDiv,
)
from pytensor.tensor.basic import Alloc, ExtractDiag, Join
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Sum
from pytensor.tensor.subtensor import IncSubtensor

from toolkit.compiler.patterns import REARRANGING, argument, base_of, beneath, is_zeros, operands
from toolkit.graph import internals
from toolkit.graph.nodes import Promotion, Symbol, is_float, is_made_by, nodes_of, promoted, reapply
from toolkit.graph.static import number
from toolkit.ops.contraction import Contract


def _without_abs(total: Symbol) -> Symbol:
    """PyTensor's norm sums ``abs(x) ** 2``, which has no curvature where an entry is 0."""
    source, again = beneath(total)
    if not is_made_by(source, Sum):
        return total
    (squares,) = source.owner.inputs
    if (x := argument(base_of(squares, 2), Abs)) is None:
        return total
    return again(reapply(source.owner, [pt.sqr(promoted(x, squares.dtype))])[0])


class FlatRoots:
    """A rule for `rebuild`. It knows the sums of squares, or of higher powers, behind it."""

    def __init__(self, outside: Iterable[Symbol] = ()) -> None:
        self._is_squares = dict.fromkeys(outside, False)

    def __call__(self, node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
        y = node.outputs[0]
        is_root = is_made_by(y, Sqrt) or (is_made_by(y, Pow) and 0 < (number(inputs[1]) or 0) < 1)
        if not is_root or not is_float(inputs[0]):
            return None
        total, *exponent = inputs
        for earlier in nodes_of([total], self._is_squares):
            self._is_squares.update(dict.fromkeys(earlier.outputs, self._gives_squares(earlier)))
        if not self._is_squares.get(total):
            return None
        total = _without_abs(total)
        is_zero = pt.eq(total, 0)
        (root,) = reapply(node, [pt.switch(is_zero, pt.ones((), total.dtype), total), *exponent])
        return [pt.switch(is_zero, pt.zeros((), y.dtype), root)]

    def _gives_squares(self, node: Apply) -> bool:
        op, inputs = getattr(node.op, "scalar_op", None), node.inputs
        squares = [self._is_squares.get(x, False) for x in inputs]

        def are_terms(places: slice) -> bool:
            pairs = zip(inputs[places], squares[places], strict=True)
            return any(squares[places]) and all(own or is_zeros(x) for x, own in pairs)

        if isinstance(node.op, (*REARRANGING, Sum, Promotion, ExtractDiag, Alloc)):
            return squares[0]
        if isinstance(node.op, CumOp):
            return squares[0] and node.op.mode == "add"
        if isinstance(node.op, (IncSubtensor, *internals.ADVANCED_WRITES)):
            return are_terms(slice(2))
        if isinstance(node.op, Join):
            return are_terms(slice(internals.JOIN_SETTINGS, None))
        if isinstance(node.op, Contract):
            return any(squares)
        if not isinstance(node.op, Elemwise):
            return False
        if isinstance(op, Pow):
            power = number(inputs[1]) or 0
            return power > 1 and (power % 2 == 0 or is_made_by(inputs[0], Abs) or squares[0])
        if isinstance(op, Mul):
            factors = [z for x in inputs for z in operands(x, Mul) or [x]]
            return any(squares) or len(set(factors)) < len(factors)
        if isinstance(op, Add | Maximum | Switch):
            return are_terms(slice(isinstance(op, Switch), None))
        return isinstance(op, Sqr) or (isinstance(op, TrueDiv | Cast | Abs) and squares[0])
