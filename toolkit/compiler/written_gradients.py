"""Keeps finite the gradients that PyTensor has spelt out, and that count on its rewrites for that.

They divide by a probability or an exponential, and a few nodes later multiply by it again. Or they
multiply a switch's zero by the infinite slope of the branch that it did not take.
"""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.scalar.basic import Add, Cast, Exp, Mul, Neg, Second, Sub, Switch, TrueDiv
from pytensor.scalar.math import Sigmoid
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, IncSubtensor, Subtensor

from toolkit.compiler import patterns
from toolkit.compiler.axes import along
from toolkit.compiler.normalising import normalise
from toolkit.compiler.patterns import LONGEST_CHAIN, argument, is_zeros, operands
from toolkit.compiler.stability import stabilise
from toolkit.graph import internals
from toolkit.graph.identity import symbol_key
from toolkit.graph.loops import in_loops_too
from toolkit.graph.nodes import Symbol, is_float, is_made_by, reapply, rebuild, standing_in
from toolkit.ops.softmax import Softmax

_READS = (Subtensor, *internals.ADVANCED_READS)


def _bare(x: Symbol) -> Symbol:
    while is_made_by(x, SpecifyShape) or (is_made_by(x, Cast) and is_float(x.owner.inputs[0])):
        x = x.owner.inputs[0]
    return x


def _logit(p: Symbol) -> tuple[Symbol, bool] | None:
    """`u` and whether it is negated, if `p` is the sigmoid of that."""
    complement = patterns.taken_from_one(p)
    u = argument(p if complement is None else _bare(complement), Sigmoid)
    is_negated = complement is not None
    while (inner := patterns.negated(u)) is not None:
        u, is_negated = inner, not is_negated
    return None if u is None else (u, is_negated)


def _is_same(p: Symbol, q: Symbol) -> bool:
    """Whether both pick the same from one array. Reshaped ones are known to have one shape."""
    p, q = _bare(p), _bare(q)
    if p is q or (_logit(p) or p) == _logit(q):
        return True
    if (rest := patterns.taken_from_one(q)) is not None:
        source, again = patterns.beneath(p)
        own = patterns.taken_from_one(_bare(source))
        return own is not None and _is_same(again(own), rest)
    if not (p.owner and q.owner) or p.type.broadcastable != q.type.broadcastable:
        return False
    if is_made_by(p, Reshape) and is_made_by(q, Reshape):
        return _is_same(p.owner.inputs[0], q.owner.inputs[0])
    if isinstance(p.owner.op, DimShuffle | Softmax):
        is_alike = p.owner.op == q.owner.op
    elif isinstance(p.owner.op, _READS) and isinstance(q.owner.op, _READS):
        picks = (
            (getattr(x.owner.op, "idx_list", (0,)), *map(symbol_key, x.owner.inputs[1:]))
            for x in (p, q)
        )
        is_alike = next(picks) == next(picks)
    else:
        return False
    return is_alike and _is_same(p.owner.inputs[0], q.owner.inputs[0])


def _ratio(p: Symbol, q: Symbol) -> list[Symbol] | None:
    """Harmless factors whose product is ``p / q``."""
    p, q = _bare(p), _bare(q)
    if _is_same(p, q):
        return []
    if (u := argument(p, Exp)) is None:
        return None
    root = patterns.base_of(q, 2)
    if root is not None and patterns.beside(_bare(root), Add, 1) is p:
        return [pt.sigmoid(-u), pt.sigmoid(u)]
    total = patterns.reduction(q, Sum)
    if not total or total[0] is not p:
        return None
    return [along(Softmax(), patterns.unshifted(u, total[1]), total[1])]


def _shuffled(x: Symbol, order: Sequence[int | str]) -> Symbol:
    while is_made_by(x, DimShuffle):
        x, order = x.owner.inputs[0], [i if i == "x" else x.owner.op.new_order[i] for i in order]
    return x if [*order] == [*range(x.ndim)] else x.dimshuffle(order)


def _zero_branch(x: Symbol) -> int | None:
    branches = operands(x, Switch)
    return next((i for i in (1, 2) if branches and is_zeros(_bare(branches[i]))), None)


def _times(d: Symbol, p: Symbol, depth: int = LONGEST_CHAIN) -> Symbol:
    found = _cancelled(d, p, depth)
    return d * p if found is None else found


def _scattered(d: Symbol, p: Symbol, depth: int) -> Symbol | None:
    op, (base, part, *indices) = d.owner.op, d.owner.inputs
    if op.set_instead_of_inc or not is_zeros(base) or p.type.broadcastable != d.type.broadcastable:
        return None
    read = Subtensor if isinstance(op, IncSubtensor) else AdvancedSubtensor
    found = _cancelled(part, read(getattr(op, "idx_list", (0,)))(p, *indices), depth)
    return None if found is None else op(base, found.astype(base.dtype), *indices)


def _cancelled(d: Symbol, p: Symbol, depth: int) -> Symbol | None:
    """``d * p``, if `d` is linear in a quotient that `p` cancels against."""
    if not (node := (d := _bare(d)).owner) or not depth:
        return None
    depth, inputs, u = depth - 1, node.inputs, argument(_bare(p), Exp)
    if u is not None and _logit(d) and _logit(d) == _logit(pt.sigmoid(-u)):
        return pt.sigmoid(u)  # d is the twin of 1 / (1 + p)
    if isinstance(node.op, (IncSubtensor, *internals.ADVANCED_WRITES)):
        return _scattered(d, p, depth)
    if isinstance(node.op, Reshape) and p.type.broadcastable == d.type.broadcastable:
        before = pt.reshape(p, inputs[0].shape, ndim=inputs[0].ndim)
        found = _cancelled(inputs[0], standing_in(before, inputs[0]), depth)
        return None if found is None else node.op(found, inputs[1])
    if (summed := patterns.reduction(d, Sum)) and (pair := operands(summed[0], TrueDiv)):
        if all(pair[1].type.broadcastable[axis] for axis in summed[1]):
            return _cancelled(pair[0].sum(summed[1], keepdims=True) / pair[1], p, depth)
        return None
    if isinstance(node.op, DimShuffle) and (inner := inputs[0].owner):
        if not isinstance(inner.op, Elemwise):
            return None
        inside = inner.op(*(_shuffled(x, node.op.new_order) for x in inner.inputs))
        return _cancelled(inside, p, depth)
    if is_made_by(d, TrueDiv) and (factors := _ratio(p, inputs[1])) is not None:
        result = pt.second(inputs[1], inputs[0])
        for factor in factors:
            result = _times(result, factor, depth)
        return result
    kind = type(node.op.scalar_op) if isinstance(node.op, Elemwise) else None
    every = range(node.nin)
    factors_at = {Mul: every, TrueDiv: [0], Neg: [0], Second: [1]}.get(kind, ())
    for i in factors_at:
        if (found := _cancelled(inputs[i], p, depth)) is not None:
            return node.op(*inputs[:i], found, *inputs[i + 1 :])
    terms_at = {Add: every, Sub: every, Switch: [1, 2]}.get(kind, ())
    terms = {i: _cancelled(inputs[i], p, depth) for i in terms_at}
    if all(term is None for term in terms.values()):
        return None
    new = {i: inputs[i] * p if term is None else term for i, term in terms.items()}
    return node.op(*(new.get(i, x) for i, x in enumerate(inputs)))


def _may_cancel(p: Symbol) -> bool:
    source = _bare(patterns.beneath(_bare(p))[0])
    return is_made_by(source, Softmax) or is_made_by(source, Exp) or _logit(source) is not None


def _over_squared_total(numerator: Symbol, square: Symbol) -> Symbol | None:
    """``d * e / e.sum() ** 2``, as in the gradient of a softmax that is spelt out."""
    total, negative = patterns.base_of(square, 2), argument(numerator, Neg)
    pair = operands(numerator if negative is None else negative, Mul)
    if total is None or len(pair) != 2 or not patterns.reduction(total, Sum):
        return None
    for d, p in (pair, pair[::-1]):
        if factors := _ratio(p, total):
            return _times(d if negative is None else -d, factors[0]) / total
    return None


def _finite(op: Elemwise, inputs: Sequence[Symbol], depth: int = LONGEST_CHAIN) -> Symbol | None:
    """A product or a quotient, in which zeros stay zeros and quotients cancel."""
    is_product = isinstance(op.scalar_op, Mul)
    for i, x in enumerate(inputs if is_product else inputs[:1]):
        negative = argument(_bare(x), Neg)
        switch = _bare(x if negative is None else negative)
        if depth and (zero := _zero_branch(switch)):
            parts = list(switch.owner.inputs)
            taken = parts[3 - zero] if negative is None else -parts[3 - zero]
            others = [*inputs[:i], taken, *inputs[i + 1 :]]
            found = _finite(op, others, depth - 1)
            parts[3 - zero] = op(*others) if found is None else found
            return pt.switch(*parts)
    for d, p in (inputs, inputs[::-1]) if is_product and len(inputs) == 2 else ():
        if _may_cancel(p) and (found := _cancelled(d, p, LONGEST_CHAIN)) is not None:
            return found
    return None if is_product else _over_squared_total(*inputs)


def _rule(node: Apply, inputs: list[Symbol]) -> Sequence[Symbol] | None:
    (y, *_), twin = node.outputs, stabilise(node, inputs)
    is_candidate = is_float(y) and (is_made_by(y, Mul) or is_made_by(y, TrueDiv))
    if not is_candidate or (twin and twin[0].owner and twin[0].owner.inputs != inputs):
        return twin
    found = _finite(node.op, inputs)
    return reapply(node, inputs) if found is None else [standing_in(found, y)]


def keep_finite(roots: Sequence[Symbol]) -> list[Symbol]:
    """The graph in its normal form, with the stable twins of its formulas and their gradients."""
    return rebuild(normalise(roots), in_loops_too(_rule))
