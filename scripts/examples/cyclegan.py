"""A CycleGAN-style pair of steps, translating between two unpaired clouds of points."""

from typing import Any

import numpy as np

import toolkit as tk
from toolkit import layers, losses, optim

CYCLE_WEIGHT, BATCH = 3.0, 128
MEAN_A, MEAN_B = (-2.0, 0.0), (1.0, 2.0)


def network(outputs: int) -> tk.Module:
    return layers.Sequential(
        layers.Linear(2, 32), layers.LeakyReLU(0.2), layers.Linear(32, outputs)
    )


def train(steps: int = 3000) -> dict[str, Any]:
    """The last step's fakes and separate losses."""
    tk.seed(0)
    a_to_b, b_to_a, judge_a, judge_b = network(2), network(2), network(1), network(1)
    distance = losses.L1()

    def miss(scores: Any, label: int) -> Any:
        return ((scores - label) ** 2).mean()

    def generator_cost(a: Any, b: Any) -> tuple[Any, dict[str, Any]]:
        fake_a, fake_b = b_to_a(b), a_to_b(a)
        fooling = miss(judge_a(fake_a), 1) + miss(judge_b(fake_b), 1)
        cycle = distance(b_to_a(fake_b), a) + distance(a_to_b(fake_a), b)
        return fooling + CYCLE_WEIGHT * cycle, {
            "fake_a": fake_a,
            "fake_b": fake_b,
            "fooling": fooling,
            "cycle": cycle,
        }

    def judge_cost(a: Any, b: Any, fake_a: Any, fake_b: Any) -> tuple[Any, dict[str, Any]]:
        on_a = miss(judge_a(a), 1) + miss(judge_a(fake_a), 0)
        on_b = miss(judge_b(b), 1) + miss(judge_b(fake_b), 0)
        return (on_a + on_b) / 2, {"judge_a": on_a, "judge_b": on_b}

    rate = optim.schedules.cosine(3e-3, steps)
    generators = tk.TrainStep.from_objective(
        generator_cost, optim.Adam(rate, (0.5, 0.99)), [a_to_b, b_to_a]
    )
    judges = tk.TrainStep.from_objective(
        judge_cost, optim.Adam(rate, (0.5, 0.99)), [judge_a, judge_b]
    )
    rng = np.random.default_rng(0)
    for _ in range(steps):
        a, b = rng.normal(MEAN_A, 0.5, (BATCH, 2)), rng.normal(MEAN_B, (1.0, 0.3), (BATCH, 2))
        _, made = generators(a, b)
        _, judged = judges(a, b, made["fake_a"], made["fake_b"])
    return dict(made | judged)


if __name__ == "__main__":
    for name, value in train().items():
        print(f"{name}: {value.mean(axis=0).round(2) if value.ndim else value.round(3)}")
