"""What a trace has produced: its fingerprint, and its way to a pure program."""

import hashlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from pytensor.graph import Apply, Constant
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomGeneratorType, random_generator_type

from toolkit.compiler.placeholder import Differentiate
from toolkit.compiler.program import Program, is_wide, prepare
from toolkit.graph import internals
from toolkit.graph.identity import any_opaque, op_key
from toolkit.graph.nodes import (
    Symbol,
    is_constant,
    is_shared,
    is_tensor,
    leaves_of,
    nodes_of,
    reapply,
    rebuild,
)
from toolkit.state.members import Holder
from toolkit.state.variables import State
from toolkit.tracing import stream
from toolkit.tracing.trace import Purpose, Trace


def _is_generator(x: Symbol) -> bool:
    return isinstance(x.type, RandomGeneratorType)


class TracedGraph:
    """What a trace produced, still in terms of one model's shared variables."""

    def __init__(self, trace: Trace, outputs: Sequence[Symbol]) -> None:
        self.data = [x for x in trace.inputs if is_tensor(x)]
        self.objects = [x for x in trace.inputs if not is_tensor(x)]
        self.outputs, self.dtype = list(outputs), trace.dtype
        self.updates, self.options = dict(trace.updates), trace.options
        self._predicts = (
            trace.purpose is Purpose.FORWARD
            and not any(
                isinstance(x, Holder) and getattr(x, "training_mode", False)
                for x in trace.watched.values()
            )
            and not any(isinstance(node.op, Differentiate) for node in nodes_of(self.roots))
        )
        # What such ops read and do is known only once their gradients are spelt out.
        self._is_prepared = any_opaque(nodes_of(self.roots))
        if self._is_prepared:
            self._prepare_in_place()
        leaves = leaves_of(self.roots)
        self.needs_generator = any(_is_generator(x) and x not in trace.inputs for x in leaves)
        cell = internals.storage_of(stream.STREAM)
        if self.needs_generator or any(
            is_shared(x) and internals.storage_of(x) is cell for x in leaves
        ):
            self.updates[stream.STREAM] = stream.advanced_stream()
        self._leaves = leaves_of([*self.updates, *self.roots])
        # Clones of a shared variable, such as scan makes, are the same state.
        self._shared: dict[Symbol, int] = {
            x: id(internals.storage_of(x)) for x in self._leaves if is_shared(x)
        }
        unique: dict[int, Symbol] = {}
        for x, storage in self._shared.items():
            unique.setdefault(storage, x)
        self.state = list(unique.values())
        self._positions = {storage: i for i, storage in enumerate(unique)}
        for x in self._leaves:
            if not (
                x in self._shared
                or x in trace.inputs
                or isinstance(x, Constant)
                or _is_generator(x)
            ):
                raise ValueError(
                    f"the graph depends on {x}, which is neither an input nor a shared array; "
                    "was a symbol made in __init__, or kept from an earlier call?"
                )

    def _prepare_in_place(self) -> None:
        unique: dict[int, Symbol] = {}
        shared = filter(is_shared, leaves_of([*self.updates, *self.roots]))
        given: dict[Symbol, Symbol] = {
            x: unique.setdefault(id(internals.storage_of(x)), x) for x in shared
        }
        wide = [x for x in unique.values() if is_wide(x)]
        roots = prepare(rebuild(self.roots, given=given), self.dtype, wide)
        self.updates = dict(zip(self.updates, roots[len(self.outputs) :], strict=True))
        self.outputs = roots[: len(self.outputs)]

    @property
    def roots(self) -> list[Symbol]:
        return [*self.outputs, *self.updates.values()]

    def _position(self, shared: Symbol) -> int:
        return self._positions[self._shared[shared]]

    def fingerprint(self) -> Hashable:
        """Equal for graphs that compute the same function of their data and state."""
        inputs = [*self.data, *self.objects]
        names: dict[Symbol, Hashable] = {x: ("data", i) for i, x in enumerate(inputs)}
        for x in self._leaves:
            if x in self._shared:
                names[x] = ("state", self._position(x))
            elif x not in names:
                names[x] = (x.type, _digest(x.data) if isinstance(x, Constant) else None)
        steps = []
        for node in nodes_of(self.roots):
            steps.append(
                (op_key(node.op), *(names[x] for x in node.inputs), *(y.type for y in node.outputs))
            )
            names.update((y, (len(steps), i)) for i, y in enumerate(node.outputs))
        state = tuple(
            (x.type, isinstance(x, State), internals.shared_value(x).shape) for x in self.state
        )
        ends = tuple(names[x] for x in (*self.updates, *self.roots))
        return (
            self.options.for_code(),
            self.dtype,
            self._predicts,
            tuple(x.type for x in inputs),
            state,
            tuple(steps),
            len(self.outputs),
            ends,
        )

    def program(self) -> Program:
        state = [x.type() for x in self.state]
        given = {x: state[self._position(x)] for x in self._shared}
        given |= {x: _frozen(x) for x in self._leaves if is_constant(x)}
        generators = [random_generator_type()] if self.needs_generator else []
        roots = rebuild(self.roots, _draw_in_turn(*generators) if generators else None, given)
        wide = [new for new, old in zip(state, self.state, strict=True) if is_wide(old)]
        roots = roots if self._is_prepared else prepare(roots, self.dtype, wide)
        values = zip(self.updates, roots[len(self.outputs) :], strict=True)
        updates = {given[x]: value.astype(x.dtype) for x, value in values}
        shapes = {
            new: internals.shared_value(old).shape
            for new, old in zip(state, self.state, strict=True)
        }
        pairs = zip(state, self.state, strict=True)
        steady = [
            x for x, old in pairs if self._predicts and isinstance(old, State) and x not in updates
        ]
        objects = [*self.objects, *generators]
        return Program(self.data, objects, shapes, roots[: len(self.outputs)], updates, steady)


def _digest(data: Any) -> Hashable:
    if isinstance(data, np.ndarray | np.generic):
        return hashlib.sha256(np.ascontiguousarray(data).data).digest()
    return repr(data)


def _frozen(constant: Constant) -> Symbol:
    """A constant with its own copy of the data, which may be an array of the user's."""
    return type(constant)(constant.type, constant.data.copy())


def _draw_in_turn(generator: Symbol) -> Any:
    """A rule that threads one generator through all of PyTensor's draws, so that each is fresh."""

    def rule(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
        nonlocal generator
        if isinstance(node.op, RandomVariable):
            generator, draw = reapply(node, [generator, *inputs[1:]])
            return [generator, draw]
        if any(map(_is_generator, inputs)):
            raise ValueError(
                "cannot draw random numbers inside a scan or another inner graph, where they would "
                "repeat; draw them all before it and pass them in as a sequence"
            )
        return None

    return rule
