"""A case in the toolkit, written by hand or made of built-in layers.

To profile one, with scripts/ on the path::

    step, batch = prepared("transformer:depth=2")
    print(tk.profile(step, *batch))
"""

import re
from typing import Any

import numpy as np

import toolkit as tk
from benchmarking import built_in, handwritten
from benchmarking.cases import Case, parse_case
from benchmarking.workloads import Arrays
from toolkit import optim

VARIANTS = {"plain": handwritten, "layers": built_in}

# From the ends of these models' parameter names to those of the twins.
RENAMED = {
    r"\bw$": "weight",
    r"\bb$": "bias",
    r"\btable$": "table.weight",
    r"in_proj_(\w+)$": r"in_proj.\1",
    r"(\w+)_ih_l0$": r"from_input.\1",
    r"(\w+)_hh_l0$": r"from_state.\1",
}


def in_torch(name: str, array: np.ndarray) -> tuple[str, np.ndarray]:
    """A parameter's name in the twin, and a view of `array` in the twin's layout."""
    view = array.T if name.endswith(".w") else array
    for pattern, replacement in RENAMED.items():
        name = re.sub(pattern, replacement, name)
    return name, view


class Objective(tk.Module):
    """A model's loss as an output, for `accumulate_gradients`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def symb_forward(self, batch: Any) -> Any:
        return self.model.loss(*batch)


class Entry:
    def __init__(self, case: Case, variant: str) -> None:
        self.model = getattr(VARIANTS[variant], case.model)(*case.sizes).astype(case.dtype)
        for own_name, parameter in self.model.named_parameters():
            value = parameter.get_value()
            name, view = in_torch(own_name, value)
            view[...] = case.weight(name, view.shape)
            parameter.set_value(value)
        self.step = tk.TrainStep.from_objective(self.model.loss, optim.Adam(), self.model)

    def gradients(self, *batch: np.ndarray) -> tuple[float, Arrays]:
        self.model.zero_grad_parameters()
        loss = Objective(self.model).accumulate_gradients(batch, None, lambda cost, _: cost)
        parameters = self.model.named_parameters()
        return float(loss), dict(in_torch(name, p.grad.get_value()) for name, p in parameters)


def prepared(name: str, variant: str = "plain") -> tuple[tk.TrainStep, tuple[Any, ...]]:
    """A case's step, not yet compiled, and its batch. The model is `step.model`."""
    case = parse_case(name)
    return Entry(case, variant).step, next(case.batches())
