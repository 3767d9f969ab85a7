"""What keeps the ranks' copies of a model equal in data-parallel training."""

from collections.abc import Collection, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from toolkit.state import state_dict
from toolkit.state.members import Holder, named
from toolkit.state.variables import Buffer, Parameter, State
from toolkit.support import world
from toolkit.tracing.trace import Trace

DRIFT = 1e-4  # relative. Unlike processors may round a clipping factor differently.
MOST_COMPARED_ROWS = 10_000  # of a sparse parameter, so that its size does not show in the steps

_started: WeakSet[State] = WeakSet()
_local: WeakSet[Buffer] = WeakSet()  # updated by this rank since the ranks last agreed on them


def start_together(*objects: Any) -> None:
    """Gives all ranks rank 0's value of each variable that they have not trained with before."""
    states = (state_dict.saved_state(x).items() for x in objects if isinstance(x, Holder))
    own = {x: name for state in states for name, x in state if x not in _started}
    if own:
        values = world.current.broadcast([x.get_value() for x in own if not world.current.rank])
        if len(values) != len(own):
            raise ValueError(f"rank 0's model has {len(values)} arrays, but this one {len(own)}")
        for (x, name), value in zip(own.items(), values, strict=True):
            x.write(x.converted(value, name))
        _started.update(own)


def start_afresh() -> None:
    _started.clear()


def _size(p: Parameter) -> float:
    compared = p.readable[:: len(p.readable) // MOST_COMPARED_ROWS + 1] if p.sparse else p.readable
    return float(abs(compared).sum(dtype=float))


def require_alike(*models: Holder) -> None:
    """Raises ValueError if the ranks' parameters have drifted apart by more than rounding."""
    own = [pair for model in models for pair in named(model, Parameter)]
    sizes = np.array(world.current.gather([_size(p) for _, p in own]))
    for (name, _), column in zip(own, sizes.T, strict=True):
        if np.ptp(column) > DRIFT * column.max():
            raise ValueError(
                f"the ranks' values of {name} differ; whatever changes a model or its "
                "optimizer must run on every rank, and every optimizer needs DataParallel"
            )


def statistics_in(trace: Trace) -> list[Buffer]:
    """The saved buffers that a call updates from this rank's own rows."""
    buffers = (x for x in trace.updates if type(x) is Buffer)
    return [x for x in buffers if x.persistent and x.dtype == trace.dtype]


def note_local(changed: Sequence[Buffer]) -> None:
    _local.update(changed)


def local_buffers(model: Holder) -> list[str]:
    return [name for name, x in named(model, Buffer) if x in _local]


def settle(model: Holder, names: Collection[str]) -> list[Buffer]:
    """The buffers so named, which are about to be pooled."""
    buffers = [x for name, x in named(model, Buffer) if name in names]
    _local.difference_update(buffers)
    return buffers
