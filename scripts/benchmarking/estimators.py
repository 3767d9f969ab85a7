"""`toolkit.sklearn` against scikit-learn's own networks, each with its defaults."""

import statistics
import timeit
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

from sklearn import datasets
from sklearn.model_selection import GridSearchCV, RepeatedKFold, cross_validate
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from toolkit.sklearn import Classifier, Regressor

CLASSES, NUMBERS = ("iris", "wine", "breast_cancer", "digits"), ("diabetes", "linnerud")
GRID = {"alpha": [1e-4, 1e-2, 1], "hidden_layer_sizes": [(50,), (100,)], "batch_size": [64, 100]}


def _quietly(call: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # that 200 epochs have not converged
        return call()


def scores_and_times(name: str, repeats: int) -> Iterator[tuple[float, float]]:
    """The mean held-out score and the median seconds of a fit: ours, theirs, and theirs scaled."""
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    ours, theirs = (Classifier, MLPClassifier) if name in CLASSES else (Regressor, MLPRegressor)
    folds = RepeatedKFold(n_splits=5, n_repeats=repeats, random_state=0)
    scaled = make_pipeline(StandardScaler(), theirs(random_state=0))
    for estimator in (ours(random_state=0), theirs(random_state=0), scaled):
        found = _quietly(partial(cross_validate, estimator, x, y, cv=folds))
        yield found["test_score"].mean(), statistics.median(found["fit_time"])


def search_times() -> Iterator[tuple[float, float]]:
    """The best score and the seconds of a search on digits: ours, and theirs."""
    x, y = datasets.load_digits(return_X_y=True)
    for cls in (Classifier, MLPClassifier):
        search = GridSearchCV(cls(random_state=0), GRID, cv=3)
        seconds = _quietly(partial(timeit.timeit, partial(search.fit, x, y), number=1))
        yield search.best_score_, seconds
