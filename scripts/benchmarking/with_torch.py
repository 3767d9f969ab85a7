"""PyTorch with fused optimizers and channels-last images.

The variants are "eager", "compile", and "reference", which leaves the process's settings alone.
The first two may end in " autocast", to train in bfloat16.
"""

from contextlib import nullcontext
from functools import partial

import numpy as np
import torch

from benchmarking import twins
from benchmarking.case import Arrays, Case, Contestant, Predictor, token_by_token


def tensor(array: np.ndarray) -> torch.Tensor:
    x = torch.from_numpy(array)
    return x.contiguous(memory_format=torch.channels_last) if array.ndim == 4 else x


def twin(case: Case) -> torch.nn.Module:
    model = getattr(twins, case.model)(*case.sizes).to(getattr(torch, case.dtype))
    statistics = [pair for pair in model.named_buffers() if "running_" in pair[0]]
    for name, value in (*model.named_parameters(), *statistics):
        case.fill(name, value.detach().numpy())
    return model


def optimizers(model: torch.nn.Module, name: str) -> list[torch.optim.Optimizer]:
    """A fused one, and another for the sparse tables if there are any."""
    tables = [module.weight for module in model.modules() if getattr(module, "sparse", False)]
    others = [p for p in model.parameters() if not any(p is table for table in tables)]
    found = [getattr(torch.optim, name)(others, 1e-3, fused=True)]
    if tables:
        found.append(getattr(torch.optim, "SparseAdam" if name == "Adam" else name)(tables, 1e-3))
    return found


class Entry(Contestant):
    def __init__(self, case: Case, variant: str) -> None:
        if variant != "reference":
            torch.set_flush_denormal(True)  # as the others do
        self.case, self.is_compiled = case, variant.startswith("compile")
        self.autocast = partial(torch.autocast, "cpu") if "autocast" in variant else nullcontext
        self.model = twin(case).to(memory_format=torch.channels_last)
        self.opts = optimizers(self.model, case.optimizer)
        if not case.has_cache:
            self.loss = torch.compile(self.model.loss) if self.is_compiled else self.model.loss

    def backward(self, *batch: np.ndarray) -> float:
        for opt in self.opts:
            opt.zero_grad()
        with self.autocast():
            loss = self.loss(*map(tensor, batch))
        loss.backward()
        return float(loss.item())

    def gradients(self, *batch: np.ndarray) -> tuple[float, Arrays]:
        loss = self.backward(*batch)
        return loss, {name: p.grad.to_dense().numpy() for name, p in self.model.named_parameters()}

    def step(self, *batch: np.ndarray) -> float:
        loss = self.backward(*batch)
        for opt in self.opts:
            opt.step()
        return loss

    def predictor(self) -> Predictor:
        model = self.model.eval().requires_grad_(False)
        if self.is_compiled:
            torch._inductor.config.freezing = True  # folds BatchNorm, and packs the weights
            model = torch.compile(model)
        forward = partial(token_by_token, model) if self.case.has_cache else model

        def predict(x: np.ndarray) -> np.ndarray:
            with torch.inference_mode():
                return forward(tensor(x)).numpy()

        return predict
