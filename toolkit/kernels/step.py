"""One call of a kernel in a plan."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from toolkit.kernels.array import Array, Block, itemsize

Label = tuple[str, str]  # a step's module and op, for profiles


@dataclass(eq=False, slots=True)
class Step:
    function: int
    writes: Sequence[Array]
    reads: Sequence[Array]
    words: list[int]  # its arguments
    tasks: int
    replaceable: Sequence[Block]  # those it reads that a result of the same size may overwrite
    may_fail: bool
    label: Label
    finishes: Block | None = None  # its first result, if it can run an epilogue on all of that
    order: Sequence[Array] | None = None  # of the kernel's arrays, if the writes are not the first

    @property
    def arrays(self) -> Sequence[Array]:
        return self.order or (*self.writes, *self.reads)


def encode(steps: Iterable[Step]) -> list[int]:
    """The words that runtime.c's `run_steps` reads. Every array must have its place."""
    words: list[int] = []
    for step in steps:
        arrays = step.arrays
        words += (step.function, step.tasks, len(arrays), len(step.words))
        for array in arrays:
            assert array.block.slot is not None
            words += (array.block.slot, array.block.offset + array.start * itemsize(array.dtype))
        words += step.words
    return words
