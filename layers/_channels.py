"""The option of layers whose input need not have its channels second."""

from collections.abc import Callable

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.support import arguments
from toolkit.tracing.operands import tensor


class OverChannels(Module):
    """Moving an axis copies nothing, so other orders cost no more than the usual one."""

    channel_axis = 1

    def _set_channel_axis(self, axis: int, rank: int | None = None) -> None:
        self.channel_axis = arguments.integer(self, "channel_axis", axis)
        if not axis or (rank and abs(axis) >= rank):
            raise ValueError(
                f"{type(self).__name__}: expected channel_axis to be one of the axes after the "
                f"batch's, got {axis}"
            )

    def _channels_second(
        self,
        function: Callable[[Symbol], Symbol],
        x: Symbol,
        rank: int | None = None,
        channels: int | None = None,
    ) -> Symbol:
        """Applies a function of ``(batch, channels, ...)``, and gives the axes their order back."""
        if (axis := self.channel_axis) == 1:
            return function(x)
        x = tensor(x)
        message = (
            f"expected a batch{f' of rank {rank}' if rank else ''} with "
            f"{channels or 'its'} channels on axis {axis}, got shape {{0}}"
        )
        checks.require(x, abs(axis) < x.ndim == (rank or x.ndim), message)
        x = checks.require_length(x, axis, channels, message) if channels else x
        y = function(pt.moveaxis(x, axis, 1))
        return pt.moveaxis(y, 1, axis) if y.ndim == x.ndim else y

    def _shown_axis(self) -> str:
        return f", channel_axis={self.channel_axis}" * (self.channel_axis != 1)
