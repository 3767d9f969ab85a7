"""What a gradient transform is, and how transforms are put together."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from toolkit import tracing
from toolkit.func.protocols import follows
from toolkit.graph.nodes import Symbol
from toolkit.ops.checks import all_of
from toolkit.optim.groups import Selection
from toolkit.optim.progress import Progress, TableName, choose, select
from toolkit.optim.settings import Setting

# Symbols, or in `init` arrays, by parameter name.
Tree = Mapping[str, Any]


class Transform(Protocol):
    """Turns gradients into other gradients, or in the end into the step that is added."""

    def init(self, params: Tree) -> Any:
        """The first state: any nest of arrays. Entries under a parameter's name follow it."""

    def update(self, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        """The transformed gradients and the next state, built from symbols."""


def filled_like(param: np.ndarray, value: float = 0) -> np.ndarray:
    return np.broadcast_to(param.dtype.type(value), param.shape)


class Base:
    """The built-in transforms' further interface."""

    # Whether it may be given just those rows of a sparse parameter that have a gradient.
    works_on_rows = False

    takes_infinity = takes_nan = False  # whether a gradient with those can leave p finite
    sees_idle_parameters = False  # whether its state changes for one that has no gradient
    squares = False  # whether it keeps the squares of its gradients, which overflow before those do
    reads_weight = False  # that of `Progress`

    def __init__(self, *settings: Setting) -> None:
        self.settings = {setting.name: setting for setting in settings}
        self.counters: tuple[str, ...] = ()  # keys of state that the optimizer shows as attributes

    @property
    def label(self) -> str:
        """What the user calls it."""
        return next(iter(self.settings.values())).owner

    def constrain(self, new: Symbol, old: Symbol, name: str) -> Symbol:
        """What a parameter becomes, given its value after the step and before."""
        return new


class PerParameter(Base):
    """A transform that treats each parameter by itself.

    `update_one` gets the settings in the gradient's dtype, and as float64 under ``exact``.
    """

    def init_one(self, param: np.ndarray) -> Any:
        return None

    def update_one(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        raise NotImplementedError

    def update_rows(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        return self.update_one(g, state, p, s)

    def init(self, params: Tree) -> Tree:
        return {name: self.init_one(param) for name, param in params.items()}

    def update(self, grads: Tree, state: Tree, params: Tree) -> tuple[Tree, Tree]:
        steps, states = {}, {}
        for name, g in grads.items():
            exact = {key: setting.of(name) for key, setting in self.settings.items()}
            s = SimpleNamespace(
                exact=SimpleNamespace(**exact), **{k: x.astype(g.dtype) for k, x in exact.items()}
            )
            update = self.update_rows if isinstance(name, TableName) else self.update_one
            steps[name], states[name] = update(g, state[name], params[name], s)
        return steps, states


class Chain(Base):
    """Transforms applied in turn. Where two have a setting of one name, the later one's shows."""

    works_on_rows = True
    selection: Selection | None = None  # if the optimizer was made with parameters

    def __init__(self, *transforms: Transform) -> None:
        super().__init__()
        for transform in transforms:
            if getattr(transform, "is_outermost", False):
                raise TypeError(
                    f"{type(transform).__name__} must be the outermost wrapper; put this inside it"
                )
            if not follows(transform, Transform):
                raise TypeError(
                    f"expected a transform, with init and update methods, got {transform!r}"
                )
        # An optimizer stands for its transform.
        self.transforms: list[Any] = [getattr(t, "transform", t) for t in transforms]
        self.all_settings: list[Setting] = []
        for transform in self.transforms:
            if isinstance(transform, Base):
                self.settings |= transform.settings
                self.selection = getattr(transform, "selection", None) or self.selection
                self.counters += transform.counters
                self.all_settings += getattr(transform, "all_settings", transform.settings.values())

    def init(self, params: Tree) -> Any:
        return [transform.init(params) for transform in self.transforms]

    def members(self) -> Iterator[Any]:
        """Itself, and the transforms in it at any depth."""
        yield self
        for transform in self.transforms:
            yield from transform.members() if isinstance(transform, Chain) else [transform]

    def update(self, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        steps, _, state = self.step(progress := Progress(), grads, state, params)
        return progress.steps(steps), state

    def step(
        self, progress: Progress, grads: Tree, state: Any, params: Tree
    ) -> tuple[Tree, Tree, Any]:
        """A whole update: the steps if it is applied, the new parameters and the new state."""
        steps, new = self.run(progress, grads, state, params)
        if progress.may_skip:
            progress.is_finite = all_of([progress.is_finite, *progress.fitting])
        values = dict(params or {})
        for name, step in steps.items() if params else ():
            moved = self.constrain(params[name] + step, params[name], name)
            values[name] = choose(progress.moves(name), moved, params[name])
        return (
            steps,
            values,
            self.conclude(progress, select(progress.is_finite, new, state), values),
        )

    def run(self, progress: Progress, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        """This chain's part of an update."""
        states = []
        for transform, old in zip(self.transforms, state, strict=True):
            if isinstance(transform, Chain):
                grads, new = transform.run(progress, grads, old, params)
            else:
                if isinstance(transform, Base) and transform.squares:
                    progress.note_squaring(grads)
                grads, new = checked_update(transform, grads, old, params)
                grads, new = progress.updates(grads), progress.state(new, old)
            states.append(new)
        return grads, states

    def conclude(self, progress: Progress, state: Any, values: Tree) -> Any:
        """The state, once all is decided and the parameters have these new `values`."""
        pairs = zip(self.transforms, state, strict=True)
        return [
            t.conclude(progress, own, values) if isinstance(t, Chain) else own for t, own in pairs
        ]

    def constrain(self, new: Symbol, old: Symbol, name: str) -> Symbol:
        for transform in self.transforms:
            new = transform.constrain(new, old, name) if isinstance(transform, Base) else new
        return new


def checked_update(transform: Any, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
    if (trace := tracing.current()) and not isinstance(transform, Base):
        trace.watch(transform)
    result = transform.update(grads, state, params)
    is_pair = isinstance(result, tuple) and len(result) == 2
    if not (is_pair and isinstance(result[0], Mapping) and result[0].keys() == grads.keys()):
        raise TypeError(
            f"{type(transform).__name__}.update must return (updates, state), with updates keyed "
            "like grads"
        )
    return {name: result[0][name] for name in grads}, result[1]


def require_support_for_rows(transform: Any, name: TableName) -> None:
    if not getattr(transform, "works_on_rows", False):
        is_own = isinstance(transform, Base)
        remedy = (
            "train the table with SGD, Adagrad or Adam, and clipping"
            if is_own
            else "set works_on_rows = True on it if it may leave the other rows alone"
        )
        raise ValueError(
            f"{transform.label if is_own else type(transform).__name__} cannot update just some "
            f"rows, as the sparse parameter {name} needs; {remedy}, or use sparse=False"
        )
    for inner in transform.transforms if isinstance(transform, Chain) else ():
        require_support_for_rows(inner, name)
