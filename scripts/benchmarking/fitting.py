"""`tk.fit`, against a bare loop that cuts the same batches and calls the same step."""

import statistics
import timeit
from functools import partial

import numpy as np

import toolkit as tk
from benchmarking.profiling import prepared

STEPS = 100


def step_times(rounds: int) -> dict[str, tuple[float, float]]:
    """With and without shuffling, the seconds a step of each way."""
    (step, (example, _)), rng = prepared("mlp"), np.random.default_rng(0)
    size = len(example)
    x = rng.standard_normal((STEPS * size, *example.shape[1:]), "float32")
    y = rng.integers(10, size=len(x))

    def bare(shuffle: bool) -> None:
        order = rng.permutation(len(x)) if shuffle else None
        for start in range(0, len(x), size):
            rows = slice(start, start + size) if order is None else order[start : start + size]
            step(x[rows], y[rows])

    times = {}
    for name, shuffle in (("in order", False), ("shuffled", True)):
        fit = partial(tk.fit, step, x, y, batch_size=size, shuffle=shuffle, progress=False)
        ways = fit, partial(bare, shuffle)
        turns = [[timeit.timeit(way, number=1) for way in ways] for _ in range(1 + rounds)]
        fitted, plain = map(statistics.median, zip(*turns[1:], strict=True))  # the first compiles
        times[name] = fitted / STEPS, plain / STEPS
    return times
