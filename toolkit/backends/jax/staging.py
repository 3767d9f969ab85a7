"""Walks a graph while JAX traces it.

JAX needs every shape as a number, and PyTensor's JAX linker can give it only the plainest ones. So
whatever depends on shapes alone is computed here, in NumPy, and the linker's conversion of each
other node gets the results as constants. Checks, which the linker drops, become flags.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from pytensor.graph import Apply, Constant
from pytensor.raise_op import CheckAndRaise

from toolkit.compiler.diagnosis import Located, LocatedValueError
from toolkit.compiler.lowering import depends_on_shapes_alone
from toolkit.graph import internals
from toolkit.graph.branches import branches, sure_inputs, surely_computed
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


def _both(a: Any, b: Any) -> Any:
    """``a & b``, which stays False and not traced if either is."""
    return False if a is False or b is False else a & b


def _located(node: Apply, error: Exception) -> Exception:
    if isinstance(error, Located):
        return error
    where, reason = origin_of(node.outputs[0]), str(error).partition("\n")[0]
    text = f"JAX cannot run {node.op}: {reason}"
    return LocatedValueError(f"{where}: {text}" if where else text)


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

        sure = surely_computed(outputs, nodes)
        held: dict[Symbol, Any] = {}  # whether the checks behind it have, inside branches
        for node in nodes:
            is_sure, around = node.outputs[0] in sure, self.is_valid
            self.is_valid = around if is_sure else True
            for x in filter(held.__contains__, sure_inputs(node)):
                self.is_valid = _both(self.is_valid, held[x])
            try:
                inputs = list(map(value_of, node.inputs))
                if internals.is_ifelse(node.op):
                    results = self._choice(inputs, [held.get(x, True) for x in node.inputs])
                else:
                    results = () if self.is_valid is False else self._node(node, inputs)
                values.update((y, typed(x, y)) for y, x in zip(node.outputs, results, strict=False))
            except (
                NotImplementedError,
                TypeError,
                IndexError,
                ValueError,
                AttributeError,
            ) as error:
                if is_sure or not isinstance(error, IndexError | ValueError):
                    raise _located(node, error) from error
                self.is_valid = False  # which counts only if this branch is taken
            if not is_sure:
                held.update(dict.fromkeys(node.outputs, self.is_valid))
                self.is_valid = around
        return list(map(value_of, outputs))

    def _choice(self, inputs: list[Any], held: list[Any]) -> Sequence[Any]:
        """An ifelse. Both branches have been traced, but only the taken one's checks count."""
        condition, yes, no = branches(inputs)
        valid = [reduce(_both, flags, True) for flags in branches(held)[1:]]
        if is_known(condition):
            yes, valid = (yes, valid[:1]) if condition else (no, valid[1:])
            no, valid = yes, valid * 2
        if valid[0] is False and valid[1] is False:
            raise ValueError("a check on the shapes failed")
        self.is_valid &= jnp.where(condition, *valid)
        if yes is no or valid[0] is False or valid[1] is False:
            return no if valid[0] is False else yes
        return [
            lax.select(jnp.asarray(condition, bool), a, b) for a, b in zip(yes, no, strict=True)
        ]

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
