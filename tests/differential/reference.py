"""The part of `pytensor.tensor` that the programs use, written anew on the tape's arrays.

Where PyTorch, NumPy and PyTensor's definitions disagree, as on a ramp that starts at ``inf``,
the result is left vague.
"""

import builtins
import functools
import math
import operator
import string
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from . import bounds, tape
from .bounds import point
from .tape import (
    BOOL,
    FLOAT,
    INTEGER,
    Array,
    RefusedError,
    UndecidedError,
    blur,
    detached,
    doubt,
    eq,
    exp,
    lift,
    log,
    rearranged,
    switch,
)

FUNCTIONS = {}


def function(f):
    """Offers it as ``pt.name(x, ...)`` and as ``x.name(...)``. A final underscore is dropped."""
    name = f.__name__.removesuffix("_")
    FUNCTIONS[name] = f
    setattr(Array, name, f)
    return f


def _expect(fits):
    if not fits:
        raise ValueError("the shapes do not suit the operation")


def _is_special(x):
    return ~np.isfinite(x.bounds.magnitude)


# Elementwise


@function
def astype(x, dtype):
    if dtype == "bool":
        return ~eq(x, 0)
    if dtype.startswith("float"):
        if x.kind == FLOAT and np.dtype(dtype).itemsize >= bounds.mode.limits.dtype.itemsize:
            return x
        with bounds.computing(limits=np.finfo(dtype)):
            is_exact = x.bounds.is_point & bounds.is_short(x.bounds.low)
            result = bounds.rounded(x.bounds, 1, is_exact)
        return Array(result, [(x, _through_single)])
    is_outside = ~(x.bounds.magnitude < builtins.min(np.iinfo(dtype).max, 2**53))
    return Array(tape.trunc(x).bounds.vague_where(is_outside), kind=INTEGER)


def _through_single(g):
    return astype(g, "float32")


@function
def maximum(a, b):
    return max_(rearranged(lambda *both: np.stack(np.broadcast_arrays(*both)), a, b), 0)


@function
def minimum(a, b):
    return -maximum(-lift(a), -lift(b))


@function
def clip(x, low, high):
    inside = blur(astype((x >= low) & (x <= high), "float64"), x.bounds.is_nan)
    result = minimum(maximum(x, low), high).bounds
    return Array(result, [(x, lambda g: g * inside)], x.kind)


@function
def logaddexp(a, b):
    y = logsumexp(rearranged(lambda *both: np.stack(np.broadcast_arrays(*both)), a, b), 0)
    # The two shares of an infinite gradient may be inf - inf.
    return tape.with_gradient(y, lambda g: blur(g, _is_special(g)))


# Shapes


def _moving(name):
    """NumPy's function of that name, whose further arguments may be arrays of lengths."""

    def move(x, *args, **named):
        args = [arg.decided() if isinstance(arg, Array) else arg for arg in args]
        return rearranged(lambda a: getattr(np, name)(a, *args, **named), x)

    move.__name__ = name
    return function(move)


ravel, moveaxis, broadcast_to = map(_moving, ("ravel", "moveaxis", "broadcast_to"))
swapaxes, transpose, diagonal = map(_moving, ("swapaxes", "transpose", "diagonal"))
expand_dims, squeeze = map(_moving, ("expand_dims", "squeeze"))
tile, repeat, roll, flip = map(_moving, ("tile", "repeat", "roll", "flip"))


@function
def reshape(x, shape):
    if x.size == 0 and -1 in shape:
        raise UndecidedError
    return rearranged(lambda a: a.reshape(shape), x)


@function
def flatten(x, ndim=1):
    _expect(ndim <= x.ndim)
    return reshape(x, (*x.shape[: ndim - 1], -1)) if ndim > 1 else ravel(x)


@function
def dimshuffle(x, *pattern):
    new = [place for place, axis in enumerate(pattern) if axis == "x"]
    return x.transpose([axis for axis in pattern if axis != "x"]).expand_dims(new)


@function
def concatenate(arrays, axis=0):
    return rearranged(lambda *parts: np.concatenate(parts, axis), *arrays)


@function
def stack(arrays, axis=0):
    return rearranged(lambda *parts: np.stack(parts, axis), *arrays)


@function
def split(x, lengths, n_splits, axis=0):
    ends = np.cumsum(lengths)[:-1]
    return [rearranged(lambda a, i=i: np.split(a, ends, axis)[i], x) for i in range(n_splits)]


@function
def pad(x, widths, mode="constant", constant_values=0):
    if mode == "constant":
        return rearranged(lambda a, c: np.pad(a, widths, constant_values=c), x, constant_values)
    if builtins.min(x.shape) < (2 if mode == "reflect" else 1):
        raise UndecidedError
    if mode in ("edge", "wrap", "reflect", "symmetric"):
        return rearranged(lambda a: np.pad(a, widths, mode), x)
    _expect(len(widths) == x.ndim)
    *_, (before, after) = widths  # the other modes are used on the last axis alone
    if mode == "linear_ramp":
        left = x[..., :1] * tape.inexact(lift(np.arange(before) / before))
        right = x[..., -1:] * tape.inexact(lift(np.arange(after)[::-1] / after))
        sides = [blur(side, _is_special(side)) for side in (left, right)]
    else:
        filler = {"mean": mean, "maximum": max_, "minimum": min_}[mode](x, -1, keepdims=True)
        sides = [filler.repeat(width, -1) for width in (before, after)]
    return concatenate([sides[0], x, sides[1]], -1)


def _masked(x, keep):
    return switch(lift(keep), x, 0.0)


@function
def tril(x, k=0):
    _expect(x.ndim > 0)
    return _masked(x, np.tri(*x.shape[-2:], k=k, dtype=bool))


@function
def triu(x, k=0):
    _expect(x.ndim > 0)
    return _masked(x, ~np.tri(*x.shape[-2:], k=k - 1, dtype=bool))


@function
def diag(x):
    _expect(x.ndim in (1, 2))
    return x.diagonal() if x.ndim == 2 else _masked(x, np.eye(*x.shape, dtype=bool))


@function
def diff(x, axis=-1):
    x = moveaxis(x, axis, -1)
    return moveaxis(x[..., 1:] - x[..., :-1], -1, axis)


# Indexing


def _places(x, key):
    """Where in the flat array `x[key]` reads."""
    key = key if isinstance(key, tuple) else (key,)
    key = [k if k is None or k is ... or isinstance(k, slice) else lift(k) for k in key]
    is_mask = [isinstance(k, Array) and k.kind == BOOL for k in key]
    spans = [k.ndim if mask else int(k is not None) for k, mask in zip(key, is_mask, strict=True)]
    axis, is_bad, ends = 0, False, ([], [])
    for k, mask, span in zip(key, is_mask, spans, strict=True):
        pair = [k.decided() if mask else k] * 2
        if mask and k.shape != x.shape[axis : axis + span]:
            raise RefusedError  # as by PyTorch; NumPy lets an empty mask pass
        if isinstance(k, Array) and not mask:
            length, (low, high) = x.shape[axis], k.bounds
            if (~k.bounds.is_point & ((low < 0) | (high >= length))).any():
                raise UndecidedError
            is_outside = (low < -length) | (high >= length)
            is_bad |= is_outside.any()
            pair = [np.where(is_outside, 0, end).astype("int64") for end in k.bounds]
        axis += x.ndim - builtins.sum(spans) + 1 if k is ... else span
        for end, part in zip(ends, pair, strict=True):
            end.append(part)
    if is_bad:  # if nothing is read, nothing need be checked
        is_read = x.size and tape.numbered(x.shape)[tuple(ends[0])].size
        raise RefusedError if is_read or (x.shape[:1] == (0,) == x.shape) else UndecidedError
    return bounds.truth(*(tape.numbered(x.shape)[tuple(end)] for end in ends))


def _index(x, key):
    places = _places(x, key)
    result = tape.gather(x, places)
    result.view_of = x, places
    return result


@function
def inc(view, values):
    x, places = view.view_of
    return x + tape.scatter(broadcast_to(lift(values), view.shape), places, x.shape)


@function
def set_(view, values):
    """The last of several writes to one place stays. Libraries disagree on the others' gradient."""
    x, places = view.view_of
    places = Array(places, kind=INTEGER).decided()

    def written(old, new):
        result = np.array(old)
        result.flat[places.ravel()] = new.ravel()
        return result

    is_repeated = np.bincount(places.ravel(), minlength=x.size)[places] > 1
    return rearranged(written, x, doubt(broadcast_to(lift(values), view.shape), is_repeated))


@function
def take(x, indices, axis):
    return x[(*[slice(None)] * (axis % x.ndim), indices)]


@function
def take_along_axis(x, indices, axis):
    _expect(x.ndim == indices.ndim)
    key = list(np.indices(x.shape, sparse=True))
    key[axis] = indices
    return x[tuple(key)]


@function
def nonzero(x):
    return tuple(map(lift, np.nonzero(astype(x, "bool").decided())))


# Reductions


def _reduction(f):
    """Extends a reduction of the last axis to any axes."""

    @functools.wraps(f)
    def reduce(x, axis=None, keepdims=False, **named):
        axes = np.lib.array_utils.normalize_axis_tuple(
            range(x.ndim) if axis is None else axis, x.ndim
        )
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        shape = [x.shape[axis] for axis in kept] + [math.prod(x.shape[axis] for axis in axes)]
        rows = rearranged(lambda a: a.transpose(kept + sorted(axes)).reshape(shape), x)
        result = f(rows, **named)
        return result.expand_dims(axes) if keepdims else result

    return function(reduce)


def _along(f):
    """Extends a function of the last axis to any axis, or to the flat array."""

    @functools.wraps(f)
    def apply(x, axis=-1, **named):
        if axis is None:
            return f(ravel(x), **named)
        return moveaxis(f(moveaxis(x, axis, -1), **named), -1, axis)

    return function(apply)


def _not_empty(x):
    if x.shape[-1] == 0:
        raise RefusedError if math.prod(x.shape[:-1]) else UndecidedError
    return x


@_reduction
def sum_(x):
    return tape.sum_rows(x)


@_reduction
def mean(x):
    return tape.sum_rows(x) / x.shape[-1]


@_reduction
def var(x, ddof=0):
    if x.shape[-1] <= ddof:
        raise UndecidedError
    x = doubt(x, _is_special(x).any(axis=-1, keepdims=True))
    squares = tape.sum_rows((x - mean(x, -1, keepdims=True)) ** 2)
    return tape.inexact(squares / (x.shape[-1] - ddof))


@function
def std(x, axis=None, **named):
    return tape.root(var(x, axis, **named))


@_reduction
def norm(x, ord=2):  # noqa: A002
    if ord == 2:
        return tape.root(tape.sum_rows(x**2))
    return tape.sum_rows(abs(x)) if ord == 1 else max_(abs(x), -1)


@_reduction
def max_(x):
    return tape.max_rows(_not_empty(x))


@_reduction
def min_(x):
    return -tape.max_rows(-_not_empty(x))


@_reduction
def argmax(x):
    return Array(bounds.place_of_largest(_not_empty(x).bounds), kind=INTEGER)


@_reduction
def argmin(x):
    return argmax(-x, -1)


@_reduction
def any_(x):
    return tape.sum_rows(astype(x, "bool")) > 0


@_reduction
def all_(x):
    return ~any_(eq(x, 0), -1)


def _running_products(x):
    """With a leading 1. Rows are vague if some order of their factors overflows or underflows."""
    size = bounds.absolute(x.bounds)
    least = np.where(size.high == 0, 1, np.fmin(size.low, 1)).prod(axis=-1, keepdims=True)
    most = np.where(np.isinf(size.low), 1, np.fmax(size.high, 1)).prod(axis=-1, keepdims=True)
    limits = bounds.mode.limits
    x = blur(x, (least < float(limits.tiny) * 1e6) | (most > float(limits.max) / 1e6))
    x = doubt(x, _is_special(x).any(axis=-1, keepdims=True))
    # A gradient may divide by each factor, and then a small one spoils second derivatives.
    x = tape.with_gradient(x, lambda g: doubt(g, (size.high > 0) & (size.low < 0.05)))
    products, step = concatenate([np.ones((*x.shape[:-1], 1)), x], -1), 1
    while step < products.shape[-1]:
        later = products[..., step:] * products[..., :-step]
        products, step = concatenate([products[..., :step], later], -1), 2 * step
    return products


@_reduction
def prod(x):
    return _running_products(x)[..., -1]


@_along
def cumprod(x):
    return _running_products(x)[..., 1:]


@_along
def cumsum(x):
    return tape.cumsum_rows(x)


def _shift(x):
    """Any constant keeps a softmax's value. This one keeps its exponentials in range."""
    top = x.bounds.high.max(axis=-1, keepdims=True, initial=-np.inf)
    return Array(point(np.where(np.isfinite(top), top, 0)))


@_reduction
def logsumexp(x):
    shift = _shift(x)
    result = log(tape.sum_rows(exp(x - shift))) + shift[..., 0]
    is_void = (x.bounds.high == -np.inf).all(axis=-1)
    result = switch(lift(is_void), -np.inf, result)
    y = Array(result.bounds, [(x, lambda g: g[..., None] * exp(x - y[..., None]))])
    return y


@_along
def log_softmax(x):
    shifted = x - _shift(x)
    shifted = blur(shifted, np.isinf(x.bounds.high.max(axis=-1, keepdims=True, initial=-np.inf)))
    return shifted - logsumexp(shifted, -1, keepdims=True)


@_along
def softmax(x):
    return exp(log_softmax(x))


@_along
def argsort(x, stable=True):
    return Array(bounds.order(x.bounds), kind=INTEGER)


@_along
def sort(x):
    taken = take_along_axis(x, argsort(x), -1)
    result = x.bounds.map(np.sort).vague_where(x.bounds.is_vague.any(axis=-1, keepdims=True))
    return Array(result, [(taken, lambda g: g)], x.kind)


# Products


@function
def einsum(subscripts, *operands):
    *terms, output = subscripts.replace("->", ",").split(",")
    extra = [x.ndim - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    batch = string.ascii_uppercase[: builtins.max(extra)]
    terms = [t.replace("...", batch[len(batch) - n :]) for t, n in zip(terms, extra, strict=True)]
    output, lengths = output.replace("...", batch), {}
    for x, term in zip(operands, terms, strict=True):
        for letter, length in zip(term, x.shape, strict=True):
            _expect(lengths.setdefault(letter, length) == length)
    summed = [letter for letter in lengths if letter not in output]
    letters = [*output, *summed]
    grid = np.indices([lengths[letter] for letter in letters], sparse=True)
    if len(terms) > 2 or not all(letter in term for letter in summed for term in terms):
        # Sums and products may be taken in any order, which matters far from 1.
        far = [
            (x.bounds.magnitude != 0) & ~(abs(np.log(x.bounds.magnitude)) < 25) for x in operands
        ]
        operands = [blur(x, mask) for x, mask in zip(operands, far, strict=True)]
    factors = [
        rearranged(lambda a, term=term: a[tuple(grid[letters.index(c)] for c in term)], x)
        for x, term in zip(operands, terms, strict=True)
    ]
    return sum_(functools.reduce(operator.mul, factors), tuple(range(len(output), len(letters))))


@function
def tensordot(a, b, axes):
    left, right = list("abcdef"[: a.ndim]), list("ghijkl"[: b.ndim])
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    for mine, theirs in zip(*pairs, strict=True):
        right[theirs] = left[mine]
    output = [letter for letter in left + right if (left + right).count(letter) == 1]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(output)}", a, b)


@function
def dot(a, b):
    return tensordot(a, b, ([-1], [-2 if b.ndim > 1 else 0]))


@function
def matmul(a, b):
    return dot(a, b) if 1 in (a.ndim, b.ndim) else einsum("...ij,...jk->...ik", a, b)


@function
def outer(a, b):
    return einsum("i,j->ij", ravel(a), ravel(b))


Array.__getitem__, Array.__matmul__ = _index, matmul
Array.T = property(lambda x: x.transpose())
Array.mT = property(lambda x: x.swapaxes(-1, -2))
Array.dtype = property(lambda x: bounds.mode.limits.dtype.name)


# Loops


class Until(NamedTuple):
    condition: Array


def scan(step, sequences=(), outputs_info=(None,), non_sequences=(), n_steps=None, **named):
    columns = []
    for sequence in sequences:
        x, taps = sequence.values() if isinstance(sequence, dict) else (sequence, [0])
        x = x[::-1] if named.get("go_backwards") else x
        columns += [x[tap - taps[0] : x.shape[0] + tap - taps[-1]] for tap in taps]
    n_steps = builtins.min(x.shape[0] for x in columns) if n_steps is None else n_steps
    if n_steps < 1:
        raise UndecidedError
    histories, all_taps = [], []
    for info in outputs_info:
        if isinstance(info, dict):
            histories.append([info["initial"][t] for t in range(-info["taps"][0])])
            all_taps.append(info["taps"])
        else:
            histories.append([] if info is None else [info])
            all_taps.append([] if info is None else [-1])
    starts = list(map(len, histories))
    for t in range(n_steps):
        past = [h[tap] for h, taps in zip(histories, all_taps, strict=True) for tap in taps]
        new, stop = step(*(x[t] for x in columns), *past, *non_sequences), False
        if isinstance(new, tuple) and isinstance(new[-1], Until):
            new, stop = new[0], new[-1].condition
        for history, y in zip(histories, [new] if isinstance(new, Array) else new, strict=True):
            history.append(y)
        if stop:
            break
    results = [stack(history[start:]) for history, start in zip(histories, starts, strict=True)]
    return results if len(results) > 1 else results[0]


def vectorize(f, signature):
    """For arguments that have one leading axis to map over."""
    return lambda *arrays: scan(f, arrays)


ELEMENTWISE = (
    "exp expm1 log log1p sigmoid softplus tanh erf erfc sin cos sinh cosh sqrt "
    "arctan arcsin arccos arcsinh arctanh floor ceil trunc sign eq isnan switch"
)

pt = SimpleNamespace(
    **FUNCTIONS,
    **{name: getattr(tape, name) for name in ELEMENTWISE.split()},
    special=SimpleNamespace(softmax=softmax, log_softmax=log_softmax),
    linalg=SimpleNamespace(norm=norm),
    abs=abs,
    pow=lambda x, exponent: lift(x) ** exponent,
    where=switch,
    round=tape.round_to_even,
    square=lambda x: x * x,
    reciprocal=lambda x: 1 / x,
    tan=lambda x: tape.sin(x) / tape.cos(x),
    exp2=lambda x: 2.0**x,
    log2=lambda x: log(x) / log(2.0),
    log10=lambda x: log(x) / log(10.0),
    neq=lambda a, b: ~eq(a, b),
    isinf=lambda x: eq(abs(x), np.inf),
    arange=lambda *ends: lift(np.arange(*map(operator.index, ends))),
    eye=lambda *lengths, dtype: lift(np.eye(*lengths)),
    tri=lambda *lengths, dtype: lift(np.tri(*lengths, dtype=dtype)),
    zeros=lambda shape, dtype: lift(np.zeros(shape)),
    zeros_like=lambda x: lift(np.zeros(x.shape)),
    ones_like=lambda x: lift(np.ones(x.shape)),
    vectorize=vectorize,
)

NAMES = {
    "np": np,
    "pt": pt,
    "scan": scan,
    "until": Until,
    "disconnected_grad": detached,
    "grad_scale": lambda x, factor: tape.with_gradient(x, lambda g: g * detached(lift(factor))),
    "grad_clip": lambda x, low, high: tape.with_gradient(x, lambda g: clip(g, low, high)),
    "root": tape.root,
    "tied": tape.tied,
}
