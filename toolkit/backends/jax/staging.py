"""Walks a graph while JAX traces it.

JAX needs every shape as a number, and PyTensor's JAX linker can give it only the plainest ones. So
whatever depends on shapes alone is computed here, in NumPy, and the linker's conversion of each
other node gets the results as constants. Checks, which the linker drops, become flags.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from pytensor.graph import Apply, Constant
from pytensor.raise_op import CheckAndRaise

from toolkit.compiler.diagnosis import Located, LocatedValueError
from toolkit.compiler.lowering import depends_on_shapes_alone
from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, nodes_of, origin_of
from toolkit.graph.op_table import OpTable
from toolkit.ops.base import Gradient

# Called as form(staging, node, *inputs), each gives the values of the node's outputs.
FORMS = OpTable[Callable[..., Sequence[Any]]]()


def is_known(value: Any) -> bool:
    return value is None or isinstance(value, np.ndarray | np.generic | int | float)


def typed(value: Any, like: Symbol) -> Any:
    dtype = getattr(like.type, "dtype", None)
    if value is None or dtype is None:
        return value
    return np.asarray(value, dtype) if is_known(value) else value.astype(dtype)


class Staging:
    """One pass over a graph, or over a loop's body. `is_valid` is whether all checks have held."""

    def __init__(self) -> None:
        self.is_valid: Any = True
        self.pullbacks: dict[Symbol, Any] = {}  # by an op's first output; None until it has run

    def run(self, outputs: Sequence[Symbol], given: Mapping[Symbol, Any]) -> list[Any]:
        values, nodes = dict(given), nodes_of(outputs)
        gradients = (node for node in nodes if isinstance(node.op, Gradient))
        self.pullbacks.update((node.inputs[node.op.arity], None) for node in gradients)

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
            values.update((y, typed(x, y)) for y, x in zip(node.outputs, results, strict=False))
        return list(map(value_of, outputs))

    def _node(self, node: Apply, inputs: list[Any]) -> Sequence[Any]:
        known = {x for x, value in zip(node.inputs, inputs, strict=True) if is_known(value)}
        if depends_on_shapes_alone(node, known.__contains__) and not isinstance(
            node.op, CheckAndRaise
        ):
            return internals.evaluator(node)(*inputs)
        form = FORMS.find(node)
        assert form is not None, "the form of Op serves all"
        return form(self, node, *inputs)

    def check(self, condition: Any) -> None:
        if not is_known(condition):
            self.is_valid &= jnp.all(condition)
        elif not np.all(condition):
            raise ValueError("a check on the shapes failed")
