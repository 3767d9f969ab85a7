"""Divides a graph between the kernels and the backend, and plans the kernels' part.

All that can run natively is gathered into as few `Stage` nodes as the other nodes allow, usually
one. The backend then has little to compile, and values pass from kernel to kernel, and from stage
to stage, inside one reused arena. Every result leaves through the last stage, which is also the
only one to write state: a call that fails or is interrupted earlier has changed nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant
from pytensor.tensor.shape import Shape, Shape_i

from toolkit.backends.native import scan
from toolkit.backends.native.forms.table import ALL, NONE, Native, native_form
from toolkit.backends.native.fusion import Fusion, fuse, is_fusible
from toolkit.backends.native.stage import FRAME_TYPE, Stage
from toolkit.compiler.lowering import depends_on_shapes_alone, lower
from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, is_tensor, nodes_of, origin_of, rebuild
from toolkit.kernels import build
from toolkit.kernels.array import Array, external, itemsize
from toolkit.kernels.plan import ARENA, FIRST_FREE_SLOT, Label, Plan
from toolkit.kernels.runtime import Frame, Meter, PlanNode


class _Task(NamedTuple):
    """A node, or a fused loop, as the planner runs it."""

    launch: Callable[..., list[Any]]
    inputs: Sequence[Symbol]
    outputs: Sequence[Symbol]
    label: Label
    settings: Sequence[int] = ()
    shape_only: range = range(0)


@dataclass
class _Stage:
    tasks: list[_Task] = field(default_factory=list)
    imports: list[Symbol] = field(default_factory=list)
    exports: list[Symbol] = field(default_factory=list)
    kept: set[Symbol] = field(default_factory=set)  # whose data later stages read
    first_slot: int = 0


class _Progress(NamedTuple):
    """What planning knows after some stages: each value's place, or the value itself."""

    stage: int
    threads: int
    values: dict[Symbol, Any]


def _label(node: Apply, op: str) -> Label:
    return origin_of(node.outputs[0]) or "(no module)", op


def _evaluated(node: Apply) -> Native:
    evaluate = internals.evaluator(node)
    return Native(lambda plan, node, *values: evaluate(*values), ALL, NONE)


class Schedule:
    """A function of `data` and `state` that returns `outputs` and applies `updates` in place.

    `frame` and `results` are the graph that is left for the backend. It takes the address of a
    `Frame`, and `data`; it needs state as arguments only where its own nodes read it.
    """

    def __init__(
        self,
        data: Sequence[Symbol],
        state: Mapping[Symbol, tuple[int, ...]],
        outputs: Sequence[Symbol],
        updates: Mapping[Symbol, Symbol],
        meter: Meter | None = None,
    ) -> None:
        self._data, self._state, self._meter = set(data), state, meter
        lowered = lower([*outputs, *updates.values()])
        self._updates = dict(zip(updates, lowered[len(outputs) :], strict=True))
        self._roots: dict[int, PlanNode[_Progress]] = {}
        self._loops: list[str] = []
        nodes = nodes_of(lowered)
        self._clients: dict[Symbol, list[Apply]] = defaultdict(list)
        for node in nodes:
            for x in node.inputs:
                self._clients[x].append(node)
        self._classify(nodes, set(lowered))
        self._stages = self._divide(nodes, lowered[: len(outputs)])
        self.frame = FRAME_TYPE("frame")
        self.results = self._residual_graph()

    def _classify(self, nodes: Sequence[Apply], results: set[Symbol]) -> None:
        known: set[Symbol] = set()

        def is_known(x: Symbol) -> bool:
            return isinstance(x, Constant) or x in known

        self._native: dict[Apply, Native] = {}
        self._fusible: set[Apply] = set()
        for node in nodes:
            if depends_on_shapes_alone(node, is_known):
                self._native[node] = _evaluated(node)
                known.update(node.outputs)
            elif native := native_form(node, is_known):
                self._native[node] = native
                if isinstance(node.op, Shape | Shape_i):
                    known.update(node.outputs)
            elif is_fusible(node):
                self._fusible.add(node)
            elif body := self._scan_body(node, is_known):
                only_last = scan.last_only(node, self._clients, results)
                self._native[node] = Native(partial(scan.launch, body, only_last), slice(1))

    def _scan_body(self, node: Apply, is_known: Callable[[Symbol], bool]) -> scan.Body | None:
        """How to plan a scan's body, if its length is known and all of it runs natively."""
        if not internals.is_plain_scan(node, is_known):
            return None
        inputs, outputs = internals.inner_graph(node.op)
        inner = Schedule(inputs, {}, outputs, {})
        stage, *others = inner._stages
        if others or not inner._data.issuperset(stage.imports):
            return None
        self._loops += inner._loops

        def body(plan: Plan, arrays: Sequence[Array]) -> list[Array]:
            return list(
                map(_run(plan, stage.tasks, dict(zip(inputs, arrays, strict=True))), stage.exports)
            )

        return body

    def _divide(self, nodes: Sequence[Apply], outputs: list[Symbol]) -> list[_Stage]:
        # Depth counts hand-overs from the end: even in a stage, odd in the backend.
        depth: dict[Apply, int] = {}
        for node in reversed(nodes):
            parity = node not in self._native and node not in self._fusible
            least = max((depth[c] for y in node.outputs for c in self._clients[y]), default=0)
            depth[node] = least + (least + parity) % 2
        stages = [_Stage() for _ in range(max(depth.values(), default=0) // 2 + 1)]
        stages[-1].exports = outputs
        results = {*outputs, *self._updates.values()}
        groups = defaultdict(list)
        for node in self._updates_last(nodes, outputs):
            if depth[node] % 2 == 0:
                groups[len(stages) - 1 - depth[node] // 2].append(node)
        for number, group in groups.items():
            stage = stages[number]
            stage.tasks = [*map(self._task, fuse(group, self._fusible, self._clients, results))]
            produced = (y for node in group for y in node.outputs)
            stage.exports += [y for y in produced if any(depth[c] % 2 for c in self._clients[y])]
        self._connect(stages, results)
        return stages

    def _updates_last(self, nodes: Sequence[Apply], outputs: list[Symbol]) -> list[Apply]:
        """Delays arithmetic that only feeds updates, until it may overwrite the old state."""
        late: set[Apply] = set()
        for node in reversed(nodes):
            y = node.outputs[0]
            if node in self._fusible and y not in outputs and late.issuperset(self._clients[y]):
                late.add(node)
        return sorted(nodes, key=late.__contains__)

    def _task(self, item: Apply | Fusion) -> _Task:
        if isinstance(item, Fusion):
            self._loops.append(item.loop.source)
            return _Task(
                item.launch, item.inputs, item.outputs, _label(item.nodes[-1], "elementwise")
            )
        native = self._native[item]
        return _Task(
            lambda plan, *inputs: native.launch(plan, item, *inputs),
            item.inputs,
            item.outputs,
            _label(item, str(item.op).partition("{")[0]),
            native.settings_of(item),
            range(item.nin)[native.shape_only],
        )

    def _connect(self, stages: list[_Stage], results: set[Symbol]) -> None:
        """Works out what each stage takes from the backend and keeps for later stages."""
        available, slot = set(self._state), FIRST_FREE_SLOT + len(self._state)
        for stage in stages:
            available.update(y for task in stage.tasks for y in task.outputs)
            wanted = [x for task in stage.tasks for x in task.inputs] + stage.exports
            wanted += self._updates.values() if stage is stages[-1] else []
            stage.imports = [
                x
                for x in dict.fromkeys(wanted)
                if x not in available and not isinstance(x, Constant)
            ]
            available.update(stage.imports)
            stage.first_slot = slot
            slot += len(stage.imports) + len(stage.exports)
        self._slots = slot
        read = set(results)
        for later, stage in zip(stages[:0:-1], stages[-2::-1], strict=True):
            for task in later.tasks:
                read.update(x for i, x in enumerate(task.inputs) if i not in task.shape_only)
            stage.kept = set(read)

    def _residual_graph(self) -> list[Symbol]:
        frame, known = self.frame, dict[Symbol, Symbol]()
        for stage in self._stages:
            imports = rebuild(stage.imports, given=known)
            is_last = stage is self._stages[-1]
            types = [pt.as_tensor_variable(y).type for y in stage.exports]
            if is_last:  # so that the C backend builds one module for all lengths
                types = [pt.TensorType(t.dtype, (None,) * t.ndim) for t in types]
            op = Stage(stage is self._stages[0], tuple(types))
            frame, *exports = op.make_node(frame, *imports).outputs
            for old, new in zip(stage.exports, exports, strict=True):
                known[old] = new if is_tensor(old) else pt.scalar_from_tensor(new)
            known.update((x, new) for x, new in zip(stage.imports, imports, strict=True) if x.owner)
        return exports or [frame]

    def bind(self, arrays: Sequence[np.ndarray], threads: int) -> Frame[_Progress]:
        """A frame that runs on these arrays, which are the state's, dense and in its order."""
        if threads not in self._roots:
            build.prebuild(self._loops, threads)
            places = {
                x: external(FIRST_FREE_SLOT + i, x.dtype, shape)
                for i, (x, shape) in enumerate(self._state.items())
            }
            self._roots[threads] = PlanNode(_Progress(0, threads, places))
        bases = [0] * FIRST_FREE_SLOT + [array.ctypes.data for array in arrays]
        bases += [0] * (self._slots - len(bases))
        words = max(sum(1 + 2 * x.ndim for x in s.imports) + len(s.exports) for s in self._stages)
        return Frame(self._roots[threads], self._plan, bases, words)

    def _plan(self, progress: _Progress, port: list[int]) -> PlanNode[_Progress]:
        stage = self._stages[progress.stage]
        plan = Plan(progress.threads)
        values = dict(progress.values)
        is_last = stage is self._stages[-1]
        at = len(stage.imports)
        for slot, x in enumerate(stage.imports, stage.first_slot):
            shape, strides = port[at : at + x.ndim], port[at + x.ndim : at + 2 * x.ndim]
            at += 2 * x.ndim
            array = external(slot, x.dtype, shape, [step // itemsize(x.dtype) for step in strides])
            # The backend's own arrays die with this stage, and may be views of the state.
            values[x] = array if x in self._data else _own_copy(plan, array)

        array_of = _run(plan, stage.tasks, values)
        exports = enumerate(map(array_of, stage.exports), stage.first_slot + len(stage.imports))
        deliveries = [(external(slot, y.dtype, y.shape), y) for slot, y in exports]
        shapes = [length for target, _ in deliveries for length in target.shape]
        if is_last:
            deliveries += [(values[x], array_of(new)) for x, new in self._updates.items()]
        blocks = [values[x].block for x in stage.kept if isinstance(values.get(x), Array)]
        code, arena_bytes = plan.finish(deliveries, {b for b in blocks if b.slot in (None, ARENA)})
        return PlanNode(
            _Progress(progress.stage + 1, progress.threads, {} if is_last else values),
            key=port[len(stage.imports) : at],
            shapes=shapes,
            code=code,
            owners=plan.constants,
            clocks=self._meter.clocks([step.label for step in plan.steps]) if self._meter else None,
            steps=len(plan.steps),
            first_slot=stage.first_slot,
            imports=len(stage.imports),
            exports=len(stage.exports),
            arena_bytes=arena_bytes,
            last=is_last,
        )


def _run(
    plan: Plan, tasks: Sequence[_Task], values: dict[Symbol, Any]
) -> Callable[[Symbol], Array]:
    """Plans the tasks, adding their results to `values`. Returns how to find a variable's array."""
    value, array_of = partial(_value, values), cache(partial(_array, plan, values))
    for task in tasks:
        plan.label = task.label
        inputs = (
            value(x) if i in task.settings else array_of(x) for i, x in enumerate(task.inputs)
        )
        values.update(zip(task.outputs, task.launch(plan, *inputs), strict=True))
    return array_of


def _value(values: Mapping[Symbol, Any], x: Symbol) -> Any:
    return x.data if isinstance(x, Constant) else values[x]


def _array(plan: Plan, values: Mapping[Symbol, Any], x: Symbol) -> Array:
    value = _value(values, x)
    return value if isinstance(value, Array) else plan.constant(value, x.dtype)


def _own_copy(plan: Plan, array: Array) -> Array:
    copy = plan.empty_like(array)
    plan.assign(copy, array)
    return copy
