"""Keeps from call to call what a plan makes of the weights alone, such as their packed copies.

The steps that make it leave the plan, and are grouped into recipes. The runtime follows a recipe
again when the versions of the state that it reads have changed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from toolkit.kernels import arena
from toolkit.kernels.array import ABSOLUTE, KEPT, TAPE, Block
from toolkit.kernels.sizes import ceil_div, varies
from toolkit.kernels.step import Step, encode


class _Recipe(NamedTuple):
    """Steps that hand values to each other, and that are run again together."""

    steps: list[Step]
    slots: list[int]  # of the state that they read


def _has_sizes(step: Step) -> bool:
    places = (n for x in step.arrays for n in (x.start, x.block.nbytes))
    return any(map(varies, (*step.words, step.tasks, *places)))


def _recipes_in(steps: Sequence[Step], steady: Collection[Block]) -> list[_Recipe]:
    """The steps that follow from constants and the `steady` state alone."""
    users = defaultdict[Block, list[Step]](list)
    for step in steps:
        for x in step.arrays:
            users[x.block].append(step)

    def spread(first: Iterable[Step], found: set[Step], is_two_way: bool) -> set[Step]:
        """Adds the steps that touch what those write, or else any new block of theirs."""
        waiting, seen = list(first), set[Block]()
        while waiting:
            found.add(step := waiting.pop())
            for block in (x.block for x in (step.arrays if is_two_way else step.writes)):
                if block.slot is None and block not in seen:
                    seen.add(block)
                    waiting += (user for user in users[block] if user not in changing)
        return found

    def changes(step: Step) -> bool:
        given = (x.block for x in step.reads if x.block.slot not in (None, ABSOLUTE))
        is_fed = any(block not in steady for block in given)
        writes_outside = any(x.block.slot is not None for x in step.writes)
        return is_fed or writes_outside or step.may_fail or _has_sizes(step)

    changing = set[Step]()
    spread(filter(changes, steps), changing, is_two_way=False)
    recipes: dict[Step, _Recipe] = {}
    for step in steps:
        if step not in changing:
            if step not in recipes:
                recipes |= dict.fromkeys(spread([step], set(), is_two_way=True), _Recipe([], []))
            recipes[step].steps.append(step)
            recipes[step].slots.extend(x.block.slot or 0 for x in step.reads if x.block in steady)
    return [recipe for step, recipe in recipes.items() if step is recipe.steps[0]]


class Keep:
    """One plan's part of a frame's kept memory, from byte `first` to `end`, and its recipes.

    `steady` is the state that the function reads and never writes.
    """

    def __init__(self, steady: Collection[Block], first: int) -> None:
        self._state, self._is_steady = steady, dict[Block, bool]()
        self.first = self.end = first
        self.count = self.arena_bytes = 0  # of the recipes
        self.code: list[int] = []  # as runtime.c's `refresh` reads it

    def is_steady(self, block: Block) -> bool:
        """Sizes do not count against it here, so that all plans make the same choices."""
        if block in self._is_steady:
            return self._is_steady[block]
        return block in self._state or block.slot in (ABSOLUTE, TAPE)

    def note(self, step: Step) -> None:
        is_steady = all(self.is_steady(x.block) for x in step.reads)
        for x in step.writes:
            self._is_steady[x.block] = is_steady and self._is_steady.get(x.block, True)

    def _take(self, nbytes: int) -> int:
        start = self.end
        self.end += ceil_div(nbytes, arena.ALIGNMENT) * arena.ALIGNMENT
        return start

    def take_from(self, steps: Sequence[Step], needed: Collection[Block]) -> list[Step]:
        """Returns the steps that must run on every call. `needed` is read after all of them."""
        recipes = _recipes_in(steps, self._state)
        taken = {step for recipe in recipes for step in recipe.steps}
        left = [step for step in steps if step not in taken]
        read = {*needed, *(x.block for step in left for x in step.reads)}
        self.count = len(recipes)
        self._take(8 * (1 + len(recipes)) if recipes else 0)  # the plan's number, and the versions
        for own, slots in recipes:
            for block in (x.block for step in own for x in step.writes):
                if block.slot is None and block in read:
                    block.slot, block.offset = KEPT, self._take(block.nbytes)
            self.arena_bytes = max(self.arena_bytes, arena.place(own, ()))
            code = encode(own)
            self.code += (len(slots), len(own), len(code), *slots, *code)
        return left
