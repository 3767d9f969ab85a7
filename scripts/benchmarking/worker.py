"""A contestant in a process of its own, which sleeps until it is its turn."""

import importlib
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarking.case import Arrays, Batch, Case, Contestant, Predictor

CHANGING_STEPS = 12  # in a turn


def contestant(framework: str, variant: str, case: Case) -> Contestant:
    return importlib.import_module(f"benchmarking.with_{framework}").Entry(case, variant)


def _seconds(call: Callable[..., Any], batch: Batch) -> float:
    start = time.perf_counter()
    call(*batch)
    return time.perf_counter() - start


class Requests:
    """What a worker can be asked, on its own side."""

    def __init__(self, framework: str, variant: str, case: Case) -> None:
        self._entry, self._case = (framework, variant), case
        self._contestant, self._batches = contestant(framework, variant, case), case.batches()

    @cached_property
    def _predict(self) -> Predictor:
        return self._contestant.predictor()

    @cached_property
    def _unseen(self) -> Iterator[Batch]:
        return self._case.every_shape()

    def _median(self, call: Callable[..., Any], inputs: int | None, seconds: float) -> float:
        times, deadline = list[float](), time.perf_counter() + seconds
        while time.perf_counter() < deadline or len(times) < 3:
            times.append(_seconds(call, next(self._batches)[:inputs]))
        return statistics.median(times)

    def step_time(self, seconds: float) -> float:
        if self._case.is_changing:  # every contestant must meet the same shapes
            return self.steps(CHANGING_STEPS) / CHANGING_STEPS
        return self._median(self._contestant.step, None, seconds)

    def forward_time(self, seconds: float) -> float:
        """Of a row or, with a cache, of a token."""
        calls = self._case.lengths[1] if self._case.has_cache else 1
        return self._median(self._predict, 1, seconds) / calls

    def steps(self, count: int) -> float:
        batches = list(islice(self._batches, count))
        return sum(_seconds(self._contestant.step, batch) for batch in batches)

    def unseen_shapes(self, count: int, repeats: int = 1) -> np.ndarray:
        """The seconds of each step, as (count, repeats), on shapes that it has not met."""
        step, batches = self._contestant.step, islice(self._unseen, count)
        return np.array([[_seconds(step, batch) for _ in range(repeats)] for batch in batches])

    def gradients(self) -> Arrays:
        """With the loss, from the first weights and batch."""
        fresh = contestant(*self._entry, self._case.without_dropout())
        loss, grads = fresh.gradients(*next(self._case.batches()))
        return grads | {"loss": np.array(loss)}

    def output(self) -> Arrays:
        return {"output": self._predict(next(self._case.batches())[0])}

    def peak_bytes(self) -> float:
        """The most memory that has been resident. Only Linux tells it apart from the parent's."""
        status = Path("/proc/self/status")
        found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
        return 1024 * float(found[1] if found else "nan")


def _serve(pipe: Connection, *entry: Any) -> None:
    requests = Requests(*entry)
    for request, arguments in iter(pipe.recv, None):
        pipe.send(request(requests, *arguments))


class Worker:
    """Starts the process. `ask` runs a method of `Requests` there, and waits for its result."""

    def __init__(self, framework: str, variant: str, case: Case) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(far_end, framework, variant, case), daemon=True
        )
        self._process.start()
        far_end.close()

    def ask(self, request: Callable[..., Any], *arguments: Any) -> Any:
        self._pipe.send((request, arguments))
        return self._pipe.recv()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *error: object) -> None:
        if self._process.is_alive():
            self._pipe.send(None)
        self._process.join()
