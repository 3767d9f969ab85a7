"""A whole training step as one compiled function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import tracing
from toolkit.compiler.placeholder import gradients
from toolkit.compiler.row_gradients import as_rows
from toolkit.func.protocols import TracedOptimizer, follows
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.modules import gradient_pooling
from toolkit.modules.cost import (
    LossFunction,
    guarded,
    hold_statistics,
    loss_key,
    reached,
    total_cost,
    warn_of_strays,
    with_added_losses,
)
from toolkit.modules.module import Module, require_model
from toolkit.modules.terms import share_of
from toolkit.ops.magnitude import global_norm
from toolkit.ops.rows import Rows
from toolkit.optim.base import Transform
from toolkit.optim.lbfgs import LBFGS
from toolkit.optim.loss_scale import DynamicLossScale, LossScale
from toolkit.state.members import Holder, named
from toolkit.state.variables import Buffer, Parameter
from toolkit.tracing.cache import CacheInfo, FunctionCache
from toolkit.tracing.trace import Purpose, Trace


class _Group(Holder):
    """Several modules or parameters that one step trains."""

    _unnamed = "members"
    _label = "parameters"

    def __init__(self, members: Sequence[Any]) -> None:
        self.members = list(members)


class TrainStep:
    """A whole training step, compiled as one function.

    ``step(x, target)`` computes the loss and its gradients, updates the parameters, and returns the
    loss from before the update. A step is applied whole or not at all.

    It gives the same parameters as `zero_grad_parameters`, `accumulate_gradients` and
    `update_parameters` in turn, and shares the optimizer's state with them. But it neither reads
    nor writes any parameter's `grad`.

    Parameters
    ----------
    model : Module
        What to train. It runs in its present mode.
    loss : Loss or function
        It is called as ``loss(output, target)``.
    opt : Optimizer
        What updates the parameters.
    loss_scale : float or DynamicLossScale, optional
        The loss is multiplied by it for the backward pass, and the gradients are divided again. If
        they overflow, the step changes no parameter, optimizer state or statistic. `scale`,
        `overflowed` and `grad_norm` report on this.

    Examples
    --------
    >>> from toolkit import layers, losses, optim
    >>> model = layers.Linear(1, 1, bias=False, weight_init=0)
    >>> step = TrainStep(model, losses.MSE(), optim.SGD(lr=0.25))
    >>> [float(step([[1.0]], [[2.0]])) for _ in range(3)]
    [4.0, 1.0, 0.25]
    """

    def __init__(
        self,
        model: Module,
        loss: LossFunction,
        opt: TracedOptimizer,
        loss_scale: float | DynamicLossScale | None = None,
    ) -> None:
        require_model("TrainStep", model)
        loss_key(loss)
        self._set_up(model, loss, None, opt, loss_scale)

    @classmethod
    def from_objective(
        cls,
        fn: Callable[..., Any],
        opt: TracedOptimizer,
        parameters: Module | Sequence[Module | Parameter],
        loss_scale: float | DynamicLossScale | None = None,
    ) -> "TrainStep":
        """A step on any symbolic ``fn(*batch)`` that returns a loss, or ``(loss, extras)``.

        The step returns the same, and updates only `parameters`: a module, or a list of modules and
        parameters. Every module that `fn` calls in train mode updates its statistics.
        """
        members = parameters if isinstance(parameters, list | tuple) else [parameters]
        if (
            not callable(fn)
            or not members
            or not all(isinstance(x, Module | Parameter) for x in members)
        ):
            raise TypeError(
                "from_objective: expected a function, an optimizer, and a module or a list of "
                "modules and parameters"
            )
        step = cls.__new__(cls)
        model = parameters if isinstance(parameters, Module) else _Group(members)
        step._set_up(model, None, fn, opt, loss_scale)
        return step

    def _set_up(
        self, model: Any, loss: Any, objective: Any, opt: TracedOptimizer, loss_scale: Any
    ) -> None:
        if not follows(opt, TracedOptimizer):
            hint = "; wrap a transform in optim.Optimizer" * follows(opt, Transform)
            hint += "; call its step(closure) in a loop of your own" * isinstance(opt, LBFGS)
            raise TypeError(
                f"TrainStep: expected an optimizer such as optim.Adam(), got {opt!r}{hint}"
            )
        self.model, self.loss, self._objective, self.opt = model, loss, objective, opt
        is_ready = loss_scale is None or isinstance(loss_scale, LossScale)
        self._scale: LossScale | None = loss_scale if is_ready else LossScale(loss_scale)
        self._norm = Buffer(0.0, dtype="float64")
        self._has_norm = False
        self.clear()

    def __call__(
        self, *batch: Any, loss_scale: float | None = None, return_output: bool = False
    ) -> Any:
        """Takes one step, and returns the loss from before it, or ``(loss, output)``.

        `loss_scale` is for this call alone.
        """
        if return_output and self._objective:
            raise TypeError("TrainStep: an objective has no output; let it return (loss, extras)")
        if self._objective is None and len(batch) != 2:
            raise TypeError(
                f"TrainStep: expected step(inputs, targets), got {len(batch)} arguments; put "
                "several inputs in a tuple"
            )
        scale = None if loss_scale is None else np.array(LossScale.checked(loss_scale))
        variant = (id(self.model), id(self.loss), id(self.opt))  # the cache entry holds all three
        result = self._functions.call(
            self.model, Purpose.GRADIENTS, variant, self._build, scale, bool(return_output), *batch
        )
        self._has_norm = scale is not None or self._scale is not None
        return (result[0][()], result[1]) if type(result) is tuple else result[()]

    def _cost(self, trace: Trace, batch: Sequence[Any], with_output: bool = False) -> list[Any]:
        """The cost, followed by the extras if there are any."""
        if self._objective is None:
            output = self.model(batch[0])
            cost = total_cost(trace, self.loss, output, batch[1])
            warn_of_strays(cost, self.loss, self.model.parameters())
            return [cost, output] if with_output else [cost]
        trace.watch(self._objective)
        with tracing.located(getattr(self._objective, "__name__", "the objective"), trace):
            result = self._objective(*batch)
            cost, *extras = result if isinstance(result, tuple) and len(result) == 2 else (result,)
            if not is_symbol(cost) or cost.ndim:
                raise TypeError("expected it to return a scalar loss, or a pair (loss, extras)")
        return [with_added_losses(trace, cost), *extras]

    def _build(self, trace: Trace, override: Symbol, with_output: bool, *batch: Any) -> Any:
        cost, *extras = self._cost(trace, batch, with_output)
        gradient_pooling.current.start(*trace.watched.values())
        share = share_of(cost, batch)
        cost = gradient_pooling.current.weigh(self.opt, cost, batch)
        trained = reached(cost, [p for _, p in named(self.model, Parameter)])
        scale = self._scale.symbol if override is None and self._scale else override
        seed = pt.constant(1, dtype=trace.dtype) if scale is None else scale.astype(trace.dtype)
        grads, is_finite = gradients(cost, seed, trained), None
        indices: dict[Parameter, Symbol] = {}  # of the rows that `grads` has for a sparse parameter
        for i, p in enumerate(trained):
            if p.sparse:
                rows = gradient_pooling.current.align(trace, self.opt, p, as_rows(grads[i]))
                indices[p], grads[i] = rows.merged()
        if scale is not None:
            inverse = 1 / scale.astype("float64")  # which no rewrite can cancel against the seed
            grads = [g * inverse.astype(g.dtype) for g in grads]
        own = share._replace(kind=share_of(cost, batch).kind)
        weight, cost, *grads = gradient_pooling.current.pool(
            trace, self.opt, own, [guarded(trace, cost), *grads]
        )
        hold_statistics(trace, cost, grads)
        if scale is not None:
            norm = global_norm(grads)
            is_finite = norm < np.inf
            trace.update(self._norm, norm)
            if self._scale and override is None:
                self._scale.trace_update(trace, is_finite)
        pairs = zip(trained, grads, strict=True)
        given = {p: Rows(indices[p], g) if p.sparse else g for p, g in pairs}
        weight = share._replace(weight=weight).in_a_mean
        self.opt.trace_update(trace, self.model, given, is_finite, weight)
        return (cost, *extras) if extras else cost

    @property
    def scale(self) -> float:
        """The loss scale of the next step."""
        return float(self._scale.symbol.array) if self._scale else 1.0

    @property
    def grad_norm(self) -> float | None:
        """The last step's gradient norm, unscaled and unclipped; None without a loss scale."""
        return float(self._norm.array) if self._has_norm else None

    @property
    def overflowed(self) -> bool:
        """Whether the last step was skipped."""
        return self._has_norm and not np.isfinite(self._norm.array)

    def state_dict(self) -> dict[str, np.ndarray]:
        """Returns the state of the optimizer and the loss scale. The model's is not included."""
        own = self._scale.state_dict() if self._scale else {}
        parts = {"opt": self.opt.state_dict(), "loss_scale": own}
        return {f"{part}.{name}": x for part, state in parts.items() for name, x in state.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores what `state_dict` returned."""
        own = {f"loss_scale.{k}": x for k, x in self._scale.state().items()} if self._scale else {}
        if wrong := {name for name in state if not name.startswith("opt.")} ^ own.keys():
            raise ValueError(
                "cannot load this state into TrainStep: missing or unexpected "
                f"{', '.join(sorted(wrong))}"
            )
        values = {name: buffer.converted(state[name], name) for name, buffer in own.items()}
        self.opt.load_state_dict({name[4:]: x for name, x in state.items() if name not in own})
        for name, buffer in own.items():
            buffer.set_value(values[name])

    def cache_info(self) -> CacheInfo:
        """Returns how many functions this step has compiled, and how many calls reused one."""
        return self._functions.info()

    def clear(self) -> None:
        """Forgets all compiled functions."""
        self._functions = FunctionCache()
