"""What training does about the other ranks."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt

from toolkit.distributed import replicas
from toolkit.distributed.data_parallel import DataParallel
from toolkit.distributed.replicas import Share
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.modules.cost import Reduction
from toolkit.modules.gradient_pooling import GradientPooling
from toolkit.ops.collective import sum_over_ranks
from toolkit.state.variables import Parameter
from toolkit.support import arguments
from toolkit.tracing.operands import double, rounded_for
from toolkit.tracing.trace import Trace


def _share_of(how: Reduction, batch: Any) -> Share:
    """A batch's rows or, where a loss skips or weights some, what that has divided by."""
    if how.kind == "mixed":
        arguments.warn(
            "this loss adds terms with reduction='sum' to others, so the ranks cannot join it as "
            "one process would, and average it instead; use reduction='mean' throughout"
        )
    arrays = [x for x in tree.leaves_by_path(batch).values() if is_symbol(x) and x.ndim]
    rows = arrays[0].shape[0] if arrays else 1
    return Share(
        pt.as_tensor_variable(rows if how.divisor is None else how.divisor), how.kind == "sum"
    )


class RankPooling(GradientPooling):
    start = staticmethod(replicas.start_together)
    require_alike = staticmethod(replicas.require_alike)

    def note(
        self, trace: Trace, how: Reduction, batch: Any, parameters: Sequence[Parameter]
    ) -> None:
        (weight, is_sum), changed = _share_of(how, batch), replicas.statistics_in(trace)
        trace.taps.append(
            (weight, lambda n: replicas.contribute(Share(n, is_sum), parameters, changed))
        )

    def pool(
        self, trace: Trace, opt: Any, how: Reduction, batch: Any, terms: Sequence[Symbol]
    ) -> Sequence[Symbol]:
        if not isinstance(opt, DataParallel):
            return terms
        return opt.trace_pooling(trace, _share_of(how, batch), terms)

    def moments(self, count: Any, mean: Symbol, variance: Symbol) -> tuple[Any, Symbol, Symbol]:
        own, exact = double(count), mean.astype("float64")
        total, first = sum_over_ranks(own, own * exact)
        (second,) = sum_over_ranks(own * (variance + pt.square(exact - first / total)))
        return total, rounded_for(first / total, mean), rounded_for(second / total, mean)

    def require_pooled(self, opt: Any) -> None:
        if not isinstance(opt, DataParallel):
            raise ValueError("fit: with several ranks, wrap the optimizer in DataParallel")
