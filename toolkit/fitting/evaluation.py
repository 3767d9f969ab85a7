"""Running a model over a data set in batches, in eval mode."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from toolkit.data import Batches, rows
from toolkit.fitting import feeding
from toolkit.fitting.measures import Measures, Metrics
from toolkit.fitting.tally import Tally
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol
from toolkit.modules.cost import LossFunction, guarded, loss_key, total_cost
from toolkit.modules.module import Module, in_mode, require_model
from toolkit.modules.terms import terms_of
from toolkit.support import world
from toolkit.tracing.trace import Purpose, Trace

BATCH_SIZE = 256


def predict(model: Module, data: Any, *, batch_size: int = BATCH_SIZE) -> Any:
    """Computes a model's output for a whole data set, in eval mode and in batches.

    `data` is an array of shape ``(rows, ...)``, a DataFrame, a tuple or dict of those, or an
    iterable of batches of inputs. The outputs are joined along their first axis, to
    ``(rows, ...)``. Afterwards the model is back in its earlier mode.
    """
    batches, outputs = feeding.whole(data), []
    if feeding.as_arrays(data, None) is not None:
        is_empty = not rows.count_rows(data)
        batches = [data] if is_empty else Batches(data, batch_size=batch_size, shard=False)
    with in_mode([require_model("predict", model)], False):
        for batch in batches:
            output, count = model.forward(batch), rows.batch_rows(batch)
            outputs.append(tree.leaves_by_path(output))
            if shapes := [y.shape for y in outputs[-1].values() if y.shape[:1] != (count,)]:
                raise ValueError(
                    f"predict: expected outputs with the batch's {count} rows first, got shape "
                    f"{shapes[0]}"
                )
    if not outputs:
        raise ValueError("predict: there is no batch")
    return tree.map_with_paths(lambda path, _: np.concatenate([y[path] for y in outputs]), output)


def pair(batch: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(batch) != 2:
        raise ValueError(
            f"expected batches of (inputs, targets), got one of {len(batch)} parts; pass targets, "
            "and put arrays that go together in a tuple, not a list"
        )
    return batch


def in_terms(trace: Trace, cost: Symbol, batch: Any) -> list[Any]:
    """The cost, for its guard, and then what `Tally.add_terms` takes."""
    return [guarded(trace, cost), *map(tuple, terms_of(cost, batch))]


def measure(
    model: Module,
    batches: Iterable[Any],
    loss: LossFunction | None,
    measures: Measures,
    is_shared: bool,
) -> dict[str, float]:
    """If `is_shared`, over the batches of all ranks."""

    def build(trace: Trace, x: Any, target: Any) -> Any:
        output = model(x)
        if loss is None:
            return output, []
        cost = total_cost(trace, loss, output, target)
        return output if measures else None, in_terms(trace, cost, x)

    tally, steps = Tally(measures), 0
    variant = ("evaluate", loss and loss_key(loss), bool(measures))
    for x, target in map(pair, map(feeding.arguments_of, batches)):
        output, costs = model._functions.call(model, Purpose.FORWARD, variant, build, x, target)
        tally.add_terms(costs[1:])
        tally.measure(output, target, rows.batch_rows(x))
        steps += 1
    if is_shared:
        tally, steps = tally.pooled(), max(world.current.gather(steps))
    if not steps:
        raise ValueError("there is no batch to evaluate; has a generator been used up?")
    return tally.values()


def evaluate(
    model: Module,
    data: Any,
    targets: Any = None,
    *,
    loss: LossFunction | None = None,
    metrics: Metrics = (),
    batch_size: int = BATCH_SIZE,
) -> dict[str, float]:
    """Measures the loss and the metrics over a whole data set, in eval mode and in batches.

    It returns a dict of floats, with ``"loss"`` if a loss is given and an entry for each metric.
    The arguments are as for `fit`. Afterwards the model is back in its earlier mode.
    """
    if loss is None and not metrics:
        raise ValueError("evaluate: expected a loss or some metrics")
    with in_mode([require_model("evaluate", model)], False):
        batches = feeding.in_order(data, targets, batch_size)
        return measure(model, batches, loss, Measures(metrics, loss), is_shared=False)
