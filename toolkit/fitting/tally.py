"""Adds up losses and metrics over batches and ranks, to give those of the whole set."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from toolkit.fitting.measures import Measures
from toolkit.metrics.base import Metric
from toolkit.support import world

_ANY_READING = "any"  # of what a checkpoint in which metrics are plain means had added up


def _add(sums: dict[Any, list[float]], key: Any, total: float, weight: float) -> None:
    pair = sums.setdefault(key, [0.0, 0.0])
    pair[0] += total
    pair[1] += weight


class Tally:
    def __init__(self, measures: Measures | None = None) -> None:
        self._measures = measures or Measures()
        self._means: dict[str, list[float]] = {}  # sums of the weighted values, and of the weights
        self._terms: dict[int, list[float]] = {}  # the same for a loss's terms; no weight for a sum
        # By metric, head and reading: how many batches have allowed that, and their statistics.
        self._statistics: dict[tuple[str, str], dict[str, tuple[int, Any]]] = {}

    def add(self, name: str, value: float, weight: float) -> None:
        _add(self._means, name, value * weight, weight)

    def add_terms(self, terms: Iterable[tuple[Any, Any]]) -> None:
        """Takes the value and the divisor of each term of a batch's loss."""
        for i, (value, divisor) in enumerate(terms):
            weight = 1.0 if divisor is None else float(divisor)
            _add(self._terms, i, float(value) * weight, 0 if divisor is None else weight)

    def measure(self, output: Any, target: Any, rows: int) -> None:
        heads = self._measures.heads(output, target)
        for name, metric in self._measures.items():
            if not isinstance(metric, Metric):
                values = np.asarray(metric(output, target), float)
                if values.size:
                    self.add(name, float(values.mean()), values.size if values.ndim else rows)
                continue
            try:
                with np.errstate(all="ignore"):
                    for head in self._measures.suited(metric, heads):
                        found = metric.statistics(head)
                        self._join((name, head.name), {k: (1, x) for k, x in found.items()})
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None

    def _join(self, key: tuple[str, str], readings: Mapping[str, tuple[int, Any]]) -> None:
        own, metric = self._statistics.setdefault(key, {}), self._measures[key[0]]
        for name, (count, new) in readings.items():
            before, old = own.get(name, (0, None))
            own[name] = before + count, new if old is None else metric.joined(old, new)

    def state_dict(self) -> dict[str, Any]:
        return {"sums": self._means, "terms": self._terms, "statistics": self._statistics}

    def add_state(self, state: Mapping[str, Any]) -> None:
        for name, pair in state["sums"].items():
            if isinstance(self._measures.get(name), Metric):
                self._join((name, ""), {_ANY_READING: (0, np.array(pair))})
            else:
                _add(self._means, name, *pair)
        for i, pair in state.get("terms", {}).items():
            _add(self._terms, i, *pair)
        for key, readings in state.get("statistics", {}).items():
            if isinstance(self._measures.get(key[0]), Metric):
                self._join(key, readings)

    def pooled(self) -> "Tally":
        """That of all ranks together."""
        total = Tally(self._measures)
        for state in world.current.gather(self.state_dict()):
            total.add_state(state)
        return total

    def values(self) -> dict[str, float]:
        terms = [total / (weight or 1) for total, weight in self._terms.values()]
        found = {"loss": sum(terms)} if terms else {}
        means = {name: total / (weight or 1) for name, (total, weight) in self._means.items()}
        found |= {name: mean for name, mean in means.items() if name not in self._measures}
        for name, metric in self._measures.items():
            found |= {name: means[name]} if name in means else self._values_of(name, metric)
        return found

    def _values_of(self, name: str, metric: Metric) -> dict[str, float]:
        found = {}
        for (own, head), readings in self._statistics.items():
            if own == name:
                count, statistics = readings[max(sorted(readings), key=lambda x: readings[x][0])]
                if count and _ANY_READING in readings:
                    statistics = metric.joined(readings[_ANY_READING][1], statistics)
                with np.errstate(all="ignore"):
                    found[f"{head}_{name}" if head else name] = metric.value(statistics)
        return found
