"""The metrics that a run was given, and which of the model's outputs each is for."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from toolkit import metrics as built_in
from toolkit.metrics.base import Metric
from toolkit.modules.heads import HeadFinder
from toolkit.modules.meaning import Head
from toolkit.support import arguments

Choice: TypeAlias = str | Metric | Callable[[Any, Any], Any]
Metrics: TypeAlias = Choice | Sequence[Choice] | Mapping[str, Choice]

_BY_NAME = {x.name: x for x in (getattr(built_in, name)() for name in built_in.__all__)}


def _resolved(metric: Choice) -> Any:
    if isinstance(metric, type) and issubclass(metric, Metric):
        raise TypeError(f"metrics: got the class {metric.__name__}; write {metric.__name__}()")
    if isinstance(metric, Metric) or callable(metric):
        return metric
    if top := re.fullmatch(r"top(\d+)_accuracy", str(metric)):
        return built_in.TopKAccuracy(int(top[1]))
    return _BY_NAME[arguments.one_of("metrics", "a function or a name", metric, _BY_NAME)]


def _name(metric: Choice) -> str:
    return metric.name if isinstance(metric, Metric) else str(getattr(metric, "__name__", metric))


class Measures(dict[str, Any]):
    """Built-in metrics and plain functions, by name."""

    def __init__(self, metrics: Metrics = (), loss: Any = None) -> None:
        if not isinstance(metrics, Mapping):
            is_one = isinstance(metrics, str | Metric) or callable(metrics)
            listed: Any = [metrics] if is_one else metrics
            metrics = {_name(metric): metric for metric in listed}
            if len(metrics) < len(listed) or "<lambda>" in metrics:
                raise ValueError("metrics: expected a name for each; pass a dict of them")
        if "loss" in metrics:
            raise ValueError("metrics: the name 'loss' is taken")
        super().__init__({name: _resolved(metric) for name, metric in metrics.items()})
        self._loss, self._find = loss, HeadFinder()

    def heads(self, output: Any, target: Any) -> list[list[Head]]:
        """For each of the model's outputs, how the terms of the loss read it."""
        if not any(isinstance(metric, Metric) for metric in self.values()):
            return []
        groups: dict[tuple[int, int], list[Head]] = {}
        keys: dict[str, tuple[int, int]] = {}
        for head in self._find(self._loss, output, target) or self._find(None, output, target):
            key = keys.setdefault(head.name, (id(head.output), id(head.target)))
            groups.setdefault(key, []).append(head)
        return list(groups.values())

    @staticmethod
    def suited(metric: Metric, groups: Sequence[Sequence[Head]]) -> Iterator[Head]:
        """The heads that a metric applies to. They have names only if the model has several."""
        if len(groups) > 1 and not any(metric.suits(h) for own in groups for h in own):
            raise ValueError("it suits none of the model's outputs")
        for heads in groups:
            best = max(heads, key=lambda h: (metric.suits(h), h.meaning.output is not None))
            if len(groups) == 1:
                yield best._replace(name="")
            elif metric.suits(best):
                yield best

    def is_maximized(self, name: str) -> bool | None:
        """For a value in the logs, whether higher is better; None if it is not a built-in one."""
        fitting = [key for key in self if name == key or name.endswith(f"_{key}")]
        return getattr(self[max(fitting, key=len)], "maximize", None) if fitting else None
