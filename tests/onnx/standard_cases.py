"""ONNX's own operator tests, with all inputs but the first as initializers."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import toolkit as tk
from toolkit.onnx import UnsupportedError

DTYPES = ("float32", "int32", "int64", "bool")


@cache
def cases():
    def is_plain(x):
        return isinstance(x, np.ndarray | np.generic) and x.dtype.name in DTYPES

    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases()
    return [case for case in found if all(is_plain(x) for xs in case.data_sets[0] for x in xs)]


def outcome(case, path):
    """ "passed", or "refused" or "wrong" and why."""
    (inputs, expected), model = case.data_sets[0], onnx.ModelProto()
    model.CopyFrom(case.model)
    for declared, value in list(zip(model.graph.input, inputs, strict=True))[1:]:
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.asarray(value), declared.name)
        )
    del model.graph.input[1:]
    onnx.save(model, path)
    try:
        imported = tk.import_onnx(path)
    except UnsupportedError as error:
        return "refused", str(error)
    try:
        outputs = imported.forward(*map(np.asarray, inputs[:1]))
        for got, want in zip(
            outputs if isinstance(outputs, tuple) else [outputs], expected, strict=True
        ):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            np.testing.assert_allclose(got, want, case.rtol, max(case.atol, 1e-6))
    except (AssertionError, ValueError, TypeError) as error:
        return "wrong", f"{type(error).__name__}: {error}"
    return "passed", ""
