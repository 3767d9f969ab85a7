"""Seeding, and random draws for use inside `symb_forward`.

Every draw is fresh on each call and at each use, and is the same on every backend.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import arguments, tracing
from toolkit.ops import internals
from toolkit.ops.checks import lengths
from toolkit.ops.graph import Symbol, is_symbol
from toolkit.ops.random import Uniform, derived_stream
from toolkit.variables import Buffer

__all__ = ["bernoulli", "categorical", "normal", "uniform"]

# The seed, and the number of calls that have drawn from it. Compiled functions count themselves.
STREAM = Buffer(np.zeros(2, "uint64"), name="random stream")

_steps: ContextVar[tuple[Symbol, ...]] = ContextVar("steps", default=())

_host = np.random.default_rng()


def _restart(entropy: int | None) -> None:
    for_weights, for_draws = np.random.SeedSequence(entropy).spawn(2)
    _host.bit_generator.state = np.random.default_rng(for_weights).bit_generator.state
    STREAM.set_value(np.array([for_draws.generate_state(1, np.uint64)[0], 0], "uint64"))


_restart(None)


def seed(n: int) -> None:
    """Fixes the initial weights of layers made from now on, and all draws in compiled functions."""
    _restart(arguments.whole("seed", "n", n, least=0))


def host_generator() -> np.random.Generator:
    """The NumPy generator for initial weights."""
    return _host


def call_generator() -> np.random.Generator:
    """The generator from which the next call's ``pt.random`` draws come."""
    return np.random.default_rng(STREAM.array)


def advanced_stream() -> Symbol:
    return STREAM + np.array([0, 1], "uint64")


def uniform_like(like: Symbol) -> Symbol:
    """Numbers in [0, 1) with the shape and dtype of a floating symbol."""
    trace = tracing.current()
    if trace is None:
        raise ValueError(
            "cannot draw random numbers outside the toolkit's own compiled calls, where they would "
            "never change; call eval() to switch dropout off"
        )
    if internals.scan_depth() > len(_steps.get()):
        raise ValueError(
            "cannot draw random numbers inside a scan, where they would repeat; use "
            "layers.Recurrent, or draw them all before it and pass them in as a sequence"
        )
    stream: Symbol = STREAM
    for step in _steps.get():
        stream = derived_stream(stream, step)
    trace.draws += 1
    return Uniform(trace.draws)(like, stream)


@contextmanager
def at_step(step: Symbol) -> Iterator[None]:
    """Inside a scan's step function, makes draws differ with the symbolic number of the step."""
    token = _steps.set((*_steps.get(), step))
    try:
        yield
    finally:
        _steps.reset(token)


def _unit(shape: Any) -> Symbol:
    trace = tracing.current()
    return uniform_like(pt.zeros(shape, trace.dtype if trace else "float32"))


def uniform(shape: Sequence[Any] | Symbol = (), low: Any = 0.0, high: Any = 1.0) -> Symbol:
    """Uniform numbers between `low` and `high`. `shape` may hold symbols, or be ``x.shape``."""
    return low + (high - low) * _unit(shape)


def normal(shape: Sequence[Any] | Symbol = (), mean: Any = 0.0, std: Any = 1.0) -> Symbol:
    """Gaussian numbers. Gradients flow to `mean` and `std`."""
    radius = pt.sqrt(-2 * pt.log1p(-_unit(shape)))
    return mean + std * radius * pt.cos(np.float64(2 * np.pi) * _unit(shape))


def bernoulli(shape: Sequence[Any] | Symbol = (), p: Any = 0.5) -> Symbol:
    """1 with probability `p` and otherwise 0, in the model's dtype."""
    if np.ndim(p) == 0 and not is_symbol(p):
        arguments.number("bernoulli", "p", p, 0, 1)
    numbers = _unit(shape)
    return (numbers < p).astype(numbers.dtype)


def categorical(logits: Any, axis: int = -1) -> Symbol:
    """Class indices, drawn with probabilities ``softmax(logits)`` along `axis`."""
    logits = pt.as_tensor_variable(logits)
    exponential = -pt.log1p(-_unit(lengths(logits)))
    noise = -pt.log(pt.maximum(exponential, np.finfo("float32").tiny))
    return pt.argmax(logits + noise, axis=axis)
