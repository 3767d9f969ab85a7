"""An input that is the memory of state which the call updates is read as it was before."""

import numpy as np
import pytensor
import pytest
from numpy.lib.stride_tricks import as_strided
from support import Apply, assert_close, assert_same, inner_product, normal

import toolkit as tk

VIEWS = [
    lambda a: a,
    lambda a: a[:],
    lambda a: a.ravel().reshape(a.shape),
    lambda a: np.asarray(memoryview(a)),
    lambda a: as_strided(a),
]


class Exchange(tk.Module):
    """Whichever update is written first, the other reads the input after it."""

    def __init__(self, make):
        self.a, self.b = make(normal(3, 3)), make(normal(3, 3, seed=1))

    def symb_forward(self, x, y):
        self.seen = x, y
        return x

    def get_stat_updates(self):
        x, y = self.seen
        return [(self.a, self.a + y.T @ x), (self.b, self.b + x.T @ y)]


def over_foreign_memory(array):
    return pytensor.shared(np.asarray(memoryview(array)), borrow=True)


@pytest.mark.parametrize("make", [tk.Buffer, pytensor.shared, over_foreign_memory])
def test_buffers(make, backend):
    model = Exchange(make)
    for view in VIEWS:
        a, b = normal(3, 3), normal(3, 3, seed=1)
        model.a.get_value(borrow=True)[...], model.b.get_value(borrow=True)[...] = a, b
        model.accumulate_statistics(
            (view(model.a.get_value(borrow=True)), view(model.b.get_value(borrow=True)))
        )
        assert_close(model.a.get_value(), a + b.T @ a)
        assert_close(model.b.get_value(), b + a.T @ b)


def test_gradients(backend):
    model, old = Apply(lambda x, v, w: x.T * v + x.T * w, np.ones((3, 3)), np.ones((3, 3))), []
    for i, weight in enumerate(model.weights):
        weight.grad.set_value(normal(3, 3, seed=i))
        old.append(weight.grad.get_value())
    x, dout = (weight.grad.get_value(borrow=True) for weight in model.weights)
    model.accumulate_gradients(x, dout, inner_product)
    for weight, before in zip(model.weights, old, strict=True):
        assert_close(weight.grad.get_value(), before + old[0].T * old[1])


def test_parameters_and_a_part_of_one(backend):
    def stepped(borrow):
        model = Apply(lambda x, v, w: x[::-1] * v[1:] + x[::-1] * w[1:], normal(9), normal(9) + 1)
        x, dout = (weight.get_value(borrow=borrow)[1:] for weight in model.weights)
        tk.TrainStep(model, inner_product, tk.optim.SGD(0.5))(x, dout)
        return model.state_dict()

    assert_same(stepped(borrow=True), stepped(borrow=False))
