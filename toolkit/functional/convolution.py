"""Convolutions and transposed convolutions in one to three dimensions."""

from toolkit.functional._checks import Length, Sizes, require_length, require_shape
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.ops import checks
from toolkit.ops.conv import AnySizeConv
from toolkit.ops.window import PADDINGS, Sweep, Window
from toolkit.support import arguments
from toolkit.tracing.operands import floating, on_axis


def checked_op(
    owner: object,
    axes: int,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes | None = None,
) -> AnySizeConv:
    """From a user's settings. With an `output_padding`, the convolution is a transposed one."""
    strides = arguments.per_axis(owner, "stride", stride, axes)
    dilations = arguments.per_axis(owner, "dilation", dilation, axes)
    pads = (
        arguments.one_of(owner, "padding", padding, PADDINGS)
        if isinstance(padding, str)
        else arguments.per_axis(owner, "padding", padding, axes, 0)
    )
    groups = arguments.whole(owner, "groups", groups)
    if output_padding is None:
        if pads == "same" and max(strides) > 1:
            raise ValueError(
                f"{arguments.prefix(owner)}padding='same' needs stride 1, got {strides}; give the "
                "padding as a number"
            )
        return AnySizeConv(strides, dilations, pads, groups)
    extras = arguments.per_axis(owner, "output_padding", output_padding, axes, 0)
    if any(extra >= max(steps) for extra, *steps in zip(extras, strides, dilations, strict=True)):
        raise ValueError(
            f"{arguments.prefix(owner)}expected output_padding below stride or dilation, got "
            f"{extras}"
        )
    return AnySizeConv(strides, dilations, pads, groups, extras)


def _checked_weight(op: AnySizeConv, weight: Symbol, first: str, second: str) -> Symbol:
    """`first` and `second` are the names of its two axes of channels."""
    axes = len(op.strides)
    message = f"expected weight of shape ({first}, {second} / groups{', _' * axes}), got {{0}}"
    shape = checks.lengths(checks.require(weight, weight.ndim == axes + 2, message))
    message = "expected a weight that is not empty, got shape {0}"
    weight = checks.require(weight, checks.all_of([n > 0 for n in shape]), message)
    message = f"expected groups to divide the weight's {first}, got {op.groups} for shape {{0}}"
    divides = op.groups == 1 or checks.equal([shape[0] % op.groups], [0])
    return checks.require(weight, divides, message)


def _checked_input(op: AnySizeConv, x: Symbol, channels: Length) -> Symbol:
    axes = len(op.strides)
    shape = f"(batch, {{size}}{', _' * axes})"
    message = f"expected input of shape {shape}, with the channels second, got {{0}}"
    return require_length(Window((Sweep(1),) * axes).ranked(x), 1, channels, message)


def _has_known_kernel(weight: Symbol) -> bool:
    return not any(map(is_symbol, checks.lengths(weight)[2:]))


def conv(
    axes: int,
    input: Symbol,
    weight: Symbol,
    bias: Symbol | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Symbol:
    """Slides filters over the input, and sums the products at each position.

    The input is ``(batch, channels, length)`` in 1d, ``(batch, channels, H, W)`` in 2d and
    ``(batch, channels, D, H, W)`` in 3d. The output has ``out_channels`` channels, and each spatial
    length n becomes ``(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1``. The
    filters are not flipped: in 1d, ``y[b, o, t]`` is ``bias[o]`` plus the sum over c and k of
    ``weight[o, c, k] * x[b, c, t * stride + k * dilation]``, where x is padded with zeros.

    Parameters
    ----------
    weight : array
        Of shape ``(out_channels, channels / groups, *kernel_size)``.
    bias : array, optional
        Of shape ``(out_channels,)``.
    stride : int, or one for each axis
        The distance from one window to the next.
    dilation : int, or one for each axis
        The distance between the elements of a window.
    padding : int, one int for each axis, "valid", "same", "full" or "causal"
        A number is added on both sides. "valid" adds nothing, "same" keeps the length and needs a
        stride of 1, and "full" keeps every partial overlap. "causal" pads only the start, so that
        no output depends on a later input.
    groups : int
        Splits the channels into this many independent convolutions. It must divide the numbers of
        both input and output channels.
    """
    op = checked_op(None, axes, stride, padding, dilation, groups)
    x, weight, *biases = floating(input, weight, bias)
    weight = _checked_weight(op, weight, "out_channels", "in_channels")
    shape = checks.lengths(weight)
    x, sized = _checked_input(op, x, shape[1] * op.groups), op.sized(shape)
    biases = [require_shape(b, "bias", shape[:1]) for b in biases]
    if _has_known_kernel(weight):
        return sized(op.window(shape).checked(x), weight, *biases)
    (result,) = sized.shapes(checks.lengths(x), shape)
    fits = checks.all_of([n > 0 for n in (*checks.lengths(x)[2:], *result[2:])])
    message = "expected an input that fits the window of the weight {1}, got shape {0}"
    return op(checks.require(x, fits, message, weight), weight, *biases)


def conv_transpose(
    axes: int,
    input: Symbol,
    weight: Symbol,
    bias: Symbol | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Symbol:
    """The transpose of a convolution, which is mostly used to enlarge its input.

    Each input element adds a copy of the filter, scaled by its value, to the output, and the copies
    lie `stride` apart. The input is ``(batch, channels, length)`` in 1d,
    ``(batch, channels, H, W)`` in 2d and ``(batch, channels, D, H, W)`` in 3d. The output has
    ``out_channels`` channels, and each spatial length n becomes ``(n - 1) * stride - 2 * padding +
    dilation * (kernel_size - 1) + output_padding + 1``.

    Parameters
    ----------
    weight : array
        Of shape ``(channels, out_channels / groups, *kernel_size)``.
    bias : array, optional
        Of shape ``(out_channels,)``.
    padding : int, one int for each axis, "valid", "same", "full" or "causal"
        A number is cut from both sides of the output. "same" and "causal" give `stride` outputs for
        each input, and with "causal" none depends on a later input.
    output_padding : int, or one for each axis
        Lengthens the output at its end. It must be less than `stride` or `dilation`.
    groups : int
        Splits the channels into this many independent convolutions. It must divide the numbers of
        both input and output channels.
    """
    op = checked_op(None, axes, stride, padding, dilation, groups, output_padding or 0)
    x, weight, *biases = floating(input, weight, bias)
    weight = _checked_weight(op, weight, "in_channels", "out_channels")
    shape = checks.lengths(weight)
    x, sized = _checked_input(op, x, shape[0]), op.sized(shape)
    (result,) = sized.shapes(checks.lengths(x), shape)
    has_room = checks.all_of([n > 0 for n in (*checks.lengths(x)[2:], *result[2:])])
    x = checks.require(x, has_room, "the padding leaves no output for input of shape {0}")
    y = (sized if _has_known_kernel(weight) else op)(x, weight)
    return sum((on_axis(require_shape(b, "bias", result[1:2]), 1, x.ndim) for b in biases), start=y)
