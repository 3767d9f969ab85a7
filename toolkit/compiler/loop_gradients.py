"""The gradient of a scan: another one, which runs backwards over the first one's results."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph import Apply

from toolkit.compiler.loop_motion import Variation
from toolkit.graph.loops import Carried, Loop, history_from, is_loop, item_of
from toolkit.graph.nodes import Symbol, is_made_by, rebuild, typed_like, zeros
from toolkit.ops.checks import lengths
from toolkit.ops.contraction import Contract

Terms = dict[Symbol, list[Symbol]]


def has_plain_gradient(node: Apply) -> bool:
    """Whether it is a scan that users write. PyTensor differentiates the others."""
    return is_loop(node) and not node.op.info.n_mit_mot


def _zeros_like(x: Symbol, skipped: int = 0) -> Symbol:
    return zeros(lengths(x)[skipped:], x.dtype)


def _placed(rows: Symbol, like: Symbol, start: Any = 0) -> Symbol:
    return _zeros_like(like)[start : start + rows.shape[0]].set(rows)


class _Backward:
    """The backward loop under construction."""

    def __init__(self, node: Apply) -> None:
        self.forward = forward = Loop.of(node, node.inputs)
        skipped = forward.carried[0].past if forward.carried else 0
        steps = node.outputs[0].shape[0] - skipped if forward.until else forward.steps
        self.cut: Any = 0  # the first steps, which a truncated gradient does not reach
        if forward.truncation != -1:
            self.cut = pt.maximum(steps - forward.truncation, 0)
            steps = steps - self.cut
        self.loop = Loop(steps, outside=forward.outside)
        self._sources: dict[Symbol, Symbol] = {}  # of the sequences, in forward order

        # What the forward loop has kept is not computed again.
        self.known = {x: self.over(outer) for x, outer in forward.sequences.items()}
        for each, history in zip(forward.carried, node.outputs, strict=False):
            self.known |= {x: self.over(history, each.past + tap) for tap, x in each.reads.items()}
        variation = Variation(forward)
        starts = [each.past for each in forward.carried] + [0] * len(forward.collected)
        for y, stack, start in zip(forward.results, node.outputs, starts, strict=False):
            if y in variation.changing and y not in self.known:
                self.known[y] = typed_like(self.over(stack, start), y)

    def over(self, sequence: Symbol, start: int = 0) -> Symbol:
        rows = sequence[start + self.cut : start + self.cut + self.loop.steps]
        item = self.loop.over(rows[::-1])
        self._sources[item] = rows
        return item

    def carry(self, first: Symbol, old: Symbol, new: Symbol) -> Callable[[list[Symbol]], Symbol]:
        """Adds a carried value. Returns how to get its last value from the loop's outputs."""
        place = len(self.loop.carried)
        self.loop.carried.append(Carried(history_from(first, self.loop.steps), {-1: old}, {0: new}))
        return lambda outputs: outputs[place][-1]

    def collect(self, value: Symbol) -> Callable[[list[Symbol]], Symbol]:
        """Returns how to get a value of every step, in forward order, from the loop's outputs."""
        source = self._sources.get(value)
        if source is not None:
            return lambda outputs: source
        if value not in self.loop.collected:
            self.loop.collected.append(value)
        place = self.loop.collected.index(value)
        return lambda outputs: outputs[len(self.loop.carried) + place][::-1]


def loop_pullback(
    node: Apply,
    douts: Sequence[Symbol | None],
    varying: Collection[Symbol],
    backpropagate: Callable[..., Terms],
    total: Callable[[Sequence[Symbol]], Symbol],
) -> Iterator[tuple[Symbol, Symbol]]:
    """Terms of the gradients of the scan's inputs, given its outputs' cotangents."""
    backward = _Backward(node)
    forward, loop = backward.forward, backward.loop
    states = [
        (each, dout)
        for each, history, dout in zip(forward.carried, node.outputs, douts, strict=False)
        if history in varying
    ]
    # What later steps owe to the newest entry of a history, to the one before it, and so on.
    owed = [[item_of(each.history) for _ in range(each.past)] for each, _ in states]
    seeds = [
        (each.writes[0], own[0] if dout is None else own[0] + backward.over(dout, each.past))
        for (each, dout), own in zip(states, owed, strict=True)
    ]
    pairs = zip(forward.collected, douts[len(forward.carried) :], strict=True)
    seeds += [(y, backward.over(dout)) for y, dout in pairs if dout is not None]
    items = [x for x, outer in forward.sequences.items() if outer in varying]
    constants = [x for x in forward.outside if x in varying]
    reads = [x for each, _ in states for x in each.reads.values()]
    found = backpropagate(seeds, [*items, *reads, *constants], forward.outside)
    flat = iter(
        rebuild(
            [y for terms in found.values() for y in terms],
            given={x: x for x in forward.outside} | backward.known,
        )
    )
    found = {x: [next(flat) for _ in terms] for x, terms in found.items()}

    last_owed = []
    for (each, _), own in zip(states, owed, strict=True):
        first = _zeros_like(each.history, 1)
        by_tap = {tap: found.get(x, []) for tap, x in each.reads.items()}
        terms = [own[i : i + 1] + by_tap.get(-i, []) for i in range(1, each.past + 1)]
        news = [total(own_terms) if own_terms else first for own_terms in terms]
        last_owed.append(
            [backward.carry(first, old, new) for old, new in zip(own, news, strict=True)]
        )
    stacks = {x: backward.collect(total(found[x])) for x in items if x in found}

    # A weight's gradient is one product over all steps, after the loop.
    variation = Variation(
        Loop(
            loop.steps,
            loop.sequences,
            loop.carried,
            [y for x in constants for y in found.get(x, [])],
            outside=loop.outside,
        )
    )
    products, sums = [], {}
    for x in constants:
        others = []
        for term in found.get(x, []):
            if is_made_by(term, Contract) and all(map(variation.can_be_stacked, term.owner.inputs)):
                products.append((x, term.owner.op, list(map(backward.collect, term.owner.inputs))))
            else:
                others.append(term)
        if others:
            so_far = x.type()
            sums[x] = backward.carry(_zeros_like(x), so_far, total([so_far, *others]))

    outputs = loop.close() if loop.results else []
    for (each, dout), lasts in zip(states, last_owed, strict=True):
        first = pt.stack([last(outputs) for last in reversed(lasts)])
        if forward.truncation != -1:
            first = _placed(first, each.history, backward.cut)[: each.past]
        yield (
            each.history,
            _placed(first if dout is None else first + dout[: each.past], each.history),
        )
    for x, stack in stacks.items():
        yield forward.sequences[x], _placed(stack(outputs), forward.sequences[x], backward.cut)
    for x, op, factors in products:
        yield x, op.batched(True, True, False)(*(stack(outputs) for stack in factors))
    for x, last in sums.items():
        yield x, last(outputs)
