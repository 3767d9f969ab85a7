"""Optimizer: a transform, together with the state that it keeps for each parameter."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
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
from toolkit.ops.magnitude import global_norm, is_finite
from toolkit.ops.rows import Rows, rows_in
from toolkit.optim.base import (
    Base,
    Chain,
    Transform,
    Tree,
    checked_update,
    require_support_for_rows,
)
from toolkit.optim.groups import Group
from toolkit.optim.part import Part
from toolkit.optim.progress import Name, Progress
from toolkit.optim.settings import Setting, Settings, matches
from toolkit.optim.state import AVERAGE, Store
from toolkit.state.members import Holder, named
from toolkit.state.variables import Parameter
from toolkit.support import arguments
from toolkit.tracing.cache import CacheInfo, FunctionCache
from toolkit.tracing.operands import floating, tensor
from toolkit.tracing.trace import Purpose, Trace

Groups = Mapping[str, Mapping[str, Any]] | None

_REPLACED = (
    "/replaced_schedule"  # marks, after its name, a number that was set in a schedule's place
)


class Optimizer(Settings):
    """Updates parameters by a transform, and keeps the state that this needs.

    A transform is a rule that turns gradients into steps, which are added to the parameters. Its
    settings become attributes, such as ``opt.lr``, and changing one compiles nothing.

    Give the optimizer to `TrainStep` or `fit`, or call `update_parameters` after accumulating
    gradients. ``opt(params, grads)`` returns new parameters instead of changing the old ones.

    Parameters
    ----------
    transform : Transform
        Usually a `chain` that ends in a negative `scale`.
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
        """The chain of transforms that turns gradients into steps."""
        return self._transform

    @property
    def groups(self) -> dict[str, Settings]:
        """A dict from each pattern to an object whose attributes are that pattern's settings."""
        found: dict[str, dict[str, Setting]] = {}
        for setting in self._transform.all_settings:
            for pattern, variant in setting.overrides.items():
                found.setdefault(pattern, {})[setting.name] = variant
        return {pattern: Settings(settings) for pattern, settings in found.items()}

    @property
    def param_groups(self) -> list[Group]:
        """The settings as dicts that can be changed, as in PyTorch.

        There is one for each group of parameters that the optimizer was made with, or else one for
        its own settings; and then one for each pattern in `groups`.
        """
        if "_param_groups" not in vars(self):
            selection = self._transform.selection
            own = selection.groups if selection else [Group(self._settings, {})]
            patterns = {key: x for key, x in self.groups.items() if key not in self._group_keys}
            others = [Group(x._settings, {"name": key}) for key, x in patterns.items()]
            self._param_groups = [*own, *others]
        return list(self._param_groups)

    @property
    def _group_keys(self) -> list[str]:
        selection = self._transform.selection
        return [f"#{i}" for i in range(len(selection.groups))] if selection else []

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
        """Returns the transform's first state, for a dict of parameter arrays by name."""
        return self._transform.init(params)

    def update(self, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        """Returns the steps to add and the next state, for dicts of symbols by parameter name."""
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
        if self._reads_weight:
            shares = (p.grad.share.in_a_mean for p in parameters if p.grad.share)
            rows.append(np.array(float(max(shares, default=1))))
        self._functions.call(model, Purpose.UPDATE, (id(model), absent), build, *rows)

    def _given(self, method: str, instead: str) -> Module:
        if not self._transform.selection:
            raise TypeError(
                f"{type(self).__name__} was made without parameters, so it has none for "
                f"{method}(); write {instead}, or pass model.parameters() first when making it"
            )
        return self._transform.selection.model

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Takes one step from the gradients accumulated in the parameters that it was given.

        The optimizer must have been made with parameters, as in ``SGD(model.parameters())``. A
        `closure` is called first, and its result is returned.
        """
        model, result = self._given("step", "opt.update_parameters(model)"), closure and closure()
        self.update_parameters(model)
        return result

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Sets to zero the gradients of the parameters that it was made with."""
        self._given("zero_grad", "model.zero_grad_parameters()").zero_grad_parameters()

    @cached_property
    def _reads_weight(self) -> bool:
        return self._any("reads_weight")

    def _any(self, quality: str, if_foreign: bool = False) -> bool:
        """Whether any of the transforms has one of the qualities that `Base` lists."""
        members = self._transform.members()
        return any(getattr(x, quality) if isinstance(x, Base) else if_foreign for x in members)

    def _build_update(
        self, model: Module, absent: tuple[Parameter, ...], trace: Trace, *rows: Symbol
    ) -> None:
        parameters = model.parameters()
        tables = dict(zip([p for p in parameters if p.sparse], rows, strict=False))
        moving = [p for p in parameters if p.trainable and p not in absent]
        grads = {p: rows_in(p.grad, tables[p]) if p.sparse else p.grad for p in moving}
        self.trace_update(trace, model, grads, None, rows[-1] if self._reads_weight else 1)

    def __call__(self, params: Any, grads: Any) -> Any:
        """Takes one step from `params` (a module, an array or a nest), and returns new ones."""
        return self._functional(self, params, grads)

    def trace_update(
        self,
        trace: Trace,
        model: Holder,
        grads: Mapping[Parameter, Symbol | Rows],
        condition: Symbol | None = None,
        weight: Any = 1,
    ) -> None:
        """Adds to `trace` a step in place, on gradients of some of a model's parameters."""
        params = dict(named(model, Parameter))
        chosen = {name: grads[p] for name, p in params.items() if p in grads}
        for name, value in self.trace_step(trace, params, chosen, condition, weight).items():
            trace.update(params[name], value)

    def trace_step(
        self,
        trace: Trace,
        everything: Tree,
        grads: Tree,
        condition: Symbol | None = None,
        weight: Any = 1,
    ) -> Tree:
        """The new values of the parameters that move. The state's updates go to `trace`.

        Unless `condition` is None or holds, all stands still. `weight` is that of the gradients in
        a mean over micro-batches. For a gradient that is `Rows`, none of them named twice, the
        transform sees only those rows of the parameter and of its state.
        """
        trace.watch(self)
        self._check_groups(everything)
        groups = self._groups_of(everything)
        if self._transform.selection:
            grads = {name: g for name, g in grads.items() if name in groups}
        if not grads:
            return {}
        idle = self._idle({name: p for name, p in everything.items() if name not in grads})
        part = Part(
            everything, {**grads, **{name: pt.zeros_like(p) for name, p in idle.items()}}, groups
        )
        for name in part.tables:
            require_support_for_rows(self._transform, name)
        whole: Tree = {name: everything[name] for name in part.grads}
        buffers = self._buffers(trace, everything, whole)
        params: Tree = {name: part.of((name,), p) for name, p in whole.items()}
        state = tree.map_with_paths(lambda path, x: part.of(path, trace.latest(x)), buffers)
        frozen = {name for name, p in idle.items() if not p.trainable}
        progress = Progress(
            weight,
            True if condition is None else condition,
            True,
            dict.fromkeys(idle, False),
            frozen,
        )
        is_guarded = trace.options.guards_loss and condition is None
        given = self._guarded(part.grads) if is_guarded else part.grads
        is_plain = type(self).update is Optimizer.update
        transform = self._transform if is_plain else _Overridden(self)
        _, values, new_state = transform.step(progress, given, state, params)
        new = tree.leaves_by_path(new_state)
        for path, buffer in tree.leaves_by_path(buffers).items():
            if new[path] is not buffer:
                value = pt.as_tensor_variable(new[path]).astype(buffer.dtype)
                trace.update(buffer, part.put(path, trace.latest(buffer), value))
        values = {k: part.put((k,), whole[k], x) for k, x in values.items() if x is not params[k]}
        made = [*values.values(), *map(trace.latest, tree.leaves_by_path(buffers).values())]
        attribute(made, type(self).__name__, set(part.grads.values()))
        return values

    def _first_state(self, params: Tree) -> Any:
        return self.init({name: _example(p) for name, p in params.items()})

    def _idle(self, others: Tree) -> Tree:
        """Those of the parameters without a gradient whose state may change all the same."""
        if not self._any("sees_idle_parameters"):
            return {}
        return {
            name: p
            for name, p in others.items()
            if self._store.has_state(p, partial(self._first_state, {Name(name): p}))
        }

    def _buffers(self, trace: Trace, everything: Tree, stepped: Tree) -> Any:
        """The nest of variables that holds the state for the `stepped` parameters."""
        known, first = len(self._store.by_parameter), self._first_state(stepped)
        buffers = tree.map_with_paths(partial(self._store.buffer, stepped, trace.dtype), first)
        self._store.met(trace.root, everything, partial(self._first_state, everything))
        if len(self._store.by_parameter) > known and self._any("sees_idle_parameters"):
            self._generation = object()  # steps that were traced before would miss the new state
        return buffers

    def _guarded(self, grads: Tree) -> Tree:
        """Gradients that fail the call if they would spoil the parameters."""
        if self._any("takes_nan", if_foreign=True):
            return grads
        norm, (name, first) = global_norm(grads.values()), next(iter(grads.items()))
        is_fine = ~pt.isnan(norm) if self._any("takes_infinity") else is_finite(norm)
        check = checks.RequireFiniteGradient("a gradient is not finite", (None,) * first.ndim)
        return {**grads, name: check(first, is_fine, norm)}

    def _groups_of(self, params: Tree) -> dict[str, str]:
        """By name, the group of each parameter that the optimizer was made with."""
        keys = self._transform.selection.keys if self._transform.selection else {}
        lineages = {name: getattr(p, "lineage", None) for name, p in params.items()}
        found = {name: keys[lineage] for name, lineage in lineages.items() if lineage in keys}
        if keys and not found:
            raise ValueError(
                f"{type(self).__name__} was made with other parameters than these; make a new one"
            )
        return found

    def _check_groups(self, names: Collection[str]) -> None:
        for pattern in self.groups:
            if pattern not in self._group_keys and not any(
                matches(name, pattern) for name in names
            ):
                raise ValueError(
                    f"the group {pattern!r} matches no parameter; they are {', '.join(names)}"
                )

    # ---- State ----

    def averaged(self, model: Module) -> Any:
        """Returns a copy of the model with the averaged weights that `optim.ema` has kept.

        Buffers, such as running statistics, have the model's present values.
        """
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
        """Returns copies of the state and the numeric settings. Schedules are not included."""
        numbers = {name: s for name, s in self._numbers().items() if not s.schedule}
        marks = {name + _REPLACED: np.array(True) for name, s in numbers.items() if s.replaced}
        return {k: s.buffer.get_value() for k, s in numbers.items()} | marks | self._store.values()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replaces all state. Entries are matched to parameters by name at their next step.

        A schedule stays, unless the saved run had it too and replaced it by a number.
        """
        settings, name = self._numbers(), type(self).__name__
        own = {k: v for k, v in state.items() if str(k).removesuffix(_REPLACED) not in settings}
        try:
            store = self._store.successor(self, own)
        except (TypeError, ValueError) as error:
            raise ValueError(f"cannot load this state into {name}: {error}") from None
        values = {
            key: setting.checked(state[key])
            if key in state
            else setting.schedule or setting.replaced
            for key, setting in settings.items()
        }
        if missing := [key for key, value in values.items() if value is None]:
            raise ValueError(
                f"cannot load this state into {name}: missing {', '.join(missing)}; was that a "
                "schedule, or is this another optimizer's state?"
            )
        for key, setting in settings.items():
            if setting.schedule and key in state and key + _REPLACED not in state:
                arguments.warn(
                    f"{name}: the saved state has {setting.name}={values.pop(key)}, but this "
                    f"optimizer has a schedule, which stays; set {setting.name} to change that"
                )
        self._store = store
        for key, value in values.items():
            settings[key].set(value)

    def cache_info(self) -> CacheInfo:
        """Returns how many functions this optimizer has compiled, and how many calls reused one."""
        return CacheInfo(
            *map(sum, zip(self._functions.info(), self._functional.cache_info(), strict=True))
        )


class _Overridden(Chain):
    """The transform of an optimizer whose class has an `update` of its own."""

    def __init__(self, opt: Optimizer) -> None:
        self._opt, self.transforms = opt, [opt.transform]

    def run(self, progress: Progress, grads: Tree, state: Any, params: Tree) -> tuple[Tree, Any]:
        steps, new = checked_update(self._opt, grads, state, params)
        return steps, progress.state(new, state)

    def conclude(self, progress: Progress, state: Any, values: Tree) -> Any:
        return state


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
    """Joins transforms into one, in which each gets the result of the one before.

    If any of them is an optimizer, so is the result. Otherwise wrap it in `Optimizer`.

    Examples
    --------
    >>> from toolkit import optim
    >>> opt = chain(optim.clip_by_global_norm(1.0), optim.Adam(lr=0.01))
    >>> opt.max_norm, opt.lr
    (1.0, 0.01)
    """
    return promoted(Chain(*transforms), *transforms)
