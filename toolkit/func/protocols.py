"""What the toolkit asks of optimizers and samplers, which need not derive from its classes."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Protocol

from toolkit.graph.nodes import Symbol
from toolkit.tracing.trace import Trace


class Updater(Protocol):
    """An optimizer for the three-call loop."""

    def update_parameters(self, model: Any) -> None: ...


class TracedOptimizer(Protocol):
    """An optimizer whose step can be part of another compiled call. See `optim.Optimizer`."""

    def trace_step(self, trace: Trace, everything: Any, grads: Any, condition: Symbol) -> Any: ...

    def trace_update(
        self, trace: Trace, model: Any, grads: Any, condition: Symbol, weight: Any
    ) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class Stepper(Protocol):
    """An object with a symbolic step of its own, such as a sampler."""

    def step(self, *state: Any) -> Any: ...


@cache
def _methods(protocol: type) -> list[str]:
    return [name for name in vars(protocol) if not name.startswith("_")]


def follows(value: object, protocol: type) -> bool:
    """Whether an object has a protocol's methods. Unlike `isinstance`, it sees forwarded ones."""
    is_there = (callable(getattr(value, name, None)) for name in _methods(protocol))
    return not isinstance(value, type) and all(is_there)
