"""The toolkit with its own layers.

The variants are "plain" (`TrainStep` on the default backend), "loop" (the three calls),
"bfloat16" (plain, with that precision), and the names of the backends.
"""

from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

import toolkit as tk
from benchmarking import built_in
from benchmarking.case import Arrays, Case, Contestant, Predictor, token_by_token
from toolkit import layers, optim


class Objective(tk.Module):
    """A model's loss as an output, for `accumulate_gradients`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def symb_forward(self, batch: Any) -> Any:
        return self.model.loss(*batch)


class Entry(Contestant):
    models: ModuleType = built_in

    def __init__(self, case: Case, variant: str) -> None:
        if variant == "bfloat16":
            tk.set_matmul_precision(variant)
        elif variant not in ("plain", "loop"):
            tk.set_backend(variant)
        self.case = case
        self.model = getattr(self.models, case.model)(*case.sizes).astype(case.dtype)
        statistics = [
            (f"{path}.{name}", getattr(module, name))
            for path, module in self.model.named_modules()
            for name in ("running_mean", "running_var")
            if isinstance(module, layers.BatchNorm)
        ]
        for own_name, variable in (*self.model.named_parameters(), *statistics):
            value = variable.get_value()
            case.fill(*self.in_torch(own_name, value))
            variable.set_value(value)

        self.criterion: Any = getattr(self.model, "criterion", None)
        self.opt = getattr(optim, case.optimizer)(lr=1e-3)
        if variant == "loop":
            self.step = self.three_calls
        elif self.criterion:
            self.step = tk.TrainStep(self.model, self.criterion, self.opt)
        elif not case.has_cache:
            self.step = tk.TrainStep.from_objective(self.model.loss, self.opt, self.model)

    def in_torch(self, name: str, array: np.ndarray) -> tuple[str, np.ndarray]:
        """A parameter's name in the twin, and a view of `array` in the twin's layout."""
        return name, array

    def three_calls(self, x: np.ndarray, y: np.ndarray) -> Any:
        self.model.zero_grad_parameters()
        loss = self.model.accumulate_gradients(x, y, self.criterion)
        self.opt.update_parameters(self.model)
        return loss

    def gradients(self, *batch: np.ndarray) -> tuple[float, Arrays]:
        self.model.zero_grad_parameters()
        if self.criterion:
            loss = self.model.accumulate_gradients(*batch, self.criterion)
        else:
            loss = Objective(self.model).accumulate_gradients(batch, None, lambda cost, _: cost)
        named = self.model.named_parameters()
        return float(loss), dict(self.in_torch(name, p.grad.get_value()) for name, p in named)

    def predictor(self) -> Predictor:
        forward = self.model.eval().forward
        return partial(token_by_token, forward) if self.case.has_cache else forward
