"""Plans a stage's nodes in order, as far as that is possible without looking at values.

A task's settings are the inputs that its plan depends on, such as lengths. Most follow from shapes.
One that does not is a decision: the plan ends by computing it, and the next plan takes the answer
as a size. The tasks in a branch of an ifelse are planned only when that is taken.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pytensor.graph import Constant

from toolkit.graph.branches import branches
from toolkit.graph.nodes import Symbol
from toolkit.kernels.array import Array
from toolkit.kernels.plan import Plan
from toolkit.kernels.step import Label


class Task(NamedTuple):
    """A node, or a fused loop, as the planner runs it."""

    launch: (
        Callable[..., list[Any]] | None
    )  # None for an ifelse, which hands on its branch's values
    inputs: Sequence[Symbol]
    outputs: Sequence[Symbol]
    label: Label
    settings: Sequence[int] = ()
    shape_only: Sequence[int] = ()


class Planner:
    """Adds tasks to `plan`, and their results to `values`: each one's place, or the value itself.

    `on_demand` has the tasks that only branches need, by their outputs.
    """

    def __init__(
        self, plan: Plan, values: dict[Symbol, Any], on_demand: Mapping[Symbol, Task]
    ) -> None:
        self.plan, self.values, self._on_demand = plan, values, on_demand
        self._constants: dict[Symbol, Array] = {}

    def _value(self, x: Symbol) -> Any:
        return x.data if isinstance(x, Constant) else self.values[x]

    def array(self, x: Symbol) -> Array:
        value = self._value(x)
        if isinstance(value, Array):
            return value
        if x not in self._constants:
            self._constants[x] = self.plan.constant(value, x.dtype)
        return self._constants[x]

    def _setting(self, x: Symbol) -> Any:
        value = self._value(x)
        return value.known() if isinstance(value, Array) else value

    def _is_open(self, x: Symbol) -> bool:
        value = self._value(x)
        return isinstance(value, Array) and value.known() is None

    def _missing(self, inputs: Sequence[Symbol]) -> list[Task]:
        return [self._on_demand[x] for x in inputs if x in self._on_demand and x not in self.values]

    def run(self, pending: list[Task]) -> list[Symbol]:
        """Plans the tasks, from the end of the list. If a decision stops it, returns what for."""
        while pending:
            task = pending[-1]
            if any(y in self.values for y in task.outputs):  # two others have asked for it
                pending.pop()
            elif missing := self._missing(task.inputs if task.launch else task.inputs[:1]):
                pending += reversed(missing)
            elif asked := [task.inputs[i] for i in task.settings if self._is_open(task.inputs[i])]:
                return list(dict.fromkeys(asked))
            elif task.launch:
                self.plan.label = task.label
                inputs = (
                    self._setting(x) if i in task.settings else self.array(x)
                    for i, x in enumerate(task.inputs)
                )
                self.values.update(zip(task.outputs, task.launch(self.plan, *inputs), strict=True))
            else:
                condition, if_true, if_false = branches(task.inputs)
                taken = if_true if self._setting(condition) else if_false
                if missing := self._missing(taken):
                    pending += reversed(missing)
                else:
                    self.values.update(zip(task.outputs, map(self._value, taken), strict=True))
        return []
