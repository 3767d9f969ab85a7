"""What training does about the other ranks."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt

from toolkit.distributed import replicas
from toolkit.distributed.data_parallel import DataParallel
from toolkit.distributed.replicas import Share
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, is_symbol, zeros
from toolkit.modules.cost import Reduction
from toolkit.modules.gradient_pooling import GradientPooling
from toolkit.ops.checks import lengths
from toolkit.ops.collective import sum_over_ranks
from toolkit.ops.rows import PutRows, Rows
from toolkit.state.variables import Parameter
from toolkit.support import arguments, world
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


def _joined(rows: Rows) -> Rows:
    """The ranks' indices one after another, with zeros for the values of the others."""
    rank, count = world.current.rank, rows.indices.shape[0]
    (counts,) = sum_over_ranks(zeros([world.current.size], "int64")[rank].set(count))
    total, own = counts.sum(), counts[:rank].sum() + pt.arange(count, dtype="int64")
    indices, values = (zeros([total, *lengths(x)[1:]], x.dtype)[own].set(x) for x in rows)
    return Rows(sum_over_ranks(indices)[0], values)


def _over_all_rows(table: Parameter, rows: Rows) -> Rows:
    """With a place for each row of the table, since on JAX no length can come from other ranks."""
    indices, values = rows.merged()
    unmarked = zeros(lengths(table)[:1], values.dtype)
    (marks,) = sum_over_ranks(PutRows()(unmarked, indices, pt.ones_like(indices, values.dtype)))
    named = pt.switch(marks > 0, pt.arange(marks.shape[0], dtype="int64"), -1)
    return Rows(named, PutRows()(zeros(lengths(table), values.dtype), indices, values))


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

    def align(self, trace: Trace, opt: Any, table: Parameter, rows: Rows) -> Rows:
        if not isinstance(opt, DataParallel):
            return rows
        return _over_all_rows(table, rows) if trace.options.backend == "jax" else _joined(rows)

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
