"""The usual optimizers, with PyTorch's formulas and defaults."""

from toolkit.optim.base import Chain, Setting
from toolkit.optim.optimizer import Optimizer
from toolkit.optim.transforms import AddDecayedWeights, Momentum, Scale, ScaleByAdam


def _descend(owner: str, lr: float) -> Scale:
    return Scale(Setting(owner, "lr", lr), negate=True)


class SGD(Optimizer):
    """Gradient descent: ``v = momentum * v + g + weight_decay * p``, then ``p -= lr * v``."""

    def __init__(
        self,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        name = type(self).__name__
        with_momentum = Momentum(Setting(name, "momentum", momentum), nesterov)
        super().__init__(
            Chain(AddDecayedWeights(name, weight_decay), with_momentum, _descend(name, lr))
        )


class Adam(Optimizer):
    """Adam: ``p -= lr * m / (sqrt(v) + eps)``. Weight decay is added to the gradient first."""

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        name = type(self).__name__
        scaling = ScaleByAdam(name, betas, eps)
        super().__init__(Chain(AddDecayedWeights(name, weight_decay), scaling, _descend(name, lr)))
