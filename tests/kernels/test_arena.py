from itertools import combinations

import numpy as np
import pytest

from toolkit.kernels import arena
from toolkit.kernels.array import Array, Block
from toolkit.kernels.step import Step


def use(blocks, replaceable):
    arrays = [Array(block, "uint8", (block.nbytes,), (1,)) for block in blocks]
    return Step(0, arrays[:1], arrays[1:], [], 1, replaceable, False, ("", ""))


@pytest.mark.parametrize("seed", range(20))
def test_blocks_that_live_together_lie_apart(seed):
    rng = np.random.default_rng(seed)
    blocks = [Block(int(n)) for n in rng.choice([0, 1, 64, 65, 1000, 4096], 40)]
    steps = [
        use([block, *(blocks[i] for i in rng.integers(max(0, now - 6), now + 1, 2))], [])
        for now, block in enumerate(blocks)
    ]
    top = arena.place(steps, kept=blocks[:1])
    last = {
        block: now for now, step in enumerate(steps) for block in [x.block for x in step.arrays]
    }
    last[blocks[0]] = len(steps)
    for (_, a), (born, b) in combinations(enumerate(blocks), 2):
        if last[a] >= born and a.nbytes and b.nbytes:
            assert a.offset + a.nbytes <= b.offset or b.offset + b.nbytes <= a.offset
    assert all(block.offset % arena.ALIGNMENT == 0 for block in blocks)
    assert max(block.offset + block.nbytes for block in blocks) <= top
    assert top < sum(block.nbytes for block in blocks) * 0.7


def test_a_result_takes_the_place_of_an_input_that_dies():
    x, y = Block(640), Block(640)
    assert arena.place([use([x], []), use([y, x], [x])], kept=[y]) == 640


def test_an_impossible_size_is_refused():
    with pytest.raises(MemoryError, match="smaller"):
        arena.place([use([Block(2**62)], [])], kept=())
