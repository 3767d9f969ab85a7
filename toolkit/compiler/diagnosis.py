"""Explains a failed call. Compiled code only signals failure; this reruns the traced graph in
NumPy, node by node, to find which module rejects which value."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Apply, Constant

from toolkit.graph import internals
from toolkit.graph.branches import branches
from toolkit.graph.nodes import Symbol, is_float, is_tensor, leaves_of, nodes_of, origin_of
from toolkit.ops.checks import Require, RequireFinite


class Located:
    """An error whose message starts with the module that it concerns."""


class LocatedValueError(Located, ValueError):
    pass


class LocatedTypeError(Located, TypeError):
    pass


class NonFiniteLossError(Located, FloatingPointError):
    pass


def _blame(cost: Symbol, values: Mapping[Symbol, Any], default_origin: str) -> str:
    """Follows values that are not finite back from a loss, to the first node that gave one."""

    def is_spoilt(x: Symbol) -> bool:
        return x in values and is_float(x) and not np.isfinite(values[x]).all()

    trail, culprits = {cost}, list[Apply]()
    for node in reversed(nodes_of([cost])):
        if not trail.isdisjoint(node.outputs):
            trail.update(spoilt := list(filter(is_spoilt, node.inputs)))
            sources = [x for x in spoilt if not x.owner]
            if not spoilt or not all(isinstance(x, Constant) for x in sources):  # as masks are
                culprits.append(node)
    node = culprits[-1] if culprits else cost.owner
    source = next((x for x in node.inputs if is_spoilt(x) and not x.owner), None)
    cause = (
        "was the first to give NaN or infinity; check its inputs' range, or lower the rate"
        if source is None
        else "has NaN or infinity in its weights; lower the rate, or clip the gradients"
        if isinstance(source, SharedVariable)
        else "was given NaN or infinity in the data"
    )
    return f"the loss is {values[cost]}: {origin_of(node.outputs[0]) or default_origin} {cause}"


def _describe(node: Apply, values: Sequence[Any], error: Exception) -> str:
    reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
    if isinstance(node.op, Require):
        return reason
    if "Runtime broadcasting" in reason:
        reason = "an axis has length 1 only by chance; mark it with pt.specify_broadcastable"
    shapes = [
        str(np.shape(value)) for x, value in zip(node.inputs, values, strict=True) if is_tensor(x)
    ]
    return f"{node.op} cannot take shapes {' and '.join(shapes)}: {reason}"


def evaluate(
    outputs: Sequence[Symbol], inputs: Mapping[Symbol, Any], default_origin: str
) -> dict[Symbol, Any]:
    """The values of all variables that can be computed. A failing node raises a located error."""
    values = dict(inputs)
    for leaf in leaves_of(outputs):
        if isinstance(leaf, Constant):
            values[leaf] = leaf.data
        elif isinstance(leaf, SharedVariable):
            values[leaf] = internals.shared_value(leaf)
    failures: dict[Symbol, Exception] = {}  # which count only if an output depends on them
    for node in nodes_of(outputs):
        needed = node.inputs
        if internals.is_ifelse(node.op) and node.inputs[0] in values:
            condition, yes, no = branches(node.inputs)
            needed = yes if values[condition] else no
            values.update(
                (y, values[x]) for y, x in zip(node.outputs, needed, strict=True) if x in values
            )
        if failure := next((failures[x] for x in needed if x in failures), None):
            failures.update(dict.fromkeys(node.outputs, failure))
        elif (
            needed is node.inputs
            and all(x in values for x in needed)
            and getattr(node.op, "is_pure", True)
        ):
            arguments = [values[x] for x in node.inputs]
            try:
                values.update(zip(node.outputs, internals.evaluator(node)(*arguments), strict=True))
            except (NotImplementedError, MemoryError):
                continue
            except (ValueError, TypeError, IndexError, AssertionError) as error:
                origin = origin_of(node.outputs[0]) or default_origin
                failure = (
                    NonFiniteLossError(_blame(node.inputs[0], values, default_origin))
                    if isinstance(node.op, RequireFinite)
                    else LocatedValueError(f"{origin}: {_describe(node, arguments, error)}")
                )
                failures.update(dict.fromkeys(node.outputs, failure))
    if failure := next((failures[y] for y in outputs if y in failures), None):
        raise failure from None
    return values
