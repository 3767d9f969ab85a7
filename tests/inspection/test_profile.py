from types import SimpleNamespace

import pytest
from support import Apply, assert_same, batch, everything, normal, stateful_mlp

import toolkit as tk
from toolkit import layers, losses, optim
from toolkit.inspection import profile as profiling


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


def test_equal_graphs_are_compiled_once_in_a_profile(programs):
    model, opt = stateful_mlp(), optim.Adam()

    def step(x, y):
        model.zero_grad_parameters()
        model.accumulate_gradients(
            x, y, lambda output, target: losses.CrossEntropy()(output, target)
        )
        opt.update_parameters(model)

    tk.profile(step, *batch(), seconds=0)
    assert len(programs) == 2


def test_calls_that_compile_are_not_timed(monkeypatch):
    model, now = Apply(lambda x: x + 1), [0.0]
    monkeypatch.setattr(profiling, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    inputs = iter([normal(2)] * 4 + [normal(2, 2)] * 20)

    def step():
        x = next(inputs)
        is_first = x.ndim not in ranks
        ranks.add(x.ndim)
        now[0] += 1000 if is_first else 1
        model.forward(x)

    ranks = set()
    assert tk.profile(step, seconds=5).total == 1
