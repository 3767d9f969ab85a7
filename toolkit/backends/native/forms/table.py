"""The table of native forms, and what its entries share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pytensor.graph import Apply
from pytensor.tensor.basic import ScalarFromTensor

from toolkit.graph.nodes import Symbol, is_made_by, is_tensor
from toolkit.graph.op_table import OpTable
from toolkit.kernels.array import Array
from toolkit.kernels.build import C_TYPES
from toolkit.kernels.plan import Plan
from toolkit.ops.base import KernelOp

NONE, FIRST, AFTER_FIRST, ALL = slice(0), slice(1), slice(1, None), slice(None)
Launch = Callable[..., list[Any]]  # as launch(plan, node, *inputs), it plans a node's outputs
Positions = slice | Callable[[Apply], Sequence[int]]  # among a node's inputs


class Native(NamedTuple):
    launch: Launch
    settings: Positions = NONE  # inputs that the plan depends on; they come as numbers
    shape_only: slice = NONE  # inputs whose data is not read

    def settings_of(self, node: Apply) -> Sequence[int]:
        return self.settings(node) if callable(self.settings) else range(node.nin)[self.settings]


FORMS = OpTable[Native]()


def reading(settings: Positions = NONE, shape_only: slice = NONE) -> Callable[[Launch], Native]:
    return lambda launch: Native(launch, settings, shape_only)


def native_form(node: Apply, is_known: Callable[[Symbol], bool]) -> Native | None:
    """How to plan `node`, or None if the backend must run it."""

    def can_pass(x: Symbol) -> bool:
        return is_tensor(x) or is_made_by(x, ScalarFromTensor) or is_known(x)

    native = FORMS.find(node)
    if native is None or not all(map(can_pass, node.inputs)):
        return None
    settings = (node.inputs[i] for i in native.settings_of(node))
    if any(
        getattr(x.type, "dtype", "").startswith("float") and not is_known(x) for x in settings
    ):  # decisions are whole numbers
        return None
    return native._replace(shape_only=getattr(node.op, "shape_only", native.shape_only))


def keeps_dtype(node: Apply, inputs: slice = ALL) -> bool:
    return all(getattr(x.type, "dtype", None) == node.outputs[0].dtype for x in node.inputs[inputs])


def has_c_types(node: Apply) -> bool:
    return all(getattr(x.type, "dtype", None) in C_TYPES for x in (*node.inputs, *node.outputs))


def broadcast(symbol: Symbol, x: Array, shape: Sequence[int]) -> Array:
    """Broadcasts only the axes that PyTensor, and so the gradient, knows to have length 1."""
    pairs = zip(symbol.type.shape[::-1], x.shape[::-1], shape[::-1], strict=False)
    if any(known != 1 and have != want for known, have, want in pairs):
        raise ValueError(f"cannot broadcast shape {x.shape} to {tuple(shape)}")
    return x.broadcast_to(shape)


@FORMS.register(KernelOp)
@Native
def _kernel(plan: Plan, node: Apply, *inputs: Array) -> list[Array]:
    return list(node.op.forward(plan, *inputs))
