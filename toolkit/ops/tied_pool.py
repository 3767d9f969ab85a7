"""Max pooling with Theano's gradient, which goes to every element that equals the maximum."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from toolkit.graph.nodes import Symbol
from toolkit.kernels.array import Array
from toolkit.kernels.plan import Plan
from toolkit.ops.pool import MaxPool


@dataclass(frozen=True)
class TiedMaxPool(MaxPool):
    """Each of a window's equal maxima gets the whole gradient."""

    has_one_winner = False

    def definition(self, x: Symbol) -> list[Symbol]:
        best, winner = super().definition(disconnected_grad(x))
        patches = self.window.patches(x, -np.inf)
        fixed = disconnected_grad(patches)
        is_tied = pt.eq(fixed, fixed.max(axis=1, keepdims=True)) & ~pt.isinf(fixed)
        nothing = pt.switch(is_tied, patches - fixed, 0).sum(axis=1)  # but it has the gradient
        return [best + self.window.unflatten(nothing, x), winner]

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        (x,) = inputs
        return self.call(plan, "tied_pool_gradient", x, [(x.shape, x.dtype)], dout, outputs[0], x)
