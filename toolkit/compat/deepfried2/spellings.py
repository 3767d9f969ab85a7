"""Second names for arguments and attributes, where DeepFried2's and the toolkit's differ."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def renamed(owner: str, keywords: dict[str, Any], **names: str) -> dict[str, Any]:
    """`keywords`, with each key of `names` replaced by its value."""
    for other, own in names.items():
        if other in keywords and own in keywords:
            raise TypeError(f"{owner}: expected {other} or {own}, got both")
    return {names.get(name, name): value for name, value in keywords.items()}


def also_takes(**names: str) -> Callable[[Function], Function]:
    """Lets a function take each key of `names` for the parameter that is its value."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def wrapper(*args: Any, **keywords: Any) -> Any:
            return function(*args, **renamed(function.__qualname__, keywords, **names))

        return cast(Function, wrapper)

    return decorate


def alias(name: str) -> Any:
    """A property that reads and writes another attribute."""
    return property(
        lambda self: getattr(self, name), lambda self, value: setattr(self, name, value)
    )
