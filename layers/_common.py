"""What several families of layers share."""

from collections.abc import Sequence
from math import prod, sqrt
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from toolkit import init, tracing
from toolkit.functional._checks import Sizes as Sizes
from toolkit.graph.nodes import Symbol
from toolkit.graph.tree import to_array
from toolkit.modules.module import Module
from toolkit.state.variables import Buffer, Parameter

# An initialiser, a number or an array; None for the layer's default.
Init: TypeAlias = init.Initializer | ArrayLike | None


def initial_value(
    owner: object, shape: Sequence[int], chosen: Any, default: Init = None
) -> np.ndarray:
    shape, chosen, name = tuple(shape), default if chosen is None else chosen, type(owner).__name__
    if any(chosen is getattr(init, factory) for factory in init.__all__):
        raise TypeError(
            f"{name}: init.{chosen.__name__} makes an initialiser; write init.{chosen.__name__}()"
        )
    try:
        value = to_array(chosen(shape) if callable(chosen) else chosen)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: cannot initialise shape {shape}: {error}") from error
    if value.shape not in ((), shape):
        raise ValueError(f"{name}: expected an initial value of shape {shape}, got {value.shape}")
    return np.broadcast_to(value, shape)


def within(fan: int) -> init.Initializer:
    """PyTorch's usual default."""
    return init.uniform(-1 / sqrt(fan), 1 / sqrt(fan))


def weight_and_bias(
    owner: object, shape: Sequence[int], biases: int | None, weight_init: Init, bias_init: Init
) -> tuple[Parameter, Parameter | None]:
    """An ``(out, in, ...)`` weight, and a bias of so many elements."""
    default = within(prod(shape[1:]))
    weight = Parameter(initial_value(owner, shape, weight_init, default))
    return weight, Parameter(
        initial_value(owner, (biases,), bias_init, default)
    ) if biases else None


def batch_counter() -> Buffer:
    """PyTorch's `num_batches_tracked`, which older weights lack."""
    counter = Buffer(np.int64(0))
    counter.may_be_missing = True
    return counter


def require_module(owner: object, role: str, module: Any) -> Module:
    if not isinstance(module, Module):
        hint = "; wrap a function in Lambda" * (callable(module) and not isinstance(module, type))
        if isinstance(module, list | tuple):
            hint = f"; write {type(owner).__name__}(*modules)"
        raise TypeError(f"{type(owner).__name__}: expected a Module {role}, got {module!r}{hint}")
    return module


class AcceptsInplace(Module):
    """A layer that takes PyTorch's `inplace`. Its input never changes, so use its result."""

    inplace = False

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = bool(inplace)

    def _result(self, x: Symbol, y: Symbol) -> Symbol:
        return tracing.note_in_place(self.inplace, x, y)
