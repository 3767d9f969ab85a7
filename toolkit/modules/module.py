"""Module, the base class of every layer and model."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from reprlib import recursive_repr
from typing import Any, NamedTuple, Self

import numpy as np
import pytensor.tensor as pt
from numpy.typing import DTypeLike

from toolkit import tracing
from toolkit.compiler.placeholder import gradients
from toolkit.compiler.row_gradients import as_rows
from toolkit.graph import tree
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.kernels.build import REAL_DTYPES
from toolkit.modules import display, gradient_pooling
from toolkit.modules.cost import (
    LossFunction,
    guarded,
    hold_statistics,
    loss_key,
    reached,
    total_cost,
    warn_of_strays,
)
from toolkit.modules.habits import TorchNames
from toolkit.modules.terms import Share, share_of
from toolkit.ops.rows import PutRows
from toolkit.state import state_dict
from toolkit.state.members import children, named, replace, walk
from toolkit.state.state_dict import LoadResult
from toolkit.state.variables import Buffer, Derived, GradientBuffer, Parameter, State
from toolkit.state.watch import Watch
from toolkit.support import arguments, habits
from toolkit.tracing.cache import CacheInfo, FunctionCache
from toolkit.tracing.trace import Purpose, Trace
from toolkit.tracing.wrapping import traced


class _Members(NamedTuple):
    watch: Watch
    modules: list["Module"]  # without the module itself
    parameters: list[Parameter]


def _note_batch(misses: Sequence[tuple[GradientBuffer, bool]], kind: str, weight: Any) -> None:
    """Tells gradients whether the loss has missed them, and how much they now count."""
    share = Share(float(weight), kind)
    for grad, was_missed in misses:
        grad.was_missed = was_missed
        grad.share = Share(grad.share.weight + share.weight, kind) if grad.share else share


class Module(TorchNames):
    """The base class of every layer and model.

    A subclass sets its attributes in ``__init__`` and writes `symb_forward`, which describes the
    computation on symbols: placeholders that have a dtype and a rank, but no values. Calling the
    module on arrays compiles that description once, and then runs it.

    Parameters, buffers and child modules are found in its attributes, also inside lists, tuples and
    dicts. A new module is in train mode, and computes in float32.

    Examples
    --------
    >>> class Scale(Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.gain = Parameter([2, 3])
    ...
    ...     def symb_forward(self, x):
    ...         return x * self.gain
    >>> Scale().forward([[1.0, 1.0]])
    array([[2., 3.]], dtype=float32)
    """

    # The caches are slots, so that they are neither watched for changes nor pickled.
    __slots__ = ("__dict__", "__weakref__", "_functions", "_listing")

    training_mode: bool
    _dtype = "float32"
    _functions: FunctionCache
    _listing: _Members | None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # All set-up is here, so forgetting super().__init__() is harmless.
        if kwargs and cls.__module__.startswith(("toolkit.layers", "toolkit.losses")):
            habits.refuse_options(cls, kwargs)
        self = super().__new__(cls)
        self.training_mode = True
        Module.clear(self)
        return self

    def __init__(self) -> None:
        pass

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.symb_forward is not Module.symb_forward:
            is_ported = cls.symb_forward.__module__.startswith("toolkit.compat")
            if "forward" in vars(cls) and "symb_forward" not in vars(cls) and not is_ported:
                arguments.warn(
                    f"{cls.__name__} overrides forward, which neither training nor a parent module "
                    "calls; rename it to symb_forward, and call super().symb_forward in it"
                )
            cls.symb_forward = traced(cls.symb_forward)  # type: ignore[method-assign]

    # ---- What subclasses write ----

    def symb_forward(self, *inputs: Any, **named: Any) -> Any:
        """Builds the output from symbolic inputs, with any PyTensor operations.

        Subclasses write this where PyTorch has ``forward``. It runs when a call is compiled, and
        not on every call. To use the module, call the module itself.
        """
        name = type(self).__name__
        if type(self).forward is not Module.forward:
            raise TypeError(
                f"{name} overrides forward; rename it to symb_forward, which forward compiles"
            )
        raise TypeError(f"{name} has no symb_forward; define one to call it")

    def get_stat_updates(self) -> Iterable[tuple[Symbol, Symbol]]:
        """Returns ``(buffer, new_value)`` pairs for `accumulate_statistics` to apply.

        A layer that collects statistics of its own overrides this. It is called after
        `symb_forward`.
        """
        return []

    def add_loss(self, value: Symbol, name: str | None = None) -> None:
        """Inside `symb_forward`, adds the mean of `value` to the loss of every gradient call."""
        if not is_symbol(value):
            label = f"add_loss({name!r})" if name else "add_loss"
            raise TypeError(f"{label}: expected a symbolic value, got {type(value).__name__}")
        if trace := tracing.current():
            tracing.refuse_inside_scan(
                "add a loss", "return the terms from it and add them afterwards"
            )
            trace.extra_losses.append(value)

    def _inner_values(self) -> Collection[str]:
        """The names under which it reports values that are no module's output."""
        return ()

    def _after_forward(self, trace: Trace, inputs: Sequence[Any], output: Any) -> None:
        if trace.purpose is Purpose.STATISTICS and self.training_mode:
            trace.offer_updates(self, self.get_stat_updates())

    # ---- Compiled calls ----

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """`symb_forward` on symbols and inside a trace; otherwise `forward`."""
        if tracing.current() or tree.has_symbols(*inputs, *named.values()):
            return self._symbolic(*inputs, **named)
        return self.forward(*inputs, **named)

    def _symbolic(self, *inputs: Any, **named: Any) -> Any:
        return self.symb_forward(*inputs, **named)

    def forward(self, *inputs: Any, **named: Any) -> Any:
        """Computes the output for arrays, and returns it as NumPy arrays.

        It takes the arguments of `symb_forward`, which may be tuples, lists or dicts of arrays. The
        first call compiles. It changes no parameter or statistic, even in train mode.
        """
        if not named:  # the usual case, in which every microsecond shows
            return self._functions.call(self, Purpose.FORWARD, (), self._build_forward, *inputs)
        build = partial(self._build_forward, names=(names := tuple(named)))
        return self._functions.call(self, Purpose.FORWARD, names, build, *named.values(), *inputs)

    def _build_forward(self, trace: Trace, *values: Any, names: tuple[str, ...] = ()) -> Any:
        return self._symbolic(*values[len(names) :], **dict(zip(names, values, strict=False)))

    def accumulate_gradients(
        self,
        data_in: Any,
        data_tgt: Any,
        loss: LossFunction,
        weight: float = 1.0,
        return_output: bool = False,
    ) -> Any:
        """Computes the loss on a batch, and adds its gradient to each trainable parameter's `grad`.

        Call `zero_grad_parameters` first, unless the gradients of several batches should add up. In
        train mode, running statistics are updated too.

        Parameters
        ----------
        data_in : array, or a tuple or dict of arrays
            The model's input.
        data_tgt : array, or a tuple or dict of arrays
            The target.
        loss : Loss or function
            It is called as ``loss(output, target)``.
        weight : float
            A factor on the gradient. It does not scale the loss that is returned.
        return_output : bool
            Whether to return the model's output too.

        Returns
        -------
        float or tuple
            The loss, or ``(loss, output)`` if `return_output`.
        """
        scale = np.array(arguments.number("accumulate_gradients", "weight", weight))
        variant = (loss_key(loss), bool(return_output))
        build = partial(self._build_gradients, loss, return_output)
        try:
            result = self._functions.call(
                self, Purpose.GRADIENTS, variant, build, data_in, data_tgt, scale
            )
        except KeyboardInterrupt:  # which may come between writing rows and noting them
            for touched in filter(None, (p.grad.touched for p in self.parameters())):
                touched.may_miss_some = True
            raise
        return (result[0][()], result[1]) if return_output else result[()]

    def _build_gradients(
        self, loss: LossFunction, return_output: bool, trace: Trace, *inputs: Any
    ) -> Any:
        data_in, data_tgt, scale = inputs
        output = self._symbolic(data_in)
        cost = total_cost(trace, loss, output, data_tgt)
        parameters = self.parameters()
        warn_of_strays(cost, loss, parameters)
        trained = reached(cost, parameters)
        gradient_pooling.current.start(*trace.watched.values())
        share = share_of(cost, data_in)
        gradient_pooling.current.note(trace, share)
        grads = dict(zip(trained, gradients(cost, scale, trained), strict=True))
        rows = {p: as_rows(g) for p, g in grads.items() if p.sparse}
        hold_statistics(trace, cost, [rows[p].values if p.sparse else g for p, g in grads.items()])
        for p, gradient in grads.items():
            if p.sparse:
                trace.update(p.grad, PutRows(adds=True)(p.grad, *rows[p]))
                trace.taps.append((rows[p].indices, p.grad.note_rows))
            else:
                trace.update(p.grad, pt.add(p.grad, gradient))
        misses = [(p.grad, p not in grads) for p in parameters if p.trainable]
        trace.taps.append((share.weight, partial(_note_batch, misses, share.kind)))
        cost = guarded(trace, cost)
        return (cost, output) if return_output else cost

    def accumulate_statistics(self, data_in: Any) -> None:
        """Adds a batch to the statistics of the layers that collect any, with dropout off.

        BatchNorm's become the exact mean and unbiased variance of all that it has received since
        the last gradient call or `reset_statistics`.
        """
        collectors = [module for module in Module.modules(self) if module._collects_statistics()]
        if any(module.training_mode for module in collectors):
            self._functions.call(self, Purpose.STATISTICS, None, self._build_statistics, data_in)
        elif collectors:
            arguments.warn(
                "accumulate_statistics did nothing: every layer that collects them is in eval "
                "mode; call train() first"
            )

    def _build_statistics(self, trace: Trace, data_in: Any) -> None:
        gradient_pooling.current.start(self)
        self._symbolic(data_in)

    def _collects_statistics(self) -> bool:
        return type(self).get_stat_updates is not Module.get_stat_updates

    def reset_statistics(self) -> None:
        """Makes the next `accumulate_statistics` start afresh. Layers override this."""
        for module in self._members().modules:
            if type(module).reset_statistics is not Module.reset_statistics:
                module.reset_statistics()

    def cache_info(self) -> CacheInfo:
        """Returns how many functions this module has compiled, and how many calls reused one."""
        return self._functions.info()

    def clear(self) -> None:
        """Forgets all compiled functions, as is needed after changing a global or a closure."""
        self._functions, self._listing = FunctionCache(), None

    # ---- Members ----

    def _members(self) -> _Members:
        listing = self._listing
        if listing is None or not listing.watch.is_current():
            modules, parameters = (
                [x for _, x in named(self, kind)] for kind in (Module, Parameter | Derived)
            )
            listing = self._listing = _Members(Watch([self]), modules[1:], parameters)
        return listing

    def modules(self) -> list["Module"]:
        """Returns a list of this module and all its descendants, each once."""
        return [self, *self._members().modules]

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """Returns ``(dotted_name, module)`` pairs for `modules`. This module's name is empty."""
        return named(self, Module)

    def children(self) -> list["Module"]:
        """Returns a list of the modules that this one holds directly, each once."""
        return [child for _, child in Module.named_children(self)]

    def named_children(self) -> list[tuple[str, "Module"]]:
        """Returns ``(name, module)`` pairs for `children`."""
        found: dict[int, tuple[str, Module]] = {}
        for name, child in children(self):
            found.setdefault(id(child), (name, child))
        return list(found.values())

    def apply(self, fn: Callable[["Module"], object]) -> Self:
        """Calls `fn` on each of `modules`, children before parents, and returns this module."""
        entered: set[int] = set()

        def visit(module: Module) -> None:
            if id(module) not in entered:
                entered.add(id(module))
                for _, child in children(module):
                    visit(child)
                fn(module)

        visit(self)
        return self

    def get_submodule(self, target: str) -> "Module":
        """Returns the descendant with a dotted name, such as ``"blocks.0.linear1"``."""
        for name, member in walk(self):
            if name == target and isinstance(member, Module):
                return member
        names = ", ".join(name for name, _ in named(self, Module)[1:])
        raise AttributeError(f"{type(self).__name__} has no module {target!r}, only {names}")

    def set_submodule(self, target: str, module: "Module") -> None:
        """Puts `module` in the place of the descendant with a dotted name."""
        if Module.get_submodule(self, target) is self:
            raise ValueError("set_submodule: expected the name of a descendant, got ''")
        replace(self, target, require_model("set_submodule", module))

    def parameters(self) -> list[Parameter]:
        """Returns a list of all parameters here and in descendants, frozen ones too, each once."""
        return list(self._members().parameters)

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Returns ``(dotted_name, parameter)`` pairs for `parameters`."""
        return named(self, Parameter | Derived)

    def buffers(self) -> list[Buffer]:
        """Returns a list of all buffers here and in descendants, each once."""
        return [buffer for _, buffer in Module.named_buffers(self)]

    def named_buffers(self) -> list[tuple[str, Buffer]]:
        """Returns ``(dotted_name, buffer)`` pairs for `buffers`.

        A buffer is left out if it is not persistent and has a private name.
        """
        found = named(self, Buffer)
        return [(k, x) for k, x in found if x.persistent or "._" not in f".{k}"]

    def unique_parameters(self) -> tuple[list[Parameter], list[Buffer]]:
        """Returns two lists in the same order: the parameters, and their gradients."""
        parameters = self.parameters()
        return parameters, [parameter.grad for parameter in parameters]

    def zero_grad_parameters(self) -> None:
        """Sets every parameter's `grad` to zero."""
        for parameter in self._members().parameters:
            parameter.grad.clear()

    def train(self, mode: bool = True) -> Self:
        """Switches this module and its descendants to train mode, and returns this module.

        It sets ``training_mode`` to `mode`, so False switches to eval mode.
        """
        for _, module in self.named_modules():
            module.training_mode = bool(mode)
        return self

    def _enter_mode(self, mode: bool) -> None:
        self.training_mode = mode

    def eval(self) -> Self:
        """Switches this module and its descendants to eval mode, and returns this module.

        Dropout is then off, and batch normalisation uses its running statistics.
        """
        return self.train(False)

    def freeze(self) -> Self:
        """Stops gradients and updates for all its parameters, and returns this module.

        Running statistics still change in train mode. Use `eval` to stop those.
        """
        for parameter in self.parameters():
            parameter.trainable = False
        return self

    def unfreeze(self) -> Self:
        """Makes all its parameters trainable, and returns this module."""
        for parameter in self.parameters():
            parameter.trainable = True
        return self

    def astype(self, dtype: DTypeLike) -> Self:
        """Switches to ``"float32"`` or ``"float64"`` in place, and returns this module.

        Parameters and floating buffers are converted, and references to them stay valid.
        """
        name = arguments.one_of("astype", "dtype", np.dtype(dtype).name, REAL_DTYPES)
        for _, member in walk(self):
            if isinstance(member, Module):
                member._dtype = name
            elif isinstance(member, State) and member.follows_model:
                member.switch_dtype(name)
        return self

    # ---- Saving and showing ----

    def state_dict(self) -> dict[str, np.ndarray]:
        """Returns copies of all parameters and persistent buffers, as arrays by dotted name."""
        return state_dict.values(self)

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> LoadResult:
        """Copies in the values of a state dict: all of them or, on any error, none.

        Shapes must match. Missing and unexpected keys are errors too, unless `strict` is False. The
        result lists those as ``missing_keys`` and ``unexpected_keys``.
        """
        return state_dict.prepare(self, state, strict)()

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Module.clear(self)

    def extra_repr(self) -> str:
        """Returns the text that `repr` shows in parentheses. Layers override it."""
        return ""

    @recursive_repr()
    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)


@contextmanager
def in_mode(models: Iterable[Module], training: bool) -> Iterator[None]:
    """Switches whole models, and afterwards gives each descendant its own mode back."""
    before = [
        (module, module.training_mode) for model in models for module in Module.modules(model)
    ]
    try:
        for module, _ in before:
            module._enter_mode(training)
        yield
    finally:
        for module, mode in before:
            module._enter_mode(mode)


def require_model(caller: str, model: Any) -> Module:
    if not isinstance(model, Module):
        raise TypeError(f"{caller}: expected a Module first, got {type(model).__name__}")
    return model
