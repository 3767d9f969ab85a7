"""What PyTensor does otherwise while we trace and compile. All is put back afterwards.

- ``grad_scale`` and ``grad_clip`` put their settings into the graph. Their own ops are all equal,
  and PyTensor itself takes equal ops for the same in a scan's body.
- The known lengths of a new array are looked for nearby. PyTensor rewrites all of the graph behind
  them, for each array, which makes tracing quadratic.
- In a float32 model, a scan's state keeps its dtype when a constant makes a step's result float64,
  as in ``0.9 * h``. PyTensor would refuse that before narrowing could undo it.
- New symbols record no Python stack, which takes a third of the time.

While the user's code runs, it is also observed, which changes no result: new symbols note the
user's line, as scans do for their bodies, misleading methods warn, and a scan's results carry the
prints of its step function.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import GradClip, GradScale
from pytensor.graph import Apply
from pytensor.scan.op import Scan
from pytensor.tensor.variable import TensorVariable

from toolkit.graph import internals
from toolkit.graph.nodes import Accident, Symbol, promoted
from toolkit.graph.static import static_value
from toolkit.ops.gradient_edits import with_settings_as_inputs
from toolkit.support import frames
from toolkit.tracing import habits
from toolkit.tracing.trace import CALLER, Trace, current

_SCAN_INIT, _SCAN_NODE = Scan.__init__, Scan.make_node
_is_on = ContextVar("adjusted", default=False)


def _static_shape(shape: Any) -> tuple[Sequence[Symbol], Sequence[int | None]]:
    lengths = [pt.as_tensor_variable(n, ndim=0) for n in shape]
    if wrong := [n for n in lengths if "int" not in n.dtype]:
        raise TypeError(f"expected a shape of integers, got a length of {wrong[0].dtype}")
    return lengths, tuple(None if n is None else int(n) for n in map(static_value, lengths))


def _scan_node(op: Scan, *inputs: Any) -> Apply:
    layout, trace = internals.scan_layout(op), current()
    states = inputs[1 + layout.sequences :][: len(layout.recurrent)]
    pairs = enumerate(zip(states, op.inner_outputs, strict=False))
    mixed = [i for i, (old, new) in pairs if {old.dtype, new.dtype} == {"float32", "float64"}]
    if mixed and trace and trace.dtype == "float32" and not op.info.n_mit_mot:
        arguments, results = internals.inner_graph(op)
        for i in mixed:
            marked = Accident()(results[i]) if states[i].dtype == "float32" else results[i]
            results[i] = promoted(marked, states[i].dtype)
        op = internals.scan_with_body(op, arguments, results)
    return _SCAN_NODE(op, *inputs)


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
            stack.enter_context(_replacing(Scan, "make_node", _scan_node))
            for module in internals.SHAPE_INFERRING_MODULES:
                stack.enter_context(_replacing(module, "infer_static_shape", _static_shape))
        yield


def _with_line(symbol: Symbol, *_: Any) -> Symbol:
    symbol.tag.trace, symbol.tag.line = [], frames.users_line(sys._getframe(), CALLER)
    return symbol


def _scan_init(
    op: Scan, inputs: list[Symbol], outputs: list[Symbol], *rest: Any, **named: Any
) -> None:
    _SCAN_INIT(op, inputs, outputs, *rest, **named)
    internals.keep_sources(op, inputs, outputs)


@contextmanager
def observed(trace: Trace) -> Iterator[None]:
    """Inside `adjusted`, around the user's code."""
    scans, scan = list[object](), internals.SCAN_BASIC
    collecting, ordering = scan.collect_new_shareds, scan.get_updates_and_outputs

    @contextmanager
    def step_function() -> Iterator[Any]:
        with collecting() as mark:
            yield mark
        scans.append(mark)

    def results_of_step(returned: Any) -> tuple[Any, ...]:
        until, results, updates = ordering(returned)
        return until, trace.prints.leave_scan(scans.pop(), results), updates

    with ExitStack() as stack:
        stack.enter_context(_replacing(internals.GRAPH_UTILS, "add_tag_trace", _with_line))
        stack.enter_context(_replacing(Scan, "__init__", _scan_init))
        stack.enter_context(_replacing(scan, "collect_new_shareds", step_function))
        stack.enter_context(_replacing(scan, "get_updates_and_outputs", results_of_step))
        for name, doubt in habits.MISLEADING.items():
            checked = habits.warning_first(getattr(TensorVariable, name), doubt)
            stack.enter_context(_replacing(TensorVariable, name, checked))
        yield
