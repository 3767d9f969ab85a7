"""Gives a plan's intermediate arrays their places, in memory that they take turns to use."""

from collections.abc import Collection, Sequence

from toolkit.kernels import build, sizes
from toolkit.kernels.array import ARENA, Block
from toolkit.kernels.step import Step

ALIGNMENT, ANYWHERE, RELEASE = 64, -1, -2  # as in arena.h


def place(steps: Sequence[Step], kept: Collection[Block]) -> int:
    """Places the new blocks, and returns the bytes needed. The `kept` ones outlive the steps."""
    uses = [[array.block for array in step.arrays] for step in steps]
    last_use = {block: now for now, blocks in enumerate(uses) for block in blocks}
    last_use.update(dict.fromkeys(kept, len(steps)))
    earlier = [block for block in last_use if block.slot == ARENA]
    live = {block: number for number, block in enumerate(earlier)}  # to the numbers of their places
    events = [word for block in earlier for word in (live[block], block.nbytes, block.offset)]
    new, count = dict[Block, int](), len(live)
    for now, step in enumerate(steps):
        dying = [block for block in step.replaceable if block in live and last_use[block] == now]
        for block in uses[now]:
            if block.slot is not None or block in new:
                continue
            if old := next((old for old in dying if old.nbytes == block.nbytes), None):
                dying.remove(old)
                new[block] = live[block] = live.pop(old)
            else:
                new[block] = live[block] = count
                events += (count, block.nbytes, ANYWHERE)
                count += 1
        for block in uses[now]:
            if last_use[block] == now and block in live:
                events += (live.pop(block), block.nbytes, RELEASE)
    helper = build.address(build.source_of("runtime"), "place")
    top, *offsets = sizes.call(helper, [count, len(events) // 3, *events], 1 + count, 2 * count + 2)
    for block, number in new.items():
        block.slot, block.offset = ARENA, offsets[number]
    return top
