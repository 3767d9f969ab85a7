"""A plan: kernel calls, and the place of every array in memory. Lengths in it may be sizes."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from math import prod

import numpy as np

from toolkit.kernels import arena, bfloat16, build, epilogues, sizes
from toolkit.kernels.array import (
    ABSOLUTE,
    TAPE,
    Array,
    Block,
    dense_strides,
    itemsize,
    layout,
    layouts,
    merge_axes,
)
from toolkit.kernels.interface import Arguments, Kernel, kernel
from toolkit.kernels.steadiness import Steady
from toolkit.kernels.step import Label, Step, encode

SHORTEST_RUN = 6  # of elements that are worth a turn of a copy's inner loop
FEWEST_TRANSPOSED = 4096  # elements that are worth building the kernel which moves squares

# A second thread pays once it gets a few microseconds' work: about this many elements to stream.
ELEMENTS_PER_TASK = 1 << 14
FINER_IN_LOOPS = 4  # between a loop's short steps, the other threads are still spinning

COPYING = ("(copying results)",) * 2


class Plan:
    """Collects kernel calls. Those whose results nothing uses are dropped when it is finished.

    Those that need not run every time are handed to `steady`.
    """

    def __init__(
        self,
        threads: int,
        is_repeated: bool = False,
        steady: Steady | None = None,
        precision: str = "float32",
    ) -> None:
        self.precision = precision  # that products may round their operands to
        self.threads, self._is_repeated, self._steady = threads, is_repeated, steady
        self.steps: list[Step] = []
        self._unlinked: dict[Step, tuple[Kernel, Arguments, Sequence[int]]] = {}
        self.label: Label = COPYING  # of the steps that are added next
        self.constants: list[np.ndarray] = []  # which must live as long as the code
        self.checked: set[Hashable] = set()  # what the steps that may fail have established

    def tasks(self, elements: int, limit: int | None = None) -> int:
        """How many threads to give work that costs as much as streaming so many elements."""
        if self.threads == 1:
            return 1
        if self._is_repeated:
            elements *= FINER_IN_LOOPS
        wanted = sizes.least(elements // ELEMENTS_PER_TASK, self.threads)
        return sizes.most(1, wanted if limit is None else sizes.least(wanted, limit))

    def is_steady(self, array: Array) -> bool:
        """Whether what is made of it alone is made once, so that preparing it costs nothing."""
        return self._steady is not None and array.block in self._steady

    def rounding(self, dtype: str) -> dict[str, str]:
        """The macros for a kernel whose products round to bfloat16, or none if they may not."""
        return bfloat16.macros() if (self.precision, dtype) == ("bfloat16", "float32") else {}

    def call(
        self,
        function: Kernel,
        writes: Sequence[Array],
        reads: Sequence[Array],
        args: Arguments,
        tasks: int = 1,
        in_step: Collection[Array] = (),
        may_fail: bool = False,
        tail: Sequence[int] = (),
    ) -> None:
        """Adds a kernel call. One that `may_fail` is never dropped, and precedes state writes.

        `in_step` are the reads of which element i is used only to write element i of the results.
        `tail` is for a struct that ends in an array of open length. A call of no `tasks` does
        nothing, so a size can choose between two calls. A kernel whose `args` end in a false
        "has_epilogue" may be given one, on its first result.
        """
        for array in (*writes, *reads):
            array.check_bounds()
        if any(array.size for array in writes or reads):
            tied = {a.block for a in reads if a not in in_step or not a.is_whole}
            replaceable = [*dict.fromkeys(a.block for a in in_step if a.block not in tied)]
            module, op = self.label
            label = module, op + bfloat16.NOTE * bfloat16.is_used_by(function)
            step = Step(0, writes, reads, [], tasks, replaceable, may_fail, label)
            self._unlinked[step] = function, dict(args), tail
            if "has_epilogue" in args and writes[0].transpose(*writes[0].memory_order()).is_whole:
                step.finishes = writes[0].block
            self.add(step)
            build.expect([function.source], self.threads)

    def add(self, step: Step) -> None:
        self.steps.append(step)
        if self._steady:
            self._steady.note(step)

    def empty(self, shape: Sequence[int], dtype: str) -> Array:
        if any(length < 0 for length in shape):
            raise ValueError(f"negative length in shape {tuple(shape)}")
        block = Block(prod(shape) * itemsize(dtype))
        return Array(block, dtype, tuple(shape), dense_strides(shape))

    def empty_like(self, array: Array) -> Array:
        """A new array whose axes lie in memory in the same order, unless `array` is broadcast."""
        pairs = zip(array.shape, array.strides, strict=True)
        if any(not stride and length > 1 for length, stride in pairs):
            return self.empty(array.shape, array.dtype)
        order = array.memory_order()
        stored = self.empty([array.shape[axis] for axis in order], array.dtype)
        return stored.transpose(*map(order.index, range(array.ndim)))

    def constant(self, value: object, dtype: str) -> Array:
        """An array of these values. Sizes, which come in an array of objects, stay on the tape."""
        if isinstance(value, np.ndarray) and value.dtype == object:
            block = Block(8 * value.size, TAPE, 8 * sizes.side_by_side([*value.flat]), value)
            apart = 8 // itemsize(dtype)  # a narrow integer is the first bytes of its word
            strides = tuple(apart * stride for stride in dense_strides(value.shape))
            return Array(block, dtype, value.shape, strides)
        data = np.asarray(value, dtype=dtype, order="C")
        self.constants.append(data)
        block = Block(data.nbytes, ABSOLUTE, data.ctypes.data, data)
        return Array(block, dtype, data.shape, dense_strides(data.shape))

    def assign(self, target: Array, source: Array, in_step: bool = False) -> None:
        """``target[...] = source``."""
        if source.dtype != target.dtype:
            raise TypeError(f"cannot copy {source.dtype} into {target.dtype}")
        source, order = source.broadcast_to(target.shape), target.memory_order()
        shape, *strides = (
            [along[axis] for axis in order]
            for along in (target.shape, target.strides, source.strides)
        )
        shape, strides = merge_axes(shape, *strides)
        if not in_step and self._transpose(target, source, shape, *strides):
            return
        if len(shape) > 1 and shape[-1] < SHORTEST_RUN <= shape[-2]:
            for along in (shape, *strides):  # as when an image's three colours are put last
                along[-1], along[-2] = along[-2], along[-1]
        to, from_ = layouts(shape, *strides)
        args = {"size": target.size, "itemsize": itemsize(target.dtype), "to": to, "from": from_}
        function, tasks = kernel("strided", "copy"), self.tasks(target.size)
        self.call(function, [target], [source], args, tasks, in_step=[source] * in_step)

    def _transpose(
        self, target: Array, source: Array, shape: list[int], to: list[int], from_: list[int]
    ) -> bool:
        """`assign` in squares, if that suits these axes, which are in the target's order."""
        if target.dtype not in build.REAL_DTYPES or to[-1] != 1 or from_[-1] == 1 or 1 not in from_:
            return False
        row, first = from_.index(1), len(shape) - 1
        while first - 1 > row and to[first - 1] == to[first] * shape[first]:
            first -= 1
        rows, columns = shape[row], prod(shape[first:])
        if sizes.least(rows, columns) < SHORTEST_RUN or target.size < FEWEST_TRANSPOSED:
            return False
        outer = [[x[i] for i in range(first) if i != row] for x in (shape, to, from_)]
        args = {
            "matrices": prod(outer[0]),
            "rows": rows,
            "columns": columns,
            "row_stride": to[row],
            **dict(zip(("to_matrix", "from_matrix"), layouts(*outer), strict=True)),
            "from_column": layout(shape, from_, slice(first, None)),
        }
        function = kernel("transpose", "copy_transposed", target.dtype)
        self.call(function, [target], [source], args, self.tasks(target.size))
        return True

    def take_over(self, new: Array, old: Array) -> None:
        """Copies `old` into an `empty_like` it. That is free if nothing reads `old` afterwards."""
        order = new.memory_order()
        self.assign(new.transpose(*order), old.transpose(*order), in_step=True)

    def fill(self, target: Array, value: float) -> None:
        self.assign(target, self.constant(value, target.dtype))

    def copy(self, array: Array) -> Array:
        result = self.empty(array.shape, array.dtype)
        self.assign(result, array)
        return result

    def dense(self, array: Array) -> Array:
        return array if array.is_dense else self.copy(array)

    def reshape(self, array: Array, shape: Sequence[int]) -> Array:
        return array.reshaped(shape) or self.copy(array).view(shape, dense_strides(shape))

    def check(self, condition: Array) -> None:
        """Fails the call, before any state is written, unless all of `condition` holds."""
        condition = self.dense(condition.transpose(*condition.memory_order()))
        self.call(
            kernel("strided", "check"), [], [condition], {"size": condition.size}, may_fail=True
        )

    def finish(
        self, deliveries: Iterable[tuple[Array, Array]], kept: Collection[Block]
    ) -> tuple[list[int], int]:
        """Returns the steps as the runtime reads them, and the bytes of arena they need.

        `deliveries` are ``(target, value)`` pairs, assigned as if all at once and after every
        check. `kept` are the arena's blocks that later stages will read.
        """
        self.label = COPYING
        pairs = [(target, value) for target, value in deliveries if target != value]
        targets = {target.block for target, _ in pairs}
        pairs = [(to, self.copy(value) if value.block in targets else value) for to, value in pairs]
        needed = {value.block for _, value in pairs}.union(kept)
        self._drop_unused({*needed})
        self._link()
        if self._steady:
            self.steps = self._steady.take_from(self.steps, needed)
        for target, value in self._redirect(pairs, kept):
            self.assign(target, value)
        self._link()
        self.steps = epilogues.fuse(self.steps, kept)
        arena_bytes = self._place(kept)
        return encode(self.steps), arena_bytes

    def _link(self) -> None:
        """Fills in the steps' addresses and arguments, so late that all can be built at once."""
        for step in filter(self._unlinked.__contains__, self.steps):
            function, args, tail = self._unlinked.pop(step)
            step.function, step.words = function.address, [*function.encode(args), *tail]

    def _drop_unused(self, needed: set[Block]) -> None:
        used = []
        for step in reversed(self.steps):
            if step.may_fail or any(array.block in needed for array in step.writes):
                needed.update(array.block for array in step.reads)
                used.append(step)
        self.steps = used[::-1]

    def _redirect(
        self, pairs: list[tuple[Array, Array]], kept: Collection[Block]
    ) -> list[tuple[Array, Array]]:
        """Lets kernels write straight into targets where that is safe; returns the other pairs."""
        first_write: dict[Block, int] = {}
        free_from: dict[Block, int] = {}
        checked_from = 0
        for now, step in enumerate(self.steps):
            for array in step.writes:
                first_write.setdefault(array.block, now)
            for array in step.reads:
                free_from[array.block] = now if array.block in step.replaceable else now + 1
            if step.may_fail:
                checked_from = now + 1
        left = []
        for target, value in pairs:
            block = value.block
            if value.shape != target.shape:
                raise ValueError(f"cannot store shape {value.shape} in shape {target.shape}")
            is_new = block.slot is None and block not in kept
            earliest = max(checked_from, free_from.get(target.block, 0))
            if is_new and value.is_whole and first_write.get(block, -1) >= earliest:
                block.slot, block.offset = target.block.slot, target.block.offset
            else:
                left.append((target, value))
        return left

    def _place(self, kept: Collection[Block]) -> int:
        return arena.place(self.steps, kept)
