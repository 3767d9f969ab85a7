"""The three-call loop as a DeepFried2 program writes it: probabilities, and labels as floats."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarking.case import Arrays, Case, Contestant, Predictor
from benchmarking.stacks import first_weights
from toolkit.compat import deepfried2 as df

LAYERS: dict[str, Callable[..., Any]] = {
    "linear": df.Linear,
    "conv": lambda before, after, size: df.SpatialConvolution(
        before, after, size, border="same", bias=False
    ),
    "norm": lambda features, axes: df.BatchNormalization(features),
    "relu": df.ReLU,
    "pool": lambda: df.SpatialMaxPooling((2, 2)),
    "flatten": df.Flatten,
    "dropout": df.Dropout,
}


def _turned(array: np.ndarray) -> np.ndarray:
    return array.T if array.ndim == 2 else array


class Entry(Contestant):
    def __init__(self, case: Case, variant: str) -> None:
        layers = [LAYERS[kind](*sizes) for kind, *sizes in case.sizes]
        self.model = df.Sequential(*layers, df.SoftMax())
        self.criterion, self.optimizer = df.ClassNLLCriterion(), df.Adam()
        self.named = {
            f"{i}.{role}": p
            for i, layer in enumerate(layers)
            for role, p in zip(("weight", "bias"), layer.parameters(), strict=False)
        }
        for name, value in first_weights(case).items():
            self.named[name].set_value(_turned(value))

    def gradients(self, *batch: np.ndarray) -> tuple[float, Arrays]:
        x, y = batch
        loss = self.model.accumulate_gradients(x, y.astype(df.floatX), self.criterion)
        return float(loss), {name: _turned(p.grad.get_value()) for name, p in self.named.items()}

    def step(self, x: np.ndarray, y: np.ndarray) -> float:
        self.model.zero_grad_parameters()
        loss = self.model.accumulate_gradients(x, y.astype(df.floatX), self.criterion)
        self.optimizer.update_parameters(self.model)
        return float(loss)

    def predictor(self) -> Predictor:
        self.model.evaluate()
        return self.model.forward
