"""Explains a failed call. Compiled code only signals failure; this reruns the traced graph in
NumPy, node by node, to find which module rejects which value."""

import linecache
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Apply, Constant
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Reshape

from toolkit.compiler.normalising import normalise
from toolkit.compiler.unrolling import unrolled
from toolkit.graph import internals
from toolkit.graph.branches import branches
from toolkit.graph.loops import Loop, in_loops_too, is_loop
from toolkit.graph.nodes import (
    Symbol,
    is_float,
    is_made_by,
    is_tensor,
    leaves_of,
    line_of,
    nodes_of,
    origin_of,
    reapply,
    rebuild,
)
from toolkit.ops.checks import Require, RequireFinite, RequireFiniteGradient


class Located:
    """An error whose message starts with the module that it concerns."""


class LocatedValueError(Located, ValueError):
    pass


class LocatedTypeError(Located, TypeError):
    pass


class LocatedAttributeError(Located, AttributeError):
    pass


class NonFiniteLossError(Located, FloatingPointError):
    pass


def at_line(error: Exception, line: tuple[str, int] | None) -> Exception:
    """`error`, with a note that shows the line of the user's code which it concerns."""
    if line:
        source = linecache.getline(*line).strip()
        error.add_note(f'It comes from File "{line[0]}", line {line[1]}\n    {source}'.rstrip())
    return error


def _blame(cost: Symbol, values: Mapping[Symbol, Any], default_origin: str) -> Exception:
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
    if longer := unrolled([cost], node, values.get):
        return _blame(longer[0], evaluate(longer, values, default_origin), default_origin)
    source = next((x for x in node.inputs if is_spoilt(x) and not x.owner), None)
    cause = (
        "was the first to give NaN or infinity; check its inputs' range, or lower the rate"
        if source is None
        else "has NaN or infinity in its weights; lower the rate, or clip the gradients"
        if isinstance(source, SharedVariable)
        else "was given NaN or infinity in the data"
    )
    message = f"the loss is {values[cost]}: {origin_of(node.outputs[0]) or default_origin} {cause}"
    return at_line(NonFiniteLossError(message), line_of(node.outputs[0]))


def _describe(node: Apply, values: Sequence[Any], error: Exception) -> str:
    reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
    if isinstance(node.op, Require):
        return reason
    if "Runtime broadcasting" in reason:
        reason = "an axis has length 1 only by chance; mark it with pt.specify_broadcastable"
    # Without the axes that PyTensor put in front to broadcast, and without a shape's own shape.
    shapes = [
        str(np.shape(value)[_added_axes(x) :])
        for x, value in zip(node.inputs, values, strict=True)
        if is_tensor(x)
    ][: 1 if isinstance(node.op, Reshape) else None]
    name = str(getattr(node.op, "core_op", node.op)).partition("{")[0]
    return f"{name} cannot take shapes {' and '.join(shapes)}: {reason}"


def _added_axes(x: Symbol) -> int:
    is_padded = is_made_by(x, DimShuffle) and x.owner.op.is_left_expand_dims
    return len(x.owner.op.augment) if is_padded else 0


def _step_through(node: Apply, values: Mapping[Symbol, Any], origin: str) -> None:
    """Runs a scan one step at a time, so that an error is raised by the node in its body."""
    inputs = [x.type() for x in node.inputs]
    known = {new: values[x] for new, x in zip(inputs, node.inputs, strict=True)}
    loop = Loop.of(node, inputs)
    histories = [(each, np.array(known[each.history])) for each in loop.carried]
    first: dict[Symbol, Any] = {}
    for step in range(min([known[loop.steps], *(len(known[x]) for x in loop.sequences.values())])):
        known |= {x: known[sequence][step] for x, sequence in loop.sequences.items()}
        for each, history in histories:
            known |= {x: history[each.past + step + tap] for tap, x in each.reads.items()}
            first |= dict.fromkeys(each.writes.values(), history[0])
        found = evaluate(loop.results, known, origin)
        for y in filter(found.__contains__, loop.results):
            if (old := np.shape(first.setdefault(y, found[y]))) != (new := np.shape(found[y])):
                raise LocatedValueError(
                    f"{origin_of(y) or origin}: expected one shape in all steps of a scan, and for "
                    f"all items of a vmap, got {old} and then {new}; replace a mask with pt.switch"
                )
        if not found.keys() >= {*loop.results} or any(map(found.get, loop.until)):
            return
        for each, history in histories:
            for tap, y in each.writes.items():
                history[each.past + step + tap] = found[y]


def _failure(
    node: Apply, values: Mapping[Symbol, Any], error: Exception, default: str
) -> Exception:
    origin = origin_of(node.outputs[0]) or default
    if isinstance(node.op, RequireFinite):
        return _blame(node.inputs[0], values, default)
    if is_loop(node):
        try:
            _step_through(node, values, origin)
        except LocatedValueError as inner:
            return inner
    arguments = [values[x] for x in node.inputs]
    own = LocatedValueError(f"{origin}: {_describe(node, arguments, error)}")
    return at_line(own, line_of(node.outputs[0]))


def opened(outputs: Sequence[Symbol]) -> list[Symbol]:
    """The graph as `evaluate` needs it. PyTensor would run an op that holds a graph of its own as
    compiled code, which checks no index."""

    def rule(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
        is_boxed = isinstance(getattr(node.op, "core_op", node.op), OpFromGraph | Scan)
        return normalise(reapply(node, inputs), inputs) if is_boxed else None

    return rebuild(outputs, in_loops_too(rule))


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
            and not isinstance(node.op, RequireFiniteGradient)
        ):
            arguments = [values[x] for x in node.inputs]
            try:
                values.update(zip(node.outputs, internals.evaluator(node)(*arguments), strict=True))
            except (NotImplementedError, MemoryError):
                continue
            except (ValueError, TypeError, IndexError, AssertionError) as error:
                failure = _failure(node, values, error, default_origin)
                failures.update(dict.fromkeys(node.outputs, failure))
    if failure := next((failures[y] for y in outputs if y in failures), None):
        raise failure from None
    return values
