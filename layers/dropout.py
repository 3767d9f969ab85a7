"""Dropout."""

import numpy as np

from toolkit import arguments, random, tracing
from toolkit.module import Module
from toolkit.operands import floating
from toolkit.ops.graph import Symbol


class Dropout(Module):
    """In train mode, zeroes each element with probability `p` and divides the rest by ``1 - p``.

    It is the identity in eval mode and during `Module.accumulate_statistics`.
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = arguments.number(self, "p", p, 0, 1)

    def symb_forward(self, x: Symbol) -> Symbol:
        p = arguments.number(self, "p", self.p, 0, 1)
        if not p or not self.training_mode or tracing.purpose() is tracing.Purpose.STATISTICS:
            return x
        (x,) = floating(x)
        is_kept = random.uniform_like(x) >= np.array(p, x.dtype)
        return x * (is_kept * np.array(1 / (1 - p) if p < 1 else 0, x.dtype))

    def extra_repr(self) -> str:
        return f"p={self.p}"
