"""Reverse-mode differentiation, in one sweep from the last node to the first."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply
from pytensor.graph.null_type import NullType
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import IncSubtensor

from toolkit.compiler.diagnosis import LocatedTypeError
from toolkit.compiler.loop_gradients import has_plain_gradient, loop_pullback
from toolkit.compiler.normalising import normalise
from toolkit.compiler.patterns import is_zeros
from toolkit.compiler.pullbacks import PULLBACKS, Pullback
from toolkit.graph import internals
from toolkit.graph.branches import branches, surely_computed
from toolkit.graph.identity import is_opaque
from toolkit.graph.nodes import (
    Symbol,
    attribute,
    is_tensor,
    nodes_of,
    origin_of,
    promoted,
    reapply,
    standing_in,
)
from toolkit.graph.op_table import OpTable

Terms = dict[Symbol, list[Symbol]]  # what each variable's gradient is the sum of


class Pulled(NamedTuple):
    """One step of the sweep: from the gradients of a node's outputs to terms for its inputs."""

    node: Apply
    douts: dict[Symbol, Symbol]
    terms: list[tuple[Symbol, Symbol]]


def _has_gradient(x: Symbol) -> bool:
    dtype = getattr(x.type, "dtype", "float")
    return dtype.startswith(("float", "complex")) and not isinstance(x.type, RandomType)


def _connections(node: Apply) -> Sequence[Sequence[bool]]:
    """For each input, the outputs whose gradients reach it."""
    find = getattr(node.op, "connection_pattern", None)
    return find(node) if find else [[True] * len(node.outputs)] * node.nin


def influences(outputs: Sequence[Symbol]) -> set[Symbol]:
    """The variables that gradients of `outputs` reach: none behind a stop or a shape."""
    reached = set(outputs)
    for node in reversed(nodes_of(outputs)):
        wanted = [y in reached for y in node.outputs]
        if any(wanted):
            for x, row in zip(node.inputs, _connections(node), strict=True):
                if any(a and b for a, b in zip(row, wanted, strict=True)):
                    reached.add(x)
    return reached


def _varying_with(wrt: Iterable[Symbol], nodes: Sequence[Apply]) -> set[Symbol]:
    varying = set(wrt)
    for node in nodes:
        if not varying.isdisjoint(node.inputs):
            for x, row in zip(node.inputs, _connections(node), strict=True):
                if x in varying:
                    pairs = zip(node.outputs, row, strict=True)
                    varying.update(y for y, is_reached in pairs if is_reached and _has_gradient(y))
    return varying


def _scatters_into_zeros(term: Symbol) -> bool:
    op = term.owner and term.owner.op
    is_scatter = isinstance(op, (IncSubtensor, *internals.ADVANCED_WRITES))
    return is_scatter and not op.set_instead_of_inc and is_zeros(term.owner.inputs[0])


def total(terms: Sequence[Symbol]) -> Symbol:
    """Their sum. The gradients of picked parts are added in place, with no zeros around."""
    result, *others = sorted(terms, key=_scatters_into_zeros)
    for term in others:
        if _scatters_into_zeros(term):
            (result,) = reapply(term.owner, [result, *term.owner.inputs[1:]])
        else:
            result = result + term
        attribute([result], origin_of(term))
    return result


def _conforming(grad: Symbol, x: Symbol) -> Symbol:
    if not is_tensor(x):
        return grad
    ones = [i for i, n in enumerate(x.type.shape) if n == 1 and grad.type.shape[i] != 1]
    return promoted(pt.specify_broadcastable(grad, *ones) if ones else grad, x.dtype)


def _undefined(node: Apply, reason: object) -> LocatedTypeError:
    where = origin_of(node.outputs[0]) or "the function"
    return LocatedTypeError(
        f"{where}: {node.op} has no gradient ({reason}); if none is wanted, pass its input "
        "through pytensor.gradient.disconnected_grad"
    )


def _pullback(
    node: Apply,
    douts: Sequence[Symbol | None],
    varying: Collection[Symbol],
    rules: OpTable[Pullback],
) -> Iterable[tuple[Symbol, Symbol]]:
    """Terms of the gradients of the node's inputs."""
    if has_plain_gradient(node):
        return loop_pullback(node, douts, varying, partial(backpropagate, rules=rules), total)
    given = [DisconnectedType()() if dout is None else dout for dout in douts]
    own = rules.find(node)
    try:
        grads = own(node, *given) if own else node.op.pullback(node.inputs, node.outputs, given)
    except NotImplementedError as error:
        raise _undefined(node, error) from error
    pairs = [
        (x, grad)
        for x, grad in zip(node.inputs, grads, strict=True)
        if x in varying and not isinstance(grad.type, DisconnectedType)
    ]
    for _, grad in pairs:
        if isinstance(grad.type, NullType):
            raise _undefined(node, grad.type.why_null)
    if own or (isinstance(node.op, Elemwise) and not is_opaque(node.op)):
        return pairs
    outside = [*node.inputs, *node.outputs, *given]
    return zip([x for x, _ in pairs], normalise([grad for _, grad in pairs], outside), strict=True)


def _through_branches(
    node: Apply,
    douts: Sequence[Symbol | None],
    shared: Collection[Symbol],
    varying: Collection[Symbol],
    rules: OpTable[Pullback],
) -> Iterable[tuple[Symbol, Symbol]]:
    """An ifelse's gradient, in which each branch's own part is again computed only if it is taken.

    `shared` are the variables that are computed in any case.
    """
    condition, *both = branches(node.inputs)
    for is_first, values in zip((True, False), both, strict=True):
        seeds = [(y, dout) for y, dout in zip(values, douts, strict=True) if dout is not None]
        inner = nodes_of(values, shared)
        edge = [x for x in (*values, *(x for n in inner for x in n.inputs)) if x in shared]
        found = backpropagate(seeds, [x for x in edge if x in varying], edge, rules=rules)
        if found:
            grads = [standing_in(total(terms), x) for x, terms in found.items()]
            zeros = [standing_in(x.zeros_like(), x) for x in found]
            yield from zip(
                found,
                internals.ifelse(condition, *[grads, zeros][:: 1 if is_first else -1]),
                strict=True,
            )


def backpropagate(
    seeds: Iterable[tuple[Symbol, Symbol]],
    wrt: Collection[Symbol],
    outside: Iterable[Symbol] = (),
    record: list[Pulled] | None = None,
    *,
    rules: OpTable[Pullback] = PULLBACKS,
    is_total: bool = False,
) -> Terms:
    """The gradients for those of `wrt` that they reach, from pairs of an output and its cotangent.

    Nothing behind `outside` is looked at, nor behind `wrt` unless `is_total`. `rules` replace the
    ops' own pullbacks. The steps are appended to `record`.
    """
    terms: Terms = defaultdict(list)
    for y, dout in seeds:
        terms[y].append(_conforming(dout, y))
    nodes = nodes_of(terms, {*outside} if is_total else {*wrt, *outside})
    varying = _varying_with(wrt, nodes)
    shared = surely_computed(list(terms), nodes).union(wrt, outside)
    for node in reversed(nodes):
        if node.outputs[0] not in shared or not any(
            y in terms and y in varying for y in node.outputs
        ):
            continue
        douts = [total(terms[y]) if y in terms and y in varying else None for y in node.outputs]
        is_choice = internals.is_ifelse(node.op)
        found = list(
            _through_branches(node, douts, shared, varying, rules)
            if is_choice
            else _pullback(node, douts, varying, rules)
        )
        if record is not None:
            given = {y: g for y, g in zip(node.outputs, douts, strict=True) if g is not None}
            record.append(Pulled(node, given, found))
        for x, grad in found:
            terms[x].append(_conforming(grad, x))
            attribute(terms[x][-1:], origin_of(node.outputs[0]), node.inputs)
    return {x: terms[x] for x in wrt if x in terms}
