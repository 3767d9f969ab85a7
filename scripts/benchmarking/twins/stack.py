"""A stack of layers, from its description in `stacks`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from benchmarking.stacks import VISCOSITY, Layer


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


class Residual(nn.Module):
    def __init__(self, body: list[Layer], shortcut: list[Layer] | None = None) -> None:
        super().__init__()
        self.module, self.shortcut = Stack(*body), shortcut and Stack(*shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.module(x) + (self.shortcut(x) if self.shortcut else x)


class Concat(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([module(x) for module in self], 1)


def average(x: torch.Tensor) -> torch.Tensor:
    pool = nn.functional.adaptive_avg_pool2d if x.ndim == 4 else nn.functional.adaptive_avg_pool1d
    return pool(x, 1).flatten(1)


LAYERS: dict[str, Callable[..., nn.Module]] = {
    "linear": nn.Linear,
    "conv": lambda before, after, size, stride=1, groups=1: nn.Conv2d(
        before, after, size, stride, size // 2, groups=groups, bias=False
    ),
    "pointwise": lambda before, after: nn.Conv2d(before, after, 1),
    "dilated": lambda before, after, gap: nn.Conv1d(before, after, 3, 1, gap, gap),
    "group norm": nn.GroupNorm,
    "silu": nn.SiLU,
    "average": lambda: Lambda(average),
    "upsample": lambda: nn.Upsample(scale_factor=2),
    "residual": Residual,
    "join": lambda way: Concat(nn.Identity(), Stack(*way)),
    "bigru": lambda *sizes: nn.GRU(*sizes, batch_first=True, bidirectional=True),
    "outputs": lambda: Lambda(lambda pair: pair[0]),
    "norm": lambda features, axes: (nn.BatchNorm2d if axes else nn.BatchNorm1d)(features),
    "relu": lambda: nn.ReLU(inplace=True),
    "pool": lambda size=2, *rest: nn.MaxPool2d(size, *rest),
    "flatten": nn.Flatten,
    "dropout": nn.Dropout,
    "lstm": lambda *sizes: nn.LSTM(*sizes, batch_first=True),
    "last": lambda: Lambda(lambda pair: pair[0][:, -1]),
    "encoder": lambda *sizes: nn.TransformerEncoderLayer(*sizes, dropout=0.0, batch_first=True),
    "mean": lambda: Lambda(lambda x: x.mean(1)),
    "plain": Plain,
    "tanh": nn.Tanh,
}


class Stack(nn.Sequential):
    def __init__(self, *described: Layer) -> None:
        super().__init__(*(LAYERS[kind](*sizes) for kind, *sizes in described))

    def loss(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(self(x), labels)


class Burgers(Stack):
    def derivatives(self, points: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The values, their gradients, and the gradients of their slopes in x."""
        if not torch.compiler.is_compiling():
            u = self(points.requires_grad_())
            (slopes,) = torch.autograd.grad(u.sum(), points, create_graph=True)
            return u, slopes, *torch.autograd.grad(slopes[:, 0].sum(), points, create_graph=True)

        # torch.compile takes higher derivatives only through torch.func, which is slower eagerly.
        def slope_in_x(points: torch.Tensor) -> tuple[torch.Tensor, Any]:
            u, pull_back = torch.func.vjp(self, points)
            (slopes,) = pull_back(torch.ones_like(u))
            return slopes[:, 0].sum(), (u, slopes)

        curvatures, (u, slopes) = torch.func.grad(slope_in_x, has_aux=True)(points)
        return u, slopes, curvatures

    def loss(self, *batch: torch.Tensor) -> torch.Tensor:
        inside, start, values = batch
        u, slopes, curvatures = self.derivatives(inside)
        residual = slopes[:, 1] + u[:, 0] * slopes[:, 0] - VISCOSITY * curvatures[:, 0]
        return residual.square().mean() + nn.functional.mse_loss(self(start), values)
