"""The toolkit's ops as JAX's own primitives. JAX differentiates these itself."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from pytensor.graph import Apply

from toolkit.backends.jax.precision import multiplied
from toolkit.backends.jax.staging import FORMS, Staging
from toolkit.ops.base import Gradient, KernelOp
from toolkit.ops.conv import AnySizeConv, Conv, ConvTranspose
from toolkit.ops.dense import Dense
from toolkit.ops.norm import BatchNorm, Standardize
from toolkit.ops.pool import AveragePool, MaxPool
from toolkit.ops.pooled_norm import PooledNorm
from toolkit.ops.recurrent import Recurrence
from toolkit.ops.softmax import LogSoftmax, Softmax, SoftmaxCrossEntropy
from toolkit.ops.take import Take
from toolkit.ops.window import AdaptiveSweep, Sweep


class Primitive(NamedTuple):
    """A form of a kernel op, from ``function(op, *inputs)``.

    That may leave out the last outputs, which only kernels read.
    """

    function: Callable[..., Sequence[Any]]

    def __call__(self, staging: Staging, node: Apply, *inputs: Any) -> Sequence[Any]:
        if node.outputs[0] not in staging.pullbacks:
            return self.function(node.op, *inputs)
        wrt = node.op.differentiable(node.inputs)
        outputs, staging.pullbacks[node.outputs[0]] = self.with_pullback(node.op, wrt, inputs)
        return list(outputs)

    def with_pullback(self, op: KernelOp, wrt: Sequence[int], inputs: Sequence[Any]) -> Any:
        def function(*varied: Any) -> tuple[Any, Any]:
            chosen = dict(zip(wrt, varied, strict=True))
            outputs = list(self.function(op, *(chosen.get(i, x) for i, x in enumerate(inputs))))
            return outputs[: op.cotangents], outputs[op.cotangents :]

        first, pullback, rest = jax.vjp(function, *(inputs[i] for i in wrt), has_aux=True)
        return [*first, *rest], pullback


def _forward_form(node: Apply) -> Any:
    return FORMS.find(node.op.op.make_node(*node.inputs[: node.op.arity]))


@FORMS.register(Gradient, when=lambda node: isinstance(_forward_form(node), Primitive))
def _gradient(staging: Staging, node: Apply, *inputs: Any) -> list[Any]:
    op = node.op
    pullback = staging.pullbacks.get(node.inputs[op.arity])
    pullback = pullback or _forward_form(node).with_pullback(op.op, op.wrt, inputs[: op.arity])[1]
    return list(pullback([jnp.asarray(x) for x in inputs[-op.op.cotangents :]]))


@FORMS.register(Dense)
@Primitive
def _dense(op: Dense, x: Any, weight: Any, *bias: Any) -> list[Any]:
    return [sum(bias, start=multiplied(jnp.matmul, x, weight.T))]


def _pads(sweeps: Sequence[Sweep]) -> list[tuple[int, int]]:
    return [(sweep.before, sweep.reached_padding) for sweep in sweeps]


@FORMS.register(Conv)
@Primitive
def _conv(op: Conv, x: Any, weight: Any, *bias: Any) -> list[Any]:
    """Channels-last, as is everything on images here. XLA cancels the moves between layers."""
    sweeps, axes = op.window.sweeps, "DHW"[-len(op.window.sweeps) :]
    convolve = partial(
        lax.conv_general_dilated,
        window_strides=[sweep.stride for sweep in sweeps],
        padding=_pads(sweeps),
        rhs_dilation=[sweep.dilation for sweep in sweeps],
        dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
        feature_group_count=op.groups,
    )
    y = multiplied(convolve, jnp.moveaxis(x, 1, -1), jnp.moveaxis(weight, (0, 1), (-1, -2)))
    return [jnp.moveaxis(sum(bias, start=y), -1, 1)]


@FORMS.register(ConvTranspose)
@Primitive
def _conv_transpose(op: ConvTranspose, x: Any, weight: Any) -> list[Any]:
    like = jax.ShapeDtypeStruct(op.shapes(x.shape, weight.shape)[0], x.dtype)
    return list(jax.linear_transpose(lambda y: _conv.function(op.conv, y, weight)[0], like)(x))


@FORMS.register(AnySizeConv)
@Primitive
def _any_size_conv(op: AnySizeConv, *inputs: Any) -> Sequence[Any]:
    form = _conv if op.output_padding is None else _conv_transpose
    return form.function(op.sized(inputs[1].shape), *inputs)


def _reduce(op: Any, x: Any, start: float, combine: Any, pads: Any = None) -> Any:
    sweeps = op.window.sweeps
    if isinstance(sweeps[0], AdaptiveSweep):
        sweeps = [Sweep(n if s.parts else 1) for s, n in zip(sweeps, x.shape[2:], strict=True)]
    sizes, strides = ((1, *along, 1) for along in list(zip(*sweeps, strict=True))[:2])
    padding = [(0, 0), *(pads or _pads(sweeps)), (0, 0)]
    y = lax.reduce_window(jnp.moveaxis(x, 1, -1), start, combine, sizes, strides, padding)
    return jnp.moveaxis(y, -1, 1)


def _has_plain_windows(node: Apply) -> bool:
    """JAX has no uneven windows, nor dilated pooling."""
    return all(
        sweep.parts in (1, None) if isinstance(sweep, AdaptiveSweep) else sweep.dilation == 1
        for sweep in getattr(node.op, "pool", node.op).window.sweeps
    )


@FORMS.register(MaxPool, when=lambda node: node.op.has_one_winner and _has_plain_windows(node))
@Primitive
def _max_pool(op: MaxPool, x: Any) -> list[Any]:
    return [_reduce(op, x, -np.inf, lax.max)]


@FORMS.register(AveragePool, when=_has_plain_windows)
@Primitive
def _average_pool(op: AveragePool, x: Any) -> list[Any]:
    counted, pads = jnp.ones((1, 1, *x.shape[2:]), x.dtype), None
    if op.count_padding and isinstance(op.window.sweeps[0], Sweep):
        margins = [(sweep.before, sweep.before) for sweep in op.window.sweeps]
        counted = jnp.pad(counted, [(0, 0), (0, 0), *margins], constant_values=1)
        pads = [(0, after - before) for before, after in _pads(op.window.sweeps)]
    return [_reduce(op, x, 0.0, lax.add) / _reduce(op, counted, 0.0, lax.add, pads)]


@FORMS.register(BatchNorm)
@Primitive
def _batch_norm(op: BatchNorm, x: Any, weight: Any, bias: Any) -> list[Any]:
    rows = tuple(range(x.ndim - 1))
    mean, variance = x.mean(rows), x.var(rows)
    return [(x - mean) * (weight * lax.rsqrt(variance + op.eps)) + bias, mean, variance]


@FORMS.register(PooledNorm, when=_has_plain_windows)
@Primitive
def _pooled_norm(op: PooledNorm, x: Any, weight: Any, bias: Any, *_: Any) -> list[Any]:
    y = _batch_norm.function(op.norm, jnp.moveaxis(x, 1, -1), weight, bias)[0]
    return list(_max_pool.function(op.pool, jnp.moveaxis(y, -1, 1)))


@FORMS.register(Standardize)
@Primitive
def _standardize(op: Standardize, x: Any) -> list[Any]:
    x = x - x.mean(-1, keepdims=True) if op.centre else x
    scale = lax.rsqrt(jnp.square(x).mean(-1) + op.eps)
    return [x * scale[..., None], scale]


@FORMS.register(Softmax)
@Primitive
def _softmax(op: Softmax, x: Any) -> list[Any]:
    return [jax.nn.softmax(x, where=x != -np.inf if op.may_be_empty else None)]


@FORMS.register(LogSoftmax)
@Primitive
def _log_softmax(op: LogSoftmax, x: Any) -> list[Any]:
    return [jax.nn.log_softmax(x)]


@FORMS.register(Take)
@Primitive
def _take(op: Take, x: Any, indices: Any) -> list[Any]:
    return [jnp.take(x, indices, op.axis, mode="clip")]


@FORMS.register(SoftmaxCrossEntropy)
@Primitive
def _cross_entropy(op: SoftmaxCrossEntropy, x: Any, labels: Any) -> list[Any]:
    log_p, is_label = jax.nn.log_softmax(x), jnp.arange(x.shape[-1]) == labels[..., None]
    return [jnp.where(is_label, -log_p, 0).sum(-1), log_p]


def _cell(kind: str, x: Any, s: Any, h: Any, c: Any) -> tuple[Any, Any]:
    if kind == "lstm":
        i, f, g, o = jnp.split(x + s, 4, axis=1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        return jax.nn.sigmoid(o) * jnp.tanh(c), c
    if kind == "gru":
        reset, update, _ = jnp.split(jax.nn.sigmoid(x + s), 3, axis=1)
        candidate = jnp.tanh(jnp.split(x, 3, axis=1)[2] + reset * jnp.split(s, 3, axis=1)[2])
        return candidate + update * (h - candidate), c
    return (jnp.tanh if kind == "tanh" else jax.nn.relu)(x + s), c


@FORMS.register(Recurrence)
@Primitive
def _recurrence(
    op: Recurrence, x: Any, h: Any, c: Any, weight: Any, bias: Any, ends: Any
) -> list[Any]:
    is_whole = isinstance(ends, np.ndarray) and (ends >= x.shape[1]).all()
    x, recurrent = x.swapaxes(0, 1), weight.T
    if op.kind != "gru":  # the bias then leaves the loop
        x, bias = x + bias, 0

    def step(state: Any, given: Any) -> Any:
        projected, time = given
        new = _cell(op.kind, projected, state[0] @ recurrent + bias, *state)
        if is_whole:
            return new, new[0]
        is_live = (time < jnp.asarray(ends))[:, None]
        kept = tuple(jnp.where(is_live, *pair) for pair in zip(new, state, strict=True))
        return kept, jnp.where(is_live, new[0], 0)

    (h, c), y = lax.scan(step, (h, c), (x, jnp.arange(len(x))), reverse=op.reverse)
    return [y.swapaxes(0, 1), h, c]
