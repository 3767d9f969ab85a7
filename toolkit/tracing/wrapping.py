"""How a module's symbolic method is called: inside the trace, with its inputs spread."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from toolkit.state.numbers import symbolic_code
from toolkit.tracing.trace import current, is_inside_scan, located, refuse_inside_scan

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# For each listener, the results so far that it wants.
_Listener = tuple[dict[Hashable, list[Any]], bool, Callable[[Any], Any] | None]
_listeners: ContextVar[tuple[_Listener, ...]] = ContextVar("listeners", default=())
_running: ContextVar[Any] = ContextVar("running", default=None)


def spreader(
    function: Callable[..., Any], skip: int
) -> Callable[[tuple[Any, ...], dict[str, Any]], Arguments]:
    """Spreads a lone tuple or dict over the arguments of `function`, if it declares several.

    A function of ``*inputs`` and ``**named`` alone is taken to pass them on, and gets them as they
    are.
    """
    try:
        declared = list(inspect.signature(function).parameters.values())[skip:]
    except (TypeError, ValueError):
        declared = []
    positional = [p for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    named = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    has_rest = any(p.kind is p.VAR_POSITIONAL for p in declared)
    has_any_name = any(p.kind is p.VAR_KEYWORD for p in declared)
    passes_on = has_rest and has_any_name and not named
    needs_several = sum(p.default is p.empty for p in positional) > 1

    def spread(inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Arguments:
        if len(inputs) != 1 or passes_on or any(p.name in keywords for p in positional[1:2]):
            return inputs, keywords
        (nest,) = inputs
        if isinstance(nest, tuple) and (len(positional) > 1 or has_rest):
            return nest, keywords
        if isinstance(nest, list) and needs_several:
            return tuple(nest), keywords
        if isinstance(nest, Mapping):
            # With `(self, batch, mask=None)`, a dict that lacks "batch" is the batch.
            fits = (
                needs_several or named[0].name in nest
                if len(named) > 1
                else has_any_name and not named
            )
            if fits:
                return (), {**nest, **keywords}
        return inputs, keywords

    return spread


@contextmanager
def listening(
    keys: Iterable[Hashable], in_scans: bool = True, edit: Callable[[Any], Any] | None = None
) -> Iterator[dict[Hashable, list[Any]]]:
    """Collects the results of every call of some modules, whose ids are the keys, or whatever
    else is reported under those.

    A call inside a scan has no result outside it. It is an error if those are wanted too.
    With `edit`, the callers get, and it collects, what that makes of each result.
    """
    heard: dict[Hashable, list[Any]] = {key: [] for key in keys}
    token = _listeners.set((*_listeners.get(), (heard, in_scans, edit)))
    try:
        yield heard
    finally:
        _listeners.reset(token)


def report(key: Hashable, result: Any) -> Any:
    """Hands a result to those who listen for it, and returns what they make of it."""
    for heard, in_scans, edit in _listeners.get():
        if key in heard and (in_scans or not is_inside_scan()):
            refuse_inside_scan("capture an output", "return it as part of the state")
            result = edit(result) if edit else result
            heard[key].append(result)
    return result


def traced(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a `symb_forward`, so that calling it directly is the same as calling the module."""
    if getattr(method, "is_traced", False):
        return method
    spread = spreader(method, skip=1)

    @functools.wraps(method)
    def wrapper(self: Any, *inputs: Any, **keywords: Any) -> Any:
        inputs, keywords = spread(inputs, keywords)
        if _running.get() is self:  # a call of super()'s
            return method(self, *inputs, **keywords)
        token = _running.set(self)
        try:
            if trace := current():
                result = trace.run(self, method, inputs, keywords)
            else:
                with symbolic_code(), located(type(self).__name__, None):
                    result = method(self, *inputs, **keywords)
        finally:
            _running.reset(token)
        return report(id(self), result)

    wrapper.is_traced = True  # type: ignore[attr-defined]
    return wrapper
