"""A case in eager PyTorch, with fused Adam."""

import numpy as np
import torch

from benchmarking import twins
from benchmarking.cases import Case
from benchmarking.workloads import Arrays


class Entry:
    def __init__(self, case: Case, variant: str) -> None:
        if variant == "timed":  # as the kernels do; but this holds for the whole process
            torch.set_flush_denormal(True)
        self.model = getattr(twins, case.model)(*case.sizes).to(getattr(torch, case.dtype))
        for name, parameter in self.model.named_parameters():
            parameter.data.copy_(torch.from_numpy(case.weight(name, tuple(parameter.shape))))
        self.opt = torch.optim.Adam(self.model.parameters(), fused=True)

    def backward(self, *batch: np.ndarray) -> float:
        self.opt.zero_grad()
        loss = self.model(*map(torch.from_numpy, batch))
        loss.backward()
        return float(loss.item())

    def gradients(self, *batch: np.ndarray) -> tuple[float, Arrays]:
        loss = self.backward(*batch)
        return loss, {name: p.grad.numpy() for name, p in self.model.named_parameters()}

    def step(self, *batch: np.ndarray) -> float:
        loss = self.backward(*batch)
        self.opt.step()
        return loss
