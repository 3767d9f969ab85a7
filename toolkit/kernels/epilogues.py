"""Moves an elementwise loop into the product before it, which runs it while the tile is hot.

That serves any activation, norm, mask or residual. The kernels' side is in epilogue.h.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from toolkit.kernels import build
from toolkit.kernels.array import FIRST_FREE_SLOT, Array, Block
from toolkit.kernels.interface import kernel
from toolkit.kernels.step import Step

MOST_STREAMS = 3  # a loop over more arrays is faster in one long run, where prefetching works


def _streams(loop: Step) -> int:
    return len(loop.writes) + sum(x.ndim > 0 and all(x.strides) for x in loop.reads)


def _is_outside(block: Block) -> bool:
    return (block.slot or 0) >= FIRST_FREE_SLOT


def _memory(x: Array) -> Hashable:
    """A result that goes straight into the state has a block of its own, but the state's slot."""
    return x.block.slot if _is_outside(x.block) else x.block


def _joined(product: Step, loop: Step, renamed: dict[Block, Block]) -> Step:
    def moved(arrays: Sequence[Array]) -> list[Array]:
        return [x._replace(block=renamed.get(x.block, x.block)) for x in arrays]

    map_part = build.address(build.source_of("strided"), "map_part")
    return replace(
        product,
        writes=moved([*product.writes, *loop.writes]),
        reads=moved([*product.reads, *loop.reads]),
        order=moved([*product.arrays, *loop.arrays]),
        words=[*product.words[:-1], 1, map_part, len(product.arrays), *loop.words],
        replaceable=(),
        finishes=None,
    )


def _in_place(result: Block, loop: Step) -> dict[Block, Block]:
    """An output of the loop that the product can write its own result into, if there is one."""
    read = {*map(_memory, loop.reads)}
    for x in loop.writes:
        if _memory(x) not in read and x.block.nbytes == result.nbytes:
            return {result: x.block}
    return {}


def fuse(steps: Sequence[Step], needed: Collection[Block]) -> list[Step]:
    """The steps, with fewer loops. `needed` is read after all of them."""
    if not any(step.finishes for step in steps):
        return [*steps]
    looping = kernel("strided", "map").address
    users = Counter(block for step in steps for block in {x.block for x in step.arrays})
    fused: list[Step] = []
    written, touched, checked = dict[Hashable, int](), dict[Hashable, int](), -1  # when last

    def products_before(loop: Step) -> range:
        """The steps that finish one of its inputs, if it can run as early as they do."""
        last = max((written.get(_memory(x), -1) for x in loop.reads), default=-1)
        result = fused[last].finishes if last >= 0 else None
        if result not in loop.replaceable or _streams(loop) > MOST_STREAMS:
            return range(0)
        first = last
        while first and fused[first - 1].finishes is result:
            first -= 1
        earliest = max(
            *(written.get(_memory(x), -1) for x in loop.reads if x.block is not result),
            *(touched.get(_memory(x), -1) for x in loop.writes),
            checked if any(_is_outside(x.block) for x in loop.writes) else -1,
        )
        return range(first, last + 1) if earliest < first else range(0)

    for step in steps:
        if step.function == looping and (products := products_before(step)):
            now, result = products[-1], fused[products[-1]].finishes
            assert result
            is_shared = result in needed or users[result] > len(products) + 1
            renamed = {} if is_shared or result.slot is not None else _in_place(result, step)
            for i in products:
                fused[i] = _joined(fused[i], step, renamed)
        else:
            now = len(fused)
            fused.append(step)
        written |= dict.fromkeys(map(_memory, step.writes), now)
        for memory in map(_memory, step.arrays):
            touched[memory] = max(now, touched.get(memory, -1))
        checked = now if step.may_fail else checked
    return fused
