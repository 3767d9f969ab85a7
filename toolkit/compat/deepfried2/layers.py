"""DeepFried2's layers, other than the spatial ones."""

from math import prod
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt

from toolkit import layers, tracing
from toolkit.compat.deepfried2 import init as inits
from toolkit.compat.deepfried2 import theano
from toolkit.compat.deepfried2.module import Module
from toolkit.compat.deepfried2.states import Assignments, Saved, entries
from toolkit.compiler.stability import stable_log
from toolkit.functional.dense import embedding
from toolkit.functional.dropping import dropout
from toolkit.graph.nodes import Symbol
from toolkit.modules import gradient_pooling
from toolkit.ops import checks, norm
from toolkit.state.variables import Buffer
from toolkit.support import arguments
from toolkit.tracing.operands import floating
from toolkit.tracing.trace import Purpose

XAVIER, ORTHOGONAL = inits.xavier(), inits.ortho_svd()


class Linear(Module):
    def __init__(self, nin: int, nout: int, init: Any = XAVIER, bias: Any = 0) -> None:
        super().__init__()
        self.nin, self.nout = arguments.whole(self, "nin", nin), arguments.whole(self, "nout", nout)
        self.W = self._addparam((nin, nout), init, fan=(nin, nout), name=f"Wlin_{nin}x{nout}")
        self.b = self._addparam_optional(nout, bias, decay=False, name=f"blin_{nout}")

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        x, weight, *bias = floating(symb_input, self.W, self.b)
        message = f"expected input of shape (..., {self.nin}), got {{0}}"
        return sum(bias, start=checks.require_length(x, -1, self.nin, message) @ weight)


class Bias(Module):
    """Adds `b`, whose axes of length 1 broadcast whatever `bcast` says."""

    def __init__(self, shape: Any, init: Any = 0, bcast: Any = None) -> None:
        super().__init__()
        self.b = self._addparam(shape, init, decay=False, name="bias")

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return symb_input + self.b


class Embedding(Module):
    def __init__(self, ntok: int, ndim: int, init: Any = ORTHOGONAL) -> None:
        super().__init__()
        self.ndim = ndim
        self.W = self._addparam((ntok, ndim), init, fan=(ntok, ndim), name=f"Wemb_{ntok}x{ndim}")

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return embedding(symb_input, self.W)


class BatchNormalization(Module):
    """Its statistics are averages of batches' means and biased variances: over the calls of
    `accumulate_statistics` since `training()` or, with a `momentum`, over gradient calls."""

    def __init__(self, n_features: Any, momentum: Any = False, eps: float = 1e-5) -> None:
        super().__init__()
        self.W = self._addparam(n_features, 1, name="W_BN")
        self.b = self._addparam(n_features, 0, decay=False, name="b_BN")
        self.momentum = momentum and arguments.number(self, "momentum", momentum, 0, 1)
        self.eps, shape = arguments.number(self, "eps", eps, 0), self.W.type.shape
        self.buf_mean, self.buf_var = Buffer(np.zeros(shape)), Buffer(np.ones(shape))
        self.buf_count = Buffer(0.0)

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
            self._note(*(moment.reshape(sizes) for moment in moments))
        else:
            if not self.buf_mean.readable.any() and (self.buf_var.readable == 1).all():
                arguments.warn(
                    "BatchNormalization is evaluated without statistics; call "
                    "accumulate_statistics in training mode, or pass exact_statistics=True to fit"
                )
            scale = weight / pt.sqrt(pt.flatten(self.buf_var) + np.array(self.eps, x.dtype))
            y = (x - pt.flatten(self.buf_mean)) * scale + bias
        y = pt.moveaxis(y, -1, 1)
        return y.reshape(shape) if len(sizes) > 1 else y

    def _note(self, mean: Symbol, variance: Symbol) -> None:
        trace = tracing.current()
        if trace and trace.purpose is (Purpose.GRADIENTS if self.momentum else Purpose.STATISTICS):
            count = trace.latest(self.buf_count) + 1
            share = 1 - self.momentum if self.momentum else 1 / count
            for buffer, new in ((self.buf_mean, mean), (self.buf_var, variance)):
                trace.update(buffer, (1 - share) * trace.latest(buffer) + share * new)
            trace.update(self.buf_count, count)

    def _collects_statistics(self) -> bool:
        return not self.momentum

    def reset_statistics(self) -> None:
        self.buf_count.set_value(0)

    def training(self) -> None:
        super().training()
        self.reset_statistics()

    def _arrays(self) -> list[Any]:
        return [self.buf_mean, self.buf_var, self.buf_count, self.W, self.b]

    def __getstate__(self) -> Any:
        mean, variance, count, weight, bias = (x.get_value() for x in self._arrays())
        scale = weight / np.sqrt(variance + self.eps)
        return Saved([mean, variance, count, weight, bias, scale, bias - scale * mean])

    def _assignments(self, state: Any, name: str) -> Assignments:
        """The last two entries follow from the others. They may be stale, or absent."""
        values = entries(state, name, 7, 5)
        values[2] = np.squeeze(values[2])
        return [(f"{name}, entry {i}", x, values[i]) for i, x in enumerate(self._arrays())]


class Dropout(Module):
    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = arguments.number(self, "p", p, 0, 1)

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return dropout(symb_input, self.p, self.training_mode)


class ReLU(Module):
    """With `caxis`, joins the results for x and for -x along that axis."""

    def __init__(self, alpha: float = 0, caxis: int | None = None) -> None:
        super().__init__()
        self.alpha, self.caxis = alpha, caxis

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        if self.caxis is None:
            return theano.relu(symb_input, self.alpha)
        return pt.concatenate(
            [theano.relu(x, self.alpha) for x in (symb_input, -symb_input)], self.caxis
        )


class ELU(Module):
    def __init__(self, alpha: float = 1) -> None:
        super().__init__()
        self.alpha = alpha

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return theano.elu(symb_input, self.alpha)


class GELU(Module):
    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return layers.GELU("tanh")(symb_input)


class Tanh(Module):
    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return pt.tanh(symb_input)


class Sigmoid(Module):
    variant = "sigmoid"

    def hard(self) -> Self:
        self.variant = "hard_sigmoid"
        return self

    def ultrafast(self) -> Self:
        self.variant = "ultra_fast_sigmoid"
        return self

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return getattr(theano.nnet, self.variant)(symb_input)


class SoftMax(Module):
    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return theano.softmax(symb_input)


class Log(Module):
    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return stable_log(symb_input)


class Identity(Module):
    def symb_forward(self, symb_input: Any) -> Any:
        return symb_input


class AddConstant(Module):
    def __init__(self, scalar: float) -> None:
        super().__init__()
        self.scalar = scalar

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return symb_input + self.scalar


class Reshape(Module):
    """Unlike the toolkit's own, its shape includes the batch axis."""

    def __init__(self, *shape: Any) -> None:
        super().__init__()
        self.shape = tuple(np.ravel(shape).tolist())

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return symb_input.reshape(self.shape)


class Flatten(Module):
    def __init__(self, ndim: int = 2) -> None:
        super().__init__()
        self.ndim = arguments.whole(self, "ndim", ndim)

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return layers.Flatten(self.ndim - 1)(symb_input)


class Permute(Module):
    def __init__(self, *dims: Any) -> None:
        super().__init__()
        self.dims = dims

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return symb_input.dimshuffle(*self.dims)


class Normalization(Module):
    """Scales to unit length along an axis."""

    def __init__(self, axis: int = -1, eps: float = 1e-8) -> None:
        super().__init__()
        self.axis, self.eps = axis, eps

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        squares = pt.square(symb_input).sum(self.axis, keepdims=True)
        return symb_input / pt.sqrt(self.eps + squares)
