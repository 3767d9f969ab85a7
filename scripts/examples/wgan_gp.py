"""WGAN-GP on a ring of eight Gaussians. Draws the result into the file that you name."""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

import toolkit as tk
from toolkit import layers, optim

CENTRES = np.stack([f(np.arange(8) * np.pi / 4) for f in (np.cos, np.sin)], axis=1)
SPREAD, NOISE, BATCH = 0.05, 4, 256
PENALTY, CRITIC_STEPS = 0.1, 5


def network(inputs: int, outputs: int) -> tk.Module:
    model = layers.Sequential()
    for width in (inputs, 64, 64):
        model.append(layers.Linear(width, 64)).append(layers.LeakyReLU(0.2))
    return model.append(layers.Linear(64, outputs))


def mixture(rng: np.random.Generator, count: int) -> np.ndarray:
    return np.asarray(rng.normal(rng.choice(CENTRES, count), SPREAD))


def train(steps: int) -> np.ndarray:
    """Samples of the trained generator."""
    tk.seed(0)
    rng, generator, critic = np.random.default_rng(0), network(NOISE, 2), network(2, 1)

    def fakes() -> Any:
        return generator(tk.random.normal((BATCH, NOISE)))

    def critic_cost(real: Any) -> Any:
        fake = fakes()
        between = fake + tk.random.uniform((BATCH, 1)) * (real - fake)
        slopes = tk.grad(lambda x: critic(x).sum())(between)
        penalty = (pt.sqrt((slopes**2).sum(axis=1) + 1e-12) - 1) ** 2
        return (critic(fake) - critic(real)).mean() + PENALTY * penalty.mean()

    def adam(updates: int) -> optim.Optimizer:
        return optim.Adam(optim.schedules.polynomial(2e-3, updates), betas=(0.5, 0.9))

    critic_step = tk.TrainStep.from_objective(critic_cost, adam(steps * CRITIC_STEPS), critic)
    generator_step = tk.TrainStep.from_objective(
        lambda: -critic(fakes()).mean(), adam(steps), generator
    )
    for _ in range(steps):
        for _ in range(CRITIC_STEPS):
            critic_step(mixture(rng, BATCH))
        generator_step()
    return np.asarray(generator.forward(rng.normal(size=(2000, NOISE))))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture")
    parser.add_argument("--steps", type=int, default=4000)
    options = parser.parse_args(argv)
    try:
        from matplotlib.figure import Figure
    except ImportError:
        parser.error("drawing needs matplotlib; run `pip install '.[plots]'`")
    figure = Figure(figsize=(4.5, 4.5), layout="tight")
    axes: Any = figure.subplots()
    axes.scatter(*mixture(np.random.default_rng(1), 2000).T, s=8, color="0.75", label="data")
    axes.scatter(*train(options.steps).T, s=2, label="generated")
    axes.set(aspect="equal", title="WGAN-GP")
    axes.legend(loc="upper right", markerscale=2)
    figure.savefig(options.picture)


if __name__ == "__main__":
    main()
