"""The parameters that an optimizer is given when it is made, in groups as in PyTorch."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from toolkit.modules.module import Module
from toolkit.optim.settings import Setting
from toolkit.state.variables import Lineage, Parameter

NOTES = ("name", "initial_lr", "param_names")  # what a group may hold besides settings


def is_parameters(value: Any) -> bool:
    """Whether an optimizer's first argument is parameters, and not a rate."""
    is_nest = isinstance(value, Iterable) and not isinstance(value, str)
    return isinstance(value, Module | Parameter) or (is_nest and not hasattr(value, "shape"))


def parameters_in(owner: str, given: Any) -> list[Parameter]:
    """Those of a module, one alone, or an iterable of them, perhaps with their names."""
    if isinstance(given, Module):
        return given.parameters()
    if isinstance(given, set | frozenset):
        raise TypeError(f"{owner}: expected parameters in a fixed order, got a set; use a list")
    items = [given] if isinstance(given, Parameter) or not isinstance(given, Iterable) else given
    found: list[Any] = [x[-1] if isinstance(x, tuple) and len(x) == 2 else x for x in items]
    if wrong := [x for x in found if not isinstance(x, Parameter)]:
        raise TypeError(f"{owner}: expected parameters, got {type(wrong[0]).__name__}")
    return list({id(p): p for p in found}.values())


class Group(MutableMapping[str, Any]):
    """One of `Optimizer.param_groups`: a dict of its live settings, and of its ``"params"``."""

    def __init__(self, settings: Mapping[str, Setting], others: Mapping[str, Any]) -> None:
        self._settings, self._others = settings, dict(others)

    def __getitem__(self, name: str) -> Any:
        return self._settings[name].get() if name in self._settings else self._others[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self._settings:
            self._settings[name].set(value)
        elif name == "params":
            raise TypeError("a group's parameters are fixed; make a new optimizer")
        else:
            self._others[name] = value

    def __delitem__(self, name: str) -> None:
        del self._others[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._others, *self._settings])

    def __len__(self) -> int:
        return len(self._others) + len(self._settings)

    def __repr__(self) -> str:
        return repr(dict(self))


class Given(Module):
    """Holds the parameters under numbers, for a step that is given no model."""

    _unnamed = "members"
    _label = "parameters"

    def __init__(self, members: list[Parameter]) -> None:
        self.members = members


class Selection:
    """The only parameters that an optimizer updates, each with the key of its group's settings."""

    def __init__(self, owner: str, given: Any, settings: Mapping[str, Setting]) -> None:
        is_one = isinstance(given, Module | Parameter | set | frozenset | Mapping)
        entries = [given] if is_one else list(given)
        if not all(isinstance(entry, Mapping) and "params" in entry for entry in entries):
            entries = [{"params": given if is_one else entries}]
        self.groups: list[Group] = []
        self.keys: dict[Lineage, str] = {}
        for number, entry in enumerate(entries):
            parameters, key = parameters_in(owner, entry["params"]), f"#{number}"
            if any(p.lineage in self.keys for p in parameters):
                raise ValueError(f"{owner}: a parameter is in more than one group")
            if wrong := entry.keys() - {"params", *NOTES, *settings}:
                raise ValueError(
                    f"{owner}: a group sets {min(wrong)!r}, but the settings are "
                    f"{', '.join(settings)}"
                )
            self.keys |= {p.lineage: key for p in parameters}
            own = {
                name: s.for_group(key, entry.get(name)) if len(entries) > 1 else s
                for name, s in settings.items()
            }
            self.groups.append(group := Group(own, {"params": parameters}))
            group.update({name: value for name, value in entry.items() if name != "params"})
        if not self.keys:
            raise ValueError(f"{owner}: got no parameters; has a generator been used up?")
        self.model = Given([p for group in self.groups for p in group["params"]])
