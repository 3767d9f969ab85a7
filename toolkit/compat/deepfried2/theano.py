"""`th` and `T`: PyTensor, seen through objects that add what it dropped. It is not patched."""

from types import ModuleType, SimpleNamespace
from typing import Any

import pytensor
import pytensor.tensor as pt

from toolkit.compat.theano.compiling import shared
from toolkit.compat.theano.nnet import hard_sigmoid, ultra_fast_sigmoid
from toolkit.compat.theano.tensor import batched_dot
from toolkit.compiler.stability import stable_log
from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, is_shared
from toolkit.ops import checks
from toolkit.ops.conv import Conv
from toolkit.ops.softmax import Softmax, is_label
from toolkit.ops.window import PADDINGS, Sweep, Window, checked_window
from toolkit.support import arguments
from toolkit.tracing.operands import floating

floatX = "float32"


class _Overlay:
    def __init__(self, base: ModuleType | Any, **own: Any) -> None:
        vars(self).update(own, _base=base)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_base"), name)


def relu(x: Symbol, alpha: Any = 0) -> Symbol:
    """At 0, its gradient is the mean of the two slopes."""
    is_plain = isinstance(alpha, int | float) and not alpha
    below = 0 if is_plain else alpha * x
    return pt.switch(x < 0, below, pt.switch(x > 0, x, (x + below) / 2))


def elu(x: Symbol, alpha: Any = 1) -> Symbol:
    return pt.switch(x > 0, x, alpha * pt.expm1(pt.switch(x > 0, 0, x)))


def softmax(x: Symbol) -> Symbol:
    return Softmax()(*floating(x))


def binary_crossentropy(output: Symbol, target: Symbol) -> Symbol:
    return -(target * stable_log(output) + (1 - target) * stable_log(output, of_complement=True))


def surprise(log_p: Symbol, target: Symbol, axis: int, exempt: int | None = None) -> Symbol:
    """The cross-entropy with labels, or with distributions along `axis`."""
    message = "expected labels or distributions to match the output {0}, got shape {1}"
    checks.require(log_p, -log_p.ndim <= axis < log_p.ndim, f"expected an axis {axis}, got {{0}}")
    if target.ndim == log_p.ndim:
        log_p, target = checks.require_same_shape(log_p, target, message)
        return -(target * pt.switch(pt.eq(target, 0), 0, log_p)).sum(axis)
    log_p, labels = checks.require_labels(log_p, target, axis, message, exempt)
    return -pt.switch(is_label(log_p, labels), log_p, 0).sum(axis=-1)


def categorical_crossentropy(coding_dist: Symbol, true_dist: Any) -> Symbol:
    return surprise(stable_log(coding_dist), pt.as_tensor_variable(true_dist), -1)


def window_for(owner: object, sizes: Any, stride: Any, border: Any, dilation: Any = 1) -> Window:
    def pad(name: str, sweep: Sweep) -> tuple[int, int]:
        paddings = PADDINGS | {"half": lambda reach: ((reach + 1) // 2,) * 2}
        return paddings[arguments.one_of(owner, "border", name, paddings)](sweep.extent - 1)

    return checked_window(owner, sizes, stride, border, dilation, pad, "border")


def flipped(filters: Symbol) -> Symbol:
    return filters[:, :, *[slice(None, None, -1)] * (filters.ndim - 2)]


def conv2d(
    input: Symbol,  # noqa: A002
    filters: Symbol,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = 1,
    filter_flip: bool = True,
    image_shape: Any = None,
    filter_dilation: Any = 1,
) -> Symbol:
    x, filters = floating(input, filters)
    shape = filter_shape or (
        internals.shared_value(filters).shape if is_shared(filters) else filters.type.shape
    )
    if len(shape) != 4 or None in shape[2:]:
        raise ValueError("conv2d: cannot tell the filters' height and width; pass filter_shape")
    window = window_for("conv2d", shape[2:], subsample, border_mode, filter_dilation)
    x = window.checked(x)
    fits = checks.equal(checks.lengths(filters)[1:], [checks.length(x, 1), *shape[2:]])
    x = checks.require(x, fits, "conv2d cannot apply filters {1} to shape {0}", filters)
    return Conv(window)(x, flipped(filters) if filter_flip else filters)


def _in_floatx(make: Any) -> Any:
    return lambda name=None, dtype=None, **options: make(name, dtype=dtype or floatX, **options)


nnet = SimpleNamespace(
    relu=relu,
    elu=elu,
    sigmoid=pt.sigmoid,
    hard_sigmoid=hard_sigmoid,
    ultra_fast_sigmoid=ultra_fast_sigmoid,
    softplus=pt.softplus,
    softmax=softmax,
    binary_crossentropy=binary_crossentropy,
    categorical_crossentropy=categorical_crossentropy,
    conv2d=conv2d,
)
_TYPES = ("scalar", "vector", "matrix", "row", "col", "tensor3", "tensor4", "tensor5")
T: Any = _Overlay(
    pt,
    nnet=nnet,
    batched_dot=batched_dot,
    abs_=pt.abs,
    sgn=pt.sign,
    inv=pt.reciprocal,
    grad=pytensor.grad,
    **{name: _in_floatx(getattr(pt, name)) for name in _TYPES},
)
th: Any = _Overlay(
    pytensor, tensor=T, shared=shared, config=_Overlay(pytensor.config, floatX=floatX)
)
