"""Passes that make a user's own PyTensor expressions safe from overflow."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import disconnected_grad
from pytensor.graph import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.scalar.basic import Exp, Log, Log1p
from pytensor.scalar.math import Sigmoid
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum

from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, is_made_by, nodes_of, rebuild, typed_like
from toolkit.ops import checks
from toolkit.ops.softmax import LogSoftmax, Softmax


def shift_logsumexp(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    """A rule for `rebuild`. PyTensor 3.0 stabilises ``log(sum(exp(x)))``, but not its gradient."""
    if not is_made_by(node.outputs[0], Log):
        return None
    total, reshape = inputs[0], None
    if is_made_by(total, DimShuffle):
        total, reshape = total.owner.inputs[0], total.owner.op
    if not (
        total.owner and isinstance(total.owner.op, Sum) and is_made_by(total.owner.inputs[0], Exp)
    ):
        return None
    x, axis = total.owner.inputs[0].owner.inputs[0].astype(total.dtype), total.owner.op.axis
    top = disconnected_grad(x.max(axis, keepdims=True))
    top = pt.switch(pt.isinf(top), 0, top)
    result = pt.log(pt.exp(x - top).sum(axis)) + top.sum(axis)
    return [reshape(result) if reshape else result]


def stable_log(p: Symbol, of_complement: bool = False) -> Symbol:
    """``log(p)`` or ``log(1 - p)``, from the logits if a softmax or a sigmoid has made `p`."""
    source, check = checks.unchecked(p)
    if is_made_by(source, Sigmoid):
        return check(-pt.softplus(source.owner.inputs[0] * (1 if of_complement else -1)))
    if is_made_by(source, Softmax) and not (of_complement or source.owner.op.may_be_empty):
        return check(LogSoftmax()(*source.owner.inputs))
    if is_made_by(source, DimShuffle):
        return check(source.owner.op(stable_log(source.owner.inputs[0], of_complement)))
    return pt.log1p(-p) if of_complement else pt.log(p)


def log_of_softmax(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    """A rule for `rebuild`. PyTensor's own rewrite knows only its own softmax."""
    if not is_made_by(node.outputs[0], Log):
        return None
    source = inputs[0]
    while is_made_by(source, checks.Require) or is_made_by(source, DimShuffle):
        source = source.owner.inputs[0]
    return [stable_log(inputs[0])] if is_made_by(source, Softmax) else None


def needs_stabilising(roots: Sequence[Symbol]) -> bool:
    """Whether `stabilise` could mend anything. The built-in layers are stable as written."""
    return any(
        isinstance(getattr(node.op, "scalar_op", None), Log | Log1p | Exp)
        or isinstance(node.op, OpFromGraph)
        for node in nodes_of(roots)
    )


def stabilise(roots: Sequence[Symbol], model: Sequence[Symbol]) -> list[Symbol]:
    """Applies PyTensor's rewrites for formulas like ``log(sigmoid(x))`` to what computes `model`.

    They follow differentiation, since they keep values but not gradients: they drop a
    stop-gradient. The rest, an optimizer's arithmetic above all, is spared them, as their time
    grows faster than the graph.
    """
    inside = {y for node in nodes_of(model) for y in node.outputs}
    outside = [node for node in nodes_of(roots) if node.outputs[0] not in inside]
    edge = [
        x for x in dict.fromkeys([*roots, *(x for n in outside for x in n.inputs)]) if x in inside
    ]
    graph = FunctionGraph(outputs=edge, clone=True, copy_inputs=False, copy_orphans=False)
    internals.stabilizer().rewrite(graph)
    return rebuild(
        roots,
        given={old: typed_like(new, old) for new, old in zip(graph.outputs, edge, strict=True)},
    )
