"""The gradient of a classifier's log-likelihood, in eval mode and float64.

The variant "alone" is the toolkit's own gradient. The others are PyMC's for its samplers, with a
normal prior on each weight: "kernels" from `with_priors`, and "plain" from the layers' definitions.
"""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

import toolkit as tk
from benchmarking import with_toolkit
from benchmarking.case import Arrays, Case, Contestant, Predictor
from toolkit import losses


class Entry(Contestant):
    def __init__(self, case: Case, variant: str) -> None:
        self.model, self.variant = with_toolkit.Entry(case, "loop").model.eval(), variant
        self.batch, self.criterion = next(case.batches()), losses.CrossEntropy(reduction="sum")
        self.weights = {name: p.get_value() for name, p in self.model.named_parameters()}
        self.point = np.concatenate([x.ravel() for x in self.weights.values()])

    @cached_property
    def density(self) -> Any:
        with pm.Model() as bayesian:
            x = pm.Data("x", self.batch[0])
            if self.variant == "kernels":
                logits = tk.bayes.with_priors(self.model, x)
            else:
                priors = {name: pm.Normal(name, shape=w.shape) for name, w in self.weights.items()}
                logits = tk.functional_call(self.model, priors, x)
            pm.Categorical("y", logit_p=logits, observed=self.batch[1])
        function = bayesian.logp_dlogp_function(ravel_inputs=True)
        function.set_extra_values({})
        function._pytensor_function.trust_input = True  # as the samplers do
        return function._pytensor_function

    def step(self, *_: np.ndarray) -> Any:
        if self.variant != "alone":
            return self.density(self.point)
        self.model.zero_grad_parameters()
        return self.model.accumulate_gradients(*self.batch, self.criterion)

    def gradients(self, *_: np.ndarray) -> tuple[float, Arrays]:
        """Of minus the log-density."""
        if self.variant != "alone":
            value, gradient = self.step()
            return -float(value), {"weights": -gradient}
        prior = (self.point**2 + np.log(2 * np.pi)).sum() / 2
        value, grads = self.step(), [p.grad.get_value().ravel() for p in self.model.parameters()]
        return float(value + prior), {"weights": np.concatenate(grads) + self.point}

    def predictor(self) -> Predictor:
        forward: Predictor = self.model.forward
        return forward
