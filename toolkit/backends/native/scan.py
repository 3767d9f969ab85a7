"""Runs PyTensor's scan on the kernels: its body is planned once, and the runtime repeats it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pytensor.graph import Apply, Constant
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import Subtensor

from toolkit.backends.native.lengths import whole
from toolkit.graph import internals
from toolkit.graph.nodes import Symbol
from toolkit.kernels.array import Array
from toolkit.kernels.plan import Plan
from toolkit.kernels.repeat import Repeat
from toolkit.ops.checks import Require

# Plans a scan's body: from its inputs' arrays to its outputs'.
Body = Callable[[Plan, Sequence[Array]], list[Array]]


def _is_last_enough(y: Symbol, clients: Mapping[Symbol, Sequence[Apply]], results: Any) -> bool:
    def takes_last(node: Apply) -> bool:
        if isinstance(node.op, Shape | Shape_i):
            return True
        if isinstance(node.op, SpecifyShape | Require) and y is node.inputs[0]:
            return y not in node.inputs[1:] and _is_last_enough(node.outputs[0], clients, results)
        indices = node.inputs[1:]
        if not isinstance(node.op, Subtensor) or not all(isinstance(i, Constant) for i in indices):
            return False
        first = internals.basic_indices(node.op, [i.data for i in indices])[:1]
        is_tail = first == (slice(1, None),)  # as scan drops the initial state
        return first == (-1,) or (is_tail and _is_last_enough(node.outputs[0], clients, results))

    return y not in results and all(map(takes_last, clients[y]))


def last_only(node: Apply, clients: Mapping[Symbol, Sequence[Apply]], results: Any) -> list[bool]:
    """For each output, whether nothing but its last step is used, as for a sum of gradients."""
    return [_is_last_enough(y, clients, results) for y in node.outputs]


def lengths(node: Apply) -> list[int]:
    """Which inputs are numbers of steps: the scan's own, and those of the outputs it collects."""
    layout = internals.scan_layout(node.op)
    first = 1 + layout.sequences + len(layout.recurrent)
    return [0, *range(first, first + layout.collected)]


def launch(
    body: Body, only_last: list[bool], plan: Plan, node: Apply, count: Any, *arrays: Any
) -> list[Array]:
    layout, steps = internals.scan_layout(node.op), whole(count)
    if steps < 0:
        raise ValueError(f"a scan cannot take {steps} steps")
    loop, given = Repeat(plan, steps), iter(arrays)
    inputs = [loop.at(next(given), 0) for _ in range(layout.sequences)]
    targets: list[Array] = []
    outputs: list[Array] = []
    for (reads, writes), is_last_enough in zip(layout.recurrent, only_last, strict=False):
        first, past = next(given), -min(reads)
        if (reads, writes) == ((-1,), None) and is_last_enough and first.shape[0] == steps + 1:
            state = plan.copy(first.take(0))
            history = state.broadcast_to(first.shape)
            views = dict.fromkeys((-1, 0), loop.whole(state, is_written=True))
        else:
            history = plan.copy(first) if writes else _history(plan, first, past, steps)
            views = {
                t: loop.at(history, past + t, is_written=True) for t in {*reads, *(writes or [0])}
            }
        inputs += [views[tap] for tap in reads]
        targets += [views[tap] for tap in writes or [0]]
        outputs.append(history)
    counts = [whole(next(given)) for _ in range(layout.collected)]
    inputs += map(loop.whole, given)

    values = body(loop.plan, inputs)
    for length, value in zip(counts, values[len(targets) :], strict=True):
        outputs.append(plan.empty((length, *value.shape), value.dtype))
        plan.fill(outputs[-1].take(slice(steps, None)), 0)
        targets.append(loop.at(outputs[-1], 0, is_written=True))
    loop.finish(zip(targets, values, strict=True))
    return outputs


def _history(plan: Plan, first: Array, past: int, steps: int) -> Array:
    """Room for a state's every value, of which only the first ones are known."""
    history = plan.empty(first.shape, first.dtype)
    plan.assign(history.take(slice(past)), first.take(slice(past)))
    plan.fill(history.take(slice(past + steps, None)), 0)
    return history
