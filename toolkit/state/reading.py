"""What Python code may read, as far as the names in it tell."""

import dis
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from toolkit.support.frames import is_library

# Methods that a trace runs without naming them.
_ENTRY_POINTS = ("symb_forward", "get_stat_updates", "__call__", "__getattr__", "__getitem__")


def is_users(definition: type | FunctionType) -> bool:
    return not is_library(str(definition.__module__))


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _with_inner(inner)


def global_names(function: FunctionType) -> list[str]:
    steps = (step for code in _with_inner(function.__code__) for step in dis.get_instructions(code))
    return list(dict.fromkeys(step.argval for step in steps if step.opname == "LOAD_GLOBAL"))


def content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not bound yet
        return None


def variables_of(function: FunctionType) -> dict[str, Any]:
    """The globals that a function names, what it closes over, and its defaults."""
    code, cells = function.__code__, map(content, function.__closure__ or ())
    last_first = code.co_varnames[: code.co_argcount][::-1]
    return {
        **{name: function.__globals__.get(name) for name in global_names(function)},
        **dict(zip(code.co_freevars, cells, strict=True)),
        **dict(zip(last_first, (function.__defaults__ or ())[::-1], strict=False)),
        **(function.__kwdefaults__ or {}),
    }


def names_read(objects: Iterable[Any], known: Iterable[str] = ()) -> set[str]:
    """The names and strings in the user's code that a trace of some objects may run.

    That code is the functions among `objects`, the others' methods that are entry points or
    `known`, and in turn the methods and functions which those name.
    """
    todo = list(objects)
    namespaces = [vars(cls) for cls in {cls for x in todo for cls in type(x).__mro__}]
    names: set[str] = set()
    seen: set[FunctionType] = set()

    def add(new: Iterable[Any]) -> None:
        for name in {name for name in new if isinstance(name, str)} - names:
            names.add(name)
            todo.extend(namespace[name] for namespace in namespaces if name in namespace)

    add([*_ENTRY_POINTS, *known])
    while todo:
        item = todo.pop()
        if isinstance(item, property):
            todo.append(item.fget)
        elif isinstance(item, staticmethod | classmethod) or inspect.ismethod(item):
            todo.append(item.__func__)
        elif isinstance(item, FunctionType) and item not in seen and is_users(item):
            seen.add(item)
            if hasattr(item, "__wrapped__"):
                todo.append(item.__wrapped__)
                continue
            todo += variables_of(item).values()
            for code in _with_inner(item.__code__):
                add([*code.co_names, *code.co_freevars, *code.co_varnames, *code.co_consts])
    return names
