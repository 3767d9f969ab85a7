"""Hyperparameters that can change without a compile, and differ by parameter name."""

import copy
import math
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import tracing
from toolkit.graph.nodes import Symbol
from toolkit.state.variables import Buffer
from toolkit.support import arguments


def matches(name: str, pattern: str) -> bool:
    """As in a shell, except that "*.bias" also matches a model's own "bias".

    A name also matches the key of its group.
    """
    return (
        pattern == getattr(name, "group", None)
        or fnmatchcase(name, pattern)
        or (pattern.startswith("*.") and fnmatchcase(name, pattern[2:]))
    )


class Setting:
    """A number or a tuple of `count` numbers; if `may_be_schedule`, also a function of the step."""

    replaced: Callable[[Symbol], Symbol] | None = None  # a schedule, while a number stands for it
    is_inherited = False  # whether it is a group's, and changes when the optimizer's own does

    def __init__(
        self,
        owner: str,
        name: str,
        value: Any,
        least: float = 0,
        below: float = math.inf,
        count: int | None = None,
        may_be_schedule: bool = False,
    ) -> None:
        self._owner, self.name, self._least, self._below = owner, name, least, below
        self._may_be_schedule = may_be_schedule
        self.buffer = Buffer(np.zeros(() if count is None else count), dtype="float64", name=name)
        self.schedule: Callable[[Symbol], Symbol] | None = None
        self.overrides: dict[str, Setting] = {}  # by pattern; the first that matches holds
        self.set(value)

    @property
    def owner(self) -> str:
        return self._owner

    def get(self) -> Any:
        value = self.buffer.array.tolist()
        return self.schedule or (tuple(value) if isinstance(value, list) else value)

    def checked(self, value: Any) -> np.ndarray:
        shape = self.buffer.array.shape
        if shape and np.shape(value) != shape:
            raise ValueError(
                f"{self._owner}: expected {shape[0]} numbers for {self.name}, got {value!r}"
            )
        numbers = [
            arguments.number(self._owner, self.name, x, self._least)
            for x in (value if shape else [value])
        ]
        if max(numbers) >= self._below:
            raise ValueError(
                f"{self._owner}: expected {self.name} below {self._below}, got {value}"
            )
        return np.reshape(numbers, shape)

    def set(self, value: Any) -> None:
        if callable(value) and self._may_be_schedule:
            self.schedule, self.replaced = value, None
        else:
            self.buffer.array[...] = self.checked(value)
            if self.schedule:
                self.schedule, self.replaced = None, self.schedule
        for variant in self.overrides.values():
            if variant.is_inherited:
                variant.set(value)

    def variant(self, value: Any) -> "Setting":
        """A setting with the same rules and another value."""
        other = copy.copy(self)
        other.buffer, other.overrides = copy.deepcopy(self.buffer), {}
        other.schedule = other.replaced = None
        other.set(value)
        return other

    def for_group(self, key: str, value: Any) -> "Setting":
        """Adds a group's own setting. With a value of None, it follows this one."""
        self.overrides[key] = own = self.variant(self.get() if value is None else value)
        own.is_inherited = value is None
        return own

    def of(self, parameter: str | None = None, step: Any = None) -> Symbol:
        """The value for a parameter, as float64."""
        fitting = (s for key, s in self.overrides.items() if parameter and matches(parameter, key))
        chosen = next(fitting, self)
        if trace := tracing.current():
            trace.watch(self)
            trace.watch(chosen)
            trace.watch(chosen.schedule)
        if chosen.schedule is None:
            return chosen.buffer
        return pt.as_tensor_variable(chosen.schedule(step.astype("float64")))


class Settings:
    """Shows a dict of settings as attributes, and refuses a misspelt one."""

    def __init__(self, settings: dict[str, Setting]) -> None:
        vars(self)["_settings"] = settings

    def __getattr__(self, name: str) -> Any:
        settings = vars(self).get("_settings", {})
        if name not in settings:
            raise AttributeError(
                f"{type(self).__name__} has no {name!r}; its settings are {', '.join(settings)}"
            )
        return settings[name].get()

    def __setattr__(self, name: str, value: Any) -> None:
        settings = vars(self).get("_settings", {})
        if name in settings:
            settings[name].set(value)
        elif name.startswith("_") or not type(self).__module__.startswith("toolkit."):
            super().__setattr__(name, value)
        else:
            raise AttributeError(
                f"{type(self).__name__} has no {name!r} to set; its settings are "
                f"{', '.join(settings)}"
            )

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={s.get()}" for name, s in self._settings.items())
        return f"{type(self).__name__}({settings})"
