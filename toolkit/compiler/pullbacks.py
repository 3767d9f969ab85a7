"""The gradients in which we follow PyTorch and not PyTensor: at ties, zeros and far-out values."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.scalar.basic import Clip, Maximum, Minimum, Pow, TrueDiv
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Max, Min, Prod

from toolkit.compiler.axes import along, axes_of
from toolkit.graph.loops import Carried, Loop, history_from, item_of
from toolkit.graph.nodes import Symbol, broadcast, promoted
from toolkit.graph.op_table import OpTable
from toolkit.graph.static import number
from toolkit.ops.checks import lengths

# Called as pullback(node, cotangent), each gives the gradients of the inputs of a node.
Pullback = Callable[[Apply, Symbol], Sequence[Symbol]]
PULLBACKS = OpTable[Pullback]()


def unbroadcast(grad: Symbol, x: Symbol) -> Symbol:
    """Sums the gradient of an elementwise node over the axes along which it repeated `x`."""
    axes = [i for i, n in enumerate(x.type.shape) if n == 1 and grad.type.shape[i] != 1]
    return grad.sum(axes, keepdims=True) if axes else grad


def _elementwise(*kinds: type) -> Callable[[Callable[..., Sequence[Symbol]]], Pullback]:
    """For a function of the cotangent, the output and the inputs, all in the output's dtype."""

    def register(function: Callable[..., Sequence[Symbol]]) -> Pullback:
        @PULLBACKS.register(Elemwise, when=lambda node: isinstance(node.op.scalar_op, kinds))
        def pullback(node: Apply, dout: Symbol) -> list[Symbol]:
            (y,) = node.outputs
            grads = function(dout, y, *(promoted(x, y.dtype) for x in node.inputs))
            return list(map(unbroadcast, grads, node.inputs))

        return pullback

    return register


def _where(condition: Symbol, value: Symbol) -> Symbol:
    return pt.switch(condition, value, np.zeros((), value.dtype))


@_elementwise(TrueDiv)
def _quotient(dout: Symbol, y: Symbol, a: Symbol, b: Symbol) -> list[Symbol]:
    return [dout / b, -dout * (y / b)]  # b * b would overflow long before either


@_elementwise(Pow)
def _power(dout: Symbol, y: Symbol, x: Symbol, p: Symbol) -> list[Symbol]:
    zero, one, known = np.zeros((), y.dtype), np.ones((), y.dtype), number(p)
    if known is None:
        passed = pt.switch(pt.eq(p, 0) & ~(abs(dout) < np.inf), zero, dout)
        for_base = passed * (p * x ** pt.switch(pt.eq(p, 0) & ~(abs(x) > 0), zero, p - one))
    elif known == 0:
        for_base = pt.zeros_like(dout)
    else:
        slope = p if known == 1 else p * (x if known == 2 else x ** (one * known - one))
        for_base = dout * slope
    return [for_base, dout * y * pt.log(pt.switch(pt.eq(x, 0) & (p >= 0), one, x))]


def _shared_at_ties(dout: Symbol, loses: Symbol, wins: Symbol, is_tie: Symbol) -> list[Symbol]:
    share = pt.switch(is_tie, dout * np.array(0.5, dout.dtype), dout)
    return [_where(~loses, share), _where(~wins, share)]


@_elementwise(Maximum)
def _maximum(dout: Symbol, y: Symbol, a: Symbol, b: Symbol) -> list[Symbol]:
    return _shared_at_ties(dout, a < b, a > b, pt.eq(a, b))


@_elementwise(Minimum)
def _minimum(dout: Symbol, y: Symbol, a: Symbol, b: Symbol) -> list[Symbol]:
    return _shared_at_ties(dout, a > b, a < b, pt.eq(a, b))


@_elementwise(Clip)
def _clip(dout: Symbol, y: Symbol, x: Symbol, low: Symbol, high: Symbol) -> list[Symbol]:
    conditions = ((x >= low) & (x <= high), x < low, (x >= low) & (x > high))
    return [_where(condition, dout) for condition in conditions]


@PULLBACKS.register(Max, Min)
def _extreme(node: Apply, dout: Symbol) -> list[Symbol]:
    (x,) = node.inputs
    axes = axes_of(node.op.axis, x.ndim)
    is_extreme = promoted(pt.eq(x, pt.expand_dims(node.outputs[0], axes)), x.dtype)
    return [is_extreme * pt.expand_dims(dout / is_extreme.sum(axes), axes)]


def _products_before(x: Symbol) -> Symbol:
    """For each entry, the product of those before it on the last axis."""
    ones = broadcast(pt.constant(1, dtype=x.dtype), [*lengths(x)[:-1], 1])
    return pt.cumprod(pt.concatenate([ones, x], axis=-1), axis=-1)[..., :-1]


@PULLBACKS.register(Prod)
def _product(node: Apply, dout: Symbol) -> list[Symbol]:
    """Without dividing the product, so that it holds at zeros, and to any order."""
    x = promoted(node.inputs[0], dout.dtype)
    axes = axes_of(node.op.axis, x.ndim)
    others = along(
        lambda r: _products_before(r) * _products_before(r[..., ::-1])[..., ::-1], x, axes
    )
    return [others * pt.expand_dims(dout, axes)]


@PULLBACKS.register(CumOp, when=lambda node: node.op.mode == "mul")
def _running_product(node: Apply, dout: Symbol) -> list[Symbol]:
    """``dx[i] = x[:i].prod() * (dout[i] + later[i])``, where `later` follows from the end."""
    x, dout = (pt.moveaxis(a, node.op.axis, 0) for a in (node.inputs[0], dout))
    loop = Loop(x.shape[0])
    factor, own, carry = loop.over(x[::-1]), loop.over(dout[::-1]), item_of(x)
    history = history_from(broadcast(pt.constant(0, dtype=x.dtype), lengths(x)[1:]), loop.steps)
    loop.carried = [Carried(history, {-1: carry}, {0: factor * (own + carry)})]
    later = loop.close()[0][:-1][::-1]
    return [pt.moveaxis(along(_products_before, x, (0,)) * (dout + later), 0, node.op.axis)]
