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
    """Stochastic gradient descent, with optional momentum.

    For a parameter p with gradient g, a step computes::

        v = momentum * v + g
        p = p - lr * v

    Parameters
    ----------
    params : module, parameters or list of dicts, optional
        As in PyTorch, parameters may come before the other arguments, though the signature does not
        show it. Each dict in a list holds ``"params"`` and settings for just those. The optimizer
        then updates only these parameters, and `step` and `zero_grad` can be used. Otherwise it
        updates whatever model it is used with.
    lr : float or schedule
        The learning rate.
    weight_decay : float
        ``weight_decay * p`` is added to g before anything else.
    nesterov : bool
        Whether to step along ``g + momentum * v`` in place of v.
    dampening : float
        With momentum, g is scaled by ``1 - dampening`` from the second step on.
    groups : dict, optional
        Other settings for the parameters whose names match a pattern. See `Optimizer`.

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
    """Adam, which scales each element's step by the history of its gradient.

    For a parameter p with gradient g, step t computes::

        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g^2
        p = p - lr * (m / (1 - beta1^t)) / (sqrt(v / (1 - beta2^t)) + eps)

    Parameters
    ----------
    params : module, parameters or list of dicts, optional
        PyTorch's first argument, which the signature does not show. See `SGD`.
    lr : float or schedule
        The learning rate.
    betas : (float, float)
        beta1 and beta2, the decay rates of the averages m and v.
    weight_decay : float
        ``weight_decay * p`` is added to g before anything else.
    amsgrad : bool
        Whether to use the largest v so far in place of v.
    groups : dict, optional
        Other settings for the parameters whose names match a pattern. See `Optimizer`.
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
    """Adam with a weight decay that shrinks the parameters directly.

    With m and v the bias-corrected averages of `Adam`, a step of a parameter p computes::

        p = p - lr * (m / (sqrt(v) + eps) + weight_decay * p)

    Parameters
    ----------
    params : module, parameters or list of dicts, optional
        PyTorch's first argument, which the signature does not show. See `SGD`.
    lr : float or schedule
        The learning rate.
    betas : (float, float)
        beta1 and beta2, the decay rates of the averages m and v.
    amsgrad : bool
        Whether to use the largest v so far in place of v.
    groups : dict, optional
        Other settings for the parameters whose names match a pattern. See `Optimizer`.
    """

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
    """Adam with Nesterov's momentum (Dozat, 2016).

    With g, p, m and v as in `Adam`, step t computes::

        mu(t) = beta1 * (1 - 0.96^(t * momentum_decay) / 2)
        M(t) = mu(1) * mu(2) * ... * mu(t)
        d = (1 - mu(t)) * g / (1 - M(t)) + mu(t + 1) * m / (1 - M(t + 1))
        p = p - lr * d / (sqrt(v / (1 - beta2^t)) + eps)

    Parameters
    ----------
    params : module, parameters or list of dicts, optional
        PyTorch's first argument, which the signature does not show. See `SGD`.
    lr : float or schedule
        The learning rate.
    betas : (float, float)
        beta1 and beta2, the decay rates of the averages m and v.
    weight_decay : float
        ``weight_decay * p`` is added to g before anything else.
    groups : dict, optional
        Other settings for the parameters whose names match a pattern. See `Optimizer`.
    """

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
    """Adam with a built-in warm-up (rectified Adam; Liu et al., 2020).

    With g, p, m and v as in `Adam`, step t computes::

        N = 2 / (1 - beta2) - 1
        n = N - 2 * t * beta2^t / (1 - beta2^t)
        r = sqrt((n - 4) * (n - 2) * N / ((N - 4) * (N - 2) * n))
        s = r * sqrt(1 - beta2^t) / (sqrt(v) + eps) if n > 5 else 1
        p = p - lr * s * m / (1 - beta1^t)

    Parameters
    ----------
    params : module, parameters or list of dicts, optional
        PyTorch's first argument, which the signature does not show. See `SGD`.
    lr : float or schedule
        The learning rate.
    betas : (float, float)
        beta1 and beta2, the decay rates of the averages m and v.
    weight_decay : float
        ``weight_decay * p`` is added to g before anything else.
    groups : dict, optional
        Other settings for the parameters whose names match a pattern. See `Optimizer`.
    """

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
    """A form of Adam that divides by the largest recent gradient.

    For a parameter p with gradient g, step t computes::

        m = beta1 * m + (1 - beta1) * g
        v = max(beta2 * v, abs(g) + eps)
        p = p - lr * (m / (1 - beta1^t)) / v

    Parameters
    ----------
    params : module, parameters or list of dicts, optional
        PyTorch's first argument, which the signature does not show. See `SGD`.
    lr : float or schedule
        The learning rate.
    betas : (float, float)
        beta1 and beta2, the decay rates of m and v.
    weight_decay : float
        ``weight_decay * p`` is added to g before anything else.
    groups : dict, optional
        Other settings for the parameters whose names match a pattern. See `Optimizer`.
    """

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
    """Adagrad, whose steps shrink as each element's squared gradients add up.

    For a parameter p with gradient g, a step computes::

        G = G + g^2
        p = p - lr * g / (sqrt(G) + eps)

    Parameters
    ----------
    params : module, parameters or list of dicts, optional
        PyTorch's first argument, which the signature does not show. See `SGD`.
    lr : float or schedule
        The learning rate.
    weight_decay : float
        ``weight_decay * p`` is added to g before anything else.
    initial_accumulator_value : float
        The first value of G.
    groups : dict, optional
        Other settings for the parameters whose names match a pattern. See `Optimizer`.
    """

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
    """Adadelta, which sizes each step by the recent steps and gradients.

    For a parameter p with gradient g, a step computes::

        v = rho * v + (1 - rho) * g^2
        d = g * sqrt((u + eps) / (v + eps))
        u = rho * u + (1 - rho) * d^2
        p = p - lr * d

    Parameters
    ----------
    params : module, parameters or list of dicts, optional
        PyTorch's first argument, which the signature does not show. See `SGD`.
    lr : float or schedule
        The learning rate.
    weight_decay : float
        ``weight_decay * p`` is added to g before anything else.
    groups : dict, optional
        Other settings for the parameters whose names match a pattern. See `Optimizer`.
    """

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
    """RMSProp, which divides each gradient by its recent root mean square.

    ``RMSProp`` and PyTorch's spelling, ``RMSprop``, are one class. For a parameter p with gradient
    g, a step computes::

        v = alpha * v + (1 - alpha) * g^2
        b = momentum * b + g / (sqrt(v) + eps)
        p = p - lr * b

    Parameters
    ----------
    params : module, parameters or list of dicts, optional
        PyTorch's first argument, which the signature does not show. See `SGD`.
    lr : float or schedule
        The learning rate.
    weight_decay : float
        ``weight_decay * p`` is added to g before anything else.
    centered : bool
        Whether to use ``v - m^2`` under the root, where m is a moving average of g.
    groups : dict, optional
        Other settings for the parameters whose names match a pattern. See `Optimizer`.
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
    """Lion, which moves every element by the same amount, in the direction of its momentum.

    For a parameter p with gradient g, a step computes::

        p = p - lr * (sign(beta1 * m + (1 - beta1) * g) + weight_decay * p)
        m = beta2 * m + (1 - beta2) * g

    Parameters
    ----------
    params : module, parameters or list of dicts, optional
        PyTorch's first argument, which the signature does not show. See `SGD`.
    lr : float or schedule
        The learning rate.
    betas : (float, float)
        beta1 and beta2.
    groups : dict, optional
        Other settings for the parameters whose names match a pattern. See `Optimizer`.
    """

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
    """Muon, which makes the momentum of each weight matrix nearly orthogonal.

    A weight p with gradient g counts as a matrix with its first axis as the rows. A step computes::

        m = momentum * m + (1 - momentum) * g
        d = orthogonalised(m) * sqrt(max(1, rows / columns))
        p = p - lr * (d + weight_decay * p)

    Parameters
    ----------
    params : module, parameters or list of dicts, optional
        PyTorch's first argument, which the signature does not show. See `SGD`.
    lr : float or schedule
        The learning rate.
    nesterov : bool
        Whether to orthogonalise ``momentum * m + (1 - momentum) * g`` in place of m.
    ns_steps : int
        How many Newton-Schulz iterations do the orthogonalising.
    betas : (float, float)
        Parameters of rank 0 and 1 get the step of `AdamW` instead, with these and `eps`.
    groups : dict, optional
        Other settings for the parameters whose names match a pattern. See `Optimizer`.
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
