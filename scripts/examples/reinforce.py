"""REINFORCE with normalised advantages, in the functional style: a point learns to walk home."""

from typing import Any

import numpy as np

import toolkit as tk
from toolkit import layers, losses, optim

MOVES = 0.1 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
EPISODES, HORIZON, DISCOUNT = 64, 20, 0.8

surprise = losses.CrossEntropy(axis=-1, reduction="none")


@tk.function
def act(policy: tk.Module, positions: Any, key: Any) -> tuple[Any, Any]:
    key, own = tk.random.split(key)
    return tk.random.categorical(policy(positions), key=own), key


@tk.value_and_grad
def surrogate(policy: tk.Module, positions: Any, actions: Any, returns: Any) -> Any:
    advantages = (returns - returns.mean()) / (returns.std() + 1e-8)
    return (surprise(policy(positions), actions) * advantages).mean()


def train(iterations: int = 100) -> list[float]:
    """The mean distance from the origin at the end of each iteration's episodes."""
    tk.seed(0)
    policy = layers.Sequential(layers.Linear(2, 32), layers.Tanh(), layers.Linear(32, len(MOVES)))
    opt, key, rng, distances = optim.Adam(0.03), tk.random.key(0), np.random.default_rng(0), []
    for _ in range(iterations):
        path, actions = [rng.uniform(-1, 1, (EPISODES, 2))], []
        for _ in range(HORIZON):
            action, key = act(policy, path[-1], key)
            actions.append(action)
            path.append(path[-1] + MOVES[action])
        away = np.linalg.norm(path, axis=-1)
        returns = away[:-1] - away[1:]
        for t in reversed(range(HORIZON - 1)):
            returns[t] += DISCOUNT * returns[t + 1]
        _, dpolicy = surrogate(policy, np.array(path[:-1]), np.array(actions), returns)
        policy = opt(policy, dpolicy)
        distances.append(float(away[-1].mean()))
    return distances


if __name__ == "__main__":
    first, *_, last = train()
    print(f"distance from the origin: {first:.2f} at first, {last:.2f} after training")
