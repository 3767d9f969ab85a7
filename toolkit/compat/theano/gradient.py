"""``theano.grad``: our stability rules and our sweep, with the gradients of PyTensor's own ops."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import DisconnectedInputError, DisconnectedType
from pytensor.graph import Apply

from toolkit.compiler.backpropagation import backpropagate, influences, total
from toolkit.compiler.pullbacks import Pullback
from toolkit.compiler.stability import stabilise
from toolkit.graph.loops import in_loops_too
from toolkit.graph.nodes import (
    Symbol,
    cast_like,
    is_float,
    is_symbol,
    nodes_of,
    promote,
    reapply,
    rebuild,
)
from toolkit.graph.op_table import OpTable
from toolkit.ops.gradient_edits import ClipGradient, ScaleGradient
from toolkit.support import arguments
from toolkit.tracing.adjustments import adjusted
from toolkit.tracing.cache import LOCK

_NO_RULES_OF_OURS = OpTable[Pullback]()


def _stabilised(roots: Sequence[Symbol], marked: Collection[Symbol]) -> list[Symbol]:
    """With each formula's twin, unless that would go round one of the variables `marked`."""
    seen, inner = set[Symbol](), {x for x in marked if x.owner}
    twins = in_loops_too(stabilise)

    def rule(node: Apply, inputs: list[Symbol]) -> Sequence[Symbol]:
        plain = reapply(node, inputs)
        seen.update(inputs)
        results = twins(plain[0].owner, inputs) or plain
        if inner and results[0] is not plain[0]:
            new = nodes_of(results, seen)
            read = {*results, *(x for each in new for x in each.inputs)}
            if any(y in inner for each in nodes_of(plain, read) for y in each.outputs):
                results = plain
        inner.update(new for old, new in zip(node.outputs, results, strict=True) if old in inner)
        return results

    return rebuild(roots, rule)


def _seeds(cost: Any, known_grads: Mapping[Symbol, Any]) -> dict[Symbol, Symbol]:
    if cost is None and not known_grads:
        raise ValueError("grad: expected a cost, or known_grads")
    if cost is not None and (not is_symbol(cost) or cost.ndim):
        raise TypeError("cost must be a scalar.")
    seeds = {y: pt.as_tensor_variable(dout) for y, dout in known_grads.items()}
    return seeds if cost is None else {cost: pt.ones_like(promote(cost)[0])} | seeds


def grad(
    cost: Any,
    wrt: Any,
    consider_constant: Sequence[Symbol] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[Symbol, Any] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Any:
    arguments.one_of(
        "grad", "disconnected_inputs", disconnected_inputs, ("raise", "warn", "ignore")
    )
    variables = [wrt] if is_symbol(wrt) else list(wrt)
    constants, seeds = list(consider_constant or ()), _seeds(cost, known_grads or {})
    if wrong := [x for x in (*variables, *constants) if not is_symbol(x)]:
        raise TypeError(f"grad: expected symbolic variables, got {type(wrong[0]).__name__}")
    reached = influences(list(seeds))
    for x in variables:
        message = (
            f"the cost does not depend on {x}; if that is meant, pass disconnected_inputs='ignore'"
        )
        if x not in reached and disconnected_inputs == "raise":
            raise DisconnectedInputError(message)
        if x not in reached and disconnected_inputs == "warn":
            arguments.warn(message)

    with LOCK, adjusted():
        old = [*seeds, *variables, *constants]
        new = dict(zip(old, _stabilised(old, old), strict=True))
        found = backpropagate(
            [(new[y], dout) for y, dout in seeds.items() if is_float(y)],
            [new[x] for x in variables],
            [new[x] for x in constants],
            rules=_NO_RULES_OF_OURS,
            is_total=True,
        )

    def result(x: Symbol) -> Any:
        if new[x] in found and is_float(x):
            return cast_like(total(found[new[x]]), x)
        if x in reached or return_disconnected == "zero":
            return pt.zeros_like(promote(x)[0])
        return None if return_disconnected == "None" else DisconnectedType()()

    grads = list(map(result, variables))
    return grads[0] if is_symbol(wrt) else tuple(grads) if isinstance(wrt, tuple) else grads


def grad_clip(x: Any, lower_bound: float, upper_bound: float) -> Any:
    return ClipGradient()(x, lower_bound, upper_bound)


def grad_scale(x: Any, multiplier: float) -> Any:
    return ScaleGradient()(x, multiplier)
