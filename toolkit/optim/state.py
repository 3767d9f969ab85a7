"""Where an optimizer keeps its transform's state."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from toolkit.func.module_trees import name_of
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol
from toolkit.optim.base import Transform
from toolkit.optim.progress import Name, TableName, owner_of
from toolkit.state.members import named
from toolkit.state.variables import Buffer, Lineage, Parameter
from toolkit.support import arguments

AVERAGE = "averaged_weights"  # the key under which `ema` keeps them
WINDOW_WEIGHT = "window_weight"  # `apply_every`'s, which a checkpoint may lack


def _forms_of_names(transform: Transform) -> list[set[tuple[str, ...]]]:
    """For each kind of parameter, the names of a transform's state, cut where its name stands."""
    mark = "<parameter>"
    examples: list[dict[str, Any]] = [
        {Name(mark): np.zeros((2,) * rank, "float32")} for rank in range(5)
    ]
    examples.append({TableName(mark): np.zeros((2, 2), "float32")})
    states = map(transform.init, examples)
    return [{(*name_of(path).split(mark),) for path in tree.leaves_by_path(x)} for x in states]


def _fits(name: str, pieces: tuple[str, ...]) -> bool:
    if len(pieces) == 1:
        return name == pieces[0]
    return name.startswith(pieces[0]) and name[len(pieces[0]) + 1 :].endswith(pieces[-1])


class Store:
    """What stands under a parameter's name belongs to its lineage: it survives freezing,
    renaming and ``model - lr * dmodel``, while a replaced layer starts afresh."""

    def __init__(self) -> None:
        self.common: dict[tree.Path, Buffer] = {}
        self.by_parameter: WeakKeyDictionary[Lineage, dict[tree.Path, Buffer]] = WeakKeyDictionary()
        self.models: WeakKeyDictionary[Lineage, weakref.ref[Any]] = WeakKeyDictionary()
        self.pending: dict[str, np.ndarray] = {}  # loaded, but not yet met

    def buffer(
        self, params: Mapping[str, Symbol], dtype: str, path: tree.Path, first: Any
    ) -> Buffer:
        shelf, key, name = self.common, path, name_of(path)
        if owner := owner_of(path):
            dtype = params[owner].dtype
            if lineage := getattr(params[owner], "lineage", None):
                shelf = self.by_parameter.setdefault(lineage, {})
                key = tuple(part for part in path if part is not owner)
        first = np.asarray(first)
        dtype = dtype if first.dtype.kind == "f" else first.dtype.name
        if key not in shelf or shelf[key].type.shape != first.shape:
            buffer = Buffer(first, dtype=dtype)
            if name in self.pending:
                buffer.set_value(
                    buffer.converted(self.pending[name], f"the loaded optimizer state {name}")
                )
                del self.pending[name]
            shelf[key] = buffer
        shelf[key].switch_dtype(dtype)
        shelf[key].name = name
        return shelf[key]

    def has_state(self, p: Symbol, first: Callable[[], Any]) -> bool:
        """Whether a parameter has been stepped, here or before the state was saved."""
        if getattr(p, "lineage", self) in self.by_parameter:
            return True
        paths = filter(owner_of, tree.leaves_by_path(first())) if self.pending else ()
        return not self.pending.keys().isdisjoint(map(name_of, paths))

    def buffers(self) -> Iterator[Buffer]:
        for shelf in (self.common, *self.by_parameter.values()):
            yield from shelf.values()

    def values(self) -> dict[str, np.ndarray]:
        """All state by name. A replaced parameter's gives way to that of its replacement."""
        models = {lineage: model() for lineage, model in self.models.items()}
        alive = {id(model): model for model in models.values() if model is not None}
        held = {key: {p.lineage for _, p in named(m, Parameter)} for key, m in alive.items()}
        own: dict[str, list[Buffer]] = {}
        gone: dict[str, Buffer] = {}
        for lineage, shelf in self.by_parameter.items():
            for buffer in shelf.values():
                if lineage in held.get(id(models.get(lineage)), ()):
                    own.setdefault(str(buffer.name), []).append(buffer)
                else:
                    gone[str(buffer.name)] = buffer
        if clashes := [name for name, buffers in own.items() if len(buffers) > 1]:
            raise ValueError(
                f"this optimizer steps several models, and {clashes[0]} would name state of more "
                "than one; give each its own optimizer, or make them children of one module"
            )
        buffers = [*self.common.values(), *gone.values(), *(buffer for (buffer,) in own.values())]
        loaded = {name: array.copy() for name, array in self.pending.items()}
        return loaded | {str(buffer.name): buffer.get_value() for buffer in buffers}

    def met(self, model: object, params: Mapping[str, Symbol], first: Callable[[], Any]) -> None:
        """Notes whose parameters these are, and reports loaded state that is not in `first()`."""
        self.models.update(
            (p.lineage, weakref.ref(model)) for p in params.values() if hasattr(p, "lineage")
        )
        known = set(map(name_of, tree.leaves_by_path(first()))) if self.pending else set()
        strays = [key for key in self.pending if key not in known]
        if strays:
            arguments.warn(
                f"the loaded optimizer state {', '.join(strays[:5])} matches no parameter's "
                "name, and is dropped"
            )
            self.pending = {key: value for key, value in self.pending.items() if key not in strays}

    def successor(self, transform: Transform, values: Mapping[str, Any]) -> "Store":
        """A store of loaded values, checked as far as is possible without the model."""
        kinds = _forms_of_names(transform)
        forms = set.union(*kinds)
        if foreign := [name for name in values if not any(_fits(name, form) for form in forms)]:
            raise ValueError(
                f"this state is another optimizer's: unexpected {', '.join(foreign[:5])}"
            )
        needed = (form for form in set.intersection(*kinds) if not form[-1].endswith(WINDOW_WEIGHT))
        missing = ["*".join(form) for form in needed if not any(_fits(x, form) for x in values)]
        if values and missing:
            raise ValueError(
                f"this state is another optimizer's: missing {', '.join(sorted(missing))}"
            )
        for buffer in self.buffers():
            if buffer.name in values:
                buffer.converted(values[str(buffer.name)])
        store = Store()
        store.pending = {name: tree.to_array(value).copy() for name, value in values.items()}
        return store

    def __getstate__(self) -> Any:
        return self.common, list(self.by_parameter.items()), self.pending

    def __setstate__(self, state: Any) -> None:
        self.models = WeakKeyDictionary()
        self.common = state[0]
        self.by_parameter = WeakKeyDictionary(state[1])
        self.pending = state[2]
