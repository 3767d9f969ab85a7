"""Writes a scan out step by step, so that a NaN can be followed into its body."""

from collections.abc import Callable, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph import Apply

from toolkit.graph.loops import Loop, is_loop, outputs_like
from toolkit.graph.nodes import Symbol, rebuild, retyped

LARGEST = 5_000  # nodes in all steps together, whose values and gradients are all held at once


def _entries(sequence: Symbol, count: int) -> list[Symbol]:
    """By one split, since the gradient of each single index would be as large as the sequence."""
    parts = pt.split(sequence[:count], [1] * count, n_splits=count, axis=0)
    return [part[0] for part in (parts if isinstance(parts, list) else [parts])]


def _steps_of(loop: Loop, count: int) -> list[Symbol]:
    sequences = {x: _entries(sequence, count) for x, sequence in loop.sequences.items()}
    histories = [[each.history[i] for i in range(each.past)] for each in loop.carried]
    collected: list[list[Symbol]] = [[] for _ in loop.collected]
    for step in range(count):
        given = {x: entries[step] for x, entries in sequences.items()}
        for each, history in zip(loop.carried, histories, strict=True):
            given |= {x: history[tap] for tap, x in each.reads.items()}
        body = loop.rebuilt(None, {x: retyped(value, x.type) for x, value in given.items()})
        for entries, y in zip([*histories, *collected], body.results, strict=False):
            entries.append(y)
    return [pt.stack(entries) for entries in (*histories, *collected)]


def unrolled(
    outputs: Sequence[Symbol], scan: Apply, value_of: Callable[[Symbol], Any]
) -> list[Symbol] | None:
    """The graph with `scan` written out, for as many steps as the value of its first output shows.

    It is None for another op, for a gradient's scan, and for one that is too long.
    """
    if not is_loop(scan) or (first_output := value_of(scan.outputs[0])) is None:
        return None
    loop = Loop.of(scan, scan.inputs)
    count = len(first_output) - (loop.carried[0].past if loop.carried else 0)
    if not (0 < count * len(loop.nodes()) <= LARGEST and all(x.is_plain for x in loop.carried)):
        return None
    steps = outputs_like(scan, _steps_of(loop, count))
    return rebuild(outputs, lambda node, _: steps if node is scan else None)
