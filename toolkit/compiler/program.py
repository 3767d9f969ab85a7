"""From a traced graph to a pure one: the passes that every entry point and backend shares."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from pytensor.graph import Apply

from toolkit.compiler.attention import fuse_attention
from toolkit.compiler.differentiation import differentiate
from toolkit.compiler.early_pooling import pool_early
from toolkit.compiler.loop_motion import pruned
from toolkit.compiler.narrowing import narrow
from toolkit.compiler.normalising import normalise
from toolkit.compiler.norms import FlatRoots
from toolkit.compiler.placeholder import Differentiate
from toolkit.compiler.stability import stabilise
from toolkit.graph.loops import Loop, in_loops_too, is_loop, outputs_like
from toolkit.graph.nodes import Symbol, nodes_of, rebuild
from toolkit.ops.gradient_edits import GradientEdit
from toolkit.state.variables import State


def is_wide(x: Symbol) -> bool:
    return isinstance(x, State) and x.dtype == "float64"


def expand(
    roots: Sequence[Symbol],
    wide: Collection[Symbol] | None = None,
    outside: Collection[Symbol] = (),
) -> list[Symbol]:
    """The passes up to differentiation, back to the variables `outside`.

    In a float32 graph, `wide` are the leaves that are float64 on purpose. Without it nothing is
    narrowed. The result can be differentiated again, and can go through these passes again.
    """
    kept, flat_roots = {x: x for x in outside}, FlatRoots(outside)
    roots = normalise(roots, outside)
    if wide is not None:
        roots = narrow(roots, wide, kept)

    def safer(node: Apply, inputs: list[Symbol]) -> Sequence[Symbol] | None:
        rules = pool_early, fuse_attention, flat_roots, stabilise
        return next(filter(None, (rule(node, inputs) for rule in rules)), None)

    return differentiate(rebuild(roots, in_loops_too(safer), kept), outside)


def expand_at_once(
    roots: Sequence[Symbol], varied: Iterable[Symbol]
) -> tuple[list[Symbol], set[Symbol]]:
    """`expand` on just the part of a graph that depends on `varied`, and that part's edge.

    It serves where no later pass would come, or where gradients are needed before one does.
    """
    nodes, sources = nodes_of(roots), set(varied)
    while True:  # once more for each level of gradients inside gradients
        inside, wanted = set(sources), set[Symbol]()
        part = []
        for node in nodes:
            if not inside.isdisjoint(node.inputs):
                inside.update(node.outputs)
                part.append(node)
                wanted.update(node.inputs[2:] if isinstance(node.op, Differentiate) else ())
        if wanted <= inside:
            break
        sources |= wanted
    made = {y for node in part for y in node.outputs}
    edge = {*roots, *(x for node in part for x in node.inputs)} - made
    return expand(roots, outside=edge), edge


def finish(roots: Sequence[Symbol], outside: Iterable[Symbol] = ()) -> list[Symbol]:
    """Drops what only differentiation needed, and what loops compute in vain."""
    kept = {x: x for x in outside}
    used = {*roots, *(x for node in nodes_of(roots, kept) for x in node.inputs)}

    def rule(node: Apply, inputs: list[Symbol]) -> Sequence[Symbol] | None:
        if isinstance(node.op, GradientEdit):
            return node.op.definition(*inputs)
        if not is_loop(node):
            return None
        loop, places = pruned(Loop.of(node, inputs), [y in used for y in node.outputs])
        results = dict(
            zip(places, loop.with_results(finish(loop.results, loop.outside)).close(), strict=True)
        )
        return outputs_like(node, [results.get(i, y) for i, y in enumerate(node.outputs)])

    return rebuild(roots, rule, kept)


def prepare(roots: Sequence[Symbol], dtype: str, wide: Collection[Symbol]) -> list[Symbol]:
    """All passes, on a graph of that floating dtype."""
    return finish(expand(roots, wide if dtype == "float32" else None))


@dataclass
class Program:
    """A pure function. `state` maps plain inputs to their shapes, `updates` some to new values."""

    data: list[Symbol]
    objects: list[Symbol]  # the inputs that are no arrays, such as random generators
    state: dict[Symbol, tuple[int, ...]]
    outputs: list[Symbol]
    updates: dict[Symbol, Symbol]
    steady: Collection[Symbol] = ()  # the state that is expected to stay the same over many calls
