"""Layers that arrange other layers, or the axes of an array."""

from collections.abc import Iterator
from itertools import count, takewhile
from math import prod
from typing import Any, Self, overload

from toolkit import arguments
from toolkit.module import Module
from toolkit.operands import tensor
from toolkit.ops import checks
from toolkit.ops.graph import Symbol


class Identity(Module):
    """Returns its input."""

    def symb_forward(self, x: Any) -> Any:
        return x


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`; by default all but the batch axis."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = arguments.integer(self, "start_dim", start_dim)
        self.end_dim = arguments.integer(self, "end_dim", end_dim)

    def symb_forward(self, x: Symbol) -> Symbol:
        x = tensor(x)
        start, end = (axis + x.ndim * (axis < 0) for axis in (self.start_dim, self.end_dim))
        message = f"expected an input with axes {self.start_dim} to {self.end_dim}, got shape {{0}}"
        shape = checks.lengths(checks.require(x, 0 <= start <= end < x.ndim, message))
        return x.reshape((*shape[:start], prod(shape[start : end + 1]), *shape[end + 1 :]))


class Sequential(Module):
    """Applies modules in turn. It can be indexed, sliced, assigned to and appended to like a list.

    Examples
    --------
    >>> from toolkit.layers import Linear, ReLU
    >>> model = Sequential(Linear(4, 8), ReLU(), Linear(8, 2))
    >>> model[1:]
    Sequential(
      (0): ReLU()
      (1): Linear(8, 2)
    )
    >>> list(model.state_dict())
    ['0.weight', '0.bias', '2.weight', '2.bias']
    """

    def __init__(self, *modules: Module) -> None:
        super().__init__()
        for position, module in enumerate(modules):
            self._put(position, module)

    def _put(self, position: int, module: Module) -> None:
        if not isinstance(module, Module):
            hint = "; write Sequential(*modules)" if isinstance(module, list | tuple) else ""
            raise TypeError(
                f"{type(self).__name__}: expected a Module at position {position}, got "
                f"{module!r}{hint}"
            )
        setattr(self, str(position), module)

    def append(self, module: Module) -> Self:
        self._put(len(self), module)
        return self

    def __iter__(self) -> Iterator[Module]:
        own = vars(self)
        return (own[name] for name in takewhile(own.__contains__, map(str, count())))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | slice) -> Module:
        if not isinstance(index, slice):
            return list(self)[index]
        part = Sequential(*list(self)[index])
        part.training_mode = self.training_mode
        return part

    def __setitem__(self, index: int, module: Module) -> None:
        self._put(range(len(self))[index], module)

    def symb_forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
