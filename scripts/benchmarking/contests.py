"""The measurements: contestants taking turns, and fresh processes."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from benchmarking.case import Arrays, Case
from benchmarking.stacks import classifier
from benchmarking.worker import Requests, Worker

Entry = tuple[str, str]  # a framework and its variant
Entries = dict[str, Entry]  # by name
Figures = dict[str, float]  # by the same names

PEERS = {
    "torch": ("torch", "eager"),
    "torch.compile": ("torch", "compile"),
    "jax": ("jax", "jit"),
    "onnxruntime": ("onnxruntime", ""),
}

PAUSE = 0.1  # seconds between turns, for the last contestant's threads to stop spinning

# For gradients, relative to the norm of them all: rounding alone moves a few ReLUs and pooling
# winners. For a loss or an output, relative to its own.
GRADIENT_TOLERANCE, TOLERANCE = 5e-3, 5e-5
ROUNDED_TOLERANCE = 0.02  # for a loss in bfloat16, whose gradients the tests compare instead

PRODUCT_SIDE = 2048  # of the matrices that measure the machine


def ours(case: Case) -> Entry:
    return case.framework, "plain"


def check_agreement(results: dict[str, Arrays]) -> None:
    """Exits unless all have the first one's "loss" or "output", and gradients."""
    (_, expected), *others = results.items()
    norms = {key: np.linalg.norm(array) for key, array in expected.items()}
    limits = {key: TOLERANCE * norms.pop(key) for key in expected.keys() & {"loss", "output"}}
    limits |= dict.fromkeys(norms, GRADIENT_TOLERANCE * np.linalg.norm([*norms.values()]))
    for name, found in others:
        for key, limit in limits.items():
            if not (error := np.linalg.norm(found[key] - expected[key])) <= limit:
                sys.exit(f"{name} disagrees: {key} is off by {error:.3g}, over {limit:.3g}")


@contextmanager
def started(case: Case, entries: Entries) -> Iterator[dict[str, Worker]]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(Worker(*entry, case)) for name, entry in entries.items()}


def ask_all(workers: dict[str, Worker], *request: Any) -> dict[str, Any]:
    return {name: worker.ask(*request) for name, worker in workers.items()}


def ask_at_once(workers: dict[str, Worker], *request: Any) -> dict[str, Any]:
    with ThreadPoolExecutor(len(workers)) as threads:
        answers = threads.map(lambda worker: worker.ask(*request), workers.values())
        return dict(zip(workers, answers, strict=True))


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
def first_step(case: Case, entry: Entry) -> Iterator[tuple[Worker, Start]]:
    start = time.perf_counter()
    with Worker(*entry, case) as worker:
        first_call = worker.ask(Requests.steps, 1)
        yield worker, Start(time.perf_counter() - start, first_call)


@dataclass(frozen=True)
class Turns:
    rounds: int
    seconds: float

    def times(self, workers: dict[str, Worker], request: Callable[..., Any]) -> Figures:
        times: dict[str, list[float]] = {name: [] for name in workers}
        for worker in workers.values():  # warms up, and compiles
            worker.ask(request, self.seconds / 4)
        for _ in range(self.rounds):
            for name, worker in workers.items():
                time.sleep(PAUSE)
                times[name].append(worker.ask(request, self.seconds))
        return {name: statistics.median(values) for name, values in times.items()}

    def training(self, case: Case, entries: Entries) -> tuple[Figures, Figures]:
        """Each contestant's seconds a step, and its peak memory."""
        with started(case, entries) as workers:
            ask_at_once(workers, Requests.steps, 20 if case.is_changing else 2)
            times, peaks = (
                self.times(workers, Requests.step_time),
                ask_all(workers, Requests.peak_bytes),
            )
            check_agreement(ask_at_once(workers, Requests.gradients))  # last: it takes memory
            return times, peaks

    def rounded_training(self, case: Case, entries: Entries) -> Figures:
        """Each contestant's seconds a step, where some compute in bfloat16."""
        with started(case, entries) as workers:
            ask_at_once(workers, Requests.steps, 2)
            times = self.times(workers, Requests.step_time)
            losses = [found["loss"] for found in ask_at_once(workers, Requests.gradients).values()]
            if not np.allclose(losses, losses[0], rtol=ROUNDED_TOLERANCE, atol=0):
                sys.exit(f"the losses of {', '.join(entries)} disagree: {losses}")
            return times

    def from_cold(self, case: Case, entries: Entries) -> tuple[dict[str, Start], Figures]:
        """Each contestant's start on empty caches of its own, and then its seconds a step."""
        workers, found = dict[str, Worker](), dict[str, Start]()
        with ExitStack() as stack:
            for name, entry in entries.items():  # one at a time, with the machine to itself
                time.sleep(PAUSE)
                stack.enter_context(empty_caches())
                workers[name], found[name] = stack.enter_context(first_step(case, entry))
            check_agreement(ask_all(workers, Requests.gradients))
            return found, self.times(workers, Requests.step_time)

    def alone_and_together(self, case: Case, entry: Entry) -> tuple[float, float]:
        """The mean seconds a step in one process, and while another does the same on its cores."""
        with started(case, {"first": entry, "second": entry}) as workers:
            ask_at_once(workers, Requests.steps, 2)
            count = max(3, round(self.seconds / workers["first"].ask(Requests.step_time, 0)))
            alone, together = [], []
            for _ in range(self.rounds):
                time.sleep(PAUSE)
                alone.append(workers["first"].ask(Requests.steps, count))
                together.append(max(ask_at_once(workers, Requests.steps, count).values()))
        return statistics.median(alone) / count, statistics.median(together) / count

    def inference(self, case: Case, entries: Entries) -> Figures:
        with started(case, entries) as workers:
            check_agreement(ask_at_once(workers, Requests.output))
            return self.times(workers, Requests.forward_time)

    def product_rate(self, entries: Entries) -> float:
        """The most floating-point operations a second that anyone reaches in a large product."""
        side = PRODUCT_SIDE
        times = self.inference(
            replace(classifier([("linear", side, side)], side, side), pool=1), entries
        )
        return 2 * side**3 / min(times.values())


def starts(case: Case) -> list[Start]:
    """On empty caches, then once more."""
    found = []
    with empty_caches():
        for _ in range(2):
            with first_step(case, ours(case)) as (_worker, start):
                found.append(start)
    return found
