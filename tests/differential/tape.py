"""Arrays of ranges that remember how they were made, and reverse-mode differentiation of them.

Each backward rule is written with these arrays, so that gradients get ranges and gradients too.
The conventions at ties, zeros and bounds are PyTorch's.
"""

import itertools
import math

import numpy as np
from scipy import special

from . import bounds
from .bounds import Bounds, point

FLOAT, INTEGER, BOOL = "f", "i", "b"

_clock = itertools.count()


class RefusedError(Exception):
    """The only right result is a ValueError."""


class UndecidedError(Exception):
    """A shape hangs on rounding, or libraries disagree: any result or ValueError is right."""


class Array:
    """`sources` pairs each operand with a function from this array's gradient to its own."""

    __array_ufunc__ = None

    def __init__(self, ends, sources=(), kind=FLOAT, zeros_are_positive=False):
        self.bounds, self.kind = Bounds(*map(np.asarray, ends)), kind
        self.sources = [(x, rule) for x, rule in sources if kind == x.kind == FLOAT]
        self.zeros_are_positive, self.time = zeros_are_positive, next(_clock)
        self.shape = tuple(map(np.int64, self.bounds.low.shape))
        self.ndim, self.size = len(self.shape), np.int64(self.bounds.low.size)

    def decided(self):
        """As a NumPy array, for use as a length, a mask or a condition."""
        if not self.bounds.is_point.all():
            raise UndecidedError
        return self.bounds.low.astype({FLOAT: "float64", INTEGER: "int64", BOOL: "bool"}[self.kind])

    def __index__(self):
        return int(self.decided())

    def __bool__(self):
        return bool(self.decided())

    def __neg__(self):
        return Array(-self.bounds, [(self, lambda g: -g)], self.kind)

    def __add__(self, other):
        a, b, kind = _operands(self, other)
        result = bounds.add(a.bounds, b.bounds, kind != FLOAT)
        return _broadcast(result, [(a, lambda g: g), (b, lambda g: g)], kind)

    def __mul__(self, other):
        a, b, kind = _operands(self, other)
        ends = [bounds.absolute(a.bounds)] * 2 if a is b else [a.bounds, b.bounds]
        result = bounds.multiply(*ends, kind != FLOAT)
        return _broadcast(result, [(a, lambda g: g * b), (b, lambda g: g * a)], kind)

    def __truediv__(self, other):
        a, b, _ = _operands(self, other)
        result = bounds.divide(a.bounds, b.bounds, b.zeros_are_positive)
        return _broadcast(result, [(a, lambda g: g / b), (b, lambda g: -g * (a / b / b))])

    def __floordiv__(self, other):
        a, b, kind = _operands(self, other)
        if kind == FLOAT:
            is_odd = ~np.isfinite(a.bounds.magnitude + b.bounds.magnitude) | b.bounds.holds(0)
            return blur(floor(a / b), is_odd)
        if b.bounds.holds(0).any():
            raise UndecidedError
        return lift(a.decided() // b.decided())

    def __mod__(self, other):
        return self - detached(self // other) * other

    def __pow__(self, other):
        if isinstance(other, int) and 0 <= other <= 4:
            if other < 2:
                return self if other else tied(lift(np.ones(self.shape)), self)
            return self * self if other == 2 else self ** (other - 2) * (self * self)
        a, b, _ = _operands(self, other)
        rules = [
            (a, lambda g: switch(eq(b, 0), 0.0, g * (b * a ** (b - 1)))),
            (b, lambda g: g * switch(eq(a, 0) & (b >= 0), 0.0, y * log(a))),
        ]
        y = _broadcast(bounds.power(a.bounds, b.bounds, a.zeros_are_positive), rules)
        return y

    def __abs__(self):
        return Array(bounds.absolute(self.bounds), [(self, self._through_abs)], self.kind, True)

    def _through_abs(self, g):
        return g * detached(sign(self))

    def __sub__(self, other):
        return self + -lift(other)

    def __rsub__(self, other):
        return -self + other

    def __rtruediv__(self, other):
        return lift(other) / self

    def __rpow__(self, other):
        return lift(other) ** self

    __radd__, __rmul__ = __add__, __mul__

    def __lt__(self, other):
        return Array(bounds.less(self.bounds, lift(other).bounds), kind=BOOL)

    def __le__(self, other):
        return Array(bounds.at_most(self.bounds, lift(other).bounds), kind=BOOL)

    def __gt__(self, other):
        return lift(other) < self

    def __ge__(self, other):
        return lift(other) <= self

    def __invert__(self):
        return Array((1 - self.bounds.high, 1 - self.bounds.low), kind=BOOL)

    def __and__(self, other):
        return Array(map(np.minimum, self.bounds, other.bounds), kind=BOOL)

    def __or__(self, other):
        return ~(~self & ~other)

    def __xor__(self, other):
        return (self | other) & ~(self & other)


def lift(x):
    """An array for a number or a NumPy array. A float stands for itself and for its rounding."""
    if isinstance(x, Array):
        return x
    x = np.asarray(x)
    if x.dtype.kind != "f":
        return Array(point(x), kind=BOOL if x.dtype == bool else INTEGER, zeros_are_positive=True)
    near = x.astype(bounds.mode.limits.dtype)
    return Array(bounds.truth(np.minimum(x, near), np.maximum(x, near)), zeros_are_positive=True)


def _operands(a, b):
    a, b = lift(a), lift(b)
    return a, b, FLOAT if FLOAT in (a.kind, b.kind) else INTEGER


def _broadcast(result, sources, kind=FLOAT):
    """An elementwise result, whose gradients are summed to its operands' shapes."""

    def fitted(x, rule):
        return lambda g: rule(g) if g.shape == x.shape else _sum_to(rule(g), x.shape)

    return Array(result, [(x, fitted(x, rule)) for x, rule in sources], kind)


def _sum_to(g, shape):
    return scatter(g, point(np.broadcast_to(numbered(shape), g.shape)), shape)


def gradients(cost, wrt):
    seen, waiting = {cost.time: cost}, [cost]
    while waiting:
        new = {x.time: x for x, _ in waiting.pop().sources if x.time not in seen}
        seen |= new
        waiting += new.values()
    needed = {x.time for x in wrt}
    for time in sorted(seen):
        if any(x.time in needed for x, _ in seen[time].sources):
            needed.add(time)
    found = {cost.time: lift(1.0)}
    with bounds.computing(is_gradient=True):
        for time in sorted(needed & seen.keys(), reverse=True):
            for x, rule in seen[time].sources:
                if x.time in needed:
                    part = rule(found[time])
                    found[x.time] = found[x.time] + part if x.time in found else part
    return [found.get(x.time, lift(np.zeros(x.shape))) for x in wrt]


# Arrays with another gradient, or with less certainty.


def with_gradient(x, rule):
    return Array(x.bounds, [(x, rule)], x.kind, x.zeros_are_positive)


def detached(x):
    return Array(x.bounds, (), x.kind, x.zeros_are_positive)


def tied(y, *operands):
    """`y`, which gives its operands a gradient of 0 at least. That may meet an infinity later."""
    zeros = [(x, lambda g, x=x: lift(np.zeros(x.shape))) for x in operands]
    return Array(y.bounds, [(y, lambda g: g), *zeros], y.kind, y.zeros_are_positive)


def doubt(x, mask):
    """`x`, with a vague gradient under the mask."""
    return with_gradient(x, lambda g: blur(g, mask))


def blur(x, mask):
    """`x`, with a vague value and gradient under the mask."""
    return Array(x.bounds.vague_where(mask), [(x, lambda g: blur(g, mask))], x.kind)


def inexact(x):
    """`x`, for a result that has several formulas."""
    result = bounds.rounded(x.bounds, 4, may_overflow=np.isfinite(x.bounds.magnitude))
    return Array(result, [(x, lambda g: g)])


# Elementwise functions.


def eq(a, b):
    if a is b:
        return ~isnan(a)
    return Array(bounds.equal(lift(a).bounds, lift(b).bounds), kind=BOOL)


def isnan(x):
    return Array(bounds.truth(x.bounds.is_nan, x.bounds.is_nan | x.bounds.is_vague), kind=BOOL)


def switch(condition, a, b):
    a, b, kind = _operands(a, b)
    rules = [(a, lambda g: switch(condition, g, 0.0)), (b, lambda g: switch(condition, 0.0, g))]
    return _broadcast(bounds.choose(condition.bounds, a.bounds, b.bounds), rules, kind)


def _staircase(f):
    return lambda x: tied(Array(bounds.monotonic(f, x.bounds), kind=x.kind), x)


floor, ceil, trunc, round_to_even = map(_staircase, (np.floor, np.ceil, np.trunc, np.rint))


def sign(x):
    return blur(_staircase(np.sign)(x), x.bounds.is_nan)  # PyTorch has 0 there, and NumPy NaN


def _smooth(f, slope, domain=(-np.inf, np.inf), image=(-np.inf, np.inf), growth=0):
    """A monotonic function, with its `slope` in terms of argument and result.

    One that grows or decays as ``exp(x**growth)`` loses digits with the size of that power, and
    its zeros and infinities count as underflow and overflow, which a stable rewrite may avoid.
    """

    def decaying(values):
        return np.maximum(f(values), bounds.LEAST) if growth and image[0] == 0 else f(values)

    def function(x):
        x = lift(x)
        exact = bounds.monotonic(decaying, x.bounds, domain)
        ulps = 8 + np.fmin(x.bounds.magnitude**growth, 750) * ~exact.holds(image[1])
        result = bounds.rounded(exact, ulps, may_overflow=np.bool_(growth))
        result = result.map(lambda end: np.clip(end, *image)).vague_where(result.is_vague)
        y = Array(result, [(x, lambda g: g * slope(x, y))])
        return y

    return function


def _slope_of_log(x):
    return blur(1 / x, x.bounds.is_nan)  # log(exp(x)) may have become x, with a slope of 1


def _bell(x):
    return 2 / math.sqrt(math.pi) * exp(-(x * x))


POSITIVE, UNIT = (0, np.inf), (-1, 1)

exp = _smooth(np.exp, lambda x, y: y, image=POSITIVE, growth=1)
expm1 = _smooth(np.expm1, lambda x, y: y + 1, image=(-1, np.inf), growth=1)
log = _smooth(np.log, lambda x, y: _slope_of_log(x), POSITIVE)
log1p = _smooth(np.log1p, lambda x, y: _slope_of_log(1 + x), (-1, np.inf))
sigmoid = _smooth(special.expit, lambda x, y: y * (1 - y), image=(0, 1), growth=1)
softplus = _smooth(lambda x: np.logaddexp(x, 0), lambda x, y: sigmoid(x), image=POSITIVE, growth=1)
tanh = _smooth(np.tanh, lambda x, y: 1 - y * y, image=UNIT)
erf = _smooth(special.erf, lambda x, y: _bell(x), image=UNIT)
erfc = _smooth(special.erfc, lambda x, y: -_bell(x), image=(0, 2), growth=2)
sinh = _smooth(np.sinh, lambda x, y: cosh(x), growth=1)
arctan = _smooth(np.arctan, lambda x, y: 1 / (1 + x * x))
arcsin = _smooth(np.arcsin, lambda x, y: 1 / sqrt(1 - x * x), UNIT)
arccos = _smooth(np.arccos, lambda x, y: -1 / sqrt(1 - x * x), UNIT)
arcsinh = _smooth(np.arcsinh, lambda x, y: 1 / sqrt(1 + x * x))
arctanh = _smooth(np.arctanh, lambda x, y: 1 / (1 - x * x), UNIT)


def cosh(x):
    y = _smooth(np.cosh, None, growth=1)(abs(x))
    return Array(y.bounds, [(x, lambda g: g * sinh(x))])


def sin(x):
    return Array(bounds.wave(np.sin, x.bounds), [(x, lambda g: g * cos(x))])


def cos(x):
    return Array(bounds.wave(np.cos, x.bounds), [(x, lambda g: -g * sin(x))])


def sqrt(x):
    x = lift(x)
    exact = bounds.monotonic(np.sqrt, x.bounds, POSITIVE)
    is_exact = exact.is_point & bounds.is_short(exact.low) & (exact.low**2 == x.bounds.low)
    result = bounds.rounded(exact, 2, is_exact, may_overflow=False)
    y = Array(result, [(x, lambda g: g / y * 0.5)], FLOAT, x.zeros_are_positive)
    return y


def root(squares):
    """The square root of a sum or mean of squares: its gradient is 0 at 0."""
    y = Array(sqrt(squares).bounds, [(squares, lambda g: g * switch(eq(y, 0), 0.0, 0.5 / y))])
    return inexact(y)


# Every rearrangement is a gather from the flat array, at places that may be ranges themselves.


def numbered(shape):
    return np.arange(math.prod(shape)).reshape(shape)


def gather(x, places):
    result = x.bounds.map(lambda end: end.ravel()[places.low.astype("int64")])
    sources = [(x, lambda g: scatter(g, places, x.shape))]
    return Array(result.vague_where(~places.is_point), sources, x.kind, x.zeros_are_positive)


def scatter(x, places, shape):
    """Adds up the entries of `x` at their places in a new array."""
    first, last = (end.astype("int64").ravel() for end in places)
    size, is_open = math.prod(shape), first != last

    def summing(values):
        return np.bincount(first, values.ravel(), size).astype("float64").reshape(shape)

    edges = np.bincount(first[is_open], minlength=size + 1)
    edges -= np.bincount(last[is_open] + 1, minlength=size + 1)
    result = bounds.total(summing, x.bounds, x.kind != FLOAT)
    result = result.vague_where(edges.cumsum()[:-1].reshape(shape) > 0)
    return Array(result, [(x, lambda g: gather(g, places))], FLOAT if x.kind == FLOAT else INTEGER)


def rearranged(f, *arrays):
    """Applies a NumPy function that only moves and copies the entries of its arguments."""
    arrays = list(map(lift, arrays))
    starts = np.cumsum([0, *(x.size for x in arrays)])
    parts = [numbered(x.shape) + start for x, start in zip(arrays, starts, strict=False)]
    pool = arrays[0]
    if len(arrays) > 1:
        ends = [np.concatenate([x.bounds[end].ravel() for x in arrays]) for end in (0, 1)]
        rules = [lambda g, part=part: gather(g, point(part)) for part in parts]
        kind = FLOAT if any(x.kind == FLOAT for x in arrays) else pool.kind
        pool = Array(ends, zip(arrays, rules, strict=True), kind)
    return gather(pool, point(f(*parts)))


# These work along the last axis.


def sum_rows(x):
    return scatter(x, point(np.broadcast_to(numbered((*x.shape[:-1], 1)), x.shape)), x.shape[:-1])


def cumsum_rows(x, is_reversed=False):
    flip = np.s_[..., :: -1 if is_reversed else 1]
    result = bounds.total(lambda a: a[flip].cumsum(axis=-1)[flip], x.bounds, x.kind != FLOAT)
    kind = FLOAT if x.kind == FLOAT else INTEGER
    return Array(result, [(x, lambda g: cumsum_rows(g, not is_reversed))], kind)


def max_rows(x):
    def shared(g):
        return rearranged(lambda a: a[..., None], g) * Array(bounds.shares_of_largest(x.bounds))

    return Array(bounds.largest(x.bounds), [(x, shared)], x.kind)
