"""What the layers over sequences share."""

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, broadcast
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.tracing.operands import floating, tensor


class OverSequences(Module):
    """It computes on ``(batch, time, features)``, whichever order the user's arrays have."""

    batch_first = True

    def _swapped(self, x: Symbol) -> Symbol:
        return x if self.batch_first else x.swapaxes(0, 1)

    def _checked(self, x: Symbol, features: int, name: str = "input") -> Symbol:
        """`x`, still in the user's order."""
        (x,), axes = floating(x), "batch, time" if self.batch_first else "time, batch"
        message = f"expected {name} of shape ({axes}, {features}), got {{0}}"
        x = checks.require_length(x, 2, features, message, x.ndim == 3)
        return require_steps(x, int(self.batch_first))

    def _shown_order(self) -> str:
        return ", batch_first=False" * (not self.batch_first)


def require_steps(x: Symbol, axis: int = 1) -> Symbol:
    message = "expected at least one time step, got shape {0}"
    return checks.require(x, checks.length(x, axis) > 0, message)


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
