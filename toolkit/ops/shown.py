"""The op that keeps a value for `tk.debug.print` in a loop's body, although nothing reads it."""

from dataclasses import dataclass
from typing import Any

from pytensor.gradient import DisconnectedType

from toolkit.graph.nodes import Symbol
from toolkit.ops.gradient_edits import GradientEdit


@dataclass(frozen=True)
class Shown(GradientEdit):
    """Passes on its first input. The second is what the trace's print of this `number` shows."""

    number: int

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Symbol]:
        return [cotangents[0], DisconnectedType()()]
