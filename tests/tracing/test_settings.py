"""An edit of a settings object is honoured, wherever the traced code finds that object."""

import argparse
import logging
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support import Apply

import toolkit as tk


@pytest.fixture(autouse=True)
def _without_compiling():
    tk.set_backend("python")


class Plain:
    def __init__(self, **values):
        for name, value in values.items():
            setattr(self, name, value)


class Slotted:
    __slots__ = ("__hidden", "extra", "value")
    __init__ = Plain.__init__


class SlottedChild(Slotted):
    """It has both slots and a dict."""


@dataclass
class Record:
    value: object
    extra: object = None


@dataclass(slots=True)
class SlottedRecord:
    value: object
    extra: object = None


@dataclass(frozen=True, slots=True)
class Frozen:
    table: dict = field(default_factory=dict)


class Kind(Enum):
    ONE = 1


KINDS = [Plain, Slotted, SlottedChild, Record, SlottedRecord, SimpleNamespace, argparse.Namespace]


def assign(new):
    return lambda config: setattr(config, "value", new)


# A value that stands for 2, how to read that, and an edit that makes it 3.
EDITS = [
    (lambda: 2.0, lambda c: c.value, assign(3.0)),
    (lambda: np.float32(2), lambda c: c.value, assign(np.float32(3))),
    (lambda: {"a": 2}, lambda c: c.value["a"], lambda c: c.value.update(a=3)),
    (lambda: {"a": [2]}, lambda c: sum(c.value["a"]), lambda c: c.value["a"].append(1)),
    (lambda: ({2},), lambda c: sum(c.value[0]), lambda c: c.value[0].add(1)),
    (lambda: Slotted(value=2), lambda c: c.value.value, lambda c: assign(3)(c.value)),
    (lambda: [Plain(value=2)], lambda c: c.value[0].value, lambda c: assign(3)(c.value[0])),
    (lambda: Frozen({1: 2}), lambda c: c.value.table[1], lambda c: c.value.table.update({1: 3})),
]


class Scaled(tk.Module):
    def __init__(self, config, read):
        self.config, self.read = config, read

    def symb_forward(self, x):
        return x * self.read(self.config)


def held(config, read):
    return Scaled(config, read)


def in_a_module_argument(config, read):
    return partial(tk.function(lambda model, x: model(x)), Scaled(config, read))


def passed(config, read):
    return partial(tk.function(lambda config, x: x * read(config)), config)


def closed_over(config, read):
    return tk.function(lambda x: x * read(config))


def differentiated(config, read):
    return tk.grad(closed_over(config, read))


def as_a_default(config, read):
    return tk.function(lambda x, config=config: x * read(config))


def in_a_partial(config, read):
    return tk.function(partial(lambda x, config: x * read(config), config=config))


WAYS = [held, in_a_module_argument, passed, closed_over, differentiated, as_a_default, in_a_partial]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", KINDS)
def test_an_edit_is_honoured(kind, way):
    for make, read, edit in EDITS:
        config = kind(value=make(), extra=[Kind.ONE, np.dtype("f"), np.tanh, {"a": np.int8(1)}])
        call = way(config, read)
        assert [call(1.0), call(1.0)] == [2, 2]
        edit(config)
        assert call(1.0) == 3


class Mixed:
    """Settings beside data and a counter."""

    def __init__(self):
        self.rows, self.log, self.itself = np.zeros(5), logging.getLogger("mixed"), self
        self.half, self.size = 1, 0

    @property
    def scale(self):
        return 2 * self.half

    def apply(self, x):
        return x * self.scale


class Agent(tk.Module):
    def __init__(self, config):
        self.config, self.replay = config, Mixed()

    def symb_forward(self, x):
        return self.scaled(x)

    def scaled(self, x):
        return x * self.config.scale


@pytest.mark.parametrize(
    "way", [Agent, lambda c: tk.function(lambda x: x * c.scale), lambda c: tk.function(c.apply)]
)
def test_of_other_objects_what_the_code_names_is_watched(way, monkeypatch):
    config, traces, scale = Mixed(), [], Mixed.scale.fget
    monkeypatch.setattr(Mixed, "scale", property(lambda self: traces.append(1) or scale(self)))
    call = way(config)
    assert call(1.0) == 2
    config.size += 1
    getattr(call, "replay", Mixed()).half += 1
    assert (call(1.0), len(traces)) == (2, 1)
    config.half = 4
    assert call(1.0) == 8


def test_classes_and_dicts_as_settings():
    class Config:
        scale = 2

    options = {"shift": 0}
    call = tk.function(lambda x: x * Config.scale + options["shift"])
    model = Scaled(Config(), lambda config: config.scale)
    assert [call(1.0), model(1.0)] == [2, 2]
    Config.scale = 3
    assert [call(1.0), model(1.0)] == [3, 3]
    options["shift"] = 1
    assert call(1.0) == 4


def test_a_slot_may_be_set_later_or_hold_an_array():
    model = Scaled(Slotted(), lambda config: getattr(config, "value", 2))
    assert model(1.0) == 2
    model.config.value = 3
    assert model(1.0) == 3
    model.config.value = np.array([4, 5])
    assert list(model(1.0)) == [4, 5]


def test_an_unchanged_object_is_not_traced_again():
    traces, config = [], SlottedRecord({"a": {np.float32(2)}}, Plain(value=Slotted(value=1)))
    model = Scaled(config, lambda config: traces.append(1) or 2)
    call = tk.function(lambda config, x: traces.append(1) or x * config.table["a"])
    frozen = Frozen({"a": 2})
    assert [model(1.0), model(1.0)] == [2, 2]
    assert [call(frozen, 1.0), call(frozen, 1.0)] == [2, 2]
    assert len(traces) == 2


def test_watching_adds_nothing_to_the_state():
    model = Apply(lambda x: x)
    model.config = Plain(value={"a": 1}, teacher=tk.layers.Linear(2, 2))
    assert not model.state_dict()


def test_an_object_of_arrays_is_no_argument():
    with pytest.raises(TypeError, match="expected an array of real numbers, got Record"):
        tk.function(lambda batch: batch.value)(Record(np.ones(2)))
