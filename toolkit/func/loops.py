"""Whole loops inside one compiled call."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from toolkit import tracing
from toolkit.compiler.program import expand, is_wide
from toolkit.func import module_trees
from toolkit.func.function import compiled
from toolkit.func.grad import as_floats, value_and_grad
from toolkit.func.protocols import TracedOptimizer, follows
from toolkit.graph.nodes import Symbol, leaves_of, next_state, rebuild, typed_like
from toolkit.support import arguments
from toolkit.tracing import stream
from toolkit.tracing.operands import tensor

# Lengths 0 and 1 are special to tracing and to scan, so a count travels as a longer array.
SPARE_TICKS = 2


def ticks(count: int) -> np.ndarray:
    """A count as an array's length, which plans know and which compiles nothing."""
    return np.zeros(count + SPARE_TICKS, bool)


def repeat(
    step: Callable[[Any], tuple[Any, Any]], carry: Any, count: int | Symbol
) -> tuple[Any, Any]:
    """Applies ``carry, output = step(carry)`` `count` times: a number, or a symbol of `ticks`.

    Returns the last carry and the stacked outputs. Unlike in a bare scan, `step` may draw, take
    gradients and update state. It is traced once and on its own, and then put into a scan.
    """
    trace = tracing.current()
    assert trace is not None
    if isinstance(count, int) and count == 1:
        carry, output = step(carry)
        return carry, module_trees.replaced(
            output, {k: y[None] for k, y in module_trees.leaves(output).items()}, False
        )
    first = {path: tensor(x) for path, x in module_trees.trainable(carry).items()}
    stand_ins, turn = {path: x.type() for path, x in first.items()}, pt.lscalar("turn")
    trace.stand_ins.update(
        {stand_ins[path]: x for path, x in first.items()} | {turn: pt.constant(0, dtype="int64")}
    )
    with trace.own_updates() as updates, stream.at_step(turn), tracing.body() as with_prints:
        new_carry, output = step(module_trees.replaced(carry, stand_ins))
    new = module_trees.matching(module_trees.leaves(carry), new_carry)
    outputs = module_trees.leaves(output)

    old = [*stand_ins.values(), *updates]
    roots = [
        *map(tensor, outputs.values()),
        *(tensor(new[path]) for path in first),
        *updates.values(),
    ]
    trace.bodies += roots
    roots = with_prints(roots)
    wide = [x for x in leaves_of(roots) if is_wide(x) or (x in old and x.dtype == "float64")]
    body = expand(roots, wide if trace.dtype == "float32" else None)

    def scanned(now: Symbol, *state: Symbol) -> list[Symbol]:
        results = rebuild(body, given={turn: now, **dict(zip(old, state, strict=True))})
        return [*map(next_state, results[len(outputs) :], state), *results[: len(outputs)]]

    steps = pt.arange(
        count if isinstance(count, int) else count.shape[0] - SPARE_TICKS, dtype="int64"
    )
    starts = [*first.values(), *map(trace.latest, updates), *[None] * len(outputs)]
    histories = pytensor.scan(scanned, steps, starts, return_list=True, return_updates=False)
    last = [typed_like(history[-1], x) for history, x in zip(histories, old, strict=False)]
    for variable, value in zip(updates, last[len(first) :], strict=True):
        trace.update(variable, value)
    stacked = module_trees.replaced(
        output, dict(zip(outputs, histories[len(old) :], strict=True)), False
    )
    return module_trees.replaced(carry, dict(zip(first, last, strict=False))), stacked


def _minimize(
    objective: Callable[[Any], Symbol], params: Any, opt: Any, steps: Symbol
) -> tuple[Any, Symbol]:
    def step(params: Any) -> tuple[Any, Symbol]:
        value, grads = value_and_grad(objective)(params)
        return opt(params, grads), value

    return repeat(step, module_trees.replaced(params, as_floats(params)), steps)


def minimize(
    objective: Callable[[Any], Symbol],
    params: Any,
    opt: Any,
    steps: int,
    *,
    dtype: str | None = None,
) -> tuple[Any, np.ndarray]:
    """Takes `steps` steps of an optimizer on ``objective(params)``, all in one compiled call.

    `params` is an array, a module or a nest of those. Returns new parameters, and the objective's
    value before each step. `opt` keeps its state, so a second call goes on from the first. `dtype`
    is as for `function`.

    Examples
    --------
    >>> from toolkit import optim
    >>> x, values = minimize(lambda x: (x - 3) ** 2, 0.0, optim.SGD(0.25), 30)
    >>> float(x), values[:2]
    (3.0, array([9.  , 2.25], dtype=float32))
    """
    if not callable(objective) or not follows(opt, TracedOptimizer):
        raise TypeError(
            "minimize: expected (objective, params, opt, steps), with a function and an optimizer"
        )
    result, values = compiled(_minimize, dtype, "minimize")(
        objective, params, opt, ticks(arguments.whole("minimize", "steps", steps))
    )
    return result, values
