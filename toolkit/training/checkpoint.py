"""Saving and loading models together with all that their training depends on."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np

from toolkit.func.protocols import TracedOptimizer, follows
from toolkit.graph import tree
from toolkit.state import state_dict
from toolkit.state.members import Holder, named
from toolkit.state.variables import State
from toolkit.support import arguments, world
from toolkit.support.files import PathLike
from toolkit.tracing import cache, stream
from toolkit.training import archive
from toolkit.training.step import TrainStep

EXTRA, RANDOM, FIT = "extra", "random", "fit"
_DRAWS = SimpleNamespace(state_dict=stream.state, load_state_dict=stream.restore)


def _parts_by_name(given: Any) -> tree.Entries:
    if not isinstance(given, Mapping):
        return None
    for key in given:
        if not isinstance(key, str) or not key or "/" in key:
            raise ValueError(f"expected names that are strings without a slash, got {key!r}")
    return given.items()


def _named(given: Any, top: str) -> Iterable[tuple[str, Any]]:
    for path, part, entries in tree.walk(given, _parts_by_name, (top,)):
        if entries is None and part is not None:
            name = "/".join(map(str, path))
            if isinstance(part, type) or not (
                isinstance(part, Holder) or hasattr(part, "load_state_dict")
            ):
                raise TypeError(
                    f"expected {name} to be a module, an optimizer, a step, another object with "
                    f"state_dict and load_state_dict, or a dict of those; got {type(part).__name__}"
                )
            yield name, part


def parts_of(model: Any, optimizer: Any, others: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The objects by their names in the file. A step stands for its optimizer and its loss scale,
    and for what it trains unless that is listed too."""
    if isinstance(model, TrainStep) and optimizer is None:
        model, optimizer = model.model, model
    parts = dict(_named(model, "model"))
    parts.update(_named(optimizer, "optimizer"))
    parts.update(_named(others, "model"))
    listed = {
        x for part in parts.values() if isinstance(part, Holder) for _, x in named(part, State)
    }
    for name, step in list(parts.items()):
        if isinstance(step, TrainStep):
            parts[name] = step.opt
            if step._scale:
                parts[f"{name}/loss_scale"] = step._scale
            if not listed.issuperset(state_dict.saved_state(step.model).values()):
                parts[f"{name}/model"] = step.model
    return parts


def save(path: PathLike, model: Any, optimizer: Any = None, **extra: Any) -> None:
    """Writes a checkpoint, for `load` to read.

    Even if writing is interrupted, `path` holds either the whole old file or the whole new one.

    Parameters
    ----------
    path : str or path
        The file to write.
    model, optimizer : object
        Each is a module, an optimizer, a `TrainStep`, any other object with `state_dict` and
        `load_state_dict`, or a dict of those.
    **extra
        Arrays, numbers, strings, and lists or dicts of those, for `load` to return.
    """
    write(path, parts_of(model, optimizer), extra)


def write(path: PathLike, parts: Mapping[str, Any], extra: Mapping[str, Any]) -> None:
    if world.current.rank == 0:
        with cache.LOCK:
            states = {
                name: state_dict.values(part) if isinstance(part, Holder) else part.state_dict()
                for name, part in parts.items()
            }
            states |= {RANDOM: stream.state(), EXTRA: extra}
        trained = {
            k: states[k]
            for k, x in parts.items()
            if follows(x, TracedOptimizer) or isinstance(x, Holder)
        }
        _protect(path, trained)
        archive.write(path, states)
    world.current.follow_root()


def _is_spoilt(value: Any) -> bool:
    return (
        isinstance(value, np.ndarray) and value.dtype.kind == "f" and not np.isfinite(value).all()
    )


def _protect(path: PathLike, states: Mapping[str, Any]) -> None:
    """Refuses to replace a sound file by state that is not. A mask's infinities are in both."""
    spoilt = {key: x for key, x in tree.leaves_by_path(states).items() if _is_spoilt(x)}
    try:
        old = tree.leaves_by_path(Contents.of(path).states) if spoilt else {}
    except (ValueError, FileNotFoundError):  # there is nothing to lose
        return
    for key, value in spoilt.items():
        if not _is_spoilt(old[key]) if key in old else np.isnan(value).any():
            raise FloatingPointError(
                f"{'/'.join(map(str, key))} is not finite, so it is not saved over {path}; load "
                "that to go on, or save this state under another name"
            )


def load(
    path: PathLike, model: Any, optimizer: Any = None, *, strict: bool = True
) -> dict[str, Any]:
    """Loads a checkpoint, or plain safetensors weights, into objects that you have built.

    The arguments may leave out parts of what was saved, and ``load(path, None)`` only reads the
    extras. If they cover it all, random draws also go on from where they were.

    Parameters
    ----------
    path : str or path
        A file, the index of a sharded model, or a folder that holds one of those.
    model, optimizer : object
        What to load into, in the form that `save` was given.
    strict : bool
        If False, modules take the entries that the file has, and a warning names the missing ones.

    Returns
    -------
    dict
        The extra keyword arguments of `save`.

    Raises
    ------
    ValueError
        If the file is damaged, newer or does not match. Nothing has changed then.
    """
    parts, contents = parts_of(model, optimizer), Contents.of(path)
    contents.load_into(parts, strict)
    return contents.extra


class Contents(NamedTuple):
    """A file that has been read, and found whole."""

    path: str
    states: dict[str, Any]
    extra: dict[str, Any]
    draws: dict[str, Any] | None

    @classmethod
    def of(cls, path: PathLike) -> Self:
        try:
            states, is_checkpoint = archive.read(path)
        except ValueError as error:
            raise ValueError(f"cannot load {path}: {error}") from None
        states = states if is_checkpoint else {"model": states}
        return cls(str(path), states, states.pop(EXTRA, {}), states.pop(RANDOM, None))

    def load_into(self, parts: Mapping[str, Any], strict: bool = True) -> None:
        try:
            if missing := [name for name in parts if name not in self.states]:
                known = ", ".join(map(str, self.states))
                raise ValueError(f"it has no {', '.join(missing)}, only {known}")
            is_whole = self.draws and parts and parts.keys() >= self.states.keys() - {FIT}
            with cache.LOCK:
                own = {RANDOM: _DRAWS} if is_whole else {}
                _assign({**parts, **own}, self.states | {RANDOM: self.draws}, strict)
        except ValueError as error:
            raise ValueError(f"cannot load {self.path}: {error}") from None


def _note_missing(name: str, model: Holder, state: Mapping[str, Any]) -> None:
    own = state_dict.saved_state(model)
    supplied = {x for key, x in own.items() if key in state}
    if own and not supplied:
        raise ValueError(
            f"none of its keys, such as {[*state][:3]}, is the model's, as {[*own][:3]} are"
        )
    if missing := [key for key, x in own.items() if x not in supplied and not x.may_be_missing]:
        arguments.warn(f"{name}: the file lacks {', '.join(missing)}, which keep their values")


def _assign(parts: Mapping[str, Any], states: Mapping[str, Any], strict: bool) -> None:
    """Loads all or nothing: modules are checked first, and the other objects can be put back."""
    loads = []
    with ExitStack() as undo:
        for name, part in sorted(parts.items(), key=lambda item: not isinstance(item[1], Holder)):
            try:
                if isinstance(part, Holder):
                    loads.append(state_dict.prepare(part, states[name], strict))
                    _note_missing(name, part, states[name])
                else:
                    undo.callback(part.load_state_dict, part.state_dict())
                    part.load_state_dict(states[name])
            except (ValueError, *archive.MISFITS) as error:
                raise ValueError(f"{name}: {error}") from None
        undo.pop_all()
    for commit in loads:
        commit()
