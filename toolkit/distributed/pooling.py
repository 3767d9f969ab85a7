"""What training does about the other ranks."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from toolkit.distributed import replicas
from toolkit.distributed.data_parallel import DataParallel
from toolkit.graph.nodes import Symbol, zeros
from toolkit.modules.gradient_pooling import GradientPooling
from toolkit.modules.terms import Share, reduced, terms_of
from toolkit.ops.checks import lengths
from toolkit.ops.collective import sum_over_ranks
from toolkit.ops.rows import PutRows, Rows
from toolkit.state.variables import Parameter
from toolkit.support import arguments, world
from toolkit.tracing.operands import double, rounded_for
from toolkit.tracing.trace import Trace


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

    def note(self, trace: Trace, share: Share) -> None:
        if share.kind == "mixed":
            arguments.warn(
                "this loss adds terms with reduction='sum' to others, which the three calls cannot "
                "join as one process would, so they average it; use TrainStep, or only means"
            )
        changed = replicas.statistics_in(trace)
        trace.taps.append((share.weight, lambda _: replicas.note_local(changed)))

    def weigh(self, opt: Any, cost: Symbol, batch: Any) -> Symbol:
        """Terms that divide by different things each get their own part of the whole."""
        terms = terms_of(cost, batch)
        means = [term for term in terms if term.divisor is not None]
        if not isinstance(opt, DataParallel) or len(terms) == 1 or not means:
            return cost
        divisors = [disconnected_grad(pt.cast(term.divisor, cost.dtype)) for term in means]
        parts = zip(means, divisors, map(disconnected_grad, sum_over_ranks(*divisors)), strict=True)
        scaled = [term.value * own / pt.switch(whole > 0, whole, 1) for term, own, whole in parts]
        sums = [term.value for term in terms if term.divisor is None]
        return reduced(pt.add(*scaled, *sums), "sum")

    def align(self, trace: Trace, opt: Any, table: Parameter, rows: Rows) -> Rows:
        if not isinstance(opt, DataParallel):
            return rows
        return _over_all_rows(table, rows) if trace.options.backend == "jax" else _joined(rows)

    def pool(
        self, trace: Trace, opt: Any, share: Share, values: Sequence[Symbol]
    ) -> Sequence[Symbol]:
        if not isinstance(opt, DataParallel):
            return super().pool(trace, opt, share, values)
        return opt.trace_pooling(trace, share, values)

    def moments(self, count: Any, mean: Symbol, variance: Symbol) -> tuple[Any, Symbol, Symbol]:
        own, exact = double(count), mean.astype("float64")
        total, first = sum_over_ranks(own, own * exact)
        (second,) = sum_over_ranks(own * (variance + pt.square(exact - first / total)))
        return total, rounded_for(first / total, mean), rounded_for(second / total, mean)

    def require_pooled(self, opt: Any) -> None:
        if not isinstance(opt, DataParallel):
            raise ValueError("fit: with several ranks, wrap the optimizer in DataParallel")
