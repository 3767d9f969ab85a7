"""Plans normalisation by the moments of channels that lie side by side: batch and group norms."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from toolkit.kernels.array import Array
from toolkit.kernels.interface import Arguments, kernel
from toolkit.kernels.plan import Plan

MOST_LANES = 16  # in any vector of common.h
MOMENT_COST = 16  # of turning one channel's sums into coefficients, in streamed elements


class Normaliser(NamedTuple):
    """For dense arrays with the channels last, which share their moments in groups of `width`.

    With `by_sample`, each item of the first axis has moments of its own.
    """

    plan: Plan
    eps: float
    width: int = 1
    by_sample: bool = False

    def _moments_shape(self, x: Array) -> tuple[int, ...]:
        return (*x.shape[: self.by_sample], x.shape[-1])

    def _arguments(self, x: Array) -> Arguments:
        samples, rows = prod(x.shape[: self.by_sample]), prod(x.shape[self.by_sample : -1])
        return {
            "samples": samples,
            "rows": rows,
            "channels": x.shape[-1],
            "width": self.width,
            "parts": self.plan.tasks(x.size, samples * rows),
            "padded": -(-x.shape[-1] // MOST_LANES) * MOST_LANES,
            "eps": self.eps,
        }

    def _over_rows(
        self, name: str, y: Array, x: Array, *others: Array, in_step: Sequence[Array] = ()
    ) -> Array:
        args, function = self._arguments(x), kernel("batchnorm", name, x.dtype)
        self.plan.call(function, [y], [x, *others], args, args["parts"], in_step)
        return y

    def _over_groups(
        self, name: str, args: Arguments, writes: list[Array], *reads: Array
    ) -> list[Array]:
        tasks = self.plan.tasks(MOMENT_COST * args["samples"] * args["channels"])
        self.plan.call(kernel("batchnorm", name, writes[0].dtype), writes, reads, args, tasks)
        return writes

    def _sums(self, name: str, x: Array, *others: Array) -> Array:
        args = self._arguments(x)
        sums = self.plan.empty((args["parts"], args["samples"], 2, args["padded"]), "float64")
        return self._over_rows(name, sums, x, *others)

    def moments(self, x: Array) -> list[Array]:
        """The mean and the biased variance, repeated for each channel of a group."""
        results = [self.plan.empty(self._moments_shape(x), x.dtype) for _ in range(2)]
        sums = self._sums("moment_sums", x)
        return self._over_groups("moments", self._arguments(x), results, sums, x)

    def output(self, x: Array, *vectors: Array) -> Array:
        """Given the weight, bias, mean and variance."""
        weight, bias, mean, variance = map(self.plan.dense, vectors)
        y, scale = self.plan.empty(x.shape, x.dtype), self.plan.empty(mean.shape, x.dtype)
        self._over_groups("scales", self._arguments(x), [scale], variance, weight)
        return self._over_rows("normalize", y, x, mean, scale, bias, in_step=[x])

    def sum_gradients(self, x: Array, dy: Array, *vectors: Array, rows: int = 0) -> list[Array]:
        """The parameters' gradients and the coefficients of the input's.

        `vectors` are the weight, mean and variance. If `x` and `dy` leave out rows in which `dy`
        is zero, `rows` counts all.
        """
        weight, mean, variance = map(self.plan.dense, vectors)
        shapes = weight.shape, weight.shape, (3, *mean.shape)
        results = [self.plan.empty(shape, x.dtype) for shape in shapes]
        args = {**self._arguments(x), **({"rows": rows} if rows else {})}
        sums = self._sums("gradient_sums", x, dy, mean)
        return self._over_groups("parameter_gradients", args, results, sums, variance, weight)

    def gradients(self, *arrays: Array) -> list[Array]:
        """Those of x, the weight and the bias, given x, dy, the weight, mean and variance."""
        x, dy, weight, mean, variance = map(self.plan.dense, arrays)
        dweight, dbias, factors = self.sum_gradients(x, dy, weight, mean, variance)
        dx = self.plan.empty(x.shape, x.dtype)
        self._over_rows("input_gradient", dx, x, dy, mean, factors, in_step=[dy])
        return [dx, dweight, dbias]
