"""PyTensor's scan, opened so that passes can read and rewrite its body."""

import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, Self

import pytensor.tensor as pt
from pytensor.graph import Apply, Constant
from pytensor.scan.op import Scan
from pytensor.tensor.shape import Shape, Shape_i

from toolkit.graph import internals
from toolkit.graph.branches import surely_computed
from toolkit.graph.nodes import (
    Rule,
    Symbol,
    broadcast,
    draws,
    is_float,
    is_tensor,
    next_state,
    nodes_of,
    rebuild,
    retyped,
    typed_like,
)

LONGEST_ARITHMETIC = 64  # on lengths, in nodes, that is moved into a body


class Carried(NamedTuple):
    """A value that goes from step to step. Taps count steps from the present one."""

    history: Symbol  # room for all its values, with the first ones filled in
    reads: Mapping[int, Symbol]
    writes: Mapping[int, Symbol]

    @property
    def past(self) -> int:
        return -min(self.reads)

    @property
    def is_plain(self) -> bool:
        """Whether a step reads the past and writes the present, unlike in PyTensor's gradients."""
        return max(self.reads) < 0 and [*self.writes] == [0]


def item_of(sequence: Symbol) -> Symbol:
    """A new symbol that stands for one entry along the first axis."""
    return pt.tensor(dtype=sequence.dtype, shape=sequence.type.shape[1:])


def history_from(first: Symbol, steps: Symbol) -> Symbol:
    return broadcast(first, [steps + 1, *(first.shape[i] for i in range(first.ndim))])


def is_loop(node: Apply) -> bool:
    """Whether it is a scan over arrays alone. Only one that draws random numbers is not."""
    return isinstance(node.op, Scan) and not node.op.outer_untraced_sit_sot(node.inputs)


@dataclass
class Loop:
    """A scan whose body refers straight to the symbols around it, as its step function did.

    `close` makes a scan of it again, and leaves outside all that is the same in every step.
    """

    steps: Symbol
    sequences: dict[Symbol, Symbol] = field(default_factory=dict)  # by the body's symbols
    carried: list[Carried] = field(default_factory=list)
    collected: list[Symbol] = field(default_factory=list)
    until: list[Symbol] = field(default_factory=list)  # the condition, if there is one
    outside: Collection[Symbol] = ()  # where walks through the body may stop
    truncation: int = -1  # of the gradient

    @classmethod
    def of(cls, node: Apply, inputs: Sequence[Symbol]) -> Self:
        """The scan of `node`, on other inputs of the same types."""
        op, layout = node.op, internals.scan_layout(node.op)
        symbols, results = internals.inner_graph(op)
        count = op.info.n_non_seqs
        outside = inputs[len(inputs) - count :]
        given = dict(zip(symbols[len(symbols) - count :], outside, strict=True))
        outer, inner, values = iter(inputs[1:]), iter(symbols), iter(rebuild(results, given=given))
        sequences = {next(inner): x for x in islice(outer, layout.sequences)}
        carried = [
            Carried(next(outer), _by_tap(reads, inner), _by_tap(writes or [0], values))
            for reads, writes in layout.recurrent
        ]
        collected = list(islice(values, layout.collected))
        until, truncation = list(values), op.truncate_gradient
        return cls(
            inputs[0], sequences, carried, collected, until, dict.fromkeys(outside), truncation
        )

    @property
    def arguments(self) -> list[Symbol]:
        """The body's own inputs."""
        return [*self.sequences, *(x for each in self.carried for x in each.reads.values())]

    @property
    def results(self) -> list[Symbol]:
        written = (y for each in self.carried for y in each.writes.values())
        return [*written, *self.collected, *self.until]

    def nodes(self) -> list[Apply]:
        return nodes_of(self.results, self.outside)

    def with_results(self, results: Sequence[Symbol]) -> Self:
        values = iter(results)
        carried = [each._replace(writes=_by_tap(each.writes, values)) for each in self.carried]
        collected = list(islice(values, len(self.collected)))
        return replace(self, carried=carried, collected=collected, until=list(values))

    def rebuilt(self, rule: Rule | None, given: Mapping[Symbol, Symbol] | None = None) -> Self:
        kept = {x: x for x in self.outside}
        return self.with_results(rebuild(self.results, rule, kept | dict(given or {})))

    def over(self, sequence: Symbol) -> Symbol:
        """Adds a sequence, and returns the symbol of its entries."""
        item = item_of(sequence)
        self.sequences[item] = sequence
        return item

    def close(self) -> list[Symbol]:
        """The histories of the carried values, and then the collected ones."""
        constants, used = self._constants()
        sequences = {x: outer for x, outer in self.sequences.items() if x in used}
        inner = {x: item_of(outer) for x, outer in sequences.items()}
        inner |= {x: item_of(each.history) for each in self.carried for x in each.reads.values()}
        inner |= {x: pt.as_tensor_variable(x).type() for x in constants}
        given = {old: _standing_for(new, old) for old, new in inner.items()}
        body = self.with_results(rebuild(self.results, given=given))

        # PyTensor wants the carried values in three groups, by their taps.
        groups: list[list[Carried]] = [[], [], []]
        for each in body.carried:
            groups[each.is_plain + (each.is_plain and [*each.reads] == [-1])].append(each)
        carried = [each for group in groups for each in group]
        reads = [x for each in carried for x in each.reads.values()]
        written = [_as_entry(y, each.history) for each in carried for y in each.writes.values()]
        taps = [tuple(tuple(each.reads) for each in group) for group in groups]
        op = internals.scan_op(
            [inner[x] for x in (*sequences, *reads, *constants)],
            [*written, *body.collected, *body.until],
            self.truncation,
            n_seqs=len(sequences),
            mit_mot_in_slices=taps[0],
            mit_mot_out_slices=tuple(tuple(each.writes) for each in groups[0]),
            mit_sot_in_slices=taps[1],
            sit_sot_in_slices=taps[2],
            n_nit_sot=len(self.collected),
            n_non_seqs=len(constants),
            as_while=bool(self.until),
        )
        outputs = op.make_node(
            self.steps,
            *sequences.values(),
            *(each.history for each in carried),
            *[self.steps] * len(self.collected),
            *map(pt.as_tensor_variable, constants),
        ).outputs
        histories = {id(each): y for each, y in zip(carried, outputs, strict=False)}
        return [*(histories[id(each)] for each in body.carried), *outputs[len(carried) :]]

    def _constants(self) -> tuple[list[Symbol], set[Symbol]]:
        """What the body must be handed from outside, and all that it uses.

        Arithmetic on lengths goes inside, where plans can see that it depends on shapes alone, and
        what a branch alone needs stays in its branch.
        """
        nodes, inside = self.nodes(), set(self.arguments)
        sure = surely_computed(self.results, nodes)
        for node in nodes:
            stays = node.outputs[0] not in sure or belongs_to_each_step(node)
            if stays or not inside.isdisjoint(node.inputs):
                inside.update(node.outputs)
        used = [x for node in nodes if node.outputs[0] in inside for x in node.inputs]
        constants: dict[Symbol, None] = {}
        for x in dict.fromkeys([*used, *self.results]):
            if x not in inside:
                constants |= dict.fromkeys(_arrays_behind(x))
        return list(constants), {*used, *self.results}


def _by_tap(taps: Collection[int], values: Iterator[Symbol]) -> dict[int, Symbol]:
    return {tap: next(values) for tap in taps}


def belongs_to_each_step(node: Apply) -> bool:
    """Whether once for all steps would not do: for a draw, or for clipping a step's gradient."""
    return draws(node) or getattr(node.op, "edits_gradient", False)


def _arrays_behind(x: Symbol) -> list[Symbol]:
    """`x` or, if it is computed from lengths and constants alone, the arrays that it measures."""
    if isinstance(x, Constant):
        return [x] if is_tensor(x) and x.data.size > 1 and is_float(x) else []
    if is_tensor(x) and (x.ndim > 1 or is_float(x)) and not all(x.type.broadcastable):
        return [x]
    measured, pending = [], [x]
    for _ in range(LONGEST_ARITHMETIC):
        node = (y := pending.pop()).owner
        if node and isinstance(node.op, Shape | Shape_i):
            measured += node.inputs
        elif node and not isinstance(node.op, Scan):
            pending += node.inputs
        elif not isinstance(y, Constant):
            break
        if not pending:
            return measured
    return [x]


def _standing_for(new: Symbol, old: Symbol) -> Symbol:
    return typed_like(new, old) if is_tensor(old) else pt.scalar_from_tensor(new)


def _as_entry(value: Symbol, history: Symbol) -> Symbol:
    """`value` in the very type of a history's entries, though it may know more of its shape."""
    entry = item_of(history)
    return retyped(next_state(value, entry), entry.type)


def outputs_like(node: Apply, results: Sequence[Symbol]) -> list[Symbol]:
    return list(map(typed_like, results, node.outputs))


def in_loops_too(rule: Rule) -> Rule:
    """A rule for `rebuild` that applies `rule` in the bodies of scans as well."""

    def entering(node: Apply, inputs: list[Symbol]) -> Sequence[Symbol] | None:
        if not is_loop(node):
            return rule(node, inputs)
        loop = Loop.of(node, inputs)
        new = loop.rebuilt(entering)
        is_same = all(map(operator.is_, new.results, loop.results))
        return None if is_same else outputs_like(node, new.close())

    return entering
