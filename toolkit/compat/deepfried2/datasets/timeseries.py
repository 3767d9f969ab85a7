"""Generated series: `N` of them, of `T` steps, as (N, T, features). They use `numpy.random`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np


def mackey_glass(
    T: int,
    N: int,
    tau: int = 17,
    n: float = 10,
    beta: float = 0.2,
    gamma: float = 0.1,
    dt: int = 10,
    mila: bool = False,
) -> np.ndarray:
    """``tanh(x - 1)``, where ``x' = beta y / (1 + y^n) - gamma x`` and y is x from `tau` ago.

    A step is `dt` Euler steps. Each series goes on from the end of the one before, with a random
    past around that value or, if `mila`, around 1.2.
    """
    series, x = np.empty((N, T, 1), "float32"), 1.2
    for row in series:
        noise = beta * (np.random.random_sample(tau * dt) - 0.5)
        path = ((1.2 if mila else x) + noise).tolist()
        for step in range(T * dt):
            delayed = path[step]
            path.append(x)
            x += (beta * delayed / (1 + delayed**n) - gamma * x) / dt
            row[step // dt] = x
    return np.tanh(series - 1)


def mso(T: int, N: int, freqs: Sequence[float] = (0.2, 0.311)) -> np.ndarray:
    """Sums of sine waves of these angular frequencies, with one random phase for each series."""
    angles = np.outer(np.arange(T), freqs) + np.random.random_sample((N, 1, 1))
    return np.sin(angles).sum(axis=2, keepdims=True).astype("float32")


def lorentz(
    T: int = 1000,
    N: int = 5,
    dt: float = 0.01,
    sigma: Any = 10,
    rho: Any = 28,
    beta: Any = 8 / 3,
    x0: Any = (0, -0.01, 9),
) -> np.ndarray:
    """Euler steps of the Lorenz system, from one starting point `x0` or one for each series.

    `sigma`, `rho` and `beta` are each a number, an array of `N`, or a tuple of bounds to draw from.
    """
    sigma, rho, beta = (
        np.random.uniform(value[0], value[1], N).astype("float32")
        if isinstance(value, tuple) and len(value) == 2
        else value
        for value in (sigma, rho, beta)
    )
    states = np.empty((T, N, 3), "float32")
    states[0] = x0
    for now, later in pairwise(states):
        x, y, z = now.T
        later[:] = now + np.stack([sigma * (y - x), x * (rho - z) - y, x * y - beta * z], 1) * dt
    return states.swapaxes(0, 1).copy()
