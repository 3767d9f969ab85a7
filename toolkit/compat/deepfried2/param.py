"""DeepFried2's parameter."""

from collections.abc import Sequence
from itertools import count
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from toolkit.compat.deepfried2.init import array, draw
from toolkit.kernels.build import REAL_DTYPES
from toolkit.state.variables import Parameter, State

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
        dtype: DTypeLike = "float32",
        *,
        broadcastable: Sequence[bool] | None = None,
        borrow: bool = False,
        strict: bool = False,
        allow_downcast: bool | None = None,
    ) -> None:
        """The last four are Theano's. Axes of length 1 broadcast, whatever they say."""
        shape = tuple(map(int, np.atleast_1d(shape)))
        if init is None or init is False:
            raise TypeError(f"{name or 'Param'}: expected an initialiser or a value, got {init}")
        if broadcastable is not None and (
            len(broadcastable) != len(shape)
            or any(flag and n != 1 for flag, n in zip(broadcastable, shape, strict=True))
        ):
            raise ValueError(f"broadcastable={broadcastable} does not fit the shape {shape}")
        if learn and np.dtype(dtype).name not in REAL_DTYPES:
            raise TypeError(f"expected float32 or float64 to learn, got {np.dtype(dtype)}")
        self.init, self.fan, self.decay = init if callable(init) else array(init), fan, decay
        super().__init__(value := draw(init, shape, fan), learn, name=name)
        if np.dtype(dtype) != self.dtype:
            self.switch_dtype(np.dtype(dtype).name)
            self.write(value)
            self.follows_model = False
        self.number = next(_numbers)  # files list a layer's parameters in the order of their making

    get_value = State.get_value  # with no warning, since Theano code reads shapes by it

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
