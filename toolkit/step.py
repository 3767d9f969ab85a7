"""A whole training step as one compiled function."""

from typing import TYPE_CHECKING, Any

import pytensor.tensor as pt

from toolkit.cache import CacheInfo, FunctionCache
from toolkit.gradients import gradients
from toolkit.module import Module
from toolkit.objective import LossFunction, loss_key, total_cost, trained_by
from toolkit.ops.graph import Symbol
from toolkit.tracing import Purpose, Trace

if TYPE_CHECKING:
    from toolkit.optim import Optimizer


class TrainStep:
    """Computes the loss and its gradients, and updates the parameters, in one call.

    It gives the same parameters as `zero_grad_parameters`, `accumulate_gradients` and
    `update_parameters` in turn, and shares the optimizer's state with them, but neither reads nor
    writes any parameter's `grad`. A step is applied whole or not at all.
    """

    def __init__(self, model: Module, loss: LossFunction, opt: "Optimizer") -> None:
        if not isinstance(model, Module):
            raise TypeError(f"TrainStep: expected a Module first, got {type(model).__name__}")
        if not hasattr(opt, "trace_update") or isinstance(opt, type):
            raise TypeError(
                f"TrainStep: expected an optimizer such as optim.Adam() third, got {opt!r}"
            )
        loss_key(loss)
        self.model, self.loss, self.opt = model, loss, opt
        self._functions = FunctionCache()

    def __call__(self, data_in: Any, data_tgt: Any) -> Any:
        """Takes one step on a batch, and returns the loss from before it."""
        variant = (id(self.model), id(self.loss), id(self.opt))  # the cache entry holds all three
        return self._functions.call(
            self.model, Purpose.GRADIENTS, variant, self._build, data_in, data_tgt
        )[()]

    def _build(self, trace: Trace, data_in: Any, data_tgt: Any) -> Symbol:
        cost = total_cost(trace, self.loss, self.model(data_in), data_tgt)
        trained = trained_by(cost, self.loss, self.model.parameters())
        grads = gradients(cost, pt.constant(1, dtype=trace.dtype), trained)
        self.opt.trace_update(trace, self.model, dict(zip(trained, grads, strict=True)))
        return cost

    def cache_info(self) -> CacheInfo:
        """How many functions this step has compiled, and how many calls needed no compile."""
        return self._functions.info()

    def clear(self) -> None:
        """Forgets all compiled functions."""
        self._functions = FunctionCache()
