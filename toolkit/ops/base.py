"""The op-and-kernel mechanism: one class gives an operation's definition and its kernel calls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode, optdb
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter

from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, cast_like, is_float, rebuild
from toolkit.kernels.array import Array
from toolkit.kernels.build import REAL_DTYPES
from toolkit.kernels.plan import Plan

# Lengths that are ints, symbols or, where unknown, NaN. Shape rules use arithmetic alone.
Lengths = Sequence[Any]


class KernelOp(Op):
    """A hot operation. Subclasses are frozen dataclasses, whose fields are its settings.

    `definition` is the truth: it serves other backends, higher derivatives and the tests. `forward`
    and `backward` plan kernel calls on concrete shapes. They may plan results that nobody wants;
    the plan drops those calls. Callers check users' shapes first, with `toolkit.ops.checks`.
    """

    # Inputs of which only the shape is read.
    shape_only: ClassVar[slice] = slice(0)

    # How many outputs, from the first on, `backward` gets a cotangent for.
    cotangents = 1

    # Whether running it has no effect but its result. Only such an op has a definition.
    is_pure = True

    def definition(self, *inputs: Any) -> list[Symbol]:
        """The outputs as a plain PyTensor graph."""
        raise NotImplementedError

    def shapes(self, *shapes: Any) -> list[Lengths]:
        """The outputs' shapes."""
        raise NotImplementedError

    def dtypes(self, *dtypes: str) -> list[str]:
        """The outputs' dtypes. By default, all are the first input's."""
        return []

    def forward(self, plan: Plan, *inputs: Any) -> list[Array]:
        """Plans the outputs."""
        raise NotImplementedError

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], *douts: Any
    ) -> list[Array]:
        """Plans the floating inputs' gradients. Optional."""
        raise NotImplementedError

    def tangent(self, inputs: Sequence[Symbol], tangents: dict[int, Symbol]) -> Symbol:
        """The output's change for changes of some inputs, made of kernel ops. Optional.

        With it, gradients of gradients run on the kernels rather than on the definition.
        """
        raise NotImplementedError

    def has_kernel(self, node: Apply) -> bool:
        return all(x.dtype in REAL_DTYPES for x in (*node.inputs, *node.outputs) if is_float(x))

    def make_node(self, *inputs: Any) -> Apply:
        symbols = [pt.as_tensor_variable(x) for x in inputs]
        known = [[math.nan if n is None else n for n in x.type.shape] for x in symbols]
        shapes = [[None if math.isnan(n) else int(n) for n in s] for s in self.shapes(*known)]
        dtypes = self.dtypes(*(x.dtype for x in symbols)) or [symbols[0].dtype] * len(shapes)
        outputs = [pt.tensor(dtype=d, shape=tuple(s)) for d, s in zip(dtypes, shapes, strict=True)]
        return Apply(self, symbols, outputs)

    def infer_shape(self, *arguments: Any) -> list[Lengths]:
        return [tuple(shape) for shape in self.shapes(*arguments[-1])]  # the others vary by version

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        results = _interpreted(self, tuple(x.type for x in node.inputs))(*inputs)
        for cell, result in zip(output_storage, results, strict=True):
            cell[0] = result

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def differentiable(self, inputs: Sequence[Symbol]) -> list[int]:
        unread = range(len(inputs))[self.shape_only]
        return [i for i, x in enumerate(inputs) if is_float(x) and i not in unread]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        connected = self.differentiable(node.inputs)
        return [[i in connected and is_float(y) for y in node.outputs] for i in range(node.nin)]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Symbol]:
        wrt = self.differentiable(inputs)
        given = {
            i: dout
            for i, dout in enumerate(cotangents)
            if is_float(outputs[i]) and not isinstance(dout.type, DisconnectedType)
        }
        if given and max(given) < self.cotangents and type(self).backward is not KernelOp.backward:
            douts = [
                given[i].astype(y.dtype) if i in given else pt.zeros_like(y)
                for i, y in enumerate(outputs[: self.cotangents])
            ]
            grads = (
                Gradient(self, len(inputs), tuple(wrt)).make_node(*inputs, *outputs, *douts).outputs
            )
        else:
            grads = self.defined_gradients(inputs, wrt, given)
        found = dict(zip(wrt, grads, strict=True))
        return [found.get(i, DisconnectedType()()) for i in range(len(inputs))]

    def defined_gradients(
        self, inputs: Sequence[Symbol], wrt: Sequence[int], douts: dict[int, Symbol]
    ) -> list[Symbol]:
        """Differentiates the definition, on stand-ins: real inputs may depend on each other."""
        stand_ins = [x.type() for x in inputs]
        grads: Any = pytensor.grad(
            None,
            [stand_ins[i] for i in wrt],
            known_grads=self._seeds(stand_ins, douts),
            disconnected_inputs="ignore",
        )
        grads = [cast_like(g, inputs[i]) for i, g in zip(wrt, grads, strict=True)]
        kept = {dout: dout for dout in douts.values()}
        return rebuild(grads, given=kept | dict(zip(stand_ins, inputs, strict=True)))

    def _seeds(self, inputs: Sequence[Symbol], douts: dict[int, Symbol]) -> dict[Symbol, Symbol]:
        outputs = self.definition(*inputs)
        return {outputs[i].copy(): dout for i, dout in douts.items()}

    def __str__(self) -> str:
        return type(self).__name__


@dataclass(frozen=True)
class Gradient(KernelOp):
    """The backward pass of `op`. Its inputs are the op's inputs, its outputs and the cotangents."""

    op: KernelOp
    arity: int
    wrt: tuple[int, ...]

    def make_node(self, *inputs: Any) -> Apply:
        # A pass that changes the op's dtype may leave the saved outputs and cotangents behind.
        own, others = inputs[: self.arity], inputs[self.arity :]
        dtypes = [y.dtype for y in self.op.make_node(*own).outputs]
        pairs = zip(others, dtypes + dtypes[: self.op.cotangents], strict=True)
        return super().make_node(*own, *(x.astype(dtype) for x, dtype in pairs))

    def definition(self, *inputs: Symbol) -> list[Symbol]:
        douts = dict(enumerate(inputs[-self.op.cotangents :]))
        return self.op.defined_gradients(inputs[: self.arity], self.wrt, douts)

    def _seeds(self, inputs: Sequence[Symbol], douts: dict[int, Symbol]) -> dict[Symbol, Symbol]:
        if type(self.op).tangent is KernelOp.tangent:
            return super()._seeds(inputs, douts)
        # The inner product of `douts` and these gradients is that of the cotangent and the tangent.
        tangents = {self.wrt[i]: dout.astype(inputs[-1].dtype) for i, dout in douts.items()}
        total = (self.op.tangent(inputs[: self.arity], tangents) * inputs[-1]).sum()
        return {total: pt.ones_like(total)}

    def shapes(self, *shapes: Lengths) -> list[Lengths]:
        return [shapes[i] for i in self.wrt]

    def dtypes(self, *dtypes: str) -> list[str]:
        return [dtypes[i] for i in self.wrt]

    def differentiable(self, inputs: Sequence[Symbol]) -> list[int]:
        # Not the saved outputs, which the definition recomputes.
        return [*self.wrt, *range(len(inputs))[-self.op.cotangents :]]

    def forward(self, plan: Plan, *inputs: Array) -> list[Array]:
        outputs, douts = inputs[self.arity : -self.op.cotangents], inputs[-self.op.cotangents :]
        for y, dout in zip(outputs, douts, strict=False):
            if dout.shape != y.shape:
                raise ValueError(f"a gradient of shape {dout.shape} for shape {y.shape}")
        return self.op.backward(plan, inputs[: self.arity], outputs, *douts)

    def __str__(self) -> str:
        return f"{self.op}Gradient"


def inline_definition(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    """A rule for `rebuild` that replaces a kernel op by its definition, down to plain ops."""
    if not isinstance(node.op, KernelOp) or not node.op.is_pure:
        return None
    results = rebuild(node.op.definition(*inputs), inline_definition, {x: x for x in inputs})
    return list(map(cast_like, results, node.outputs))


def interpretable(outputs: Sequence[Symbol]) -> list[Symbol]:
    """A graph in which no op compiles an inner graph of its own."""

    def rule(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
        inner = inline_definition(node, inputs) or internals.inline_inner_graph(node, inputs)
        if inner is None:
            return internals.interpret_scans(node, inputs)
        return rebuild(inner, rule, {x: x for x in inputs})

    return rebuild(outputs, rule)


@lru_cache(maxsize=128)
def _interpreted(op: KernelOp, types: tuple[Any, ...]) -> Any:
    inputs = [type_() for type_ in types]
    outputs = interpretable(op.make_node(*inputs).outputs)
    mode = Mode("py", "minimum_compile")
    return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")


@node_rewriter([KernelOp])
def _inline_everywhere(fgraph: Any, node: Apply) -> list[Symbol] | None:
    return inline_definition(node, node.inputs)


# Graphs that others compile (PyMC's, the body of a scan) get the definitions. No other op matches.
optdb.register(
    "toolkit_definitions",
    dfs_rewriter(_inline_everywhere),
    *("fast_run", "fast_compile", "minimum_compile"),
    position=-0.5,
    overwrite_existing=True,
)
