"""The Python side of runtime.c: its structs, and the tree of plans that it searches."""

import ctypes
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from ctypes import c_int64, c_void_p
from enum import IntEnum
from functools import cache
from typing import Generic, TypeVar

import numpy as np

from toolkit.kernels import build
from toolkit.kernels.plan import Label

MAX_THREADS = 256  # as in threads.h

# Plans kept for each stage: enough for batches of every length up to a few hundred.
MAX_PLANS = 256

State = TypeVar("State")


class Status(IntEnum):
    OK = 0
    UNPLANNED = 1
    CHECK_FAILED = 2
    OUT_OF_MEMORY = 3


class _Plan(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("sibling", "child", "key", "shapes", "code", "clocks")),
        *((name, c_int64) for name in ("steps", "first_slot", "imports", "exports")),
        *((name, c_int64) for name in ("arena_bytes", "last")),
    )


_Callback = ctypes.CFUNCTYPE(None)


class _Frame(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("port", "prepare", "run")),
        ("make_plan", _Callback),
        *((name, c_void_p) for name in ("root", "current", "bases", "arena")),
        *((name, c_int64) for name in ("arena_bytes", "status")),
    )


def usable_cpus() -> int:
    """The CPUs that this process may use: its affinity mask, capped by a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        with open("/sys/fs/cgroup/cpu.max") as limit:
            quota, period = map(int, limit.read().split())
        count = min(count or 1, -(-quota // period))
    except (OSError, ValueError):  # no cgroup, or a quota of "max"
        pass
    return min(count or 1, MAX_THREADS)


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
    """A finished plan, in the tree of plans. `state` is what the next stage is planned from."""

    def __init__(
        self,
        state: State,
        key: Sequence[int] = (),
        shapes: Sequence[int] = (),
        code: Sequence[int] = (),
        owners: object = None,
        clocks: np.ndarray | None = None,
        **fields: int,
    ) -> None:
        self.state = state
        self._owners = owners, clocks  # of the memory that the struct and the code point to
        self._words = np.array([*key, *shapes, *code, 0], dtype=np.int64)
        key_at = self._words.ctypes.data
        shapes_at = key_at + 8 * len(key)
        self._struct = _Plan(None, None, key_at, shapes_at, shapes_at + 8 * len(shapes), **fields)
        self._struct.clocks = None if clocks is None else clocks.ctypes.data
        self.address = ctypes.addressof(self._struct)
        self._children: dict[int, PlanNode[State]] = {}

    def adopt(self, child: "PlanNode[State]") -> None:
        # In this order, an interrupt between any two lines leaves C's list valid.
        if len(self._children) >= MAX_PLANS:
            oldest, second, *_ = self._children.values()
            second._struct.sibling = None
            del self._children[oldest.address]
        child._struct.sibling = self._struct.child
        self._children[child.address] = child
        self._struct.child = child.address

    def find(self, address: int) -> "PlanNode[State] | None":
        if address == self.address:
            return self
        return next(filter(None, (child.find(address) for child in self._children.values())), None)


class Frame(Generic[State]):
    """What a compiled function passes to the runtime: the plans, and where the state lies.

    `make_plan(state, port)` is called for shapes that have no plan yet.
    """

    def __init__(
        self,
        root: PlanNode[State],
        make_plan: Callable[[State, list[int]], PlanNode[State]],
        bases: Sequence[int],
        port_words: int,
    ) -> None:
        self._bases = np.array(bases, dtype=np.uint64)
        port = np.zeros(port_words + 1, dtype=np.int64)
        self._struct = _Frame(
            port=port.ctypes.data,
            prepare=build.address(build.source_of("runtime"), "prepare"),
            run=build.address(build.source_of("runtime"), "run"),
            root=root.address,
            bases=self._bases.ctypes.data,
        )
        self.address = np.int64(ctypes.addressof(self._struct))
        errors = self._errors = list[BaseException]()
        current = c_void_p.from_address(int(self.address) + _Frame.current.offset)

        def callback() -> None:  # no reference to self, so that frames need no cycle collector
            try:
                parent = root.find(current.value or 0)
                assert parent is not None
                parent.adopt(make_plan(parent.state, port.tolist()))
            except BaseException as error:
                errors.append(error)

        self._struct.make_plan = _Callback(callback)

    def abandon(self) -> BaseException | None:
        """Cleans up after a failed call. If the runtime failed it, returns the reason."""
        build.load(build.source_of("runtime")).abandon(c_void_p(int(self.address)))
        status, self._struct.status = self._struct.status, Status.OK
        if status == Status.UNPLANNED:
            # Only an interrupt can leave the callback before its `try`.
            return self._errors.pop() if self._errors else KeyboardInterrupt()
        if status == Status.OUT_OF_MEMORY:
            return MemoryError("not enough memory for this batch; use a smaller one")
        return ValueError("a check on the values failed") if status else None
