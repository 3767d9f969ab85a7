"""Loops in plans: an inner plan that the runtime runs many times, moving along outer arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from toolkit.kernels.array import FIRST_FREE_SLOT, TAPE, Array, Block, external, itemsize
from toolkit.kernels.interface import kernel
from toolkit.kernels.plan import Plan
from toolkit.kernels.steadiness import Recipe, Steady


class Repeat(Steady):
    """Builds a loop of `count` turns in `outer`. Its body goes into `plan`.

    Steps that would give the same on every turn, such as packing a weight, come before the loop.
    """

    def __init__(self, outer: Plan, count: int) -> None:
        self._outside: dict[Block, tuple[Block, int]] = {}  # and how many elements further on
        super().__init__(self._outside)
        self.plan = Plan(outer.threads, is_repeated=True, steady=self, precision=outer.precision)
        self._outer, self._count = outer, count
        self._operands: list[Array] = []
        self._steps: list[int] = []
        self._written: list[Array] = []

    def _add(self, array: Array, axis: int, is_written: bool) -> Array:
        slot = FIRST_FREE_SLOT + len(self._operands)
        self._operands.append(array)
        self._steps.append(array.strides[0] * itemsize(array.dtype) if axis else 0)
        self._written += [array] * is_written
        return external(slot, array.dtype, array.shape[axis:], array.strides[axis:])

    def whole(self, array: Array, is_written: bool = False) -> Array:
        """An outer array, as the body sees it on every turn."""
        inner = self._add(array, 0, is_written)
        if not is_written:
            self._outside[inner.block] = array.block, array.start - inner.start
        return inner

    def at(self, array: Array, start: int, is_written: bool = False) -> Array:
        """``array[start + turn]``."""
        if not 0 <= start <= array.shape[0] - self._count:
            raise ValueError(
                f"an array of shape {array.shape} is too short for {self._count} steps"
            )
        return self._add(array.take(slice(start, start + self._count)), 1, is_written)

    def take(self, recipes: Sequence[Recipe], results: Sequence[Block]) -> None:
        def moved(x: Array) -> Array:
            if x.block.slot is None:
                self._outside.setdefault(x.block, (Block(x.block.nbytes), 0))
            block, shift = self._outside.get(x.block, (x.block, 0))
            return x._replace(block=block, start=x.start + shift)

        for step in (step for recipe in recipes for step in recipe):
            writes, reads = [*map(moved, step.writes)], [*map(moved, step.reads)]
            self._outer.add(
                replace(step, writes=writes, reads=reads, replaceable=(), finishes=None)
            )
        for block in results:
            everything = moved(Array(block, "uint8", (block.nbytes,), (1,)))
            block.slot = self._add(everything, 0, is_written=False).block.slot

    def finish(self, deliveries: Iterable[tuple[Array, Array]]) -> None:
        """Ends the body with these ``(target, value)`` assignments, and adds the loop."""
        code, arena_bytes = self.plan.finish(deliveries, ())
        arena = self._outer.empty((arena_bytes + 1,), "uint8")
        writes = [*self._written, arena]
        args = {"count": self._count, "arena": len(writes) - 1}
        args |= {"operands": len(self._operands), "steps": len(self.plan.steps)}
        function, tail = kernel("runtime", "repeat"), [*self._steps, *code]
        reads = [Array(Block(0, TAPE), "int64", (0,), (1,)), *self._operands]
        self._outer.call(function, writes, reads, args, may_fail=True, tail=tail)  # by Ctrl-C
        self._outer.constants += self.plan.constants
