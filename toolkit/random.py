"""Seeding, and random draws for use inside `symb_forward` and other symbolic functions.

Without a key, a draw is fresh on each call and at each use. With ``key=``, it is a pure function of
the key, and can also be made outside any symbolic function. Either is the same on every backend.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import tracing
from toolkit.func.function import Function
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, is_symbol, zeros
from toolkit.ops import checks
from toolkit.ops.random import Uniform, derived_key, derived_stream
from toolkit.support import arguments
from toolkit.tracing.stream import restart, uniform_like

__all__ = ["bernoulli", "categorical", "key", "normal", "split", "uniform"]

Shape = int | Sequence[Any] | Symbol


def seed(n: int) -> None:
    """Makes what follows repeatable, from a whole number that is not negative.

    It fixes the first weights of layers that are made from now on, dropout, shuffling, and all
    other draws that have no key or seed of their own. It does not seed NumPy.
    """
    restart(arguments.whole("seed", "n", n, least=0))


def key(seed: int) -> np.ndarray:
    """Makes a key, a source of randomness that you pass to a draw yourself.

    A key is a uint64 array of shape ``(2,)``, so compiled functions can take and return it. The
    same key always gives the same numbers. Use `split` to get new ones.
    """
    return np.random.SeedSequence(arguments.whole("key", "seed", seed, 0)).generate_state(
        2, np.uint64
    )


def _checked(key: Any) -> Any:
    if (
        getattr(key, "dtype", None) != "uint64"
        or key.ndim != 1
        or not (is_symbol(key) or len(key) == 2)
    ):
        raise TypeError(f"expected a key from tk.random.key(seed), got {key!r}")
    return (
        checks.require_length(key, 0, 2, "expected a key, got shape {0}") if is_symbol(key) else key
    )


def split(key: Any) -> tuple[Any, Any]:
    """Returns two new keys, which are independent of each other and of `key`."""
    if is_symbol(key := _checked(key)):
        return derived_stream(key, pt.constant(0)), derived_stream(key, pt.constant(1))
    return derived_key(key, 0), derived_key(key, 1)


def _draw(formula: Callable[..., Symbol], count: int, shape: Any, key: Any, *settings: Any) -> Any:
    """``formula(*units, *settings)``, for `count` arrays of uniform numbers."""
    trace = tracing.current()
    if key is not None and not trace and not tree.has_symbols(shape, key, *settings):
        return Function(lambda *given: _draw(formula, count, shape, *given), label="draw")(
            _checked(key), *settings
        )
    like = zeros(shape, trace.dtype if trace else "float32")
    units = [
        uniform_like(like) if key is None else Uniform(i)(like, _checked(key)) for i in range(count)
    ]
    return formula(*units, *settings)


def uniform(shape: Shape = (), low: Any = 0.0, high: Any = 1.0, *, key: Any = None) -> Any:
    """Draws an array of the given shape, uniformly between `low` and `high`.

    `shape` may hold symbols, or be ``x.shape``. Without a `key` it must be called inside
    `symb_forward` or another compiled function, and draws anew on every call. With one, the result
    depends only on the key.
    """
    return _draw(lambda u, low, high: low + (high - low) * u, 1, shape, key, low, high)


def box_muller(u: Symbol, v: Symbol) -> Symbol:
    """A standard Gaussian number from two uniform ones."""
    return pt.sqrt(-2 * pt.log1p(-u)) * pt.cos(np.array(2 * np.pi, v.dtype) * v)


def normal(shape: Shape = (), mean: Any = 0.0, std: Any = 1.0, *, key: Any = None) -> Any:
    """Draws an array of the given shape from a normal distribution.

    It is ``mean + std * noise``, so gradients flow to `mean` and `std`. `shape` may hold symbols,
    or be ``x.shape``. Without a `key` it must be called inside `symb_forward` or another compiled
    function, and draws anew on every call. With one, the result depends only on the key.
    """
    return _draw(lambda u, v, mean, std: mean + std * box_muller(u, v), 2, shape, key, mean, std)


def bernoulli(shape: Shape = (), p: Any = 0.5, *, key: Any = None) -> Any:
    """Draws an array of the given shape that holds 1 with probability `p`, and otherwise 0.

    It has the model's floating dtype. `shape` may hold symbols, or be ``x.shape``. Without a `key`
    it must be called inside `symb_forward` or another compiled function, and draws anew on every
    call. With one, the result depends only on the key.
    """
    if not is_symbol(p) and np.ndim(p) == 0:
        arguments.number("bernoulli", "p", p, 0, 1)
    return _draw(lambda u, p: (u < p).astype(u.dtype), 1, shape, key, p)


def categorical(logits: Any, axis: int = -1, *, key: Any = None) -> Any:
    """Draws class indices, with the probabilities ``softmax(logits)`` along `axis`.

    The result has the shape of `logits` without that axis, so ``(batch, classes)`` gives
    ``(batch,)``. Without a `key` it must be called inside `symb_forward` or another compiled
    function, and draws anew on every call. With one, the result depends only on the key.
    """

    def gumbel_max(u: Symbol, logits: Symbol) -> Symbol:
        noise = -pt.log(pt.maximum(-pt.log1p(-u), np.finfo("float32").tiny))
        return pt.argmax(logits + noise, axis=axis)

    shape = checks.lengths(logits) if is_symbol(logits) else np.shape(logits)
    return _draw(gumbel_max, 1, shape, key, logits if is_symbol(logits) else np.asarray(logits))
