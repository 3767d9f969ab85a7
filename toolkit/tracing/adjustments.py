"""What PyTensor does otherwise while we trace and compile. All is put back afterwards.

- ``grad_scale`` and ``grad_clip`` put their settings into the graph. Their own ops are all equal,
  and PyTensor itself takes equal ops for the same in a scan's body.
- The known lengths of a new array are looked for nearby. PyTensor rewrites all of the graph behind
  them, for each array, which makes tracing quadratic.
- New symbols record no Python stack, which takes a third of the time. They have their origins.
"""

from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import Callable
import Iterator
import pytensor
import pytensor.tensor as pt
import Sequence
from pytensor.gradient import GradClip, GradScale

from toolkit.graph import internals
from toolkit.graph.nodes import Symbol
from toolkit.graph.static import static_value
from toolkit.ops.gradient_edits import with_settings_as_inputs

_is_on = ContextVar("adjusted", default=False)


def _static_shape(shape: Any) -> tuple[Sequence[Symbol], Sequence[int | None]]:
    lengths = [pt.as_tensor_variable(n, ndim=0) for n in shape]
    if wrong := [n for n in lengths if "int" not in n.dtype]:
        raise TypeError(f"expected a shape of integers, got a length of {wrong[0].dtype}")
    return lengths, tuple(None if n is None else int(n) for n in map(static_value, lengths))


@contextmanager
def _replacing(owner: Any, name: str, ours: Callable[..., Any]) -> Iterator[None]:
    theirs, is_inherited = getattr(owner, name), name not in vars(owner)

    def either(*arguments: Any, **named: Any) -> Any:
        return (ours if _is_on.get() else theirs)(*arguments, **named)

    setattr(owner, name, either)
    try:
        yield
    finally:
        delattr(owner, name) if is_inherited else setattr(owner, name, theirs)


@contextmanager
def adjusted() -> Iterator[None]:
    """The caller holds the lock on compiling."""
    with ExitStack() as stack:
        if not _is_on.get():
            stack.callback(_is_on.reset, _is_on.set(True))
            stack.enter_context(pytensor.config.change_flags(traceback__limit=0))
            for op in (GradScale, GradClip):
                stack.enter_context(_replacing(op, "make_node", with_settings_as_inputs))
            for module in internals.SHAPE_INFERRING_MODULES:
                stack.enter_context(_replacing(module, "infer_static_shape", _static_shape))
        yield
