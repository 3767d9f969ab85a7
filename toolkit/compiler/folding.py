"""A pass for prediction, which folds each channel's scale and shift into a convolution's weights.

That is BatchNorm in eval mode, however it is spelt. The new weights are made once and kept.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from pytensor.graph import Apply, Constant
from pytensor.scalar.basic import Add, Mul, Sub, TrueDiv
from pytensor.tensor.shape import Shape, Shape_i

from toolkit.graph.nodes import (
    Symbol,
    attribute,
    is_made_by,
    leaves_of,
    nodes_of,
    origin_of,
    rebuild,
    typed_like,
    zeros,
)
from toolkit.ops.conv import Conv

_SHIFTS, _SCALES = (Add, Sub), (Mul, TrueDiv)


def _is_for_channels(factor: Symbol, y: Symbol) -> bool:
    channels = y.type.shape[1]
    one_each = (1, channels, *[1] * (y.ndim - 2))
    return channels is not None and (factor.dtype, factor.type.shape) == (y.dtype, one_each)


def _folded(step: Symbol, y: Symbol, factor: Symbol) -> Symbol:
    """A convolution in place of the elementwise op of `step` on the convolution `y`."""
    x, weight, *bias = y.owner.inputs
    combine = step.owner.op
    if any(is_made_by(step, kind) for kind in _SCALES):
        weight = combine(weight, factor.swapaxes(0, 1))
    else:
        bias = bias or [zeros(y.type.shape[1], y.dtype)]
    folded = y.owner.op(x, weight, *(combine(b, factor.dimshuffle(1)) for b in bias))
    attribute([folded], origin_of(y))
    return typed_like(folded, step)


def fold_scales(roots: Sequence[Symbol], steady: Collection[Symbol]) -> list[Symbol]:
    """`steady` are the leaves that are expected to stay the same over many calls."""
    if not steady:
        return [*roots]
    nodes, uses = nodes_of(roots), Counter(roots)
    fixed = {*steady, *(x for x in leaves_of(roots) if isinstance(x, Constant))}
    for node in nodes:
        uses.update(() if isinstance(node.op, Shape | Shape_i) else node.inputs)
        fixed.update(node.outputs if fixed.issuperset(node.inputs) else ())
    open_ = {n.outputs[0] for n in nodes if isinstance(n.op, Conv) and fixed >= {*n.inputs[1:]}}

    def rule(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
        step = node.outputs[0]
        if node.nin != 2 or not any(is_made_by(step, kind) for kind in _SHIFTS + _SCALES):
            return None
        commutes = is_made_by(step, Add) or is_made_by(step, Mul)
        for own, other in [(0, 1), (1, 0)][: 1 + commutes]:
            old, y, factor = node.inputs[own], inputs[own], inputs[other]
            is_free = old in open_ and uses[old] == 1 and is_made_by(y, Conv)
            if is_free and node.inputs[other] in fixed and _is_for_channels(factor, y):
                open_.add(step)
                return [_folded(step, y, factor)]
        return None

    return rebuild(roots, rule) if open_ else [*roots]
