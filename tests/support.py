"""Small models, data and comparisons that many tests share."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import toolkit as tk
from toolkit import layers
from toolkit.tracing import stream

ROOT = Path(__file__).parent.parent


def normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def batch(rows=8, features=4, classes=3, seed=0):
    return normal(rows, features, seed=seed), np.random.default_rng(seed).integers(
        classes, size=rows
    )


def mlp(*middle):
    return layers.Sequential(layers.Linear(4, 6), *middle, layers.Tanh(), layers.Linear(6, 3))


def stateful_mlp():
    return mlp(layers.BatchNorm(6), layers.Dropout(0.25))


class Apply(tk.Module):
    """Applies a function to the inputs, followed by the given arrays as parameters."""

    def __init__(self, function, *arrays):
        super().__init__()
        self.function = function
        self.weights = [tk.Parameter(array) for array in arrays]

    def symb_forward(self, *inputs):
        return self.function(*inputs, *self.weights)


def inner_product(output, target):
    """A loss whose gradient with respect to the output is the target."""
    return (output * target).sum()


def gradients(model):
    return {name: p.grad.get_value() for name, p in model.named_parameters()}


def everything(model):
    """All that a failed call must leave alone."""
    grads = {f"{name}.grad": grad for name, grad in gradients(model).items()}
    return model.state_dict() | grads | {"stream": stream.STREAM.get_value()}


def assert_close(actual, expected, tolerance=1e-5):
    """Compares arrays or dicts of them, relative to the largest value of each."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
    pairs = (
        [(actual[k], v, k) for k, v in expected.items()]
        if isinstance(expected, dict)
        else [(actual, expected, "")]
    )
    for got, want, name in pairs:
        want = np.asarray(want)
        assert np.shape(got) == want.shape, name
        scale = np.abs(want[np.isfinite(want)], dtype=float).max(initial=1.0)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=name)


def assert_same(actual, expected):
    assert_close(actual, expected, tolerance=0)


def start_python(code, cache=None, prefix=(), **environment):
    """Starts a script that can import this file, on its own compile cache if one is given."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")} | environment
    if cache:
        environment["PYTENSOR_FLAGS"] = f"base_compiledir={cache}"
    command = [*prefix, sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.Popen(
        command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def finish(process, timeout=600):
    try:
        out, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return out


def run_python(code, cache=None, prefix=(), **environment):
    return finish(start_python(code, cache, prefix, **environment))


def examples_in(path):
    """The Python code blocks of a Markdown file, as one script."""
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)
    )
