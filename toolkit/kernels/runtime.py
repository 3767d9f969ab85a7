"""The Python side of runtime.c: its structs, and the tree of plans that it searches."""

import ctypes
import itertools
import os
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Sequence
from ctypes import c_double, c_int64, c_void_p
from enum import IntEnum
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np

from toolkit.kernels import build
from toolkit.kernels.array import FIRST_FREE_SLOT
from toolkit.kernels.keeping import Keep
from toolkit.kernels.sizes import Size, Tape
from toolkit.kernels.step import Label
from toolkit.support.cgroups import cpu_quotas

MAX_THREADS = 256  # as in threads.h

# Paths kept in a tree of plans. Most functions need a few, whatever their shapes.
MAX_PLANS = 256

State = TypeVar("State")


class Status(IntEnum):
    OK = 0
    UNPLANNED = 1
    CHECK_FAILED = 2
    OUT_OF_MEMORY = 3
    INTERRUPTED = 4
    OVERTAKEN = 5


class _Plan(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("sibling", "child", "tape", "constants", "program")),
        *((name, c_void_p) for name in ("holes", "recipes", "clocks")),
        *((name, c_int64) for name in ("number", "first", "program_at", "end", "instructions")),
        *((name, c_int64) for name in ("hole_count", "shape_words", "steps", "first_slot")),
        *((name, c_int64) for name in ("imports", "exports", "last", "answers", "answers_slot")),
        *((name, c_int64) for name in ("recipe_count", "recipe_bytes", "kept_first", "kept_end")),
        ("pace", c_double),
        ("user", c_void_p),
    )


_Callback = ctypes.CFUNCTYPE(None)


class _Frame(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("port", "prepare", "run")),
        ("make_plan", _Callback),
        *((name, c_void_p) for name in ("root", "current", "bases", "arena")),
        *((name, c_int64) for name in ("arena_bytes", "status")),
        ("key", ctypes.POINTER(c_int64)),
        ("key_words", c_int64),
        ("words", ctypes.POINTER(c_int64)),
        ("room", c_int64),
        ("kept", c_void_p),
        ("kept_bytes", c_int64),
        *((name, c_void_p) for name in ("versions", "written")),
        ("raised", c_void_p * 3),
    )


def usable_cpus() -> int:
    """The CPUs that this process may use: its affinity mask, capped by a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, MAX_THREADS, *cpu_quotas())


@cache
def build_problem() -> str | None:
    """Why kernels cannot be built on this machine, or None if they can."""
    try:
        build.load(build.source_of("runtime"))
    except (build.BuildError, OSError) as error:
        return str(error)
    return None


class Meter:
    """Adds up the time that the steps of plans take, by their labels."""

    def __init__(self) -> None:
        self._plans: list[tuple[Sequence[Label], np.ndarray]] = []
        self.outside: dict[Label, None] = {}  # the nodes that were left to the backend
        self.executables: dict[Hashable, Any] = {}  # the code that was compiled to report here

    @property
    def plan_count(self) -> int:
        return len(self._plans)

    def clocks(self, labels: Sequence[Label]) -> np.ndarray:
        """Counters of nanoseconds for a plan with these steps."""
        self._plans.append((labels, np.zeros(len(labels), np.int64)))
        return self._plans[-1][1]

    def reset(self) -> None:
        for _, clocks in self._plans:
            clocks.fill(0)

    def seconds(self) -> dict[Label, float]:
        found = defaultdict[Label, float](float)
        for labels, clocks in self._plans:
            for label, nanoseconds in zip(labels, clocks.tolist(), strict=True):
                found[label] += nanoseconds / 1e9
        return found


class PlanNode(Generic[State]):
    """A finished plan, in the tree of plans. `state` is what the next one is planned from.

    `program` has the words of the struct of that name, among them sizes on `tape`.
    """

    _numbers = itertools.count(1)

    def __init__(
        self,
        state: State,
        tape: Tape | None = None,
        program: Sequence[int] = (),
        owners: object = None,
        clocks: np.ndarray | None = None,
        keep: Keep | None = None,
        **fields: int,
    ) -> None:
        self.state = state
        self.struct = _Plan(number=next(self._numbers), **fields)
        self.address = ctypes.addressof(self.struct)
        self.ancestors: list[int] = []  # their addresses, from its parent up
        self._owners = [owners, clocks]  # of the memory that the struct and the program point to
        self.struct.clocks = None if clocks is None else clocks.ctypes.data
        if tape:
            self._load(tape, program)
        if keep:
            self._point("recipes", keep.code)
            self.struct.recipe_count, self.struct.recipe_bytes = keep.count, keep.arena_bytes
            self.struct.kept_first, self.struct.kept_end = keep.first, keep.end

    def _point(self, field: str, words: Sequence[object]) -> None:
        self._owners.append(array := np.array(words, np.int64))
        setattr(self.struct, field, array.ctypes.data)

    def _load(self, tape: Tape, program: Sequence[int]) -> None:
        struct, instructions = self.struct, tape.instructions()
        struct.first, struct.program_at = tape.first, len(tape.values)
        struct.end = struct.program_at + len(program)
        words = enumerate(program, struct.program_at)
        holes = [(at, word.index) for at, word in words if type(word) is Size]
        struct.instructions, struct.hole_count = len(instructions) // 4, len(holes)
        filled = [0 if type(word) is Size else word for word in program] if holes else program
        parts = {"tape": instructions, "constants": [*tape.constants], "program": filled}
        for field, part in (*parts.items(), ("holes", holes)):
            self._point(field, part)


class PlanTree(Generic[State]):
    """The plans of one function. It forgets the oldest paths from its root when there are many."""

    def __init__(self, state: State) -> None:
        root = PlanNode(state)
        self.address = root.address
        self.nodes = OrderedDict({root.address: root})  # oldest first, but children before parents
        self._forks = 0

    def adopt(self, parent: PlanNode[State], child: PlanNode[State]) -> None:
        # In this order, an interrupt between any two lines leaves C's lists valid.
        child.ancestors = [parent.address, *parent.ancestors]
        self.nodes[child.address] = child
        list(map(self.nodes.move_to_end, child.ancestors))  # all at once: no bytecode runs in it
        child.struct.sibling = parent.struct.child
        parent.struct.child = child.address
        self._forks += child.struct.sibling is not None
        while self._forks >= MAX_PLANS:
            self._drop(next(iter(self.nodes.values())))

    def _drop(self, leaf: PlanNode[State]) -> None:
        holder, link = self.nodes[leaf.ancestors[0]].struct, "child"
        while (address := getattr(holder, link)) and address != leaf.address:
            holder, link = self.nodes[address].struct, "sibling"
        if address:
            setattr(holder, link, leaf.struct.sibling)
            self._forks -= link == "sibling" or leaf.struct.sibling is not None
        del self.nodes[leaf.address]


class Frame(Generic[State]):
    """What a compiled function passes to the runtime: the plans, and where the state lies.

    `make_plan(state, key, tape)` is called for shapes, or answers, that no plan serves yet.
    `versions` count the changes of the state, in its slots' order. A call counts for the `written`.
    """

    def __init__(
        self,
        root: PlanTree[State],
        make_plan: Callable[[State, list[int], Tape], PlanNode[State]],
        bases: Sequence[int],
        port_words: int,
        versions: Sequence[np.ndarray] = (),
        written: Sequence[int] = (),
    ) -> None:
        self._versions, addresses = versions, [version.ctypes.data for version in versions]
        self._by_slot = np.array([0] * FIRST_FREE_SLOT + addresses, dtype=np.uint64)
        self._written = np.array([*(addresses[i] for i in written), 0], dtype=np.uint64)
        self._bases = np.array(bases, dtype=np.uint64)
        port = self._port = np.zeros(port_words + 1, dtype=np.int64)
        self._struct = _Frame(
            port=port.ctypes.data,
            prepare=build.address(build.source_of("runtime"), "prepare"),
            run=build.address(build.source_of("runtime"), "run"),
            root=root.address,
            bases=self._bases.ctypes.data,
            versions=self._by_slot.ctypes.data,
            written=self._written.ctypes.data,
        )
        self.address = np.int64(ctypes.addressof(self._struct))
        errors = self._errors = list[BaseException]()
        struct = _Frame.from_address(int(self.address))

        def callback() -> None:  # no reference to self, so that frames need no cycle collector
            try:
                parent = root.nodes[struct.current]
                tape = Tape(struct.words[: parent.struct.end] if struct.words else ())
                with tape.recording():
                    child = make_plan(parent.state, struct.key[: struct.key_words], tape)
                root.adopt(parent, child)
            except BaseException as error:
                errors.append(error)

        self._struct.make_plan = _Callback(callback)
        discard = build.load(build.source_of("runtime")).discard
        weakref.finalize(self, discard, ctypes.byref(self._struct)).atexit = False

    def abandon(self) -> BaseException | None:
        """Cleans up after a failed call. If the runtime failed it, returns the reason.

        If a signal's handler did, raises what that raised.
        """
        try:
            status = build.load(build.source_of("runtime")).abandon(c_void_p(int(self.address)))
        except BaseException as error:
            raise error from None
        if status == Status.OVERTAKEN:
            return RuntimeError("a signal's handler called the function that it had interrupted")
        if status == Status.UNPLANNED:
            # Only an interrupt can leave the callback before its `try`.
            return self._errors.pop() if self._errors else KeyboardInterrupt()
        if status == Status.OUT_OF_MEMORY:
            return MemoryError("not enough memory for this batch; use a smaller one")
        return ValueError("a check on the values failed") if status else None
