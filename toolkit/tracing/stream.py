"""The state behind draws without a key, and behind initial weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from toolkit.graph import internals
from toolkit.graph.nodes import Symbol
from toolkit.ops.random import Uniform, derived_stream
from toolkit.state.variables import Buffer
from toolkit.support import world
from toolkit.tracing.trace import current, is_inside_scan

# The seed, and the number of calls that have drawn from it. Compiled functions count themselves.
STREAM = Buffer(np.zeros(2, "uint64"), name="random stream")
# What draws come from, and the scan in which that stream differs from step to step.
_source: ContextVar[tuple[Symbol, object]] = ContextVar("source", default=(STREAM, None))
_host = np.random.default_rng()


def restart(entropy: int | None) -> None:
    for_weights, for_draws = np.random.SeedSequence(entropy).spawn(2)
    _host.bit_generator.state = np.random.default_rng(for_weights).bit_generator.state
    STREAM.set_value(np.array([for_draws.generate_state(1, np.uint64)[0], 0], "uint64"))


restart(None)


def host_generator() -> np.random.Generator:
    """The NumPy generator for initial weights."""
    return _host


def state() -> dict[str, Any]:
    return {"stream": STREAM.get_value(), "weights": _host.bit_generator.state}


def restore(saved: Mapping[str, Any]) -> None:
    STREAM.set_value(saved["stream"])
    _host.bit_generator.state = saved["weights"]


def call_generator() -> np.random.Generator:
    """The generator from which the next call's ``pt.random`` draws come."""
    return np.random.default_rng([*STREAM.get_value(), world.current.rank])


def advanced_stream() -> Symbol:
    return STREAM + np.array([0, 1], "uint64")


@contextmanager
def drawing_from(stream: Symbol) -> Iterator[None]:
    """Makes draws without a key come from another stream."""
    token = _source.set((stream, internals.current_scan()))
    try:
        yield
    finally:
        _source.reset(token)


def at_step(step: Symbol) -> Any:
    """Inside a loop's body, makes draws differ with the symbolic number of the step."""
    return drawing_from(derived_stream(_source.get()[0], step))


def uniform_like(like: Symbol) -> Symbol:
    """Numbers in [0, 1) with the shape and dtype of a floating symbol."""
    trace, (stream, scan) = current(), _source.get()
    if trace is None:
        raise ValueError(
            "cannot draw random numbers without a key outside the toolkit's own compiled calls, "
            "where they would never change; call eval() to switch dropout off"
        )
    if is_inside_scan() and internals.current_scan() is not scan:
        raise ValueError(
            "cannot draw random numbers inside a scan, where they would repeat; use "
            "layers.Recurrent, or draw them all before it and pass them in as a sequence"
        )
    trace.draws += 1
    return Uniform(trace.draws + (world.current.rank << 32))(like, stream)
