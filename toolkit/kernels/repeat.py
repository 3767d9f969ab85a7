"""Loops in plans: an inner plan that the runtime runs many times, moving along outer arrays."""

from collections.abc import Iterable

from toolkit.kernels.array import FIRST_FREE_SLOT, TAPE, Array, Block, external, itemsize
from toolkit.kernels.interface import kernel
from toolkit.kernels.plan import Plan


class Repeat:
    """Builds a loop of `count` turns in `outer`. Its body goes into `plan`."""

    def __init__(self, outer: Plan, count: int) -> None:
        self.plan = Plan(outer.threads, is_repeated=True)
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
        return self._add(array, 0, is_written)

    def at(self, array: Array, start: int, is_written: bool = False) -> Array:
        """``array[start + turn]``."""
        if not 0 <= start <= array.shape[0] - self._count:
            raise ValueError(
                f"an array of shape {array.shape} is too short for {self._count} steps"
            )
        return self._add(array.take(slice(start, start + self._count)), 1, is_written)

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
