"""What several families of losses share."""

from typing import Any

import pytensor.tensor as pt
from numpy.typing import ArrayLike

from toolkit.graph.nodes import Symbol
from toolkit.ops import checks
from toolkit.state.variables import Buffer
from toolkit.tracing.operands import floating, tensor


def paired(output: Any, target: Any, names: str = "output and target") -> tuple[Symbol, Symbol]:
    """Two arrays, checked to have one shape: losses broadcast nothing."""
    output, target = floating(output, tensor(target))
    return checks.require_same_shape(
        output, target, f"expected {names} of one shape, got {{0}} and {{1}}"
    )


def unpacked(output: Any, names: str) -> list[Symbol]:
    """The parts of an output that is a tuple."""
    if not isinstance(output, tuple | list) or len(output) != len(names.split(",")):
        raise TypeError(f"expected the output as a tuple ({names})")
    return floating(*map(tensor, output))


def probabilities(x: Symbol, name: str, hint: str = "") -> Symbol:
    """`x`, checked to lie in [0, 1]."""
    message = f"expected {name} from 0 to 1, got {{value}}{hint}"
    return checks.require(x, (x >= 0) & (x <= 1), message)


def weighted_log(weight: Symbol, log_p: Symbol) -> Symbol:
    """``weight * log_p``, but 0 for a weight of 0 against minus infinity."""
    return weight * pt.switch(pt.isinf(log_p) & pt.eq(weight, 0), 0, log_p)


def weights_buffer(owner: object, name: str, values: ArrayLike | None) -> Buffer | None:
    if values is None:
        return None
    buffer = Buffer(values)
    if not ((buffer.readable >= 0) & (buffer.readable < float("inf"))).all():
        raise ValueError(
            f"{type(owner).__name__}: expected {name} to be finite and not negative, got {values}"
        )
    return Buffer(buffer.readable.astype(float))
