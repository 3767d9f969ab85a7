"""Lengths that change from call to call, so that one plan serves many shapes.

A planner computes with a `Size` as with an int. Each operation is done at once, for the shapes at
hand, and is also written on a `Tape`. Whatever the planner learns about a size, by comparing it,
goes on the tape as a guard. The runtime replays the tape for other shapes. If all guards hold, the
planner would have made the same choices, so its plan is theirs too, with the new sizes filled in.

Any other use, such as ``int(size)``, pins the size to its present value. That is always right, but
takes a plan for each value. `least`, `most` and `below` compare without a guard.
"""

import ctypes
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from typing import TYPE_CHECKING, Any

WORDS = range(-(2**63), 2**63)


class Operation(IntEnum):
    """As in tape.h."""

    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    LEAST = 4
    MOST = 5
    BELOW = 6
    EQUAL = 7
    EXPECT = 8
    CALL = 9


ADD, SUBTRACT, MULTIPLY, DIVIDE, LEAST, MOST, BELOW, EQUAL, EXPECT, CALL = Operation

_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    ADD: operator.add,
    SUBTRACT: operator.sub,
    MULTIPLY: operator.mul,
    DIVIDE: operator.floordiv,
    LEAST: min,
    MOST: max,
    BELOW: lambda a, b: int(a < b),
    EQUAL: lambda a, b: int(a == b),
}
_COMMUTATIVE = (ADD, MULTIPLY, LEAST, MOST, EQUAL)
_NEUTRAL: dict[int, int] = {ADD: 0, SUBTRACT: 0, MULTIPLY: 1, DIVIDE: 1}  # as a second operand
_WITH_ITSELF: dict[int, int] = {SUBTRACT: 0, BELOW: 0, EQUAL: 1}

_Helper = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
_recording = ContextVar["Tape"]("tape")


def _compute(operation: int, a: Any, b: Any) -> int:
    if type(a) is not Size:
        if type(b) is not Size:
            return _ARITHMETIC[operation](a, b)
        if operation in _COMMUTATIVE:
            a, b = b, a
    if type(b) is not Size:
        if b == _NEUTRAL.get(operation):
            return a
        if operation == MULTIPLY and b == 0:
            return 0
    elif a is b and operation != DIVIDE:
        if operation in (LEAST, MOST):
            return a
        if operation in _WITH_ITSELF:
            return _WITH_ITSELF[operation]
    return _recording.get().compute(operation, a, b)


def _whole(x: Any) -> int:
    return x if type(x) is Size else operator.index(x)


def _binary(rule: Callable[[int, int], Any], is_reflected: bool = False) -> Any:
    def method(self: "Size", other: Any) -> Any:
        try:
            other = _whole(other)
        except TypeError:
            return NotImplemented
        return rule(other, self) if is_reflected else rule(self, other)

    return method


def _both_ways(operation: int) -> tuple[Any, Any]:
    def rule(a: int, b: int) -> int:
        return _compute(operation, a, b)

    return _binary(rule), _binary(rule, is_reflected=True)


def _remainder(a: int, b: int) -> int:
    return a - a // b * b


class Size(int if TYPE_CHECKING else object):  # type: ignore[misc]
    """The number at `index` on the tape that is being written. It passes for an int.

    It is no subclass of int, since Python would then read its value without asking.
    """

    __slots__ = ("index",)
    __array_ufunc__ = None  # so that NumPy's integers leave the arithmetic to us

    def __init__(self, index: int) -> None:
        self.index = index

    __add__, __radd__ = _both_ways(ADD)
    __sub__, __rsub__ = _both_ways(SUBTRACT)
    __mul__, __rmul__ = _both_ways(MULTIPLY)
    __floordiv__, __rfloordiv__ = _both_ways(DIVIDE)
    __mod__, __rmod__ = _binary(_remainder), _binary(_remainder, is_reflected=True)
    __divmod__ = _binary(lambda a, b: (a // b, a % b))

    __lt__ = _binary(lambda a, b: int(below(a, b)) == 1)
    __gt__ = _binary(lambda a, b: int(below(b, a)) == 1)
    __le__ = _binary(lambda a, b: int(below(b, a)) == 0)
    __ge__ = _binary(lambda a, b: int(below(a, b)) == 0)
    __eq__ = _binary(lambda a, b: int(equal(a, b)) == 1)

    def __neg__(self) -> int:
        return 0 - self

    def __abs__(self) -> int:
        return most(self, -self)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return _recording.get().pin(self)

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        tape = _recording.get(None)
        return str(tape.values[self.index]) if tape else f"Size({self.index})"


def least(a: int, b: int) -> int:
    return _compute(LEAST, a, b)


def most(a: int, b: int) -> int:
    return _compute(MOST, a, b)


def below(a: int, b: int) -> int:
    """1 if ``a < b``, else 0."""
    return _compute(BELOW, a, b)


def equal(a: int, b: int) -> int:
    """1 if ``a == b``, else 0."""
    return _compute(EQUAL, a, b)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def varies(x: object) -> bool:
    return type(x) is Size


def name(x: Any) -> Hashable:
    """What two lengths share if they are equal on every call. Unlike hashing, it pins nothing."""
    return (x.index,) if type(x) is Size else x


def side_by_side(numbers: Sequence[int]) -> int:
    """Copies numbers to the next words of the tape, and returns the index of the first."""
    return _recording.get().copy(numbers)


def call(helper: int, inputs: Sequence[int], results: int, scratch: int = 0) -> list[int]:
    """What the C function at an address makes of `inputs`.

    It gets the inputs followed by room for its results and its scratch, and returns 0. It returns 1
    if the sizes are too large to have memory.
    """
    tape = _recording.get() if any(map(varies, inputs)) else None
    known = [tape.value(x) for x in inputs] if tape else inputs
    words = (ctypes.c_int64 * (len(inputs) + results + scratch))()
    words[: len(inputs)] = [*known]
    if any(x not in WORDS for x in (min(known), max(known))) or _Helper(helper)(words):
        raise MemoryError("not enough memory for this batch; use a smaller one")
    if not tape:
        return words[len(inputs) : len(inputs) + results]
    return tape.call(helper, inputs, words[len(inputs) :])[:results]


class Tape:
    """The sizes of one plan, which follow the `earlier` words of the plans that it builds on.

    An instruction is an operation, the index of its result, and two operands. An operand is an
    index, or else the complement of a position in `constants`.
    """

    def __init__(self, earlier: Sequence[int] = ()) -> None:
        self.first = len(earlier)
        self.values = [*earlier, 0]  # the runtime notes there which plan the next words are for
        self.constants: dict[int, int] = {}  # to their operands
        self._instructions: list[tuple[int, int, int, int]] = []
        self._computed: dict[tuple[int, int, int], Size] = {}
        self._guards: dict[int, int] = {}  # by index, the value that is expected there

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _recording.set(self)
        try:
            yield
        finally:
            _recording.reset(token)

    def value(self, x: Any) -> int:
        return self.values[x.index] if type(x) is Size else x

    def _operand(self, x: Any) -> int:
        return x.index if type(x) is Size else self.constants.setdefault(x, ~len(self.constants))

    def _add(self, value: int) -> Size:
        self.values.append(value)
        return Size(len(self.values) - 1)

    def given(self, value: int, may_change: bool) -> int:
        """The next word of the plan's key. These come before all else."""
        size = self._add(value)
        return size if may_change else self.pin(size)

    def pin(self, size: Size) -> int:
        return self._guards.setdefault(size.index, self.values[size.index])

    def compute(self, operation: int, a: int, b: int) -> Size:
        left, right = self._operand(a), self._operand(b)
        if left < right and operation in _COMMUTATIVE:
            left, right = right, left
        size = self._computed.get((operation, left, right))
        if size is None:
            operands = self.value(a), self.value(b)
            value = _ARITHMETIC[operation](*operands)
            if not all(x in WORDS for x in (*operands, value)):
                raise OverflowError("a length does not fit in 64 bits")
            size = self._computed[operation, left, right] = self._add(value)
            self._instructions.append((operation, size.index, left, right))
        return size

    def copy(self, numbers: Sequence[int]) -> int:
        first, zero = len(self.values), self._operand(0)
        for x in numbers:
            self._instructions.append((ADD, len(self.values), self._operand(x), zero))
            self.values.append(self.value(x))
        return first

    def call(self, helper: int, inputs: Sequence[int], outputs: Sequence[int]) -> list[int]:
        first = self.copy(inputs)
        self._instructions.append((CALL, len(self.values), self._operand(helper), first))
        return [self._add(value) for value in outputs]

    def instructions(self) -> list[int]:
        """All of them, flat. Each guard comes as early as it can, so that a misfit costs little."""
        guards = [(EXPECT, at, at, self._operand(value)) for at, value in self._guards.items()]
        ordered = sorted([*self._instructions, *guards], key=operator.itemgetter(1))
        return [word for instruction in ordered for word in instruction]
