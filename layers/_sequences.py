"""Checks that the layers over ``(batch, time, features)`` share."""

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, broadcast
from toolkit.ops import checks
from toolkit.tracing.operands import floating, tensor


def require_batch_first(owner: object, batch_first: bool) -> None:
    if not batch_first:
        raise ValueError(
            f"{type(owner).__name__}: sequences are always (batch, time, features); swap the "
            "first two axes of the data"
        )


def require_sequences(x: Symbol, features: int, name: str = "input") -> Symbol:
    (x,), message = floating(x), f"expected {name} of shape (batch, time, {features}), got {{0}}"
    return require_steps(checks.require_length(x, 2, features, message, x.ndim == 3))


def require_steps(x: Symbol) -> Symbol:
    return checks.require(
        x, checks.length(x, 1) > 0, "expected at least one time step, got shape {0}"
    )


def checked_lengths(x: Symbol, lengths: Symbol | None) -> Symbol:
    """Each row's number of steps, as int64; all of them if `lengths` is None."""
    batch, steps = checks.lengths(x)[:2]
    if lengths is None:
        return broadcast(pt.cast(steps, "int64"), [batch])
    lengths = tensor(lengths)
    message = "expected a length for each row of the input {1}, got shape {0}"
    lengths = checks.require(lengths, checks.equal(checks.lengths(lengths), [batch]), message, x)
    return checks.require_indices(
        lengths, steps + 1, "expected whole lengths from 0 to {1.last}, got {value}"
    )


def live_steps(x: Symbol, lengths: Symbol) -> Symbol:
    """Which of ``(batch, time)`` are no padding."""
    return pt.arange(checks.length(x, 1), dtype="int64") < lengths[:, None]
