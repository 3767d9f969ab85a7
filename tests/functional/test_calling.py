"""Arrays give arrays, symbols give symbols, and errors name the function."""

import pickle
import re

import numpy as np
import onnxruntime
import pytensor
import pytensor.tensor as pt
import pytest
from support import Apply, assert_close, assert_same, normal

import toolkit as tk
from toolkit import functional, layers


def test_arrays_compile_once_for_any_lengths(programs):
    for width, size in ((5, 2), (9, 3), (9, 4)):
        x, weight = normal(1, 1, width), normal(1, 1, size)
        y = functional.conv1d(x, weight, padding="full")
        assert type(y) is np.ndarray
        assert_close(y[0, 0], np.correlate(x[0, 0], weight[0, 0], "full"))
    assert len(programs) == 1


def test_settings_and_dtypes_are_told_apart():
    tk.set_backend("python")
    assert [functional.leaky_relu(-2.0, slope) for slope in (1, 0.5, 1)] == [-2, -1, -2]
    with pytest.raises(TypeError, match="a number for negative_slope, got True"):
        functional.leaky_relu(-2.0, True)
    inputs = [[1.0], [1], np.ones(1, "float32"), np.ones(1)]
    assert [functional.tanh(x).dtype for x in inputs] == ["float32"] * 3 + ["float64"]
    assert functional.gelu(np.ones(1)) == pytest.approx(0.8413447460685429, abs=1e-14)
    assert functional.relu([-1, 2], inplace=False).tolist() == [0, 2]


def test_symbols_give_a_plain_graph_of_their_dtype():
    def network(x, weight):
        hidden = functional.gelu(functional.conv1d(x, weight, np.arange(2.0)), "tanh")
        hidden = functional.scaled_dot_product_attention(hidden, hidden, hidden)
        return functional.normalize(functional.selu(functional.leaky_relu(hidden)))

    tk.set_backend("python")
    symbols, arrays = (pt.ftensor3(), pt.ftensor3()), (normal(2, 3, 6), normal(2, 3, 2))
    y = network(*symbols)
    assert y.dtype == "float32"
    function = pytensor.function(symbols, y, mode=pytensor.compile.Mode("py", "fast_compile"))
    assert_close(function(*arrays), network(*arrays))
    with pytest.raises(ValueError, match="with the channels second"):
        function(normal(2, 4, 6), arrays[1])


@pytest.mark.parametrize(("kind", "padding"), [("Conv1d", "causal"), ("ConvTranspose1d", "same")])
def test_named_paddings_with_a_kernel_of_unknown_size(kind, padding, tmp_path):
    function, stride = (
        (functional.conv1d, 1) if kind == "Conv1d" else (functional.conv_transpose1d, 3)
    )
    model, x = Apply(lambda x, w: function(x, w, None, stride, padding)), normal(2, 3, 6)
    tk.export_onnx(model, (x, normal(3, 3, 2)), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for size in (2, 6):
        layer = getattr(layers, kind)(3, 3, size, stride, padding, bias=False)
        weight = layer.weight.get_value()
        feeds = dict(zip([i.name for i in session.get_inputs()], (x, weight), strict=True))
        assert_close(model(x, weight), layer(x))
        assert_close(session.run(None, feeds)[0], layer(x))


def test_a_gradient_of_a_gradient_with_a_kernel_of_unknown_size():
    def penalty(weight, x):
        slope = tk.grad(lambda x: pt.tanh(functional.conv1d(x, weight)).sum())(x)
        return (slope**2).sum()

    f = tk.value_and_grad(penalty, dtype="float64")
    weight, step, x = (normal(2, 3, n, seed=i, dtype="float64") for i, n in enumerate((2, 2, 5)))
    change = f(weight + 1e-6 * step, x)[0] - f(weight - 1e-6 * step, x)[0]
    assert_close((f(weight, x)[1] * step).sum(), change / 2e-6, 1e-6)


def test_dropout_draws_from_the_stream():
    x = np.ones((40, 50), "float32")
    first, second = functional.dropout(x, 0.2), functional.dropout(x, 0.2)
    assert set(first.flat) == {0, 1.25}
    assert (first == 0).mean() == pytest.approx(0.2, abs=0.03)
    assert (first != second).any()
    tk.seed(0)
    assert_same(layers.Dropout(0.2)(x), first)
    with pytest.raises(ValueError, match=r"^dropout: cannot draw .* outside"):
        functional.dropout(pt.vector())


def test_functions_pickle_by_their_public_names():
    model = layers.Sequential(layers.Lambda(functional.relu), layers.Lambda(functional.dropout1d))
    twin = pickle.loads(pickle.dumps(model))
    assert [layer.function for layer in twin] == [functional.relu, functional.dropout1d]


def test_an_error_names_the_module_and_the_function():
    inner = Apply(lambda x: functional.linear(x, x[:2, :3]))
    with pytest.raises(ValueError, match=r"^Sequential\.0 \(Apply\): linear: .* 3\), got \(5, 4\)"):
        layers.Sequential(inner).forward(normal(5, 4))
    with pytest.raises(ValueError, match=r"^Apply: (?!relu).*cannot take"):
        Apply(lambda x: functional.relu(x @ x)).forward(normal(5, 4))


ATTENTION = "scaled_dot_product_attention"


@pytest.mark.parametrize(
    ("name", "inputs", "named", "message"),
    [
        ("relu", [(2,)], {"out": 1}, "out is not supported; leave it out"),
        ("relu", ["text"], {}, "input: expected an array of real numbers"),
        ("relu", [[pt.vector()]], {}, "expected one array for input"),
        ("softmax", [(2,)], {"axis": 0}, "write dim= in place of axis="),
        ("softmax", [(2,), 1], {}, "expected an input with an axis 1, got shape (2,)"),
        ("glu", [(2, 3)], {}, "expected an even length on axis -1"),
        ("prelu", [(2, 4), (3,)], {}, "expected 3 channels on axis 1, got shape (2, 4)"),
        ("linear", [(2, 4)], {}, "missing a required argument: 'weight'"),
        ("linear", [(2, 4), None], {}, "weight: expected an array"),
        ("linear", [(2, 4), (4,)], {}, "expected weight of shape (out_features, in_features)"),
        ("linear", [(2, 4), (4, 3)], {}, "expected input of shape (..., 3), got (2, 4)"),
        ("linear", [(2, 1), (4, 3)], {}, "expected input of shape (..., 3), got (2, 1)"),
        ("linear", [(2, 3), (4, 3), (1,)], {}, "expected bias of shape (4,), got (1,)"),
        ("conv1d", [(2, 4, 5), (4, 3, 2)], {}, "expected input of shape (batch, 3, _)"),
        ("conv1d", [(2, 3, 5), (4, 3, 6)], {}, "expected an input that fits the window"),
        ("conv1d", [(2, 3, 5), (4, 3, 0)], {}, "expected a weight that is not empty"),
        ("conv1d", [(2, 4, 5), (3, 2, 2)], {"groups": 2}, "expected groups to divide"),
        ("conv1d", [(2, 3, 5), (4, 3, 2), (3,)], {}, "expected bias of shape (4,), got (3,)"),
        ("conv2d", [(2, 3, 5, 5), (4, 3, 2)], {}, "expected weight of shape (out_channels,"),
        ("conv2d", [(3, 5, 5), (4, 3, 2, 2)], {}, "expected input of shape (batch, channels,"),
        ("conv1d", [(2, 3, 5), (4, 3, 2), None, 0], {}, "expected stride of at least 1"),
        ("conv_transpose1d", [(2, 3, 2), (3, 4, 2)], {"padding": 2}, "the padding leaves no"),
        ("max_pool1d", [(2, 3, 4), 2], {"return_indices": True}, "return_indices is not"),
        ("max_pool1d", [pt.tensor3(), pt.lscalar()], {}, "expected integers for kernel_size"),
        ("batch_norm", [(4, 3), None, None], {}, "expected running_mean and running_var"),
        ("batch_norm", [(4, 3), (3,), (3,)], {"training": True}, "with training=True, expected"),
        ("batch_norm", [(4, 3), (2,), (2,)], {}, "expected a batch with 2 features on axis 1"),
        ("batch_norm", [(4, 3), (3,), (2,)], {}, "expected running_var of shape (3,), got (2,)"),
        ("layer_norm", [(4, 3), 3, (4,)], {}, "expected weight of shape (3,), got (4,)"),
        ("group_norm", [(4, 3, 2), 2], {}, "expected num_groups to divide the channels"),
        ("embedding", [[1, 5], (5, 2)], {}, "expected whole indices from 0 to 4, got 5"),
        ("embedding", [[1], (5, 2), -6], {}, "expected padding_idx to name a row"),
        ("one_hot", [[1, -1]], {}, "expected whole indices from 0 to 1, got -1"),
        ("one_hot", [(0,)], {}, "cannot count the classes in shape (0,)"),
        ("pad", [(2, 3), [1]], {}, "expected pad to hold (before, after)"),
        ("pad", [(2, 3), [-2, -2]], {}, "expected a length of at least 4 on axis 1"),
        ("pad", [(2, 3), [1, 1], "reflect", 2], {}, "a value needs mode='constant'"),
        ("pad", [[1, 2], [1, 1]], {"value": 0.5}, "expected a value that int64 can hold"),
        ("interpolate", [(2, 3, 4), 2], {"mode": "area"}, "expected mode to be one of"),
        ("cosine_similarity", [(2, 3), (4, 3)], {}, "expected shapes that broadcast"),
        ("dropout", [(2,), 1.5], {}, "expected a finite p in [0, 1]"),
        (ATTENTION, [(3, 4), (5, 4), (6, 2)], {}, "expected query (..., queries, size), key"),
        (ATTENTION, [(4, 3, 4), (2, 5, 4), (2, 5, 2)], {}, "expected query"),
        (ATTENTION, [(4, 3, 4), (3, 5, 4), (3, 5, 2)], {"enable_gqa": True}, "with enable_gqa"),
        (ATTENTION, [(3, 4), (5, 4), (5, 2), (5, 3)], {}, "expected attn_mask to broadcast"),
        (ATTENTION, [(3, 4), (5, 4), (5, 2), [1] * 5], {}, "expected booleans for attn_mask"),
    ],
)
@pytest.mark.parametrize(
    "backend", ["python", pytest.param("numba", marks=pytest.mark.slow)], indirect=True
)
def test_bad_input(name, inputs, named, message, backend):
    inputs = [normal(*x) if isinstance(x, tuple) else x for x in inputs]
    with pytest.raises((ValueError, TypeError), match=f"^{name}: {re.escape(message)}"):
        getattr(functional, name)(*inputs, **named)
