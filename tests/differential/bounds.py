"""Interval arithmetic in NumPy: for each number, the range in which a right result must lie.

A range holds the exact value of a formula, and whatever rounding makes of it, in any order of
summation and with or without denormals. So it holds the result of a stable rewrite too. It is one
point where nothing can round, as in a gather or a sum of small integers, and there ties are ties.
Both ends are NaN if the result must be NaN. From -inf to inf means *vague*: anything, NaN included.
"""

from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

LEAST = np.finfo("float64").smallest_subnormal
GRADIENT_SLACK = 4  # a derivative has many formulas, which round differently

mode = SimpleNamespace(limits=np.finfo("float64"), is_gradient=False)


@contextmanager
def computing(**settings):
    """Changes `mode` for a block."""
    before = dict(vars(mode))
    vars(mode).update(settings)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        vars(mode).update(before)


class Bounds(NamedTuple):
    low: np.ndarray
    high: np.ndarray

    @property
    def is_nan(self):
        return np.isnan(self.low)

    @property
    def is_vague(self):
        return (self.low == -np.inf) & (self.high == np.inf)

    @property
    def is_point(self):
        return (self.low == self.high) | self.is_nan

    @property
    def magnitude(self):
        return np.maximum(abs(self.low), abs(self.high))

    def holds(self, number):
        return (self.low <= number) & (number <= self.high)

    def map(self, f):
        return Bounds(f(self.low), f(self.high))

    def vague_where(self, mask):
        return Bounds(np.where(mask, -np.inf, self.low), np.where(mask, np.inf, self.high))

    def __neg__(self):
        return Bounds(-self.high, -self.low)


def point(values):
    values = np.asarray(values, "float64")
    return Bounds(values, values)


def truth(surely, possibly):
    return Bounds(np.asarray(surely, "float64"), np.asarray(possibly, "float64"))


def is_short(values):
    """Whether float32 holds them as normal numbers, so that float64 holds their products."""
    return (values.astype("float32") == values) & ((abs(values) > 1e-37) | (values == 0))


def rounded(x, ulps=1, exact=False, may_overflow=True):
    """Widens a result by its rounding error, and by what underflow and overflow can do to it."""
    eps, tiny, most = map(float, (mode.limits.eps, mode.limits.tiny, mode.limits.max))
    slack = ulps * eps * (GRADIENT_SLACK if mode.is_gradient else 1)

    def lowered(low):
        low = low * (1 - slack * np.sign(low))
        low = np.where(abs(low) < tiny, np.where(low < 0, -tiny, 0), low)
        low = np.where(low < -most, -np.inf, low)
        return np.where(may_overflow & (low > most), most, low)

    low, high = lowered(x.low), -lowered(-x.high)
    if mode.is_gradient:
        result = Bounds(low, high)
        return result.vague_where(may_overflow & (result.magnitude > most))
    return Bounds(np.where(exact, x.low, low), np.where(exact, x.high, high))


def _at_corners(f, a, b):
    """The range of a function that is monotonic in each argument."""
    corners = np.array([f(p, q) for p in a for q in b])
    result = Bounds(corners.min(axis=0), corners.max(axis=0))
    is_surely_nan = a.is_nan | b.is_nan
    if not mode.is_gradient:  # there, 0 * inf or inf - inf is an accident of the formula
        is_surely_nan = is_surely_nan | (a.is_point & b.is_point)
    return result, a.is_vague | b.is_vague | (result.is_nan & ~is_surely_nan)


def _arithmetic(f, a, b, is_exact, is_whole=False):
    result, is_vague = _at_corners(f, a, b)
    if not is_whole:
        exact = a.is_point & b.is_point & is_short(a.low) & is_short(b.low) & is_short(result.low)
        is_infinite = (a.is_point & np.isinf(a.low)) | (b.is_point & np.isinf(b.low))
        may_overflow = ~is_infinite & ((b.magnitude != 0) | (f is not _quotient))
        result = rounded(result, 1, exact & is_exact(result.low), may_overflow)
    return result.vague_where(is_vague)


def _product(p, q):
    result = p * q
    return np.where((result == 0) & (p != 0) & (q != 0), np.copysign(LEAST, result), result)


def _quotient(p, q):
    result = p / (q + 0.0)  # which is +0 for -0
    return np.where((result == 0) & (p != 0) & np.isfinite(q), np.copysign(LEAST, result), result)


def add(a, b, is_whole=False):
    return _arithmetic(
        np.add, a, b, lambda s: (s - a.low == b.low) & (s - b.low == a.low), is_whole
    )


def multiply(a, b, is_whole=False):
    result = _arithmetic(_product, a, b, lambda _: True, is_whole)
    return result.vague_where(mode.is_gradient & result.is_nan & (a.holds(0) | b.holds(0)))


def divide(a, b, zeros_are_positive=False):
    """Sums, maxima and the like may give a zero of either sign, and so an infinity of either."""
    result = _arithmetic(_quotient, a, b, lambda q: q * b.low == a.low)
    is_at_pole = b.holds(0) & ~(b.is_point & zeros_are_positive)
    is_accident = a.holds(0) & ((b.magnitude == 0) | (mode.is_gradient & b.is_nan))
    is_accident &= mode.is_gradient | ~a.is_point
    return result.vague_where(is_at_pole | is_accident)


def power(a, b, zeros_are_positive=False):
    def raised(p, q):
        result = (p + 0.0) ** q
        return np.where((result == 0) & (p > 0), LEAST, result)

    result, is_vague = _at_corners(raised, a, b)
    is_whole = b.is_point & (b.low == np.round(b.low))
    is_vague |= (a.low <= 0) & ~a.is_point & ((a.high >= 0) | ~is_whole)
    is_vague |= (a.low <= 0) & ~b.is_point & (b.holds(0) | (a.low < 0))
    is_vague |= (a.is_nan & b.holds(0) & ~b.is_point) | (b.is_nan & a.holds(1) & ~a.is_point)
    is_vague |= (a.low == -np.inf) | (a.holds(0) & (b.low < 0) & (not zeros_are_positive))
    ulps = 8 + np.minimum(np.nan_to_num(abs(np.log(result.magnitude))), 750)
    return rounded(result, ulps, may_overflow=a.magnitude != 0).vague_where(is_vague)


def absolute(x):
    least = np.where(x.holds(0), 0, np.minimum(abs(x.low), abs(x.high)))
    return Bounds(least, x.magnitude).vague_where(x.is_vague)


def monotonic(f, x, domain=(-np.inf, np.inf)):
    """The exact range of a rising or falling function."""
    ends = f(x.low), f(x.high)
    result = Bounds(np.minimum(*ends), np.maximum(*ends))
    is_outside = x.is_nan | (x.high < domain[0]) | (x.low > domain[1])
    return result.vague_where(x.is_vague | (result.is_nan & ~is_outside))


def wave(f, x):
    """The range of a sine or a cosine, whose slope is at most 1."""
    width = np.where(x.is_point, 0, x.high - x.low)
    result = rounded(Bounds(f(x.low) - width, f(x.low) + width), 8)
    return result.vague_where(~np.isfinite(width))


def total(summing, x, is_whole=False):
    """The range of `summing`, which adds up some of an array's entries for each of its results."""

    def count(mask):
        return summing(np.asarray(mask, "float64"))

    result, is_vague = x.map(summing), count(x.is_vague) > 0
    is_vague |= np.isnan(result.low) != np.isnan(result.high)
    if mode.is_gradient:
        is_vague |= result.is_nan & (count(x.is_nan) == 0)
    if is_whole:
        return result.vague_where(is_vague)
    finite = x.map(lambda end: np.where(np.isfinite(end), end, 0))
    size, terms = summing(finite.magnitude), count(x.magnitude != 0)
    is_on_grid = (count(~x.is_point | (finite.low % 2**-6 != 0)) == 0) & (size < 2**17)
    error = (size * float(mode.limits.eps) + float(mode.limits.tiny)) * terms
    error *= GRADIENT_SLACK if mode.is_gradient else ~is_on_grid
    error = np.where(terms > 1, error, 0)
    low, high = result.low - error, result.high + error
    low = np.where(count(x.low < 0) == 0, np.maximum(low, 0), low)
    high = np.where(count(x.high > 0) == 0, np.minimum(high, 0), high)
    is_vague |= (terms > 1) & (size > float(mode.limits.max) / 2)
    return Bounds(low, high).vague_where(is_vague)


def less(a, b):
    return truth(a.high < b.low, a.low < b.high)


def at_most(a, b):
    return truth((a.high <= b.low) & ~a.is_vague & ~b.is_vague, a.low <= b.high)


def equal(a, b):
    possibly = (a.low <= b.high) & (b.low <= a.high)
    return truth(possibly & a.is_point & b.is_point, possibly)


def choose(condition, a, b):
    either = Bounds(np.fmin(a.low, b.low), np.fmax(a.high, b.high))
    ends = zip(a, b, either.vague_where(a.is_nan != b.is_nan), strict=True)
    return Bounds(
        *(np.where(condition.is_point, np.where(condition.low, p, q), r) for p, q, r in ends)
    )


# The rest works along the last axis.


def largest(x):
    return x.map(lambda end: end.max(axis=-1)).vague_where(x.is_vague.any(axis=-1))


def shares_of_largest(x):
    """The part of a maximum's gradient that each entry gets."""
    may_win = x.high >= x.low.max(axis=-1, keepdims=True)
    rivals = may_win.sum(axis=-1, keepdims=True)
    is_decided = (rivals == 1) | (x.is_point | ~may_win).all(axis=-1, keepdims=True)
    shares = may_win / rivals
    result = Bounds(np.where(is_decided, shares, 0), np.where(is_decided, shares, may_win))
    return result.vague_where((x.is_nan | x.is_vague).any(axis=-1, keepdims=True))


def place_of_largest(x):
    """The first of equal entries wins, and NaN is the largest."""
    is_decided = shares_of_largest(x).is_point.all(axis=-1) | x.is_nan.any(axis=-1)
    return _places(x.low.argmax(axis=-1), is_decided & ~x.is_vague.any(axis=-1), x)


def order(x):
    """The places that sort an array: stably, with NaN last."""
    places = np.argsort(x.low, axis=-1, kind="stable")
    ranked = x.map(lambda end: np.take_along_axis(end, places, axis=-1))
    is_range = ~ranked.is_point
    reach = np.fmax.accumulate(np.where(is_range, ranked.high, np.nan), axis=-1)
    overlaps = reach[..., :-1] >= ranked.low[..., 1:]
    overlaps |= is_range[..., 1:] & (ranked.low[..., :-1] == ranked.low[..., 1:])
    is_open = np.zeros(places.shape, bool) | x.is_vague.any(axis=-1, keepdims=True)
    is_open[..., 1:] |= overlaps
    is_open[..., :-1] |= overlaps
    return _places(places, ~is_open, x)


def _places(places, is_decided, x):
    last = x.low.shape[-1] - 1
    return truth(np.where(is_decided, places, 0), np.where(is_decided, places, last))
