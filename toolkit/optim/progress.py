"""What the transforms of one update decide together: whether, and for whom, it is applied."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.ops.checks import all_of
from toolkit.ops.magnitude import global_norm

Condition = Symbol | bool


class Name(str):
    """A parameter's name. The type tells it from a transform's own keys in a nest of state."""

    group: str | None = None  # the key of its settings, if the optimizer was given it in a group


class TableName(Name):
    """That of a sparse parameter. Under it `update` gets, and returns, only some of the rows."""


def owner_of(path: tree.Path) -> Name | None:
    return next((part for part in path if isinstance(part, Name)), None)


def choose(condition: Condition, yes: Any, no: Any) -> Any:
    if is_symbol(condition) and yes is not no:
        return pt.switch(condition, yes, no)
    return yes if is_symbol(condition) or condition else no


def select(condition: Condition, yes: Any, no: Any) -> Any:
    """One of two like nests of state."""
    others = tree.leaves_by_path(no)
    return tree.map_with_paths(lambda path, x: choose(condition, x, others[path]), yes)


@dataclass
class Progress:
    """Each transform computes as if the update were applied. These say which results stand.

    An idle parameter has state but, in this update, no gradient; it goes along with one of zeros.
    """

    weight: Any = 1  # of the gradients in a mean over micro-batches
    is_finite: Condition = True  # or else all state stands still
    is_due: Condition = True  # or else the state of the transforms from here on does
    idle: dict[str, Condition] = field(default_factory=dict)  # whether each has one by now
    frozen: Collection[str] = ()  # those among them that may not move
    may_skip: bool = False  # whether the update is also skipped unless all of `fitting` hold
    fitting: list[Symbol] = field(default_factory=list)

    def note_squaring(self, grads: Mapping[str, Symbol]) -> None:
        norm = global_norm(grads.values())
        self.fitting.append(norm < np.sqrt(np.finfo(norm.dtype).max))

    @property
    def is_applied(self) -> Any:
        return all_of([self.is_finite, self.is_due])

    def moves(self, name: str) -> Any:
        return all_of([self.is_applied, self.idle.get(name, True)])

    def updates(self, new: Mapping[str, Symbol]) -> dict[str, Symbol]:
        """What a transform hands on: nothing for a parameter that is still idle."""
        return {
            name: choose(self.idle[name], g, pt.zeros_like(g)) if name in self.idle else g
            for name, g in new.items()
        }

    def state(self, new: Any, old: Any) -> Any:
        """What stands of a transform's new state."""
        before = tree.leaves_by_path(old)
        if differences := before.keys() ^ tree.leaves_by_path(new).keys():
            raise ValueError(
                "the optimizer's state must keep the structure that init gave it; these differ: "
                f"{differences}"
            )

        def kept(path: tree.Path, x: Any) -> Any:
            has_gradient = self.idle.get(owner_of(path) or "", True)
            return choose(all_of([self.is_due, has_gradient]), x, before[path])

        return tree.map_with_paths(kept, new)

    def steps(self, updates: Mapping[str, Symbol]) -> dict[str, Symbol]:
        """What may be added to the parameters. Minus zero leaves a number as it is, bit for bit."""
        return {k: choose(self.moves(k), x, np.array(-0.0, x.dtype)) for k, x in updates.items()}
