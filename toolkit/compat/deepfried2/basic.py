"""DeepFried2's layers, other than batch normalization and the spatial ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import layers, tracing
from toolkit.compat.deepfried2 import early_calls, theano
from toolkit.compat.deepfried2 import init as inits
from toolkit.compat.deepfried2.module import Module
from toolkit.compat.deepfried2.spellings import alias, also_takes
from toolkit.compiler.stability import stable_log
from toolkit.functional.dense import embedding
from toolkit.functional.dropping import dropout
from toolkit.graph.nodes import Symbol
from toolkit.ops import checks
from toolkit.support import arguments
from toolkit.tracing.operands import floating, tensor

XAVIER, ORTHOGONAL = inits.xavier(), inits.ortho_svd()


class Linear(Module):
    @early_calls.translated(early_calls.weights)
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
        self.b = self._addparam(shape, init, decay=False, name=f"b_{shape}")

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return symb_input + self.b


class Embedding(Module):
    def __init__(self, ntok: int, ndim: int, init: Any = ORTHOGONAL) -> None:
        super().__init__()
        self.ndim = ndim
        self.W = self._addparam((ntok, ndim), init, fan=(ntok, ndim), name=f"Wemb_{ntok}x{ndim}")

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        indices, count = tensor(symb_input), self.W.type.shape[0]
        is_from_end = (indices < 0) & (indices >= -count)
        return embedding(pt.switch(is_from_end, indices + np.int64(count), indices), self.W)


class Dropout(Module):
    dropout = alias("p")

    @also_takes(dropout="p")
    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = arguments.number(self, "p", p, 0, 1)

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        with tracing.differentiating():  # so that it also drops while statistics are collected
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
    """Applies `fn`. Call `hard` and `ultrafast` on the class for a new layer, or on a layer."""

    variant: Any = "sigmoid"  # a function, or the name of one

    def __init__(self, fn: Callable[[Symbol], Symbol] | None = None) -> None:
        super().__init__()
        if fn is not None:
            self.fn = fn

    @property
    def fn(self) -> Any:
        return self.variant if callable(self.variant) else getattr(theano.nnet, self.variant)

    @fn.setter
    def fn(self, fn: Any) -> None:
        if not callable(fn):
            raise TypeError(f"Sigmoid: expected a function, got {fn!r}")
        self.variant = fn

    def hard(self: Any = None) -> "Sigmoid":
        (layer := self or Sigmoid()).variant = "hard_sigmoid"
        return layer

    def ultrafast(self: Any = None) -> "Sigmoid":
        (layer := self or Sigmoid()).variant = "ultra_fast_sigmoid"
        return layer

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        return self.fn(symb_input)


class SoftMax(Module):
    """Over the last axis. A vector becomes a matrix of one row."""

    def symb_forward(self, symb_input: Symbol) -> Symbol:
        y = theano.softmax(symb_input)
        return y[None] if y.ndim == 1 and not self._keeps_old_geometry else y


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

    new_shape = alias("shape")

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
    new_dims = alias("dims")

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
