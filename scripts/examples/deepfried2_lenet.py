"""A program in DeepFried2's style. Run it as ``python -m toolkit.compat deepfried2_lenet.py``.

It trains lenet on scikit-learn's digits or, given a folder of IDX files, on those.
"""

import sys
from pathlib import Path
from typing import Any

import DeepFried2 as df  # noqa: N813
import numpy as np

import toolkit as tk

BATCH, RATE = 64, 2e-3


def lenet(side: int) -> Any:
    model = df.Sequential()
    for before, after in ((1, 32), (32, 64)):
        model.add(df.SpatialConvolution(before, after, (5, 5), border="same", bias=False))
        model.add(df.BatchNormalization(after), df.ReLU(), df.SpatialMaxPooling((2, 2)))
    model.add(df.Flatten(), df.Linear(64 * (side // 4) ** 2, 100), df.BatchNormalization(100))
    model.add(df.ReLU(), df.Dropout(0.5), df.Linear(100, 10), df.SoftMax())
    return model


def read_data(folder: str | None = None) -> list[np.ndarray]:
    if folder:
        names = ("train-images", "train-labels", "t10k-images", "t10k-labels")
        return [tk.data.read_idx(next(Path(folder).glob(f"{name}*"))) for name in names]
    from sklearn.datasets import load_digits

    digits = load_digits()
    is_test = np.arange(len(digits.target)) % 5 == 0
    return [x[rows] for rows in (~is_test, is_test) for x in (digits.images, digits.target)]


def main(epochs: int = 3) -> None:
    x, y, x_test, y_test = (array.astype(df.floatX) for array in read_data(*sys.argv[1:]))
    x, x_test = (((images - x.mean()) / x.std())[:, None] for images in (x, x_test))
    np.random.seed(0)
    tk.seed(0)
    model, criterion, optimizer = lenet(x.shape[-1]), df.ClassNLLCriterion(), df.Adam(RATE)
    starts = range(0, len(x) - BATCH + 1, BATCH)

    model.training()
    for epoch in range(epochs):
        order = np.random.permutation(len(x))
        for start in starts:
            progress = (epoch + start / len(x)) / epochs
            optimizer.hyperparams["alpha"] = RATE * (1 + np.cos(np.pi * progress)) / 2
            rows = order[start : start + BATCH]
            model.zero_grad_parameters()
            model.accumulate_gradients(x[rows], y[rows], criterion)
            optimizer.update_parameters(model)
    for start in starts:
        model.accumulate_statistics(x[start : start + BATCH])

    model.evaluate()
    scores = [model.forward(x_test[i : i + BATCH]) for i in range(0, len(x_test), BATCH)]
    print(f"test accuracy: {np.mean(np.concatenate(scores).argmax(axis=1) == y_test):.2%}")


if __name__ == "__main__":
    main()
