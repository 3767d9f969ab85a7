"""Turns the constructor calls of DeepFried2's first year, up to January 2016, into today's.

Sizes were then given one by one, as in ``SpatialConvolutionCUDNN(3, 24, k_w, k_h, d_w, d_h)``,
and weights as ``with_bias``, ``initW`` and ``initB``.
"""

from collections.abc import Callable
from functools import wraps
from numbers import Integral
from typing import Any, cast

from toolkit.compat.deepfried2.spellings import Function, renamed
from toolkit.support import arguments

Args = tuple[Any, ...]
Keywords = dict[str, Any]
Call = tuple[Args, Keywords]

_GEOMETRY = ("k_w", "k_h", "d_w", "d_h", "pad_w", "pad_h")
_WEIGHTS = ("with_bias", "initW", "initB")
_CHANNELS = ("n_input_plane", "n_output_plane")


def translated(translate: Callable[[Any, Args, Keywords], Call]) -> Callable[[Function], Function]:
    """Sends a constructor's arguments through `translate` first."""

    def decorate(init: Function) -> Function:
        @wraps(init)
        def wrapper(self: Any, *args: Any, **keywords: Any) -> None:
            args, keywords = translate(self, args, keywords)
            init(self, *args, **keywords)

        return cast(Function, wrapper)

    return decorate


def _are_sizes(values: Args) -> bool:
    return all(isinstance(n, Integral) and not isinstance(n, bool) for n in values)


def _by_name(layer: Any, names: tuple[str, ...], args: Args, keywords: Keywords) -> Keywords:
    given, start = dict(zip(names, args, strict=False)), arguments.prefix(layer)
    if len(args) > len(names) or given.keys() & keywords.keys():
        raise TypeError(f"{start}expected each of {', '.join(names)} at most once")
    if missing := {"k_w", "k_h"} - given.keys() - keywords.keys():
        raise TypeError(f"{start}a call in the form of 2015 needs {' and '.join(sorted(missing))}")
    return given | keywords


def weights(layer: Any, args: Args, keywords: Keywords) -> Call:
    keywords = renamed(type(layer).__name__, keywords, initW="init", initB="bias")
    if not keywords.pop("with_bias", True):
        keywords["bias"] = None
    return args, keywords


def convolution(layer: Any, args: Args, keywords: Keywords) -> Call:
    name, sizes = type(layer).__name__, args[2:]
    is_early = not keywords.keys().isdisjoint((*_GEOMETRY, *_WEIGHTS, *_CHANNELS, "border_mode"))
    has_pair = len(sizes) > 1 and _are_sizes(sizes[:4])
    if keywords.keys() & _GEOMETRY or (has_pair and (is_early or len(sizes) > 3)):
        return weights(layer, (), _one_by_one(layer, args, keywords))
    if has_pair and sizes[:2] != (1, 1) and keywords.keys().isdisjoint(("init", "bias")):
        arguments.warn(
            f"{name}{args}: the fourth argument is taken as the stride. In 2015 it was the "
            f"filter's height; for that meaning, pass the size as ({sizes[1]}, {sizes[0]}). To "
            f"keep this one without a warning, write stride={sizes[1]}"
        )
    if is_early and not layer.is_cudnn and len(args) < 6:
        keywords = {"mode": "conv"} | keywords  # as it always was while these names existed
    channels = dict(zip(_CHANNELS, ("nchan_in", "nchan_out"), strict=True))
    return weights(layer, args, renamed(name, keywords, border_mode="border", **channels))


def _one_by_one(layer: Any, args: Args, keywords: Keywords) -> Keywords:
    rest = ("mode", *_WEIGHTS, "border") if layer.is_cudnn else (*_WEIGHTS, "border_mode")
    given = _by_name(layer, (*_CHANNELS, *_GEOMETRY, *rest), args, keywords)
    pads = tuple(arguments.whole(layer, key, given.pop(key, 0), 0) for key in ("pad_h", "pad_w"))
    given["filter_size"] = given.pop("k_h"), given.pop("k_w")
    given["stride"] = given.pop("d_h", 1), given.pop("d_w", 1)
    if layer.is_cudnn:
        given["border"] = given.get("border") or pads
    else:
        border = given.pop("border_mode", "valid") or pads
        # Its "same" put all of the padding above and to the left of the image.
        given = {"border": "causal" if border == "same" else border, "mode": "conv"} | given
    return renamed(
        type(layer).__name__, given, n_input_plane="nchan_in", n_output_plane="nchan_out"
    )


def _pooling_one_by_one(given: Keywords, order: str) -> Keywords:
    """`order` says which of "w" and "h" meant the rows, and which the columns."""
    window = tuple(given.pop(f"k_{axis}") for axis in order)
    stride = tuple(given.pop(f"d_{axis}", None) or n for axis, n in zip(order, window, strict=True))
    padding = tuple(given.pop(f"pad_{axis}", 0) for axis in order)
    return {"window_size": window, "stride": stride, "padding": padding} | given


def pooling(layer: Any, args: Args, keywords: Keywords) -> Call:
    if keywords.keys() & _GEOMETRY or (len(args) > 3 and _are_sizes(args[:4])):
        given = _by_name(layer, (*_GEOMETRY, "ignore_border"), args, keywords)
        return (), {"ignore_border": False} | _pooling_one_by_one(given, "hw")
    if len(args) == 2 and _are_sizes(args) and args[0] != args[1]:
        arguments.warn(
            f"{type(layer).__name__}{args}: the second argument is taken as the stride. In 2015 it "
            f"was the window's height; for that meaning, pass the size as {args[::-1]}. To keep "
            f"this one without a warning, write stride={args[1]}"
        )
    return args, keywords


def cudnn_pooling(layer: Any, args: Args, keywords: Keywords) -> Call:
    if keywords.keys() & _GEOMETRY or (len(args) > 1 and _are_sizes(args[:2])):
        return (), _pooling_one_by_one(_by_name(layer, _GEOMETRY, args, keywords), "wh")
    return args, keywords
