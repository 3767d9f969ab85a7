"""DeepFried2's losses and penalties."""

import math
from typing import Any, Self

import pytensor.tensor as pt

from toolkit import tracing
from toolkit.compat.deepfried2 import theano
from toolkit.compat.deepfried2.module import Module
from toolkit.compat.deepfried2.spellings import alias, also_takes
from toolkit.compat.deepfried2.weighting import aligned
from toolkit.compiler.stability import stable_log
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.losses._common import paired
from toolkit.ops import checks
from toolkit.tracing.trace import Purpose, Trace

__all__ = [
    "BCECriterion",
    "ClassNLLCriterion",
    "Criterion",
    "L1WeightDecay",
    "L2WeightDecay",
    "MADCriterion",
    "MSECriterion",
    "ParallelCriterion",
    "RMSECriterion",
]


class Criterion(Module):
    """Subclasses write ``symb_forward(output, target)``, for per-sample costs or a scalar."""

    # Defaults, since subclasses need not call __init__.
    with_weights: Any = False  # or True, or a value that marks the targets which do not count
    _averages_nonzero = _keeps_per_sample = False
    maskval: Any = None
    penalties: list[tuple[Any, Any]]

    _per_sample_cost = alias("_costs")

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self.penalties = []
        return self

    def _upgrade(self) -> None:
        super()._upgrade()
        self.penalties = list(self.penalties)

    def _assert_same_dim(self, symb_input: Symbol, symb_target: Symbol) -> None:
        message = "expected an output and a target of one rank, got shapes {0} and {1}"
        checks.require(symb_input, symb_input.ndim == symb_target.ndim, message, symb_target)

    @also_takes(weight_or_pen="weight_or_penalty", pen="penalty")
    def add_penalty(self, weight_or_penalty: Any, penalty: Any = None) -> Self:
        pair = (1, weight_or_penalty) if penalty is None else (weight_or_penalty, penalty)
        if not hasattr(pair[1], "symb_forward"):
            raise TypeError("expected add_penalty(penalty) or add_penalty(weight, penalty)")
        self.penalties.append(pair)
        return self

    def enable_weights(self) -> Self:
        """The target becomes ``[target, weights]``. The weights broadcast as in NumPy."""
        self.with_weights = True
        return self

    def enable_maskval(self, val: float) -> Self:
        """Targets equal to `val` do not count."""
        self.maskval = val
        return self

    def enable_nonzero_averaging(self) -> Self:
        """Costs of zero do not count in the average."""
        self._averages_nonzero = True
        return self

    def enable_per_sample_cost(self) -> Self:
        self._keeps_per_sample = True
        return self

    def last_per_sample_cost(self) -> Any:
        """The costs in the last call, before any weights."""
        if not self._keeps_per_sample or not hasattr(self._symbols.get("_costs"), "val"):
            raise ValueError("call enable_per_sample_cost(), and then use the criterion")
        return self._symbols["_costs"].val

    @property
    def _masked_value(self) -> Any:
        return self.maskval if isinstance(self.with_weights, bool) else self.with_weights

    def _costs_and_weights(self, output: Any, target: Any) -> tuple[Symbol, Symbol]:
        weights = mask = None
        if self.with_weights is True:
            if not isinstance(target, list | tuple) or len(target) != 2:
                raise TypeError("with enable_weights(), expected the target as [target, weights]")
            target, weights = target
        if (value := self._masked_value) is not None and math.isnan(value):
            mask, target = ~pt.isnan(target), pt.switch(pt.isnan(target), 0, target)
        elif value is not None:
            mask = pt.neq(target, value)
        costs = self.symb_forward(output, target)
        if not is_symbol(costs):
            raise TypeError(
                f"expected symbolic costs from symb_forward, got {type(costs).__name__}"
            )
        shares = pt.ones_like(costs)
        if weights is not None:
            align = checks.for_leading_axes if self._keeps_old_geometry else aligned
            shares *= align(weights, costs)
        if mask is not None:
            axes = tuple(range(costs.ndim, mask.ndim))
            message = "maskval covers only a part of what the criterion sums into one cost"
            whole = checks.require(mask.all(axes), pt.eq(mask.all(axes), mask.any(axes)), message)
            shares *= checks.for_leading_axes(whole, costs).astype(shares.dtype)
        return costs, shares * pt.neq(costs, 0) if self._averages_nonzero else shares

    def _symbolic(self, output: Any, target: Any, with_penalties: bool = True) -> Symbol:
        self._costs, shares = self._costs_and_weights(output, target)
        if self._keeps_per_sample and (trace := tracing.current()):
            self._tap(trace, self._costs)
        total = (pt.switch(pt.eq(shares, 0), 0, self._costs) * shares).sum()
        cost = total / pt.switch(pt.eq(shares.sum(), 0), 1, shares.sum())
        penalties = self.penalties if with_penalties else ()
        return pt.add(cost, *(weight * penalty.symb_forward() for weight, penalty in penalties))

    @also_takes(num_input="num_output")
    def forward(
        self,
        num_output: Any,
        num_target: Any,
        with_penalties: bool = True,
        per_sample: bool = False,
    ) -> Any:
        def build(_: Trace, output: Any, target: Any) -> Symbol:
            if per_sample:
                return self._costs_and_weights(output, target)[0]
            return self._symbolic(output, target, with_penalties)

        variant = bool(with_penalties), bool(per_sample)
        return self._functions.call(self, Purpose.FORWARD, variant, build, num_output, num_target)


def _clipped(p: Symbol, clip: float | None) -> Symbol:
    return p if clip is None else pt.clip(p, clip, 1 - clip)


class ClassNLLCriterion(Criterion):
    """Takes probabilities or, if not `log`, their logarithms; and labels or distributions."""

    def __init__(
        self, clip: float | None = None, classprob_axis: int = 1, log: bool = True
    ) -> None:
        super().__init__()
        self.clip, self.axis, self.log = clip, classprob_axis, log

    def symb_forward(self, symb_input: Symbol, symb_target: Symbol) -> Symbol:
        p = _clipped(symb_input, self.clip)
        log_p = stable_log(p) if self.log else p
        return theano.surprise(log_p, symb_target, self.axis, self._masked_value)


class BCECriterion(Criterion):
    def __init__(self, clip: float | None = None, sumaxis: Any = None) -> None:
        super().__init__()
        self.clip, self.sumaxis = clip, sumaxis

    def symb_forward(self, symb_input: Symbol, symb_target: Symbol) -> Symbol:
        costs = theano.binary_crossentropy(*paired(_clipped(symb_input, self.clip), symb_target))
        return costs if self.sumaxis is None else costs.sum(self.sumaxis)


class MSECriterion(Criterion):
    def symb_forward(self, symb_input: Symbol, symb_target: Symbol) -> Symbol:
        return pt.square(pt.sub(*paired(symb_input, symb_target)))


class MADCriterion(Criterion):
    def symb_forward(self, symb_input: Symbol, symb_target: Symbol) -> Symbol:
        return abs(pt.sub(*paired(symb_input, symb_target)))


class RMSECriterion(Criterion):
    """For each sample, the root of `eps` plus the sum of squared errors over `axis`."""

    def __init__(self, axis: Any = "all", eps: float = 1e-8) -> None:
        super().__init__()
        self.axis, self.eps = axis, eps

    def symb_forward(self, symb_input: Symbol, symb_target: Symbol) -> Symbol:
        squares = pt.square(pt.sub(*paired(symb_input, symb_target)))
        axis = tuple(range(1, squares.ndim)) if self.axis == "all" else self.axis
        return pt.sqrt(self.eps + squares.sum(axis))


class ParallelCriterion(Criterion):
    """A weighted sum, in which criterion i gets output i, and target i or the one target."""

    def __init__(self, *criteria: Any, repeat_target: bool = False) -> None:
        super().__init__()
        self.repeat_target, self.criteria = repeat_target, list[tuple[Any, Any]]()
        for item in criteria:
            self.add(*(item if isinstance(item, tuple | list) else [item]))

    @also_takes(weight_or_crit="weight_or_criterion", crit="criterion")
    def add(self, weight_or_criterion: Any, criterion: Any = None) -> Self:
        pair = (1, weight_or_criterion) if criterion is None else (weight_or_criterion, criterion)
        if not callable(pair[1]):
            raise TypeError("expected add(criterion) or add(weight, criterion)")
        self.criteria.append(pair)
        return self

    def symb_forward(self, symb_input: Any, symb_target: Any) -> Symbol:
        count = len(self.criteria)
        targets = symb_target
        if self.repeat_target:
            is_listed = isinstance(targets, list | tuple) and len(targets) == 1
            targets = [targets[0] if is_listed else targets] * count
        if not all(isinstance(x, list | tuple) and len(x) == count for x in (symb_input, targets)):
            raise ValueError(
                f"expected lists of {count} outputs and targets, one for each criterion"
            )
        terms = zip(self.criteria, symb_input, targets, strict=True)
        return pt.add(*(weight * criterion(x, y) for (weight, criterion), x, y in terms))


class L1WeightDecay(Module):
    """The sum of the absolute values of the modules' parameters that may decay.

    A parameter counts once for each of the modules that has it.
    """

    modules = alias("penalised")

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        self.penalised = list(modules)

    def _size(self, p: Symbol) -> Symbol:
        return abs(p)

    def symb_forward(self) -> Symbol:
        listed = [p for module in self.penalised for p in module.parameters()]
        chosen = [p for p in listed if p.trainable and getattr(p, "decay", True)]
        return pt.add(pt.zeros((), "float32"), *(self._size(p).sum() for p in chosen))


class L2WeightDecay(L1WeightDecay):
    """The sum of their squares."""

    def _size(self, p: Symbol) -> Symbol:
        return pt.square(p)
