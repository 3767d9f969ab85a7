"""Fuses PyTensor's elementwise nodes into generated loops: activations, optimizers, users' own."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pytensor.graph import Apply, Constant
from pytensor.scalar import upcast
from pytensor.tensor.elemwise import Elemwise

from toolkit.graph.nodes import Symbol
from toolkit.kernels.array import Array
from toolkit.kernels.build import C_TYPES
from toolkit.kernels.loops import MAX_OPERANDS, Loop, converted
from toolkit.kernels.plan import Plan

# C for each scalar op. {t} is the dtype that it works in, and {f} the C library's suffix for it.
_OPERATORS = {"Add": " + ", "Mul": " * ", "Sub": " - ", "AND": " & ", "OR": " | ", "XOR": " ^ "}
_COMPARISONS = {"LT": "<", "GT": ">", "LE": "<=", "GE": ">=", "EQ": "==", "NEQ": "!="}
_ANY_DTYPE = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _COMPARISONS.items()},
    "Identity": "{0}",
    "Cast": "{0}",
    "Neg": "-{0}",
    "Sqr": "{0} * {0}",
    "Abs": "{0} < 0 ? -{0} : {0} + 0",
    "Sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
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
    "RoundHalfToEven": "rint",
    "RoundHalfAwayFromZero": "round",
}
_FLOATING = {
    **{name: f"__builtin_{function}{{f}}({{0}})" for name, function in _LIBRARY.items()},
    **{
        name: f"{name.lower()}_{{t}}({{0}})"
        for name in ("Exp", "Expm1", "Log", "Log1p", "Tanh", "Erf", "Erfc")
    },
    "TrueDiv": "{0} / {1}",
    "Reciprocal": "1 / {0}",
    "Pow": "__builtin_pow{f}({0}, {1})",
    "IsInf": "__builtin_fabs{f}({0}) == __builtin_inf{f}()",
    "Sigmoid": "1 / (1 + exp_{t}(-{0}))",
    "Softplus": "({0} > 0 ? {0} : 0) + log1p_{t}(exp_{t}(-__builtin_fabs{f}({0})))",
}
_DIVISIONS = {"IntDiv": "{0} / {1} - ({0} % {1} < 0)", "Mod": "{0} % {1} + ({0} % {1} < 0) * {1}"}
_ROOTS = {0.5: "{}", -0.5: "1 / {}"}
PREDICATES = {*_COMPARISONS, "IsNan", "IsInf"}  # they work in their inputs' dtype, not in bool


def _is_literal(x: Symbol) -> bool:
    return isinstance(x, Constant) and all(x.type.broadcastable)


def _literal(x: Constant) -> str:
    value = x.data.item()
    if not isinstance(value, float):
        text = f"{int(value) % 2**64}ull"
    elif math.isfinite(value):
        text = value.hex()
    else:
        text = '__builtin_nan("")' if math.isnan(value) else "-" * (value < 0) + "__builtin_inf()"
    return f"(({C_TYPES[x.dtype]}){text})"


def _expression(node: Apply, names: Sequence[str]) -> str | None:
    """C that computes an elementwise node from the named inputs, or None if there is none."""
    scalar_op = type(node.op.scalar_op)
    if not scalar_op.__module__.startswith("pytensor.") or any(
        x.dtype not in C_TYPES for x in (*node.inputs, *node.outputs)
    ):
        return None
    name, result = scalar_op.__name__, node.outputs[0].dtype
    dtype = upcast(*(x.dtype for x in node.inputs)) if name in PREDICATES else result
    operands = [converted(text, x.dtype, dtype) for x, text in zip(node.inputs, names, strict=True)]
    if name == "Switch":
        operands[0] = names[0]
    if name in _OPERATORS:
        text = _OPERATORS[name].join(operands)
    elif (
        name in _DIVISIONS
        and "int" in dtype
        and _is_literal(node.inputs[1])
        and node.inputs[1].data.item() > 0
    ):
        text = _DIVISIONS[name].format(*operands)
    elif name == "Invert":
        text = ("!" if dtype == "bool" else "~") + operands[0]
    elif (
        name == "Pow" and _is_literal(node.inputs[1]) and node.inputs[1].data.item() in (1, 2, 3, 4)
    ):
        text = " * ".join(operands[:1] * int(node.inputs[1].data.item()))
    elif name == "Pow" and _is_literal(node.inputs[1]) and node.inputs[1].data.item() in _ROOTS:
        root = _FLOATING["Sqrt"].format(operands[0], f="f" if dtype == "float32" else "")
        text = _ROOTS[node.inputs[1].data.item()].format(root)
    elif template := _ANY_DTYPE.get(name) or (dtype.startswith("float") and _FLOATING.get(name)):
        text = template.format(*operands, t=dtype, f="f" if dtype == "float32" else "")
    else:
        return None
    return f"({text}) != 0" if result == "bool" else text


def is_fusible(node: Apply) -> bool:
    return isinstance(node.op, Elemwise) and _expression(node, [""] * node.nin) is not None


@dataclass(eq=False)
class Fusion:
    """Elementwise nodes with results of one shape, run as one loop."""

    nodes: list[Apply] = field(default_factory=list)
    inputs: list[Symbol] = field(default_factory=list)
    outputs: list[Symbol] = field(default_factory=list)

    @cached_property
    def loop(self) -> Loop:
        names = {x: f"x{i}" for i, x in enumerate(self.inputs)}
        numbers = {node.outputs[0]: i for i, node in enumerate(self.nodes)}
        names.update((y, f"v{i}") for y, i in numbers.items())
        statements = []
        for node in self.nodes:
            text = _expression(node, [names.get(x) or _literal(x) for x in node.inputs])
            statements.append((node.outputs[0].dtype, str(text)))
        inputs = tuple((x.dtype, all(x.type.broadcastable)) for x in self.inputs)
        return Loop(inputs, tuple(statements), tuple(numbers[y] for y in self.outputs))

    def launch(self, plan: Plan, *arrays: Array) -> list[Array]:
        shape = []
        for axis in range(self.outputs[0].ndim):
            pairs = zip(self.inputs, arrays, strict=True)
            lengths = {array.shape[axis] for x, array in pairs if x.type.shape[axis] != 1}
            if len(lengths) > 1:  # as in PyTensor: a surprise broadcast would get a wrong gradient
                raise ValueError(f"shapes {[array.shape for array in arrays]} do not match")
            shape.append(lengths.pop() if lengths else 1)
        return self.loop.launch(plan, tuple(shape), arrays)

    def prepend(self, node: Apply, is_used_outside: bool) -> None:
        result = node.outputs[0]
        others = [x for x in self.inputs if x is not result]
        self.inputs = list(dict.fromkeys([x for x in node.inputs if not _is_literal(x)] + others))
        self.nodes.insert(0, node)
        if is_used_outside:
            self.outputs.insert(0, result)

    def has_room_for(self, node: Apply) -> bool:
        same_shape = node.outputs[0].type.broadcastable == self.outputs[0].type.broadcastable
        return bool(same_shape) and len(self.inputs) + len(self.outputs) + node.nin < MAX_OPERANDS


def fuse(
    nodes: Sequence[Apply],
    fusible: Collection[Apply],
    clients: Mapping[Symbol, Collection[Apply]],
    results: Collection[Symbol],
) -> list[Apply | Fusion]:
    """Groups the `fusible` among `nodes`, which are in running order and compute `results`.

    A node joins the loop of the first of its clients to run. All others then run later, so the
    order stays valid without a search for cycles.
    """
    backwards: list[Apply | Fusion] = []
    place: dict[Apply, int] = {}
    for node in reversed(nodes):
        item: Apply | Fusion = node
        if node in fusible:
            users = [place.get(client, -1) for client in clients[node.outputs[0]]]
            first = max(users, default=-1)
            host = backwards[first] if first >= 0 else None
            if isinstance(host, Fusion) and host.has_room_for(node):
                host.prepend(node, node.outputs[0] in results or min(users) != first)
                place[node] = first
                continue
            item = Fusion()
            item.prepend(node, True)
        place[node] = len(backwards)
        backwards.append(item)
    return backwards[::-1]
