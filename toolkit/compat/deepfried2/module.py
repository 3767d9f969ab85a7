"""DeepFried2's base class, as a `toolkit.Module`."""

import copyreg
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

import toolkit.module
from toolkit import tracing, tree
from toolkit.compat.deepfried2.param import Param
from toolkit.members import children
from toolkit.ops import internals
from toolkit.ops.graph import Symbol
from toolkit.tracing import Purpose, Trace
from toolkit.variables import Parameter, State

Assignments = list[tuple[str, State, Any]]  # a name for errors, the variable, and its new value


def entries(state: Any, count: int | None, name: str) -> list[Any]:
    """The items of a saved list, which NumPy may have turned into an array."""
    if not isinstance(state, list | tuple | np.ndarray) or getattr(state, "ndim", 1) == 0:
        raise ValueError(f"{name}: expected a list, got {type(state).__name__}")
    if count not in (None, len(state)):
        raise ValueError(f"{name}: expected {count} entries, got {len(state)}")
    return list(state)


def assign(assignments: Assignments) -> None:
    """Checks all values, and only then sets them."""
    values: dict[State, tuple[str, np.ndarray]] = {}
    for name, variable, value in assignments:
        try:
            array = variable.converted(value, name)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
        first_name, first = values.setdefault(variable, (name, array))
        if not np.array_equal(first, array, equal_nan=True):
            raise ValueError(f"{first_name} and {name} are shared here, but their values differ")
    for variable, (_, array) in values.items():
        variable.set_value(array)


class Module(toolkit.module.Module):
    """Old layers keep symbols in attributes. Those live in `_symbols`, where no cache takes them
    for a change of the model, and each compiled call brings back the ones that it was made from."""

    __slots__ = ("_last_use", "_symbols")

    _symbols: dict[str, Any]
    _last_use: tuple[Trace | None, Any, Any] | None  # with its input and its output

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._symbols, self._last_use = {}, None
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in Module.__slots__ and tracing.is_stash(value):
            vars(self).pop(name, None)
            self._symbols = self._symbols | {name: value}
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name != "_symbols" and name in self._symbols:
            return self._symbols[name]
        return super().__getattribute__(name)

    # ---- What subclasses use and write ----

    def _addparam(self, *args: Any, **kwargs: Any) -> Param:
        return Param(*args, **kwargs)

    def _addparam_optional(self, shape: Any, init: Any, *args: Any, **kwargs: Any) -> Param | None:
        return None if init is None or init is False else Param(shape, init, *args, **kwargs)

    def get_extra_updates(self) -> Iterable[tuple[Symbol, Symbol]]:
        """``(shared, new_value)`` pairs for each gradient call."""
        return []

    def get_extra_outputs(self) -> Iterable[Symbol]:
        """Expressions whose values each call leaves in their `val`."""
        return []

    def _after_forward(self, trace: Trace, inputs: Sequence[Any], output: Any) -> None:
        super()._after_forward(trace, inputs, output)
        self._last_use = trace, inputs[0] if inputs else None, output
        if trace.purpose is Purpose.GRADIENTS:
            trace.offer_updates(self, self.get_extra_updates())
        if not internals.scan_depth():
            for expression in tree.leaves_by_path(self.get_extra_outputs()).values():
                self._tap(trace, expression)

    def _tap(self, trace: Trace, expression: Symbol) -> None:
        trace.taps.append((expression, partial(self._deliver, self._symbols, expression)))

    def _deliver(self, symbols: dict[str, Any], expression: Symbol, value: np.ndarray) -> None:
        self._symbols, expression.val = symbols, value

    # ---- Modes and members ----

    @property
    def _mode(self) -> str:
        return "train" if self.training_mode else "eval"

    @_mode.setter
    def _mode(self, mode: str) -> None:
        self.training_mode = mode == "train"

    def _switch(self, is_training: bool) -> None:
        self.training_mode = is_training
        for _, child in children(self):
            if not isinstance(child, Module):
                child.train(is_training)
            elif is_training:
                child.training()
            else:
                child.evaluate()

    def training(self) -> None:
        self._switch(True)

    def evaluate(self) -> None:
        self._switch(False)

    def parameters(self, learnable_only: bool = False) -> list[Parameter]:
        return [p for p in super().parameters() if p.trainable or not learnable_only]

    def unique_parameters(self) -> tuple[list[Parameter], list[Any]]:
        learnable = self.parameters(learnable_only=True)
        return learnable, [p.grad for p in learnable]

    def forward(self, *inputs: Any, **named: Any) -> Any:
        output = super().forward(*inputs, **named)
        return list(output) if isinstance(output, tuple) else output

    # ---- Saving ----

    def __getstate__(self) -> Any:
        return [p.get_value() for p in self.parameters()]

    def _assignments(self, state: Any, name: str) -> Assignments:
        own = self.parameters()
        pairs = enumerate(zip(own, entries(state, len(own), name), strict=True))
        return [(f"{name}, entry {i}", p, value) for i, (p, value) in pairs]

    def __setstate__(self, state: Any) -> None:
        """Loads what `__getstate__` gave: all of it or, on any mismatch, nothing."""
        if isinstance(state, _Attributes):
            super().__setstate__(state)
        else:
            assign(self._assignments(state, type(self).__name__))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Copies and pickles are whole modules, although `__getstate__` gives only the weights."""
        return copyreg.__newobj__, (type(self),), _Attributes(vars(self))  # type: ignore[attr-defined]


class _Attributes(dict[str, Any]):
    pass
