"""Optimizer: a transform, together with the state that it keeps for each parameter."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import tracing
from toolkit.func import module_trees
from toolkit.func.function import Function
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, attribute, zeros
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.ops.rows import Rows, rows_in
from toolkit.optim.base import Chain, Transform, Tree, require_support_for_rows
from toolkit.optim.part import Part
from toolkit.optim.settings import Setting, Settings, matches
from toolkit.optim.state import AVERAGE, Store, select
from toolkit.state.members import Holder, named
from toolkit.state.variables import Parameter
from toolkit.tracing.cache import CacheInfo, FunctionCache
from toolkit.tracing.operands import floating, tensor
from toolkit.tracing.trace import Purpose, Trace

Groups = Mapping[str, Mapping[str, Any]] | None


class Optimizer(Settings):
    """Adds the result of a transform to the parameters.

    The transform's hyperparameters are attributes, such as ``opt.lr``; setting one compiles
    nothing.

    Parameters
    ----------
    transform : Transform
    groups : dict, optional
        Other settings for the parameters whose names match a pattern, as in
        ``{"*.bias": {"weight_decay": 0}}``. They can be changed through ``opt.groups[pattern]``.

    Examples
    --------
    >>> from toolkit import optim
    >>> opt = Optimizer(optim.chain(optim.scale_by_adam(), optim.scale(-1e-3)))
    >>> opt.factor
    -0.001
    """

    def __init__(self, transform: Transform, groups: Groups = None) -> None:
        self._transform = transform if isinstance(transform, Chain) else Chain(transform)
        super().__init__(self._transform.settings)
        overrides = [
            (self._setting(name), pattern, self._setting(name).variant(value))
            for pattern, values in (groups or {}).items()
            for name, value in values.items()
        ]
        for setting, pattern, variant in overrides:
            setting.overrides[pattern] = variant
        self._functions = FunctionCache()
        self._functional = Function(_stepped, label=type(self).__name__)
        self._store = Store()

    def _setting(self, name: str) -> Setting:
        if name not in self._settings:
            raise ValueError(
                f"{type(self).__name__}: a group sets {name!r}, but the settings are "
                f"{', '.join(self._settings)}"
            )
        return self._transform.settings[name]

    @property
    def transform(self) -> Chain:
        return self._transform

    @property
    def groups(self) -> dict[str, Settings]:
        found: dict[str, dict[str, Setting]] = {}
        for setting in self._transform.all_settings:
            for pattern, variant in setting.overrides.items():
                found.setdefault(pattern, {})[setting.name] = variant
        return {pattern: Settings(settings) for pattern, settings in found.items()}

    def __getattr__(self, name: str) -> Any:
        if "_store" in vars(self) and name in self._transform.counters:
            values = [
                *self._store.pending.items(),
                *((x.name, x.array) for x in self._store.common.values()),
            ]
            return next(
                (int(x) for key, x in reversed(values) if key.rpartition(".")[2] == name), 0
            )
        return super().__getattr__(name)

    # ---- As a transform ----

    def init(self, params: Tree) -> Any:
        return self._transform.init(params)

    def update(self, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        return self._transform.update(grads, state, params)

    # ---- Stepping ----

    def update_parameters(self, model: Module) -> None:
        """Takes one step from the gradients accumulated in the model's trainable parameters."""
        if not isinstance(model, Module):
            raise TypeError(f"update_parameters: expected a Module, got {type(model).__name__}")
        parameters = model.parameters()
        absent = tuple([p for p in parameters if p.grad.was_missed and p.grad.is_absent])
        rows = [p.grad.rows() for p in parameters if p.grad.touched]
        build = partial(self._build_update, model, absent)
        self._functions.call(model, Purpose.UPDATE, (id(model), absent), build, *rows)

    def _build_update(
        self, model: Module, absent: tuple[Parameter, ...], trace: Trace, *rows: Symbol
    ) -> None:
        parameters = model.parameters()
        tables = dict(zip([p for p in parameters if p.sparse], rows, strict=True))
        moving = [p for p in parameters if p.trainable and p not in absent]
        grads = {p: rows_in(p.grad, tables[p]) if p.sparse else p.grad for p in moving}
        self.trace_update(trace, model, grads)

    def __call__(self, params: Any, grads: Any) -> Any:
        """Takes one step from `params` (a module, an array or a nest), and returns new ones."""
        return self._functional(self, params, grads)

    def trace_update(
        self,
        trace: Trace,
        model: Holder,
        grads: Mapping[Parameter, Symbol | Rows],
        condition: Symbol | None = None,
    ) -> None:
        """Adds to `trace` a step in place, on gradients of some of a model's parameters."""
        params = dict(named(model, Parameter))
        chosen = {name: grads[p] for name, p in params.items() if p in grads}
        for name, value in self.trace_step(trace, params, chosen, condition).items():
            trace.update(params[name], value)

    def trace_step(
        self, trace: Trace, everything: Tree, grads: Tree, condition: Symbol | None = None
    ) -> Tree:
        """The new values of those parameters that have `grads`. The state's updates go to `trace`.

        Unless `condition` is None or holds, all stands still. For a gradient that is `Rows`, none
        of them named twice, the transform sees only those rows of the parameter and of its state.
        """
        trace.watch(self)
        self._check_groups(everything)
        if not grads:
            return {}
        part = Part(everything, grads)
        for name in part.tables:
            require_support_for_rows(self._transform, name)
        whole: Tree = {name: everything[name] for name in part.grads}
        first = self.init({name: _example(p) for name, p in whole.items()})
        buffers = tree.map_with_paths(partial(self._store.buffer, whole, trace.dtype), first)
        self._store.met(
            trace.root,
            everything,
            lambda: self.init({name: _example(p) for name, p in everything.items()}),
        )
        params: Tree = {name: part.of((name,), p) for name, p in whole.items()}
        state = tree.map_with_paths(lambda path, x: part.of(path, trace.latest(x)), buffers)
        steps, new_state = self.update(part.grads, state, params)
        if differences := tree.leaves_by_path(state).keys() ^ tree.leaves_by_path(new_state).keys():
            raise ValueError(
                "the optimizer's state must keep the structure that init gave it; these differ: "
                f"{differences}"
            )
        values = {
            name: self._transform.constrain(p + steps[name], p, name) for name, p in params.items()
        }
        if condition is not None:
            values = select(condition, values, params)
            new_state = select(condition, new_state, self._transform.after_overflow(state))
        new = tree.leaves_by_path(new_state)
        for path, buffer in tree.leaves_by_path(buffers).items():
            value = pt.as_tensor_variable(new[path]).astype(buffer.dtype)
            trace.update(buffer, part.put(path, trace.latest(buffer), value))
        values = {name: part.put((name,), whole[name], x) for name, x in values.items()}
        made = [*values.values(), *map(trace.latest, tree.leaves_by_path(buffers).values())]
        attribute(made, type(self).__name__, set(part.grads.values()))
        return values

    def _check_groups(self, names: Collection[str]) -> None:
        for pattern in self.groups:
            if not any(matches(name, pattern) for name in names):
                raise ValueError(
                    f"the group {pattern!r} matches no parameter; they are {', '.join(names)}"
                )

    # ---- State ----

    def averaged(self, model: Module) -> Any:
        """A new model with the weights that `optim.ema` averages, and the model's statistics."""
        if "ema_decay" not in self._settings:
            raise ValueError("this optimizer keeps no averages; wrap it in optim.ema")
        values: dict[str, np.ndarray] = {}
        for name, parameter in model.named_parameters():
            own = self._store.by_parameter.get(parameter.lineage, {})
            found = [
                x for key, x in self._store.pending.items() if key.endswith(f"{AVERAGE}.{name}")
            ]
            found += [buffer.array for key, buffer in own.items() if key[-1] == AVERAGE]
            values.update((name, average) for average in found)
        return module_trees.with_parameters(model, values)

    def _numbers(self) -> dict[str, Setting]:
        found: dict[str, Setting] = {}
        for i, setting in enumerate(self._transform.all_settings):
            name = f"settings.{i}.{setting.name}"
            found |= {name: setting} | {
                f"{name}.{pattern}": s for pattern, s in setting.overrides.items()
            }
        return found

    def state_dict(self) -> dict[str, np.ndarray]:
        """Copies of the state and numeric hyperparameters. Schedules are code, and left out."""
        return {
            name: s.buffer.get_value() for name, s in self._numbers().items() if not s.schedule
        } | self._store.values()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replaces all state. Entries are matched to parameters by name at their next step."""
        settings, name = self._numbers(), type(self).__name__
        try:
            store = self._store.successor(
                self, {k: v for k, v in state.items() if k not in settings}
            )
        except (TypeError, ValueError) as error:
            raise ValueError(f"cannot load this state into {name}: {error}") from None
        if missing := [
            key for key, setting in settings.items() if key not in state and not setting.schedule
        ]:
            raise ValueError(f"cannot load this state into {name}: missing {', '.join(missing)}")
        numbers = {
            key: setting.checked(state[key]) for key, setting in settings.items() if key in state
        }
        self._store = store
        for key, value in numbers.items():
            settings[key].set(value)

    def cache_info(self) -> CacheInfo:
        """How many functions this optimizer has compiled itself, and how many calls needed none."""
        return CacheInfo(
            *map(sum, zip(self._functions.info(), self._functional.cache_info(), strict=True))
        )


def _example(p: Symbol) -> np.ndarray:
    """What a transform's `init` sees of a parameter: its value if it has one, else zeros."""
    source = getattr(p, "source", p)
    return np.broadcast_to(
        source.readable if isinstance(source, Parameter) else np.zeros((), p.dtype), p.type.shape
    )


def _sized(trace: Trace, name: str, leaf: Any) -> Symbol:
    """A parameter, held to its first call's shape, for which the optimizer's state is made."""
    (p,) = floating(leaf)
    if None not in p.type.shape:
        return p
    (value,) = trace.evaluate([p], trace.inputs, name)
    if value is None:
        raise ValueError(f"cannot tell the shape of {name}; give it with pt.specify_shape")
    message = (
        f"the optimizer's state for {name} has shape {{1}}, but got shape {{0}}; use a new "
        "optimizer"
    )
    return checks.require_same_shape(p, zeros(np.shape(value)), message)[0]


def _stepped(opt: Optimizer, params: Any, grads: Any) -> Any:
    trace = tracing.current()
    if trace is None:
        raise TypeError("an optimizer keeps state, so it takes symbols only inside tk.function")
    own = module_trees.leaves(params)
    given = module_trees.matching(own, grads)
    paths = {module_trees.name_of(path): path for path in own}
    chosen = {}
    everything = {name: _sized(trace, name, own[path]) for name, path in paths.items()}
    for name, p in everything.items():
        if getattr(p, "trainable", True):
            message = f"the trees do not match: {name} has shapes {{1}} and {{0}}"
            chosen[name], _ = checks.require_same_shape(
                tensor(given[paths[name]]).astype(p.dtype), p, message
            )
    values = opt.trace_step(trace, everything, chosen)
    return module_trees.replaced(params, {paths[name]: value for name, value in values.items()})


def promoted(transform: Chain, *parts: Any) -> Any:
    """`transform`, as an optimizer if any of the `parts` that it is made of is one."""
    return Optimizer(transform) if any(isinstance(part, Optimizer) for part in parts) else transform


def chain(*transforms: Transform) -> Any:
    """Applies transforms in turn. A chain that holds an optimizer is an optimizer."""
    return promoted(Chain(*transforms), *transforms)
