"""Gradients as values, and modules as pure functions."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from numpy.typing import DTypeLike
from pytensor.compile.ops import view_op
from pytensor.graph import Apply

from toolkit import tracing
from toolkit.compiler.narrowing import narrow
from toolkit.compiler.placeholder import gradients
from toolkit.compiler.program import expand_at_once
from toolkit.func import module_trees
from toolkit.func.function import Function
from toolkit.graph import internals, tree
from toolkit.graph.nodes import Symbol, is_float, is_shared, is_symbol, leaves_of, rebuild, zeros
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.state.members import walk
from toolkit.state.variables import Derived, Parameter
from toolkit.tracing.operands import floating, tensor


def as_floats(nest: Any) -> dict[tree.Path, Symbol]:
    """The leaves of a nest, as floating symbols."""
    found = module_trees.leaves(nest).items()
    return {
        path: floating(np.asarray(x) if isinstance(x, list) else x)[0]
        for path, x in found
        if not isinstance(x, str | bool)
    }


class Varied:
    """A nest of new symbols to differentiate for, with the values of an old one.

    Inside the ``with`` block they have no origin. A scan copies into its body all that it closes
    over, down to such roots, and a gradient would miss the copies. At the block's end they get
    their values.
    """

    def __init__(self, nest: Any) -> None:
        self._values = as_floats(nest)
        self._roots = {path: x.type() for path, x in self._values.items()}
        self.nest = module_trees.replaced(nest, self._roots)

    def __enter__(self) -> Self:
        if trace := tracing.current():
            trace.stand_ins.update(zip(self._roots.values(), self._values.values(), strict=True))
        return self

    def __exit__(self, *error: object) -> None:
        for path, root in self._roots.items():
            Apply(view_op, [self._values[path]], [root])

    def gradient(self, cost: Symbol, dout: Symbol | None = None) -> Any:
        """After the block, the gradient of a scalar, or of an array with the cotangent `dout`.

        Frozen parameters get zeros.
        """
        free = {k: x for k, x in self._roots.items() if getattr(self._values[k], "trainable", True)}
        dout = pt.constant(1, dtype=cost.dtype) if dout is None else dout
        grads = gradients(cost, dout, list(free.values()))
        trace = tracing.current()
        if not trace or tracing.is_inside_scan():  # no later pass would find them
            grads, _ = expand_at_once(grads, free.values())
        found = dict(zip(free, grads, strict=True))
        values = {k: found[k] if k in found else pt.zeros_like(x) for k, x in self._roots.items()}
        return module_trees.replaced(self.nest, values, keep_modules=False)


def _as_cost(value: Any, dout: Any) -> Symbol:
    if dout is None:
        if not is_symbol(value) or value.ndim:
            got = f"rank {value.ndim}" if is_symbol(value) else f"a {type(value).__name__}"
            raise ValueError(
                f"expected a scalar to differentiate, got {got}; pass its cotangent as dout=, or "
                "use has_aux=True"
            )
        return floating(value)[0]
    outputs = {
        path: y for path, y in module_trees.leaves(value).items() if is_symbol(y) and is_float(y)
    }
    given, terms = module_trees.leaves(dout), []
    for path, y in outputs.items():
        if path not in given:
            raise ValueError(
                f"expected dout to have an entry for the output {module_trees.name_of(path)}"
            )
        message = "expected dout to have the output's shape {0}, got {1}"
        entry = np.asarray(given[path]) if isinstance(given[path], list) else given[path]
        terms.append(pt.mul(*checks.require_same_shape(y, tensor(entry), message)).sum())
    return pt.add(pt.zeros((), "float32"), *terms)


class Transformed:
    """A symbolic function that is made from another one, and has its name and its arguments."""

    def __init__(self, f: Callable[..., Any], verb: str) -> None:
        if not callable(f):
            raise TypeError(f"expected a function to {verb}, got {f!r}")
        self.f = f
        self.__name__ = getattr(f, "__name__", None) or getattr(f, "_label", type(f).__name__)
        target = f.symb_forward if isinstance(f, Module) else getattr(f, "_symbolic", f)
        self.__signature__ = inspect.signature(target)


class WithRespectTo(Transformed):
    """A derivative for some of a function's arguments."""

    def __init__(self, f: Callable[..., Any], wrt: Sequence[int | str]) -> None:
        super().__init__(f, "differentiate")
        self.wrt = [self._resolve(which) for which in wrt or [0]]

    def _resolve(self, which: int | str) -> tuple[int | None, str | None]:
        """An argument's position and its name, as far as it has them."""
        declared = self.__signature__.parameters.values()
        kinds = {p.kind for p in declared}
        names = [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        if which in names or (type(which) is int and 0 <= which < len(names)):
            position = which if isinstance(which, int) else names.index(which)
            return position, names[position]
        if type(which) is int and which >= 0 and inspect.Parameter.VAR_POSITIONAL in kinds:
            return which, None
        if isinstance(which, str) and (
            which in self.__signature__.parameters or inspect.Parameter.VAR_KEYWORD in kinds
        ):
            return None, which
        raise ValueError(
            f"{self.__name__}{self.__signature__} has no argument {which!r} to differentiate for"
        )

    def _run(
        self, inputs: Sequence[Any], named: dict[str, Any]
    ) -> tuple[Any, list[Varied], list[Symbol]]:
        """The function's result, the arguments to differentiate for, and the added losses."""
        given: dict[Any, Any] = dict(enumerate(inputs)) | named
        keys = [position if position in given else name for position, name in self.wrt]
        if missing := [key for key in keys if given.get(key) is None]:
            raise TypeError(f"the argument {missing[0]!r} to differentiate for was not given")
        if trace := tracing.current():
            trace.watch(self.f)
        with ExitStack() as stack, tracing.differentiating() as extra_losses:
            varied = {key: stack.enter_context(Varied(given[key])) for key in dict.fromkeys(keys)}
            given |= {key: each.nest for key, each in varied.items()}
            result = self.f(
                *(given[i] for i in range(len(inputs))), **{name: given[name] for name in named}
            )
        return result, [varied[key] for key in keys], extra_losses


class _Differentiated(WithRespectTo):
    """The symbolic function behind `value_and_grad` and `grad`."""

    def __init__(
        self, f: Callable[..., Any], wrt: Sequence[int | str], has_aux: bool, with_value: bool
    ) -> None:
        super().__init__(f, wrt)
        self.has_aux, self.with_value = has_aux, with_value

    def __call__(self, *inputs: Any, dout: Any = None, **named: Any) -> Any:
        result, varied, extra_losses = self._run(inputs, named)
        if self.has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError(
                "with has_aux=True, expected the function to return a pair (value, extras)"
            )
        value, *aux = result if self.has_aux else (result,)
        cost = pt.add(_as_cost(value, dout), *(term.mean() for term in extra_losses))
        grads = [each.gradient(cost) for each in varied]
        if not self.with_value:
            bare = grads[0] if len(grads) == 1 else tuple(grads)
            return (bare, *aux) if aux else bare
        value = cost if dout is None else value
        return ((value, *aux) if aux else value, *grads)


def value_and_grad(
    f: Callable[..., Any], *wrt: int | str, has_aux: bool = False, dtype: DTypeLike | None = None
) -> Function:
    """Returns a function with the arguments of `f` that gives ``(value, gradient, ...)``.

    Each gradient has the shape of its argument. On arrays the function compiles, as with
    `function`. On symbols it stays symbolic, so it can be differentiated again. If the value is not
    a scalar, pass the keyword `dout` of the value's shape, to get the gradient of
    ``sum(dout * value)``.

    Parameters
    ----------
    f : function
        A function of symbols.
    *wrt : str or int
        The names or positions of the arguments to differentiate for, by default the first. They may
        be arrays, modules, or tuples, lists and dicts of those. A module's gradient is a dict with
        the keys of `Module.named_parameters`. It supports arithmetic, and ``model - lr * dmodel``
        is a new model.
    has_aux : bool
        Whether `f` returns ``(value, extras)``. That pair then stands first in the result.
    dtype : "float32" or "float64", optional
        As for `function`.

    Examples
    --------
    >>> value_and_grad(lambda x, y: x * x * y, "x", "y")(3.0, 2.0)
    (array(18., dtype=float32), array(12., dtype=float32), array(9., dtype=float32))
    """
    return Function(_Differentiated(f, wrt, has_aux, with_value=True), dtype)


def grad(
    f: Callable[..., Any], *wrt: int | str, has_aux: bool = False, dtype: DTypeLike | None = None
) -> Function:
    """Returns a function with the arguments of `f` that gives the gradient of its value.

    The gradient has the shape of its argument, and several `wrt` give a tuple of gradients. With
    `has_aux`, the result is ``(gradient, extras)``. The arguments are those of `value_and_grad`.

    Examples
    --------
    >>> float(grad(grad(lambda x: x**3))(2.0))
    12.0
    """
    return Function(_Differentiated(f, wrt, has_aux, with_value=False), dtype)


def functional_call(
    model: Module, parameters: Mapping[str, Symbol], *inputs: Any, **named: Any
) -> Any:
    """Returns a model's symbolic output, with some of its parameters replaced by symbols.

    `parameters` maps dotted names, as in `Module.named_parameters`, to symbols of the same shapes.
    The remaining arguments go to the model, which is not changed.

    Outside the toolkit's own compiled calls, the result is a plain graph in the symbols' dtype, for
    `pytensor.function` or PyMC. The other parameters and the statistics are constants in it, and
    active dropout is refused.
    """
    own = {name: x for name, x in walk(model) if isinstance(x, Parameter | Derived)}
    if unknown := [name for name in parameters if name not in own]:
        raise ValueError(
            f"{type(model).__name__} has no parameter {unknown[0]!r}, only {', '.join(own)}"
        )
    symbols = {name: floating(value)[0] for name, value in parameters.items()}
    dtype = max((x.dtype for x in (symbols or own).values()), default="float32")
    new = {}
    for name, symbol in symbols.items():
        message = f"expected shape {{1}} for {name}, got {{0}}"
        new[id(own[name])], _ = checks.require_same_shape(
            symbol, zeros(own[name].type.shape), message
        )
    twin: Module = module_trees.clone(model, lambda x: new.get(id(x), x))
    trace, given, outputs = tracing.current(), list[Any](), list[Symbol]()
    if not trace:
        structure = tree.flatten((inputs, named), given)
        cast = (x.astype(dtype) if is_float(x) else x for x in map(tensor, given))
        inputs, named = tree.unflatten(structure, cast)
    structure = tree.flatten(twin._symbolic(*inputs, **named), outputs)
    outputs = list(map(pt.as_tensor_variable, outputs))
    others = tree.leaves_by_path((inputs, named)).values() if trace else given
    kept = {x: x for x in (*symbols.values(), *filter(is_symbol, others))}

    # A closure reaches a parameter past the twin, and a scan has an alias of it.
    stored = {id(internals.storage_of(x)): x for x in own.values() if isinstance(x, Parameter)}
    theirs, replaced = set(leaves_of(list(kept))), {}
    for x in leaves_of(outputs):
        if is_shared(x) and x not in theirs:
            if (given_for := new.get(id(stored.get(id(internals.storage_of(x)))))) is not None:
                replaced[x] = given_for.astype(x.dtype)
            elif not trace:
                replaced[x] = pt.constant(internals.shared_value(x).copy(), dtype=x.dtype)
    outputs = rebuild(outputs, given=kept | replaced)
    is_narrow = dtype == "float32" and not trace
    return tree.unflatten(structure, iter(narrow(outputs, (), kept) if is_narrow else outputs))
