"""Attention as one operation, whose weights never all exist at once."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol, zeros
from toolkit.kernels import bfloat16, build, sizes
from toolkit.kernels.algebra import MULTIPLIES, sum_over
from toolkit.kernels.array import Array, layout
from toolkit.kernels.interface import kernel_in
from toolkit.kernels.plan import Plan
from toolkit.ops import checks
from toolkit.ops.base import KernelOp, Lengths
from toolkit.ops.random import Uniform
from toolkit.ops.softmax import EXP_COST, Softmax

HEADS_PER_TASK = 4  # with so many, one more or less hardly matters


class Kind(IntEnum):
    """What the values of a mask mean, as in masks.h."""

    BIAS = 0  # they are added, and minus infinity covers its key
    TRUE = 1  # a key is covered where they are true
    FALSE = 2  # or where they are false
    LIMIT = 3  # the keys from this one on are covered; the last axis has length 1


class Mask(NamedTuple):
    kind: Kind
    fill: float = -math.inf  # the score of a key that it covers

    def applied(self, scores: Symbol, values: Symbol) -> Symbol:
        fill = np.array(self.fill, scores.dtype)
        if self.kind is Kind.BIAS:
            return pt.switch(pt.eq(values, fill), fill, scores + values)
        if self.kind is Kind.LIMIT:
            return pt.switch(pt.arange(checks.length(scores, -1)) < values, scores, fill)
        return pt.switch(values, *[fill, scores][:: 1 if self.kind is Kind.TRUE else -1])


class Dropout(NamedTuple):
    """Multiplies by `boost` where ``Uniform(site)`` is at least `rate`, and elsewhere by 0."""

    site: int
    rate: float
    boost: float


@dataclass(frozen=True)
class Attention(KernelOp):
    """``dropout(softmax(masked(scale * q @ k.mT))) @ v``.

    The inputs are q, k and v, the values of each of `masks` in the order that they are applied,
    and for dropout the stream. All but that have one rank. `spans` says for each which of its axes
    are at their full length; the others have length 1. Any of the leading axes is a "head".
    """

    spans: tuple[tuple[bool, ...], ...]
    scale: float = 1.0
    masks: tuple[Mask, ...] = ()
    dropout: Dropout | None = None
    may_be_empty: bool = False

    def batched(self) -> "Attention":
        """The op with one more axis in front, in all of its arrays."""
        return replace(self, spans=tuple((True, *own) for own in self.spans))

    def definition(self, q: Symbol, k: Symbol, v: Symbol, *others: Symbol) -> list[Symbol]:
        scores = (q @ k.mT) * np.array(self.scale, q.dtype)
        for mask, values in zip(self.masks, others, strict=False):
            scores = mask.applied(scores, values)
        weights = Softmax(self.may_be_empty)(scores)
        if self.dropout:
            site, rate, boost = self.dropout
            draws = Uniform(site)(zeros(checks.lengths(weights), q.dtype), others[-1])
            weights *= (draws >= np.array(rate, q.dtype)) * np.array(boost, q.dtype)
        return [weights @ v]

    def shapes(self, q: Lengths, k: Lengths, v: Lengths, *others: Lengths) -> list[Lengths]:
        heads = [a if spans else b for a, b, spans in zip(q[:-2], k, self.spans[0], strict=False)]
        return [(*heads, q[-2], v[-1])]

    def forward(self, plan: Plan, *inputs: Array) -> list[Array]:
        call = _Call(self, plan, inputs)
        out = _laid_out_like(plan, call.q, call.v.shape[-1])
        call.add("attention", [out], out=out)
        return [out]

    def backward(
        self, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array], dout: Array
    ) -> list[Array]:
        call = _Call(self, plan, inputs, dout)
        dq = _laid_out_like(plan, call.q, call.q.shape[-1])
        parts = [_laid_out_like(plan, x, x.shape[-1], call.parts) for x in (call.k, call.v)]
        for part in () if call.q.shape[-2] else parts:
            plan.fill(part, 0)
        call.add("attention_gradient", [dq, *parts], dq=dq, dk=parts[0], dv=parts[1])
        grads = [dq, *(x.take(0) if call.parts == 1 else sum_over(plan, x, [0]) for x in parts)]
        biases = [i for i, mask in enumerate(self.masks) if mask.kind is Kind.BIAS]
        for i in biases:
            grads.append(plan.empty(call.pairs, dq.dtype))
            call.add("bias_gradient", grads[-1:], bias=i)
        places = [0, 1, 2, *(3 + i for i in biases)]
        return [
            _summed_like(plan, grad, inputs[i], self.spans[i])
            for i, grad in zip(places, grads, strict=True)
        ]


def _laid_out_like(plan: Plan, x: Array, width: int, *copies: int) -> Array:
    """An array with dense rows of that width. If heads lie side by side in `x`, so they do here."""
    order = [*x.view(x.shape[:-1], x.strides[:-1]).memory_order(), x.ndim - 1]
    stored = plan.empty([*copies, *(x.shape[axis] for axis in order[:-1]), width], x.dtype)
    first = len(copies)
    return stored.transpose(*range(first), *(first + order.index(i) for i in range(x.ndim)))


def _summed_like(plan: Plan, grad: Array, x: Array, spans: Sequence[bool]) -> Array:
    axes = [i for i, is_full in enumerate(spans) if not is_full and grad.shape[i] != 1]
    return plan.reshape(sum_over(plan, grad, axes), x.shape) if axes else grad


def _stack(x: Array) -> dict[str, Any]:
    return {"row": x.strides[-2], "head": layout(x.shape, x.strides, slice(-2))}


class _Call:
    """What the calls of attention.c for one node share. It checks the shapes."""

    def __init__(
        self, op: Attention, plan: Plan, inputs: Sequence[Array], dout: Array | None = None
    ) -> None:
        self._op, self._plan, self._is_backward = op, plan, dout is not None
        q, k, v, *_ = inputs
        ((*heads, queries, value_size),) = op.shapes(q.shape, k.shape, v.shape)
        keys, size = k.shape[-2:]
        ends = [(queries, size), (keys, size), (keys, value_size)]
        ends += [(queries, 1 if mask.kind is Kind.LIMIT else keys) for mask in op.masks]
        arrays = []
        for x, spans, end in zip(inputs, op.spans, ends, strict=False):
            full = (*heads, *end)
            if x.shape != tuple(
                n if is_full else 1 for n, is_full in zip(full, spans, strict=True)
            ):
                raise ValueError(f"shapes {[x.shape for x in inputs]} do not fit an attention")
            arrays.append(self._with_dense_rows(x, end[1]).broadcast_to(full))
        self.q, self.k, self.v, *self._masks = arrays
        self._dout = self.q if dout is None else self._with_dense_rows(dout, value_size)
        self._stream = plan.dense(inputs[-1]) if op.dropout else self.q
        self.pairs = (*heads, queries, keys)

        rounding = plan.rounding(q.dtype)
        pays = rounding and bfloat16.pays(queries, size, keys, size)
        self._source = build.source_of("attention", q.dtype, **rounding if pays else {})
        block = ctypes.c_int64.in_dll(build.load(self._source), "block_of_queries").value
        self._heads, blocks = math.prod(heads), sizes.most(1, sizes.ceil_div(queries, block))
        work = math.prod(self.pairs) * (EXP_COST + (size + value_size) // MULTIPLIES)
        self._tasks = plan.tasks(work, self._heads * blocks)
        is_uneven = sizes.below(0, self._heads % self._tasks)
        is_uneven *= sizes.below(self._heads, HEADS_PER_TASK * self._tasks)
        self.parts = 1 + is_uneven * (sizes.least(self._tasks, blocks) - 1)

    def _with_dense_rows(self, x: Array, width: int) -> Array:
        x = x.broadcast_to((*x.shape[:-1], width))
        return x if x.strides[-1] == 1 or width == 1 else self._plan.copy(x)

    def add(self, name: str, results: list[Array], bias: int = 0, **written: Array) -> None:
        op, plan, dtype = self._op, self._plan, self.q.dtype
        lengths = dict(zip(("keys", "size"), self.k.shape[-2:], strict=True))
        lengths["value_size"] = self.v.shape[-1]
        helper = build.address(self._source, "room")
        (room,) = sizes.call(helper, [*lengths.values(), int(self._is_backward)], 1)
        stacks = {"q": self.q, "k": self.k, "v": self.v}
        stacks |= dict.fromkeys(("out", "dq", "dk", "dv"), self._dout) | written
        finite = [i for i, mask in enumerate(op.masks) if mask.fill != -math.inf]
        args = {
            **lengths,
            **{field: _stack(x) for field, x in stacks.items()},
            **(op.dropout or Dropout(0, 0, 1))._asdict(),
            "heads": self._heads,
            "queries": self.q.shape[-2],
            "parts": self.parts,
            "room": room,
            "may_be_empty": op.may_be_empty,
            "scale": op.scale,
            "mask_count": len(op.masks),
            "first_hiding": max(finite, default=-1) + 1,
            "bias": bias,
        }
        tail = [
            word
            for mask, x in zip(op.masks, self._masks, strict=True)
            for word in (int(mask.kind), x.strides[-2], *_stack(x)["head"])
        ]
        fills = plan.constant([mask.fill for mask in op.masks], dtype)
        reads = [self.q, self.k, self.v, self._dout, self._stream, fills, *self._masks]
        scratch = plan.empty((self._tasks, room), dtype)
        function = kernel_in(self._source, name)
        plan.call(function, [*results, scratch], reads, args, self._tasks, tail=tail)
