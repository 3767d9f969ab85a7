"""PyTorch with fused Adam and channels-last images, eager or under torch.compile."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarking.workloads import Arrays, Contestant, Workload


class Lambda(nn.Module):
    def __init__(self, function: Callable[[Any], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Any) -> torch.Tensor:
        return self.function(x)


class Plain(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.w, self.bias = (
            nn.Parameter(torch.zeros(before, after)),
            nn.Parameter(torch.zeros(after)),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.addmm(self.bias, x, self.w)


LAYERS: dict[str, Callable[..., nn.Module]] = {
    "linear": nn.Linear,
    "conv": lambda before, after, size: nn.Conv2d(
        before, after, size, padding=size // 2, bias=False
    ),
    "norm": lambda features, axes: (nn.BatchNorm2d if axes else nn.BatchNorm1d)(features),
    "relu": lambda: nn.ReLU(inplace=True),
    "pool": lambda: nn.MaxPool2d(2),
    "flatten": nn.Flatten,
    "dropout": nn.Dropout,
    "lstm": lambda *sizes: nn.LSTM(*sizes, batch_first=True),
    "last": lambda: Lambda(lambda pair: pair[0][:, -1]),
    "encoder": lambda *sizes: nn.TransformerEncoderLayer(*sizes, dropout=0.0, batch_first=True),
    "mean": lambda: Lambda(lambda x: x.mean(1)),
    "plain": Plain,
    "tanh": nn.Tanh,
}


class Entry(Contestant):
    def __init__(self, workload: Workload, variant: str) -> None:
        torch.set_flush_denormal(True)  # as the others do
        self.model = nn.Sequential(*(LAYERS[kind](*sizes) for kind, *sizes in workload.layers))
        weights = {name: torch.from_numpy(array) for name, array in workload.weights().items()}
        self.model.load_state_dict(weights, strict=False)
        self.model.to(memory_format=torch.channels_last)
        self.opt = torch.optim.Adam(self.model.parameters(), fused=True)
        self.prepared = torch.compile if variant == "compile" else lambda function: function
        self.cost = self.prepared(self.eager_cost)

    def eager_cost(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if x.ndim == 4:
            x = x.contiguous(memory_format=torch.channels_last)
        return nn.functional.cross_entropy(self.model(x), y)

    def gradients(self, x: np.ndarray, y: np.ndarray) -> tuple[float, Arrays]:
        loss = self.eager_cost(torch.from_numpy(x), torch.from_numpy(y))
        loss.backward()
        return loss.item(), {name: p.grad.numpy() for name, p in self.model.named_parameters()}

    def step(self, x: np.ndarray, y: np.ndarray) -> float:
        self.opt.zero_grad()
        loss = self.cost(torch.from_numpy(x), torch.from_numpy(y))
        loss.backward()
        self.opt.step()
        return float(loss.item())

    def predictor(self) -> Callable[[np.ndarray], np.ndarray]:
        torch.set_grad_enabled(False)
        model = self.prepared(self.model.eval().requires_grad_(False))
        return lambda x: model(torch.from_numpy(x)).numpy()
