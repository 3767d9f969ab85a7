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
    """Fixes the initial weights of layers made from now on, and all draws without a key."""
    restart(arguments.whole("seed", "n", n, least=0))


def key(seed: int) -> np.ndarray:
    """An explicit source of randomness: two uint64, which can be passed in and returned."""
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
    """Two keys that are independent of each other and of `key`."""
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
    """Uniform numbers between `low` and `high`. `shape` may hold symbols, or be ``x.shape``."""
    return _draw(lambda u, low, high: low + (high - low) * u, 1, shape, key, low, high)


def box_muller(u: Symbol, v: Symbol) -> Symbol:
    """A standard Gaussian number from two uniform ones."""
    return pt.sqrt(-2 * pt.log1p(-u)) * pt.cos(np.array(2 * np.pi, v.dtype) * v)


def normal(shape: Shape = (), mean: Any = 0.0, std: Any = 1.0, *, key: Any = None) -> Any:
    """Gaussian numbers. Gradients flow to `mean` and `std`."""
    return _draw(lambda u, v, mean, std: mean + std * box_muller(u, v), 2, shape, key, mean, std)


def bernoulli(shape: Shape = (), p: Any = 0.5, *, key: Any = None) -> Any:
    """1 with probability `p` and otherwise 0, in the model's dtype."""
    if not is_symbol(p) and np.ndim(p) == 0:
        arguments.number("bernoulli", "p", p, 0, 1)
    return _draw(lambda u, p: (u < p).astype(u.dtype), 1, shape, key, p)


def categorical(logits: Any, axis: int = -1, *, key: Any = None) -> Any:
    """Class indices, drawn with probabilities ``softmax(logits)`` along `axis`."""

    def gumbel_max(u: Symbol, logits: Symbol) -> Symbol:
        noise = -pt.log(pt.maximum(-pt.log1p(-u), np.finfo("float32").tiny))
        return pt.argmax(logits + noise, axis=axis)

    shape = checks.lengths(logits) if is_symbol(logits) else np.shape(logits)
    return _draw(gumbel_max, 1, shape, key, logits if is_symbol(logits) else np.asarray(logits))
