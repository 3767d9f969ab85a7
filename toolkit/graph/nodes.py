"""Rebuilding graphs, which every pass does in one linear sweep."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeGuard

import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp, view_op
from pytensor.graph import Apply
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.type import DenseTensorType
from pytensor.tensor.variable import TensorConstant, TensorVariable

Symbol: TypeAlias = TensorVariable[Any, Any]

Rule: TypeAlias = Callable[[Apply, list[Symbol]], Sequence[Symbol] | None]


def is_symbol(value: object) -> TypeGuard[Symbol]:
    return isinstance(value, Variable)


def is_tensor(variable: Symbol) -> bool:
    return isinstance(variable.type, DenseTensorType)


def is_shared(value: object) -> TypeGuard[TensorSharedVariable]:
    """Whether it is a shared array, as opposed to a generator, say."""
    return isinstance(value, TensorSharedVariable)


def is_constant(value: object) -> "TypeGuard[TensorConstant[Any]]":
    return isinstance(value, TensorConstant)


def is_float(variable: Symbol) -> bool:
    return is_tensor(variable) and str(variable.dtype).startswith("float")


def is_made_by(variable: Symbol, kind: type) -> bool:
    """Whether an op of that class, or an elementwise one of that scalar op, gives `variable`."""
    op = variable.owner and variable.owner.op
    return isinstance(op.scalar_op if isinstance(op, Elemwise) else op, kind)


def draws(node: Apply) -> bool:
    """Whether it takes one of PyTensor's random generators."""
    return any(isinstance(x.type, RandomType) for x in node.inputs)


def nodes_of(outputs: Iterable[Symbol], given: Container[Symbol] = ()) -> list[Apply]:
    """The nodes that compute `outputs` from the variables `given`, depth first and inputs first."""
    order: list[Apply] = []
    entered = set()
    stack = [(y.owner, False) for y in reversed(list(outputs)) if y not in given]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order.append(node)
        elif node is not None and node not in entered:
            entered.add(node)
            stack.append((node, True))
            stack.extend((x.owner, False) for x in reversed(node.inputs) if x not in given)
    return order


def leaves_of(outputs: Sequence[Symbol]) -> list[Symbol]:
    """The inputs, shared variables and constants of a graph, in order of first use."""
    used = [x for node in nodes_of(outputs) for x in node.inputs] + list(outputs)
    return list(dict.fromkeys(x for x in used if x.owner is None))


def origin_of(variable: Symbol) -> str | None:
    """The name of the module that made a variable. `rebuild` hands it on."""
    return getattr(variable.tag, "origin", None)


def line_of(variable: Symbol) -> tuple[str, int] | None:
    """The file and line of the user's code that made a variable. `rebuild` hands it on."""
    return getattr(variable.tag, "line", None)


def attribute(outputs: Iterable[Symbol], origin: str | None, given: Container[Symbol] = ()) -> None:
    """Gives an origin to the nodes that compute `outputs`, back to those that have one."""
    stack = list(outputs) if origin else []
    while stack:
        y = stack.pop()
        if y.owner and y not in given and not origin_of(y):
            for output in y.owner.outputs:
                output.tag.origin = origin
            stack += y.owner.inputs


def inherit(outputs: Iterable[Symbol], node: Apply, given: Container[Symbol]) -> None:
    """Gives what replaces `node`, back to the variables `given`, that node's origin and line."""
    stack, line = list(outputs), line_of(node.outputs[0])
    attribute(stack, origin_of(node.outputs[0]), given)
    while line and stack:
        if (y := stack.pop()).owner and y not in given and not line_of(y):
            y.tag.line = line
            stack += y.owner.inputs


def reapply(node: Apply, inputs: Sequence[Symbol]) -> list[Symbol]:
    """The outputs of `node` on other inputs of the same types."""
    if all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
        return list(node.outputs)
    return list(Apply(node.op, inputs, [out.type() for out in node.outputs]).outputs)


def rebuild(
    outputs: Sequence[Symbol],
    rule: Rule | None = None,
    given: Mapping[Symbol, Symbol] | None = None,
) -> list[Symbol]:
    """A graph with the variables in `given` replaced, and each node by what `rule` makes of it.

    `rule(node, new_inputs)` returns the new outputs, or None to keep the op. The old graph stays.
    """
    new = dict(given or {})
    for node in nodes_of(outputs, new):
        inputs = [new.get(x, x) for x in node.inputs]
        results = (rule(node, inputs) if rule else None) or reapply(node, inputs)
        inherit(results, node, set(inputs))
        for old, result in zip(node.outputs, results, strict=True):
            new.setdefault(old, result)
    return [new.get(out, out) for out in outputs]


def typed_like(value: Symbol, model: Symbol) -> Symbol:
    """`value`, with all that the type of `model` knows of the shape."""
    if not is_tensor(model) or model.type.clone(dtype=value.dtype).is_super(value.type):
        return value
    return pt.specify_shape(value, model.type.shape)


def retyped(value: Symbol, type_: Any) -> Symbol:
    """`value` in a type that knows no more of its shape, and maybe less."""
    return value if value.type == type_ else Apply(view_op, [value], [type_()]).outputs[0]


def cast_like(value: Symbol, model: Symbol) -> Symbol:
    return typed_like(value.astype(model.dtype), model)


def next_state(value: Symbol, old: Symbol) -> Symbol:
    """`value` in the very type of `old`, as a scan demands of what it carries from step to step."""
    return old.type.filter_variable(cast_like(value, old))


def broadcast(value: Symbol, shape: Any) -> Symbol:
    """As ``pt.alloc``, whose time grows with the whole graph behind a symbolic length."""
    shape = (
        list(shape) if isinstance(shape, tuple | list) or getattr(shape, "ndim", False) else [shape]
    )
    lengths = [pt.as_tensor_variable(n) for n in shape]
    if any(n.ndim or "int" not in n.dtype for n in lengths):
        raise TypeError(f"expected a shape of integers, got {shape}")
    known = [pt.get_scalar_constant_value(n, raise_not_constant=False) for n in lengths]
    result = pt.tensor(
        dtype=value.dtype, shape=tuple(None if is_symbol(n) else int(n) for n in known)
    )
    Apply(pt.alloc, [value, *(n.astype("int64") for n in lengths)], [result])
    return result


def zeros(shape: Any, dtype: str = "float32") -> Symbol:
    return broadcast(pt.constant(0, dtype=dtype), shape)


class Promotion(ViewOp):
    """Marks the input of a cast that only follows other operands, which narrowing may undo."""


class Demotion(ViewOp):
    """Marks a float64 that is wide for its own precision, and widens nothing that it meets."""


class Accident(ViewOp):
    """Marks a float64 that is about to be rounded, and so must not be wide on purpose."""


def promoted(value: Symbol, dtype: str) -> Symbol:
    """A cast that narrowing does not take for the user's wish."""
    if value.dtype == dtype:
        return value
    return (Promotion()(value) if dtype == "float64" else value).astype(dtype)


def promote(*values: Symbol) -> list[Symbol]:
    """Casts to the widest floating dtype among `values`, and at least to float32."""
    dtype = max(["float32", *(x.dtype for x in values if is_float(x))])
    return [promoted(x, dtype) for x in values]


def standing_in(value: Symbol, model: Symbol) -> Symbol:
    """`value`, fit to replace `model` in a graph."""
    return typed_like(promoted(value, model.dtype), model) if is_tensor(model) else value
