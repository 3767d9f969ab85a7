"""How a module's symbolic method is called: inside the trace, with its inputs spread."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from toolkit import tracing


def traced(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a `symb_forward`, so that calling it directly is the same as calling the module."""
    if getattr(method, "is_traced", False):
        return method
    declared = list(inspect.signature(method).parameters.values())[1:]
    positional = [p for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    named = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    kinds = {p.kind for p in declared}
    takes_several = len(positional) > 1 or inspect.Parameter.VAR_POSITIONAL in kinds
    needs_several = sum(p.default is p.empty for p in positional) > 1
    takes_any_name = inspect.Parameter.VAR_KEYWORD in kinds

    def spreads_by_name(nest: Mapping[Any, Any]) -> bool:
        # With `(self, batch, mask=None)`, a dict that lacks "batch" is the batch.
        if len(named) < 2 and not (takes_any_name and not named):
            return False
        return needs_several or not named or named[0].name in nest

    @functools.wraps(method)
    def wrapper(self: Any, *inputs: Any, **keywords: Any) -> Any:
        if len(inputs) == 1:
            (nest,) = inputs
            is_whole = len(positional) > 1 and positional[1].name in keywords
            if is_whole:
                pass
            elif (isinstance(nest, tuple) and takes_several) or (
                isinstance(nest, list) and needs_several
            ):
                inputs = tuple(nest)
            elif isinstance(nest, Mapping) and spreads_by_name(nest):
                inputs, keywords = (), {**nest, **keywords}
        if trace := tracing.current():
            return trace.run(self, method, inputs, keywords)
        with tracing.located(type(self).__name__, None):
            return method(self, *inputs, **keywords)

    wrapper.is_traced = True  # type: ignore[attr-defined]
    return wrapper
