"""Operators that hold graphs: If, Loop and Scan."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.scan.utils import until

from toolkit.graph.nodes import Symbol, is_float, leaves_of, next_state, retyped
from toolkit.onnx.importing.conversion import Node
from toolkit.onnx.importing.graph import Graph
from toolkit.onnx.importing.table import UnsupportedError, converter
from toolkit.ops import checks
from toolkit.tracing import stream

MOST_TURNS = 2**24  # a larger count is how exporters write "until the condition fails"


@converter("If")
def _if(
    node: Node, condition: Symbol, *, then_branch: Graph, else_branch: Graph
) -> tuple[Any, ...]:
    if (known := node._scope.knowledge.value(condition)) is not None:
        return tuple(node.run(then_branch if known.item() else else_branch))
    results = []
    for yes, no in zip(node.run(then_branch), node.run(else_branch), strict=True):
        if yes.ndim != no.ndim:
            raise UnsupportedError("its branches give different ranks, and the data chooses")
        shape = [a if a == b else None for a, b in zip(yes.type.shape, no.type.shape, strict=True)]
        both = (retyped(y, yes.type.clone(shape=tuple(shape))) for y in (yes, no))
        results.append(pytensor.ifelse(condition.reshape(()), *both))
    return tuple(results)


def _scan(step: Any, steps: Any, sequences: list[Symbol], first: Sequence[Any]) -> list[Symbol]:
    """`step` gets the turn's number first."""

    def drawing(turn: Symbol, *rest: Symbol) -> Any:
        with stream.at_step(turn):
            return step(turn, *rest)

    message = "a loop that takes no turn is not supported"
    turns = pt.arange(
        checks.require(pt.as_tensor_variable(steps), steps > 0, message), dtype="int64"
    )
    return list(
        pytensor.scan(
            drawing, [turns, *sequences], list(first), return_list=True, return_updates=False
        )
    )


@converter("Loop", settings=("count",))
def _loop(
    node: Node, count: Any = None, condition: Any = None, *first: Symbol, body: Graph
) -> tuple[Symbol, ...]:
    """A condition that only counts becomes a mask, so that the loop runs on the kernels."""
    true, size = pt.constant(np.array(True)), len(first)
    (steps,) = [MOST_TURNS] if count is None else node.lengths(count, "the count")
    if isinstance(steps, int) and steps >= MOST_TURNS:
        raise UnsupportedError("a loop without a count of its most turns is not supported")
    stand_ins = [x.type() for x in first]
    going_on, *trial = node.run(body, [pt.lscalar(), true, *stand_ins])
    moving = [i for i in range(size) if trial[i] is not stand_ins[i]]
    is_sure = condition is None or bool(node._scope.knowledge.value(going_on))
    floats = {x for x in stand_ins if is_float(x)}
    stops = not is_sure and not floats.isdisjoint(leaves_of([going_on]))
    if condition is not None:
        steps = steps * node.lengths(condition.astype("int64"), "the condition")[0]

    def step(turn: Symbol, is_live: Symbol, *state: Symbol) -> Any:
        given = dict(zip(moving, state, strict=True))
        going_on, *results = node.run(
            body, [turn, true, *(given.get(i, x) for i, x in enumerate(first))]
        )
        new = [next_state(results[i], old) for i, old in given.items()]
        if not is_sure and not stops:
            new = [pt.switch(is_live, y, old) for y, old in zip(new, state, strict=True)]
            is_live = is_live & going_on.reshape(())
        outputs = [is_live.copy(), *new, *results[size:]]
        return (outputs, until(~going_on.reshape(()))) if stops else outputs

    starts = [true, *(first[i] for i in moving), *[None] * (len(trial) - size)]
    live, *histories = _scan(step, steps, [], starts)
    last = {i: history[-1] for i, history in zip(moving, histories, strict=False)}
    taken = slice(None) if is_sure or stops else slice(1 + live[:-1].sum(dtype="int64"))
    return *(last.get(i, x) for i, x in enumerate(first)), *(
        y[taken] for y in histories[len(moving) :]
    )


@converter("Scan")
def _scan_over(
    node: Node,
    *inputs: Symbol,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Symbol, ...]:
    size = len(inputs) - num_scan_inputs

    def settings(arrays: Sequence[Symbol], axes: Sequence[int], directions: Sequence[int]) -> Any:
        plain = [0] * len(arrays)
        return zip(
            arrays, axes or plain, (1 - 2 * back for back in directions or plain), strict=True
        )

    def step(turn: Symbol, *given: Symbol) -> list[Symbol]:
        items, state = given[:num_scan_inputs], given[num_scan_inputs:]
        results = node.run(body, [*state, *items])
        return [*map(next_state, results, state), *results[size:]]

    scanned = settings(inputs[size:], scan_input_axes, scan_input_directions)
    sequences = [pt.moveaxis(x, axis, 0)[::sign] for x, axis, sign in scanned]
    lengths = [checks.length(x, 0) for x in sequences]
    fits = checks.equal(lengths[1:], lengths[:-1])
    sequences[0] = checks.require(sequences[0], fits, "the scanned axes differ in length")
    starts = [*inputs[:size], *[None] * (len(body.outputs) - size)]
    histories = _scan(step, lengths[0], sequences, starts)
    stacked = settings(histories[size:], scan_output_axes, scan_output_directions)
    return *(y[-1] for y in histories[:size]), *(
        pt.moveaxis(y[::sign], 0, axis) for y, axis, sign in stacked
    )
