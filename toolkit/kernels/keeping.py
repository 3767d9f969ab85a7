"""Keeps from call to call what a plan makes of the weights alone, such as their packed copies.

The runtime follows a recipe again when the versions of the state that it reads have changed.
"""

from collections.abc import Collection, Sequence

from toolkit.kernels import arena
from toolkit.kernels.array import KEPT, Block
from toolkit.kernels.sizes import ceil_div, varies
from toolkit.kernels.steadiness import Recipe, Steady
from toolkit.kernels.step import Step, encode


class Keep(Steady):
    """One plan's part of a frame's kept memory, from byte `first` to `end`, and its recipes.

    `blocks` are the state that the function reads and never writes.
    """

    def __init__(self, blocks: Collection[Block], first: int) -> None:
        super().__init__(blocks)
        self.first = self.end = first
        self.count = self.arena_bytes = 0  # of the recipes
        self.code: list[int] = []  # as runtime.c's `refresh` reads it

    def must_stay(self, step: Step) -> bool:
        places = (n for x in step.arrays for n in (x.start, x.block.nbytes))
        return super().must_stay(step) or any(map(varies, (*step.words, step.tasks, *places)))

    def _room_for(self, nbytes: int) -> int:
        start = self.end
        self.end += ceil_div(nbytes, arena.ALIGNMENT) * arena.ALIGNMENT
        return start

    def take(self, recipes: Sequence[Recipe], results: Sequence[Block]) -> None:
        self.count = len(recipes)
        self._room_for(8 * (1 + len(recipes)) if recipes else 0)  # the plan's number, and versions
        for block in results:
            block.slot, block.offset = KEPT, self._room_for(block.nbytes)
        for steps in recipes:
            self.arena_bytes = max(self.arena_bytes, arena.place(steps, ()))
            slots = {x.block.slot or 0 for s in steps for x in s.reads if x.block in self.blocks}
            code = encode(steps)
            self.code += (len(slots), len(steps), len(code), *slots, *code)
