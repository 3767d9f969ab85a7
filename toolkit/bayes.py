"""Networks inside PyMC models. Each is one node there, in eval mode and PyMC's dtype."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.tensor.random.op import RandomVariable

from toolkit import tracing
from toolkit.bridge import joining
from toolkit.bridge.sealed import seal
from toolkit.func.grad import functional_call
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, is_made_by, is_symbol
from toolkit.modules.module import Module, in_mode
from toolkit.optim.settings import matches
from toolkit.state.variables import Parameter
from toolkit.support import extras

__all__ = ["frozen", "initial_values", "load_draw", "with_priors"]

# The deviation of a normal prior about zero, or a function (name, shape) -> random variable.
Prior = float | Callable[..., Symbol]

joining.register()


def _output(model: Module, varying: Mapping[str, Symbol], inputs: Any, named: Any) -> Any:
    constants = {
        name: pt.constant(
            p.get_value().astype(pytensor.config.floatX), dtype=pytensor.config.floatX
        )
        for name, p in model.named_parameters()
    }
    with in_mode([model], False):
        result = functional_call(model, constants | dict(varying), *inputs, **named)
    if tracing.current():
        return result
    outputs: list[Symbol] = []
    structure = tree.flatten(result, outputs)
    given = filter(is_symbol, tree.leaves_by_path((varying, inputs, named)).values())
    return tree.unflatten(structure, iter(seal(type(model).__name__, outputs, {*given})))


def frozen(model: Module, *inputs: Any, **named: Any) -> Any:
    """Returns a trained model's output as a symbol, for use in a PyMC model.

    The model runs in eval mode on the given inputs, with its present weights and statistics as
    constants. Gradients still flow to inputs that are random variables.
    """
    return _output(model, {}, inputs, named)


def _label(prefix: str, name: str) -> str:
    """PyMC refuses slashes and takes ``::`` for a nested model, and imported names have both."""
    return f"{prefix}." + name.replace("/", "|").replace(":", ";")


def with_priors(
    model: Module,
    *inputs: Any,
    prior: Prior | Mapping[str, Prior] = 1.0,
    prefix: str = "net",
    **named: Any,
) -> Any:
    """Makes a model's trainable parameters random variables, and returns its output as a symbol.

    Call it inside ``with pm.Model()``. The model runs in eval mode on the given inputs, and frozen
    parameters keep their values.

    Parameters
    ----------
    prior : number, function, or a dict of those
        A number is the deviation of a normal prior about zero. A function gets a name and a shape,
        and makes the variable. A dict chooses by the first pattern that matches a parameter's name,
        as in ``{"*.bias": 5, "*": 1}``.
    prefix : str
        The variables are named like ``net.0.weight``, with ``|`` for ``/`` and ``;`` for ``:``.
    """
    pm = extras.need("pymc", "pymc")
    priors: Mapping[str, Any] = prior if isinstance(prior, Mapping) else {"*": prior}
    shapes = {name: p.type.shape for name, p in model.named_parameters() if p.trainable}
    chosen = {name: next((k for k in priors if matches(name, k)), None) for name in shapes}
    if lacking := [name for name, pattern in chosen.items() if pattern is None]:
        raise ValueError(
            f"no prior matches {', '.join(lacking)}; add the pattern '*', or freeze them"
        )
    if unused := [k for k in priors if not any(matches(name, k) for name in shapes)]:
        raise ValueError(f"the prior {unused[0]!r} matches no trainable parameter: {[*shapes]}")

    if any(
        is_symbol(own) and is_made_by(own, RandomVariable) and not own.name
        for own in priors.values()
    ):
        raise TypeError("expected a function (name, shape) that makes the prior, not a .dist")
    _output(model, {}, inputs, named)  # a wrong input then fails before any variable is made

    def variable(name: str) -> Symbol:
        own, label = priors[chosen[name] or "*"], _label(prefix, name)
        if callable(own):
            return own(label, shape=shapes[name])
        return pm.Normal(label, 0, own, shape=shapes[name])

    return _output(model, {name: variable(name) for name in shapes}, inputs, named)


def _by_variable(model: Module, prefix: str) -> dict[str, Parameter]:
    return {_label(prefix, name): p for name, p in model.named_parameters() if p.trainable}


def initial_values(model: Module, prefix: str = "net") -> dict[str, np.ndarray]:
    """Returns the trainable parameters' values in a dict, for `initvals` or `start` in PyMC.

    The keys are the names that `with_priors` gives the variables, such as ``net.0.weight``.
    """
    dtype = pytensor.config.floatX
    return {name: p.get_value().astype(dtype) for name, p in _by_variable(model, prefix).items()}


def load_draw(
    model: Module, posterior: Any, chain: int = 0, draw: int = -1, prefix: str = "net"
) -> None:
    """Sets a model's trainable parameters to one draw from a posterior.

    Parameters
    ----------
    posterior : result of sampling, or dict
        What ``pm.sample`` returns, or a mapping from the variables' names to values. Values without
        the axes of chains and draws, such as those of ``pm.find_MAP``, are taken as they are.
    chain, draw : int
        Which chain, and which of its draws.
    prefix : str
        The one that `with_priors` was given.
    """
    draws, own, values = getattr(posterior, "posterior", posterior), _by_variable(model, prefix), {}
    if missing := [name for name in own if name not in draws]:
        raise ValueError(f"load_draw: there is no variable {missing[0]}; is the prefix right?")
    for name, p in own.items():
        value = np.asarray(draws[name])
        values[p] = p.converted(value[chain, draw] if value.ndim == p.ndim + 2 else value, name)
    for p, value in values.items():
        p.set_value(value)
