"""The optimizer that steps on the gradient of all ranks."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any, NoReturn

import numpy as np
import pytensor.tensor as pt

from toolkit.distributed import replicas
from toolkit.func.protocols import Updater, follows
from toolkit.graph.nodes import Symbol, attribute
from toolkit.modules import gradient_pooling
from toolkit.modules.module import Module
from toolkit.modules.terms import Share
from toolkit.ops.collective import sum_over_ranks
from toolkit.ops.rows import PutRows, TakeRows, distinct
from toolkit.state.members import Holder
from toolkit.state.variables import Buffer, Parameter
from toolkit.support import world
from toolkit.tracing.cache import FunctionCache
from toolkit.tracing.trace import Purpose, Trace

STEPS_BETWEEN_CHECKS = 100


def _pooled(
    trace: Trace, share: Share, terms: Sequence[Symbol], statistics: Sequence[Buffer]
) -> list[Symbol]:
    """The total weight, then the weighted means of `terms` or their sums.

    The `statistics` are averaged in passing.
    """
    weight, is_sum = share.weight.astype(trace.dtype), share.kind == "sum"
    total, *sums = sum_over_ranks(
        weight,
        *((x if is_sum else x * weight).astype(trace.dtype) for x in terms),
        *((trace.latest(x) * weight).astype(trace.dtype) for x in statistics),
    )
    attribute([total], "DataParallel", {*terms, *map(trace.latest, statistics)})
    inverse = 1 / pt.switch(total > 0, total, 1)
    for buffer, value in zip(statistics, sums[len(terms) :], strict=True):
        trace.update(buffer, pt.switch(total > 0, value * inverse, buffer))
    return [total, *(x if is_sum else x * inverse for x in sums[: len(terms)])]


class DataParallel:
    """Wraps an optimizer, so that several MPI processes train one model together.

    Each process computes gradients on its own rows, and all take the step for the gradient of all
    the rows together. Use it in place of the optimizer in `TrainStep`, `fit` or a loop with
    `update_parameters`. It has the optimizer's attributes and state, and must be the outermost
    wrapper.
    """

    is_outermost = True

    def __init__(self, optimizer: Any) -> None:
        if isinstance(optimizer, DataParallel) or not follows(optimizer, Updater):
            raise TypeError(f"DataParallel: expected an optimizer, got {optimizer!r}")
        vars(self).update(optimizer=optimizer, _functions=FunctionCache(), _has_started=False)
        vars(self)["_steps"] = count(1)
        replicas.start_afresh()

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.optimizer, name, value)

    def __call__(self, params: Any, grads: Any) -> NoReturn:
        raise TypeError("DataParallel works with update_parameters, TrainStep and fit")

    def __repr__(self) -> str:
        return f"DataParallel({self.optimizer!r})"

    def _start_together(self) -> None:
        if not self._has_started and hasattr(self.optimizer, "state_dict"):
            rank = world.current.rank
            state = world.current.broadcast(None if rank else self.optimizer.state_dict())
            if rank:
                self.optimizer.load_state_dict(state)
        vars(self)["_has_started"] = True

    def trace_pooling(
        self, trace: Trace, share: Share, terms: Sequence[Symbol]
    ) -> Sequence[Symbol]:
        """For `TrainStep`: the weight, the cost and the gradients of the whole batch."""
        self._start_together()
        trace.taps.append((share.weight, partial(self._after_step, trace.root)))
        return _pooled(trace, share, terms, replicas.statistics_in(trace))

    def update_parameters(self, model: Module) -> None:
        """Replaces each `grad` by that of all ranks' rows, and takes the optimizer's step.

        A rank that has no rows calls this too, after `zero_grad_parameters` alone.
        """
        is_pooled = world.current.size > 1 and isinstance(model, Module)
        if is_pooled:
            self._pool_gradients(model)
        self.optimizer.update_parameters(model)
        for p in model.parameters() if is_pooled else ():
            p.grad.share = None  # what it holds is no longer this rank's own
        self._after_step(model)

    def step(self) -> None:
        """`update_parameters` for the parameters that the optimizer was made with."""
        self.update_parameters(self.optimizer._given("step", "opt.update_parameters(model)"))

    def _after_step(self, model: Holder, *_: Any) -> None:
        if next(self._steps) % STEPS_BETWEEN_CHECKS == 0:
            gradient_pooling.current.require_alike(model)

    def _pool_gradients(self, model: Module) -> None:
        parameters = [p for p in model.parameters() if p.trainable]
        shares = (p.grad.share for p in parameters if p.grad.share)
        weight, kind = max(shares, default=Share(0, "mean"))
        if not self._has_started or not weight:
            replicas.start_together(model)
            self._start_together()
        absent = [p.grad.is_absent for p in parameters]
        own_rows = {i: p.grad.rows() for i, p in enumerate(parameters) if p.sparse}
        buffers = replicas.local_buffers(model)
        reports = world.current.gather((weight, kind, absent, buffers, own_rows))
        if any(len(r[2]) != len(absent) or r[4].keys() != own_rows.keys() for r in reports):
            raise ValueError("the ranks differ in which parameters are trainable, or sparse")
        rows = [np.concatenate([report[4][i] for report in reports]) for i in own_rows]
        for i, indices in zip(own_rows, rows, strict=True):
            parameters[i].grad.note_rows(indices)
        # Where gradients were set by hand, no rank has a weight, and all count alike.
        active = [report for report in reports if report[0]] or reports
        weight = weight if active is not reports else 1
        kind, total = max(report[1] for report in active), sum(report[0] for report in reports)
        for i, p in enumerate(parameters):
            p.grad.was_missed = all(report[2][i] for report in active)
            p.grad.share = Share(total, kind) if total else None
        names = tuple(dict.fromkeys(name for report in reports for name in report[3]))
        build = partial(self._build, parameters, replicas.settle(model, names), kind)
        variant = (id(model), names, kind)
        self._functions.call(model, Purpose.UPDATE, variant, build, np.array(float(weight)), *rows)

    def _build(
        self,
        parameters: Sequence[Parameter],
        statistics: Sequence[Buffer],
        kind: str,
        trace: Trace,
        weight: Symbol,
        *rows: Symbol,
    ) -> None:
        indices = dict(zip([p for p in parameters if p.sparse], map(distinct, rows), strict=True))
        grads = [TakeRows()(p.grad, indices[p]) if p.sparse else p.grad for p in parameters]
        _, *pooled = _pooled(trace, Share(weight, kind), grads, statistics)
        for p, value in zip(parameters, pooled, strict=True):
            trace.update(p.grad, PutRows()(p.grad, indices[p], value) if p.sparse else value)
