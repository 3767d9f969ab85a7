"""What a gradient transform is, and how transforms are chained."""

import math
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from toolkit import arguments, tracing
from toolkit.ops.graph import Symbol
from toolkit.variables import Buffer

# Symbols, or in `init` arrays, by parameter name.
Tree = Mapping[str, Any]


@runtime_checkable
class Transform(Protocol):
    """Turns gradients into other gradients, or in the end into the step that is added."""

    def init(self, params: Tree) -> Any:
        """The first state: any nest of arrays. Entries under a parameter's name follow it."""

    def update(self, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        """The transformed gradients and the next state, built from symbols."""


class Setting:
    """A hyperparameter: a number or tuple that can change without a compile."""

    def __init__(
        self,
        owner: str,
        name: str,
        value: Any,
        least: float = 0,
        below: float = math.inf,
        count: int | None = None,
    ) -> None:
        self._owner, self.name, self._least, self._below = owner, name, least, below
        self.symbol = Buffer(np.zeros(() if count is None else count), dtype="float64", name=name)
        self.set(value)

    def get(self) -> Any:
        value = self.symbol.array.tolist()
        return tuple(value) if isinstance(value, list) else value

    def set(self, value: Any) -> None:
        array = self.symbol.array
        if array.ndim and np.shape(value) != array.shape:
            raise ValueError(
                f"{self._owner}: expected {array.size} numbers for {self.name}, got {value!r}"
            )
        numbers = [
            arguments.number(self._owner, self.name, x, self._least)
            for x in (value if array.ndim else [value])
        ]
        if max(numbers) >= self._below:
            raise ValueError(
                f"{self._owner}: expected {self.name} below {self._below}, got {value}"
            )
        array[...] = np.reshape(numbers, array.shape)

    def like(self, x: Symbol) -> Symbol:
        """The value, in the dtype of `x`."""
        return self.symbol.astype(x.dtype)


class PerParameter:
    """A transform that treats each parameter by itself."""

    def __init__(self, *settings: Setting) -> None:
        self.settings = {setting.name: setting for setting in settings}

    def init_one(self, param: np.ndarray) -> Any:
        return None

    def update_one(self, grad: Symbol, state: Any, param: Symbol) -> tuple[Symbol, Any]:
        raise NotImplementedError

    def init(self, params: Tree) -> Tree:
        return {name: self.init_one(param) for name, param in params.items()}

    def update(self, grads: Tree, state: Tree, params: Tree) -> tuple[Tree, Tree]:
        results = {
            name: self.update_one(grad, state[name], params[name]) for name, grad in grads.items()
        }
        return {name: r[0] for name, r in results.items()}, {
            name: r[1] for name, r in results.items()
        }


class Chain:
    """Transforms applied in turn. Where two have a setting of one name, the later one's shows."""

    def __init__(self, *transforms: Transform) -> None:
        for transform in transforms:
            if isinstance(transform, type) or not isinstance(transform, Transform):
                raise TypeError(
                    f"expected a transform, with init and update methods, got {transform!r}"
                )
        self._transforms = transforms
        self.settings = {
            name: s for t in transforms for name, s in getattr(t, "settings", {}).items()
        }

    def init(self, params: Tree) -> list[Any]:
        return [transform.init(params) for transform in self._transforms]

    def update(self, grads: Tree, state: list[Any], params: Tree) -> tuple[Tree, list[Any]]:
        states = []
        for transform, own in zip(self._transforms, state, strict=True):
            if trace := tracing.current():
                trace.watch(transform)
            result = transform.update(grads, own, params)
            if not (
                isinstance(result, tuple)
                and len(result) == 2
                and isinstance(result[0], Mapping)
                and result[0].keys() == grads.keys()
            ):
                raise TypeError(
                    f"{type(transform).__name__}.update must return (updates, state), with "
                    "updates keyed like grads"
                )
            grads = result[0]
            states.append(result[1])
        return grads, states
