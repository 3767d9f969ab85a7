"""What a backend is, and what it makes of a program."""

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from operator import setitem
from typing import Any, NamedTuple, Protocol

import numpy as np

from toolkit.compiler.options import Options
from toolkit.compiler.program import Program
from toolkit.graph import internals
from toolkit.graph.nodes import Symbol


class Runner(NamedTuple):
    """A program tied to one model's arrays: ``function(*before, *data, *objects, *after)``."""

    function: Callable[..., Sequence[Any]]
    before: tuple[Any, ...]
    after: tuple[Any, ...]
    abandon: Callable[[], BaseException | None]  # cleans up after a failure, and may know its cause
    arrays: Sequence[np.ndarray]  # of the state, if it is tied to them


def arrays_of(state: Sequence[Symbol]) -> list[np.ndarray]:
    """The variables' own arrays, after making them fit for kernels to write."""
    cells = list(map(internals.storage_of, state))
    for cell in cells:
        cell[0] = np.require(cell[0], requirements=["C", "A", "W", "E"])
    return [cell[0] for cell in cells]


class Executable(Protocol):
    """Compiled code, which all models with the same program share."""

    def bind(self, variables: Sequence[Symbol], threads: int) -> Runner: ...


class Backend(Protocol):
    """Each backend is a module with this function, listed in registry.py."""

    def compile(self, program: Program, options: Options) -> Executable: ...


def store_all(targets: Iterable[Any], index: Any, values: Iterable[Any]) -> None:
    """``target[index] = value`` for each pair, with no way for Ctrl-C to come between two.

    Python handles signals only between bytecodes, and this loop has none: it runs in C.
    """
    list(map(setitem, targets, repeat(index), values))
