"""DeepFried2's base class, as a `toolkit.Module`."""

import copyreg
from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any, Self

import numpy as np

import toolkit.modules.module
from toolkit import tracing
from toolkit.compat.deepfried2.param import Param
from toolkit.compat.deepfried2.states import Assignments, Saved, assign, entries
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol
from toolkit.state import state_dict
from toolkit.state.members import children, named
from toolkit.state.variables import Parameter, State
from toolkit.tracing.trace import Purpose, Trace


class Module(toolkit.modules.module.Module):
    """Old layers keep symbols in attributes. Those live in `_symbols`, where no cache takes them
    for a change of the model, and each compiled call brings back the ones that it was made from."""

    __slots__ = ("_last_use", "_symbols")

    _symbols: dict[str, Any]
    _last_use: tuple[Trace | None, Any, Any] | None  # with its input and its output

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._symbols, self._last_use = {}, None
        return self

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if own := vars(cls).get("__setstate__"):

            def set_state(self: Module, state: Any) -> None:
                (Module.__setstate__ if isinstance(state, _Attributes) else own)(self, state)

            cls.__setstate__ = set_state  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in Module.__slots__ and tracing.current() and tracing.is_stash(value):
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
        if not tracing.is_inside_scan():
            for expression in tree.leaves_by_path(self.get_extra_outputs()).values():
                self._tap(trace, expression)

    def _tap(self, trace: Trace, expression: Symbol) -> None:
        trace.taps.append((expression, partial(self._deliver, self._symbols, expression)))

    def _deliver(self, symbols: dict[str, Any], expression: Any, value: np.ndarray) -> None:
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

    def _enter_mode(self, mode: bool) -> None:
        name = "training" if mode else "evaluate"
        if mode != self.training_mode and _is_users(self, name):
            getattr(self, name)()
        self.training_mode = mode

    def _own_parameters(self) -> list[Parameter]:
        inherited = {p for _, child in children(self) for _, p in named(child, Parameter)}
        own = [p for p in super().parameters() if p not in inherited]
        return sorted(own, key=lambda p: getattr(p, "number", 0))

    def parameters(self, learnable_only: bool = False) -> list[Parameter]:
        found = super().parameters()
        if any(_is_users(module, "parameters") for module in self._members().modules):
            listed = [p for _, child in children(self) for p in child.parameters()]
            found = list(dict.fromkeys(self._own_parameters() + listed))
        return [p for p in found if p.trainable or not learnable_only]

    def unique_parameters(self) -> tuple[list[Parameter], list[Any]]:
        learnable = self.parameters(learnable_only=True)
        return learnable, [p.grad for p in learnable]

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        return _in_lists(super().forward(*inputs, **keywords))

    # ---- Saving ----

    def _saved(self) -> tuple[list[Any], list[Any]]:
        """The variables or modules that old files hold for it, and those that it has besides."""
        if _is_users(self, "parameters"):
            return self.parameters(), []
        return self._own_parameters(), [child for _, child in children(self)]

    def __getstate__(self) -> Any:
        return Saved(map(_state_of, chain(*self._saved())))

    def _assignments(self, state: Any, name: str) -> Assignments:
        usual, others = self._saved()
        values, found = entries(state, name, len(usual), len(usual) + len(others)), Assignments()
        for i, (part, value) in enumerate(zip(usual + others, values, strict=False)):
            label = f"{name.partition(' (')[0]}[{i}] ({type(part).__name__})"
            if isinstance(part, State):
                found.append((f"{name}, entry {i}", part, value))
            elif _is_users(part, "__setstate__"):
                found.append((label, part, value))
            elif isinstance(part, Module):
                found += part._assignments(value, label)
            else:
                own = state_dict.saved_state(part)
                pairs = zip(own.items(), entries(value, label, len(own)), strict=True)
                found += [(f"{label}, {key}", x, array) for (key, x), array in pairs]
        return found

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


def _is_users(module: Any, method: str) -> bool:
    kind: Any = type(module)
    return _is_overridden(kind, method)


@cache
def _is_overridden(kind: type, method: str) -> bool:
    """Whether a class from outside the toolkit overrides a method."""
    owner = next(cls for cls in kind.__mro__ if method in vars(cls))
    return not owner.__module__.startswith("toolkit.")


def _state_of(part: Any) -> Any:
    if isinstance(part, State):
        return part.get_value()
    return part.__getstate__() if isinstance(part, Module) else [*part.state_dict().values()]


def _in_lists(output: Any) -> Any:
    return list(map(_in_lists, output)) if isinstance(output, list | tuple) else output
