"""DeepFried2's batch normalization."""

from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from toolkit import tracing
from toolkit.compat.deepfried2 import flipping
from toolkit.compat.deepfried2.module import Module, Updates
from toolkit.compat.deepfried2.param import Param
from toolkit.compat.deepfried2.states import Assignments, Saved, entries
from toolkit.graph.nodes import Symbol
from toolkit.modules import gradient_pooling
from toolkit.ops import checks, norm
from toolkit.state.variables import Buffer, Parameter
from toolkit.support import arguments
from toolkit.tracing.operands import floating
from toolkit.tracing.trace import Purpose


def _agree(a: Any, b: Any) -> bool:
    return np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-4, 1e-6, equal_nan=True)


class _Folded(Param):
    """`Winf` or `binf`. It follows from the layer's other arrays, unless it has been set."""

    is_derived = True

    def __init__(self, layer: "BatchNormalization", role: str) -> None:
        shape = layer.W.type.shape
        super().__init__(shape, 0, name=f"{layer.W.name if role == 'W' else layer.b.name}_inf")
        self.layer, self.role, self.flags = layer, role, [False]
        self.get_value()

    @property
    def trainable(self) -> bool:
        return False

    @trainable.setter
    def trainable(self, value: bool) -> None:
        pass

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> np.ndarray:
        given = self.layer._given.get(self.role)
        self.switch_dtype(self.layer.W.dtype)
        self.write(self.layer._derived()[self.role] if given is None else given.get_value())
        return super().get_value()

    def set_value(self, new_value: ArrayLike, borrow: bool = False) -> None:
        self.write(value := self.converted(new_value))
        given = {role: x for role, x in self.layer._given.items() if role != self.role}
        if not _agree(value, self.layer._derived()[self.role]):
            given[self.role] = Buffer(value, persistent=False)
        if given or self.layer._given:
            self.layer._given = given

    def reinit(self) -> None:
        self.layer._forget_given()


class BatchNormalization(Module):
    """Its statistics are averages of batches' means and biased variances: over the calls of
    `accumulate_statistics` since `training()` or, with a `momentum`, over calls in training mode.

    In eval mode it computes ``x * Winf + binf``. Those two follow from `W`, `b` and the statistics.
    Values given to them hold until the next `evaluate()` or change of mode.
    """

    # A slot keeps `Winf` and `binf` out of pickles and state dicts.
    __slots__ = ("_folded",)

    _folded: list[_Folded]
    _given: dict[str, Buffer] = {}  # noqa: RUF012 (it is replaced, never changed)

    def __init__(self, n_features: Any, momentum: Any = False, eps: float | None = 1e-5) -> None:
        super().__init__()
        self.W = self._addparam(n_features, 1, name=f"W_BN_{n_features}")
        self.b = self._addparam(n_features, 0, decay=False, name=f"b_BN_{n_features}")
        self.momentum = momentum and arguments.number(self, "momentum", momentum, 0, 1)
        self.eps, shape = arguments.number(self, "eps", eps or 1e-5, 0), self.W.type.shape
        self.buf_mean, self.buf_var = Buffer(np.zeros(shape)), Buffer(np.ones(shape))
        self.buf_count = Buffer(0.0)

    @property
    def ndim(self) -> int:
        return self.W.ndim

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        sizes = self.W.type.shape
        x, weight, bias = floating(symb_input, pt.flatten(self.W), pt.flatten(self.b))
        message = f"expected input of shape (batch, {', '.join(map(str, sizes))}, ...), got {{0}}"
        for axis, size in enumerate(sizes, 1):
            x = checks.require_length(x, axis, size, message)
        shape = checks.lengths(x)
        if len(sizes) > 1:
            x = x.reshape((shape[0], prod(sizes), *shape[len(sizes) + 1 :]))
        x = pt.moveaxis(x, 1, -1)
        if self.training_mode:
            y, *moments = norm.BatchNorm(self.eps)(x, weight, bias)
            if tracing.purpose() is Purpose.STATISTICS:
                _, *moments = gradient_pooling.current.moments(
                    prod(checks.lengths(x)[:-1]), *moments
                )
            mean, variance = (moment.reshape(sizes) for moment in moments)
            self._symbols = self._symbols | {"batch_mean": mean, "batch_var": variance}
        else:
            y = self._evaluated(x, weight, bias)
        y = pt.moveaxis(y, -1, 1)
        return y.reshape(shape) if len(sizes) > 1 else y

    def _evaluated(self, x: Symbol, weight: Symbol, bias: Symbol) -> Symbol:
        mean, variance = pt.flatten(self.buf_mean), pt.flatten(self.buf_var)
        scale = weight / pt.sqrt(variance + np.array(self.eps, x.dtype))
        if self._given:
            given = {role: pt.flatten(value) for role, value in self._given.items()}
            return x * given.get("W", scale) + given.get("b", bias - scale * mean)
        if not self.buf_mean.readable.any() and (self.buf_var.readable == 1).all():
            arguments.warn(
                "BatchNormalization is evaluated without statistics; call "
                "accumulate_statistics in training mode, or pass exact_statistics=True to fit"
            )
        return (x - mean) * scale + bias

    # ---- Statistics ----

    def _blended(self, share: Any, count: Any, old: Any = lambda x: x) -> Updates:
        if "batch_mean" not in self._symbols:
            raise ValueError("BatchNormalization has not been applied in training mode yet")
        pairs = (self.buf_mean, "batch_mean"), (self.buf_var, "batch_var")
        blends = [(x, (1 - share) * old(x) + share * self._symbols[new]) for x, new in pairs]
        return [*blends, (self.buf_count, count)]

    def get_stat_updates(self) -> Updates:
        if tracing.current() and not self._collects_statistics():
            return []
        return self._blended(1 / (self.buf_count + 1), self.buf_count + 1)

    def get_extra_updates(self) -> Updates:
        if not (self.training_mode and self.momentum) or tracing.purpose() is Purpose.STATISTICS:
            return []
        trace, one = tracing.current(), pt.ones_like(self.buf_count)
        return self._blended(1 - self.momentum, one, trace.latest if trace else lambda x: x)

    def _collects_statistics(self) -> bool:
        return not self.momentum

    def reset_statistics(self) -> None:
        self.buf_count.set_value(0)

    # ---- Modes, and the arrays of eval mode ----

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "training_mode" and value != vars(self).get(name):
            self._forget_given()
        super().__setattr__(name, value)

    def training(self) -> None:
        super().training()
        self.reset_statistics()

    def evaluate(self) -> None:
        super().evaluate()
        self._forget_given()
        for folded in getattr(self, "_folded", ()):  # for graphs that read them
            folded.get_value()

    def _forget_given(self) -> None:
        vars(self).pop("_given", None)

    def _after_loading(self) -> None:
        self._forget_given()

    def _derived(self) -> dict[str, np.ndarray]:
        scale = self.W.get_value() / np.sqrt(self.buf_var.get_value() + self.eps)
        return {"W": scale, "b": self.b.get_value() - scale * self.buf_mean.get_value()}

    def _derived_parameters(self) -> list[Any]:
        if not isinstance(self.W, Parameter):  # in a model made inside a symbolic function
            return []
        if not hasattr(self, "_folded"):
            self._folded = [_Folded(self, role) for role in "Wb"]
        return self._folded

    @property
    def Winf(self) -> Param:
        return self._derived_parameters()[0]

    @property
    def binf(self) -> Param:
        return self._derived_parameters()[1]

    # ---- Saving ----

    def _arrays(self) -> list[Any]:
        return [self.buf_mean, self.buf_var, self.buf_count, self.W, self.b]

    def __getstate__(self) -> Any:
        folded = self._derived() | {role: x.get_value() for role, x in self._given.items()}
        return Saved([*(x.get_value() for x in self._arrays()), *folded.values()])

    def _assignments(self, state: Any, name: str) -> Assignments:
        values, arrays = entries(state, name, 7, 5), self._arrays()
        values[2] = np.squeeze(values[2])
        if len(values) == 5:
            flipping.note_oldest_form(name)
            self._forget_given()
        elif not self.training_mode:  # else the next evaluate() replaces them anyway
            self._warn_if_stale(values, name)
            arrays += self._derived_parameters()
        return [(f"{name}, entry {i}", x, values[i]) for i, x in enumerate(arrays)]

    def _warn_if_stale(self, values: list[Any], name: str) -> None:
        mean, variance, _, weight, bias, *folded = (np.asarray(x) for x in values)
        if all(x.shape == self.W.type.shape for x in (mean, variance, weight, bias, *folded)):
            scale = weight / np.sqrt(variance + self.eps)
            if not _agree(folded, [scale, bias - scale * mean]):
                arguments.warn(
                    f"{name}: the saved Winf and binf do not follow from the saved statistics, as "
                    "when a model is saved while training. They are used until you call evaluate()"
                )
