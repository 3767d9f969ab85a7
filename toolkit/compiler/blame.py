"""Finds where in the backward pass a gradient stopped being finite, by rerunning it in NumPy."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import Apply

from toolkit.compiler.backpropagation import Pulled, backpropagate, total
from toolkit.compiler.diagnosis import NonFiniteLossError, at_line
from toolkit.compiler.placeholder import Differentiate
from toolkit.compiler.program import expand, is_wide
from toolkit.compiler.unrolling import unrolled
from toolkit.graph.nodes import Symbol, is_shared, leaves_of, line_of, nodes_of, origin_of
from toolkit.ops.checks import RequireFiniteGradient

Evaluate = Callable[[Sequence[Symbol]], list[Any]]

_ADVICE = (
    "its derivative is not finite at its input, as that of sqrt or log at 0, or has overflowed; "
    "keep the input away from there, or wrap the optimizer in optim.skip_nonfinite"
)


class _Gradients(NamedTuple):
    """Those of one cost, and each step on the way to them."""

    totals: dict[Symbol, Symbol]
    steps: list[Pulled]


def _spelt_out(arguments: Sequence[Symbol]) -> _Gradients:
    """For the inputs of a `Differentiate`."""
    (cost, scale, *wrt), steps = arguments, list[Pulled]()
    found = backpropagate([(cost, scale)], wrt, record=steps)
    return _Gradients({x: total(terms) for x, terms in found.items()}, steps)


def _is_spoilt(value: Any) -> bool:
    return value is not None and not np.isfinite(value).all()


def _culprit(gradients: _Gradients, evaluate: Evaluate) -> Apply | None:
    """The node whose pullback made the first such number of those that reach a parameter."""
    symbols = [*gradients.totals.values()]
    for _, douts, terms in gradients.steps:
        symbols += [*douts.values(), *(term for _, term in terms)]
    spoilt = {x for x, value in zip(symbols, evaluate(symbols), strict=True) if _is_spoilt(value)}
    trail, culprit = {x for x, grad in gradients.totals.items() if grad in spoilt}, None
    for node, douts, terms in reversed(gradients.steps):
        if any(x in trail and term in spoilt for x, term in terms):
            trail.update(earlier := [y for y, dout in douts.items() if dout in spoilt])
            culprit = culprit if earlier else node
    return culprit


def _innermost_culprit(node: Apply, dtype: str, evaluate: Evaluate) -> Apply | None:
    wide = [x for x in leaves_of(node.inputs) if is_wide(x)] if dtype == "float32" else None
    arguments: list[Symbol] | None = expand(node.inputs, wide)
    culprit = None
    while arguments and (inner := _culprit(_spelt_out(arguments), evaluate)):
        culprit, arguments = inner, unrolled(arguments, inner, lambda y: evaluate([y])[0])
    return culprit


def _name(node: Apply) -> str:
    op = getattr(node.op, "scalar_op", node.op)
    return str(op).partition("{")[0]


def explain_gradients(roots: Iterable[Symbol], dtype: str, evaluate: Evaluate, name: str) -> None:
    """Raises an error if a check on gradients in this graph is what has failed."""
    checks = [node for node in nodes_of(roots) if isinstance(node.op, RequireFiniteGradient)]
    for check in checks:
        gradients = check.inputs[2].owner.inputs
        for node in nodes_of(gradients):
            is_gradient = isinstance(node.op, Differentiate)
            if is_gradient and (culprit := _innermost_culprit(node, dtype, evaluate)):
                error = NonFiniteLossError(
                    f"the loss is finite, but its gradient is not: in the backward pass, "
                    f"{_name(culprit)} in {origin_of(culprit.outputs[0]) or name} was the first "
                    f"to give NaN or infinity. It may be that {_ADVICE}"
                )
                raise at_line(error, line_of(culprit.outputs[0]))
        if any(map(_is_spoilt, evaluate([x for x in leaves_of(gradients) if is_shared(x)]))):
            raise NonFiniteLossError(
                "an accumulated gradient is not finite; a TrainStep in place of the three calls "
                "would name the layer and the operation that it came from"
            )
