"""The values that `tk.debug.print` shows.

They become further outputs of the call, and are printed after it, so the graph stays on the
kernels. One from a loop's body rides on that body's results, in a `Shown` node, until the trace
ends. The loop then collects it at every step.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import Apply

from toolkit.graph import internals
from toolkit.graph.loops import Loop, is_loop, outputs_like
from toolkit.graph.nodes import Symbol, is_tensor, rebuild
from toolkit.ops.shown import Shown


class _Value(NamedTuple):
    number: int
    symbol: Symbol
    loops: tuple[int, ...] = ()  # for each loop around it, the number of that loop's first print


def show(label: str, value: Any) -> None:
    array = np.asarray(value)
    head = f"{label}, shape {array.shape}:" if array.ndim else f"{label}:"
    print(head, array, sep="\n" if array.ndim > 1 else " ")


class Prints:
    """Those of one trace."""

    def __init__(self) -> None:
        self._labels: list[str] = []
        self._waiting: list[tuple[object, _Value]] = []  # with the scans that they were made in
        self._lines: list[tuple[tuple[int, ...], str, Any]] = []

    def add(self, label: str, x: Symbol) -> None:
        self._waiting.append((internals.current_scan(), _Value(len(self._labels), x)))
        self._labels.append(label)

    @contextmanager
    def of_body(self) -> Iterator[Callable[[Sequence[Symbol]], list[Symbol]]]:
        """Around code whose graph is about to be rebuilt. It gives a function that puts the
        block's prints on its results. Prints that are not put anywhere are dropped."""
        outer, self._waiting = self._waiting, (own := list[tuple[object, _Value]]())
        try:
            yield lambda results: _carrying(results, [value for _, value in own])
        finally:
            self._waiting = outer

    def leave_scan(self, scan: object, results: Sequence[Symbol]) -> list[Symbol]:
        """The results of a scan's step function, with the prints that it made on them."""
        values = [value for own, value in self._waiting if own is scan]
        self._waiting[:] = [pair for pair in self._waiting if pair[0] is not scan]
        return _carrying(results, values)

    def taps(self, roots: Sequence[Symbol]) -> tuple[list[Symbol], list[tuple[Symbol, Any]]]:
        """The roots without `Shown` nodes, and the side outputs that print."""
        if not self._labels:
            return list(roots), []
        own = [value for _, value in self._waiting]
        rebuilt, inner = _taken_out([*roots, *(value.symbol for value in own)], ())
        own = [v._replace(symbol=x) for v, x in zip(own, rebuilt[len(roots) :], strict=True)]
        values = own + inner
        takers = [partial(self._take, value, value is values[-1]) for value in values]
        return rebuilt[: len(roots)], [(v.symbol, t) for v, t in zip(values, takers, strict=True)]

    def _take(self, value: _Value, is_last: bool, array: np.ndarray) -> None:
        for steps in np.ndindex(array.shape[: len(value.loops)]):
            place = [n for pair in zip(value.loops, steps, strict=True) for n in pair]
            label = self._labels[value.number] + "".join(f" [step {i}]" for i in steps)
            self._lines.append(((*place, value.number), label, array[steps]))
        if is_last:
            lines, self._lines = sorted(self._lines, key=lambda line: line[0]), []
            for _, label, item in lines:
                show(label, item)

    def show_before_failing(self, evaluate: Callable[[list[Symbol]], list[Any]]) -> None:
        """Prints what can be computed outside loops, for a call that cannot finish."""
        for _, value in self._waiting:
            with suppress(ValueError, TypeError):
                if (array := evaluate([value.symbol])[0]) is not None:
                    show(self._labels[value.number], array)


def _carrying(results: Sequence[Symbol], values: Sequence[_Value]) -> list[Symbol]:
    results = list(results)
    for value in values:
        op = Shown(value.number)
        results = [op(y, value.symbol) if is_tensor(y) else y for y in results]
    return results


def _taken_out(
    roots: Sequence[Symbol], outside: Collection[Symbol]
) -> tuple[list[Symbol], list[_Value]]:
    found: dict[int, _Value] = {}  # a gradient may repeat a body, and the first one counts

    def rule(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
        if isinstance(node.op, Shown):
            found.setdefault(node.op.number, _Value(node.op.number, inputs[1]))
            return inputs[:1]
        if not is_loop(node):
            return None
        loop = Loop.of(node, inputs)
        results, inner = _taken_out(loop.results, loop.outside)
        if not inner:
            return None
        loop = loop.with_results(results)
        loop.collected += [value.symbol for value in inner]
        outputs, first = loop.close(), min(value.number for value in inner)
        for value, stacked in zip(inner, outputs[len(node.outputs) :], strict=True):
            found.setdefault(value.number, _Value(value.number, stacked, (first, *value.loops)))
        return outputs_like(node, outputs)

    return rebuild(roots, rule, {x: x for x in outside}), list(found.values())
