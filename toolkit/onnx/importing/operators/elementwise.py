"""Operators that treat each element by itself."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.functional import activations, dropping
from toolkit.graph.nodes import Symbol, is_float, promoted
from toolkit.onnx.importing.conversion import Node, literal
from toolkit.onnx.importing.table import UnsupportedError, converter
from toolkit.tracing.operands import double


def _keeping_integers(function: Callable[[Symbol], Symbol]) -> Callable[[Symbol], Symbol]:
    return lambda x: function(x) if is_float(x) else function(x).astype(x.dtype)


def _remainder(a: Symbol, b: Symbol) -> Symbol:
    """With the sign of `a`."""
    rest = abs(a) % abs(b)
    return pt.switch(a < 0, -rest, rest)


def _divide(a: Symbol, b: Symbol) -> Symbol:
    """Integers are rounded toward zero."""
    return a / b if is_float(a) else (a - _remainder(a, b)) // b


def _power(a: Symbol, b: Symbol) -> Symbol:
    return a ** promoted(b, a.dtype) if is_float(a) else (a**b).astype(a.dtype)


_SAME = (
    "Abs Ceil Cos Cosh Erfc Exp Expm1 Floor Log Log1p Neg Reciprocal Sign Sin Sinh Sqrt Tan Tanh"
)
_FUNCTIONS: dict[str, Callable[..., Symbol]] = {
    **{name: getattr(pt, name.lower()) for name in f"{_SAME} Add Sub Mul Sigmoid Softplus".split()},
    **{f"A{x}": getattr(pt, f"arc{x}") for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "Erf": _keeping_integers(pt.erf),
    "Round": pt.round_half_to_even,
    "IsNaN": pt.isnan,
    "Relu": _keeping_integers(activations.relu),
    "Softsign": activations.softsign,
    "Mish": activations.mish,
    "HardSwish": activations.hardswish,
    "PRelu": lambda x, slope: pt.switch(x > 0, x, slope * x),
    "Div": _divide,
    "Pow": _power,
    "Max": lambda *xs: reduce(pt.maximum, xs),
    "Min": lambda *xs: reduce(pt.minimum, xs),
    "Sum": pt.add,
    "Mean": lambda *xs: pt.add(*xs) / literal(len(xs), xs[0]),
    "Equal": pt.eq,
    "Less": pt.lt,
    "LessOrEqual": pt.le,
    "Greater": pt.gt,
    "GreaterOrEqual": pt.ge,
    "Where": pt.switch,
    "Identity": lambda x: x,
    **{f"{stem}Not": pt.invert for stem in ("", "Bitwise")},
    **{
        f"{stem}{name}": getattr(pt, f"bitwise_{name.lower()}")
        for stem in ("", "Bitwise")
        for name in ("And", "Or", "Xor")
    },
}


def _applying(function: Callable[..., Symbol], node: Node, /, *inputs: Symbol) -> Symbol:
    return function(*inputs)


for _name, _function in _FUNCTIONS.items():
    converter(_name)(partial(_applying, _function))


@converter("Mod")
def _mod(node: Node, a: Symbol, b: Symbol, *, fmod: int = 0) -> Symbol:
    return _remainder(a, b) if fmod else a % b


@converter("IsInf")
def _is_infinite(
    node: Node, x: Symbol, *, detect_negative: int = 1, detect_positive: int = 1
) -> Symbol:
    wanted = pt.switch(x < 0, np.array(detect_negative != 0), np.array(detect_positive != 0))
    return pt.isinf(x) & wanted


@converter("Clip")
def _clip(node: Node, x: Symbol, low: Symbol | None = None, high: Symbol | None = None) -> Symbol:
    x = x if low is None else pt.switch(x < low, low, x)
    return x if high is None else pt.switch(x > high, high, x)


@converter("LeakyRelu")
def _leaky_relu(node: Node, x: Symbol, *, alpha: float = 0.01) -> Symbol:
    return activations.leaky_relu(x, alpha)


@converter("Elu")
def _elu(node: Node, x: Symbol, *, alpha: float = 1.0) -> Symbol:
    return activations.elu(x, alpha)


@converter("Celu")
def _celu(node: Node, x: Symbol, *, alpha: float = 1.0) -> Symbol:
    return activations.celu(x, alpha)


@converter("Selu")
def _selu(
    node: Node,
    x: Symbol,
    *,
    alpha: float = activations.SELU_ALPHA,
    gamma: float = activations.SELU_SCALE,
) -> Symbol:
    return literal(gamma, x) * activations.elu(x, alpha)


@converter("Gelu", only={"approximate": ("none", "tanh")})
def _gelu(node: Node, x: Symbol, *, approximate: str = "none") -> Symbol:
    return activations.gelu(x, approximate)


@converter("HardSigmoid")
def _hard_sigmoid(node: Node, x: Symbol, *, alpha: float = 0.2, beta: float = 0.5) -> Symbol:
    return activations.hardtanh(literal(alpha, x) * x + literal(beta, x), 0, 1)


def _cast(x: Symbol, dtype: str) -> Symbol:
    if is_float(x) and "int" in dtype:  # files cast infinity in branches that they do not take
        x = pt.switch(abs(x) < np.array(np.inf, x.dtype), x, literal(0, x))
    return pt.neq(x, 0) if dtype == "bool" != x.dtype else promoted(x, dtype)


# `saturate` and `round_mode` concern only 8-bit floats, which are refused.
@converter("Cast")
def _cast_to(node: Node, x: Symbol, *, to: str, saturate: int = 1, round_mode: str = "") -> Symbol:
    is_wider = to == "float64" != x.dtype  # on purpose, so that no pass may narrow it
    return double(x) if is_wider and node.dtype(to) == to else _cast(x, node.dtype(to))


@converter("CastLike")
def _cast_like(
    node: Node, x: Symbol, like: Symbol, *, saturate: int = 1, round_mode: str = ""
) -> Symbol:
    return _cast(x, like.dtype)


@converter("Dropout", settings=("ratio", "training_mode"))
def _dropout(
    node: Node, x: Symbol, ratio: Any = None, training_mode: Any = None, *, seed: int | None = None
) -> tuple[Symbol, Symbol | None]:
    """It follows the model's mode, whichever the file was written in."""
    rate = 0.5 if ratio is None else node.constant(ratio, "the ratio").item()
    if seed is not None and rate and training_mode is not None and node.constant(training_mode):
        raise UnsupportedError("the draws of a seed cannot be reproduced")
    if len(node.outputs) == 1:
        return dropping.dropout(x, rate, node.training), None
    factors = dropping.dropout(pt.ones_like(x), rate, node.training)
    return x * factors, factors > 0
