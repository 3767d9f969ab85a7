"""Initialisers: functions from a shape to an array, for a layer's `weight_init` and `bias_init`.

The functions here return one. Those that end in an underscore are PyTorch's, and fill a parameter.

Weights are ``(out, in, *kernel)``, so the fan-in is ``in * prod(kernel)`` and the fan-out
``out * prod(kernel)``. Random ones follow `toolkit.seed`.

Examples
--------
>>> from toolkit import init, layers
>>> layers.Linear(2, 2, weight_init=init.identity(3), bias_init=0).weight.get_value()
array([[3., 0.],
       [0., 3.]], dtype=float32)
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from toolkit.state.variables import State
from toolkit.support import arguments
from toolkit.tracing.stream import host_generator

__all__ = [
    "calculate_gain",
    "constant",
    "constant_",
    "eye_",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "identity",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal",
    "normal_",
    "ones_",
    "orthogonal",
    "orthogonal_",
    "trunc_normal_",
    "truncated_normal",
    "uniform",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

Initializer = Callable[[tuple[int, ...]], np.ndarray]


def constant(value: float) -> Initializer:
    """Returns an initialiser that sets every element to `value`, for any shape."""
    value = arguments.number("constant", "value", value)
    return lambda shape: np.full(shape, value)


def uniform(low: float = 0.0, high: float = 1.0) -> Initializer:
    """Returns an initialiser that draws uniformly from ``[low, high)``, for any shape."""
    low = arguments.number("uniform", "low", low)
    high = arguments.number("uniform", "high", high, low)
    return lambda shape: host_generator().uniform(low, high, shape)


def normal(mean: float = 0.0, std: float = 1.0) -> Initializer:
    """Returns an initialiser that draws from a normal distribution, for any shape."""
    mean, std = arguments.number("normal", "mean", mean), arguments.number("normal", "std", std, 0)
    return lambda shape: host_generator().normal(mean, std, shape)


def truncated_normal(
    mean: float = 0.0, std: float = 1.0, a: float | None = None, b: float | None = None
) -> Initializer:
    """Returns an initialiser that draws from a normal distribution, but only within ``[a, b]``.

    The bounds default to ``mean - 2 * std`` and ``mean + 2 * std``. `mean` and `std` are those of
    the distribution before it is cut. It works for any shape.
    """
    from scipy.special import log_ndtr, ndtri_exp  # slow to import

    name = "truncated_normal"
    mean, std = arguments.number(name, "mean", mean), arguments.number(name, "std", std, 0)
    low = mean - 2 * std if a is None else arguments.number(name, "a", a)
    high = mean + 2 * std if b is None else arguments.number(name, "b", b)
    if not (std > 0 and low < high):
        raise ValueError(f"{name}: expected std > 0 and a < b, got std {std} and [{low}, {high}]")
    step = -std if low > mean else std  # mirrored, since only the lower tail is precise
    least, most = sorted(log_ndtr([(low - mean) / step, (high - mean) / step]))

    def draw(shape: tuple[int, ...]) -> np.ndarray:
        shares = host_generator().uniform(math.exp(least - most), 1, shape)
        return np.asarray(np.clip(mean + step * ndtri_exp(most + np.log(shares)), low, high))

    return draw


def _fans(name: str, shape: tuple[int, ...]) -> dict[str, int]:
    if len(shape) < 2:
        raise ValueError(f"{name} needs a weight of rank 2 or more, got shape {shape}")
    return {"fan_in": math.prod(shape[1:]), "fan_out": shape[0] * math.prod(shape[2:])}


def _with_variance(name: str, variance: Callable[[dict[str, int]], float]) -> Initializer:
    def draw(shape: tuple[int, ...]) -> np.ndarray:
        std = math.sqrt(variance(_fans(name, shape)))
        bound = math.sqrt(3) * std
        return (uniform(-bound, bound) if name.endswith("uniform") else normal(0, std))(shape)

    return draw


def _glorot(name: str, gain: float) -> Initializer:
    gain = arguments.number(name, "gain", gain, 0)
    return _with_variance(name, lambda fans: 2 * gain**2 / sum(fans.values()))


def _he(name: str, a: float, mode: str) -> Initializer:
    a = arguments.number(name, "a", a)
    mode = arguments.one_of(name, "mode", mode, ("fan_in", "fan_out"))
    return _with_variance(name, lambda fans: 2 / ((1 + a**2) * fans[mode]))


def glorot_uniform(gain: float = 1.0) -> Initializer:
    """Returns Glorot's (or Xavier's) uniform initialiser, which suits tanh and linear layers.

    It draws within ``gain * sqrt(6 / (fan_in + fan_out))`` of zero. For a weight of shape
    ``(out, in, *kernel)``, fan_in is ``in * prod(kernel)`` and fan_out is ``out * prod(kernel)``.
    """
    return _glorot("glorot_uniform", gain)


def glorot_normal(gain: float = 1.0) -> Initializer:
    """Returns Glorot's (or Xavier's) normal initialiser, which suits tanh and linear layers.

    Its standard deviation is ``gain * sqrt(2 / (fan_in + fan_out))``. For a weight of shape
    ``(out, in, *kernel)``, fan_in is ``in * prod(kernel)`` and fan_out is ``out * prod(kernel)``.
    """
    return _glorot("glorot_normal", gain)


def he_uniform(a: float = 0.0, mode: str = "fan_in") -> Initializer:
    """Returns He's (or Kaiming's) uniform initialiser, which suits layers before a ReLU.

    It draws within ``sqrt(6 / ((1 + a^2) * fan))`` of zero, where `a` is the negative slope of a
    leaky ReLU. `mode` says whether fan is "fan_in" or "fan_out". For a weight of shape
    ``(out, in, *kernel)``, fan_in is ``in * prod(kernel)`` and fan_out is ``out * prod(kernel)``.
    """
    return _he("he_uniform", a, mode)


def he_normal(a: float = 0.0, mode: str = "fan_in") -> Initializer:
    """Returns He's (or Kaiming's) normal initialiser, which suits layers before a ReLU.

    Its standard deviation is ``sqrt(2 / ((1 + a^2) * fan))``, where `a` is the negative slope of a
    leaky ReLU. `mode` says whether fan is "fan_in" or "fan_out". For a weight of shape
    ``(out, in, *kernel)``, fan_in is ``in * prod(kernel)`` and fan_out is ``out * prod(kernel)``.
    """
    return _he("he_normal", a, mode)


def orthogonal(gain: float = 1.0) -> Initializer:
    """Returns an initialiser that draws a random orthogonal matrix, times `gain`.

    The weight needs a rank of 2 or more, and counts as a matrix with its first axis as the rows.
    Its rows or its columns, whichever are fewer, are orthonormal.
    """
    gain = arguments.number("orthogonal", "gain", gain)

    def draw(shape: tuple[int, ...]) -> np.ndarray:
        columns = _fans("orthogonal", shape)["fan_in"]
        q, r = np.linalg.qr(normal()((max(shape[0], columns), min(shape[0], columns))))
        q *= gain * np.sign(np.diag(r))  # the signs make the distribution uniform
        return np.reshape(q if shape[0] >= columns else q.T, shape)

    return draw


def identity(gain: float = 1.0) -> Initializer:
    """Returns an initialiser that makes the identity matrix, times `gain`.

    A convolution's weight gets that matrix at the centre of its kernel, and zeros elsewhere.
    """
    gain = arguments.number("identity", "gain", gain)

    def make(shape: tuple[int, ...]) -> np.ndarray:
        _fans("identity", shape)
        weight = np.zeros(shape)
        centre: Any = (..., *((size - 1) // 2 for size in shape[2:]))
        weight[centre] = gain * np.eye(shape[0], shape[1])
        return weight

    return make


# ---- PyTorch's, which fill a parameter and return it ----

_GAINS = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75, "sigmoid": 1.0, "linear": 1.0}
_GAINS |= {f"conv{kind}{n}d": 1.0 for kind in ("", "_transpose") for n in (1, 2, 3)}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Returns the factor on the weights' standard deviation that suits an activation.

    It is ``sqrt(2)`` for "relu", 5/3 for "tanh", 3/4 for "selu", and 1 for "sigmoid", "linear" and
    convolutions such as "conv2d". For "leaky_relu" it is ``sqrt(2 / (1 + param^2))``, where `param`
    is the negative slope, by default 0.01.
    """
    name = "calculate_gain"
    if arguments.one_of(name, "nonlinearity", nonlinearity, [*_GAINS, "leaky_relu"]) in _GAINS:
        return _GAINS[nonlinearity]
    return math.sqrt(
        2 / (1 + arguments.number(name, "param", 0.01 if param is None else param) ** 2)
    )


def _fill(tensor: Any, initializer: Initializer) -> Any:
    if isinstance(tensor, np.ndarray):
        tensor[...] = initializer(tensor.shape)
    elif not isinstance(tensor, State):
        raise TypeError(
            f"expected a Parameter, a Buffer or an array to fill, got {type(tensor).__name__}; "
            "for a part of one, fill that part of p.numpy() and pass the whole to p.set_value"
        )
    elif tensor.is_lazy:
        raise ValueError("cannot fill a lazy layer's parameter; call the model once before")
    else:
        tensor.set_value(initializer(tensor.type.shape))
    return tensor


def constant_(tensor: Any, val: float) -> Any:
    """Sets every element to `val`.

    `tensor` is a parameter, a buffer or a NumPy array. It is changed in place and returned.
    """
    return _fill(tensor, constant(val))


def zeros_(tensor: Any) -> Any:
    """Sets every element to 0.

    `tensor` is a parameter, a buffer or a NumPy array. It is changed in place and returned.
    """
    return constant_(tensor, 0)


def ones_(tensor: Any) -> Any:
    """Sets every element to 1.

    `tensor` is a parameter, a buffer or a NumPy array. It is changed in place and returned.
    """
    return constant_(tensor, 1)


def eye_(tensor: Any) -> Any:
    """Sets a matrix to the identity, as `identity` makes it.

    `tensor` is a parameter, a buffer or a NumPy array. It is changed in place and returned.
    """
    return _fill(tensor, identity())


def uniform_(tensor: Any, a: float = 0.0, b: float = 1.0) -> Any:
    """Draws every element uniformly from ``[a, b)``.

    `tensor` is a parameter, a buffer or a NumPy array. It is changed in place and returned.
    """
    return _fill(tensor, uniform(a, b))


def normal_(tensor: Any, mean: float = 0.0, std: float = 1.0) -> Any:
    """Draws every element from a normal distribution.

    `tensor` is a parameter, a buffer or a NumPy array. It is changed in place and returned.

    Examples
    --------
    >>> from toolkit import layers
    >>> def reset(module):
    ...     if isinstance(module, layers.Linear):
    ...         normal_(module.weight, std=0.02)
    ...         zeros_(module.bias)
    >>> layers.Sequential(layers.Linear(3, 2)).apply(reset)[0].bias.numpy()
    array([0., 0.], dtype=float32)
    """
    return _fill(tensor, normal(mean, std))


def trunc_normal_(
    tensor: Any, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Any:
    """Draws every element from a normal distribution, but only within ``[a, b]``.

    The bounds are not scaled by `std`. `tensor` is a parameter, a buffer or a NumPy array. It is
    changed in place and returned.
    """
    return _fill(tensor, truncated_normal(mean, std, a, b))


def xavier_uniform_(tensor: Any, gain: float = 1.0) -> Any:
    """Draws a weight uniformly within ``gain * sqrt(6 / (fan_in + fan_out))`` of zero.

    The fans are as for `glorot_uniform`. `tensor` is a parameter, a buffer or a NumPy array. It is
    changed in place and returned.
    """
    return _fill(tensor, glorot_uniform(gain))


def xavier_normal_(tensor: Any, gain: float = 1.0) -> Any:
    """Draws a normal weight with the standard deviation ``gain * sqrt(2 / (fan_in + fan_out))``.

    The fans are as for `glorot_normal`. `tensor` is a parameter, a buffer or a NumPy array. It is
    changed in place and returned.
    """
    return _fill(tensor, glorot_normal(gain))


def _kaiming(name: str, a: float, mode: str, nonlinearity: str) -> Initializer:
    gain, unit = calculate_gain(nonlinearity, a), _he(name, 1, mode)
    return lambda shape: gain * unit(shape)


def kaiming_uniform_(
    tensor: Any, a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Any:
    """Draws a weight uniformly within ``gain * sqrt(3 / fan)`` of zero.

    The gain is ``calculate_gain(nonlinearity, a)``, and `mode` chooses the fan as for `he_uniform`.
    `tensor` is a parameter, a buffer or a NumPy array. It is changed in place and returned.
    """
    return _fill(tensor, _kaiming("kaiming_uniform", a, mode, nonlinearity))


def kaiming_normal_(
    tensor: Any, a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Any:
    """Draws a normal weight with the standard deviation ``gain / sqrt(fan)``.

    The gain is ``calculate_gain(nonlinearity, a)``, and `mode` chooses the fan as for `he_normal`.
    `tensor` is a parameter, a buffer or a NumPy array. It is changed in place and returned.
    """
    return _fill(tensor, _kaiming("kaiming_normal", a, mode, nonlinearity))


def orthogonal_(tensor: Any, gain: float = 1.0) -> Any:
    """Sets a weight to a random orthogonal matrix times `gain`, as `orthogonal` makes it.

    `tensor` is a parameter, a buffer or a NumPy array. It is changed in place and returned.
    """
    return _fill(tensor, orthogonal(gain))
