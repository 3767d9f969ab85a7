"""The first pass. It brings a user's graph down to a small set of ops, each computed once.

Composite ops are opened, or replaced by the kernel op that does the same. Later passes then meet
only one kind of inner graph, the scan, from whose body all that stays the same has been taken out.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from math import prod

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.gradient import GradClip, GradScale
from pytensor.graph import Apply
from pytensor.graph.op import Op
from pytensor.raise_op import Assert, CheckAndRaise
from pytensor.scalar.basic import Conj, Identity, Real
from pytensor.tensor import special
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.pad import Pad
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.signal.conv import Convolve1d, Convolve2d
from pytensor.tensor.sort import SortOp

from toolkit.compiler import padding, products
from toolkit.compiler.axes import along, axes_of
from toolkit.compiler.batching import Batch, is_linear_algebra
from toolkit.compiler.named_axes import has_named_axes, without_names
from toolkit.graph import internals
from toolkit.graph.identity import has_own_pullback, op_key, symbol_key
from toolkit.graph.loops import Loop, is_loop, item_of
from toolkit.graph.nodes import (
    Symbol,
    draws,
    inherit,
    is_made_by,
    is_tensor,
    nodes_of,
    promoted,
    reapply,
    retyped,
    standing_in,
)
from toolkit.graph.op_table import OpTable
from toolkit.graph.static import number, static_value
from toolkit.kernels.build import REAL_DTYPES
from toolkit.ops import checks
from toolkit.ops.gradient_edits import OwnGradient, with_settings_as_inputs
from toolkit.ops.signal import Convolve
from toolkit.ops.softmax import LogSoftmax, Softmax

# Called as form(node, *inputs), each gives the node's outputs in simpler ops, or None to keep it.
FORMS = OpTable[Callable[..., Sequence[Symbol] | None]]()


@FORMS.register(OpFromGraph)
def _opened(node: Apply, *inputs: Symbol) -> Sequence[Symbol] | None:
    outputs = internals.inline_inner_graph(node, list(inputs))
    if outputs and has_own_pullback(node.op) and all(map(is_tensor, (*inputs, *outputs))):
        return OwnGradient(node).make_node(*outputs, *inputs).outputs
    return outputs


@FORMS.register(special.Softmax, special.LogSoftmax)
def _softmax(node: Apply, x: Symbol) -> list[Symbol]:
    op = Softmax() if isinstance(node.op, special.Softmax) else LogSoftmax()
    return [along(op, x, axes_of(node.op.axis, x.ndim))]


@FORMS.register(*internals.LOG_SUM_EXP)
def _log_sum_exp(node: Apply, x: Symbol) -> list[Symbol]:
    """As PyTensor 3.0 spells it, for the stability rules to find."""
    return [pt.log(pt.exp(promoted(x, node.outputs[0].dtype)).sum(node.op.axis))]


@FORMS.register(*internals.LOG_ADD_EXP)
def _log_add_exp(node: Apply, *terms: Symbol) -> list[Symbol]:
    return [pt.log(pt.add(*(pt.exp(promoted(x, node.outputs[0].dtype)) for x in terms)))]


@FORMS.register(Einsum)
def _einsum(node: Apply, *arrays: Symbol) -> list[Symbol]:
    labels, result = products.einsum_labels(node.op.subscripts, [x.ndim for x in arrays])
    path = [*node.op.path] or [range(len(arrays))]
    return [products.contracted(arrays, labels, result, node.outputs[0].dtype, path)]


@FORMS.register(Dot, when=lambda node: node.outputs[0].dtype in REAL_DTYPES)
@FORMS.register(
    Blockwise,
    when=lambda node: type(node.op.core_op) is Dot and node.outputs[0].dtype in REAL_DTYPES,
)
def _matrix_product(node: Apply, a: Symbol, b: Symbol) -> list[Symbol]:
    return [products.matrix_product(a, b, node.outputs[0].dtype)]


def _convolves(node: Apply) -> bool:
    core = getattr(node.op, "core_op", node.op)
    return isinstance(core, Convolve1d | Convolve2d) and node.outputs[0].dtype in REAL_DTYPES


@FORMS.register(Blockwise, Convolve1d, Convolve2d, when=_convolves)
def _convolution(node: Apply, a: Symbol, b: Symbol, is_full: Symbol) -> list[Symbol]:
    rank, dtype = getattr(node.op, "core_op", node.op).ndim, node.outputs[0].dtype
    pairs = zip(a.type.shape[:-rank], b.type.shape[:-rank], strict=True)
    lone = tuple(pair.index(1) if 1 in pair else None for pair in pairs)
    full, valid = (
        Convolve(rank, mode, lone)(promoted(a, dtype), promoted(b, dtype)) for mode in (True, False)
    )
    if (known := number(is_full := pt.as_tensor_variable(is_full))) is not None:
        return [full if known else valid]
    sides = ([retyped(y, node.outputs[0].type)] for y in (full, valid))
    return internals.ifelse(is_full.any(), *sides)  # all signals must come out in one shape


@FORMS.register(Blockwise, when=lambda node: not is_linear_algebra(node.op.core_op))
def _blockwise(node: Apply, *inputs: Symbol) -> Sequence[Symbol]:
    """Takes off the first axis, and puts it on again by the rules for lanes."""
    if not node.op.batch_ndim(node):
        return node.op.core_op.make_node(*inputs).outputs
    mapped = {item_of(x): x for x in inputs if x.type.shape[0] != 1}
    fresh = iter(mapped)
    items = [x.squeeze(0) if x.type.shape[0] == 1 else next(fresh) for x in inputs]
    outputs = normalise(node.op.make_node(*items).outputs, items)
    lengths = [checks.length(x, 0) for x in mapped.values()] or [1]
    fits = checks.equal(lengths[1:], lengths[:-1])
    message = f"expected the inputs of {node.op} to have one length along their first axes"
    batch = Batch(outputs, mapped, lengths[0], items)
    return [checks.require(batch.stacked(y), fits, message) for y in outputs]


@FORMS.register(Pad, when=padding.uses_own_values)
def _pad(node: Apply, x: Symbol, widths: Symbol) -> list[Symbol]:
    return [padding.padded(x, widths, node.op.pad_mode)]


@FORMS.register(JoinDims)
def _join_axes(node: Apply, x: Symbol) -> list[Symbol]:
    shape, start = checks.lengths(x), node.op.start_axis
    joined = slice(start, start + node.op.n_axes)
    shape[joined] = [prod(shape[joined])]
    return [x.reshape(shape)]


@FORMS.register(SplitDims)
def _split_axis(node: Apply, x: Symbol, parts: Symbol) -> list[Symbol]:
    shape, axis = checks.lengths(x), node.op.axis
    shape[axis : axis + 1] = [parts[i] for i in range(node.outputs[0].ndim - x.ndim + 1)]
    return [x.reshape(shape)]


@FORMS.register(DimShuffle)
def _dimshuffle(node: Apply, x: Symbol) -> list[Symbol] | None:
    order = list(node.op.new_order)
    if order == list(range(x.ndim)):
        return [x]
    if not is_made_by(x, DimShuffle):
        return None
    (source,), before = x.owner.inputs, x.owner.op.new_order
    return [source.dimshuffle([i if i == "x" else before[i] for i in order])]


@FORMS.register(Elemwise, when=lambda node: isinstance(node.op.scalar_op, Identity | Conj | Real))
def _copy(node: Apply, x: Symbol) -> list[Symbol] | None:
    """PyTensor's norms take the real part of real numbers, whose gradient it makes complex."""
    return None if x.dtype.startswith("complex") else [x]


@FORMS.register(SortOp)
def _sort(node: Apply, x: Symbol, *settings: Symbol) -> list[Symbol] | None:
    axis = static_value(settings[0]) if settings else node.op.axis
    if axis is None:
        return None
    return [pt.take_along_axis(x, pt.argsort(x, int(axis), kind="stable"), int(axis))]


@FORMS.register(CheckAndRaise, when=lambda node: type(node.op) in (CheckAndRaise, Assert))
def _assertion(node: Apply, x: Symbol, *conditions: Symbol) -> list[Symbol] | None:
    if not is_tensor(x):
        return None
    holds = checks.all_of([pt.as_tensor_variable(c).astype("bool") for c in conditions])
    return [checks.require(x, holds, node.op.msg.replace("{", "{{").replace("}", "}}"))]


@FORMS.register(*internals.ADVANCED_WRITES, when=lambda node: node.inputs[-1].dtype == "bool")
def _masked_write(node: Apply, x: Symbol, part: Symbol, *indices: Symbol) -> list[Symbol] | None:
    """Writing one number wherever a mask is true needs no count of those places."""
    entries, mask = internals.indices_in_place(node.op, indices), indices[-1]
    if len(indices) > 1 or not all(part.type.broadcastable):
        return None
    first = next(axis for axis, entry in enumerate(entries) if entry is mask)
    fits = checks.equal(checks.lengths(mask), checks.lengths(x)[first : first + mask.ndim])
    mask = checks.require(mask, fits, "a mask of shape {0} does not fit shape {1}", x)
    value = promoted(part.dimshuffle(()), x.dtype)
    mask = pt.shape_padright(mask, x.ndim - first - mask.ndim)
    return [pt.switch(mask, value if node.op.set_instead_of_inc else x + value, x)]


@FORMS.register(GradScale, GradClip)
def _gradient_edit(node: Apply, x: Symbol) -> Sequence[Symbol]:
    return with_settings_as_inputs(node.op, x).outputs


@FORMS.register(Op, when=has_named_axes)
def _named(node: Apply, *inputs: Symbol) -> Sequence[Symbol] | None:
    return without_names(node, inputs)


def _is_unique(node: Apply) -> bool:
    """Whether an equal node would not do: a draw, or the mark of what is differentiated for."""
    return draws(node) or type(node.op) is ViewOp or not getattr(node.op, "is_pure", True)


class _Sweep:
    def __init__(self, outside: Iterable[Symbol]) -> None:
        kept = list(outside)
        kept += [x for y in kept if y.owner for x in y.owner.inputs]  # which forms may look at
        self._new = {x: x for x in kept}
        self._seen: dict[Hashable, Sequence[Symbol]] = {}
        self._keys: dict[int, tuple[Op, Hashable]] = {}

    def __call__(self, outputs: Sequence[Symbol]) -> list[Symbol]:
        new = self._new
        for node in nodes_of(outputs, new):
            inputs = [new.get(x, x) for x in node.inputs]
            key = node if _is_unique(node) else (self._key(node.op), *map(symbol_key, inputs))
            if key not in self._seen:
                self._seen[key] = self._outputs(node, inputs)
                inherit(self._seen[key], node, inputs)
            for old, result in zip(node.outputs, self._seen[key], strict=True):
                new[old] = new[result] = result
        return [new.get(y, y) for y in outputs]

    def _key(self, op: Op) -> Hashable:
        if id(op) not in self._keys:
            self._keys[id(op)] = op, op_key(op)
        return self._keys[id(op)][1]

    def _outputs(self, node: Apply, inputs: list[Symbol]) -> Sequence[Symbol]:
        if is_loop(node):
            loop = Loop.of(node, inputs)
            results = loop.with_results(self(loop.results)).close()
        elif (form := FORMS.find(node)) and (simpler := form(node, *inputs)):
            results = self(simpler)
        else:
            return reapply(node, inputs)
        return list(map(standing_in, results, node.outputs))


def normalise(outputs: Sequence[Symbol], outside: Iterable[Symbol] = ()) -> list[Symbol]:
    """The graph of `outputs` in its normal form, back to the variables `outside`."""
    return _Sweep(outside)(outputs)
