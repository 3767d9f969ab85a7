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
