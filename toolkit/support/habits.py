"""Errors that answer a name or an option from PyTorch with its spelling here."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NoReturn

# PyTorch's options that do not exist here, and what to do without them.
OPTIONS = {
    "device": "leave it out; tk.set_backend chooses where everything runs",
    "dtype": 'leave it out, and cast with astype, as in model.astype("float64")',
    "inplace": "leave it out, and use the result",
    "out": "leave it out, and use the result",
    "return_indices": "only the values are returned",
    "divisor_override": "scale the result",
    "max_norm": "scale the rows that are returned",
    "norm_type": "leave it out",
    "scale_grad_by_freq": "leave it out",
    "sparse": "make the weight a tk.Parameter(..., sparse=True)",
    "recompute_scale_factor": "give size in place of scale_factor",
    "antialias": "use adaptive average pooling to shrink smoothly",
    "proj_size": "write a cell with a Linear after LSTMCell, and run it with layers.Recurrent",
    "add_bias_kv": "join a Parameter to the keys and values yourself",
    "add_zero_attn": "join zeros to the keys and values yourself",
    "size_average": 'write reduction="mean" or "sum"',
    "reduce": 'write reduction="none"',
    "track_running_stats": "use the class for your rank, such as BatchNorm2d or InstanceNorm2d",
    "maximize": "negate the loss",
    "differentiable": "use the functional form, opt(params, grads), inside tk.grad",
    "decoupled_weight_decay": "use AdamW, or a chain with add_decayed_weights",
    "lr_decay": "pass lr=schedules.inverse(lr, lr_decay)",
}


def table(advice: Mapping[str, str]) -> dict[str, str]:
    """From advice under names that are joined by spaces, the same under each name."""
    return {name: text for names, text in advice.items() for name in names.split()}


def refuse_options(cls: type, given: Iterable[str]) -> None:
    """Raises if one of PyTorch's options is given to a class that does not declare it."""
    for name in OPTIONS.keys() & given:
        inits = (vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base))
        if not any(name in inspect.signature(init).parameters for init in inits):
            raise TypeError(f"{cls.__name__}: {name} is not supported; {OPTIONS[name]}")


def missing_names(
    module: str, public: Collection[str], advice: Mapping[str, str]
) -> Callable[[str], NoReturn]:
    """A module's ``__getattr__``. Without advice on a name, it offers the nearest public ones."""
    known = table(advice)

    def refuse(name: str) -> NoReturn:
        message = f"module {module!r} has no attribute {name!r}"
        if name in known:
            message += f"; {known[name]}"
        elif not name.startswith("_"):
            from difflib import get_close_matches

            near = get_close_matches(name, public, cutoff=0.75)
            message += f"; it has {', '.join(near)}" * bool(near)
        raise AttributeError(message)

    return refuse


class _Absent:
    """An attribute that is not there, and says what to write. Subclasses may still define it."""

    def __init__(self, name: str, advice: str) -> None:
        self._name, self._advice = name, advice

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(f"{owner.__name__} has no {self._name!r}; {self._advice}")


def absent(advice: Mapping[str, str]) -> Callable[[Any], Any]:
    """A class decorator. Unlike a ``__getattr__``, it slows no other attribute."""

    def decorate(cls: Any) -> Any:
        for name, text in table(advice).items():
            setattr(cls, name, _Absent(name, text))
        return cls

    return decorate
