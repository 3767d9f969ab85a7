"""Random streams. They have Theano's distributions, but not its numbers.

Each draw has a seed and a count of its own, in a shared variable whose default update counts.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.scalar import upcast
from scipy.special import erf

from toolkit.graph.nodes import Symbol, is_symbol, zeros
from toolkit.graph.static import number
from toolkit.ops import checks
from toolkit.ops.random import Uniform
from toolkit.random import box_muller

TRUNCATION = 2  # of a truncated normal, in deviations


def _shape(size: Any, ndim: int | None, *settings: Any) -> list[Any]:
    if size is None:
        return checks.lengths(reduce(pt.second, map(pt.as_tensor_variable, settings)))
    if is_symbol(size) and size.ndim:
        return [size[i] for i in range(pt.get_vector_length(size) if ndim is None else ndim)]
    return list(size) if np.iterable(size) and not is_symbol(size) else [size]


def _float_dtype(dtype: str | None, *settings: Any) -> str:
    dtypes = (pt.as_tensor_variable(x).dtype for x in settings)
    return str(dtype or upcast(pytensor.config.floatX, *dtypes))


def _picked(p: Symbol, u: Symbol) -> Symbol:
    """For each of `u`, which has an axis of 1 for the classes, the class into which it falls."""
    bounds = pt.cumsum(p, axis=-1)
    return (bounds[..., :-1] <= u * bounds[..., -1, None]).sum(axis=-1)


class RandomStreams:
    """That of ``theano.tensor.shared_randomstreams``."""

    def __init__(self, seed: Any = None, use_cuda: Any = None) -> None:
        self.state_updates: list[tuple[Any, Symbol]] = []
        self.default_instance_seed = seed
        self.seed()

    def _first_state(self) -> np.ndarray:
        return np.array([self._seeds.integers(2**64, dtype="uint64"), 0], "uint64")

    def seed(self, seed: Any = None) -> None:
        self._seeds = np.random.default_rng(self.default_instance_seed if seed is None else seed)
        for state, _ in self.state_updates:
            state.set_value(self._first_state())

    def updates(self) -> list[tuple[Any, Symbol]]:
        return list(self.state_updates)

    def _units(self, shape: Sequence[Any], dtype: str = "float32", count: int = 1) -> list[Symbol]:
        """Arrays of uniform numbers strictly between 0 and 1."""
        state: Any = pytensor.shared(self._first_state(), "random stream", shape=(2,))
        state.default_update = state + np.array([0, 1], "uint64")
        state.tag.is_stream = True
        self.state_updates.append((state, state.default_update))
        like = zeros(shape, "float64" if dtype == "float64" else "float32")
        least = np.finfo(like.dtype).epsneg / 2
        return [pt.maximum(Uniform(i)(like, state), least) for i in range(count)]

    def _drawn(self, values: Symbol, dtype: str) -> Any:
        result: Any = values.astype(dtype)
        result.update = self.state_updates[-1]
        result.rng = result.update[0]
        return result

    def uniform(
        self,
        size: Any = None,
        low: Any = 0.0,
        high: Any = 1.0,
        ndim: int | None = None,
        dtype: str | None = None,
        nstreams: Any = None,
    ) -> Any:
        dtype = _float_dtype(dtype, low, high)
        (u,) = self._units(_shape(size, ndim, low, high), dtype)
        return self._drawn(low + (high - low) * u, dtype)

    def normal(
        self,
        size: Any = None,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: str | None = None,
        nstreams: Any = None,
        truncate: bool = False,
    ) -> Any:
        dtype = _float_dtype(dtype, avg, std)
        u, v = self._units(_shape(size, ndim, avg, std), dtype, 2)
        inside, root = (np.array(x, u.dtype) for x in (erf(TRUNCATION / 2**0.5), 2**0.5))
        z = root * pt.erfinv(inside * (2 * u - 1)) if truncate else box_muller(u, v)
        return self._drawn(avg + std * z, dtype)

    def binomial(
        self,
        size: Any = None,
        n: Any = 1,
        p: Any = 0.5,
        ndim: int | None = None,
        dtype: str = "int64",
        nstreams: Any = None,
    ) -> Any:
        n, p = map(pt.as_tensor_variable, (n, p))
        shape = _shape(size, ndim, n, p)
        if number(n) == 1:
            return self._drawn(self._units(shape, p.dtype)[0] < p, dtype)
        (u,) = self._units([*shape, n.max()], p.dtype)
        is_tried = pt.arange(n.max()) < n[..., None]
        return self._drawn(((u < p[..., None]) & is_tried).sum(axis=-1), dtype)

    def multinomial(
        self,
        size: Any = None,
        n: Any = 1,
        pvals: Any = (0.5, 0.5),
        ndim: int | None = None,
        dtype: str = "int64",
        nstreams: Any = None,
    ) -> Any:
        n, p = map(pt.as_tensor_variable, (n, pvals))
        (u,) = self._units([*_shape(size, ndim, n, p[..., 0]), n.max(), 1], p.dtype)
        classes = pt.eq(_picked(p[..., None, :], u)[..., None], pt.arange(p.shape[-1]))
        is_tried = pt.arange(n.max()) < n[..., None]
        return self._drawn((classes & is_tried[..., None]).sum(axis=-2), dtype)

    def random_integers(
        self,
        size: Any = None,
        low: Any = 0,
        high: Any = 1,
        ndim: int | None = None,
        dtype: str = "int64",
    ) -> Any:
        """`high` is included."""
        (u,) = self._units(_shape(size, ndim, low, high), "float64")
        return self._drawn(low + (u * (pt.cast(high, "int64") - low + 1)).astype("int64"), dtype)

    def permutation(
        self, size: Any = None, n: Any = 1, ndim: int | None = None, dtype: str = "int64"
    ) -> Any:
        (u,) = self._units([*_shape(() if size is None else size, ndim), n], "float64")
        return self._drawn(pt.argsort(u, axis=-1), dtype)

    def shuffle_row_elements(self, input: Any) -> Any:  # noqa: A002
        *rows, length = checks.lengths(x := pt.as_tensor_variable(input))
        return pt.take_along_axis(x, self.permutation(rows, length), axis=-1)

    def choice(
        self,
        size: Any = None,
        a: Any = 2,
        replace: bool = True,
        p: Any = None,
        ndim: int | None = None,
        dtype: str = "int64",
    ) -> Any:
        a, shape = pt.as_tensor_variable(a), _shape(() if size is None else size, ndim)
        items = a if a.ndim else pt.arange(a)
        weights = pt.ones(items.shape[:1], "float64") if p is None else pt.as_tensor_variable(p)
        if replace:
            return self._drawn(items[_picked(weights, *self._units([*shape, 1], "float64"))], dtype)
        order = self._without_replacement(weights)
        return self._drawn(items[order[: pt.prod(shape, dtype="int64")].reshape(shape)], dtype)

    def _without_replacement(self, p: Symbol) -> Symbol:
        """All classes, in the order in which their exponential clocks ring."""
        return pt.argsort(-pt.log(*self._units(checks.lengths(p), "float64")) / p, axis=-1)


class MRGStreams(RandomStreams):
    """``theano.sandbox.rng_mrg.MRG_RandomStreams``, which has a fixed seed by default."""

    def __init__(self, seed: Any = 12345, use_cuda: Any = None) -> None:
        super().__init__(seed)

    def truncated_normal(
        self, size: Any, avg: Any = 0.0, std: Any = 1.0, *more: Any, **named: Any
    ) -> Any:
        """`std` is the deviation after the truncation."""
        inside = erf(TRUNCATION / 2**0.5)
        density = np.exp(-(TRUNCATION**2) / 2) / (2 * np.pi) ** 0.5
        deviation = float((1 - 2 * TRUNCATION * density / inside) ** 0.5)
        return self.normal(size, avg, std / deviation, *more, **named, truncate=True)  # type: ignore[misc]

    def choice(  # type: ignore[override]
        self,
        size: Any = 1,
        a: Any = None,
        replace: bool = True,
        p: Any = None,
        dtype: str = "int64",
    ) -> Any:
        """For each row of `p`, `size` different classes."""
        if replace or a is not None or p is None:
            raise NotImplementedError(
                "MRG_RandomStreams.choice needs p and replace=False, and no a"
            )
        return self._drawn(self._without_replacement(pt.as_tensor_variable(p))[:, :size], dtype)
