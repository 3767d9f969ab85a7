"""Wrong arguments and shapes give errors that name the layer."""

import re

import numpy as np
import pytest
from support import normal

from toolkit import layers, losses
from toolkit.layers import BatchNorm, Conv2d, Dropout, Flatten, Linear, MaxPool2d, ReLU, Sequential


@pytest.mark.parametrize(
    ("name", "args", "named", "message"),
    [
        ("Linear", (0, 3), {}, "in_features of at least 1, got 0"),
        ("Linear", (3, 2.0), {}, "an integer for out_features, got 2.0"),
        ("Conv2d", (3, 4, 3), {"groups": 2}, "groups to divide"),
        ("Conv2d", (3, 4, (3, 3, 3)), {}, "one integer or 2 for kernel_size"),
        ("Conv2d", (3, 4, 3), {"padding": -1}, "padding of at least 0"),
        ("Conv2d", (3, 4, 3), {"padding": "Same"}, "one of 'valid', 'same', 'full'"),
        ("Conv2d", (3, 4, 3), {"padding": "same", "stride": 2}, "needs stride 1"),
        ("MaxPool2d", (2,), {"padding": 2}, "at most half"),
        ("AvgPool2d", (2, 0), {}, "stride of at least 1"),
        ("BatchNorm", (3,), {"momentum": 2}, "momentum in [0, 1]"),
        ("Dropout", (float("nan"),), {}, "finite p"),
        ("Sequential", ([ReLU()],), {}, "write Sequential(*modules)"),
        ("Sequential", (ReLU,), {}, "a Module at position 0"),
        ("ConvTranspose2d", (2, 2, 3), {"output_padding": 1}, "below stride or dilation"),
        ("Upsample", (), {}, "either size or scale_factor"),
        ("ZeroPad2d", ((1, 2),), {}, "one integer or 4 for padding"),
        ("GroupNorm", (3, 4), {}, "num_groups to divide"),
        ("WeightNorm", (ReLU(),), {}, "ReLU.weight to be a Parameter"),
        ("Embedding", (3, 4, 3), {}, "padding_idx below 3"),
        ("RNN", (3, 4), {"nonlinearity": "gelu"}, "'tanh', 'relu'"),
        ("MultiheadAttention", (5, 2), {}, "num_heads to divide"),
        ("TransformerEncoderLayer", (5, 2), {}, "nhead to divide"),
        ("SinusoidalPositions", (5,), {}, "an even dim"),
        ("Reshape", (-1, -1), {}, "at most one -1"),
        ("Permute", (0, 0), {}, "each of the axes"),
        ("Residual", (np.tanh,), {}, "wrap a function in Lambda"),
        ("CrossEntropy", ([1, -1],), {}, "not negative"),
        ("L2Penalty", (0.1,), {}, "modules or parameters"),
        ("WeightedSum", ([losses.L1()], [1, 2]), {}, "weights with the items (0,)"),
        ("MSE", ("avg",), {}, "'mean', 'sum', 'none'"),
    ],
)
def test_bad_arguments(name, args, named, message):
    with pytest.raises((ValueError, TypeError), match=f"{name}: .*{re.escape(message)}"):
        (getattr(layers, name, None) or getattr(losses, name))(*args, **named)


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: Linear(3, 2), (5, 4), "(..., 3), got (5, 4)"),
        (lambda: Linear(3, 2), (5, 1), "(..., 3), got (5, 1)"),
        (lambda: Linear(1, 2), (5, 4), "(..., 1), got (5, 4)"),
        (lambda: Linear(3, 2), (), "(..., 3), got ()"),
        (lambda: Conv2d(3, 2, 3), (2, 8, 8), "got (2, 8, 8); add the missing axis"),
        (lambda: Conv2d(3, 2, 3), (2, 8, 8, 3), "channels second, got (2, 8, 8, 3)"),
        (
            lambda: Conv2d(3, 2, 3),
            (2, 3, 8, 2),
            "at least (3, 3) to fit the window, got shape (2, 3, 8, 2)",
        ),
        (lambda: MaxPool2d(2), (2, 3, 1, 8), "at least (2, 2)"),
        (lambda: BatchNorm(3), (5, 4, 3), "3 features on axis 1, got shape (5, 4, 3)"),
        (lambda: BatchNorm(3), (3,), "3 features on axis 1, got shape (3,)"),
        (lambda: BatchNorm(3, axis=2), (5, 3), "3 features on axis 2"),
        (Flatten, (3,), "axes 1 to -1, got shape (3,)"),
    ],
)
def test_bad_shapes(make, shape, message, backend):
    layer = make()
    with pytest.raises(
        ValueError, match=rf"Sequential\.1 \({type(layer).__name__}\): .*{re.escape(message)}"
    ):
        Sequential(ReLU(), layer).forward(normal(*shape))


@pytest.mark.parametrize("make", [lambda: Linear(3, 2), ReLU, Dropout, Flatten])
def test_a_nest_is_no_array(make):
    with pytest.raises(TypeError, match=r"expected one array, got list; .*np\.stack"):
        make().forward([np.ones(3), np.ones(3)])


def test_a_wrong_feature_count_deep_in_a_model_is_found_on_any_call(backend):
    model = Sequential(Sequential(Conv2d(1, 2, 3), Flatten()), Sequential(ReLU(), Linear(18, 4)))
    message = r"Sequential\.1\.1 \(Linear\): expected input of shape \(\.\.\., 18\), got \(2, 32\)"
    for _ in range(2):
        with pytest.raises(ValueError, match=message):
            model.forward(normal(2, 1, 6, 6))
        assert model.forward(normal(2, 1, 5, 5)).shape == (2, 4)
    with pytest.raises(ValueError, match=r"Sequential\.1 \(Linear\).*\(\.\.\., 7\), got \(2, 6\)"):
        Sequential(Linear(4, 6), Linear(7, 1)).forward(normal(2, 4))


@pytest.mark.parametrize(
    ("make", "inputs", "message"),
    [
        (lambda: layers.ConvTranspose1d(2, 2, 1, padding=2), [(1, 2, 3)], "leaves no output"),
        (lambda: layers.AdaptiveAvgPool2d(2), [(2, 3, 0, 4)], "at least (1, 1)"),
        (layers.GlobalMaxPool, [(2, 3)], "got (2, 3)"),
        (lambda: layers.Upsample(scale_factor=0.1), [(2, 3, 4)], "too short"),
        (lambda: layers.Upsample((4, 4)), [(2, 3, 4)], "one integer or 1 for size"),
        (lambda: layers.ReflectionPad1d(3), [(2, 3)], "at least 4 on axis 1"),
        (lambda: layers.LayerNorm((3, 4)), [(2, 4, 3)], "(..., 3, 4), got (2, 4, 3)"),
        (lambda: layers.GroupNorm(2, 4), [(2, 6, 3)], "(batch, 4, ...), got (2, 6, 3)"),
        (lambda: layers.InstanceNorm(4), [(2, 4)], "more than one value"),
        (lambda: layers.PReLU(3), [(2, 4)], "3 channels on axis 1"),
        (lambda: layers.Softmax(2), [(2, 4)], "an axis 2"),
        (layers.Dropout2d, [(2, 4, 3)], "got (2, 4, 3)"),
        (lambda: layers.GRU(3, 4), [(5, 3)], "(batch, time, 3), got (5, 3)"),
        (lambda: layers.GRU(3, 4), [(2, 0, 3)], "at least one time step"),
        (lambda: layers.GRU(3, 4), [(2, 5, 3), (2, 4)], "state of shape (1, 2, 4), got (2, 4)"),
        (lambda: layers.GRU(3, 4), [(2, 5, 3), None, [1, 6]], "lengths from 0 to 5, got 6"),
        (lambda: layers.GRU(3, 4), [(2, 5, 3), None, [1, 2, 3]], "a length for each row"),
        (lambda: layers.LSTMCell(3, 4), [(2, 3), (2, 4)], "a pair (h, c)"),
        (
            lambda: layers.MultiheadAttention(4, 2),
            [(2, 3, 4), (2, 5, 4), (2, 6, 4)],
            "as many keys as values",
        ),
        (
            lambda: layers.MultiheadAttention(4, 2),
            [(2, 3, 4), None, None, np.ones((3, 2), bool)],
            "(batch, keys), here (2, 3), got (3, 2)",
        ),
        (
            lambda: layers.TransformerDecoderLayer(4, 2, 4),
            [(2, 3, 4), (2, 3, 5)],
            "memory of shape (batch, time, 4)",
        ),
        (lambda: layers.RotaryPositions(4), [(2, 3, 6)], "(..., time, 4), got (2, 3, 6)"),
        (lambda: layers.Reshape(2, -1), [(4, 5)], "each sample of shape (4, 5)"),
        (lambda: layers.Permute(1, 0), [(4, 5, 2)], "rank 2"),
        (lambda: layers.Residual(Linear(3, 1)), [(4, 3)], "(4, 1) and the shortcut's (4, 3)"),
        (lambda: layers.Concat(ReLU(), Linear(3, 2), axis=0), [(4, 3)], "(4, 3) and (4, 2)"),
        (lambda: layers.Parallel(ReLU()), [[np.ones(2), np.ones(2)]], "each of 1 modules, got 2"),
        (losses.BCE, [[2.0], [1.0]], "got 2.0; for logits use BCEWithLogits"),
        (losses.BCEWithLogits, [[2.0], [-1.0]], "target from 0 to 1, got -1.0"),
        (losses.BCEWithLogits, [(4, 1), np.ones(4)], "got (4, 1) and (4,)"),
        (lambda: losses.BCE([1, 2]), [np.ones(3), np.ones(3)], "weight to broadcast"),
        (lambda: losses.CrossEntropy([1, 2]), [(2, 3), [0, 1]], "2 classes, one for each weight"),
        (losses.KLDiv, [[-1.0], [-1.0]], "log_target=True"),
        (losses.Hinge, [[1.0], [2.0]], "1, -1 or 0, got 2.0"),
        (losses.Hinge, [(2, 1), [0, 0]], "two classes or more"),
        (losses.CosineEmbedding, [(2, 3), (2, 3), [1, 0]], "1 or -1, got 0"),
        (losses.TripletMargin, [(2, 3), None], "(anchor, positive, negative)"),
        (losses.GaussianNLL, [[1.0], [1.0], [-2.0]], "not negative, got -2.0"),
        (losses.GaussianNLL, [(2, 3), (2, 3), np.ones(3)], "fits the mean (2, 3)"),
        (losses.PoissonNLL, [[1.0], [-2.0]], "not negative, got -2.0"),
        (lambda: losses.Weighted(losses.L1()), [(2,), (2,)], "(target, weights)"),
        (
            lambda: losses.Weighted(losses.L1()),
            [(2,), [np.ones(2), np.ones(3)]],
            "leading axes of shape (2,), got shape (3,)",
        ),
        (
            lambda: losses.Masked(losses.L1()),
            [(2,), [np.ones(2), np.full(2, 0.5)]],
            "booleans, got 0.5",
        ),
        (
            lambda: losses.WeightedSum([losses.L1()] * 2),
            [[np.ones(2)] * 3, (2,)],
            "items (0, 1), got (0, 1, 2)",
        ),
    ],
)
@pytest.mark.parametrize("backend", ["numba", "python"], indirect=True)
def test_bad_inputs(make, inputs, message, backend):
    module = make()
    with pytest.raises(
        (ValueError, TypeError), match=f"^{type(module).__name__}: .*{re.escape(message)}"
    ):
        module.forward(*(normal(*x) if isinstance(x, tuple) else x for x in inputs))
