"""What the tests of ONNX files share: small files, and ONNX's own operator tests."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from support import normal

import toolkit as tk
from toolkit.onnx import UnsupportedError

DTYPES = ("float32", "int32", "int64", "bool")


class Spread(tk.Module):
    def __init__(self, layer):
        self.layer = layer

    def symb_forward(self, given):
        return self.layer(*given["inputs"] or (), **given["named"])


def arrays_for(nest, domain):
    if isinstance(nest, dict):
        return {key: arrays_for(item, domain) for key, item in nest.items()}
    if isinstance(nest, tuple) and all(isinstance(n, int) for n in nest):
        return np.asarray(domain(normal(*nest)), "float32")
    if isinstance(nest, tuple | list):
        return type(nest)(arrays_for(item, domain) for item in nest)
    is_float = isinstance(nest, float) or (isinstance(nest, np.ndarray) and nest.dtype.kind == "f")
    return (
        np.asarray(nest, "float32") if is_float else np.array(nest) if type(nest) is int else nest
    )


def saved(folder, nodes, inputs, outputs, arrays=None):
    """The path of a new file. Each input has a shape, or a dtype and a shape."""
    helper, declared = onnx.helper, []
    for name, given in inputs.items():
        dtype, shape = given if isinstance(given, tuple) else ("float32", given)
        number = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        declared.append(helper.make_tensor_value_info(name, number, shape))
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    constants = [onnx.numpy_helper.from_array(np.asarray(x), k) for k, x in (arrays or {}).items()]
    graph = helper.make_graph(nodes, "graph", declared, results, constants)
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("mine", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), folder / "model.onnx")
    return folder / "model.onnx"


@cache
def cases():
    def is_plain(x):
        return isinstance(x, np.ndarray | np.generic) and x.dtype.name in DTYPES

    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases()
    return [case for case in found if all(is_plain(x) for xs in case.data_sets[0] for x in xs)]


def outcome(case, path):
    """ "passed", or "refused" or "wrong" and why; with all inputs but the first as constants."""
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
