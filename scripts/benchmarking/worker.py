"""A contestant in a process of its own, which sleeps until it is its turn."""

import importlib
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from functools import cached_property
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarking.cases import Case
from benchmarking.workloads import Arrays, Workload

CHANGING_STEPS = 12  # in a turn


class Requests:
    """What a worker can be asked, on its own side."""

    def __init__(self, framework: str, variant: str, workload: Workload | Case) -> None:
        self._entry = importlib.import_module(f"benchmarking.with_{framework}").Entry
        self._variant, self._workload = variant, workload
        self._contestant, self._batches = self._entry(workload, variant), workload.batches()

    @cached_property
    def _predict(self) -> Any:
        return self._contestant.predictor()

    def _median(self, call: Callable[..., Any], inputs: int | None, seconds: float) -> float:
        times, deadline = list[float](), time.perf_counter() + seconds
        for batch in (batch[:inputs] for batch in self._batches):
            start = time.perf_counter()
            call(*batch)
            times.append(time.perf_counter() - start)
            if start > deadline and len(times) >= 3:
                break
        return statistics.median(times)

    def step_time(self, seconds: float) -> float:
        if self._workload.is_changing:  # every contestant must meet the same shapes
            return self.steps(CHANGING_STEPS) / CHANGING_STEPS
        return self._median(self._contestant.step, None, seconds)

    def forward_time(self, seconds: float) -> float:
        return self._median(self._predict, 1, seconds)

    def steps(self, count: int) -> float:
        batches = list(islice(self._batches, count))
        start = time.perf_counter()
        for batch in batches:
            self._contestant.step(*batch)
        return time.perf_counter() - start

    def gradients(self) -> tuple[float, Arrays]:
        fresh = self._entry(self._workload.without_dropout(), self._variant)
        loss, grads = fresh.gradients(*next(self._workload.batches()))
        return loss, grads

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

    def __init__(self, framework: str, variant: str, workload: Workload | Case) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(far_end, framework, variant, workload), daemon=True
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
