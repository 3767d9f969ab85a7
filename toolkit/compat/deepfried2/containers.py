"""DeepFried2's containers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pytensor
import pytensor.tensor as pt

from toolkit import layers, tracing
from toolkit.compat.deepfried2.module import Module, Updates, _is_users
from toolkit.compat.deepfried2.spellings import alias
from toolkit.compat.deepfried2.states import Assignments
from toolkit.compat.deepfried2.utils import aslist, flatten
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.layers._common import require_module
from toolkit.ops import checks
from toolkit.support import arguments

__all__ = [
    "ActiveIn",
    "Backward",
    "Concat",
    "Container",
    "InactiveIn",
    "Parallel",
    "RepeatInput",
    "Sequential",
    "SingleModuleContainer",
    "StoreOut",
    "TestingOnly",
    "TrainingOnly",
]


class Container(Module):
    def __init__(self, *modules: Any) -> None:
        super().__init__()
        self.modules: Any = []
        if modules:
            self.add(*modules)

    def add(self, *modules: Any) -> "Added":
        given = [m.container if isinstance(m, Added) else m for m in flatten(modules)]
        self.modules += [require_module(self, "to add", module) for module in given]
        return Added(self, len(self.modules) - len(given))

    def _of_children(self, method: str) -> list[Any]:
        """For a graph that the user compiles. In a trace, each child hands in its own."""
        modules = [] if tracing.current() else [m for m in self.modules if hasattr(m, method)]
        return [item for m in modules for item in flatten(getattr(m, method)(), list)]

    def get_extra_outputs(self) -> list[Symbol]:
        return self._of_children("get_extra_outputs")

    def get_extra_updates(self) -> Updates:
        return self._of_children("get_extra_updates")

    def get_stat_updates(self) -> Updates:
        return self._of_children("get_stat_updates")

    def _collects_statistics(self) -> bool:
        return _is_users(self, "get_stat_updates")

    def __len__(self) -> int:
        return len(self.modules)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int | slice | Sequence[int]) -> Any:
        if not isinstance(index, slice | list | tuple):
            return self.modules[index]
        chosen = self.modules[index] if isinstance(index, slice) else [self[i] for i in index]
        part = type(self).__new__(type(self))
        vars(part).update(vars(self), modules=chosen)
        return part

    def _saved(self) -> tuple[list[Any], list[Any]]:
        return list(self.modules), self._own_parameters()


class Added(Module):
    """What `Container.add` returns. It unpacks, indexes and compares as the tuple of the added
    modules, and otherwise stands for the container, so that calls can be chained."""

    _unnamed = "container"

    def __init__(self, container: Container, start: int) -> None:
        super().__init__()
        self.container, self.start, self.stop = container, start, len(container.modules)
        self.training_mode = container.training_mode

    def _added(self) -> tuple[Any, ...]:
        return tuple(self.container.modules[self.start : self.stop])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._added())

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, index: int | slice) -> Any:
        return self._added()[index]

    def __eq__(self, other: object) -> bool:
        return self._added() == other if isinstance(other, tuple) else other is self

    __hash__ = Module.__hash__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "container":
            return super().__getattr__(name)
        return getattr(self.container, name)

    @property
    def modules(self) -> Any:
        return self.container.modules

    def symb_forward(self, symb_input: Any) -> Any:
        return self.container(symb_input)

    def parameters(self, learnable_only: bool = False) -> list[Any]:
        return [p for p in self.container.parameters() if p.trainable or not learnable_only]

    def _switch(self, is_training: bool) -> None:
        self.training_mode = is_training
        (self.container.training if is_training else self.container.evaluate)()

    def __getstate__(self) -> Any:
        return self.container.__getstate__()

    def _assignments(self, state: Any, name: str) -> Assignments:
        return [(type(self.container).__name__, self.container, state)]


class SingleModuleContainer(Container):
    def __init__(self, module: Any) -> None:
        super().__init__(module)

    def add(self, *modules: Any) -> Added:
        if len(self) + len(flatten(modules)) != 1:
            raise TypeError(f"{type(self).__name__} holds exactly one module")
        return super().add(*modules)

    def symb_forward(self, symb_input: Any) -> Any:
        return self.modules[0](symb_input)


class Sequential(Container):
    def symb_forward(self, symb_input: Any) -> Any:
        for module in self.modules:
            symb_input = module(symb_input)
        return symb_input


class Parallel(Container):
    """Gives each module its own input or, as until January 2017, a lone input to all."""

    def symb_forward(self, symb_input: Any) -> list[Any]:
        if is_symbol(symb_input):
            symb_input = [symb_input] * len(self)
        if not isinstance(symb_input, list | tuple) or len(symb_input) != len(self):
            raise ValueError(f"expected a list of {len(self)} inputs, one for each module")
        return [module(x) for module, x in zip(self.modules, symb_input, strict=True)]


class RepeatInput(Container):
    def symb_forward(self, symb_input: Any) -> list[Any]:
        return [module(symb_input) for module in self.modules]


class Concat(Container):
    def __init__(self, axis: int = 1) -> None:
        super().__init__()
        self.axis = axis

    def symb_forward(self, symb_input: Any) -> Symbol:
        return layers.Concat(axis=self.axis)(aslist(symb_input))

    def _upgrade(self) -> None:
        super()._upgrade()
        self.modules = []


class ActiveIn(SingleModuleContainer):
    """Applies its module in one mode, and is the identity in the other."""

    is_inverted = False
    active_mode = alias("mode")

    def __init__(self, mode: str, module: Any) -> None:
        super().__init__(module)
        self.mode = arguments.one_of(self, "mode", mode, ("train", "eval"))

    def symb_forward(self, symb_input: Any) -> Any:
        is_active = (self._mode == self.mode) != self.is_inverted
        return self.modules[0](symb_input) if is_active else symb_input


class InactiveIn(ActiveIn):
    is_inverted = True
    inactive_mode = alias("mode")


class TrainingOnly(ActiveIn):
    def __init__(self, module: Any) -> None:
        super().__init__("train", module)


class TestingOnly(InactiveIn):
    def __init__(self, module: Any) -> None:
        super().__init__("train", module)

    def _upgrade(self) -> None:
        super()._upgrade()
        self.mode = "train"  # it named the mode in which it was active


class StoreOut(SingleModuleContainer):
    """Keeps its module's output of the last call in this mode in `out`, which is None before."""

    def get_extra_outputs(self) -> list[Symbol]:
        return flatten(self._last_symb_out.get(self._mode), none_to_empty=True)

    @property
    def out(self) -> Any:
        symbols = self._last_symb_out.get(self._mode)
        values = [getattr(x, "val", None) for x in flatten(symbols)]
        return values if isinstance(symbols, list | tuple) else values[0]


def backward(start: Symbol, end: Symbol) -> Callable[[Symbol], Symbol]:
    """A function that sends its argument from `end` back to `start`, as a gradient."""
    return lambda dout: pytensor.grad(None, start, known_grads={pt.identity(end): dout})


class Backward(SingleModuleContainer):
    """Sends its input backwards, as a gradient, through the earlier use of `module`; or through
    `module` applied to the input that `wrt` got."""

    def __init__(self, module: Any, wrt: Any = None) -> None:
        super().__init__(module)
        self.wrt = wrt

    def symb_forward(self, symb_input: Any) -> Any:
        module = self.modules[0]
        earlier = module if self.wrt is None else self.wrt
        trace, x, y = getattr(earlier, "_last_use", None) or (None, None, None)
        if y is None or trace is not tracing.current():
            raise ValueError(f"its {type(earlier).__name__} has not been used before it")
        outputs, given = flatten(y if self.wrt is None else module(x)), flatten(symb_input)
        if len(outputs) != len(given):
            raise ValueError(f"expected {len(outputs)} inputs to send back, got {len(given)}")
        message = "expected an input shaped like the module's output {1}, got {0}"
        known = {
            pt.identity(output): checks.require_same_shape(dout, output, message)[0]
            for output, dout in zip(outputs, given, strict=True)
        }
        return pytensor.grad(None, x, known_grads=known)
