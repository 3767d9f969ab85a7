"""What keeps the ranks' copies of a model equal in data-parallel training."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

import pytensor.tensor as pt

from toolkit import tree, weights, world
from toolkit.members import Holder, named
from toolkit.ops.graph import Symbol, is_symbol
from toolkit.tracing import Trace
from toolkit.variables import Buffer, Parameter, State

_started: WeakSet[State] = WeakSet()


def start_together(model: Holder) -> None:
    """Gives all ranks rank 0's value of each variable that they have not trained before."""
    if world.current.size == 1:
        return
    own = {name: x for name, x in weights.saved_state(model).items() if x not in _started}
    if own:
        is_root = world.current.rank == 0
        values = world.current.broadcast({k: x.get_value() for k, x in own.items() if is_root})
        if values.keys() != own.keys():
            raise ValueError(f"this model and rank 0's differ in {sorted(values.keys() ^ own)}")
        for name, x in own.items():
            x.array[...] = x.converted(values[name], name)
        _started.update(own.values())


class Share(NamedTuple):
    """How much a batch counts, and whether its cost is a sum over the rows rather than a mean."""

    weight: Any
    is_sum: bool


def share_of(cost: Symbol, loss: Any, batch: Any) -> Share:
    """Its rows or, where a loss skips or weights some, what that has divided by."""
    is_sum, count = getattr(loss, "reduction", None) == "sum", getattr(cost.tag, "count", None)
    arrays = [x for x in tree.leaves_by_path(batch).values() if is_symbol(x) and x.ndim]
    rows = arrays[0].shape[0] if arrays else 1
    return Share(pt.as_tensor_variable(rows if count is None else count), is_sum)


def statistics_in(trace: Trace) -> list[Buffer]:
    """The saved buffers that a call updates from this rank's own rows."""
    buffers = (x for x in trace.updates if type(x) is Buffer)
    return [x for x in buffers if x.persistent and x.dtype == trace.dtype]


def note_contribution(trace: Trace, share: Share, parameters: Sequence[Parameter]) -> None:
    """Makes a gradient call leave, for the next update, its weight and the buffers it changed."""
    changed = statistics_in(trace)

    def note(weight: Any) -> None:
        for parameter in parameters:
            parameter.grad.weight += float(weight)
            parameter.grad.is_sum = share.is_sum
        for buffer in changed:
            buffer.is_local = True

    trace.taps.append((share.weight, note))


def local_buffers(model: Holder) -> list[str]:
    return [name for name, x in named(model, Buffer) if x.is_local]


def take_buffers(model: Holder, names: Collection[str]) -> list[Buffer]:
    """The buffers of those names, which are about to be equal on all ranks again."""
    buffers = [x for name, x in named(model, Buffer) if name in names]
    for buffer in buffers:
        buffer.is_local = False
    return buffers
