"""Whole compiled loops, against the fastest way to call one compiled step from Python."""

import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

import toolkit as tk
from toolkit import mcmc, optim

STEPS, SIZE = 10_000, 8
PRECISION = np.eye(SIZE, dtype="float32") + 0.5


def energy(x: Any) -> Any:
    return (x @ PRECISION * x).sum() / 2 - x.sum()


def log_prob(x: Any) -> Any:
    return -energy(x)


class Walker(tk.Module):
    """One Metropolis step a call, on state that stays in place."""

    def __init__(self) -> None:
        super().__init__()
        self.x, self.density = tk.Buffer(np.zeros(SIZE)), tk.Buffer(0.0)

    def symb_forward(self, _: None) -> None:
        pass

    def get_stat_updates(self) -> list[tuple[Any, Any]]:
        proposal = self.x + 0.5 * tk.random.normal((SIZE,))
        density = log_prob(proposal)
        is_accepted = pt.log(tk.random.uniform()) < density - self.density
        pairs = (self.x, proposal), (self.density, density)
        return [(old, pt.switch(is_accepted, new, old)) for old, new in pairs]


def loop_times(rounds: int) -> dict[str, tuple[float, float]]:
    """For each loop, the seconds that it takes compiled whole, and stepwise."""
    start, x, opt, walker = np.zeros(SIZE), tk.Parameter(np.zeros(SIZE)), optim.Adam(), Walker()
    step = tk.TrainStep.from_objective(lambda: energy(x), optim.Adam(), [x])
    kernel = mcmc.metropolis(log_prob, mcmc.random_walk(0.5))

    def walk() -> np.ndarray:
        walker.accumulate_statistics(None)
        return np.asarray(walker.x.get_value(borrow=True)).copy()

    contests: dict[str, list[Callable[[], object]]] = {
        "minimize": [
            lambda: tk.minimize(energy, start, opt, STEPS),
            lambda: [step() for _ in range(STEPS)],
        ],
        "sample_chain": [
            lambda: mcmc.sample_chain(kernel, start, STEPS),
            lambda: [walk() for _ in range(STEPS)],
        ],
    }
    times = {}
    for name, ways in contests.items():
        turns = [[timeit.timeit(way, number=1) for way in ways] for _ in range(1 + rounds)]
        compiled, stepwise = map(statistics.median, zip(*turns[1:], strict=True))  # 0 compiles
        times[name] = compiled, stepwise
    return times
