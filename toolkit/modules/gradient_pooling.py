"""The points at which training would involve other processes. Alone, all of them are idle.

`toolkit.distributed` installs a subclass as `current`. Nothing else knows how ranks share a model.
"""

from collections.abc import Sequence
from typing import Any

from toolkit.graph.nodes import Symbol
from toolkit.modules.terms import Share
from toolkit.ops.rows import Rows
from toolkit.state.members import Holder
from toolkit.state.variables import Parameter
from toolkit.tracing.trace import Trace


class GradientPooling:
    def start(self, *objects: Any) -> None:
        """Makes the modules among `objects` equal on all ranks, ahead of their first training."""

    def note(self, trace: Trace, share: Share) -> None:
        """Has a call that accumulates gradients record which statistics it changes."""

    def weigh(self, opt: Any, cost: Symbol, batch: Any) -> Symbol:
        """For a whole step: the cost to differentiate on this rank, for `pool` to join."""
        return cost

    def align(self, trace: Trace, opt: Any, table: Parameter, rows: Rows) -> Rows:
        """For a whole step: this rank's gradient, over indices that are the same on all ranks."""
        return rows

    def pool(
        self, trace: Trace, opt: Any, share: Share, values: Sequence[Symbol]
    ) -> Sequence[Symbol]:
        """For a whole step: the weight of all ranks' rows, then their cost and their gradients."""
        return [share.weight, *values]

    def moments(self, count: Any, mean: Symbol, variance: Symbol) -> tuple[Any, Symbol, Symbol]:
        """The count, mean and biased variance of all ranks' rows, from this rank's."""
        return count, mean, variance

    def require_pooled(self, opt: Any) -> None:
        """Refuses an optimizer that would let the ranks drift apart."""

    def require_alike(self, *models: Holder) -> None:
        """Raises ValueError if the ranks' parameters differ by more than rounding."""


current = GradientPooling()
