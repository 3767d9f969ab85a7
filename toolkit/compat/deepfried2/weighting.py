"""How a criterion's weights meet its costs."""

import pytensor.tensor as pt

from toolkit import tracing
from toolkit.graph.nodes import Symbol
from toolkit.ops import checks
from toolkit.support import arguments
from toolkit.tracing.operands import on_axis

_MISMATCH = "expected weights that broadcast to costs of shape {1}, got shape {0}"


def _warn_unless(fits_last_axes: object) -> None:
    if not fits_last_axes:
        arguments.warn(
            "these weights fit only the costs' first axes. Weights meet the last axes whenever "
            "they fit, as they may for another batch size; pass weights[:, None]"
        )


def aligned(weights: Symbol, costs: Symbol) -> Symbol:
    """Weights that broadcast against `costs` from the last axis, as in NumPy.

    Those that fit only the leading axes are taken for these, with a warning.
    """
    own, wanted = checks.lengths(weights), checks.lengths(costs)
    may_stretch = weights.ndim <= costs.ndim  # else a column and a vector would make a square
    pairs = zip(own[::-1], wanted[::-1], weights.type.shape[::-1], strict=False)
    fits = checks.all_of(
        [checks.equal([n], [m]) for n, m, known in pairs if not (may_stretch and known == 1)]
    )
    leads = 0 < weights.ndim < costs.ndim and checks.equal(own, wanted[: weights.ndim])
    if fits is True or leads is False:
        return checks.require(weights, fits, _MISMATCH, costs)
    fits = pt.as_tensor_variable(fits)
    weights = checks.require(weights, fits | leads, _MISMATCH, costs)
    if (trace := tracing.current()) and not tracing.is_inside_scan():
        trace.taps.append((fits, _warn_unless))
    # Which of the two holds is known only when it runs, so both are written as a look-up.
    from_last, from_first = (_places(weights, costs, at) for at in (costs.ndim - weights.ndim, 0))
    return weights.ravel()[pt.switch(fits, from_last, from_first) + pt.zeros_like(costs, "int64")]


def _places(weights: Symbol, costs: Symbol, first_axis: int) -> Symbol:
    """For each cost, the place of its weight if the weights' axes start at `first_axis`."""
    places = pt.zeros((), "int64")
    for axis, length in enumerate(checks.lengths(weights), first_axis):
        along = pt.arange(checks.length(costs, axis), dtype="int64") % length
        places = places * length + on_axis(along, axis, costs.ndim)
    return places
