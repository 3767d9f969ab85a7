"""Describes the public interface as lines of text, which a later release must still honour."""

import argparse
import ast
import importlib
import inspect
from unittest import mock

import train

PACKAGES = [
    "toolkit",
    *(f"toolkit.{name}" for name in ("bayes", "data", "init", "layers", "losses", "mcmc")),
    *(f"toolkit.{name}" for name in ("optim", "optim.schedules", "random", "distributed")),
    *(f"toolkit.{name}" for name in ("debug", "functional", "metrics", "optim.lr_scheduler")),
    "toolkit.onnx",
    "toolkit.sklearn",
    "toolkit.compat",
    *(f"toolkit.compat.deepfried2{name}" for name in ("", ".init", ".utils")),
]
OPERATORS = {"__call__", "__getitem__", "__setitem__", "__iter__", "__len__"}
OPERATORS |= {"__add__", "__radd__", "__mul__", "__rmul__"}


def _is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("toolkit")


def _plain(default):
    try:
        return default if ast.literal_eval(repr(default)) == default else ...
    except (ValueError, SyntaxError):
        return default if default is inspect.Parameter.empty else ...


def signature(function):
    """Without annotations. A default that is no literal shows as Ellipsis."""
    function = function.__init__ if inspect.isclass(function) else function
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty, default=_plain(p.default)) for p in parameters]
    return str(inspect.Signature(bare))


def _members(cls, public_bases):
    """The methods and properties of a class, less those that it has from a public base."""
    for name in dir(cls):
        if name.startswith("_") and name not in OPERATORS:
            continue
        member = inspect.getattr_static(cls, name)
        if any(inspect.getattr_static(base, name, None) is member for base in public_bases):
            continue
        if isinstance(member, property) and _is_ours(member.fget):
            yield name
        elif inspect.isroutine(member) and _is_ours(getattr(cls, name, None)):
            yield name + signature(getattr(cls, name))


def public_objects():
    for package in PACKAGES:
        module = importlib.import_module(package)
        own = [k for k, x in vars(module).items() if getattr(x, "__module__", "") == package]
        for name in getattr(module, "__all__", [name for name in own if name[0] != "_"]):
            yield f"{package}.{name}", getattr(module, name)


def names():
    """A line ``name``, ``name(parameters)`` or ``subclass < base`` for each public thing."""
    objects = dict(public_objects())
    classes = {x: name for name, x in objects.items() if inspect.isclass(x)}
    for name, value in objects.items():
        yield name + signature(value) if callable(value) else name
        if inspect.isclass(value):
            bases = [base for base in value.__mro__[1:] if base in classes]
            yield from (f"{name} < {classes[base]}" for base in bases[:1])
            yield from (f"{name}.{member}" for member in _members(value, bases))


def flags():
    """For each flag of scripts/run, how many values it takes, their type, default and choices."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse_args:
        parse_args.side_effect = SystemExit
        try:
            train.parse([])
        except SystemExit:
            parser = parse_args.call_args.args[0]
    return {
        flag: {
            "values": action.nargs,
            "type": getattr(action.type, "__name__", "str"),
            "default": str(action.default),
            "choices": action.choices,
        }
        for action in parser._actions
        for flag in action.option_strings
    }
