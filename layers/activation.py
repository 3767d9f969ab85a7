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
    """``max(x, 0)``. The gradient at 0 is 0, and NaN stays NaN."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.relu(x))


class Tanh(Module):
    """The hyperbolic tangent."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.tanh(x)


class Sigmoid(Module):
    """``1 / (1 + exp(-x))``."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.sigmoid(x)


class LeakyReLU(AcceptsInplace):
    """x where it is positive, and otherwise ``negative_slope * x``."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = arguments.number(self, "negative_slope", negative_slope)

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.leaky_relu(x, self.negative_slope))

    def extra_repr(self) -> str:
        return f"negative_slope={self.negative_slope}"


class PReLU(Module):
    """`LeakyReLU` with a learnt slope: one for all, or one for each channel on axis 1."""

    def __init__(self, num_parameters: int = 1, init: Init = 0.25) -> None:
        super().__init__()
        self.num_parameters = arguments.whole(self, "num_parameters", num_parameters)
        self.weight = Parameter(initial_value(self, (num_parameters,), init, 0.25))

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.prelu(x, self.weight)

    def extra_repr(self) -> str:
        return str(self.num_parameters)


class ELU(AcceptsInplace):
    """x where it is positive, and otherwise ``alpha * (exp(x) - 1)``."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = arguments.number(self, "alpha", alpha)

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.elu(x, self.alpha))

    def extra_repr(self) -> str:
        return f"alpha={self.alpha}"


class GELU(Module):
    """x times the normal distribution function of x; or its approximation by "tanh"."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = arguments.one_of(self, "approximate", approximate, ("none", "tanh"))

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.gelu(x, self.approximate)

    def extra_repr(self) -> str:
        return "approximate='tanh'" * (self.approximate == "tanh")


class SiLU(AcceptsInplace):
    """``x * sigmoid(x)``."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.silu(x))


class Softplus(Module):
    """``log(1 + exp(beta * x)) / beta``, and x where ``beta * x`` exceeds `threshold`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta = arguments.number(self, "beta", beta, 1e-30)
        self.threshold = arguments.number(self, "threshold", threshold)

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.softplus(x, self.beta, self.threshold)

    def extra_repr(self) -> str:
        return f"beta={self.beta}, threshold={self.threshold}"


class Hardtanh(AcceptsInplace):
    """x clipped to ``[min_val, max_val]``. The gradient at the bounds is 0."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val = arguments.number(self, "min_val", min_val)
        self.max_val = arguments.number(self, "max_val", max_val, min_val)

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.hardtanh(x, self.min_val, self.max_val))

    def extra_repr(self) -> str:
        return f"{self.min_val}, {self.max_val}"


class ReLU6(AcceptsInplace):
    """x clipped to ``[0, 6]``."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.relu6(x))


class Hardsigmoid(AcceptsInplace):
    """``clip(x + 3, 0, 6) / 6``."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.hardsigmoid(x))


class Hardswish(AcceptsInplace):
    """``x * clip(x + 3, 0, 6) / 6``."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.hardswish(x))


class Mish(AcceptsInplace):
    """``x * tanh(softplus(x))``."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.mish(x))


class SELU(AcceptsInplace):
    """``1.0507 * elu(x, alpha=1.6733)``, which keeps a mean of 0 and a variance of 1."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.selu(x))


class LogSigmoid(Module):
    """``log(sigmoid(x))``, computed stably."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.logsigmoid(x)


class Softsign(Module):
    """``x / (1 + abs(x))``."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.softsign(x)


class CELU(ELU):
    """x where it is positive, and otherwise ``alpha * (exp(x / alpha) - 1)``."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return self._result(x, activations.celu(x, self.alpha))


class _AlongAxis(Module):
    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = arguments.integer(self, "dim", dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"


class Softmax(_AlongAxis):
    """``exp(x) / sum(exp(x))`` along the axis `dim`."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.softmax(x, self.dim)


class LogSoftmax(_AlongAxis):
    """The logarithm of `Softmax`, computed stably."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.log_softmax(x, self.dim)


class GLU(_AlongAxis):
    """``a * sigmoid(b)``, where a and b are the halves of the input along the axis `dim`."""

    def symb_forward(self, x: Symbol) -> Symbol:
        return activations.glu(x, self.dim)
