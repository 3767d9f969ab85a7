"""C for PyTensor's scalar ops."""

import math
from collections.abc import Sequence
from typing import TypeGuard

from pytensor.graph import Apply, Constant
from pytensor.scalar import upcast

from toolkit.graph.nodes import Symbol
from toolkit.kernels.build import C_TYPES
from toolkit.kernels.loops import converted

# In these templates {t} is the dtype that the op works in, {k} its kind (int, uint or float), and
# {f} the C library's suffix for it.
_OPERATORS = {"Add": " + ", "Mul": " * ", "Sub": " - ", "AND": " & ", "OR": " | ", "XOR": " ^ "}
_COMPARISONS = {"LT": "<", "GT": ">", "LE": "<=", "GE": ">=", "EQ": "==", "NEQ": "!="}
_ANY_DTYPE = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _COMPARISONS.items()},
    "Identity": "{0}",
    "Cast": "{0}",
    "Neg": "-{0}",
    "Sqr": "{0} * {0}",
    "Conj": "{0}",
    "Real": "{0}",
    "IntDiv": "quotient_{k}({0}, {1})",
    "Mod": "remainder_{k}({0}, {1})",
    "Sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}",
    "Switch": "{0} ? {1} : {2}",
    "Maximum": "(({0} > {1}) | ({0} != {0})) ? {0} : {1}",
    "Minimum": "(({0} < {1}) | ({0} != {0})) ? {0} : {1}",
    "Clip": "{0} < {1} ? {1} : {0} > {2} ? {2} : {0}",
    "IsNan": "{0} != {0}",
}
_LIBRARY = {
    **{name: name.lower() for name in ("Sqrt", "Floor", "Ceil", "Trunc", "Exp2")},
    **{name: name.lower() for name in ("Log2", "Log10", "Sin", "Cos", "Tan", "Sinh", "Cosh")},
    **{f"Arc{name}": f"a{name.lower()}" for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    "Abs": "fabs",
    "Gamma": "tgamma",
    "RoundHalfToEven": "rint",
    "RoundHalfAwayFromZero": "round",
}
_FLOATING = {
    **{name: f"__builtin_{function}{{f}}({{0}})" for name, function in _LIBRARY.items()},
    **{
        name: f"{name.lower()}_{{t}}({{0}})"
        for name in ("Exp", "Expm1", "Log", "Log1p", "Tanh", "Sigmoid", "Erf", "Erfc")
    },
    **{
        name: f"{name.lower()}({{0}})"
        for name in ("Erfcx", "Erfinv", "Erfcinv", "GammaLn", "TriGamma")
    },
    "Psi": "digamma({0})",
    "ArcTan2": "__builtin_atan2{f}({0}, {1})",
    "Deg2Rad": "{0} * (PI / 180)",
    "Rad2Deg": "{0} * (180 / PI)",
    "Log1mexp": "{0} < -0.7f ? log1p_{t}(-exp_{t}({0})) : log_{t}(-expm1_{t}({0}))",
    "TrueDiv": "{0} / {1}",
    "Reciprocal": "1 / {0}",
    "Pow": "__builtin_pow{f}({0}, {1})",
    "IsInf": "__builtin_fabs{f}({0}) == __builtin_inf{f}()",
    "Softplus": "({0} > 0 ? {0} : 0) + log1p_{t}(exp_{t}(-__builtin_fabs{f}({0})))",
}
_WHOLE = {"Abs": "{0} < 0 ? -{0} : {0}", "Pow": "power_{k}({0}, {1})", "IsInf": "0"}
_WHOLE |= dict.fromkeys(
    ("Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero"), "{0}"
)
_ROOT = "({0} == -INF ? __builtin_inf{f}() : __builtin_fabs{f}(__builtin_sqrt{f}({0})))"
_POWERS: dict[float, str] = {
    **{n: " * ".join(["{0}"] * n) or "1" for n in range(5)},
    **{-n: " * ".join(["(1 / {0})"] * n) for n in (1, 2)},
    0.5: _ROOT,
    -0.5: f"1 / {_ROOT}",
}
PREDICATES = {*_COMPARISONS, "IsNan", "IsInf"}  # they work in their inputs' dtype, not in bool


def is_literal(x: Symbol) -> TypeGuard[Constant]:
    return isinstance(x, Constant) and all(x.type.broadcastable)


def literal(x: Constant) -> str:
    value = x.data.item()
    if not isinstance(value, float):
        text = f"{int(value) % 2**64}ull"
    elif math.isfinite(value):
        text = value.hex()
    else:
        text = '__builtin_nan("")' if math.isnan(value) else "-" * (value < 0) + "__builtin_inf()"
    return f"(({C_TYPES[x.dtype]}){text})"


def _power(exponent: Symbol) -> str | None:
    """A template for a constant power that needs no call of the C library."""
    return _POWERS.get(exponent.data.item()) if is_literal(exponent) else None


def expression(node: Apply, names: Sequence[str]) -> str | None:
    """C that computes an elementwise node from the named inputs, or None if there is none."""
    scalar_op = type(node.op.scalar_op)
    if not scalar_op.__module__.startswith("pytensor.") or any(
        x.dtype not in C_TYPES for x in (*node.inputs, *node.outputs)
    ):
        return None
    name, result = scalar_op.__name__, node.outputs[0].dtype
    dtype = upcast(*(x.dtype for x in node.inputs)) if name in PREDICATES else result
    kind = "uint" if dtype == "bool" else dtype.rstrip("0123456789")
    operands = [converted(text, x.dtype, dtype) for x, text in zip(node.inputs, names, strict=True)]
    if name == "Switch":
        operands[0] = names[0]
    if name in _OPERATORS:
        text = _OPERATORS[name].join(operands)
    elif name == "Invert":
        text = ("!" if dtype == "bool" else "~") + operands[0]
    elif template := (
        (name == "Pow" and kind == "float" and _power(node.inputs[1]))
        or (_FLOATING if kind == "float" else _WHOLE).get(name)
        or _ANY_DTYPE.get(name)
    ):
        text = template.format(*operands, t=dtype, k=kind, f="f" if dtype == "float32" else "")
    else:
        return None
    return f"({text}) != 0" if result == "bool" else text
