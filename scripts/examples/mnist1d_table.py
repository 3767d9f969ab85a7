"""The four baselines of MNIST-1D (Sam Greydanus, "Scaling down Deep Learning"), beside the paper's.

pip install mnist1d
python scripts/examples/mnist1d_table.py
"""

import argparse
from collections.abc import Callable, Sequence
from operator import itemgetter

import numpy as np

import toolkit as tk
from toolkit import layers, losses, optim

LENGTH, CLASSES, BATCH = 40, 10, 100


def logistic() -> tk.Module:
    return layers.Linear(LENGTH, CLASSES)


def mlp() -> tk.Module:
    hidden = layers.Residual(layers.Sequential(layers.Linear(100, 100), layers.ReLU()))
    return layers.Sequential(
        layers.Linear(LENGTH, 100), layers.ReLU(), hidden, layers.Linear(100, CLASSES)
    )


def cnn() -> tk.Module:
    model = layers.Sequential(layers.Reshape(1, LENGTH))
    for channels, size in ((1, 5), (25, 3), (25, 3)):
        model.append(layers.Conv1d(channels, 25, size, stride=2, padding=1)).append(layers.ReLU())
    return model.append(layers.Flatten()).append(layers.Linear(125, CLASSES))


def gru() -> tk.Module:
    return layers.Sequential(
        layers.Reshape(LENGTH, 1),
        layers.GRU(1, 6, bidirectional=True),
        layers.Lambda(itemgetter(0)),
        layers.Flatten(),
        layers.Linear(LENGTH * 12, CLASSES),
    )


# With the published test accuracy, in percent.
MODELS: dict[str, tuple[Callable[[], tk.Module], int]] = {
    "logistic": (logistic, 32),
    "MLP": (mlp, 68),
    "CNN": (cnn, 94),
    "GRU": (gru, 91),
}


def accuracy(
    make: Callable[[], tk.Module], data: dict[str, np.ndarray], steps: int, seed: int
) -> float:
    """The test accuracy after the last step; the test set chooses nothing."""
    tk.seed(seed)
    model, rng = make(), np.random.default_rng(seed)
    step = tk.TrainStep(model, losses.CrossEntropy(), optim.Adam(1e-2))
    for _ in range(steps):
        rows = rng.choice(len(data["y"]), BATCH, replace=False)
        step(data["x"][rows], data["y"][rows])
    return float(
        100 * np.mean(model.eval().forward(data["x_test"]).argmax(axis=1) == data["y_test"])
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Trains MNIST-1D's four baselines.")
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args(argv)
    if min(options.steps, options.seeds) < 1:
        parser.error("--steps and --seeds must be at least 1")
    try:
        from mnist1d.data import make_dataset
    except ImportError:
        parser.error("the data comes from a package; run `pip install mnist1d`")
    data = make_dataset()  # generated here, from the package's fixed seed
    print(f"{'model':10}{'paper':>6}{'ours':>7}  (lowest to highest of {options.seeds} seeds)")
    for name, (make, published) in MODELS.items():
        scores = [accuracy(make, data, options.steps, seed) for seed in range(options.seeds)]
        print(
            f"{name:10}{published:6}{np.mean(scores):7.1f}  ({min(scores):.1f} to "
            f"{max(scores):.1f})"
        )


if __name__ == "__main__":
    main()
