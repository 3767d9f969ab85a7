"""From a traced graph to a pure one: the passes that every entry point and backend shares."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from toolkit.compiler import stability
from toolkit.compiler.differentiation import differentiate, room_to_recurse
from toolkit.compiler.early_pooling import pool_early
from toolkit.compiler.index_checks import check_indices
from toolkit.compiler.narrowing import narrow
from toolkit.compiler.options import Options
from toolkit.graph.nodes import Symbol, rebuild
from toolkit.state.variables import State


def is_wide(x: Symbol) -> bool:
    return isinstance(x, State) and x.dtype == "float64"


def prepare(
    roots: Sequence[Symbol], returned: int, dtype: str, wide: Collection[Symbol], options: Options
) -> list[Symbol]:
    """Narrows, differentiates and safeguards a graph whose first `returned` roots are outputs."""
    roots = narrow(roots, wide) if dtype == "float32" else roots
    roots = rebuild(roots, lambda *node: pool_early(*node) or stability.log_of_softmax(*node))
    is_fragile = stability.needs_stabilising(roots)
    with room_to_recurse(roots):
        roots, model = differentiate(rebuild(roots, stability.shift_logsumexp), options)
        if is_fragile:
            roots = stability.stabilise(roots, [*roots[:returned], *model])
    return rebuild(roots, check_indices)


@dataclass
class Program:
    """A pure function. `state` maps plain inputs to their shapes, `updates` some to new values."""

    data: list[Symbol]
    generators: list[Symbol]  # one, if the user calls pt.random
    state: dict[Symbol, tuple[int, ...]]
    outputs: list[Symbol]
    updates: dict[Symbol, Symbol]
