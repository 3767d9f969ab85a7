"""The toolkit: TrainStep on any backend, or the three-call loop."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

import toolkit as tk
from benchmarking.workloads import Arrays, Contestant, Workload
from toolkit import layers, losses, optim


class Plain(tk.Module):
    """A layer as a user would write it."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.w, self.bias = tk.Parameter(np.zeros((before, after))), tk.Parameter(np.zeros(after))

    def symb_forward(self, x: Any) -> Any:
        return x @ self.w + self.bias


LAYERS: dict[str, Callable[..., tk.Module]] = {
    "linear": layers.Linear,
    "conv": lambda before, after, size: layers.Conv2d(
        before, after, size, padding="same", bias=False
    ),
    "norm": lambda features, axes: layers.BatchNorm(features),
    "relu": layers.ReLU,
    "pool": lambda: layers.MaxPool2d(2),
    "flatten": layers.Flatten,
    "dropout": layers.Dropout,
    "lstm": layers.LSTM,
    "last": lambda: layers.Lambda(lambda output, state: output[:, -1]),
    "encoder": lambda width, heads, hidden: layers.TransformerEncoderLayer(width, heads, hidden, 0),
    "mean": lambda: layers.Lambda(lambda x: x.mean(axis=1)),
    "plain": Plain,
    "tanh": lambda: layers.Lambda(pt.tanh),
}


class Entry(Contestant):
    def __init__(self, workload: Workload, variant: str) -> None:
        tk.set_backend("numba" if variant == "loop" else variant)
        self.model = layers.Sequential(*(LAYERS[kind](*sizes) for kind, *sizes in workload.layers))
        self.model.load_state_dict(workload.weights(), strict=False)
        self.loss, self.opt = losses.CrossEntropy(), optim.Adam()
        self.run = (
            self.three_calls if variant == "loop" else tk.TrainStep(self.model, self.loss, self.opt)
        )

    def three_calls(self, x: np.ndarray, y: np.ndarray) -> float:
        self.model.zero_grad_parameters()
        loss = self.model.accumulate_gradients(x, y, self.loss)
        self.opt.update_parameters(self.model)
        return float(loss)

    def gradients(self, x: np.ndarray, y: np.ndarray) -> tuple[float, Arrays]:
        loss = self.model.accumulate_gradients(x, y, self.loss)
        return float(loss), {name: p.grad.get_value() for name, p in self.model.named_parameters()}

    def step(self, x: np.ndarray, y: np.ndarray) -> float:
        return float(self.run(x, y))

    def predictor(self) -> Callable[[np.ndarray], np.ndarray]:
        return self.model.eval().forward
