"""Samples a small regression network's weights with PyMC's NUTS, and draws its predictive band."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pymc as pm
from matplotlib.figure import Figure

import toolkit as tk
from toolkit import layers

NOISE, GAP = 0.1, 0.8


def truth(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.sin(2 * x))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--picture", type=Path, default=Path("predictive_band.png"))
    options = parser.parse_args(argv)

    rng = np.random.default_rng(0)
    x = rng.uniform(GAP, 2.5, (60, 1)) * rng.choice([-1, 1], (60, 1))
    y = truth(x) + rng.normal(0, NOISE, x.shape)
    grid = np.linspace(-4, 4, 161)[:, None]
    net = layers.Sequential(layers.Linear(1, 8), layers.Tanh(), layers.Linear(8, 1))
    with pm.Model():
        inputs = pm.Data("x", x)
        mean = tk.bayes.with_priors(net, inputs, prior={"0.*": 2, "*": 1})
        noise = pm.HalfNormal("noise", 0.5)
        pm.Normal("y", mean, noise, observed=y, shape=mean.shape)
        posterior = pm.sample(
            options.draws, tune=options.draws, chains=2, target_accept=0.95, random_seed=0
        )
        pm.set_data({"x": grid})
        predictive = pm.sample_posterior_predictive(posterior, predictions=True, random_seed=0)
    draws = predictive.predictions["y"].to_numpy().reshape(-1, len(grid))
    low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95], axis=0)

    is_seen = (abs(grid[:, 0]) > GAP) & (abs(grid[:, 0]) < 2.5)
    print(f"noise: {float(posterior.posterior['noise'].mean()):.3f} (truly {NOISE})")
    print(f"error among the data: {abs(middle - truth(grid[:, 0]))[is_seen].mean():.3f}")
    widths = (high - low)[is_seen].mean(), (high - low)[~is_seen].mean()
    print(f"width of the band: {widths[0]:.3f} among the data, {widths[1]:.3f} elsewhere")

    axes = (figure := Figure(figsize=(6.5, 3.5), layout="constrained")).subplots()
    axes.fill_between(grid[:, 0], low, high, alpha=0.3, label="90% predictive band")
    axes.plot(grid, middle, label="median")
    axes.plot(grid, truth(grid), ":", color="grey", label="truth")
    axes.plot(x, y, "k.", label="data")
    axes.legend(loc="lower left", fontsize="small")
    figure.savefig(options.picture)


if __name__ == "__main__":
    main()
