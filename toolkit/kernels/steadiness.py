"""Finds the steps of a plan that need not run every time, since what they read stays the same."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from toolkit.kernels.array import ABSOLUTE, TAPE, Block
from toolkit.kernels.step import Step

Recipe = list[Step]  # steps that hand values to each other, and so must run together


class Steady(ABC):
    """Takes from a plan the steps that follow from constants and `blocks` alone."""

    def __init__(self, blocks: Collection[Block]) -> None:
        self.blocks, self._made = blocks, dict[Block, bool]()

    def __contains__(self, block: Block) -> bool:
        """Sizes do not count against a block here, so that all plans make the same choices."""
        if block in self._made:
            return self._made[block]
        return block in self.blocks or block.slot in (ABSOLUTE, TAPE)

    def note(self, step: Step) -> None:
        is_steady = all(x.block in self for x in step.reads)
        for x in step.writes:
            self._made[x.block] = is_steady and self._made.get(x.block, True)

    def must_stay(self, step: Step) -> bool:
        given = (x.block for x in step.reads if x.block.slot not in (None, ABSOLUTE))
        is_fed = any(block not in self.blocks for block in given)
        return is_fed or step.may_fail or any(x.block.slot is not None for x in step.writes)

    @abstractmethod
    def take(self, recipes: Sequence[Recipe], results: Sequence[Block]) -> None:
        """Sees to it that the recipes run, and gives their results a place."""

    def take_from(self, steps: Sequence[Step], needed: Collection[Block]) -> list[Step]:
        """Returns the steps that are left. `needed` is read after all of them."""
        users = defaultdict[Block, list[Step]](list)
        for step in steps:
            for x in step.arrays:
                users[x.block].append(step)

        def spread(first: Iterable[Step], is_two_way: bool, barred: Collection[Step]) -> set[Step]:
            """With the steps that touch what those write, or else any new block of theirs."""
            waiting, found, seen = list(first), set[Step](), set[Block]()
            while waiting:
                found.add(step := waiting.pop())
                for block in (x.block for x in (step.arrays if is_two_way else step.writes)):
                    if block.slot is None and block not in seen:
                        seen.add(block)
                        waiting += (user for user in users[block] if user not in barred)
            return found

        left = spread(filter(self.must_stay, steps), is_two_way=False, barred=())
        recipes: dict[Step, Recipe] = {}
        taken = [step for step in steps if step not in left]
        for step in taken:
            if step not in recipes:
                recipes |= dict.fromkeys(spread([step], is_two_way=True, barred=left), Recipe())
            recipes[step].append(step)
        made = dict.fromkeys(x.block for step in taken for x in step.writes)
        results = [x for x in made if x in needed or not left.isdisjoint(users[x])]
        self.take([recipes[step] for step in taken if step is recipes[step][0]], results)
        return [step for step in steps if step in left]
