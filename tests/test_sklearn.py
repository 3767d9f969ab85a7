import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import assert_same, run_python

import toolkit as tk
from toolkit import layers
from toolkit.sklearn import Classifier, Regressor
from toolkit.tracing import stream

X, Y = datasets.load_iris(return_X_y=True)


@pytest.mark.slow
@parametrize_with_checks([Classifier(), Regressor()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_the_defaults_score_as_well_as_scikit_learns(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    pair = (Regressor, MLPRegressor) if name == "diabetes" else (Classifier, MLPClassifier)
    folds = KFold(5, shuffle=True, random_state=0)
    ours, theirs = (cross_val_score(cls(random_state=0), x, y, cv=folds).mean() for cls in pair)
    assert ours >= max(theirs - 0.01, 0.3 if name == "diabetes" else 0.95)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_it_computes_in_the_floating_dtype_of_x(dtype):
    x, expected = (10 * X).astype(dtype), dtype.replace("int", "float")
    classifier, regressor = Classifier(epochs=1).fit(x, Y), Regressor(epochs=1).fit(x, Y)
    assert classifier.module_[0].weight.dtype == classifier.predict_proba(x).dtype == expected
    assert regressor.predict(x).dtype == expected


def test_fitting_leaves_the_seed_alone_and_does_not_depend_on_it():
    before = stream.state()
    first = Classifier(epochs=2, random_state=1).fit(X, Y).predict_proba(X)
    assert str(stream.state()) == str(before)
    tk.seed(5)
    assert_same(Classifier(epochs=2, random_state=1).fit(X, Y).predict_proba(X), first)


def test_a_data_frame_with_text_labels_in_a_pipeline_and_a_pickle():
    frame, names = pd.DataFrame(X, columns=[*"abcd"]), np.array(["p", "q", "r"])[Y]
    fitted = make_pipeline(StandardScaler(), Classifier(random_state=0)).fit(frame, names)
    assert np.mean(pickle.loads(pickle.dumps(fitted)).predict(frame) == names) > 0.95
    with pytest.raises(ValueError, match="feature names should match"):
        Classifier(epochs=1).fit(frame, names).predict(frame[[*"dcba"]])


def test_sample_weights_move_the_prediction():
    x, y = np.zeros((2, 1)), [0.0, 1.0]
    fitted = Regressor(random_state=0).fit(x, y, sample_weight=[1, 3])
    assert fitted.predict(x) == pytest.approx(0.75, abs=0.02)


def small_convnet(channels, classes, width=4):
    convolution = layers.Conv2d(channels, width, 3)
    return layers.Sequential(
        convolution, layers.ReLU(), layers.Flatten(), layers.LazyLinear(classes)
    )


def test_a_module_of_ones_own_on_images():
    x, y = datasets.load_digits(return_X_y=True)
    images = x.reshape(-1, 1, 8, 8) / 16
    fitted = Classifier(small_convnet, module_kwargs={"width": 6}, epochs=5).fit(images, y)
    assert fitted.module_[0].out_channels == 6
    assert fitted.score(images, y) > 0.9


def test_a_search_compiles_once_for_each_architecture(programs):
    grid = {
        "learning_rate": [0.01, 0.1],
        "alpha": [0, 1],
        "dropout": [0, 0.3],
        "batch_size": [9, 30],
    }
    GridSearchCV(Classifier(epochs=1), grid, cv=2).fit(X, Y)
    assert len(programs) == 2  # the step, and the prediction


@pytest.mark.slow
def test_a_search_in_several_processes_equals_one_in_this():
    def scores(jobs):
        search = GridSearchCV(Regressor(epochs=3, random_state=0), {"alpha": [0, 9]}, n_jobs=jobs)
        return search.fit(X, Y).cv_results_["mean_test_score"]

    np.testing.assert_allclose(scores(2), scores(1), rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"module": layers.Linear(4, 3)}, "builds a new Module"),
        ({"activation": "logistic"}, "activation to be one of"),
        ({"hidden_layer_sizes": (8, 0)}, "hidden_layer_sizes of at least 1"),
        ({"epochs": "many"}, "integer for epochs"),
        ({"learning_rate": 1e200}, "lower learning_rate"),
    ],
)
def test_bad_settings_leave_it_unfitted(settings, message):
    estimator = Regressor(**settings)
    with pytest.raises((TypeError, ValueError), match=message):
        estimator.fit(X, Y)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


@pytest.mark.slow
def test_scikit_learn_is_imported_only_on_use():
    code = "import sys, toolkit as tk; print('sklearn' in sys.modules, tk.sklearn.__name__)"
    assert run_python(code).split() == ["False", "toolkit.sklearn"]
