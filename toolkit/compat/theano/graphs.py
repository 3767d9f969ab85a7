"""Walking, comparing and copying graphs."""

from collections.abc import Collection, Iterable
from typing import Any

from pytensor.graph.basic import equal_computations
from pytensor.graph.replace import clone_replace

from toolkit.graph.nodes import Symbol


def ancestors(variable_list: Iterable[Symbol], blockers: Collection[Symbol] | None = None) -> Any:
    """Depth first from the last variable, and through a node's inputs from the first.

    Lasagne's weight files hold the parameters of an expression in this order.
    """
    found: dict[Symbol, None] = {}
    waiting = list(variable_list)
    while waiting:
        if (x := waiting.pop()) not in found:
            found[x] = None
            waiting += reversed(x.owner.inputs) if x.owner and x not in (blockers or ()) else ()
    return list(found)


def inputs(variable_list: Iterable[Symbol], blockers: Collection[Symbol] | None = None) -> Any:
    return [x for x in ancestors(variable_list, blockers) if x.owner is None]


def clone(output: Any, replace: Any = None, strict: bool = True, share_inputs: bool = True) -> Any:
    return clone_replace(output, replace, rebuild_strict=strict, copy_inputs_over=share_inputs)


def is_same_graph(var1: Symbol, var2: Symbol, givens: Any = None, debug: bool = False) -> bool:
    first, second = clone([var1, var2], givens)
    return bool(equal_computations([first], [second]))
