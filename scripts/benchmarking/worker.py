"""A contestant in a process of its own, which sleeps until it is its turn."""

import importlib
import multiprocessing
import statistics
import time
from itertools import cycle
from multiprocessing.connection import Connection
from typing import Any

from benchmarking.workloads import Workload


def _serve(pipe: Connection, framework: str, variant: str, workload: Workload) -> None:
    entry = importlib.import_module(f"benchmarking.with_{framework}").Entry
    contestant, batches = entry(workload, variant), workload.batches()
    contestant.step(*batches[0])
    pipe.send(None)
    stream = cycle(batches)
    for request, seconds in iter(pipe.recv, None):
        if request == "gradients":
            pipe.send(entry(workload.without_dropout(), variant).gradients(*batches[0]))
            continue
        times, deadline = list[float](), time.perf_counter() + seconds
        while time.perf_counter() < deadline or len(times) < 3:
            x, y = next(stream)
            start = time.perf_counter()
            contestant.step(x, y)
            times.append(time.perf_counter() - start)
        pipe.send(statistics.median(times))


class Worker:
    """Starts the process and waits for its first step, which took `first_step` seconds in all."""

    def __init__(self, framework: str, variant: str, workload: Workload) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(far_end, framework, variant, workload), daemon=True
        )
        start = time.perf_counter()
        self._process.start()
        far_end.close()
        self._pipe.recv()
        self.first_step = time.perf_counter() - start

    def ask(self, request: str, seconds: float = 0) -> Any:
        self._pipe.send((request, seconds))
        return self._pipe.recv()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *error: object) -> None:
        if self._process.is_alive():
            self._pipe.send(None)
        self._process.join()
