"""What keeps the ranks' copies of a model equal in data-parallel training."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
import pytensor.tensor as pt

from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.modules.cost import reduction_of
from toolkit.ops.collective import sum_over_ranks
from toolkit.state import state_dict
from toolkit.state.members import Holder, named
from toolkit.state.variables import Buffer, Parameter, State
from toolkit.support import arguments, world
from toolkit.tracing.operands import double
from toolkit.tracing.trace import Trace

DRIFT = 1e-4  # relative. Unlike processors may round a clipping factor differently.

_started: WeakSet[State] = WeakSet()


def start_together(*objects: Any) -> None:
    """Gives all ranks rank 0's value of each variable that they have not trained with before."""
    if world.current.size == 1:
        return
    states = (state_dict.saved_state(x).items() for x in objects if isinstance(x, Holder))
    own = {x: name for state in states for name, x in state if x not in _started}
    if own:
        values = world.current.broadcast([x.get_value() for x in own if not world.current.rank])
        if len(values) != len(own):
            raise ValueError(f"rank 0's model has {len(values)} arrays, but this one {len(own)}")
        for (x, name), value in zip(own.items(), values, strict=True):
            x.array[...] = x.converted(value, name)
        _started.update(own)


def start_afresh() -> None:
    _started.clear()


def require_alike(*models: Holder) -> None:
    """Raises ValueError if the ranks' parameters have drifted apart by more than rounding."""
    if world.current.size > 1:
        own = [pair for model in models for pair in named(model, Parameter)]
        sizes = np.array(
            world.current.gather([abs(p.get_value()).sum(dtype=float) for _, p in own])
        )
        for (name, _), column in zip(own, sizes.T, strict=True):
            if np.ptp(column) > DRIFT * column.max():
                raise ValueError(
                    f"the ranks' values of {name} differ; whatever changes a model or its "
                    "optimizer must run on every rank, and every optimizer needs DataParallel"
                )


class Share(NamedTuple):
    """How much a batch counts, and whether its cost is a sum over the rows rather than a mean."""

    weight: Any
    is_sum: bool


def share_of(cost: Symbol, batch: Any) -> Share:
    """Its rows or, where a loss skips or weights some, what that has divided by."""
    kind, count = reduction_of(cost)
    if kind == "mixed" and world.current.size > 1:
        arguments.warn(
            "this loss adds terms with reduction='sum' to others, so the ranks cannot join it as "
            "one process would, and average it instead; use reduction='mean' throughout"
        )
    arrays = [x for x in tree.leaves_by_path(batch).values() if is_symbol(x) and x.ndim]
    rows = arrays[0].shape[0] if arrays else 1
    return Share(pt.as_tensor_variable(rows if count is None else count), kind == "sum")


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


def moments_over_ranks(count: Any, mean: Symbol, variance: Symbol) -> tuple[Symbol, Symbol, Symbol]:
    """The count and the moments of all ranks' batches together."""
    own, exact = double(count), mean.astype("float64")
    total, first = sum_over_ranks(own, own * exact)
    (second,) = sum_over_ranks(own * (variance + pt.square(exact - first / total)))
    return total, (first / total).astype(mean.dtype), (second / total).astype(mean.dtype)
