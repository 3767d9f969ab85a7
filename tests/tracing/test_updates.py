"""Users' own statistics, and the rule of one update for each shared variable."""

import pickle

import numpy as np
import pytensor
import pytest
from support import Apply, assert_close, batch, mlp, normal, stateful_mlp

import toolkit as tk
from toolkit import layers, losses


class Total(tk.Module):
    def __init__(self):
        super().__init__()
        self.total = tk.Buffer(0.0)

    def symb_forward(self, x):
        self.seen = x
        return x

    def get_stat_updates(self):
        return [(self.total, self.total + self.seen.sum())]


def test_only_accumulate_statistics_applies_them(backend):
    layer, (x, y) = Total(), batch()
    model = layers.Sequential(layer, mlp())
    for _ in range(2):
        model.forward(x)
        model.accumulate_gradients(x, y, losses.CrossEntropy())
        model.accumulate_statistics(x)
    assert_close(layer.total.get_value(), 2 * x.sum())
    assert model.cache_info().compiles == 3
    assert pickle.loads(pickle.dumps(model))[0].total.get_value() == layer.total.get_value()


def test_the_same_update_twice_is_merged_silently():
    layer = Total()
    layers.Sequential(layer, layer).accumulate_statistics(np.ones(3))
    assert layer.total.get_value() == 3


def test_of_different_updates_the_first_stays():
    layer = Total()
    model = layers.Sequential(layer, layers.Tanh(), layer, layers.Tanh(), layer)
    with pytest.warns(UserWarning, match=r"Sequential\.0 \(Total\): total has several") as caught:
        model.accumulate_statistics(np.ones(3))
    assert (len(caught), layer.total.get_value()) == (1, 3)


def test_without_collectors_nothing_is_compiled():
    model = mlp()
    model.accumulate_statistics(normal(3, 4))
    assert model.cache_info() == (0, 0)


def test_collectors_in_eval_mode_warn():
    with pytest.warns(UserWarning, match=r"call train\(\)"):
        stateful_mlp().eval().accumulate_statistics(normal(3, 4))


def test_an_update_of_another_shape_changes_nothing(backend):
    class Last(Total):
        def get_stat_updates(self):
            return [*super().get_stat_updates(), (self.last, self.seen)]

    layer = Last()
    layer.last = tk.Buffer(np.zeros(3))
    with pytest.raises(ValueError, match=r"shape \(3,\) for last, got \(4,\)"):
        layer.accumulate_statistics(np.ones(4))
    assert layer.total.get_value() == 0


def in_scan(module):
    return Apply(lambda x: pytensor.scan(module, x, return_updates=False))


class Penalised(tk.Module):
    def symb_forward(self, x):
        self.add_loss(x)
        return x


@pytest.mark.parametrize(
    ("make", "action"),
    [
        (lambda: in_scan(layers.BatchNorm(3)), "update state"),
        (lambda: in_scan(Penalised()), "add a loss"),
        (
            lambda: layers.Capture(layers.Recurrent(layers.RNNCell(3, 2)), "cell"),
            "capture an output",
        ),
    ],
)
def test_what_cannot_leave_a_scan_is_refused(make, action):
    with pytest.raises(ValueError, match=f"cannot {action} inside a scan"):
        make().accumulate_gradients(np.ones((4, 2, 3)), None, lambda y, _: y.sum())
