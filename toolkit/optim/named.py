"""The usual optimizers, with PyTorch's formulas and defaults.

`lr` is a number or a schedule, and `groups` is as for `Optimizer`.
"""

import functools
from collections.abc import Callable
from typing import Any

from toolkit.optim import adaptive
from toolkit.optim.base import Chain, Transform
from toolkit.optim.groups import Selection, is_parameters
from toolkit.optim.optimizer import Groups, Optimizer
from toolkit.optim.schedules import Rate
from toolkit.optim.settings import Setting
from toolkit.optim.transforms import AddDecayedWeights, DampedMomentum, Momentum, Scale
from toolkit.support import habits

Betas = tuple[float, float]


IGNORED = ("foreach", "fused", "capturable")  # how PyTorch computes a step, which changes no result


def _taking_parameters(init: Callable[..., None]) -> Callable[..., None]:
    """Lets a constructor take PyTorch's `params` before its own arguments."""

    @functools.wraps(init)
    def wrapper(self: Optimizer, *args: Any, **named: Any) -> None:
        params = named.pop("params", None)
        if args and is_parameters(args[0]):
            params, args = args[0], args[1:]
        habits.refuse_options(type(self), named)
        init(self, *args, **{name: x for name, x in named.items() if name not in IGNORED})
        if params is not None:
            self.transform.selection = Selection(type(self).__name__, params, self._settings)

    return wrapper


class _Named(Optimizer):
    is_decoupled = False  # whether weight decay joins the finished step, rather than the gradient

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__init__ = _taking_parameters(cls.__init__)  # type: ignore[method-assign]

    def _assemble(self, lr: Rate, weight_decay: float, groups: Groups, *rules: Transform) -> None:
        name = type(self).__name__
        decay = AddDecayedWeights(name, weight_decay)
        descend = Scale(Setting(name, "lr", lr, may_be_schedule=True), negate=True)
        before = (*rules, decay) if self.is_decoupled else (decay, *rules)
        Optimizer.__init__(self, Chain(*before, descend), groups)


class SGD(_Named):
    """Gradient descent: ``v = momentum * v + g + weight_decay * p``, then ``p -= lr * v``.

    `dampening` scales what is added to v by ``1 - dampening``, from the second step on.

    Like all the named optimizers, it may be given parameters, or a list of dicts with ``"params"``
    and their own settings, before its other arguments. It then updates only those, and has `step`
    and `zero_grad`. Otherwise it updates whatever model it is used with.

    Examples
    --------
    >>> from toolkit import layers
    >>> model = layers.Linear(2, 2)
    >>> opt = SGD([{"params": [model.weight]}, {"params": [model.bias], "lr": 0.5}], lr=0.1)
    >>> [group["lr"] for group in opt.param_groups]
    [0.1, 0.5]
    """

    def __init__(
        self,
        lr: Rate = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        dampening: float = 0.0,
        groups: Groups = None,
    ) -> None:
        if dampening and nesterov:
            raise ValueError("SGD: nesterov needs a dampening of 0")
        rule = Momentum("SGD", "momentum", momentum, nesterov)
        rule = DampedMomentum("SGD", momentum, dampening) if dampening else rule
        self._assemble(lr, weight_decay, groups, rule)


class Adam(_Named):
    """Adam: ``p -= lr * m / (sqrt(v) + eps)``. Weight decay is added to the gradient first.

    m and v are moving averages of g and of its square, by `betas`, corrected for their start at 0.
    With `amsgrad`, v is the largest so far.
    """

    def __init__(
        self,
        lr: Rate = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        groups: Groups = None,
    ) -> None:
        rule = adaptive.ScaleByAmsgrad if amsgrad else adaptive.ScaleByAdam
        self._assemble(lr, weight_decay, groups, rule("Adam", betas, eps))


class AdamW(_Named):
    """Adam with decoupled weight decay: ``p -= lr * (m / (sqrt(v) + eps) + weight_decay * p)``."""

    is_decoupled = True

    def __init__(
        self,
        lr: Rate = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        groups: Groups = None,
    ) -> None:
        rule = adaptive.ScaleByAmsgrad if amsgrad else adaptive.ScaleByAdam
        self._assemble(lr, weight_decay, groups, rule("AdamW", betas, eps))


class NAdam(_Named):
    """Adam with Nesterov's momentum, which rises by `momentum_decay` (Dozat, 2016)."""

    def __init__(
        self,
        lr: Rate = 2e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum_decay: float = 4e-3,
        *,
        groups: Groups = None,
    ) -> None:
        rise = Setting("NAdam", "momentum_decay", momentum_decay)
        self._assemble(lr, weight_decay, groups, adaptive.ScaleByNadam("NAdam", betas, eps, rise))


class RAdam(_Named):
    """Adam with shorter steps while v rests on few gradients (Liu et al., 2020)."""

    def __init__(
        self,
        lr: Rate = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        groups: Groups = None,
    ) -> None:
        self._assemble(lr, weight_decay, groups, adaptive.ScaleByRadam("RAdam", betas, eps))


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


RMSprop = RMSProp  # as PyTorch spells it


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
