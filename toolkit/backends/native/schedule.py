"""Divides a graph between the kernels and the backend, and plans the kernels' part.

All that can run natively is gathered into as few `Stage` nodes as the other nodes allow, usually
one. The backend then has little to compile, and values pass from kernel to kernel, and from stage
to stage, inside one reused arena. Every result leaves through the last stage, which is also the
only one to write state: a call that fails or is interrupted earlier has changed nothing.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant
from pytensor.scalar import ScalarType

from toolkit.backends.native import lengths, scan
from toolkit.backends.native.expansion import expand
from toolkit.backends.native.forms.table import ALL, NONE, Native, native_form
from toolkit.backends.native.fusion import Fusion, fuse, is_fusible
from toolkit.backends.native.knowledge import Knowledge
from toolkit.backends.native.stage import FRAME_TYPE, Stage
from toolkit.backends.native.tasks import Planner, Task
from toolkit.compiler.lowering import lower
from toolkit.graph import internals
from toolkit.graph.branches import surely_computed
from toolkit.graph.nodes import Symbol, is_float, is_tensor, nodes_of, origin_of, rebuild
from toolkit.kernels.array import ARENA, FIRST_FREE_SLOT, Array, Block, external, itemsize
from toolkit.kernels.build import C_TYPES
from toolkit.kernels.keeping import Keep
from toolkit.kernels.loops import cast
from toolkit.kernels.plan import Plan
from toolkit.kernels.runtime import Frame, Meter, PlanNode, PlanTree
from toolkit.kernels.sizes import Tape
from toolkit.kernels.step import Label
from toolkit.ops.rows import PutRows


@dataclass
class _Stage:
    tasks: list[Task] = field(default_factory=list)  # but those that only branches need
    imports: list[Symbol] = field(default_factory=list)
    exports: list[Symbol] = field(default_factory=list)
    first_slot: int = 0
    key: list[int | None] | None = None  # what all keys so far have in common

    def read_key(self, key: list[int], tape: Tape) -> list[int]:
        """The key, with a size for each word that has ever changed."""
        pairs = zip(self.key or key, key, strict=True)
        self.key = [new if old == new else None for old, new in pairs]
        return [tape.given(new, old is None) for old, new in zip(self.key, key, strict=True)]


class _Progress(NamedTuple):
    """What planning knows where a plan ends: each value's place, or the value itself."""

    stage: int
    threads: int
    values: dict[Symbol, Any]
    asked: Sequence[Symbol] = ()  # the decision, if that is within the stage
    pending: Sequence[Task] = ()  # the stage's other tasks then, from the last to the next
    steady: frozenset[Block] = frozenset()  # the state whose packed copies and the like are kept
    kept_end: int = 0  # where the earlier plans' kept memory ends


def _label(node: Apply, op: str | None = None) -> Label:
    named = getattr(node.op, "core_op", node.op)
    return origin_of(node.outputs[0]) or "(no module)", op or str(named).partition("{")[0]


def passes_through_stages(y: Symbol) -> bool:
    """Whether kernels can hand it on. Other results come straight from the backend."""
    return isinstance(y.type, ScalarType) or (is_tensor(y) and y.dtype in C_TYPES)


def _evaluated(node: Apply) -> Native:
    evaluate = lengths.evaluator(node)
    return Native(lambda plan, node, *values: evaluate(*values), ALL, NONE)


class Schedule:
    """A function of `data` and `state` that returns `outputs` and applies `updates` in place.

    `frame` and `results` are the graph that is left for the backend. It takes the address of a
    `Frame`, and `data`; it needs state as arguments only where its own nodes read it. What is
    computed from the `steady` part of the state alone is kept until that changes.
    """

    def __init__(
        self,
        data: Sequence[Symbol],
        state: Mapping[Symbol, tuple[int, ...]],
        outputs: Sequence[Symbol],
        updates: Mapping[Symbol, Symbol],
        meter: Meter | None = None,
        may_decide: bool = True,
        steady: Collection[Symbol] = (),
        precision: str = "float32",
    ) -> None:
        self._steady, self._precision = steady, precision
        self._data, self._state, self._meter = set(data), state, meter
        self._is_known = Knowledge()
        lowered = lower([*outputs, *updates.values()], partial(expand, self._is_known))
        self._updates = dict(zip(updates, lowered[len(outputs) :], strict=True))
        self._roots: dict[int, PlanTree[_Progress]] = {}
        nodes = nodes_of(lowered)
        self._clients: dict[Symbol, list[Apply]] = defaultdict(list)
        for node in nodes:
            for x in node.inputs:
                self._clients[x].append(node)
        self._classify(nodes, set(lowered))
        self._compute_ahead(nodes, may_decide)
        if meter:
            meter.outside.update(dict.fromkeys(map(_label, filter(self._is_foreign, nodes))))
        self._outputs = lowered[: len(outputs)]
        self._stages = self._divide(nodes, [*filter(self._leaves_a_stage, self._outputs)])
        self.frame = FRAME_TYPE("frame")
        self.results = self._residual_graph()

    def _leaves_a_stage(self, y: Symbol) -> bool:
        return passes_through_stages(y) or bool(y.owner and not self._is_foreign(y.owner))

    def _classify(self, nodes: Sequence[Apply], results: set[Symbol]) -> None:
        self._native: dict[Apply, Native] = {}
        self._fusible: set[Apply] = set()
        self._choices: set[Apply] = set()
        for node in nodes:
            if internals.is_ifelse(node.op) and all(map(is_tensor, node.inputs)):
                self._choices.add(node)
            elif native := native_form(node, self._is_known):
                self._native[node] = native
            elif is_fusible(node):
                self._fusible.add(node)
            elif body := self._scan_body(node):
                only_last = scan.last_only(node, self._clients, results)
                self._native[node] = Native(partial(scan.launch, body, only_last), scan.lengths)

    def _compute_ahead(self, nodes: Sequence[Apply], may_decide: bool) -> None:
        """Hands to the planner what is cheap for it, and what is known and cannot wait."""

        def needs(node: Apply) -> Sequence[Symbol]:
            if self._is_foreign(node):
                return node.outputs
            if node in self._choices:
                return () if may_decide else node.inputs[:1]
            positions = self._native[node].settings_of(node) if node in self._native else ()
            settings = [node.inputs[i] for i in positions]
            return [x for x in settings if not may_decide or is_float(x)]

        for node in self._is_known.for_the_planner(nodes, needs) - self._choices:
            self._fusible.discard(node)
            self._native[node] = _evaluated(node)

    def _is_foreign(self, node: Apply) -> bool:
        return not (node in self._native or node in self._fusible or node in self._choices)

    def _scan_body(self, node: Apply) -> scan.Body | None:
        """How to plan a scan's body, if all of it runs natively and is the same in every step."""
        if not internals.is_plain_scan(node, lambda length: True):
            return None
        inputs, outputs = internals.inner_graph(node.op)
        inner = Schedule(inputs, {}, outputs, {}, may_decide=False)
        stage, *others = inner._stages
        tasks = [*stage.tasks, *inner._on_demand.values()]
        settings = (task.inputs[i] for task in tasks for i in task.settings)
        if others or not inner._data >= {*stage.imports} or not all(map(inner._is_known, settings)):
            return None

        def body(plan: Plan, arrays: Sequence[Array]) -> list[Array]:
            planner = Planner(plan, dict(zip(inputs, arrays, strict=True)), inner._on_demand)
            planner.run(stage.tasks[::-1])
            return list(map(planner.array, stage.exports))

        return body

    def _divide(self, nodes: Sequence[Apply], outputs: list[Symbol]) -> list[_Stage]:
        # Depth counts hand-overs from the end: even in a stage, odd in the backend.
        depth: dict[Apply, int] = {}
        for node in reversed(nodes):
            parity = self._is_foreign(node)
            least = max((depth[c] for y in node.outputs for c in self._clients[y]), default=0)
            depth[node] = least + (least + parity) % 2
        stages = [_Stage() for _ in range(max(depth.values(), default=0) // 2 + 1)]
        stages[-1].exports = outputs
        results = {*outputs, *self._updates.values()}
        groups = defaultdict(list)
        for node in self._updates_last(nodes, outputs):
            if depth[node] % 2 == 0:
                groups[len(stages) - 1 - depth[node] // 2].append(node)
        foreign = [x for node in nodes if depth[node] % 2 for x in node.inputs]
        sure = surely_computed([*results, *foreign], nodes)
        for number, group in groups.items():
            stage = stages[number]
            stage.tasks = [
                *map(self._task, fuse(group, self._fusible, self._clients, results, sure))
            ]
            produced = (y for node in group for y in node.outputs)
            stage.exports += [y for y in produced if any(depth[c] % 2 for c in self._clients[y])]
        self._connect(stages)
        self._on_demand: dict[Symbol, Task] = {}
        for stage in stages:
            unsure = (task for task in stage.tasks if task.outputs[0] not in sure)
            self._on_demand.update((y, task) for task in unsure for y in task.outputs)
            stage.tasks = [task for task in stage.tasks if task.outputs[0] in sure]
        return stages

    def _updates_last(self, nodes: Sequence[Apply], outputs: list[Symbol]) -> list[Apply]:
        """Delays arithmetic that only feeds updates, until it may overwrite the old state.

        Writes to rows of a table come after even that, so that they never take a copy of it.
        """
        late, last = set[Apply](), set[Apply]()
        for node in reversed(nodes):
            y = node.outputs[0]
            if isinstance(node.op, PutRows) and not self._clients[y]:
                last.add(node)
            may_wait = node in self._fusible or node in last
            if may_wait and y not in outputs and late.issuperset(self._clients[y]):
                late.add(node)
        return sorted(nodes, key=lambda node: (node in last, node in late))

    def _task(self, item: Apply | Fusion) -> Task:
        if isinstance(item, Fusion):
            return Task(
                item.launch, item.inputs, item.outputs, _label(item.nodes[-1], "elementwise")
            )
        if item in self._choices:
            return Task(None, item.inputs, item.outputs, _label(item), settings=[0])
        native = self._native[item]
        return Task(
            lambda plan, *inputs: native.launch(plan, item, *inputs),
            item.inputs,
            item.outputs,
            _label(item),
            native.settings_of(item),
            range(item.nin)[native.shape_only],
        )

    def _connect(self, stages: list[_Stage]) -> None:
        """Works out what each stage takes from the backend."""
        available, slot = set(self._state), FIRST_FREE_SLOT + len(self._state)
        for stage in stages:
            available.update(y for task in stage.tasks for y in task.outputs)
            wanted = [x for task in stage.tasks for x in task.inputs] + stage.exports
            if stage is stages[-1]:  # which writes state, so no draw may be left for later
                apart = (y.owner for y in self._outputs if y.owner and not self._leaves_a_stage(y))
                wanted += self._updates.values()
                wanted += (y for node in apart for y in node.outputs if passes_through_stages(y))
            stage.imports = [
                x
                for x in dict.fromkeys(wanted)
                if x not in available and not isinstance(x, Constant)
            ]
            available.update(stage.imports)
            stage.first_slot = slot
            slot += len(stage.imports) + len(stage.exports)
        self._slots = slot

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
        given = iter(exports)
        results = [
            next(given) if self._leaves_a_stage(y) else rebuild([y], given=known)[0]
            for y in self._outputs
        ]
        return results if exports else [*results, frame]

    def bind(
        self, arrays: Sequence[np.ndarray], threads: int, versions: Sequence[np.ndarray] = ()
    ) -> Frame[_Progress]:
        """A frame that runs on these arrays, which are the state's, dense and in its order."""
        if threads not in self._roots:
            places = {
                x: external(FIRST_FREE_SLOT + i, x.dtype, shape)
                for i, (x, shape) in enumerate(self._state.items())
            }
            steady = frozenset(places[x].block for x in self._steady)
            self._roots[threads] = PlanTree(_Progress(0, threads, places, steady=steady))
        bases = [0] * FIRST_FREE_SLOT + [array.ctypes.data for array in arrays]
        bases += [0] * (self._slots - len(bases))
        words = max(sum(1 + 2 * x.ndim for x in s.imports) + len(s.exports) for s in self._stages)
        written = [i for i, x in enumerate(self._state) if versions and x in self._updates]
        return Frame(self._roots[threads], self._plan, bases, words, versions, written)

    def _plan(self, progress: _Progress, key: list[int], tape: Tape) -> PlanNode[_Progress]:
        """The next plan, for the layouts of a stage's imports or for the outcome of a decision."""
        keep = Keep(progress.steady, progress.kept_end) if progress.steady else None
        stage = self._stages[progress.stage]
        plan = Plan(progress.threads, steady=keep, precision=self._precision)
        read = [tape.given(n, True) for n in key] if progress.asked else stage.read_key(key, tape)
        values, words = dict(progress.values), iter(read)
        for x in progress.asked:
            answer = lengths.known_array([*islice(words, values[x].size)], x.dtype)
            values[x] = answer.reshape(values[x].shape)
        imports = [] if progress.asked else stage.imports
        for slot, x in enumerate(imports, stage.first_slot):
            shape, strides = [*islice(words, x.ndim)], islice(words, x.ndim)
            array = external(slot, x.dtype, shape, [step // itemsize(x.dtype) for step in strides])
            # The backend's own arrays die with this stage, and may be views of the state.
            values[x] = array if x in self._data else _own_copy(plan, array)

        planner = Planner(plan, values, self._on_demand)
        pending = [*progress.pending] if progress.asked else stage.tasks[::-1]
        asked = planner.run(pending)
        is_last = stage is self._stages[-1] and not asked
        first_export = stage.first_slot + len(stage.imports)
        exports = [] if asked else [*map(planner.array, stage.exports)]
        deliveries = [
            (external(i, y.dtype, y.shape), y) for i, y in enumerate(exports, first_export)
        ]
        if is_last:
            deliveries += [(values[x], planner.array(new)) for x, new in self._updates.items()]
        for old, new in deliveries:
            if old.shape != new.shape:
                raise ValueError(f"cannot store shape {new.shape} in shape {old.shape}")
        answers = _side_by_side(plan, [values[x] for x in asked])
        after = progress._replace(
            stage=progress.stage + (not asked), values={}, asked=asked, pending=pending
        )
        kept = set() if is_last else self._hand_on(values, after)
        code, arena_bytes = plan.finish(deliveries, kept | {answers.block} if asked else kept)
        shapes = [length for y in exports for length in y.shape]
        return PlanNode(
            after._replace(kept_end=keep.end) if keep else after,
            keep=keep,
            answers=int(answers.size),
            tape=tape,
            program=[arena_bytes, answers.block.offset, *shapes, *code],
            shape_words=len(shapes),
            owners=plan.constants,
            clocks=self._meter.clocks([step.label for step in plan.steps]) if self._meter else None,
            steps=len(plan.steps),
            first_slot=first_export - len(imports),
            imports=len(imports),
            exports=len(exports),
            last=is_last,
            answers_slot=answers.block.slot or ARENA,
        )

    def _hand_on(self, values: Mapping[Symbol, Any], after: _Progress) -> set[Block]:
        """Gives `after` the values that later plans use. Returns the blocks that those read."""
        stages = self._stages[after.stage :]
        tasks = [*after.pending, *(task for y, task in self._on_demand.items() if y not in values)]
        tasks += (task for stage in stages[bool(after.asked) :] for task in stage.tasks)
        read = {*self._updates, *self._updates.values(), *(y for s in stages for y in s.exports)}
        read.update(x for t in tasks for i, x in enumerate(t.inputs) if i not in t.shape_only)
        used = read.union(*(task.inputs for task in tasks))
        # A branch's task stays marked as done, or it would claim inputs that have lost their place.
        after.values.update((y, None) for y in self._on_demand if y in values)
        after.values.update((x, value) for x, value in values.items() if x in used)
        blocks = (values[x].block for x in read if isinstance(values.get(x), Array))
        return {block for block in blocks if block.slot in (None, ARENA)}


def _side_by_side(plan: Plan, arrays: Sequence[Array]) -> Array:
    """The elements of all, in one new vector of int64."""
    vector, start = plan.empty([sum(x.size for x in arrays)], "int64"), 0
    for x in arrays:
        piece = vector.take(slice(start, start := start + x.size))
        plan.assign(plan.reshape(piece, x.shape), cast(plan, x, "int64"))
    return vector


def _own_copy(plan: Plan, array: Array) -> Array:
    copy = plan.empty_like(array)
    plan.assign(copy, array)
    return copy
