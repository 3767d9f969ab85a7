"""How PyTensor's own ops, checks, loops and sums over ranks run on JAX."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback
from pytensor.graph import Apply
from pytensor.graph.op import Op
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import Add, Mul, Sub, Switch, TrueDiv
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.math import Dot, ProdWithoutZeros
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from toolkit.backends.jax.precision import multiplied
from toolkit.backends.jax.staging import FORMS, Staging, is_known, typed
from toolkit.compiler.lowering import lower
from toolkit.graph import internals
from toolkit.graph.nodes import is_float, is_made_by, is_tensor
from toolkit.ops import collective
from toolkit.ops.base import KernelOp, inline_definition
from toolkit.ops.checks import Require
from toolkit.ops.collective import SumOverRanks

internals.import_jax_linker()

_FOLDED = {Add: jnp.add, Mul: jnp.multiply}  # the linker would stack many operands in memory


def _operand(value: Any) -> Any:
    """Known integers stay numbers, since they may be lengths, axes or the bounds of slices."""
    if value is None or not is_known(value):
        return value
    is_whole = np.asarray(value).dtype.kind in "iu"
    return np.asarray(value)[()] if is_whole and np.ndim(value) == 0 else jnp.asarray(value)


@FORMS.register(Op)
def _linked(staging: Staging, node: Apply, *inputs: Any) -> Sequence[Any]:
    """A node's outputs, by the conversion that PyTensor's linker has for it."""
    symbols = [
        x.type.make_constant(value) if is_known(value) and is_tensor(x) and x.ndim < 2 else x.type()
        for x, value in zip(node.inputs, inputs, strict=True)
    ]
    convert = internals.jax_conversion(Apply(node.op, symbols, [y.type() for y in node.outputs]))
    outputs = convert(*map(_operand, inputs))
    return outputs if isinstance(outputs, list | tuple) else [outputs]


@FORMS.register(KernelOp)
def _defined(staging: Staging, node: Apply, *inputs: Any) -> list[Any]:
    stand_ins = [x.type() for x in node.inputs]
    definition = inline_definition(node.op.make_node(*stand_ins), stand_ins) or []
    return staging.run(lower(definition), dict(zip(stand_ins, inputs, strict=True)))


def _is_product(node: Apply) -> bool:
    is_dot = isinstance(getattr(node.op, "core_op", node.op), Dot)
    return is_dot and all(x.dtype == "float32" for x in node.inputs)


@FORMS.register(Dot, Blockwise, when=_is_product)
def _product(staging: Staging, node: Apply, a: Any, b: Any) -> list[Any]:
    return [multiplied(jnp.matmul, a, b)]


@FORMS.register(Shape, Shape_i)
def _shape(staging: Staging, node: Apply, x: Any) -> list[Any]:
    shape = np.array(np.shape(x), "int64")
    return [shape[node.op.i] if isinstance(node.op, Shape_i) else shape]


@FORMS.register(Require, CheckAndRaise)
def _check(staging: Staging, node: Apply, x: Any, *others: Any) -> list[Any]:
    for condition in others[:1] if isinstance(node.op, Require) else others:
        staging.check(condition)
    return [x]


@FORMS.register(Subtensor, IncSubtensor)
def _indexed(staging: Staging, node: Apply, x: Any, *others: Any) -> Sequence[Any]:
    is_read = isinstance(node.op, Subtensor)
    indices = internals.indices_in_place(node.op, others if is_read else others[1:])
    for index, length in zip(indices, np.shape(x), strict=False):
        if not isinstance(index, slice):  # JAX would take the nearest element
            staging.check((-length <= index) & (index < length))
    steps = [index.step for index in indices if isinstance(index, slice)]
    if is_read and any(step is not None and is_known(step) and step < 0 for step in steps):
        x = lax.optimization_barrier(x)  # XLA aborts on some reversed masks
    return _linked(staging, node, x, *others)


@FORMS.register(CAReduce)
def _reduced(staging: Staging, node: Apply, x: Any) -> Sequence[Any]:
    return _linked(staging, node, typed(x, node.outputs[0]))


@FORMS.register(ProdWithoutZeros)  # in the gradient of a product
def _product_without_zeros(staging: Staging, node: Apply, x: Any) -> list[Any]:
    return [jnp.where(x == 0, 1, x).prod(node.op.axis) * (x != 0).any(node.op.axis)]


@FORMS.register(Elemwise)
def _elementwise(staging: Staging, node: Apply, *inputs: Any) -> Sequence[Any]:
    shapes, result = [np.shape(x) for x in inputs], node.outputs[0]
    for axis, length in enumerate(np.broadcast_shapes(*shapes)):
        pairs = zip(shapes, node.inputs, strict=True)
        if any(shape[axis] != length and x.type.shape[axis] != 1 for shape, x in pairs):
            raise ValueError(f"shapes {shapes} do not match")
    fold = _FOLDED.get(type(node.op.scalar_op))
    if fold or is_float(result):  # JAX would promote to a narrower dtype than NumPy
        first = int(is_made_by(result, Switch))
        inputs = (*inputs[:first], *(typed(x, result) for x in inputs[first:]))
    # XLA would regroup the terms of a sum to bring its constants together.
    hides = is_float(result) and isinstance(node.op.scalar_op, Add | Sub | Mul | TrueDiv)
    operands = [
        lax.optimization_barrier(jnp.asarray(x)) if hides and is_known(x) else jnp.asarray(x)
        for x in inputs
    ]
    outputs = reduce(fold, operands) if fold else internals.jax_conversion(node)(*operands)
    return outputs if isinstance(outputs, list | tuple) else [outputs]


@FORMS.register(Scan)
def _scan(staging: Staging, node: Apply, *inputs: Any) -> list[Any]:
    """Recurrent values live in their histories, which serves for any taps."""
    if not internals.is_plain_scan(node, lambda _: True) or not is_known(inputs[0]):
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
    staging.is_valid &= is_valid
    fills = (
        [(0, n - steps), *[(0, 0)] * (x.ndim - 1)] for x, n in zip(collected, lengths, strict=True)
    )
    return [*histories, *map(jnp.pad, collected, fills)]


@FORMS.register(SumOverRanks)
def _sum_over_ranks(staging: Staging, node: Apply, *arrays: Any) -> list[Any]:
    def add_up(vector: Any) -> Any:  # as 32-bit words, since callbacks narrow anything wider
        def on_host(words: Any) -> np.ndarray:
            numbers = np.asarray(words).view(vector.dtype)
            return collective.summed(numbers.ravel()).view("uint32").reshape(words.shape)

        words = lax.bitcast_convert_type(vector, "uint32")
        total = io_callback(
            on_host, jax.ShapeDtypeStruct(words.shape, "uint32"), words, ordered=True
        )
        return lax.bitcast_convert_type(total, vector.dtype)

    # A check that fails on one rank must stop them all.
    flag = jnp.logical_not(staging.is_valid).astype(node.inputs[0].dtype)
    failures, *totals = collective.through_one_buffer(jnp, [flag, *arrays], add_up)
    staging.is_valid = failures == 0
    return totals
