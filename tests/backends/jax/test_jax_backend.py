"""What is special to JAX. Every test with the `backend` fixture runs on it too."""

import pickle

import numpy as np
import pytest
from support import assert_close, assert_same, batch, everything, normal, stateful_mlp

import toolkit as tk
from toolkit import layers, losses, optim
from toolkit.graph import internals

jax = pytest.importorskip("jax")


def trained(backends):
    tk.seed(0)
    step = tk.TrainStep(stateful_mlp(), losses.CrossEntropy(), optim.SGD(0.1, 0.9))
    for seed, backend in enumerate(backends):
        tk.set_backend(backend)
        step(*batch(5 + seed % 2, seed=seed))
    return step


def test_state_stays_on_the_device_until_it_is_written():
    step = trained(["jax"] * 2)
    state = step.model.state_dict()
    assert all(isinstance(internals.storage_of(p)[0], jax.Array) for p in step.model.parameters())
    assert {type(value) for value in state.values()} == {np.ndarray}
    assert_same(pickle.loads(pickle.dumps(step.model)).state_dict(), state)
    step.model[-1].weight.set_value(np.zeros((3, 6)))
    assert_same(step.model.forward(normal(2, 4))[0], state["4.bias"])
    assert not jax.config.jax_enable_x64


def test_backends_can_take_turns_and_draw_the_same_masks():
    mixed, plain = (trained(names).model for names in (["jax", "numba"] * 3, ["numba"] * 6))
    assert_close(mixed.state_dict(), plain.state_dict())


def test_layers_become_jaxs_own_primitives(monkeypatch):
    texts, jit = [], jax.jit

    def recording_jit(function, **options):
        def call(*arguments):
            texts.append(str(jax.make_jaxpr(function)(*arguments)))
            return jit(function, **options)(*arguments)

        return call

    parts = layers.Conv1d(3, 3, 2), layers.MaxPool1d(2), layers.TransformerEncoderLayer(4, 2, 7)
    model = layers.Sequential(*parts, layers.GRU(4, 2))
    tk.set_backend("jax")
    monkeypatch.setattr(jax, "jit", recording_jit)
    model.eval().forward(normal(2, 3, 9))
    for primitive in ("conv_general_dilated", "reduce_window_max", "dot_general", "scan"):
        assert primitive in texts[0]
    assert "gather" not in texts[0]


def test_products_are_in_full_precision_unless_jax_is_told_otherwise(monkeypatch):
    texts = []
    executable = pytest.importorskip("toolkit.backends.jax.executable").JaxExecutable
    function = executable._function

    def recording(self, *arguments):
        texts.append(str(jax.make_jaxpr(lambda: function(self, *arguments))()))
        return function(self, *arguments)

    monkeypatch.setattr(executable, "_function", recording)
    monkeypatch.setattr("toolkit.tracing.cache._executables", {})
    tk.set_backend("jax")
    model = layers.Sequential(layers.Conv1d(2, 3, 2), layers.Linear(4, 2))
    model.forward(np.ones((2, 2, 5)))
    with jax.default_matmul_precision("tensorfloat32"):
        model.forward(np.ones((2, 2, 5)))
    assert [text.count("Precision.HIGHEST") for text in texts] == [4, 0]


def test_new_code_that_fails_on_the_device_leaves_the_state(monkeypatch):
    from toolkit.backends.jax import forms, precision

    def failing(product, a, b):
        def fail(_):
            raise MemoryError("the device is full")

        y = precision.multiplied(product, a, b)
        return jax.pure_callback(fail, jax.ShapeDtypeStruct(y.shape, y.dtype), y)

    tk.set_backend("jax")
    model, (x, y) = stateful_mlp(), batch()
    step = tk.TrainStep(model, losses.CrossEntropy(), optim.SGD(0.123))
    step(x, y)
    before = everything(model)
    monkeypatch.setattr(forms, "multiplied", failing)
    with pytest.raises(Exception, match="the device is full"):
        step(np.tile(x, (7, 1)), np.tile(y, 7))
    assert_same(everything(model), before)
