"""Users' own PyTensor expressions keep their meaning, and fail cleanly."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.gradient import disconnected_grad, grad_clip, grad_scale, zero_grad
from scipy import special
from support import Apply, assert_close, assert_same, everything, normal

import toolkit as tk
from toolkit import layers, optim


def total(output, _):
    return output.sum()


@pytest.mark.parametrize(
    "wrap", [lambda y: y, lambda y: pt.log(pt.exp(y))], ids=["plain", "stabilised"]
)
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda w: disconnected_grad(w) * w, [1.25, 2]),
        (lambda w: zero_grad(w) * w, [1.25, 2]),
        (lambda w: w + disconnected_grad(pt.round(w) - w), [1, 1]),
        (lambda w: grad_scale(w, -1.0), [-1, -1]),
        (lambda w: grad_clip(w, -0.5, 0.5) * 5, [0.5, 0.5]),
    ],
)
def test_ops_that_only_change_gradients_are_honoured(function, expected, wrap, backend):
    model = Apply(lambda _, w: wrap(function(w)), [1.25, 2])
    model.accumulate_gradients(None, None, total)
    assert_close(model.weights[0].grad.get_value(), expected)


def test_a_parameter_behind_a_stop_gradient_does_not_even_decay():
    model = Apply(lambda _, a, b: disconnected_grad(a) * b, 2.0, 2.0)
    tk.TrainStep(model, total, optim.SGD(0.25, weight_decay=1))(None, None)
    assert [w.get_value() for w in model.weights] == [2, 1]


@pytest.mark.parametrize("keepdims", [False, True])
def test_logsumexp_has_a_finite_gradient(keepdims, backend):
    w = np.array([[100, 99], [-300, -302]], "float32")
    model = Apply(lambda _, w: pt.logsumexp(w * 10, axis=1, keepdims=keepdims), w)
    assert_close(model.accumulate_gradients(None, None, total), special.logsumexp(w * 10, 1).sum())
    assert_close(model.weights[0].grad.get_value(), 10 * special.softmax(w * 10, 1), 1e-4)


@pytest.mark.parametrize("label", [3, -4, 10**9])
def test_a_users_own_indices_are_checked(label, backend):
    def surprise(output, target):
        return -output[pt.arange(target.shape[0]), target].mean()

    model = layers.Linear(3, 3)
    step = tk.TrainStep(model, surprise, optim.SGD(0.1))
    step(normal(4, 3), [-3, 1, 2, 0])
    before = everything(model)
    with pytest.raises(ValueError, match=f"index {label} is out of bounds for axis 1 with size 3"):
        step(normal(4, 3), [label, 1, 2, 0])
    assert_same(everything(model), before)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_extremes_propagate_nan(axis, backend):
    x = normal(5, 37)
    x[2, 30] = np.nan
    for got, want in zip(
        Apply(lambda x: (x.max(axis), x.min(axis))).forward(x),
        (x.max(axis), x.min(axis)),
        strict=True,
    ):
        assert_same(got, want)


def test_a_single_index_is_checked(backend):
    model = Apply(
        lambda i, table: table[i].prod() + pt.inc_subtensor(table[-i], 1).sum(), np.eye(3)
    )
    model.accumulate_gradients(1, 1.0, lambda output, target: output)
    assert_close(model.weights[0].grad.get_value(), np.ones((3, 3)))
    with pytest.raises(ValueError, match="out of bounds"):
        model.forward(3)
