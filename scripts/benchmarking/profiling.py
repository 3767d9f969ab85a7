"""A workload's call and its arguments, for use from Python.

With scripts/ on the path::

    step, batch = prepared("gpt:depth=2")
    print(tk.profile(step, *batch))
    forward, row = predicting("resnet18")
    print(tk.profile(forward, *row))
"""

from typing import Any

from benchmarking.case import Batch, Predictor
from benchmarking.cases import parse_case
from benchmarking.worker import contestant


def prepared(name: str) -> tuple[Any, Batch]:
    """The `TrainStep`, not yet compiled, and a batch. The model is `step.model`."""
    case = parse_case(name)
    return contestant(case.framework, "plain", case).step, next(case.batches())


def predicting(name: str) -> tuple[Predictor, Batch]:
    """The model's `forward` in eval mode, or its loop over tokens, and one row."""
    case = parse_case(name).one_row()
    return contestant(case.framework, "plain", case).predictor(), next(case.batches())[:1]
