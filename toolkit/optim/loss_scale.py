"""Loss scales."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.state.variables import Buffer
from toolkit.support import arguments
from toolkit.tracing.trace import Trace

SMALLEST, LARGEST = 2.0**-126, 2.0**126  # float32 holds these and their inverses


class LossScale:
    """A scale that stays as it is."""

    def __init__(self, scale: float) -> None:
        self.symbol = Buffer(self.checked(scale), dtype="float64")

    @staticmethod
    def checked(scale: Any) -> float:
        return arguments.number("TrainStep", "loss_scale", scale, SMALLEST, LARGEST)

    def state(self) -> dict[str, Buffer]:
        return {"scale": self.symbol}

    def state_dict(self) -> dict[str, np.ndarray]:
        """Returns copies of the scale and its counter, for a checkpoint."""
        return {name: buffer.get_value() for name, buffer in self.state().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores what `state_dict` returned."""
        own = self.state()
        if wrong := own.keys() ^ state.keys():
            raise ValueError(f"the loss scale is of another kind: {', '.join(wrong)} differs")
        for name, value in {k: x.converted(state[k], k) for k, x in own.items()}.items():
            own[name].set_value(value)

    def trace_update(self, trace: Trace, is_finite: Symbol) -> None:
        pass


class DynamicLossScale(LossScale):
    """A loss scale for `TrainStep` that seeks the largest value at which nothing overflows.

    It starts at `initial`. Each overflow of the gradients divides it by `factor`, though not to
    below 1. After `window` steps in a row without one, it is multiplied by `factor`.
    """

    def __init__(self, initial: float = 2.0**16, factor: float = 2.0, window: int = 2000) -> None:
        super().__init__(arguments.number(self, "initial", initial, 1, LARGEST))
        self._factor = arguments.number(self, "factor", factor, 1)
        self._window = arguments.whole(self, "window", window)
        self._streak = Buffer(0)

    def state(self) -> dict[str, Buffer]:
        return super().state() | {"streak": self._streak}

    def trace_update(self, trace: Trace, is_finite: Symbol) -> None:
        scale, streak = self.symbol, self._streak + 1
        is_due, larger = streak >= self._window, scale * self._factor
        grown = pt.switch(is_due & (larger <= LARGEST), larger, scale)
        trace.update(scale, pt.switch(is_finite, grown, pt.maximum(scale / self._factor, 1)))
        trace.update(self._streak, pt.switch(is_finite & ~is_due, streak, 0))
