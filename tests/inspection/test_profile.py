import pytest
from support import Apply, assert_same, batch, everything, normal, stateful_mlp

import toolkit as tk
from toolkit import layers, losses, optim


def test_it_names_layers_and_ops_and_accounts_for_all_time():
    step = tk.TrainStep(stateful_mlp(), losses.CrossEntropy(), optim.Adam())
    profile = tk.profile(step, *batch(), seconds=0)
    assert {"Sequential.0 (Linear)", "Sequential.1 (BatchNorm)"} <= profile.by_layer.keys()
    assert {"Dense", "Contract", "BatchNormGradient", "elementwise"} <= profile.by_op.keys()
    for table in (profile.by_layer, profile.by_op):
        assert sum(table.values()) == pytest.approx(profile.total)
        assert list(table.values()) == sorted(table.values(), reverse=True)
        assert min(table.values()) >= 0
    assert "Sequential.0 (Linear)" in str(profile)


def test_training_goes_on_as_if_it_had_not_run():
    results = []
    for is_profiled in (False, True):
        tk.seed(0)
        step = tk.TrainStep(stateful_mlp(), losses.CrossEntropy(), optim.Adam())
        step(*batch())
        if is_profiled:
            tk.profile(step, *batch(), seconds=0.01)
        step(*batch(seed=1))
        results.append(everything(step.model) | step.state_dict())
    assert_same(*results)


def test_norm_relu_and_pool_run_as_one_op():
    model = layers.Sequential(layers.BatchNorm(3), layers.ReLU(), layers.MaxPool2d(2))
    ops = tk.profile(model, normal(4, 3, 6, 6), seconds=0).by_op
    assert "PooledNorm" in ops
    assert "MaxPool" not in ops


def test_what_cannot_be_profiled():
    with pytest.raises(TypeError, match="expected a step or a model"):
        tk.profile(3)
    tk.set_backend("python")
    with pytest.raises(ValueError, match="no kernel runs"):
        tk.profile(Apply(lambda x: x + 1), 1.0, seconds=0)
