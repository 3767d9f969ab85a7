"""An input that is the memory of state which the call updates is read as it was before."""

import numpy as np
import pytensor
import pytest
from numpy.lib.stride_tricks import as_strided
from support import Apply, assert_close, assert_same, normal

import toolkit as tk

VIEWS = [
    lambda a: a,
    lambda a: a[:],
    lambda a: a.ravel().reshape(a.shape),
    lambda a: np.asarray(memoryview(a)),
    lambda a: as_strided(a),
]


class Square(tk.Module):
    """A product in place would overwrite what it has yet to read."""

    def __init__(self, make):
        self.total, self.last = make(normal(9, 9)), tk.Buffer(np.zeros((9, 9)))

    def symb_forward(self, x):
        self.seen = x
        return x

    def get_stat_updates(self):
        return [(self.total, self.seen @ self.seen), (self.last, self.seen)]


def over_foreign_memory(array):
    return pytensor.shared(np.asarray(memoryview(array)), borrow=True)


@pytest.mark.parametrize("make", [tk.Buffer, pytensor.shared, over_foreign_memory])
def test_a_buffer(make, backend):
    for view in VIEWS:
        model, before = Square(make), normal(9, 9)
        model.accumulate_statistics(view(model.total.get_value(borrow=True)))
        assert_close(model.total.get_value(), before @ before)
        assert_same(model.last.get_value(), before)


def test_a_part_of_a_gradient(backend):
    model, before = Apply(lambda x, weight: (x, weight), np.ones((3, 9))), normal(3, 9)
    grad = model.weights[0].grad
    grad.set_value(before)
    row = grad.get_value(borrow=True)[1]
    _, (x, _) = model.accumulate_gradients(row, None, lambda y, _: y[1].sum(), return_output=True)
    assert_same(x, before[1])
    assert_close(grad.get_value(), before + 1)


def test_a_parameter(backend):
    before = normal(9)
    model = Apply(lambda x, v, w: v.sum() + (x * w).sum(), before, np.zeros((2, 9)))
    x = model.weights[0].get_value(borrow=True)
    tk.TrainStep(model, lambda y, _: y, tk.optim.SGD(0.5))(x, None)
    assert_close(model.state_dict(), {"weights.0": before - 0.5, "weights.1": [-0.5 * before] * 2})
