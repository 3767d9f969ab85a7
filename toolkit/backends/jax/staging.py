"""Walks a graph while JAX traces it.

JAX needs every shape as a number, and PyTensor's JAX linker can give it only the plainest ones. So
whatever depends on shapes alone is computed here, in NumPy, and the linker's conversion of each
other node gets the results as constants. Checks, which the linker drops, become flags.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Apply, Constant
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import Add, Mul, Switch
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.math import ProdWithoutZeros
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from toolkit.backends.jax.forms import form_of
from toolkit.compiler.diagnosis import Located, LocatedValueError
from toolkit.compiler.lowering import depends_on_shapes_alone, lower
from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, is_float, is_made_by, is_tensor, nodes_of, origin_of
from toolkit.ops.base import Gradient, KernelOp, inline_definition
from toolkit.ops.checks import Require
from toolkit.ops.collective import SumOverRanks

internals.import_jax_linker()

_FOLDED = {Add: jnp.add, Mul: jnp.multiply}  # the linker would stack many operands in memory


def _is_known(value: Any) -> bool:
    return value is None or isinstance(value, np.ndarray | np.generic | int | float)


def _typed(value: Any, like: Symbol) -> Any:
    dtype = getattr(like.type, "dtype", None)
    if value is None or dtype is None:
        return value
    return np.asarray(value, dtype) if _is_known(value) else value.astype(dtype)


class Staging:
    """One pass over a graph, or over a loop's body. `is_valid` is whether all checks have held."""

    def __init__(self) -> None:
        self.is_valid: Any = True
        self._pullbacks: dict[Symbol, Any] = {}  # by an op's first output; None until it has run

    def run(self, outputs: Sequence[Symbol], given: Mapping[Symbol, Any]) -> list[Any]:
        values, nodes = dict(given), nodes_of(outputs)
        gradients = (node for node in nodes if isinstance(node.op, Gradient))
        self._pullbacks.update((node.inputs[node.op.arity], None) for node in gradients)

        def value_of(x: Symbol) -> Any:
            return x.data if isinstance(x, Constant) else values.get(x)

        for node in nodes:
            try:
                results = self._node(node, list(map(value_of, node.inputs)))
            except (
                NotImplementedError,
                TypeError,
                IndexError,
                ValueError,
                AttributeError,
            ) as error:
                if isinstance(error, Located):
                    raise
                where, reason = origin_of(node.outputs[0]), str(error).partition("\n")[0]
                text = f"JAX cannot run {node.op}: {reason}"
                raise LocatedValueError(f"{where}: {text}" if where else text) from error
            values.update((y, _typed(x, y)) for y, x in zip(node.outputs, results, strict=False))
        return list(map(value_of, outputs))

    def _node(self, node: Apply, inputs: list[Any]) -> Sequence[Any]:
        op, known = node.op, {x for x, v in zip(node.inputs, inputs, strict=True) if _is_known(v)}
        if isinstance(op, Shape | Shape_i):
            shape = np.array(np.shape(inputs[0]), "int64")
            return [shape[op.i] if isinstance(op, Shape_i) else shape]
        if isinstance(op, Require | CheckAndRaise):
            for condition in inputs[1 : 2 if isinstance(op, Require) else None]:
                self._check(condition)
            return inputs[:1]
        if depends_on_shapes_alone(node, known.__contains__):
            return internals.evaluator(node)(*inputs)
        if isinstance(op, Subtensor | IncSubtensor):  # JAX would take the nearest element
            indices = internals.indices_in_place(op, inputs[1 + isinstance(op, IncSubtensor) :])
            for index, length in zip(indices, np.shape(inputs[0]), strict=False):
                if not isinstance(index, slice):
                    self._check((-length <= index) & (index < length))
        if isinstance(op, SumOverRanks):  # a check that fails on one rank must stop them all
            flag = jnp.logical_not(self.is_valid).astype(node.inputs[0].dtype)
            failures, *totals = self._kernel_op(node, [flag, *inputs])
            self.is_valid = failures == 0
            return totals
        if isinstance(op, KernelOp):
            return self._kernel_op(node, inputs)
        if isinstance(op, Scan):
            return self._scan(node, inputs)
        return (_elementwise if isinstance(op, Elemwise) else _linked)(node, inputs)

    def _check(self, condition: Any) -> None:
        if not _is_known(condition):
            self.is_valid &= jnp.all(condition)
        elif not np.all(condition):
            raise ValueError("a check on the shapes failed")

    def _kernel_op(self, node: Apply, inputs: list[Any]) -> Sequence[Any]:
        op = node.op
        if isinstance(op, Gradient) and form_of(op.op):
            pullback = self._pullbacks.get(node.inputs[op.arity])
            pullback = pullback or _with_pullback(op.op, op.wrt, inputs[: op.arity])[1]
            return list(pullback([jnp.asarray(x) for x in inputs[-op.op.cotangents :]]))
        if not (form := form_of(op)):
            stand_ins = [x.type() for x in node.inputs]
            definition = inline_definition(op.make_node(*stand_ins), stand_ins) or []
            return self.run(lower(definition), dict(zip(stand_ins, inputs, strict=True)))
        if node.outputs[0] not in self._pullbacks:
            return form(op, *inputs)
        wrt = op.differentiable(node.inputs)
        outputs, self._pullbacks[node.outputs[0]] = _with_pullback(op, wrt, inputs)
        return list(outputs)

    def _scan(self, node: Apply, inputs: list[Any]) -> list[Any]:
        """Recurrent values live in their histories, which serves for any taps."""
        if not internals.is_plain_scan(node, lambda _: True) or not _is_known(inputs[0]):
            raise NotImplementedError("its number of steps depends on the data")
        layout, steps, given = internals.scan_layout(node.op), int(inputs[0]), iter(inputs[1:])
        sequences = [next(given)[:steps] for _ in range(layout.sequences)]
        histories = [jnp.asarray(next(given)) for _ in layout.recurrent]
        lengths, others = [int(next(given)) for _ in range(layout.collected)], list(given)
        symbols, results = internals.inner_graph(node.op)
        results, pasts = lower(results), [-min(reads) for reads, _ in layout.recurrent]

        def turn(carry: Any, items: Any) -> Any:
            now, is_valid, histories = carry
            parts = list(zip(histories, pasts, layout.recurrent, strict=True))
            taps = [x[now + past + tap] for x, past, (reads, _) in parts for tap in reads]
            body = Staging()
            new = iter(body.run(results, dict(zip(symbols, [*items, *taps, *others], strict=True))))
            histories = []
            for history, past, (_, writes) in parts:
                for tap in writes or [0]:
                    history = history.at[now + past + tap].set(next(new))
                histories.append(history)
            return (now + 1, is_valid & body.is_valid, histories), list(new)

        start = (jnp.int32(0), jnp.array(True), histories)
        (_, is_valid, histories), collected = jax.lax.scan(turn, start, sequences, steps)
        self.is_valid &= is_valid
        fills = (
            [(0, n - steps), *[(0, 0)] * (x.ndim - 1)]
            for x, n in zip(collected, lengths, strict=True)
        )
        return [*histories, *map(jnp.pad, collected, fills)]


def _with_pullback(op: KernelOp, wrt: Sequence[int], inputs: Sequence[Any]) -> tuple[Any, Any]:
    form = form_of(op)
    assert form is not None

    def function(*varied: Any) -> tuple[Any, Any]:
        chosen = dict(zip(wrt, varied, strict=True))
        outputs = list(form(op, *(chosen.get(i, x) for i, x in enumerate(inputs))))
        return outputs[: op.cotangents], outputs[op.cotangents :]

    first, pullback, rest = jax.vjp(function, *(inputs[i] for i in wrt), has_aux=True)
    return [*first, *rest], pullback


def _reverses(node: Apply, inputs: list[Any]) -> bool:
    indices = internals.indices_in_place(node.op, inputs[1:])
    steps = [index.step for index in indices if isinstance(index, slice)]
    return any(step is not None and _is_known(step) and step < 0 for step in steps)


def _linked(node: Apply, inputs: list[Any]) -> Sequence[Any]:
    """A node's outputs, by the conversion that PyTensor's linker has for it."""
    symbols = [
        x.type.make_constant(value)
        if _is_known(value) and is_tensor(x) and x.ndim < 2
        else x.type()
        for x, value in zip(node.inputs, inputs, strict=True)
    ]
    if isinstance(node.op, ProdWithoutZeros):  # in the gradient of a product
        x, axis = inputs[0], node.op.axis
        return [jnp.where(x == 0, 1, x).prod(axis) * (x != 0).any(axis)]
    if isinstance(node.op, CAReduce):
        inputs = [_typed(inputs[0], node.outputs[0])]
    if isinstance(node.op, Subtensor) and _reverses(node, inputs):
        inputs[0] = jax.lax.optimization_barrier(inputs[0])  # XLA aborts on some reversed masks
    convert = internals.jax_conversion(Apply(node.op, symbols, [y.type() for y in node.outputs]))
    outputs = convert(*map(_operand, inputs))
    return outputs if isinstance(outputs, list | tuple) else [outputs]


def _elementwise(node: Apply, inputs: list[Any]) -> Sequence[Any]:
    shapes, result = [np.shape(x) for x in inputs], node.outputs[0]
    for axis, length in enumerate(np.broadcast_shapes(*shapes)):
        pairs = zip(shapes, node.inputs, strict=True)
        if any(shape[axis] != length and x.type.shape[axis] != 1 for shape, x in pairs):
            raise ValueError(f"shapes {shapes} do not match")
    fold = _FOLDED.get(type(node.op.scalar_op))
    if fold or is_float(result):  # JAX would promote to a narrower dtype than NumPy
        first = int(is_made_by(result, Switch))
        inputs[first:] = [_typed(x, result) for x in inputs[first:]]
    operands = map(jnp.asarray, inputs)
    outputs = reduce(fold, operands) if fold else internals.jax_conversion(node)(*operands)
    return outputs if isinstance(outputs, list | tuple) else [outputs]


def _operand(value: Any) -> Any:
    """Known integers stay numbers, since they may be lengths, axes or the bounds of slices."""
    if value is None or not _is_known(value):
        return value
    is_whole = np.asarray(value).dtype.kind in "iu"
    return np.asarray(value)[()] if is_whole and np.ndim(value) == 0 else jnp.asarray(value)
