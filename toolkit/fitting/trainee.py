"""One interface to all that `fit` can train: a model, a `TrainStep`, or any other step."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from toolkit.data import Batches, rows
from toolkit.fitting import evaluation, feeding
from toolkit.fitting.measures import Measures, Metrics
from toolkit.fitting.tally import Tally
from toolkit.graph import tree
from toolkit.modules import gradient_pooling
from toolkit.modules.module import Module
from toolkit.state.members import Holder, children, named
from toolkit.state.variables import Parameter
from toolkit.tracing.trace import Purpose
from toolkit.training.step import TrainStep


def _as_step(given: Any, loss: Any, optimizer: Any) -> Any:
    if isinstance(given, Module):
        if loss is None or optimizer is None:
            raise TypeError("fit: a model needs loss= and optimizer=")
        return TrainStep(given, loss, optimizer)
    if isinstance(given, type) or not callable(given):
        raise TypeError(f"fit: expected a model or a step first, got {given!r}")
    if loss is not None or optimizer is not None:
        raise TypeError("fit: a step brings its own loss and optimizer")
    return given


def _numbers_in(extras: Iterable[Any]) -> dict[str, Any]:
    pairs = (pair for each in extras if isinstance(each, Mapping) for pair in each.items())
    return {name: x for name, x in pairs if x is not None and np.ndim(x) == 0}


def add_result(tally: Tally, result: Any, weight: int) -> float:
    """Notes a loss, a dict of numbers, or a loss and extras. Returns the loss, or their sum."""
    if isinstance(result, np.floating):
        tally.add("loss", value := float(result), weight)
        return value
    first, *rest = result if isinstance(result, tuple) else (result,)
    numbers = (dict(first) if isinstance(first, Mapping) else {"loss": first}) | _numbers_in(rest)
    if not numbers or any(x is None or np.ndim(x) for x in numbers.values()):
        raise TypeError(
            f"fit: expected a loss, (loss, extras) or a dict of numbers, got {result!r:.80}"
        )
    for name, number in numbers.items():
        tally.add(name, float(number), weight)
    return float(numbers["loss"] if "loss" in numbers else sum(numbers.values()))


class Trainee:
    """`holders` are the modules, and the groups of parameters, that are known to be trained."""

    def __init__(self, given: Any, loss: Any, optimizer: Any, metrics: Metrics, state: Any) -> None:
        self._step = _as_step(given, loss, optimizer)
        self.measures = Measures(metrics, getattr(self._step, "loss", None))
        self.state = dict(state or {})
        is_own = isinstance(self._step, TrainStep)
        self.has_output = is_own and self._step.loss is not None
        self.can_evaluate = is_own
        if is_own:
            gradient_pooling.current.require_pooled(self._step.opt)
        if metrics and not self.has_output:
            raise ValueError(
                "fit: metrics need a model's output; let this step return them in a dict instead"
            )
        self.model: Any = self._step.model if is_own else None
        self.optimizer = self._step if is_own else None
        listed = [self.model, *tree.leaves_by_path(self.state).values()]
        trained = (x.model if isinstance(x, TrainStep) else x for x in listed)
        self.holders = list({id(x): x for x in trained if isinstance(x, Holder)}.values())
        self.models = [model for holder in self.holders for model in _outermost_modules(holder)]

    def step(self, batch: Any, tally: Tally) -> float:
        batch = feeding.arguments_of(batch)
        size = rows.batch_rows(batch)
        if self.has_output:
            evaluation.pair(batch)
        if not self.measures:
            return add_result(tally, self._step(*batch), size)
        value, output = self._step(*batch, return_output=True)
        loss = add_result(tally, value, size)
        tally.measure(output, batch[1], size)
        return loss

    def evaluate(self, batches: Iterable[Any]) -> dict[str, float]:
        step, tally = self._step, Tally()
        if self.has_output:
            return evaluation.measure(step.model, batches, step.loss, self.measures, True)

        def build(trace: Any, *batch: Any) -> Any:
            cost, *extras = step._cost(trace, batch)
            return evaluation.in_terms(trace, cost, batch), *extras

        for batch in map(feeding.arguments_of, batches):
            costs, *extras = step._functions.call(step.model, Purpose.FORWARD, None, build, *batch)
            tally.add_terms(costs[1:])
            for name, number in _numbers_in(extras).items():
                tally.add(name, float(number), rows.batch_rows(batch))
        return tally.pooled().values()

    def collect_statistics(self, batches: Iterable[Any]) -> None:
        self.model.reset_statistics()
        if isinstance(batches, Batches):  # this pass is none of its epochs
            batches = copy.copy(batches)
        for batch in feeding.in_step(batches):
            self.model.accumulate_statistics(feeding.arguments_of(batch)[0])

    def skips(self) -> int:
        """How many steps the optimizer has skipped so far."""
        return int(getattr(self.optimizer and self.optimizer.opt, "skipped", 0))

    def spoilt_parameter(self) -> str | None:
        """The name of one that is not finite."""
        pairs = (pair for holder in self.holders for pair in named(holder, Parameter))
        return next((name for name, p in pairs if not np.isfinite(p.readable).all()), None)


def _outermost_modules(holder: Holder) -> list[Module]:
    return [holder] if isinstance(holder, Module) else [child for _, child in children(holder)]
