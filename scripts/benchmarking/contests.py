"""The measurements: contestants taking turns, and fresh processes."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from benchmarking.cases import Case
from benchmarking.worker import Requests, Worker
from benchmarking.workloads import Arrays, Workload

Entries = dict[str, tuple[str, str]]  # by name, a framework and its variant

STEP: Entries = {"TrainStep": ("toolkit", "numba")}
OURS = STEP | {"three calls": ("toolkit", "loop"), "C backend": ("toolkit", "c")}
PEERS = {"torch": ("torch", "eager"), "torch.compile": ("torch", "compile"), "jax": ("jax", "jit")}

# For the hand-written models.
PLAIN: Entries = {"hand-written": ("handwritten", "plain")}
LAYERS = {"built-in": ("handwritten", "layers")}
TWIN = {"torch": ("twin", "timed")}

PAUSE = 0.1  # seconds between turns, for the last contestant's threads to stop spinning

# Relative to the norm of all gradients. Rounding alone moves a few ReLUs and pooling winners.
TOLERANCE = 5e-3

PRODUCT_SIDE = 2048  # of the matrices that measure the machine


def check_agreement(results: dict[str, tuple[float, Arrays]]) -> None:
    (_, (loss, grads)), *others = results.items()
    norm = np.sqrt(sum(np.square(g).sum() for g in grads.values()))
    for name, (other_loss, other_grads) in others:
        errors = [np.linalg.norm(g - other_grads[key]) / norm for key, g in grads.items()]
        if not (abs(loss - other_loss) < 1e-4 and np.max(errors) < TOLERANCE):
            sys.exit(
                f"{name} disagrees: loss {other_loss} for {loss}, gradient error {np.max(errors)}"
            )


@contextmanager
def started(runs: dict[str, tuple[str, str, Workload | Case]]) -> Iterator[dict[str, Worker]]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(Worker(*run)) for name, run in runs.items()}


def on(workload: Workload | Case, entries: Entries) -> dict[str, tuple[str, str, Workload | Case]]:
    return {name: (*entry, workload) for name, entry in entries.items()}


class Start(NamedTuple):
    seconds: float  # from the start of the process to its first finished step
    first_call: float  # that step alone


@contextmanager
def empty_caches() -> Iterator[None]:
    """For the workers started inside: PyTensor's, Numba's and the kernels'."""
    with tempfile.TemporaryDirectory() as cache:
        flags = f"{os.environ.get('PYTENSOR_FLAGS', '')},base_compiledir={cache}"
        with mock.patch.dict(os.environ, PYTENSOR_FLAGS=flags, NUMBA_CACHE_DIR=cache):
            yield


@contextmanager
def first_step(workload: Workload | Case, entry: tuple[str, str]) -> Iterator[tuple[Worker, Start]]:
    start = time.perf_counter()
    with Worker(*entry, workload) as worker:
        first_call = worker.ask(Requests.steps, 1)
        yield worker, Start(time.perf_counter() - start, first_call)


@dataclass(frozen=True)
class Turns:
    rounds: int
    seconds: float

    def times(self, workers: dict[str, Worker], request: Callable[..., Any]) -> dict[str, float]:
        times: dict[str, list[float]] = {name: [] for name in workers}
        for worker in workers.values():  # warms up, and compiles
            worker.ask(request, self.seconds / 4)
        for _ in range(self.rounds):
            for name, worker in workers.items():
                time.sleep(PAUSE)
                times[name].append(worker.ask(request, self.seconds))
        return {name: statistics.median(values) for name, values in times.items()}

    def training(self, workload: Workload | Case, entries: Entries) -> tuple[dict[str, float], ...]:
        """Each contestant's seconds a step, and its peak memory."""
        with started(on(workload, entries)) as workers:
            for worker in workers.values():
                worker.ask(Requests.steps, 20)
            peaks = {name: worker.ask(Requests.peak_bytes) for name, worker in workers.items()}
            check_agreement({name: w.ask(Requests.gradients) for name, w in workers.items()})
            return self.times(workers, Requests.step_time), peaks

    def from_cold(self, case: Case, entries: Entries) -> tuple[dict[str, Start], dict[str, float]]:
        """Each contestant's start on empty caches of its own, and then its seconds a step."""
        workers, found = dict[str, Worker](), dict[str, Start]()
        with ExitStack() as stack:
            for name, entry in entries.items():  # one at a time, with the machine to itself
                time.sleep(PAUSE)
                stack.enter_context(empty_caches())
                workers[name], found[name] = stack.enter_context(first_step(case, entry))
            check_agreement({name: w.ask(Requests.gradients) for name, w in workers.items()})
            return found, self.times(workers, Requests.step_time)

    def inference(self, workload: Workload, entries: Entries) -> dict[str, float]:
        with started(on(workload, entries)) as workers:
            return self.times(workers, Requests.forward_time)

    def product_rate(self, entries: Entries) -> float:
        """The most floating-point operations a second that anyone reaches in a large product."""
        side = PRODUCT_SIDE
        times = self.inference(Workload((("linear", side, side),), (side, side)), entries)
        return 2 * side**3 / min(times.values())


def starts(workload: Workload | Case, entry: tuple[str, str] = STEP["TrainStep"]) -> list[Start]:
    """On empty caches, then once more."""
    found = []
    with empty_caches():
        for _ in range(2):
            with first_step(workload, entry) as (_worker, start):
                found.append(start)
    return found
