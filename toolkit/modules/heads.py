"""Finds a batch's heads, through wrappers, and through functions that call a loss of ours."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from toolkit.graph import tree
from toolkit.modules.cost import loss_key
from toolkit.modules.meaning import Head, meaning_of
from toolkit.state.members import Holder
from toolkit.tracing.cache import FunctionCache
from toolkit.tracing.trace import Purpose, Trace, is_inside_scan

Call = tuple[Any, Any, Any]  # a loss, its output and its target
_calls: ContextVar[list[Call] | None] = ContextVar("calls of losses", default=None)


@contextmanager
def _recording(calls: list[Call] | None) -> Iterator[None]:
    token = _calls.set(calls)
    try:
        yield
    finally:
        _calls.reset(token)


def noted(loss: Any, operands: tuple[Any, ...]) -> Any:
    """A context for the body of a loss. It tells of the call, unless another loss has made it."""
    if (calls := _calls.get()) is not None and len(operands) == 2 and not is_inside_scan():
        calls.append((loss, *operands))
    return _recording(None)


class _Root(Holder):
    _label = "the loss"

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype


class HeadFinder:
    """Called with a loss, and with the arrays that it would get."""

    def __init__(self) -> None:
        self._functions = FunctionCache()
        self._called: dict[Any, tuple[Any, ...]] = {}  # the losses that each has been seen to call

    def __call__(self, loss: Any, output: Any, target: Any) -> list[Head]:
        heads: list[Head] | None = getattr(loss, "_heads", lambda *_: None)(self, output, target)
        if heads is not None:
            return heads
        own = Head(output, target, meaning_of(loss))
        inner = self._inside(loss, output, target) if loss is not None else []
        if not isinstance(output, np.ndarray) or isinstance(target, tuple | dict):
            several = [head._replace(name=head.name or str(i)) for i, head in enumerate(inner)]
            return several or [own]
        # A regression's metrics stay on the output itself, whatever the loss compares.
        return [next((h for h in inner if h.meaning.output not in (None, "values")), own)]

    def _inside(self, loss: Any, output: Any, target: Any) -> list[Head]:
        """The heads of the losses that `loss` calls, with what it would give them."""
        key = loss_key(loss)

        def build(trace: Trace, *operands: Any) -> Any:
            trace.watch(loss)
            with _recording(calls := list[Call]()):
                getattr(loss, "symb_forward", loss)(*operands)
            trace.updates.clear()
            self._called[key] = tuple(call[0] for call in calls)
            return [call[1:] for call in calls]

        if self._called.get(key) == ():
            return []
        dtypes = [getattr(y, "dtype", None) for y in tree.leaves_by_path(output).values()]
        root = _Root("float64" if "float64" in dtypes else "float32")
        operands = self._functions.call(root, Purpose.FORWARD, key, build, output, target)
        pairs = zip(self._called[key], operands, strict=True)
        return [head for inner, given in pairs for head in self(inner, *given)]
