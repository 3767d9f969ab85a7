"""DeepFried2's base class, as a `toolkit.Module`."""

import copyreg
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial, wraps
from itertools import chain
from typing import Any, Self
from weakref import WeakSet

import numpy as np

import toolkit.modules.module
from toolkit import tracing
from toolkit.compat.deepfried2 import flipping
from toolkit.compat.deepfried2.param import Param
from toolkit.compat.deepfried2.spellings import also_takes
from toolkit.compat.deepfried2.states import Assignments, Saved, assign, entries
from toolkit.compat.deepfried2.utils import flatten
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol
from toolkit.state import state_dict
from toolkit.state.members import children, named
from toolkit.state.variables import Parameter, State
from toolkit.tracing.trace import Purpose, Trace

Updates = Iterable[tuple[Symbol, Symbol]]

_FORMAT = 2  # of pickles. The first had no number.

# The traces of `Module.forward`, which applies extra updates. The toolkit's own calls do not.
_forward_traces: WeakSet[Trace] = WeakSet()


class Module(toolkit.modules.module.Module):
    """Old layers keep symbols in attributes. Those live in `_symbols`, where no cache takes them
    for a change of the model, and each compiled call brings back the ones that it was made from."""

    __slots__ = ("_last_use", "_made", "_ordered", "_symbols")

    _symbols: dict[str, Any]
    _last_use: tuple[Trace | None, Any, Any] | None  # with its input and its output
    _made: list[Param]  # by `_addparam`
    _ordered: tuple[Any, list[Parameter]]  # the members, and the parameters found among them

    # Whether it comes from a pickle of the first format, and so keeps the shapes that it gave then.
    _keeps_old_geometry = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._symbols, self._last_use, self._ordered = {}, None, (None, [])
        self._made = []
        return self

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls) and not cls.__module__.startswith("toolkit."):
            cls.__init__ = _holding_parameters(cls.__init__)  # type: ignore[method-assign]
        if own := vars(cls).get("__setstate__"):

            def set_state(self: Module, state: Any) -> None:
                if isinstance(state, _Attributes):
                    Module.__setstate__(self, state)
                    return
                with flipping.loading(self):
                    own(self, state)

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
        self._made.append(param := Param(*args, **kwargs))
        return param

    def _addparam_optional(self, shape: Any, init: Any, *args: Any, **kwargs: Any) -> Param | None:
        is_absent = init is None or init is False
        return None if is_absent else self._addparam(shape, init, *args, **kwargs)

    def get_extra_updates(self) -> Updates:
        """``(shared, new_value)`` pairs for `forward`, and for gradient and statistics calls."""
        return []

    def get_extra_outputs(self) -> Iterable[Symbol]:
        """Expressions whose values each call leaves in their `val`."""
        return []

    @property
    def _last_symb_inp(self) -> dict[str, Any]:
        return self._symbols.get("_inputs_by_mode", {})

    @property
    def _last_symb_out(self) -> dict[str, Any]:
        return self._symbols.get("_outputs_by_mode", {})

    def _symbolic(self, *inputs: Any, **named: Any) -> Any:
        output = super()._symbolic(*inputs, **named)
        if not tracing.current():
            self._note_use(None, inputs, output)
        return output

    def _note_use(self, trace: Trace | None, inputs: Sequence[Any], output: Any) -> None:
        self._last_use = trace, (first := inputs[0] if inputs else None), output
        self._symbols = self._symbols | {
            "_inputs_by_mode": self._last_symb_inp | {self._mode: first},
            "_outputs_by_mode": self._last_symb_out | {self._mode: output},
        }

    def _after_forward(self, trace: Trace, inputs: Sequence[Any], output: Any) -> None:
        is_repeated = self._last_use is not None and self._last_use[0] is trace
        self._note_use(trace, inputs, output)
        is_outside_scan = not tracing.is_inside_scan()
        is_collecting = trace.purpose is Purpose.STATISTICS
        if is_collecting and self.training_mode:
            self._offer(trace, self.get_stat_updates(), is_repeated)
        if trace.purpose is Purpose.GRADIENTS or (
            is_outside_scan and (is_collecting or trace in _forward_traces)
        ):
            self._offer(trace, self.get_extra_updates(), is_repeated)
        if is_outside_scan:
            for expression in tree.leaves_by_path(self.get_extra_outputs()).values():
                self._tap(trace, expression)

    def _offer(self, trace: Trace, updates: Any, is_repeated: bool) -> None:
        """Of a module that is used several times, the updates after the last use count."""
        if not is_repeated:
            trace.offer_updates(self, updates)
            return
        for variable, value in dict(updates or ()).items():
            trace.update(variable, value)

    def _tap(self, trace: Trace, expression: Symbol) -> None:
        trace.taps.append((expression, partial(self._deliver, self._symbols, expression)))

    def _deliver(self, symbols: dict[str, Any], expression: Any, value: np.ndarray) -> None:
        by_mode = {  # what calls in the other mode left stays
            name: self._symbols.get(name, {}) | {self._mode: symbols[name][self._mode]}
            for name in ("_inputs_by_mode", "_outputs_by_mode")
            if self._mode in symbols.get(name, ())
        }
        self._symbols, expression.val = symbols | by_mode, value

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

    def _derived_parameters(self) -> list[Any]:
        """Those that follow from others, and that only `parameters` lists."""
        return []

    @property
    def _params(self) -> list[Parameter]:
        return self._own_parameters() + self._derived_parameters()

    def parameters(self, learnable_only: bool = False) -> list[Parameter]:
        """Its own in the order of their making, and then its children's."""
        members, (known, found) = self._members(), self._ordered
        if members is not known:
            listed = [p for _, child in children(self) for p in child.parameters()]
            found = list(dict.fromkeys(self._params + listed))
            if not any(_is_users(module, "parameters") for module in members.modules):
                self._ordered = members, found
        return [p for p in found if p.trainable or not learnable_only]

    def unique_parameters(self) -> tuple[list[Parameter], list[Any]]:
        learnable = self.parameters(learnable_only=True)
        return learnable, [p.grad for p in learnable]

    # ---- Compiled calls ----

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        """The output, or a flat list of several. It applies `get_extra_updates`."""
        if not inputs and keywords.keys() == {"data"}:
            inputs = (keywords.pop("data"),)
        output = super().forward(*inputs, **keywords)
        if self._keeps_old_geometry or not isinstance(output, list | tuple):
            return _in_lists(output)
        outputs = flatten(output)
        return outputs[0] if len(outputs) == 1 else outputs

    def _build_forward(self, trace: Trace, *values: Any, names: tuple[str, ...] = ()) -> Any:
        _forward_traces.add(trace)
        return super()._build_forward(trace, *values, names=names)

    accumulate_gradients = also_takes(crit="loss")(
        toolkit.modules.module.Module.accumulate_gradients
    )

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
        made = [p for p in usual if not isinstance(p, Param) or any(p is q for q in self._made)]
        stored = [part for part in usual if not getattr(part, "is_derived", False)]
        # The real package left out parameters taken from another module, and we once Winf and binf.
        count = len(entries(state, name))
        if count < len(usual):
            usual = next(
                (parts for parts in (stored, made) if parts and len(parts) == count), usual
            )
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
            if vars(self).pop("_format", None) is None:
                self._upgrade()
        else:
            with flipping.loading(self):
                assign(self._assignments(state, type(self).__name__))

    def _upgrade(self) -> None:
        """Completes the attributes from a pickle of the first format."""
        self._keeps_old_geometry = True

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Copies and pickles are whole modules, although `__getstate__` gives only the weights."""
        state = _Attributes(vars(self), _format=_FORMAT)
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]


class _Attributes(dict[str, Any]):
    pass


def _holding_parameters(init: Callable[..., None]) -> Any:
    """Makes a constructor keep, in an attribute, each parameter that it made and put in none."""

    @wraps(init)
    def wrapper(self: Module, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        vars(self).pop("_unnamed_params", None)
        held = {p for _, p in named(self, Parameter)} if self._made else set()
        if loose := [p for p in self._made if p not in held]:
            self._unnamed_params = loose

    return wrapper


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
