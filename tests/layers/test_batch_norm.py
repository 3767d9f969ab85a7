import numpy as np
import pytest
from support import Apply, assert_close, assert_same, batch, everything, normal, stateful_mlp

import toolkit as tk
from toolkit import layers, losses


def assert_statistics(layer, rows, tolerance=1e-5):
    rows = np.asarray(rows, float)
    assert_close(layer.running_mean.get_value(), rows.mean(0), tolerance)
    assert_close(layer.running_var.get_value(), rows.var(0, ddof=1), tolerance)


def test_statistics_are_exact_whatever_the_batch_sizes(backend):
    layer, x = layers.BatchNorm(5), normal(100, 5) * 3 + np.arange(100)[:, None]
    for part in np.split(x, [7, 8, 60, 99]):
        layer.accumulate_statistics(part)
    assert_statistics(layer, x)


def test_statistics_restart_after_a_gradient_call_or_a_reset():
    model = layers.Sequential(layers.Dropout(), layers.BatchNorm(4))
    x, y = batch(classes=4)
    model.accumulate_statistics(x + 1e6)
    model.accumulate_gradients(x, y, losses.CrossEntropy())
    model.accumulate_statistics(x)
    assert_statistics(model[1], x)  # so dropout was off, too
    model.reset_statistics()
    model.accumulate_statistics(2 * x)
    assert_statistics(model[1], 2 * x)


def test_every_use_of_one_layer_contributes_in_order(backend):
    model = Apply(lambda a, b: model.norm(a) + model.norm(b))
    model.norm = layers.BatchNorm(3, momentum=0.5)
    a, b = normal(6, 3), normal(6, 3, seed=1) + 5
    model.accumulate_gradients((a, b), a, losses.MSE())
    assert_close(model.norm.running_mean.get_value(), a.mean(0) / 4 + b.mean(0) / 2)
    model.accumulate_statistics((a, b))
    assert_statistics(model.norm, np.concatenate([a, b]))


def test_any_axis_can_hold_the_features():
    x = normal(4, 7, 3)
    layer = layers.BatchNorm(3, axis=-1)
    assert_close(layer.forward(x), (x - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + 1e-5))
    layer.accumulate_statistics(x)
    assert_statistics(layer, x.reshape(-1, 3))


def test_a_large_mean_does_not_spoil_the_variance(backend):
    layer, x = layers.BatchNorm(3), normal(5000, 3) + np.float32(1e4)
    assert_close(layer.forward(x).var(0), np.ones(3), 1e-4)
    for part in np.split(x, 4):
        layer.accumulate_statistics(part)
    assert_statistics(layer, x, 1e-4)


def test_one_value_per_channel_is_refused_in_train_mode(backend):
    model, (x, y) = stateful_mlp(), batch(1)
    before = everything(model)
    for call in (
        model.forward,
        model.accumulate_statistics,
        lambda x: model.accumulate_gradients(x, y, losses.CrossEntropy()),
    ):
        with pytest.raises(ValueError, match=r"\.1 \(BatchNorm\): .*more than one value.*\(1, 6\)"):
            call(x)
    assert_same(everything(model), before)


def test_forward_changes_no_statistic():
    model = stateful_mlp()
    before = model.state_dict()
    model.forward(normal(5, 4))
    assert_same(model.state_dict(), before)


def test_eval_mode_without_statistics_warns_once():
    model = stateful_mlp().eval()
    with pytest.warns(UserWarning, match=r"Sequential\.1 \(BatchNorm\) is in eval mode") as caught:
        outputs = [model.forward(normal(rows, 4)) for rows in (5, 1, 5)]
    assert (len(caught), caught[0].filename) == (1, __file__)
    loaded = stateful_mlp().eval()
    loaded.load_state_dict(model.state_dict())
    assert_same(loaded.forward(normal(5, 4)), outputs[0])  # and no warning


def test_a_layer_in_eval_mode_keeps_its_statistics_while_the_rest_trains():
    model = layers.Sequential(layers.BatchNorm(4), layers.BatchNorm(4))
    model[0].running_mean.set_value(np.ones(4))
    model[0].eval()
    tk.TrainStep(model, losses.CrossEntropy(), tk.optim.SGD())(*batch())
    model.accumulate_statistics(normal(8, 4))
    assert_same(model[0].running_mean.get_value(), np.ones(4))
    assert_statistics(model[1], model[0].forward(normal(8, 4)))


def test_statistics_restart_after_loading():
    layer, x = layers.BatchNorm(3), normal(9, 3)
    layer.accumulate_statistics(x + 100)
    layer.load_state_dict(layers.BatchNorm(3).state_dict())
    layer.accumulate_statistics(x)
    assert_statistics(layer, x)
