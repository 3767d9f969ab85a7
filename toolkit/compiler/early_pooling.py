"""A pass that moves max-pooling ahead of BatchNorm and ReLU, where the array is smaller."""

import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.graph.basic import equal_computations
from pytensor.scalar.basic import Switch
from pytensor.tensor.elemwise import DimShuffle

from toolkit.graph.nodes import Symbol, attribute, is_made_by, origin_of, typed_like
from toolkit.ops.checks import unchecked
from toolkit.ops.norm import BatchNorm
from toolkit.ops.pool import MaxPool
from toolkit.ops.pooled_norm import PooledNorm
from toolkit.ops.relu import relu


def _before_relu(x: Symbol) -> Symbol | None:
    if not is_made_by(x, Switch):
        return None
    source = x.owner.inputs[2]
    return source if equal_computations([x], [relu(source)], [source], [source]) else None


def _norm_of(x: Symbol) -> Apply | None:
    """The BatchNorm node of whose result `x` is the channels-first view."""
    if not is_made_by(x, DimShuffle) or [*x.owner.op.new_order] != [
        0,
        x.ndim - 1,
        *range(1, x.ndim - 1),
    ]:
        return None
    (y,) = x.owner.inputs
    return y.owner if is_made_by(y, BatchNorm) and y.index == 0 else None


def pool_early(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    """A rule for `rebuild`, before differentiation. What it bypasses stays for other users."""
    if not isinstance(node.op, MaxPool) or not node.op.has_one_winner:
        return None
    x, check = unchecked(inputs[0])
    source = _before_relu(x)
    norm = _norm_of(x if source is None else source)
    if norm:
        images, *parameters = norm.inputs
        op = PooledNorm(norm.op, node.op)
        y = op(check(pt.moveaxis(images, -1, 1)), *parameters, *norm.outputs[1:])[0]
    elif source is not None:
        y = node.op(check(source))[0]
    else:
        return None
    attribute([y], origin_of(node.outputs[0]))
    y = typed_like(y if source is None else relu(y), node.outputs[0])
    return [y, node.op(*inputs)[1]]
