"""The context in which `symb_forward` runs. It collects all that is not a return value."""

import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from enum import Enum
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import equal_computations

from toolkit.compiler import diagnosis
from toolkit.compiler.options import Options
from toolkit.graph import internals, tree
from toolkit.graph.nodes import Symbol, attribute, is_shared, is_symbol, leaves_of, rebuild
from toolkit.ops import checks
from toolkit.ops.checks import UnmetRequirementError
from toolkit.state.members import Holder, label, named
from toolkit.state.numbers import symbolic_code
from toolkit.state.variables import Derived
from toolkit.state.watch import containers
from toolkit.support import arguments, frames
from toolkit.tracing import habits
from toolkit.tracing.printing import Prints

CALLER = "toolkit.tracing.cache"  # the module that starts traces, where a search of the stack ends


class Purpose(Enum):
    FORWARD = "forward"
    GRADIENTS = "gradients"
    STATISTICS = "statistics"
    UPDATE = "update"


class Trace:
    """One run of the user's symbolic code. `inputs` maps its input symbols to the first arrays."""

    def __init__(
        self,
        root: Holder,
        purpose: Purpose,
        options: Options,
        dtype: str,
        inputs: dict[Symbol, Any],
    ) -> None:
        self.purpose, self.options, self.dtype, self.inputs = purpose, options, dtype, inputs
        self.updates: dict[Symbol, Symbol] = {}
        self.extra_losses: list[Symbol] = []
        self.draws = 0
        self.watched: dict[int, Any] = {id(root): root}  # objects whose attributes shape the graph
        self.afterwards: Callable[[Any], Any] | None = None  # turns each call's result into another
        self.taps: list[tuple[Symbol, Callable[[Any], None]]] = []  # side outputs, and their takers
        self.bodies: list[Symbol] = []  # what loops compute, to find a failure in their first turn
        self.stand_ins: dict[Symbol, Symbol] = {}  # what other roots stand for, in that turn
        self.prints = Prints()
        self.in_place: list[tuple[str, Symbol, Symbol]] = []  # see `note_in_place`
        self.undo: list[Callable[[], None]] = []  # what to call if the trace fails
        self.root = root
        self.scan = internals.current_scan()  # that the whole call is made in, if any
        self._paths = {id(module): path for path, module in named(root, Holder)}
        self._copies: list[Any] = []  # kept, so that their ids stay theirs
        self._stack: list[Any] = []
        self._offered: dict[Symbol, Symbol] = {}
        self._conflicts: set[Symbol] = set()
        self._before: dict[int, tuple[Any, Any]] = {}
        self._remember(root)

    def name_of(self, module: object) -> str:
        path = self._paths.get(id(module))
        kind = label(module)
        return f"{label(self.root)}.{path} ({kind})" if path else kind

    @property
    def origin(self) -> str:
        """The name of the module that is running."""
        return self.name_of(self._stack[-1] if self._stack else self.root)

    def name_like(self, copies: dict[int, Any]) -> None:
        """Gives copies of modules the paths of their originals, whose ids are the keys."""
        for original, twin in copies.items():
            if original in self._paths:
                self._paths[id(twin)] = self._paths[original]
                self._copies.append(twin)

    def watch(self, obj: object) -> None:
        self.watched[id(obj)] = obj

    def latest(self, variable: Symbol) -> Symbol:
        """What `variable` will be after the updates so far, for another to build on."""
        return self.updates.get(variable, variable)

    def update(self, variable: Symbol, value: Any) -> None:
        """Sets what a shared variable becomes after the call, replacing any earlier update."""
        refuse_inside_scan("update state", "apply the layer to the scan's whole result")
        self.updates[variable] = pt.as_tensor_variable(value)

    @contextmanager
    def own_updates(self) -> Iterator[dict[Symbol, Symbol]]:
        """Collects a loop body's updates apart from those before it."""
        outer, self.updates = self.updates, {}
        try:
            yield self.updates
        finally:
            self.updates = outer

    def evaluate(
        self, outputs: Sequence[Symbol], inputs: dict[Symbol, Any], origin: str
    ) -> list[Any]:
        """Runs part of the graph in NumPy, for an error's sake. What cannot be computed is None."""
        outputs = list(outputs)
        while not self.stand_ins.keys().isdisjoint(leaves_of(outputs)):
            outputs = rebuild(outputs, given=self.stand_ins)
        outputs = diagnosis.opened(outputs)
        values = diagnosis.evaluate(outputs, inputs, origin)
        return [values.get(y) for y in outputs]

    def show_prints(self, inputs: dict[Symbol, Any]) -> None:
        """For a call that fails."""
        self.prints.show_before_failing(lambda ys: self.evaluate(ys, inputs, label(self.root)))

    def with_taps(self, outputs: Sequence[Symbol]) -> list[Symbol]:
        """Ends the trace: all that the call must return, with the taps last."""
        own = [*outputs, *(symbol for symbol, _ in self.taps)]
        roots = [*map(pt.as_tensor_variable, own), *self.updates.values()]
        habits.warn_of_dropped_results(self.in_place, roots)
        roots, printing = self.prints.taps(roots)
        self.updates = dict(zip(self.updates, roots[len(own) :], strict=True))
        self.taps += printing
        return [*roots[: len(own)], *(symbol for symbol, _ in printing)]

    def offer_updates(self, module: Any, pairs: Any) -> None:
        """Takes a user's updates. Of several for one variable, the first stays."""
        for pair in pairs.items() if isinstance(pairs, dict) else pairs or ():
            if not (isinstance(pair, tuple | list) and len(pair) == 2 and is_shared(pair[0])):
                raise TypeError(
                    f"expected (shared variable, new value) pairs as updates, got {pair!r}"
                )
            variable, value = pair[0], pt.as_tensor_variable(pair[1])
            names = [path for path, member in named(module, SharedVariable) if member is variable]
            label = names[0] if names else str(variable)
            if variable not in self._offered:
                self._offered[variable] = value
                same = checks.equal(checks.lengths(value), checks.lengths(variable))
                message = f"expected an update of shape {{1}} for {label}, got {{0}}"
                self.update(variable, checks.require(value, same, message, variable))
            elif variable not in self._conflicts and not equal_computations(
                [value], [self._offered[variable]]
            ):
                self._conflicts.add(variable)
                arguments.warn(
                    f"{self.name_of(module)}: {label} has several different updates; only the "
                    "first is applied"
                )

    def _attribute(self, nest: Any) -> None:
        """Notes the running module as the origin of all new nodes behind the symbols in `nest`."""
        attribute(filter(is_symbol, tree.leaves_by_path(nest).values()), self.origin)

    def run(
        self,
        module: Any,
        method: Callable[..., Any],
        inputs: Sequence[Any],
        keywords: dict[str, Any],
    ) -> Any:
        """Calls a symbolic method of `module`, and keeps track of what belongs to whom."""
        self.watch(module)
        self._remember(module)
        self._attribute((inputs, keywords))
        self._stack.append(module)
        try:
            with located(self.name_of(module), self):
                updates_before = len(self.updates)
                result = method(module, *inputs, **keywords)
                module._after_forward(self, inputs, result)
                self._attribute((result, list(self.updates.values())[updates_before:]))
        finally:
            self._stack.pop()
        return result

    def _remember(self, module: Any) -> None:
        if id(vars(module)) not in self._before:
            for _, container, _ in containers(module):
                self._before.setdefault(id(container), (container, container.copy()))

    def forget_stashed_symbols(self) -> None:
        """Undoes ``self.x = symbol``, which would look like a change and would not pickle."""
        for now, before in reversed(self._before.values()):
            if isinstance(now, list):
                if is_stash(now):
                    now[:] = before
                continue
            for key, value in list(now.items()):
                if value is not before.get(key) and is_stash(value):
                    if key in before:
                        now[key] = before[key]
                    else:
                        del now[key]


def is_stash(value: Any) -> bool:
    leaves = tree.leaves_by_path(value).values()
    return any(
        is_symbol(leaf) and not isinstance(leaf, SharedVariable | Derived) for leaf in leaves
    )


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
current = _current.get


def purpose() -> Purpose:
    """What the running trace is for. Symbolic calls outside any trace are like `forward`."""
    trace = current()
    return trace.purpose if trace else Purpose.FORWARD


@contextmanager
def active(trace: Trace) -> Iterator[None]:
    token = _current.set(trace)
    try:
        with symbolic_code():
            yield
    except BaseException as error:
        if isinstance(error, Exception):
            trace.show_prints(trace.inputs)
        for undo in reversed(trace.undo):
            undo()
        raise
    finally:
        _current.reset(token)
        trace.forget_stashed_symbols()


@contextmanager
def differentiating() -> Iterator[list[Symbol]]:
    """Makes modules behave as in a gradient call. Afterwards, the list holds the losses that they
    added, unless an enclosing gradient call will count those."""
    trace, added = current(), list[Symbol]()
    if trace is None or trace.purpose is Purpose.GRADIENTS:
        yield added
        return
    before, earlier = trace.purpose, trace.extra_losses
    trace.purpose, trace.extra_losses = Purpose.GRADIENTS, added
    try:
        yield added
    finally:
        trace.purpose, trace.extra_losses = before, earlier


def is_inside_scan() -> bool:
    """Whether the caller runs in the step function of a scan that the trace has yet to finish."""
    trace = current()
    return internals.current_scan() is not (trace and trace.scan)


def refuse_inside_scan(action: str, remedy: str) -> None:
    if is_inside_scan():
        raise ValueError(f"cannot {action} inside a scan; {remedy}")


def note_in_place(inplace: bool, x: Any, result: Symbol) -> Symbol:
    """The result of a call that took PyTorch's `inplace`, noted in case it is thrown away."""
    if inplace and (trace := current()) and is_symbol(x) and not is_inside_scan():
        trace.in_place.append((trace.origin, x, result))
    return result


@contextmanager
def body() -> Iterator[Callable[[Sequence[Symbol]], list[Symbol]]]:
    """As `Prints.of_body`, in a trace or outside one."""
    trace = current()
    with trace.prints.of_body() if trace else nullcontext(list) as carrying:
        yield carrying


_LOCATED: dict[type, type[Exception]] = {
    **dict.fromkeys([ValueError, UnmetRequirementError, IndexError], diagnosis.LocatedValueError),
    TypeError: diagnosis.LocatedTypeError,
    AttributeError: diagnosis.LocatedAttributeError,
}


@contextmanager
def located(name: str, trace: Trace | None) -> Iterator[None]:
    """Puts `name` on an error, unless it has a name from further in."""
    try:
        yield
    except Exception as error:
        if isinstance(error, diagnosis.Located):
            raise
        text = str(error)
        if isinstance(error, UnmetRequirementError) and trace and error.shown:
            values = trace.evaluate(error.shown, trace.inputs, name)
            if all(value is not None for value in values):
                text = error.restate([np.shape(value) for value in values])
        if (advice := habits.advice_on(error)) and advice not in text:
            text = f"{text}\n{advice}"
        kind = _LOCATED.get(type(error)) if advice or type(error) is not AttributeError else None
        if not kind:
            if not getattr(error, "__notes__", None):
                error.add_note(f"raised while tracing {name}")
            raise
        inner = traceback.walk_tb(error.__traceback__)
        lines = [(frame.f_code.co_filename, n) for frame, n in inner if frames.is_users(frame)]
        line = lines[-1] if lines else frames.users_line(sys._getframe(), CALLER) if trace else None
        raise diagnosis.at_line(kind(f"{name}: {text}"), line) from error
