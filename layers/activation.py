"""Activations. The elementwise ones fuse with the elementwise operations around them.

`inplace` is accepted where PyTorch has it. The input never changes, so the result must be used.
"""

from toolkit.functional import activations
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import AcceptsInplace, Init, initial_value
from toolkit.modules.module import Module
from toolkit.state.variables import Parameter
from toolkit.support import arguments


class ReLU(AcceptsInplace):
    """The rectified linear unit, ``max(x, 0)``.

    The gradient at 0 is 0, and NaN stays NaN. The input may have any shape, and the output has the
    same. `inplace` is accepted, but the input never changes, so use the result.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.relu(x))


class Tanh(Module):
    """The hyperbolic tangent, ``(exp(x) - exp(-x)) / (exp(x) + exp(-x))``.

    The input may have any shape, and the output has the same.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.tanh(x)


class Sigmoid(Module):
    """The logistic function, ``1 / (1 + exp(-x))``.

    The input may have any shape, and the output has the same.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.sigmoid(x)


class LeakyReLU(AcceptsInplace):
    """Gives x where it is positive, and ``negative_slope * x`` elsewhere.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = arguments.number(self, "negative_slope", negative_slope)

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.leaky_relu(x, self.negative_slope))

    def extra_repr(self) -> str:
        return f"negative_slope={self.negative_slope}"


class PReLU(Module):
    """A leaky ReLU that learns its slope: x where it is positive, and ``weight * x`` elsewhere.

    The output has the input's shape. The state dict holds ``weight``, of shape
    ``(num_parameters,)``.

    Parameters
    ----------
    num_parameters : int
        1 for a single slope and an input of any shape, or the number of channels for a slope for
        each channel of ``(batch, channels, ...)``.
    init : initialiser, number or array
        The first slopes.
    """

    def __init__(self, num_parameters: int = 1, init: Init = 0.25) -> None:
        super().__init__()
        self.num_parameters = arguments.whole(self, "num_parameters", num_parameters)
        self.weight = Parameter(initial_value(self, (num_parameters,), init, 0.25))

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.prelu(x, self.weight)

    def extra_repr(self) -> str:
        return str(self.num_parameters)


class ELU(AcceptsInplace):
    """Gives x where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = arguments.number(self, "alpha", alpha)

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.elu(x, self.alpha))

    def extra_repr(self) -> str:
        return f"alpha={self.alpha}"


class GELU(Module):
    """The Gaussian error linear unit, ``x * (1 + erf(x / sqrt(2))) / 2``.

    With ``approximate="tanh"`` it is ``x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2``.
    The input may have any shape, and the output has the same.
    """

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = arguments.one_of(self, "approximate", approximate, ("none", "tanh"))

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.gelu(x, self.approximate)

    def extra_repr(self) -> str:
        return "approximate='tanh'" * (self.approximate == "tanh")


class SiLU(AcceptsInplace):
    """The sigmoid linear unit, also called swish, ``x * sigmoid(x)``.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.silu(x))


class Softplus(Module):
    """A smooth, positive form of ReLU, ``log(1 + exp(beta * x)) / beta``.

    Where ``beta * x`` exceeds `threshold`, it gives x itself. The input may have any shape, and the
    output has the same.
    """

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta = arguments.number(self, "beta", beta, 1e-30)
        self.threshold = arguments.number(self, "threshold", threshold)

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.softplus(x, self.beta, self.threshold)

    def extra_repr(self) -> str:
        return f"beta={self.beta}, threshold={self.threshold}"


class Hardtanh(AcceptsInplace):
    """Clips values to a range, ``min(max(x, min_val), max_val)``.

    The gradient at the bounds is 0. The input may have any shape, and the output has the same.
    `inplace` is accepted, but the input never changes, so use the result.
    """

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val = arguments.number(self, "min_val", min_val)
        self.max_val = arguments.number(self, "max_val", max_val, min_val)

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.hardtanh(x, self.min_val, self.max_val))

    def extra_repr(self) -> str:
        return f"{self.min_val}, {self.max_val}"


class ReLU6(AcceptsInplace):
    """A ReLU that is capped at 6, ``min(max(x, 0), 6)``.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.relu6(x))


class Hardsigmoid(AcceptsInplace):
    """A piecewise linear form of the sigmoid, ``clip(x + 3, 0, 6) / 6``.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.hardsigmoid(x))


class Hardswish(AcceptsInplace):
    """A cheaper form of SiLU, ``x * clip(x + 3, 0, 6) / 6``.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.hardswish(x))


class Mish(AcceptsInplace):
    """A smooth relative of ReLU, ``x * tanh(log(1 + exp(x)))``.

    The input may have any shape, and the output has the same. `inplace` is accepted, but the input
    never changes, so use the result.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.mish(x))


class SELU(AcceptsInplace):
    """The scaled exponential linear unit, about ``1.0507 * elu(x, alpha=1.6733)``.

    Those constants keep a mean of 0 and a variance of 1 from layer to layer. The input may have any
    shape, and the output has the same. `inplace` is accepted, but the input never changes, so use
    the result.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.selu(x))


class LogSigmoid(Module):
    """The logarithm of the sigmoid, ``-log(1 + exp(-x))``, computed without overflow.

    The input may have any shape, and the output has the same.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.logsigmoid(x)


class Softsign(Module):
    """Squashes values into the range from -1 to 1, by ``x / (1 + abs(x))``.

    The input may have any shape, and the output has the same.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.softsign(x)


class CELU(ELU):
    """Gives x where it is positive, and ``alpha * (exp(x / alpha) - 1)`` elsewhere.

    `alpha` must be positive. The input may have any shape, and the output has the same. `inplace`
    is accepted, but the input never changes, so use the result.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.celu(x, self.alpha))


class _AlongAxis(Module):
    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = arguments.integer(self, "dim", dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"


class Softmax(_AlongAxis):
    """Turns scores into probabilities along the axis `dim`, by ``exp(x) / sum(exp(x))``.

    The input may have any shape, and the output has the same.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.softmax(x, self.dim)


class LogSoftmax(_AlongAxis):
    """Turns scores into log-probabilities along the axis `dim`, by ``x - log(sum(exp(x)))``.

    It is more accurate than taking the logarithm of a softmax. The input may have any shape, and
    the output has the same.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.log_softmax(x, self.dim)


class GLU(_AlongAxis):
    """The gated linear unit, ``a * sigmoid(b)``.

    a and b are the first and the second half of the input along the axis `dim`, whose length must
    be even. The output has the input's shape, with that axis halved.
    """

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.glu(x, self.dim)
