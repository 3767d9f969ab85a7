"""Identities that change the gradient. They are dropped once all gradients are spelt out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, GradClip, GradScale
from pytensor.graph import Apply

from toolkit.graph.nodes import Symbol, is_float, is_tensor, promoted
from toolkit.ops.base import KernelOp, Lengths


class GradientEdit(KernelOp):
    """Passes on its first `passed` inputs. The others matter to the gradient alone."""

    passed = 1
    edits_gradient = True

    def definition(self, *inputs: Symbol) -> list[Symbol]:
        return list(inputs[: self.passed])

    def shapes(self, *shapes: Lengths) -> list[Lengths]:
        return list(shapes[: self.passed])

    def dtypes(self, *dtypes: str) -> list[str]:
        return list(dtypes[: self.passed])

    def has_kernel(self, node: Apply) -> bool:
        return False

    def differentiable(self, inputs: Sequence[Symbol]) -> list[int]:
        return [0]


@dataclass(frozen=True)
class ScaleGradient(GradientEdit):
    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Symbol]:
        return [cotangents[0] * inputs[1], DisconnectedType()()]


@dataclass(frozen=True)
class ClipGradient(GradientEdit):
    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Symbol]:
        return [pt.clip(cotangents[0], *inputs[1:]), DisconnectedType()(), DisconnectedType()()]


def with_settings_as_inputs(op: GradScale | GradClip, x: Symbol) -> Apply:
    """What ``grad_scale`` or ``grad_clip`` does, in a node that hides nothing from the graph."""
    if isinstance(op, GradScale):
        return ScaleGradient().make_node(x, op.multiplier)
    return ClipGradient().make_node(x, op.clip_lower_bound, op.clip_upper_bound)


class OwnGradient(GradientEdit):
    """Gives the outputs of an OpFromGraph that has been opened the gradient that its op defines.

    Its inputs are those outputs, and then the op's inputs.
    """

    def __init__(self, node: Apply) -> None:
        self.op, self.passed = node.op, len(node.outputs)
        self._types = [x.type for x in node.inputs]

    def differentiable(self, inputs: Sequence[Symbol]) -> list[int]:
        return [i for i, x in enumerate(inputs) if i >= self.passed and is_float(x)]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Symbol]:
        def as_traced(values: Sequence[Symbol], types: Sequence[Any]) -> list[Symbol]:
            pairs = zip(values, types, strict=True)
            return [promoted(x, type_.dtype) if is_tensor(x) else x for x, type_ in pairs]

        grads = self.op.pullback(
            as_traced(inputs[self.passed :], self._types),
            as_traced(outputs, self.op.output_types),
            as_traced(cotangents, self.op.output_types),
        )
        return [*(DisconnectedType()() for _ in outputs), *grads]
