"""Hamiltonian Monte Carlo over the weights of a small regression network."""

from typing import Any

import numpy as np

import toolkit as tk
from toolkit import layers, mcmc, optim

NOISE, PRIOR = 0.1, 2.0
GRID = np.linspace(-4, 4, 9)[:, None]  # the data covers -2 to 2


def sample(count: int = 300) -> tuple[np.ndarray, float]:
    """Each posterior sample's predictions on GRID, and the acceptance rate."""
    tk.seed(0)
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (40, 1))
    y = rng.normal(np.sin(2 * x), NOISE)

    def log_posterior(net: tk.Module) -> Any:
        prior = sum((p**2).sum() for p in net.parameters()) / PRIOR**2
        return -(((net(x) - y) ** 2).sum() / NOISE**2 + prior) / 2

    net = layers.Sequential(layers.Linear(1, 8), layers.Tanh(), layers.Linear(8, 1))
    net, _ = tk.minimize(lambda net: -log_posterior(net), net, optim.Adam(0.02), 2000)
    predictions = []
    _, rate = mcmc.sample_chain(
        mcmc.hmc(log_posterior, step_size=0.003, num_leapfrog_steps=100),
        net,
        count,
        callbacks=[lambda kernel, net: predictions.append(predict(net, GRID))],
        burn_in=200,
        thin=5,
        seed=0,
    )
    return np.array(predictions)[..., 0], rate


@tk.function
def predict(net: tk.Module, x: Any) -> Any:
    return net(x)


if __name__ == "__main__":
    curves, acceptance = sample()
    print(f"acceptance rate {acceptance:.0%}")
    for point, column in zip(GRID[:, 0], curves.T, strict=True):
        print(
            f"x = {point:2.0f}: {column.mean():5.2f} +- {column.std():.2f} (truth "
            f"{np.sin(2 * point):5.2f})"
        )
