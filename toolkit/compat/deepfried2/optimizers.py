"""DeepFried2's optimizers, whose formulas differ in small ways from those of `toolkit.optim`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.compat.deepfried2.utils import create_param_state_as
from toolkit.graph.nodes import Symbol
from toolkit.modules.module import Module
from toolkit.state.variables import Buffer
from toolkit.tracing.cache import FunctionCache
from toolkit.tracing.trace import Purpose, Trace

__all__ = [
    "SGD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "DQNProp",
    "Momentum",
    "Nesterov",
    "Optimizer",
    "RMSProp",
]

Symbols = Sequence[Symbol]


class Optimizer:
    """Subclasses write `get_updates`. A change to `hyperparams` counts from the next step on."""

    def __init__(self, **hyperparams: Any) -> None:
        self.hyperparams = hyperparams
        self._buffers: dict[str, Buffer] = {}
        self._updates: dict[tuple[Any, ...], list[Any]] = {}
        self._functions = FunctionCache()

    def get_updates(self, *params_and_grads: Any, **hyperparams: Any) -> Any:
        """``(shared, new_value)`` pairs. It is called once for a model, so it may make state."""
        raise TypeError(f"{type(self).__name__} has no get_updates; define one")

    def update_parameters(self, model: Module) -> None:
        switches = {}  # what is no number shapes the formula, so a change starts afresh
        for name, value in self.hyperparams.items():
            if value is None or isinstance(value, bool | str) or callable(value):
                switches[name] = value
                continue
            if name not in self._buffers:
                self._buffers[name] = Buffer(np.asarray(value, float), name=name)
            self._buffers[name].set_value(value)
        params = [p for p in model.parameters() if p.trainable]
        key: Any = (*params, *switches.items())
        if key not in self._updates:
            pairs = self.get_updates(params, [p.grad for p in params], **self._buffers | switches)
            self._updates[key] = list(pairs.items() if isinstance(pairs, Mapping) else pairs)

        def build(trace: Trace) -> None:
            trace.offer_updates(model, self._updates[key])

        self._functions.call(model, Purpose.UPDATE, key, build)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.hyperparams.items())
        return f"{type(self).__name__}({settings})"


def _average(state: Symbol, new: Symbol, rho: Symbol) -> Symbol:
    return rho * state + (1 - rho) * new


class SGD(Optimizer):
    def __init__(self, lr: float) -> None:
        super().__init__(lr=lr)

    def get_updates(self, params: Symbols, grads: Symbols, lr: Symbol) -> Any:
        return [(p, p - lr * g) for p, g in zip(params, grads, strict=True)]


class Momentum(Optimizer):
    looks_ahead = False

    def __init__(self, lr: float, momentum: float) -> None:
        super().__init__(lr=lr, momentum=momentum)

    def get_updates(self, params: Symbols, grads: Symbols, lr: Symbol, momentum: Symbol) -> Any:
        updates = []
        for p, g in zip(params, grads, strict=True):
            velocity = create_param_state_as(p)
            new = momentum * velocity - lr * g
            step = momentum * new - lr * g if self.looks_ahead else new
            updates += [(velocity, new), (p, p + step)]
        return updates


class Nesterov(Momentum):
    looks_ahead = True


class AdaGrad(Optimizer):
    def __init__(self, lr: float, eps: float = 1e-7) -> None:
        super().__init__(lr=lr)
        self.eps = eps

    def get_updates(self, params: Symbols, grads: Symbols, lr: Symbol) -> Any:
        updates = []
        for p, g in zip(params, grads, strict=True):
            total = create_param_state_as(p, initial_value=self.eps)
            new = total + g * g
            updates += [(total, new), (p, p - lr * g / pt.sqrt(new))]
        return updates


class RMSProp(Optimizer):
    is_centred = False

    def __init__(self, lr: float, rho: float, eps: float = 1e-7) -> None:
        super().__init__(lr=lr, rho=rho, eps=eps)

    def get_updates(
        self, params: Symbols, grads: Symbols, lr: Symbol, rho: Symbol, eps: Symbol
    ) -> Any:
        updates: list[tuple[Symbol, Symbol]] = []
        for p, g in zip(params, grads, strict=True):
            square = create_param_state_as(p)
            spread = _average(square, g * g, rho)
            updates.append((square, spread))
            if self.is_centred:
                mean = create_param_state_as(p)
                updates.append((mean, new_mean := _average(mean, g, rho)))
                spread = pt.maximum(spread - new_mean * new_mean, 0)
            updates.append((p, p - lr * g / pt.sqrt(spread + eps)))
        return updates


class DQNProp(RMSProp):
    is_centred = True


class AdaDelta(Optimizer):
    def __init__(self, rho: float, eps: float = 1e-7, lr: float = 1) -> None:
        super().__init__(rho=rho, eps=eps, lr=lr)

    def get_updates(
        self, params: Symbols, grads: Symbols, rho: Symbol, eps: Symbol, lr: Symbol
    ) -> Any:
        updates = []
        for p, g in zip(params, grads, strict=True):
            square, steps = create_param_state_as(p), create_param_state_as(p)
            new = _average(square, g * g, rho)
            step = lr * pt.sqrt((steps + eps) / (new + eps)) * g
            updates += [(square, new), (steps, _average(steps, step * step, rho)), (p, p - step)]
        return updates


class Adam(Optimizer):
    def __init__(
        self, alpha: float = 1e-3, beta1: float = 0.9, beta2: float = 0.999, eps: float = 1e-8
    ) -> None:
        super().__init__(alpha=alpha, beta1=beta1, beta2=beta2, eps=eps)

    def get_updates(
        self,
        params: Symbols,
        grads: Symbols,
        alpha: Symbol,
        beta1: Symbol,
        beta2: Symbol,
        eps: Symbol,
    ) -> Any:
        count = Buffer(0)
        rate = alpha * pt.sqrt(1 - beta2 ** (count + 1)) / (1 - beta1 ** (count + 1))
        updates: list[tuple[Symbol, Symbol]] = [(count, count + 1)]
        for p, g in zip(params, grads, strict=True):
            mean, square = create_param_state_as(p), create_param_state_as(p)
            m, v = _average(mean, g, beta1), _average(square, g * g, beta2)
            updates += [(mean, m), (square, v), (p, p - rate * m / (pt.sqrt(v) + eps))]
        return updates
