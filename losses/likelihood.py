"""Losses that are negative log-likelihoods or divergences of distributions."""

from math import log, pi
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from toolkit.graph.nodes import Symbol
from toolkit.losses._common import paired, probabilities, unpacked, weighted_log
from toolkit.modules.heads import HeadFinder
from toolkit.modules.loss import Loss
from toolkit.modules.meaning import Head, Meaning
from toolkit.ops import checks
from toolkit.support import arguments


class KLDiv(Loss):
    """The Kullback-Leibler divergence of predicted probabilities from the target's.

    The output holds log-probabilities, and each value is ``target * (log(target) - output)``. The
    output and the target may have any shape, but the same one; they are not broadcast. There is a
    value for each element.

    Parameters
    ----------
    reduction : {"mean", "batchmean", "sum", "none"}
        "batchmean" divides the sum by the batch size, which gives the true divergence. "mean"
        divides by the number of elements.
    log_target : bool
        Whether the target holds log-probabilities too.
    """

    reductions = (*Loss.reductions, "batchmean")

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction)
        self.log_target = bool(log_target)

    def meaning(self) -> Meaning:
        return Meaning("log-probabilities", exclusive=True)

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        output, target = paired(output, target)
        if self.log_target:
            target, log_target = pt.exp(target), target
        else:
            target = probabilities(
                target, "a target", "; for log-probabilities pass log_target=True"
            )
            log_target = pt.log(pt.switch(target > 0, target, 1))
        return weighted_log(target, log_target) - weighted_log(target, output)


class GaussianNLL(Loss):
    """The negative log-likelihood of the target under a predicted normal distribution.

    The output is the pair ``(mean, var)``, and each element's value is
    ``(log(var) + (mean - target)^2 / var) / 2``. The mean and the target have the same shape. The
    variance has that shape too, or one value for the whole last axis, or is a scalar. It can also
    be called as ``loss(mean, target, var)``.

    Parameters
    ----------
    full : bool
        Whether to add the constant ``log(2 * pi) / 2``.
    eps : float
        A smaller variance is raised to this.
    reduction : {"mean", "sum", "none"}
        Whether to return the mean of the values, their sum, or the values themselves.
    """

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.full, self.eps = bool(full), arguments.number(self, "eps", eps, 0)

    def meaning(self) -> Meaning:
        return Meaning("values")

    def _heads(self, find: HeadFinder, output: Any, target: Any) -> list[Head]:
        return [Head(output[0], target, self.meaning())]

    def symb_forward(self, output: Any, target: Symbol, var: Symbol | None = None) -> Symbol:
        mean, var = unpacked(output if var is None else (output, var), "mean, var")
        mean, target = paired(mean, target, "mean and target")
        var = var[..., None] if var.ndim == mean.ndim - 1 else var
        if var.ndim:
            like = mean[..., 0, None] if var.type.shape[-1] == 1 and mean.ndim else mean
            fits = checks.equal(checks.lengths(var), checks.lengths(like))
            var = checks.require(
                var, fits, "expected a variance that fits the mean {1}, got shape {0}", mean
            )
        var = checks.require(
            var, ~(var < 0), "expected a variance that is not negative, got {value}"
        )
        var = var + disconnected_grad(pt.maximum(self.eps - var, 0))
        return (pt.log(var) + pt.square(mean - target) / var + self.full * log(2 * pi)) / 2


class PoissonNLL(Loss):
    """The negative log-likelihood of counts under a Poisson distribution.

    Each value is ``exp(output) - target * output``. The output and the target may have any shape,
    but the same one; they are not broadcast. There is a value for each element.

    Parameters
    ----------
    log_input : bool
        Whether the output holds the logarithms of the rates. If False it holds the rates, and each
        value is ``output - target * log(output + eps)``.
    full : bool
        Whether to add Stirling's approximation of ``log(target!)`` where the target exceeds 1.
    reduction : {"mean", "sum", "none"}
        Whether to return the mean of the values, their sum, or the values themselves.
    """

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        *,
        eps: float = 1e-8,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction)
        self.log_input, self.full = bool(log_input), bool(full)
        self.eps = arguments.number(self, "eps", eps, 0)

    def meaning(self) -> Meaning:
        return Meaning("values")

    def _heads(self, find: HeadFinder, output: Any, target: Any) -> list[Head]:
        return [Head(np.exp(output) if self.log_input else output, target, self.meaning())]

    def symb_forward(self, output: Symbol, target: Symbol) -> Symbol:
        output, target = paired(output, target)
        target = checks.require(
            target, target >= 0, "expected counts that are not negative, got {value}"
        )
        if self.log_input:
            values = pt.exp(output) - target * output
        else:
            message = (
                "expected rates that are not negative, got {value}; for log-rates pass "
                "log_input=True"
            )
            output = checks.require(output, ~(output < 0), message)
            values = output - target * pt.log(output + self.eps)
        if not self.full:
            return values
        count = pt.switch(target > 1, target, 1)
        return values + (target > 1) * (count * pt.log(count) - count + pt.log(2 * pi * count) / 2)
