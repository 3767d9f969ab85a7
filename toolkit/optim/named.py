"""The usual optimizers, with PyTorch's formulas and defaults.

`lr` is a number or a schedule, and `groups` is as for `Optimizer`.
"""

from toolkit.optim import adaptive
from toolkit.optim.base import Chain, Transform
from toolkit.optim.optimizer import Groups, Optimizer
from toolkit.optim.schedules import Rate
from toolkit.optim.settings import Setting
from toolkit.optim.transforms import AddDecayedWeights, Momentum, Scale

Betas = tuple[float, float]


class _Named(Optimizer):
    is_decoupled = False  # whether weight decay joins the finished step, rather than the gradient

    def _assemble(self, lr: Rate, weight_decay: float, groups: Groups, *rules: Transform) -> None:
        name = type(self).__name__
        decay = AddDecayedWeights(name, weight_decay)
        descend = Scale(Setting(name, "lr", lr, may_be_schedule=True), negate=True)
        before = (*rules, decay) if self.is_decoupled else (decay, *rules)
        Optimizer.__init__(self, Chain(*before, descend), groups)


class SGD(_Named):
    """Gradient descent: ``v = momentum * v + g + weight_decay * p``, then ``p -= lr * v``."""

    def __init__(
        self,
        lr: Rate = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        groups: Groups = None,
    ) -> None:
        self._assemble(lr, weight_decay, groups, Momentum("SGD", "momentum", momentum, nesterov))


class Adam(_Named):
    """Adam: ``p -= lr * m / (sqrt(v) + eps)``. Weight decay is added to the gradient first."""

    def __init__(
        self,
        lr: Rate = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        groups: Groups = None,
    ) -> None:
        self._assemble(lr, weight_decay, groups, adaptive.ScaleByAdam("Adam", betas, eps))


class AdamW(_Named):
    """Adam with decoupled weight decay: ``p -= lr * (m / (sqrt(v) + eps) + weight_decay * p)``."""

    is_decoupled = True

    def __init__(
        self,
        lr: Rate = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        groups: Groups = None,
    ) -> None:
        self._assemble(lr, weight_decay, groups, adaptive.ScaleByAdam("AdamW", betas, eps))


class Adamax(_Named):
    """``u = max(beta2 * u, abs(g) + eps)``, then ``p -= lr * m / u``."""

    def __init__(
        self,
        lr: Rate = 2e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        groups: Groups = None,
    ) -> None:
        self._assemble(lr, weight_decay, groups, adaptive.ScaleByAdamax("Adamax", betas, eps))


class Adagrad(_Named):
    """``G += g^2``, then ``p -= lr * g / (sqrt(G) + eps)``."""

    def __init__(
        self,
        lr: Rate = 1e-2,
        *,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        groups: Groups = None,
    ) -> None:
        scaling = adaptive.ScaleByRoot("Adagrad", None, eps, initial_accumulator_value, False)
        self._assemble(lr, weight_decay, groups, scaling)


class Adadelta(_Named):
    """``d = g * sqrt((u + eps) / (v + eps))``, ``p -= lr * d``; v averages g^2, and u d^2."""

    def __init__(
        self,
        lr: Rate = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        *,
        groups: Groups = None,
    ) -> None:
        self._assemble(lr, weight_decay, groups, adaptive.ScaleByAdadelta("Adadelta", rho, eps))


class RMSProp(_Named):
    """``b = momentum * b + g / (sqrt(v) + eps)`` and ``p -= lr * b``, where v averages g^2.

    If `centered`, the square of the average of g is taken from v.
    """

    def __init__(
        self,
        lr: Rate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        groups: Groups = None,
    ) -> None:
        name = "RMSProp"
        scaling = adaptive.ScaleByRoot(
            name, Setting(name, "alpha", alpha, below=1), eps, 0, False, centered
        )
        self._assemble(lr, weight_decay, groups, scaling, Momentum(name, "momentum", momentum))


class Lion(_Named):
    """``p -= lr * (sign(beta1 m + (1 - beta1) g) + weight_decay p)``; m averages g by beta2."""

    is_decoupled = True

    def __init__(
        self,
        lr: Rate = 1e-4,
        betas: Betas = (0.9, 0.99),
        weight_decay: float = 0.0,
        *,
        groups: Groups = None,
    ) -> None:
        self._assemble(lr, weight_decay, groups, adaptive.ScaleByLion("Lion", betas))


class Muon(_Named):
    """Momentum, made nearly orthogonal by Newton-Schulz iterations, with decoupled decay.

    A weight counts as an ``(out, fan_in)`` matrix, and its step is scaled by
    ``sqrt(max(1, out / fan_in))``. Parameters of lower rank get AdamW, with `betas` and `eps`.
    """

    is_decoupled = True

    def __init__(
        self,
        lr: Rate = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        *,
        ns_steps: int = 5,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        groups: Groups = None,
    ) -> None:
        scaling = adaptive.ScaleByMuon("Muon", momentum, nesterov, ns_steps, betas, eps)
        self._assemble(lr, weight_decay, groups, scaling)
