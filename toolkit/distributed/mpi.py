"""The world of an MPI job, in which no rank waits for one that has failed or ended."""

import atexit
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from toolkit.kernels.runtime import usable_cpus
from toolkit.support import extras
from toolkit.support.world import Value, World

# Where launchers put the number of processes that they have started.
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")

ENDED, ARRIVED = range(2)  # tags of messages
GATHER, BROADCAST = -1, -2  # purposes of an exchange; that of a sum is its bytes

SECONDS_AWAKE, NAP = 0.05, 0.001  # how long a waiting rank spins, and then sleeps at a time
SECONDS_TO_FLUSH = 0.2  # for the launcher to pass a message on before it is torn down


class MpiWorld(World):
    """Each exchange starts with a barrier that is polled. A rank that ends tells the others how
    many it has passed, so that those who wait at a later one can end the job."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._ranks = mpi, mpi.COMM_WORLD.Dup()
        self.rank, self.size = self._ranks.Get_rank(), self._ranks.Get_size()
        self._barriers = 0
        self._ended: dict[int, int] = {}  # by rank, the barriers that it passed
        self._sending: list[Any] = []
        self._excepthook, sys.excepthook = sys.excepthook, self._on_exception
        atexit.register(self._on_exit)

    def _abort(self, reason: str) -> NoReturn:
        sys.stdout.flush()
        print(f"rank {self.rank} ends the job: {reason}", file=sys.stderr, flush=True)
        time.sleep(SECONDS_TO_FLUSH)
        self._ranks.Abort(1)
        os._exit(1)

    def _on_exception(self, kind: Any, error: BaseException, traceback: Any) -> None:
        self._excepthook(kind, error, traceback)
        self._abort(f"{kind.__name__}: {error}")

    def _on_exit(self) -> None:
        if not self._mpi.Is_finalized():
            self._tell_others(ENDED, (self.rank, self._barriers))
            self._wait(lambda: len(self._ended) == self.size - 1)
            while self._ranks.iprobe(0, ARRIVED):
                self._ranks.recv(source=0, tag=ARRIVED)
            self._mpi.Request.waitall(self._sending)

    def _tell_others(self, tag: int, message: Any) -> None:
        self._sending = [request for request in self._sending if not request.Test()]
        others = (rank for rank in range(self.size) if rank != self.rank)
        self._sending += [self._ranks.isend(message, rank, tag) for rank in others]

    def _wait(self, is_done: Callable[[], bool], is_hopeless: Callable[[], bool] = bool) -> None:
        bedtime = time.monotonic() + SECONDS_AWAKE
        while not is_done():
            if is_hopeless():
                self._abort(
                    f"it waits for rank {min(self._ended, key=self._ended.__getitem__)}, which has "
                    "ended; all ranks must take the same steps"
                )
            if self._ranks.iprobe(tag=ENDED):
                self._ended.update([self._ranks.recv(tag=ENDED)])
            elif time.monotonic() < bedtime:
                os.sched_yield()
            else:
                time.sleep(NAP)

    def _meet(self, purpose: int) -> None:
        """Waits for all ranks, and makes sure that they have come for the same exchange."""
        self._barriers += 1
        bounds = np.array([purpose, -purpose])
        request = self._ranks.Iallreduce(self._mpi.IN_PLACE, bounds, self._mpi.MAX)
        self._wait(request.Test, lambda: any(n < self._barriers for n in self._ended.values()))
        if bounds.sum():
            self._abort(
                "the ranks are out of step; gradient, update and statistics calls, fit, split and "
                "loops over Batches must run on all of them, in the same order"
            )

    def gather(self, value: Value) -> list[Value]:
        self._meet(GATHER)
        return list(self._ranks.allgather(value))

    def broadcast(self, value: Value) -> Value:
        self._meet(BROADCAST)
        result: Value = self._ranks.bcast(value)
        return result

    def add_up(self, array: np.ndarray) -> None:
        try:
            self._meet(array.nbytes)
            self._ranks.Allreduce(self._mpi.IN_PLACE, array)
        except BaseException as error:  # compiled code is the caller, and would go on regardless
            self._abort(repr(error))

    def follow_root(self) -> None:
        if self.rank == 0:
            self._tell_others(ARRIVED, self._barriers)
            return
        passed = -1
        while passed < self._barriers:  # older notices are of calls that rank 0 made alone
            self._wait(lambda: self._ranks.iprobe(0, ARRIVED), lambda: 0 in self._ended)
            passed = self._ranks.recv(source=0, tag=ARRIVED)

    def own_cpus(self) -> int:
        """This rank's part of the CPUs that it shares with others on its host."""
        mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        host = self._mpi.Get_processor_name()
        rivals = sum(name == host and bool(cpus & mine) for name, cpus in self.gather((host, mine)))
        return max(1, usable_cpus() // rivals)


def _has_mpi() -> bool:
    try:
        import_module("mpi4py.MPI")
    except (ImportError, RuntimeError):  # the latter, if mpi4py finds no MPI library
        return False
    return True


def join() -> World:
    """The job that this process was launched in, or else a world of its own."""
    launched = next((int(os.environ[name]) for name in SIZE_VARIABLES if name in os.environ), 1)
    if launched == 1 and not _has_mpi():
        return World()
    mpi = extras.need("mpi4py.MPI", "mpi")
    if mpi.COMM_WORLD.Get_size() > 1:
        return MpiWorld(mpi)
    if launched > 1:
        raise RuntimeError(
            f"the launcher started {launched} processes, but mpi4py sees only this one; they "
            "belong to different MPI libraries, so use the mpiexec of the library that mpi4py loads"
        )
    return World()
