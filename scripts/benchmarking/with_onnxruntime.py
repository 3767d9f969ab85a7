"""onnxruntime, on what PyTorch exports from the twin for the batch's own shape."""

import io
import os
import warnings

import numpy as np
import onnxruntime  # type: ignore[import-not-found, import-untyped, unused-ignore]
import torch

from benchmarking.case import Arrays, Case, Contestant, Predictor
from benchmarking.with_torch import twin


class Entry(Contestant):
    def __init__(self, case: Case, variant: str) -> None:
        file, example = io.BytesIO(), torch.from_numpy(next(case.batches())[0])
        with warnings.catch_warnings(action="ignore"):  # that other shapes may not work
            torch.onnx.export(twin(case).eval(), (example,), file, input_names=["x"], dynamo=False)
        options = onnxruntime.SessionOptions()  # by default, with every graph optimisation
        if hasattr(os, "sched_getaffinity"):  # or it would count CPUs that it may not use
            options.intra_op_num_threads = len(os.sched_getaffinity(0))
        self.runner = onnxruntime.InferenceSession(file.getvalue(), options)

    def gradients(self, *batch: np.ndarray) -> tuple[float, Arrays]:
        raise TypeError("onnxruntime only predicts")

    def predictor(self) -> Predictor:
        return lambda x: self.runner.run(None, {"x": x})[0]
