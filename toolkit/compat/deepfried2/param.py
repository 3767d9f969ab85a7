"""DeepFried2's parameter."""

from itertools import count
from typing import Any, Self

import numpy as np

from toolkit.compat.deepfried2.init import draw
from toolkit.state.variables import Parameter

_numbers = count()


class Param(Parameter):
    """A parameter that remembers how it was made. `init` is ``f(shape, fan)``, or a value."""

    def __init__(
        self,
        shape: Any,
        init: Any,
        fan: Any = None,
        name: str | None = None,
        learn: bool = True,
        decay: bool = True,
    ) -> None:
        super().__init__(draw(init, tuple(map(int, np.atleast_1d(shape))), fan), learn, name=name)
        self.init, self.fan, self.decay = init, fan, decay
        self.number = next(_numbers)  # files list a layer's parameters in the order of their making

    @property
    def param(self) -> Self:
        return self

    def reinit(self) -> None:
        self.set_value(draw(self.init, self.type.shape, self.fan))

    def zero_grad(self) -> None:
        self.grad.clear()

    def learnable(self) -> bool:
        return self.trainable

    def may_decay(self) -> bool:
        return self.trainable and self.decay
