"""Modules as values: copies with other parameters, and arithmetic on nests that hold them."""

import copy
import operator
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import tracing
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, cast_like, is_symbol
from toolkit.state import members
from toolkit.state.members import Holder, named
from toolkit.state.variables import Derived, Parameter, State


def _own_entries(value: Any) -> tree.Entries:
    """What belongs to one module alone. Settings that hold no state are shared with its clones."""
    if value is None or isinstance(value, (str, int, float, State)):
        return None
    entries = members.entries_of(value)
    if entries is None or isinstance(value, (Holder, dict, list, tuple)):
        return entries
    return entries if named(value, State | Derived) else None


def clone(value: Any, convert: Callable[[Any], Any], copies: dict[int, Any] | None = None) -> Any:
    """A module with all its state passed through `convert`. Ties are kept, and settings shared.

    `copies` gets the new objects, under the ids of the old.
    """
    copies = {} if copies is None else copies
    visits = tree.walk(value, _own_entries)
    for _, x, entries in visits:
        if id(x) in copies:
            continue
        if isinstance(x, (State, Derived)):
            if getattr(x, "is_lazy", False):
                raise ValueError(
                    "a lazy layer has yet to learn its sizes; call the model once, or load weights"
                )
            copies[id(x)] = convert(x)
        elif entries is not None and not isinstance(x, tuple):
            copies[id(x)] = copy.copy(x)
    for _, x, entries in reversed(visits):  # so that a tuple comes after its items
        items = {key: copies.get(id(item), item) for key, item in entries or ()}
        if isinstance(x, tuple) and entries is not None:
            copies.setdefault(id(x), tree.sequence(type(x), list(items.values())))
        elif items:
            twin = copies[id(x)]
            inside = (
                twin if isinstance(x, (dict, list)) and not isinstance(x, Holder) else vars(twin)
            )
            for key, item in items.items():
                inside[key] = item
    return copies.get(id(value), value)


def describe(value: Any, seen: dict[int, tuple[int, Any]]) -> Any:
    """Equal for a module and its clones, until anything but the values of their state differs.

    It holds the ids of settings, so it is good only while a clone keeps those alive. `seen`
    gets each object that is met, by its id, with its number.
    """

    def one(x: Any, entries: tree.Entries) -> Any:
        if x is None or isinstance(x, (str, int, float)):
            return x, type(x)
        if entries is not None and isinstance(x, (list, tuple)):
            return len(x)
        if id(x) in seen:
            return "again", seen[id(x)][0]
        seen[id(x)] = len(seen), x
        if isinstance(x, State):
            return x.type, isinstance(x, Parameter) and (x.lineage, x.trainable)
        return ("object", id(x)) if entries is None else (type(x), *[key for key, _ in entries])

    return tuple([one(x, entries) for _, x, entries in tree.walk(value, _own_entries)])


def parameters_of(module: Holder) -> dict[str, Any]:
    return dict(named(module, Parameter | Derived))


def with_parameters(module: Holder, values: Mapping[str, Any]) -> Any:
    """A new module with some parameters replaced, by arrays or by symbols."""
    own = parameters_of(module)
    new = {id(own[name]): value for name, value in values.items()}
    if not tree.has_symbols(values):
        checked = {
            id(own[name]): own[name].converted(value, name) for name, value in values.items()
        }
        return clone(module, lambda x: x.successor(checked.get(id(x), x.readable)))

    def convert(x: Any) -> Symbol:
        if id(x) not in new:
            return x
        value = pt.as_tensor_variable(new[id(x)])
        if value.ndim != x.ndim:
            raise ValueError(
                f"expected shape {x.type.shape} for a parameter, got rank {value.ndim}"
            )
        return Derived.of(cast_like(value, x), x)

    copies: dict[int, Any] = {}
    twin = clone(module, convert, copies)
    if trace := tracing.current():
        trace.name_like(copies)
    return twin


def leaves(nest: Any) -> dict[tree.Path, Any]:
    """The arrays and symbols of a nest. A module counts as a dict of its parameters."""
    found: dict[tree.Path, Any] = {}
    for path, leaf in tree.leaves_by_path(nest, lists_are_arrays=True).items():
        if isinstance(leaf, Holder):
            found.update(((*path, name), p) for name, p in parameters_of(leaf).items())
        else:
            found[path] = leaf
    return found


def trainable(nest: Any) -> dict[tree.Path, Any]:
    """The `leaves` that may move: all but frozen parameters."""
    return {path: x for path, x in leaves(nest).items() if getattr(x, "trainable", True)}


def replaced(nest: Any, values: Mapping[tree.Path, Any], keep_modules: bool = True) -> Any:
    """`nest` with other `leaves`. Unless `keep_modules`, a module becomes a `Tree`."""

    def convert(path: tree.Path, leaf: Any) -> Any:
        if not isinstance(leaf, Holder):
            return values.get(path, leaf)
        own = {
            name: values[key] for name in parameters_of(leaf) if (key := (*path, name)) in values
        }
        return with_parameters(leaf, own) if keep_modules else Tree(own)

    return tree.map_with_paths(convert, nest, lists_are_arrays=True)


def name_of(path: tree.Path) -> str:
    return ".".join(map(str, path)) or "value"


def matching(own: Mapping[tree.Path, Any], other: Any) -> dict[tree.Path, Any]:
    """The `leaves` of `other`, checked to have the paths and the known lengths of `own`."""
    found = leaves(other)
    if found.keys() != own.keys():
        missing, extra = (
            ", ".join(map(name_of, sorted(a.keys() - b, key=str))) or "nothing"
            for a, b in ((own, found), (found, own))
        )
        raise ValueError(f"the trees do not match: the second lacks {missing}, and adds {extra}")
    for path, leaf in own.items():
        shapes = [x.type.shape if is_symbol(x) else np.shape(x) for x in (leaf, found[path])]
        if len(shapes[0]) != len(shapes[1]) or any(
            a != b and None not in (a, b) for a, b in zip(*shapes, strict=True)
        ):
            raise ValueError(
                f"the trees do not match: {name_of(path)} has shapes {shapes[0]} and {shapes[1]}"
            )
    return found


def tree_map(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Applies a function to each array in a structure, and returns the results in the same form.

    A structure is a module, a module's gradient, or a tuple, list or dict of arrays or of those.
    With `others` of the same form, the function gets one array from each. A module gives a new
    module, in which shared parameters are still shared.

    Examples
    --------
    >>> tree_map(lambda a, b: a + b, {"x": 1.0}, {"x": 2.0})
    {'x': 3.0}
    """
    own = leaves(first)
    rest = [matching(own, other) for other in others]
    is_symbolic = tracing.current() or any(
        is_symbol(x) and not isinstance(x, State) for t in (own, *rest) for x in t.values()
    )

    def operand(x: Any) -> Any:
        if isinstance(x, State) and not is_symbolic:
            return x.readable
        return np.asarray(x) if isinstance(x, list) else x

    return replaced(
        first, {path: function(*(operand(t[path]) for t in (own, *rest))) for path in own}
    )


def _leafwise(function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def method(self: "Tree", other: Any) -> Any:
        if isinstance(other, Mapping | Holder):
            return tree_map(function, *((other, self) if is_reflected else (self, other)))
        if not isinstance(other, Number) and getattr(other, "ndim", None) != 0:
            raise TypeError(
                f"expected a scalar, a like tree or a module, got {type(other).__name__}"
            )
        if isinstance(other, np.generic | np.ndarray):
            other = other.item()  # which widens nothing
        return tree_map(lambda x: function(other, x) if is_reflected else function(x, other), self)

    return method


class Tree(tree.KeptDict):
    """Arrays by parameter name, such as a module's gradient, with leafwise ``+ - * /``."""

    __array_ufunc__ = None
    __array_priority__ = 1000

    __add__, __radd__ = _leafwise(operator.add), _leafwise(operator.add, True)
    __sub__, __rsub__ = _leafwise(operator.sub), _leafwise(operator.sub, True)
    __mul__, __rmul__ = _leafwise(operator.mul), _leafwise(operator.mul, True)
    __truediv__, __rtruediv__ = _leafwise(operator.truediv), _leafwise(operator.truediv, True)

    def __neg__(self) -> Any:
        return tree_map(operator.neg, self)
