"""DeepFried2's containers."""

from collections.abc import Sequence
from typing import Any

import pytensor
import pytensor.tensor as pt

from toolkit import layers, tracing
from toolkit.compat.deepfried2.module import Module
from toolkit.compat.deepfried2.utils import aslist, flatten
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import require_module
from toolkit.ops import checks
from toolkit.support import arguments


class Container(Module):
    def __init__(self, *modules: Any) -> None:
        super().__init__()
        self.modules: Any = []
        self.add(*modules)

    def add(self, *modules: Any) -> "Container":
        self.modules += [require_module(self, "to add", module) for module in flatten(modules)]
        return self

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


class SingleModuleContainer(Container):
    def __init__(self, module: Any) -> None:
        super().__init__(module)

    def add(self, *modules: Any) -> Container:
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
    def symb_forward(self, symb_input: Any) -> list[Any]:
        if not isinstance(symb_input, list | tuple) or len(symb_input) != len(self):
            raise ValueError(f"expected a list of {len(self)} inputs, one for each module")
        return [module(x) for module, x in zip(self.modules, symb_input, strict=True)]


class RepeatInput(Container):
    def symb_forward(self, symb_input: Any) -> list[Any]:
        return [module(symb_input) for module in self.modules]


class Concat(Module):
    def __init__(self, axis: int = 1) -> None:
        super().__init__()
        self.axis = axis

    def symb_forward(self, symb_input: Any) -> Symbol:
        return layers.Concat(axis=self.axis)(aslist(symb_input))


class ActiveIn(SingleModuleContainer):
    """Applies its module in one mode, and is the identity in the other."""

    is_inverted = False

    def __init__(self, mode: str, module: Any) -> None:
        super().__init__(module)
        self.mode = arguments.one_of(self, "mode", mode, ("train", "eval"))

    def symb_forward(self, symb_input: Any) -> Any:
        is_active = (self._mode == self.mode) != self.is_inverted
        return self.modules[0](symb_input) if is_active else symb_input


class InactiveIn(ActiveIn):
    is_inverted = True


class TrainingOnly(ActiveIn):
    def __init__(self, module: Any) -> None:
        super().__init__("train", module)


class TestingOnly(ActiveIn):
    def __init__(self, module: Any) -> None:
        super().__init__("eval", module)


class StoreOut(SingleModuleContainer):
    """Keeps its module's output of the last call in `out`."""

    def symb_forward(self, symb_input: Any) -> Any:
        self._out = self.modules[0](symb_input)
        return self._out

    def get_extra_outputs(self) -> list[Symbol]:
        return flatten(self._out)

    @property
    def out(self) -> Any:
        symbols = self._symbols.get("_out")
        if not all(hasattr(x, "val") for x in flatten(symbols)):
            raise ValueError("StoreOut has no output yet; call the model first")
        return (
            [x.val for x in symbols]
            if isinstance(symbols, list | tuple)
            else flatten(symbols)[0].val
        )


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
        if trace is None or trace is not tracing.current():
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
