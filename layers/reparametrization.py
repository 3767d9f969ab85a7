"""Wrappers that compute a layer's weight from other parameters."""

import copy
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from toolkit import init, tracing
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import require_module
from toolkit.modules.module import Module
from toolkit.state.variables import Buffer, Parameter
from toolkit.support import arguments
from toolkit.tracing.trace import Purpose

FIRST_POWER_ITERATIONS = 15


class _Reparametrized(Module):
    """Holds a shallow copy of the layer, whose other state keeps its own names, as in PyTorch."""

    _unnamed = "layer"

    def __init__(self, layer: Module, name: str) -> None:
        super().__init__()
        weight = getattr(require_module(self, "to wrap", layer), name, None)
        if not isinstance(weight, Parameter) or weight.ndim < 2:
            raise ValueError(
                f"{type(self).__name__}: expected {type(layer).__name__}.{name} to be a "
                f"Parameter of rank 2 or more, got {weight!r}"
            )
        self.layer, self.name = copy.copy(layer), name
        self._output_axis: int = getattr(layer, "output_axis", 0)
        setattr(self.layer, name, None)

    def _part(self, suffix: str) -> Any:
        return getattr(self, f"{self.name}_{suffix}")

    def _weight(self) -> Symbol:
        raise NotImplementedError

    def symb_forward(self, *inputs: Any, **named: Any) -> Any:
        setattr(self.layer, self.name, self._weight())
        try:
            return self.layer(*inputs, **named)
        finally:
            setattr(self.layer, self.name, None)

    def extra_repr(self) -> str:
        return repr(self.layer)


class WeightNorm(_Reparametrized):
    """Makes a layer learn the length and the direction of its weight separately.

    It runs the layer with the weight ``g * v / norm(v)``, with one norm for each output channel,
    and has the layer's inputs and outputs. In the state dict, ``weight_v`` and ``weight_g`` replace
    ``weight``. The first has the weight's shape, and the second one number for each output channel,
    as ``(out_features, 1)`` for a `Linear`. They start so that the layer's output is unchanged.

    Parameters
    ----------
    layer : Module
        The layer to wrap.
    name : str
        The parameter to replace.
    rms : bool
        Whether to divide by ``sqrt(mean(v^2) + eps)`` in place of the norm.
    eps : float
        Used only with `rms`.

    Examples
    --------
    >>> from toolkit.layers import Linear
    >>> sorted(WeightNorm(Linear(3, 2)).state_dict())
    ['bias', 'weight_g', 'weight_v']
    """

    def __init__(
        self, layer: Module, name: str = "weight", *, rms: bool = False, eps: float = 1e-8
    ) -> None:
        super().__init__(layer, name)
        self.rms, self.eps = bool(rms), arguments.number(self, "eps", eps, 0)
        weight = getattr(layer, name)
        sizes = self._sizes(weight.get_value())
        if not sizes.all():
            raise ValueError(
                f"{type(self).__name__}: an output channel of {name} is all zeros, so it has no "
                "direction"
            )
        shape = [-1 if axis == self._output_axis else 1 for axis in range(weight.ndim)]
        gain = Parameter(sizes.reshape(shape), weight.trainable)
        gain.switch_dtype(weight.dtype)
        setattr(self, f"{name}_g", gain)
        setattr(self, f"{name}_v", weight)

    def _by_channel(self, v: Any, shape: tuple[int, ...]) -> Any:
        """An array or symbol with axes (group, other, output channel, other)."""
        if self._output_axis == 0:
            return v.reshape((1, 1, shape[0], int(np.prod(shape[1:]))))
        groups = getattr(self.layer, "groups", 1)
        return v.reshape((groups, shape[0] // groups, shape[1], int(np.prod(shape[2:]))))

    def _sizes(self, v: Any) -> Any:
        squares = self._by_channel(v, v.shape if isinstance(v, np.ndarray) else v.type.shape) ** 2
        if self.rms:
            return (squares.mean(axis=(1, 3), keepdims=True) + self.eps) ** 0.5
        return squares.sum(axis=(1, 3), keepdims=True) ** 0.5

    def _weight(self) -> Symbol:
        v = self._part("v")
        sizes = self._sizes(v)
        factors = self._part("g").reshape(sizes.type.shape) / sizes
        return (self._by_channel(v, v.type.shape) * factors).reshape(v.type.shape)


class SpectralNorm(_Reparametrized):
    """Runs a layer with its weight divided by an estimate of its largest singular value.

    It has the layer's inputs and outputs. The weight counts as a matrix W with a row for each
    output channel, and the estimate is ``u @ W @ v``. In the state dict, ``weight_orig`` replaces
    ``weight``, and the buffers ``weight_u`` and ``weight_v`` hold the vectors u and v.

    Parameters
    ----------
    layer : Module
        The layer to wrap.
    name : str
        The parameter to replace.
    n_power_iterations : int
        How often each use in train mode refines u and v. Calls that compute gradients store the
        result.
    eps : float
        The smallest norm by which u and v are divided.
    """

    def __init__(
        self, layer: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12
    ) -> None:
        super().__init__(layer, name)
        self.n_power_iterations = arguments.whole(self, "n_power_iterations", n_power_iterations)
        self.eps = arguments.number(self, "eps", eps, 0)
        weight = getattr(layer, name)
        matrix = self._matrix(np, weight.get_value(), weight.type.shape)
        vectors = self._iterate(np, matrix, init.normal()(matrix.shape[:1]), FIRST_POWER_ITERATIONS)
        setattr(self, f"{name}_orig", weight)
        for suffix, vector in zip("uv", vectors, strict=True):
            setattr(self, f"{name}_{suffix}", buffer := Buffer(vector))
            buffer.switch_dtype(weight.dtype)

    def _matrix(self, xp: Any, weight: Any, shape: tuple[int, ...]) -> Any:
        rows = shape[self._output_axis]
        return xp.moveaxis(weight, self._output_axis, 0).reshape(
            (rows, int(np.prod(shape)) // rows)
        )

    def _iterate(self, xp: Any, matrix: Any, u: Any, count: int) -> tuple[Any, Any]:
        def unit(x: Any) -> Any:
            return x / xp.maximum(xp.sqrt((x * x).sum()), self.eps)

        for _ in range(count):
            v = unit((matrix * u[:, None]).sum(axis=0))
            u = unit((matrix * v).sum(axis=1))
        return u, v

    def _weight(self) -> Symbol:
        weight = self._part("orig")
        stored = [self._part("u"), self._part("v")]
        trace = tracing.current()
        matrix = self._matrix(pt, weight, weight.type.shape)
        u, v = map(trace.latest, stored) if trace else stored
        if self.training_mode:
            u, v = self._iterate(pt, disconnected_grad(matrix), u, self.n_power_iterations)
            if trace and trace.purpose is Purpose.GRADIENTS:
                trace.update(stored[0], u)
                trace.update(stored[1], v)
        return weight / (u * (matrix * v).sum(axis=1)).sum()
