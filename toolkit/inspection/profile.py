"""Where the time of a step goes."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from toolkit.backends import settings
from toolkit.kernels import bfloat16
from toolkit.kernels.runtime import Meter
from toolkit.support import arguments
from toolkit.tracing import cache

OUTSIDE = "(Python, and operations without a kernel)"
MOST_ROWS = 25  # in each printed table

# The second call may trace again, for the first makes the optimizer's state. A step that never
# stops compiling really takes that time.
FEWEST_WARM_UPS, MOST_WARM_UPS = 2, 20


@dataclass(frozen=True)
class Profile:
    """Seconds a call, from the largest share down. Printing it gives all of it.

    Attributes
    ----------
    total : float
    by_layer : dict
        For each module, without its children: forward and backward together.
    by_op : dict
    outside : tuple
        The pairs of a module and an op that ran outside the kernels.
    bfloat16 : float or None
        The part of `total` that went to products in bfloat16. In `by_op`, their names end in
        "in bfloat16". It is None unless `set_matmul_precision` has asked for them.
    """

    total: float
    by_layer: dict[str, float]
    by_op: dict[str, float]
    outside: tuple[tuple[str, str], ...] = ()
    bfloat16: float | None = None

    def __repr__(self) -> str:
        lines = [f"{1e3 * self.total:.3f} ms a call"]
        if self.bfloat16:
            lines[0] += f", {self.bfloat16 / self.total:.0%} of it in bfloat16 products"
        elif self.bfloat16 is not None:
            reason = (
                "no float32 product would gain" if bfloat16.macros() else "there is no AVX-512 BF16"
            )
            lines[0] += f", none of it in bfloat16: {reason}"
        for title, times in (("layer", self.by_layer), ("op", self.by_op)):
            rows = list(times.items())
            if rest := rows[MOST_ROWS:]:
                rows[MOST_ROWS:] = [(f"({len(rest)} more)", sum(seconds for _, seconds in rest))]
            lines += ["", f"       ms  share  {title}"]
            lines += [f"{1e3 * t:9.3f} {t / self.total:6.1%}  {name}" for name, t in rows]
        if self.outside:
            lines += ["", "without a kernel:"]
            lines += [f"  {op} in {module}" for module, op in self.outside]
        return "\n".join(lines)


def _repeat(step: Callable[[], Any], seconds: float, meter: Meter) -> tuple[int, float]:
    """A number of calls and their seconds. The count starts afresh after a call that compiles."""
    calls, total, warm_ups = 0, 0.0, 0
    while not calls or total < seconds:
        plans, start = meter.plan_count, time.perf_counter()
        step()
        calls, total = calls + 1, total + time.perf_counter() - start
        if warm_ups < FEWEST_WARM_UPS or (meter.plan_count > plans and warm_ups < MOST_WARM_UPS):
            calls, total, warm_ups = 0, 0.0, warm_ups + 1
            meter.reset()
    return calls, total


def profile(step: Callable[..., Any], *batch: Any, seconds: float = 1.0) -> Profile:
    """Measures where the time of a step goes, by calling ``step(*batch)`` for about `seconds`.

    `step` is a `TrainStep`, a model, or any function that makes compiled calls. All that those
    calls change (parameters, statistics, optimizer state, random draws) is put back afterwards.
    Compiling is not counted. Work that was fused across layers counts for the last of them, or for
    the matrix product that it was fused into.

    Returns
    -------
    Profile
        Print it for the tables. ``total`` is the seconds of one call, and the dicts ``by_layer``
        and ``by_op`` divide those up.
    """
    if not callable(step):
        raise TypeError(f"profile: expected a step or a model to call, got {type(step).__name__}")
    seconds = arguments.number("profile", "seconds", seconds, 0)
    if settings.get_backend() not in ("auto", "numba", "c"):
        raise ValueError("profile: no kernel runs on this backend; use 'auto', 'numba' or 'c'")
    meter = Meter()
    with cache.LOCK, cache.undoing_writes(), settings.overriding(meter=meter):
        calls, total = _repeat(partial(step, *batch), seconds, meter)
    if not (readings := meter.seconds()):
        raise ValueError("profile: no kernel ran; it needs a compiled call, and a C compiler")
    readings[OUTSIDE, OUTSIDE] = total - sum(readings.values())

    def table(column: int) -> dict[str, float]:
        sums = defaultdict[str, float](float)
        for label, spent in readings.items():
            sums[label[column]] += spent / calls
        return dict(sorted(sums.items(), key=lambda row: -row[1]))

    rounded = sum(spent for op, spent in table(1).items() if op.endswith(bfloat16.NOTE))
    asked = rounded if settings.get_matmul_precision() == "bfloat16" else None
    return Profile(total / calls, table(0), table(1), tuple(meter.outside), asked)
