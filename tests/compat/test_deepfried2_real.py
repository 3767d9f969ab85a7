"""Our DeepFried2 against values from the real one, and what the corrections leave as it was."""

import copy
import gzip
import json
import pickle

import numpy as np
import pytest
from compat import deepfried2_cases as cases
from compat.deepfried2_cases import IMAGES, X, Y, normal
from support import ROOT, assert_close, assert_same

import toolkit as tk
from toolkit import compat
from toolkit.compat import deepfried2 as df

FIXTURES = ROOT / "tests/fixtures"
REAL = json.loads((FIXTURES / "deepfried2.json").read_text())
CASES = cases.CASES | cases.EARLY_CASES

# By name: a module that release b76ae04 pickled, arguments for `forward`, and what it gave there.
PICKLES = pickle.loads(gzip.decompress((FIXTURES / "deepfried2-b76ae04.gz").read_bytes()))


def assert_as_real(name):
    for ours, real in zip(cases.run(CASES[name], df), REAL[name], strict=True):
        assert_close(ours, real)


@pytest.mark.parametrize("name", CASES)
def test_it_gives_what_the_real_package_gave(name):
    assert_as_real(name)


@pytest.mark.parametrize("name", ["ReLU at 0", "overlapping pooling", "unpooling"])
def test_gradients_at_ties_on_each_backend(name, backend):
    assert_as_real(name)


def test_ties_hold_in_a_pooling_after_batch_normalization():
    model = df.Sequential(df.BatchNormalization(1), df.SpatialMaxPooling((1, 3)))
    model.accumulate_gradients([[[[0.0, 1, 1]]]], [[[[0.0]]]], lambda y, _: y.sum())
    assert model[0].b.grad.get_value() == 2


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_of_the_first_release_keeps_its_geometry(name):
    pickled, inputs, expected = PICKLES[name]
    module = pickle.loads(pickled)
    for twin in (module, copy.deepcopy(module)):
        assert_close(twin.forward(*inputs), expected)
        twin.__setstate__(twin.__getstate__())


def test_a_new_pickle_has_the_new_geometry():
    layer = pickle.loads(pickle.dumps(df.SpatialConvolution(1, 1, (4, 2), border="same")))
    assert layer.forward(normal(1, 1, 7, 8)).shape == (1, 1, 8, 9)
    cudnn = df.SpatialConvolutionCUDNN(1, 1, (4, 2), border="same")  # which the real one refuses
    assert cudnn.forward(normal(1, 1, 7, 8)).shape == (1, 1, 7, 8)


# ---- The calls of 2015 ----


@pytest.mark.parametrize("kind", [df.SpatialConvolutionCUDNN, df.SpatialConvolution])
def test_a_fourth_number_stays_the_stride_and_warns(kind):
    with pytest.warns(UserWarning, match=r"taken as the stride.*\(3, 3\).*stride=3"):
        layer = kind(3, 24, 3, 3)
    assert (layer.filter_size, layer.stride) == ((3, 3), (3, 3))
    assert kind(3, 24, 3, stride=3).stride == (3, 3)
    assert kind(3, 24, 3, 3, with_bias=False).stride == (1, 1)


def test_a_second_number_stays_a_poolings_stride_and_warns():
    with pytest.warns(UserWarning, match="taken as the stride"):
        assert df.SpatialMaxPooling(3, 2).window_size == (3, 3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: df.Linear(2, 2, init=0, initW=1), "initW or init, got both"),
        (lambda: df.Linear(2, 2, False), "expected an initialiser"),
        (lambda: df.SpatialConvolution(1, 1, k_w=3), "needs k_h"),
        (lambda: df.SpatialConvolution(1, 1, 3, 3, 1, 1, False), "integer for pad_w"),
        (lambda: df.Param(2, 0, broadcastable=(True,)), "does not fit"),
        (lambda: df.Param(2, 0, dtype="int32"), "to learn"),
        (lambda: df.Sigmoid(3), "expected a function"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


# ---- Old weights ----


def early_weights():
    """A model in today's words, a state for it from December 2015, and its output then."""
    output, *arrays = map(np.float32, REAL["a network and its state"])
    start = df.SpatialConvolution(1, 2, (3, 2), bias=False)
    model = df.Sequential(start, df.BatchNormalization(2), df.Reshape(-1, 8), df.Linear(8, 1))
    return model, [arrays[:1], arrays[1:6], [], arrays[6:]], output


def test_the_oldest_weights_are_flipped_with_a_warning():
    model, state, expected = early_weights()
    with pytest.warns(UserWarning, match="before March 2016"):
        model.__setstate__(state)
    assert_close(model.eval().forward(IMAGES), expected)


def test_a_model_that_flips_takes_the_oldest_weights_as_they_are():
    _, state, expected = early_weights()
    (model := cases.early_network(df)).__setstate__(state)
    assert_close(model.forward(IMAGES), expected)


@pytest.mark.parametrize(("entries", "flip"), [(5, True), (5, False), (7, True), (7, None)])
def test_the_age_of_a_file_can_be_given(entries, flip, tmp_path):
    model, state, expected = early_weights()
    state[1] += [np.ones(2)] * (entries - 5)
    (path := tmp_path / "weights").write_bytes(pickle.dumps(state))
    compat.load_deepfried2(model, path, flip_filters=flip)
    assert np.allclose(model.eval().forward(IMAGES), expected, atol=1e-5) == bool(flip)


def test_only_filters_that_are_loaded_are_flipped_whoever_loads_them(tmp_path):
    class Pair(df.Module):
        def __init__(self):
            self.saved, self.other = (df.SpatialConvolution(1, 1, (1, 2)) for _ in range(2))

        def __setstate__(self, state):
            self.saved.W.set_value(state[0])

    other = (model := Pair()).other.W.get_value()
    (path := tmp_path / "weights").write_bytes(pickle.dumps([np.array([[[[1.0, 2]]]])]))
    compat.load_deepfried2(model, path, flip_filters=True)
    assert model.saved.W.get_value().ravel().tolist() == [2, 1]
    assert_same(model.other.W.get_value(), other)


def test_a_refused_old_state_flips_nothing():
    model, state, _ = early_weights()
    before = model.state_dict()
    with pytest.raises(ValueError, match="expected shape"):
        model.__setstate__([*state[:3], [np.ones(3), np.ones(1)]])
    assert_same(model.state_dict(), before)


def test_stale_arrays_of_eval_mode_are_used_until_evaluate():
    norm = df.BatchNormalization(2).eval()
    with pytest.warns(UserWarning, match="until you call evaluate"):
        norm.__setstate__([[1, 1], [4, 4], 1, [1, 1], [0, 0], [2, 3], [1, 0]])
    assert_close(norm.forward(X), X * [2, 3] + [1, 0])
    assert [*norm.state_dict()] == ["W", "b", "buf_mean", "buf_var", "buf_count"]
    norm.evaluate()
    assert_close(norm.forward(X), (X - 1) / 2)


def test_copied_parameters_do_not_hide_later_statistics():
    source, target = df.BatchNormalization(2), df.BatchNormalization(2)
    source.accumulate_statistics(Y)
    for p, q in zip(source.parameters(), target.parameters(), strict=True):
        q.set_value(p.get_value())
    target.accumulate_statistics(X)
    assert_close(tk.predict(target, X), (X - X.mean(0)) / np.sqrt(X.var(0) + 1e-5))
    assert len(target.unfreeze().parameters(learnable_only=True)) == 2


def test_a_model_with_batch_normalization_is_an_argument_of_grad():
    def size(model):
        return df.L2WeightDecay(model)()

    gradient = tk.grad(size)(df.Sequential(df.BatchNormalization(2)))
    assert gradient["modules.0.W"].tolist() == [2, 2]


# ---- What draws, and what the real package refuses ----


def test_dropout_is_on_while_statistics_are_collected():
    model = df.Sequential(df.Dropout(0.5), norm := df.BatchNormalization(1))
    model.accumulate_statistics(np.ones((1000, 1)))
    assert norm.buf_var.get_value() == pytest.approx(1, abs=0.05)


def test_weights_that_fit_only_the_leading_axes_work_with_a_warning():
    criterion, weights = df.MSECriterion().enable_weights(), np.array([1.0, 3, 4])
    with pytest.warns(UserWarning, match=r"weights\[:, None\]"):
        assert_close(criterion.forward(X, [Y, weights]), ((X - Y) ** 2).mean(1) @ weights / 8)
    with pytest.raises(ValueError, match=r"broadcast to costs of shape \(3, 2\), got shape \(4,\)"):
        criterion.forward(X, [Y, np.ones(4)])
    with pytest.raises(ValueError, match="broadcast to costs"):
        criterion.forward(X[:, 0], [Y[:, 0], weights[:, None]])


def test_calls_of_add_can_still_be_chained():
    model = df.Sequential().add(first := df.Linear(2, 2)).add(df.Dropout(0.5))
    model.evaluate()
    assert_close(model.forward(X), first.forward(X))
    assert [*model.state_dict()] == ["modules.0.W", "modules.0.b"]
    df.Sequential(df.Linear(2, 2), df.Tanh()).__setstate__(model.__getstate__())
    model.__setstate__([[np.eye(2), np.zeros(2)], []])
    model.accumulate_gradients(X, Y, df.MSECriterion())
    df.SGD(1).update_parameters(model)
    assert_close(first.b.get_value(), (Y - X).mean(0))
    assert len(df.Sequential(model)[0]) == 2
