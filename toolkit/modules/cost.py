"""The cost that the gradient entry points differentiate: the loss and every added term."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Apply
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, Shape, Shape_i
from pytensor.tensor.subtensor import Subtensor

from toolkit import tracing
from toolkit.compiler.backpropagation import influences
from toolkit.graph import internals, tree
from toolkit.graph.nodes import Symbol, attribute, is_float, is_symbol, nodes_of
from toolkit.ops import checks
from toolkit.ops.magnitude import global_norm, is_finite
from toolkit.state.members import Holder, named
from toolkit.state.variables import Parameter
from toolkit.support import arguments
from toolkit.tracing.trace import Trace

LossFunction = Callable[[Any, Any], Any]


def loss_key(loss: LossFunction) -> Hashable:
    """Identifies a loss. An id is safe here, as the cache entry that it keys holds the loss."""
    if isinstance(loss, type):
        raise TypeError(f"expected a loss, got the class {loss.__name__}; write {loss.__name__}()")
    if not callable(loss):
        raise TypeError(
            f"expected a Loss or a function (output, target) -> cost, got {type(loss).__name__}"
        )
    return id(loss) if isinstance(loss, Holder) or not isinstance(loss, Hashable) else loss


def _refuse_outer_broadcast(cost: Symbol, output: Symbol, target: Symbol) -> None:
    """Catches a column against a vector in a user's loss, which NumPy's rules make a square."""
    column, vector = sorted((output, target), key=lambda x: -x.ndim)
    if column.type.broadcastable != (False, True) or vector.type.broadcastable != (False,):
        return
    sources = {column: {column}, vector: {vector}}
    for node in nodes_of([cost], sources):
        found = [(x.type.broadcastable, sources[x]) for x in node.inputs if x in sources]
        if (
            isinstance(node.op, Elemwise)
            and ((False, True), {column}) in found
            and ((True, False), {vector}) in found
        ):
            message = "output {0} and target {1} would broadcast to a square; give them one shape"
            checks.require(output, False, message, target)
        if found:
            sources.update(dict.fromkeys(node.outputs, set().union(*(s for _, s in found))))


def _moves_rows(node: Apply) -> bool:
    """Whether the first axis of the result may be another than that of the first input."""
    op, (x, *_), (y, *_) = node.op, node.inputs, node.outputs
    if isinstance(op, DimShuffle):
        return x.ndim > 0 and [axis for axis in op.new_order if axis != "x"][:1] != [0]
    if isinstance(op, CAReduce):
        return y.ndim > 0 and 0 in op.axis
    if isinstance(op, Subtensor):
        return op.idx_list[0] != slice(None)
    return isinstance(op, Reshape)


def _keeps_rows(cost: Symbol, *given: Symbol) -> bool:
    """Whether a loss leaves the first axes alone, and so pairs one's rows with the other's."""
    values = set(given)
    for node in nodes_of([cost], given):
        if not isinstance(node.op, Shape | Shape_i) and not values.isdisjoint(node.inputs):
            if node.inputs[0] in values and _moves_rows(node):
                return False
            values.update(node.outputs)
    return True


def checked_cost(loss: LossFunction, output: Any, target: Any) -> Symbol:
    """What a loss returns. If that pairs rows, it must get as many targets as outputs."""
    is_pair = is_symbol(output) and is_symbol(target) and output.ndim and target.ndim
    if is_pair:
        same = checks.equal([checks.length(output, 0)], [checks.length(target, 0)])
        message = "expected as many targets as outputs, got output {0} and target {1}"
        condition = same if is_symbol(same) else pt.constant(np.bool_(same))
        output = checks.require(output, condition, message, target)
    cost = loss(output, target)
    if not is_symbol(cost):
        raise TypeError(
            f"expected a symbolic cost, got {type(cost).__name__}; is a return missing?"
        )
    if is_pair:
        _refuse_outer_broadcast(cost, output, target)
        if not _keeps_rows(cost, output, target):
            # The check is lifted in place, as a rebuilt cost would lose what the loss noted on it.
            output.owner.inputs[1] = pt.constant(np.True_)
    return cost


def with_added_losses(trace: Trace, cost: Symbol) -> Symbol:
    return pt.add(cost, *(term.mean() for term in trace.extra_losses))


def scalar_cost(loss: LossFunction, output: Any, target: Any) -> Symbol:
    cost = checked_cost(loss, output, target)
    if cost.ndim and getattr(loss, "reduction", None) == "none":
        raise ValueError("gradients and sums need a scalar cost; use reduction='mean' or 'sum'")
    return cost.mean() if cost.ndim or not is_float(cost) else pt.add(cost)


def _not_empty(path: tree.Path, output: Any) -> Any:
    if not is_symbol(output) or not output.ndim:
        return output
    message = "the batch is empty: the output has shape {0}"
    return checks.require(output, checks.length(output, 0) > 0, message)


def total_cost(trace: Trace, loss: LossFunction, output: Any, target: Any) -> Symbol:
    """The scalar to minimise: the loss, and every term that a module added."""
    trace.watch(loss)
    trace.watch(getattr(loss, "__self__", None))
    name = (
        trace.name_of(loss)
        if isinstance(loss, Holder)
        else f"loss {getattr(loss, '__name__', loss)}"
    )
    with tracing.located(name, trace):
        cost = scalar_cost(loss, tree.map_with_paths(_not_empty, output), target)
    attribute([cost], name)
    return with_added_losses(trace, cost)


def guarded(trace: Trace, cost: Symbol) -> Symbol:
    """`cost` which, if the options say so, fails the call unless it is finite."""
    if not trace.options.guards_loss:
        return cost
    return checks.RequireFinite("the loss is not finite", ())(cost, is_finite(cost))


def hold_statistics(trace: Trace, cost: Symbol, grads: Sequence[Symbol]) -> None:
    """Lets the updates so far stand only if they, the cost and its gradients are all finite."""
    changes = [
        (is_finite(new) | pt.eq(new, old)).all()
        for old, new in trace.updates.items()
        if is_float(old)
    ]
    if trace.updates:
        is_sound = checks.all_of([is_finite(cost), is_finite(global_norm(grads)), *changes])
        for old, new in list(trace.updates.items()):
            trace.update(old, pt.switch(is_sound, new, old))


def reached(cost: Symbol, parameters: Sequence[Parameter]) -> list[Parameter]:
    """Those trainable `parameters` that the gradient of `cost` reaches."""
    if not parameters:
        return []
    used = {
        id(internals.storage_of(x)) for x in influences([cost]) if isinstance(x, SharedVariable)
    }
    return [p for p in parameters if p.trainable and id(internals.storage_of(p)) in used]


def warn_of_strays(cost: Symbol, loss: LossFunction, parameters: Sequence[Parameter]) -> None:
    own = set(parameters)
    if strays := reached(cost, [p for _, p in named(loss, Parameter) if p not in own]):
        arguments.warn(
            f"{type(loss).__name__} holds {len(strays)} parameters that are not the model's, so "
            "they are not trained; make the loss an attribute of the model, or freeze() them"
        )
