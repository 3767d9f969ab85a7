"""Works through seeds in child processes, so that a crash or a hang costs only its own seed."""

import faulthandler
import gc
import multiprocessing
import time
import traceback
from collections import deque
from multiprocessing.connection import wait
from typing import NamedTuple

BATCH = 250  # seeds for one child, which keeps all the code that it has loaded

# Seconds for one seed. Where a loop has no kernel, the C backend builds a module for each op in it,
# and from an empty cache a sound program then takes minutes.
LIMIT = 600


class Lost(NamedTuple):
    """Stands for the result of a seed that gave none."""

    kind: str
    detail: str


def _serve(work, connection):
    faulthandler.enable()
    gc.freeze()  # graphs are many small objects, and each collection would visit the imported ones
    gc.set_threshold(50_000)
    connection.send(None)  # the imports are done
    while True:
        seed = connection.recv()
        try:
            connection.send(work(seed))
        except Exception:
            connection.send(Lost("error in the test itself", traceback.format_exc()))


class _Child:
    def __init__(self, work):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(work, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.connection.recv()
        self.count = 0

    def begin(self, seed, limit):
        self.seed, self.deadline, self.count = seed, time.monotonic() + limit, self.count + 1
        self.connection.send(seed)

    def is_done(self):
        return self.connection.poll() or time.monotonic() > self.deadline

    def result(self):
        if not self.connection.poll():
            return Lost("hang", "no result in time")
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return Lost("crash", f"the process ended with status {self.process.exitcode}")

    def end(self):
        self.process.kill()
        self.process.join()
        self.connection.close()


def in_children(work, seeds, jobs=1, limit=LIMIT):
    """Yields each seed with ``work(seed)``, or with `Lost`. `limit` is in seconds for one seed."""
    waiting, busy, idle = deque(seeds), [], []
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                busy.append(idle.pop() if idle else _Child(work))
                busy[-1].begin(waiting.popleft(), limit)
            wait([child.connection for child in busy], timeout=0.2)
            for child in [child for child in busy if child.is_done()]:
                result = child.result()
                busy.remove(child)
                if isinstance(result, Lost) or child.count == BATCH:
                    child.end()
                else:
                    idle.append(child)
                yield child.seed, result
    finally:
        for child in busy + idle:
            child.end()
