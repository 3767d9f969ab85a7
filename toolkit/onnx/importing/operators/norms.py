"""Normalisations. `stash_type` only asks for float32 at least, which all of them have here."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.functional import normalization
from toolkit.functional.padding import pad
from toolkit.graph.nodes import Symbol, is_shared, is_symbol
from toolkit.layers.batch_norm import collecting_norm
from toolkit.onnx.importing.conversion import FUSIONS, Node, fixed, literal
from toolkit.onnx.importing.table import UnsupportedError, converter
from toolkit.ops import checks


@converter("BatchNormalization")
def _batch_norm(
    node: Node,
    x: Symbol,
    weight: Symbol,
    bias: Symbol,
    mean: Any,
    variance: Any,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Symbol:
    """It follows the model's mode, whichever the file was written in."""
    settings = node.training, 1 - momentum, epsilon
    if not (is_shared(mean) and is_shared(variance)):
        if node.training:
            mean = variance = None
        return normalization.batch_norm(x, mean, variance, weight, bias, *settings)
    pool = node._scope.model._pools.get(node._operation.inputs[3])
    if pool is None:
        return normalization.batch_norm(x, mean, variance, weight, bias, *settings)
    return collecting_norm(x, pool, mean, variance, weight, bias, *settings, axis=1)


@converter("InstanceNormalization")
def _instance_norm(
    node: Node, x: Symbol, weight: Symbol, bias: Symbol, *, epsilon: float = 1e-5
) -> Symbol:
    x = fixed(x, 1, checks.length(weight, 0))
    return normalization.instance_norm(x, weight=weight, bias=bias, eps=epsilon)


@converter("GroupNormalization")
def _group_norm(
    node: Node,
    x: Symbol,
    weight: Symbol,
    bias: Symbol,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Symbol:
    if node.opset < 21:
        raise UnsupportedError("before opset 21 it is deprecated, and scales whole groups")
    return normalization.group_norm(x, num_groups, weight, bias, epsilon)


@converter("LayerNormalization")
def _layer_norm(
    node: Node,
    x: Symbol,
    weight: Symbol,
    bias: Symbol | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Symbol, ...]:
    (first,) = node.axes(axis, x.ndim)
    y = normalization.layer_norm(x, checks.lengths(x)[first:], eps=epsilon) * weight
    y, axes = y if bias is None else y + bias, list(range(first, x.ndim))
    if len(node.outputs) == 1:
        return (y,)
    spread = pt.sqrt(x.var(axes, keepdims=True) + literal(epsilon, x))
    return y, x.mean(axes, keepdims=True), 1 / spread


@converter("RMSNormalization")
def _rms_norm(
    node: Node,
    x: Symbol,
    weight: Symbol,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Symbol:
    (first,) = node.axes(axis, x.ndim)
    return normalization.rms_norm(x, checks.lengths(x)[first:], eps=epsilon) * weight


@converter("LpNormalization", only={"p": (1, 2)})
def _unit_vectors(node: Node, x: Symbol, *, axis: int = -1, p: int = 2) -> Symbol:
    total = (abs(x) if p == 1 else x * x).sum(axis, keepdims=True)
    norm = total if p == 1 else pt.sqrt(total)
    return x / pt.switch(pt.eq(total, 0), literal(1, x), norm)


@converter("LRN")
def _local_response_norm(
    node: Node, x: Symbol, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Symbol:
    squares = pad(x * x, [0, 0] * (x.ndim - 2) + [(size - 1) // 2, size // 2])
    total = pt.add(*(squares[:, i : i + checks.length(x, 1)] for i in range(size)))
    return x / (literal(bias, x) + literal(alpha / size, x) * total) ** literal(beta, x)


def _is_filled(node: Node, x: Symbol, number: float) -> bool:
    value = node._scope.knowledge.value(x)
    return value is not None and bool(np.all(value == number))


def _grouped(node: Node) -> Symbol | None:
    """PyTorch's GroupNorm: Reshape, an idle InstanceNormalization, Reshape back, Mul and Add."""
    scaling = node._source(0, "Mul")
    back = scaling and scaling._source(0, "Reshape")
    norm = back and back._source(0, "InstanceNormalization")
    grouping = norm and norm._source(0, "Reshape")
    if not (scaling and norm and grouping):
        return None
    (x, _), (rows, ones, zeros) = grouping._inputs(), norm._inputs()
    (restored, weight), bias, groups = scaling._inputs(), node._inputs()[1], ones.type.shape[0]
    size = weight.type.shape[1 - x.ndim] if weight.ndim >= x.ndim - 1 > 0 else None
    by_channel = (1, size, *[1] * (x.ndim - 2))
    is_affine = all(z.type.shape in (by_channel, by_channel[1:]) for z in (weight, bias))
    is_idle = _is_filled(node, ones, 1) and _is_filled(node, zeros, 0)
    if not (
        is_affine and is_idle and size and groups and restored.ndim == x.ndim and size % groups == 0
    ):
        return None
    lengths = [checks.length(rows, 0), *checks.lengths(restored)]
    fits = checks.equal(lengths, [checks.length(x, 0), *checks.lengths(x)])
    if not is_symbol(fits) and not fits:
        return None
    x = checks.require(x, fits, "expected a GroupNorm to give back the shape {0}")
    x = checks.require_length(x, 1, size, f"expected {size} channels, got shape {{0}}")
    eps = norm._operation.attributes.get("epsilon", 1e-5)
    return normalization.group_norm(x, groups, weight.reshape([size]), bias.reshape([size]), eps)


FUSIONS["Add"] = _grouped
