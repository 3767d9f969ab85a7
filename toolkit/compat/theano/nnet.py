"""``theano.tensor.nnet``: activations, losses and normalisation, by Theano's formulas."""

from typing import Any

import pytensor.tensor as pt

from toolkit.compiler.stability import stable_log
from toolkit.graph.nodes import Symbol, promote
from toolkit.ops import checks
from toolkit.ops.softmax import LogSoftmax, Softmax

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def relu(x: Any, alpha: Any = 0) -> Any:
    """Its slope at 0 is the mean of those on either side."""
    if isinstance(alpha, int | float) and not alpha:
        return 0.5 * (x + abs(x))
    alpha = pt.as_tensor_variable(alpha)
    return 0.5 * (1 + alpha) * x + 0.5 * (1 - alpha) * abs(x)


def elu(x: Any, alpha: Any = 1) -> Any:
    return pt.switch(x > 0, x, alpha * pt.expm1(x))


def selu(x: Any) -> Any:
    return SELU_SCALE * elu(x, SELU_ALPHA)


def softsign(x: Any) -> Any:
    return x / (1 + abs(x))


def hard_sigmoid(x: Any) -> Any:
    (x,) = promote(pt.as_tensor_variable(x))
    return pt.clip(pt.constant(0.2, dtype=x.dtype) * x + 0.5, 0, 1)


def ultra_fast_sigmoid(x: Any) -> Any:
    """From a three-piece approximation of ``tanh(x / 2)``."""
    (x,) = promote(pt.as_tensor_variable(x))
    half = abs(x) / 2
    far = pt.switch(
        half < 3, 0.935409070603099 + 0.0458812946797165 * (half - 1.7), 0.99505475368673
    )
    near = 0.75 * x / (1 + half)
    return ((1 + pt.switch(half < 1.7, near, pt.sign(x) * far)) / 2).astype(x.dtype)


def _rows(c: Any) -> Symbol:
    """A vector becomes a matrix of one row."""
    (c,) = promote(pt.as_tensor_variable(c))
    return c[None] if c.ndim == 1 else c


def softmax(c: Any) -> Any:
    return Softmax()(_rows(c))


def logsoftmax(c: Any) -> Any:
    return LogSoftmax()(_rows(c))


def binary_crossentropy(output: Any, target: Any) -> Any:
    return -(target * pt.log(output) + (1.0 - target) * pt.log(1.0 - output))


def sigmoid_binary_crossentropy(output: Any, target: Any) -> Any:
    return target * pt.softplus(-output) + (1 - target) * pt.softplus(output)


def crossentropy_categorical_1hot(coding_dist: Any, true_one_of_n: Any) -> Any:
    p, labels = map(pt.as_tensor_variable, (coding_dist, true_one_of_n))
    if (p.ndim, labels.ndim) != (2, 1) or "int" not in labels.dtype:
        raise TypeError(f"expected a matrix and a vector of integers, got {p.type}, {labels.type}")
    message = "expected a label for each row of shape {1}, got shape {0}"
    labels = checks.require(labels, pt.eq(labels.shape[0], p.shape[0]), message, p)
    return -pt.log(p[pt.arange(p.shape[0]), labels])


def categorical_crossentropy(coding_dist: Any, true_dist: Any) -> Any:
    if true_dist.ndim == coding_dist.ndim:
        return -pt.sum(true_dist * stable_log(pt.as_tensor_variable(coding_dist)), axis=-1)
    return crossentropy_categorical_1hot(coding_dist, true_dist)


def batch_normalization(
    inputs: Any, gamma: Any, beta: Any, mean: Any, std: Any, mode: str = "low_mem"
) -> Any:
    return (inputs - mean) * (gamma / std) + beta


def _normalised_axes(x: Symbol, axes: Any) -> tuple[int, ...]:
    named = {"per-activation": (0,), "spatial": (0, *range(2, x.ndim))}
    return named[axes] if isinstance(axes, str) else tuple(axes)


def _spread(x: Symbol, axes: tuple[int, ...], *parts: Any) -> list[Symbol]:
    """Parameters that have the other axes of `x`, or all of them, made to broadcast."""
    symbols = map(pt.as_tensor_variable, parts)
    return [
        pt.specify_broadcastable(p, *axes) if p.ndim == x.ndim else pt.expand_dims(p, axes)
        for p in symbols
    ]


def batch_normalization_test(
    inputs: Any,
    gamma: Any,
    beta: Any,
    mean: Any,
    var: Any,
    axes: Any = "per-activation",
    epsilon: float = 1e-4,
) -> Any:
    gamma, beta, mean, var = _spread(inputs, _normalised_axes(inputs, axes), gamma, beta, mean, var)
    deviation = pt.sqrt(var + pt.constant(epsilon, dtype=var.dtype))
    return batch_normalization(inputs, gamma, beta, mean, deviation)


def batch_normalization_train(
    inputs: Any,
    gamma: Any,
    beta: Any,
    axes: Any = "per-activation",
    epsilon: float = 1e-4,
    running_average_factor: float = 0.1,
    running_mean: Any = None,
    running_var: Any = None,
) -> tuple[Any, ...]:
    """The output, the mean, one over the deviation, and any new running statistics."""
    own, keeps = _normalised_axes(inputs, axes), gamma.ndim == inputs.ndim
    mean, var = inputs.mean(own, keepdims=keeps), inputs.var(own, keepdims=keeps)
    results = [batch_normalization_test(inputs, gamma, beta, mean, var, own, epsilon), mean]
    results.append(1 / pt.sqrt(var + pt.constant(epsilon, dtype=var.dtype)))
    if running_mean is not None:
        count = (inputs.size / var.size).astype(var.dtype)
        rate = pt.cast(running_average_factor, var.dtype)
        pairs = (running_mean, mean), (running_var, var * count / (count - 1))
        results += [old * (1 - rate) + new * rate for old, new in pairs]
    return tuple(results)


def confusion_matrix(actual: Any, pred: Any) -> list[Any]:
    """Its counts, with a row for each true label, and the labels in their order."""
    labels = pt.unique(pt.concatenate([actual, pred]))
    rows, columns = (pt.eq(x[:, None], labels).astype("int64") for x in (actual, pred))
    return [rows.T @ columns, labels]


NORMS = (batch_normalization, batch_normalization_test, batch_normalization_train)
NAMES = {
    **{f.__name__: f for f in (relu, elu, selu, softsign, hard_sigmoid, ultra_fast_sigmoid)},
    **{f.__name__: f for f in (softmax, logsoftmax, batch_normalization, confusion_matrix)},
    **{f.__name__: f for f in (binary_crossentropy, sigmoid_binary_crossentropy)},
    **{f.__name__: f for f in (categorical_crossentropy, crossentropy_categorical_1hot)},
    "softmax_op": softmax,
    "Softmax": lambda: softmax,
    "sigmoid": pt.sigmoid,
    "softplus": pt.softplus,
}
