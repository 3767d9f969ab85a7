"""Layers that arrange other layers."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.layers._common import require_module
from toolkit.layers.containers import _Numbered
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.state.members import walk
from toolkit.support import arguments
from toolkit.tracing import wrapping
from toolkit.tracing.operands import tensor


class Identity(Module):
    """Returns its input unchanged, whatever its shape. It can stand in for a removed layer."""

    def symb_forward(self, x: Any) -> Any:
        return x


class Lambda(Module):
    """Makes a layer of a function of symbols, as in ``Lambda(lambda x: x.mean(axis=1))``.

    The layer has the function's inputs and outputs. Parameters that the function takes from its
    surroundings are neither trained nor saved with it; for those, write a `Module`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        if not callable(function):
            raise TypeError(f"{type(self).__name__}: expected a function, got {function!r}")
        self.function = function

    def symb_forward(self, *inputs: Any, **named: Any) -> Any:
        inputs, named = wrapping.spreader(self.function, skip=0)(inputs, named)
        return self.function(*inputs, **named)

    def extra_repr(self) -> str:
        return str(getattr(self.function, "__name__", ""))


class Sequential(_Numbered):
    """Applies modules in turn, each to the output of the one before.

    It can be indexed, sliced, assigned to and appended to like a list. In a state dict the modules
    are named "0", "1" and so on or, if they are given as one dict, by its keys.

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
    >>> Sequential({"hidden": Linear(4, 8), "relu": ReLU()}).hidden
    Linear(4, 8)
    """

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        if len(modules) == 1 and isinstance(named := modules[0], Mapping):
            super().__init__()
            self._fill(list(named.values()), list(named))
        else:
            super().__init__(*modules)

    def _part(self, modules: list[Module]) -> _Numbered:
        return Sequential(*modules)

    def symb_forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x


class Parallel(_Numbered):
    """Applies several modules side by side, and returns a tuple of their outputs.

    If the input is a tuple or list, module i gets item i. Otherwise all get the same input. In a
    state dict the modules are named "0", "1" and so on.
    """

    def _part(self, modules: list[Module]) -> _Numbered:
        return Parallel(*modules)

    def symb_forward(self, x: Any) -> Any:
        inputs = x if isinstance(x, tuple | list) else [x] * len(self)
        if len(inputs) != len(self):
            raise ValueError(
                f"expected one input, or one for each of {len(self)} modules, got {len(inputs)}"
            )
        return tuple(module(item) for module, item in zip(self, inputs, strict=True))


class Concat(Parallel):
    """Applies several modules side by side, and joins their outputs along `axis`.

    The modules get their inputs as in `Parallel`. Their outputs must have equal shapes on all other
    axes. With no modules, it joins the arrays of the tuple that it is given.

    Examples
    --------
    >>> from toolkit.layers import ReLU
    >>> Concat(Identity(), ReLU()).forward([[-1.0, 2.0]])
    array([[-1.,  2.,  0.,  2.]], dtype=float32)
    """

    def __init__(self, *modules: Module, axis: int = 1) -> None:
        super().__init__(*modules)
        self.axis = arguments.integer(self, "axis", axis)

    def _part(self, modules: list[Module]) -> _Numbered:
        return Concat(*modules, axis=self.axis)

    def symb_forward(self, x: Any) -> Symbol:
        inputs = x if isinstance(x, tuple | list) else [x]
        first, *rest = map(tensor, super().symb_forward(x) if len(self) else inputs)
        message = f"expected an array with an axis {self.axis}, got shape {{0}}"
        checks.require(first, -first.ndim <= self.axis < first.ndim, message)

        def elsewhere(part: Symbol) -> list[Any]:
            return [
                n for axis, n in enumerate(checks.lengths(part)) if axis != self.axis % first.ndim
            ]

        message = f"expected shapes that differ only on axis {self.axis}, got {{1}} and {{0}}"
        for i, part in enumerate(rest):
            fits = part.ndim == first.ndim and checks.equal(elsewhere(part), elsewhere(first))
            rest[i] = checks.require(part, fits, message, first)
        return pt.concatenate([first, *rest], self.axis)

    def extra_repr(self) -> str:
        return f"axis={self.axis}"


class Residual(Module):
    """Adds a module's input to its output, as ``module(x) + x``.

    With a `shortcut`, it computes ``module(x) + shortcut(x)``. The two terms must have the same
    shape. Further arguments of a call go to `module` alone. The keys in the state dict start with
    ``module.`` and ``shortcut.``.
    """

    def __init__(self, module: Module, shortcut: Module | None = None) -> None:
        super().__init__()
        self.module = require_module(self, "as the branch", module)
        self.shortcut = (
            None if shortcut is None else require_module(self, "as the shortcut", shortcut)
        )

    def symb_forward(self, x: Symbol, *others: Any, **named: Any) -> Symbol:
        skipped = x if self.shortcut is None else self.shortcut(x)
        message = (
            "cannot add the branch's shape {0} and the shortcut's {1}; pass a shortcut that "
            "makes them equal"
        )
        y, skipped = checks.require_same_shape(
            tensor(self.module(x, *others, **named)), tensor(skipped), message
        )
        return y + skipped


class Capture(Module):
    """Runs a model, and also returns the outputs of some of its inner layers.

    `names` are dotted names, as in `Module.named_modules`. A call takes the model's inputs and
    returns ``(output, inner)``, where `inner` is a dict by those names. A layer that is called
    several times gives a tuple. The state dict is the model's own.

    Examples
    --------
    >>> from toolkit.layers import ReLU, Tanh
    >>> output, inner = Capture(Sequential(ReLU(), Tanh()), "0").forward([-1.0, 2.0])
    >>> inner
    {'0': array([0., 2.], dtype=float32)}
    """

    _unnamed = "model"

    def __init__(self, model: Module, *names: str) -> None:
        super().__init__()
        self.model, self.names = require_module(self, "as the model", model), names
        self._find()

    def _find(self) -> dict[str, Hashable]:
        """What to listen for under each name."""
        modules = {path: member for path, member in walk(self.model) if isinstance(member, Module)}
        keys: dict[str, Hashable] = {
            f"{path}.{name}" if path else name: (id(module), name)
            for path, module in modules.items()
            for name in module._inner_values()
        }
        keys |= {path: id(module) for path, module in modules.items()}
        for name in self.names:
            if not isinstance(name, str) or name not in keys:
                raise ValueError(
                    f"{type(self).__name__}: the model has no layer {name!r}, only "
                    f"{', '.join(filter(None, keys))}"
                )
        return {name: keys[name] for name in self.names}

    def symb_forward(self, *inputs: Any, **named: Any) -> tuple[Any, dict[str, Any]]:
        wanted = self._find()
        with wrapping.listening(wanted.values()) as heard:
            output = self.model(*inputs, **named)
        inner = {}
        for name, key in wanted.items():
            if not (results := heard[key]):
                raise ValueError(f"the model did not call its layer {name!r}")
            inner[name] = results[0] if len(results) == 1 else tuple(results)
        return output, inner

    def extra_repr(self) -> str:
        return ", ".join(map(repr, (self.model, *self.names)))
