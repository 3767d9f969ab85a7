"""Networks as scikit-learn estimators. This needs scikit-learn.

Examples
--------
>>> from sklearn.datasets import load_iris
>>> X, y = load_iris(return_X_y=True)
>>> Classifier(random_state=0).fit(X, y).score(X, y) > 0.95
True
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from scipy.special import softmax

from toolkit import layers, losses, optim, random
from toolkit.fitting.evaluation import predict
from toolkit.graph.nodes import Symbol
from toolkit.modules.module import Module
from toolkit.state.variables import Buffer
from toolkit.support import arguments, extras
from toolkit.tracing import cache, stream
from toolkit.training.step import TrainStep

extras.need("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["Classifier", "Regressor"]

ACTIVATIONS = {"relu": layers.ReLU, "gelu": layers.GELU, "silu": layers.SiLU, "tanh": layers.Tanh}
FLOATS = [np.float64, np.float32]  # any other dtype becomes the first

# With epochs="auto": so many steps, within these numbers of epochs.
STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 1000, 20, 200


class _Dropout(Module):
    """Its rate is a buffer, so candidates that differ in it share their compiled code."""

    def __init__(self, p: float) -> None:
        self.p = Buffer(p, persistent=False)

    def symb_forward(self, x: Symbol) -> Symbol:
        if not self.training_mode:
            return x
        return x * ((random.uniform(x.shape) >= self.p) / (1 - self.p))


@contextmanager
def _own_draws(seed: int) -> Iterator[None]:
    """The lock keeps other threads from drawing meanwhile."""
    with cache.LOCK:
        before = stream.state()
        stream.restart(seed)
        try:
            yield
        finally:
            stream.restore(before)


def _checked_weights(given: Any, rows: int) -> np.ndarray:
    if given is None:
        return np.ones(rows)
    given = np.full(rows, given) if np.isscalar(given) else given
    weights = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"expected sample_weight of shape ({rows},), got {weights.shape}")
    if weights.min() < 0 or not weights.any():
        raise ValueError("expected no sample_weight to be negative, and not all weights to be zero")
    return np.asarray(weights)


def _distinct(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Each sample once, with the sum of its weights, in an order that depends on values alone.

    So a weight of 2 is exactly a repeated row, and a weight of 0 a missing one.
    """
    kept = np.flatnonzero(weights)
    parts = [np.ascontiguousarray(z[kept].reshape(len(kept), -1)).view(np.uint8) for z in (x, y)]
    rows = np.concatenate(parts, axis=1)
    keys = rows.view(f"V{rows.shape[1]}").ravel()
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    return [x[kept[first]], y[kept[first]], np.bincount(places, weights[kept])]


def _moments(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation. A constant column's deviation counts as 1."""
    mean = np.average(x, axis=0, weights=weights)
    deviation = np.sqrt(np.average(np.square(x - mean), axis=0, weights=weights))
    return mean, np.where(np.ptp(x, axis=0) > 0, deviation, 1)


class _Network(BaseEstimator):
    def __init__(
        self,
        module: Callable[..., Module] | None = None,
        *,
        module_kwargs: Mapping[str, Any] | None = None,
        hidden_layer_sizes: int | Sequence[int] = (128,),
        activation: str = "relu",
        dropout: float = 0.1,
        alpha: float = 1.0,
        learning_rate: float = 0.01,
        epochs: int | str = "auto",
        batch_size: int = 64,
        standardize: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.module, self.module_kwargs = module, module_kwargs
        self.hidden_layer_sizes, self.activation = hidden_layer_sizes, activation
        self.dropout, self.alpha, self.learning_rate = dropout, alpha, learning_rate
        self.epochs, self.batch_size = epochs, batch_size
        self.standardize, self.random_state = standardize, random_state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    def _losses(self, output: Symbol, target: Symbol) -> Symbol:
        """One for each row."""
        raise NotImplementedError

    def _accepted(self) -> dict[str, Any]:
        return {"dtype": FLOATS, "allow_nd": self.module is not None}

    def _build(self, features: int, outputs: int) -> Module:
        if self.module is not None:
            if isinstance(self.module, Module) or not callable(self.module):
                raise TypeError(
                    f"{type(self).__name__}: expected module to be a function (n_features, "
                    f"n_outputs) that builds a new Module, got {type(self.module).__name__}"
                )
            model = self.module(features, outputs, **(self.module_kwargs or {}))
            if not isinstance(model, Module):
                raise TypeError(f"{type(self).__name__}: module returned {model!r}, not a Module")
            return model
        activation = ACTIVATIONS[arguments.one_of(self, "activation", self.activation, ACTIVATIONS)]
        rate = arguments.number(self, "dropout", self.dropout, 0, 0.99)
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        widths = [features, *(arguments.whole(self, "hidden_layer_sizes", n) for n in sizes)]
        hidden = [(layers.Linear(*pair), activation(), _Dropout(rate)) for pair in pairwise(widths)]
        last = layers.Linear(widths[-1], outputs)
        return layers.Sequential(*(layer for block in hidden for layer in block), last)

    def _train(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, outputs: int) -> None:
        """On distinct samples. It sets the fitted attributes only if it succeeds."""
        if self.standardize not in (True, False, "auto"):
            raise ValueError(
                f"expected standardize to be a bool or 'auto', got {self.standardize!r}"
            )
        is_scaled = self.module is None if self.standardize == "auto" else self.standardize
        mean, scale = _moments(x, weights) if is_scaled else (np.zeros(()), np.ones(()))
        x, decay = (
            ((x - mean) / scale).astype(x.dtype),
            arguments.number(self, "alpha", self.alpha, 0),
        )
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        with _own_draws(seed):
            model = self._build(x.shape[1], outputs).astype(x.dtype).train()
            groups: Any = [
                {"params": [p for p in model.parameters() if p.ndim > 1]},
                {"params": [p for p in model.parameters() if p.ndim < 2], "weight_decay": 0},
            ]
            opt = optim.Adam(groups, weight_decay=decay / weights.sum())
            curve = self._descend(model, opt, (x, y, weights / weights.mean()), seed)
        model.eval().clear()
        self.module_, self.loss_curve_, self.mean_, self.scale_ = model, curve, mean, scale

    def _descend(
        self, model: Module, opt: Any, data: Sequence[np.ndarray], seed: int
    ) -> list[float]:
        def objective(x: Symbol, target: Symbol, weights: Symbol) -> Symbol:
            return (self._losses(model(x), target) * weights).mean()

        step, rng = TrainStep.from_objective(objective, opt, model), np.random.default_rng(seed)
        rows, rate = len(data[0]), arguments.number(self, "learning_rate", self.learning_rate, 0)
        size = arguments.whole(self, "batch_size", self.batch_size)
        batches = max(1, min(math.ceil(rows / size), rows // 2))  # so that none has one row
        automatic = min(max(math.ceil(STEPS / batches), FEWEST_EPOCHS), MOST_EPOCHS)
        epochs = arguments.whole(
            self, "epochs", automatic if self.epochs == "auto" else self.epochs
        )
        ends, curve = [rows * i // batches for i in range(batches + 1)], []
        for epoch in range(epochs):
            opt.lr, order = rate * (1 - epoch / epochs), rng.permutation(rows)
            x, y, weights = (array[order] for array in data)
            costs = [step(x[a:b], y[a:b], weights[a:b]) for a, b in pairwise(ends)]
            curve.append(float(sum(costs) / batches))
            if not math.isfinite(curve[-1]):
                raise ValueError(
                    f"{type(self).__name__}: the loss is {curve[-1]} in epoch {epoch + 1}; lower "
                    "learning_rate, or scale the data"
                )
        return curve

    def _output(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        x = validate_data(self, X, reset=False, **self._accepted())
        with _own_draws(0):
            return predict(self.module_, (x - self.mean_) / self.scale_, batch_size=1024)


class Classifier(ClassifierMixin, _Network):
    """A neural network that predicts classes, trained by Adam on the cross-entropy.

    By default it is a multilayer perceptron on standardised features. It computes in the floating
    dtype of X, and leaves the state of `toolkit.seed` alone. X must be dense and finite.

    Parameters
    ----------
    module : function, optional
        ``module(n_features, n_outputs, **module_kwargs)`` builds a new `Module` that gives a logit
        for each class. X may then have more axes, and `n_features` is the length of its second.
    module_kwargs : dict, optional
    hidden_layer_sizes, activation, dropout
        Those of the default network. `activation` is "relu", "gelu", "silu" or "tanh".
    alpha : float
        Half of it times the sum of the squared weights is added to the loss of the whole data
        set, so it matters less the more rows there are. Biases and other vectors are left out.
    learning_rate : float
        The first epoch's. It then falls toward zero in a straight line.
    epochs : int or "auto"
        "auto" takes about 1,000 steps, but at least 20 epochs and at most 200.
    batch_size : int
    standardize : bool or "auto"
        Whether features get a mean of 0 and a variance of 1; "auto" does so unless there is a
        `module`.
    random_state : int, RandomState or None
        Fixes the first weights, the order of rows and dropout.

    Attributes
    ----------
    module_ : Module
        The trained network, in eval mode. It takes ``(X - mean_) / scale_``.
    classes_ : array
    loss_curve_ : list of float
        Each epoch's mean loss, without the penalty.
    """

    def _losses(self, output: Symbol, target: Symbol) -> Symbol:
        return losses.CrossEntropy(reduction="none")(output, target)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains a new network, and returns this estimator.

        `X` is ``(rows, features)``, and `y` is ``(rows,)`` with labels that may be strings.
        `sample_weight` is ``(rows,)``, and a weight of 2 is the same as having that row twice.
        """
        x, y = validate_data(self, X, y, **self._accepted())
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        x, labels, weights = _distinct(x, labels, _checked_weights(sample_weight, len(x)))
        if len(np.unique(labels)) < 2:
            raise ValueError("Classifier: expected samples of two classes or more, got one class")
        self._train(x, labels, weights, len(classes))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns the probabilities, as ``(rows, classes)`` in the order of ``classes_``."""
        return np.asarray(softmax(self._output(X), axis=1))

    def predict(self, X: Any) -> np.ndarray:
        """Returns the likeliest class of each row, as an array of shape ``(rows,)``."""
        best = self._output(X).argmax(axis=1)
        return np.asarray(self.classes_[best])


class Regressor(RegressorMixin, _Network):
    """A neural network that predicts one number or several, trained by Adam on the squared error.

    The parameters are those of `Classifier`, and `module` gives ``(batch, n_outputs)``. Each target
    is standardised for training, by `target_mean_` and `target_scale_`, and predicted in its own
    units.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _losses(self, output: Symbol, target: Symbol) -> Symbol:
        columns = pt.shape_padright(output) if output.ndim == 1 else output
        return losses.MSE(reduction="none")(columns, target).sum(axis=1) / 2

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains a new network, and returns this estimator.

        `X` is ``(rows, features)``, and `y` is ``(rows,)`` or ``(rows, targets)``. `sample_weight`
        is ``(rows,)``, and a weight of 2 is the same as having that row twice.
        """
        x, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **self._accepted())
        y = check_array(y, ensure_2d=False, dtype=float, input_name="y")
        x, y, weights = _distinct(x, y, _checked_weights(sample_weight, len(x)))
        mean, scale = _moments(y, weights)
        columns = ((y - mean) / scale).reshape(len(y), -1).astype(x.dtype)
        self._train(x, columns, weights, columns.shape[1])
        self.target_mean_, self.target_scale_ = mean, scale
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns the predictions, as ``(rows,)`` or ``(rows, targets)`` like the `y` of `fit`."""
        output = self._output(X)
        values = output.reshape(len(output), *np.shape(self.target_mean_))
        return np.asarray(values * self.target_scale_ + self.target_mean_, output.dtype)
