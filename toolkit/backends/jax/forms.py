"""The toolkit's ops as JAX's own primitives. JAX differentiates these itself."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback

from toolkit.ops import collective
from toolkit.ops.conv import Conv, ConvTranspose
from toolkit.ops.dense import Dense
from toolkit.ops.norm import BatchNorm, Standardize
from toolkit.ops.pool import AveragePool, MaxPool
from toolkit.ops.pooled_norm import PooledNorm
from toolkit.ops.recurrent import Recurrence
from toolkit.ops.softmax import LogSoftmax, Softmax, SoftmaxCrossEntropy
from toolkit.ops.take import Take
from toolkit.ops.window import AdaptiveSweep, Sweep

# Called as form(op, *inputs). It may leave out the last outputs, which only kernels read.
Form = Callable[..., Sequence[Any]]


def _dense(op: Dense, x: Any, weight: Any, *bias: Any) -> list[Any]:
    return [sum(bias, start=x @ weight.T)]


def _pads(sweeps: Sequence[Sweep]) -> list[tuple[int, int]]:
    return [(sweep.before, sweep.reached_padding) for sweep in sweeps]


def _conv(op: Conv, x: Any, weight: Any, *bias: Any) -> list[Any]:
    """Channels-last, as is everything on images here. XLA cancels the moves between layers."""
    sweeps, axes = op.window.sweeps, "DHW"[-len(op.window.sweeps) :]
    y = lax.conv_general_dilated(
        jnp.moveaxis(x, 1, -1),
        jnp.moveaxis(weight, (0, 1), (-1, -2)),
        [sweep.stride for sweep in sweeps],
        _pads(sweeps),
        rhs_dilation=[sweep.dilation for sweep in sweeps],
        dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
        feature_group_count=op.groups,
    )
    return [jnp.moveaxis(sum(bias, start=y), -1, 1)]


def _conv_transpose(op: ConvTranspose, x: Any, weight: Any) -> list[Any]:
    like = jax.ShapeDtypeStruct(op.shapes(x.shape, weight.shape)[0], x.dtype)
    return list(jax.linear_transpose(lambda y: _conv(op.conv, y, weight)[0], like)(x))


def _reduce(op: Any, x: Any, start: float, combine: Any, pads: Any = None) -> Any:
    sweeps = op.window.sweeps
    if isinstance(sweeps[0], AdaptiveSweep):
        sweeps = [Sweep(n if s.parts else 1) for s, n in zip(sweeps, x.shape[2:], strict=True)]
    sizes, strides = ((1, *along, 1) for along in list(zip(*sweeps, strict=True))[:2])
    padding = [(0, 0), *(pads or _pads(sweeps)), (0, 0)]
    y = lax.reduce_window(jnp.moveaxis(x, 1, -1), start, combine, sizes, strides, padding)
    return jnp.moveaxis(y, -1, 1)


def _max_pool(op: MaxPool, x: Any) -> list[Any]:
    return [_reduce(op, x, -np.inf, lax.max)]


def _average_pool(op: AveragePool, x: Any) -> list[Any]:
    counted, pads = jnp.ones((1, 1, *x.shape[2:]), x.dtype), None
    if op.count_padding and isinstance(op.window.sweeps[0], Sweep):
        margins = [(sweep.before, sweep.before) for sweep in op.window.sweeps]
        counted = jnp.pad(counted, [(0, 0), (0, 0), *margins], constant_values=1)
        pads = [(0, after - before) for before, after in _pads(op.window.sweeps)]
    return [_reduce(op, x, 0.0, lax.add) / _reduce(op, counted, 0.0, lax.add, pads)]


def _batch_norm(op: BatchNorm, x: Any, weight: Any, bias: Any) -> list[Any]:
    rows = tuple(range(x.ndim - 1))
    mean, variance = x.mean(rows), x.var(rows)
    return [(x - mean) * (weight * lax.rsqrt(variance + op.eps)) + bias, mean, variance]


def _pooled_norm(op: PooledNorm, x: Any, weight: Any, bias: Any, *_: Any) -> list[Any]:
    y = _batch_norm(op.norm, jnp.moveaxis(x, 1, -1), weight, bias)[0]
    return _max_pool(op.pool, jnp.moveaxis(y, -1, 1))


def _standardize(op: Standardize, x: Any) -> list[Any]:
    x = x - x.mean(-1, keepdims=True) if op.centre else x
    scale = lax.rsqrt(jnp.square(x).mean(-1) + op.eps)
    return [x * scale[..., None], scale]


def _softmax(op: Softmax, x: Any) -> list[Any]:
    return [jax.nn.softmax(x, where=x != -np.inf if op.may_be_empty else None)]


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


def _sum_over_ranks(op: collective.SumOverRanks, *arrays: Any) -> list[Any]:
    def add_up(vector: Any) -> Any:  # as 32-bit words, since callbacks narrow anything wider
        def on_host(words: Any) -> np.ndarray:
            numbers = np.asarray(words).view(vector.dtype)
            return collective.summed(numbers.ravel()).view("uint32").reshape(words.shape)

        words = lax.bitcast_convert_type(vector, "uint32")
        total = io_callback(
            on_host, jax.ShapeDtypeStruct(words.shape, "uint32"), words, ordered=True
        )
        return lax.bitcast_convert_type(total, vector.dtype)

    return collective.through_one_buffer(jnp, arrays, add_up)


_FORMS: dict[type, Form] = {
    Dense: _dense,
    Conv: _conv,
    ConvTranspose: _conv_transpose,
    MaxPool: _max_pool,
    AveragePool: _average_pool,
    BatchNorm: _batch_norm,
    PooledNorm: _pooled_norm,
    Standardize: _standardize,
    Softmax: _softmax,
    LogSoftmax: lambda op, x: [jax.nn.log_softmax(x)],
    SoftmaxCrossEntropy: _cross_entropy,
    Take: lambda op, x, indices: [jnp.take(x, indices, op.axis, mode="clip")],
    Recurrence: _recurrence,
    collective.SumOverRanks: _sum_over_ranks,
}


def form_of(op: Any) -> Form | None:
    """None where the definition must serve: JAX has no uneven windows, nor dilated pooling."""
    pool = getattr(op, "pool", op)
    for sweep in pool.window.sweeps if isinstance(pool, MaxPool | AveragePool) else ():
        if sweep.parts not in (1, None) if isinstance(sweep, AdaptiveSweep) else sweep.dilation > 1:
            return None
    return _FORMS.get(type(op))
