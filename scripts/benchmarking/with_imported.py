"""The toolkit on what PyTorch exports from the twin, in train mode and without folding."""

import tempfile
import warnings
from pathlib import Path

import torch

import toolkit as tk
from benchmarking import built_in, with_toolkit
from benchmarking.case import Case
from benchmarking.with_torch import twin
from toolkit import optim


class Entry(with_toolkit.Entry):
    def __init__(self, case: Case, variant: str) -> None:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            path = Path(folder, "model.onnx")
            torch.onnx.export(
                twin(case),
                (torch.from_numpy(next(case.batches())[0]),),
                path,
                input_names=["x"],
                dynamic_axes={"x": {0: "batch"}},
                training=torch.onnx.TrainingMode.TRAINING,
                do_constant_folding=False,
                dynamo=False,
            )
            self.model = tk.import_onnx(path).train()
        for name, statistic in self.model.named_buffers():  # which exporting has moved
            statistic.set_value(case.fill(name, statistic.numpy()))
        self.case, self.criterion = case, getattr(built_in, case.model).criterion
        self.step = tk.TrainStep(self.model, self.criterion, optim.Adam(lr=1e-3))
