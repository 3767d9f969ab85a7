"""The formulas that are replaced by a twin which does not overflow or cancel.

This is the whole list, and docs/expressions.md repeats it. Every rule looks only at what its node
is made of, and comes before differentiation, so that the gradient is the twin's too.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from math import log, pi

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.scalar.basic import (
    GE,
    Add,
    Cast,
    Exp,
    Expm1,
    Log,
    Log1p,
    Mul,
    Pow,
    Reciprocal,
    Sub,
    TrueDiv,
)
from pytensor.scalar.math import Erf, Erfc, Sigmoid
from pytensor.tensor.basic import ARange
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum

from toolkit.compiler import patterns
from toolkit.compiler.axes import along, axes_of
from toolkit.compiler.patterns import argument, base_of, beside, operands, taken_from_one
from toolkit.graph.nodes import Symbol, is_float, is_made_by, promoted, reapply, standing_in
from toolkit.graph.static import number
from toolkit.kernels.build import REAL_DTYPES
from toolkit.ops.norm import Standardize
from toolkit.ops.softmax import LogSoftmax, LogSumExp, Softmax

Twin = Callable[[Symbol], Symbol | None]  # of a formula, or None if it is another one

_TWINS: dict[type, list[Twin]] = defaultdict(list)  # by the formula's last scalar op


def _ending_in(*kinds: type) -> Callable[[Twin], Twin]:
    def add(twin: Twin) -> Twin:
        for kind in kinds:
            _TWINS[kind].append(twin)
        return twin

    return add


def _like(value: float, x: Symbol) -> Symbol:
    return pt.constant(value, dtype=x.dtype)


def _inside(x: Symbol | None, kind: type) -> Symbol | None:
    """`u`, in the dtype of `x`, if `x` is that function of `u`."""
    u = argument(x, kind)
    return None if x is None or u is None else promoted(u, x.dtype)


def _log_add_exp(a: Symbol, b: Symbol) -> Symbol:
    high, low = pt.switch(a >= b, a, b), pt.switch(a >= b, b, a)
    gap = pt.switch(pt.eq(a, b) & pt.isinf(a), _like(-np.inf, a), low - high)
    return high + pt.softplus(gap)


def _log_of_total(exponents: Sequence[Symbol], dtype: str) -> Symbol:
    return reduce(_log_add_exp, [promoted(u, dtype) for u in exponents])


def _log_one_less_exp(u: Symbol) -> Symbol:
    is_far = u < _like(-log(2), u)
    far, near = pt.switch(is_far, u, _like(-1, u)), pt.switch(is_far, _like(-1, u), u)
    return pt.switch(is_far, pt.log1p(-pt.exp(far)), pt.log(_like(0, u) - pt.expm1(near)))


def _log_erfc(u: Symbol) -> Symbol:
    """By its asymptotic series, from a little before erfc underflows."""
    edge = _like(25 if u.dtype == "float64" else 8, u)
    far, near = pt.switch(u > edge, u, edge), pt.switch(u > edge, edge, u)
    z, series = _like(0.5, u) / far / far, _like(0, u)
    for odd in (9, 7, 5, 3, 1):
        series = _like(-odd, u) * z * (series + _like(1, u))
    tail = pt.log1p(series) - far * far - pt.log(far) - _like(log(pi) / 2, u)
    return pt.switch(u > edge, tail, pt.log(pt.erfc(near)))


def _exponents(x: Symbol, depth: int = patterns.LONGEST_CHAIN) -> list[Symbol] | None:
    """The logs of the terms of a sum, if each is an exponential or 1."""
    if (u := _inside(x, Exp)) is not None:
        return [u]
    if number(x) == 1:
        return [pt.constant(np.zeros(x.type.shape), dtype="float32")]
    source, again = patterns.beneath(x)
    if source is not x:  # as a term of lower rank is
        own = _exponents(source, depth - 1) if depth else None
        return own and [again(_log_of_total(own, x.dtype))]
    found: list[Symbol] = []
    for term in operands(x, Add) if depth else ():
        if not (own := _exponents(term, depth - 1)) or len(found) > 2**patterns.LONGEST_CHAIN:
            return None
        found += own
    return found or None


def _log_of_exponential(x: Symbol) -> Symbol | None:
    """The log of something positive, whose twin is harmless in entries that are not picked."""
    if (u := _inside(x, Exp)) is not None:
        return u
    if (u := _inside(x, Sigmoid)) is not None:
        return -pt.softplus(-u)
    if (p := taken_from_one(x)) is not None and (found := _log_of_unlikely(p)) is not None:
        return found
    if is_made_by(x, Softmax) and not x.owner.op.may_be_empty:
        return LogSoftmax()(*x.owner.inputs)
    if is_made_by(x, Sum):
        terms, again = patterns.beneath(x.owner.inputs[0])
        if (u := _inside(terms, Exp)) is not None:
            return along(
                LogSumExp(),
                promoted(again(u), x.dtype),
                axes_of(x.owner.op.axis, x.owner.inputs[0].ndim),
            )
    return None


def _log_of_unlikely(p: Symbol) -> Symbol | None:
    """``log(1 - p)``, if `p` comes from a sigmoid."""
    source, again = patterns.beneath(p)
    u = _inside(source, Sigmoid)
    return None if u is None else again(-pt.softplus(u))


def _log_of_complement(p: Symbol) -> Symbol:
    if (u := _inside(p, Exp)) is not None:
        return _log_one_less_exp(u)
    found = _log_of_unlikely(p)
    return pt.log1p(-p) if found is None else found


def _log_of(x: Symbol, depth: int = 2) -> Symbol | None:
    source, again = patterns.beneath(x)
    if (found := _log_of_exponential(source)) is not None:
        return again(found)
    if (p := taken_from_one(x)) is not None:
        return _log_of_complement(promoted(p, x.dtype))
    if (y := beside(x, Add, 1)) is not None:
        return _log_of_one_more(promoted(y, x.dtype))
    if exponents := _exponents(x):
        return _log_of_total(exponents, x.dtype)
    if (u := _inside(patterns.negated(x), Expm1)) is not None:
        return _log_one_less_exp(u)
    if (u := _inside(x, Expm1)) is not None:
        return u + _log_one_less_exp(-u)
    if (u := _inside(x, Erfc)) is not None:
        return _log_erfc(u)
    return _log_of_multiple(x, depth) if depth else None


def _log_of_multiple(x: Symbol, depth: int) -> Symbol | None:
    """Of a mean of exponentials, say, or of half an erfc."""
    pair = operands(x, TrueDiv) or operands(x, Mul)
    if len(pair) != 2:
        return None
    for y, factor in [pair] if is_made_by(x, TrueDiv) else [pair, pair[::-1]]:
        is_positive = 0 < (number(factor) or 0) < np.inf or patterns.lengths_in(factor)
        if is_positive and is_float(y) and (found := _log_of(y, depth - 1)) is not None:
            shift = pt.log(promoted(factor, x.dtype))
            return found - shift if is_made_by(x, TrueDiv) else found + shift
    return None


def _log_of_one_more(y: Symbol) -> Symbol:
    if (p := patterns.negated(y)) is not None:
        return _log_of_complement(p)
    exponents = _exponents(y)
    return pt.softplus(_log_of_total(exponents, y.dtype)) if exponents else pt.log1p(y)


def stable_log(p: Symbol, of_complement: bool = False) -> Symbol:
    """``log(p)`` or ``log(1 - p)``, from the logits if a softmax or a sigmoid has made `p`."""
    found = _log_of_complement(p) if of_complement else _log_of(p)
    return pt.log(p) if found is None else found


@_ending_in(Log)
def _logarithm(y: Symbol) -> Symbol | None:
    (x,) = y.owner.inputs
    return _log_of(x) if is_float(x) else None


@_ending_in(Log1p)
def _logarithm_of_one_more(y: Symbol) -> Symbol | None:
    (x,) = y.owner.inputs
    return _log_of_one_more(x) if is_float(x) else None


@_ending_in(Add, Sub)
def _distance_from_one(y: Symbol) -> Symbol | None:
    """``exp(u) - 1``, ``1 - exp(u)``, ``1 + erf(u)`` and ``1 - erf(u)``."""
    if (u := _inside(patterns.less_one(y), Exp)) is not None:
        return pt.expm1(u)
    if (u := _inside(taken_from_one(y), Exp)) is not None:
        return _like(0, u) - pt.expm1(u)
    if (u := _inside(taken_from_one(y), Erf)) is not None:
        return pt.erfc(u)
    u = _inside(beside(y, Add, 1), Erf)
    return None if u is None else pt.erfc(-u)


@_ending_in(TrueDiv, Reciprocal, Pow)
def _sigmoid(y: Symbol) -> Symbol | None:
    """``1 / (1 + exp(u))``, ``exp(u) / (1 + exp(u))`` and ``a / (1 + exp(u))``."""
    inverted = base_of(y, -1)
    numerator, denominator = (
        (None, inverted) if inverted is not None else operands(y, TrueDiv) or (None, None)
    )
    if denominator is None:
        return None
    source, again = patterns.beneath(denominator)
    power = beside(source, Add, 1)
    if (u := _inside(power, Exp)) is None:
        return None
    if numerator is power and source is denominator:
        return pt.sigmoid(u)
    negated = patterns.negated(u)
    p = again(pt.sigmoid(-u if negated is None else negated))
    return p if numerator is None else numerator * p


@_ending_in(TrueDiv)
def _softmax(y: Symbol) -> Symbol | None:
    """``exp(u) / exp(u).sum(axes)``, where `u` may have had its maximum taken off."""
    powers, total = y.owner.inputs
    u = _inside(powers, Exp)
    found = None if u is None else patterns.reduction(total, Sum)
    if u is None or not found or found[0] is not powers:
        return None
    return along(Softmax(), patterns.unshifted(u, found[1]), found[1])


@_ending_in(Sub)
def _log_softmax(y: Symbol) -> Symbol | None:
    """``u - logsumexp(u)`` over the last axis, in which `u` cancels once it is large."""
    u, total = y.owner.inputs
    kept = (*range(u.ndim - 1), "x")
    is_kept = is_made_by(total, DimShuffle) and total.owner.op.new_order == kept
    if not is_kept or u not in operands(total.owner.inputs[0], LogSumExp):
        return None
    return LogSoftmax()(patterns.unshifted(u, (u.ndim - 1,)))


def _is_triangle(mask: Symbol) -> bool:
    """Whether it is ``pt.tri(...)``, or that taken from 1."""
    source = patterns.beneath(mask)[0]
    lower = taken_from_one(source)
    holds = argument(source if lower is None else lower, Cast)
    positions = () if holds is None else operands(holds, GE)
    return bool(positions) and all(is_made_by(patterns.beneath(i)[0], ARange) for i in positions)


@_ending_in(Mul)
def _triangular_part(y: Symbol) -> Symbol | None:
    """`tril` and `triu`, which PyTensor spells as products: those would turn -inf into NaN."""
    x, *masks = y.owner.inputs
    if len(masks) != 1 or not _is_triangle(masks[0]):
        return None
    return pt.switch(pt.neq(masks[0], 0), x, _like(0, y))


def _standardized(x: Symbol, variance: Symbol) -> Symbol | None:
    """``x / sqrt(variance)``, if that is the mean square of `x` plus a positive number."""
    pair = operands(variance, Add)
    for mean, eps in [pair, pair[::-1]] if len(pair) == 2 else ():
        found = patterns.mean_of(mean)
        if found and base_of(found[0], 2) is x and is_float(x) and 0 < (number(eps) or 0) < np.inf:
            axes, terms = found[1], operands(x, Sub)
            is_centred = bool(terms) and patterns.mean_of(terms[1]) == (terms[0], axes)
            op = Standardize(float(number(eps)), is_centred)
            return along(lambda rows: op(rows)[0], terms[0] if is_centred else x, axes)  # noqa: B023
    return None


@_ending_in(TrueDiv, Mul)
def _normalisation(y: Symbol) -> Symbol | None:
    """LayerNorm and RMSNorm, also with a gain as the first factor."""
    if y.owner.nin != 2:
        return None
    x, scale = y.owner.inputs
    if is_made_by(y, TrueDiv):
        variance = base_of(scale, 0.5)
    else:
        root = base_of(scale, -1)
        variance = base_of(scale, -0.5) if root is None else base_of(root, 0.5)
    if variance is None:
        return None
    if (found := _standardized(x, variance)) is not None:
        return found
    pair = operands(x, Mul)
    for gain, centred in [pair, pair[::-1]] if len(pair) == 2 else ():
        if (found := _standardized(centred, variance)) is not None:
            return gain * found
    return None


def stabilise(node: Apply, inputs: list[Symbol]) -> Sequence[Symbol] | None:
    """A rule for `rebuild`."""
    twins = _TWINS.get(type(node.op.scalar_op), ()) if isinstance(node.op, Elemwise) else ()
    if not twins or node.outputs[0].dtype not in REAL_DTYPES:
        return None
    (y,) = reapply(node, inputs)
    found = next((twin for find in twins if (twin := find(y)) is not None), y)
    return [standing_in(found, y)]
